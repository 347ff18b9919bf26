"""VADER as positive or negative: the encoder, the model, and the one after the other."""

import time
from functools import partial
from itertools import compress

from benchmarks.figures import ratio, share
from benchmarks.stages.bench import Bench, Json, by, limited, promise_cells, right
from benchmarks.stages.data import VADER_QUESTION, Rows, vader
from bicameral.cli.output import print_stages, print_table
from bicameral.client import Version
from bicameral.tasks.text import plain_text

STAGES = {
    "encoder": ["encoder"],
    "model": [{"stage": "model", "trial_rows": 60}],
    # Examples would make a read three times as long.
    "both": ["encoder", {"stage": "model", "examples": 0, "max_share": 0.35}],
}
_MAX_ERROR = 0.05
_BLOCKS = 9
_CLIENTS = 8


async def run(bench: Bench) -> None:
    fit, certify, test = (vader(bench.data, part) for part in ("fit", "certify", "test"))
    versions = {}
    for name, stages in STAGES.items():
        version = await bench.fitted(f"vader-{name}", {"question": VADER_QUESTION}, fit, stages)
        if name != "model":
            version = await bench.certified(version, certify, _MAX_ERROR)
        versions[name] = version
    print_stages(versions["both"].model_dump())

    # The three take turns on each block of rows, so that a change in the machine hits all alike.
    blocks, test = [test[i::_BLOCKS] for i in range(_BLOCKS)], []
    replies: dict[str, list[Json]] = {name: [] for name in STAGES}
    seconds: dict[str, list[float]] = {name: [] for name in STAGES}
    for block in blocks:
        test += block
        timed = await bench.once(
            [block, list(map(by, versions.values()))], partial(_timed, bench, versions, block)
        )
        for name, (took, answered) in timed.items():
            seconds[name].append(took)
            replies[name] += answered
    # Some test texts differ from a training text only in case or punctuation.
    seen = {plain_text(text) for text, _ in (*fit, *certify)}
    is_new = [plain_text(text) not in seen for text, _ in test]
    test = list(compress(test, is_new))
    replies = {name: list(compress(own, is_new)) for name, own in replies.items()}
    table = [
        [
            name,
            *promise_cells(own, test),
            share([reply["stage"] == "model" for reply in own]),
            ratio(list(map(len, blocks)), seconds[name]),
        ]
        for name, own in replies.items()
    ]
    header = ["accuracy", "accepted", "their error", "sent to the model", "decisions a second"]
    print_table([f"VADER, {len(test)} rows", *header], table)
    gain = right(replies["both"], test).astype(int) - right(replies["model"], test)
    print(f"Both, less the model alone, in accuracy: {ratio(gain)}")
    pairs = zip(replies["both"], replies["encoder"], strict=True)
    more = [both["accepted"] - alone["accepted"] for both, alone in pairs]
    print(f"Both, less the encoder alone, in the share accepted: {ratio(more)}")
    certificate = versions["both"].certificate
    assert certificate is not None
    in_outage = [
        reply["stage"] == "encoder"
        and certificate.accepts(
            reply["choice"], max(reply["probabilities"]), reply["out_of_scope"], "model"
        )
        for reply in replies["both"]
    ]
    print(f"Both, if the model were down, would accept: {share(in_outage)}")
    print(f"Both over the model alone, in speed: {ratio(seconds['model'], seconds['both'])}")


async def _timed(bench: Bench, versions: dict[str, Version], block: Rows) -> Json:
    found = {}
    for name, version in versions.items():
        # With a salt of its own, so that none finds the other's prompts in the cache.
        calls = (bench.ask(state=text, cache_salt=name, **by(version)) for text, _ in block)
        began = time.perf_counter()
        replies = await limited(_CLIENTS, calls)
        found[name] = time.perf_counter() - began, replies
    return found
