"""Banking77: what `stages: "auto"` keeps, and whether the options' order decides."""

from benchmarks.banking77 import QUESTION, rows_of, texts_by_intent
from benchmarks.figures import ratio, share
from benchmarks.questions import intents
from benchmarks.stages.bench import Bench, Json, by, limited, right
from bicameral.cli.output import print_stages, print_table

_AT_ONCE = 8
_ORDER_ROWS = 150
_TEST_ROWS_EACH = 5


async def auto(bench: Bench) -> None:
    train, test = (
        texts_by_intent(bench.data / "banking77" / f"{p}.csv") for p in ("train", "test")
    )
    fit, rows = rows_of(train, slice(10)), rows_of(test, slice(_TEST_ROWS_EACH))
    hits = {}
    for name, stages in {"encoder": ["encoder"], "auto": "auto"}.items():
        version = await bench.fitted(f"banking-{name}", {"question": QUESTION}, fit, stages)
        print_stages(version.model_dump())
        calls = (bench.decide(state=text, **by(version)) for text, _ in rows)
        hits[name] = right(await limited(_AT_ONCE, calls), rows).astype(int)
    print_table(
        [f"Banking77, {len(rows)} rows", "accuracy"], [[k, share(v)] for k, v in hits.items()]
    )
    print(f"auto, less the encoder alone: {ratio(hits['auto'] - hits['encoder'])}")


async def order(bench: Bench) -> None:
    labelled = intents(bench.data, "test", _ORDER_ROWS)
    rows = [(str(question.state[0]), question.options[answer]) for question, answer in labelled]

    async def asked(strategy: str, step: int) -> list[Json]:
        shared = {"kind": "choice", "question": QUESTION, "strategy": strategy}
        calls = (
            bench.decide(state=text, options=question.options[::step], **shared)
            for (text, _), (question, _) in zip(rows, labelled, strict=True)
        )
        return await limited(_AT_ONCE, calls)

    table, hits = [], {}
    for strategy in ("single", "auto"):
        given, turned = await asked(strategy, 1), await asked(strategy, -1)
        changed = [a["choice"] != b["choice"] for a, b in zip(given, turned, strict=True)]
        hits[strategy] = (right(given, rows).astype(int) + right(turned, rows)) / 2
        accuracies = (share(right(one, rows)) for one in (given, turned))
        table.append([given[0]["adaptation"], *accuracies, share(changed)])
    print_table([f"Ten intents, {len(rows)} rows", "accuracy", "when reversed", "changed"], table)
    print(f"The default, less one pass, in accuracy: {ratio(hits['auto'] - hits['single'])}")
