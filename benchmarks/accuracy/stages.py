"""What a language model adds to a task: as a stage, as a teacher, and with a thought."""

import numpy as np

from benchmarks.accuracy import data as sets
from benchmarks.accuracy.bench import Bench, Json, limited, right
from benchmarks.accuracy.data import Rows
from benchmarks.accuracy.figures import gain, section, share
from benchmarks.accuracy.thoughts import AT_ONCE, EARLY_EXIT, THINK_BUDGET
from benchmarks.pages import table
from bicameral.tasks.text import plain_text

_READS_AT_ONCE = 8
_TAUGHT = 400
_COLUMNS = ["Accuracy", "Accepted", "Error among those"]
_SENTIMENT = {"question": sets.VADER_QUESTION, "options": ["negative", "positive"]}
# Examples would make a read three times as long.
_MODEL = {"stage": "model", "examples": 0, "max_share": 0.35}
_THOUGHT = {"stage": "thinking", "think_budget": THINK_BUDGET, "early_exit": EARLY_EXIT}


async def _answers(bench: Bench, task: str, rows: Rows, at_once: int) -> list[Json]:
    return await limited(at_once, (bench.decide(task=task, state=text) for text, _ in rows))


def _cells(replies: list[Json], rows: Rows) -> list[str]:
    hits = right(replies, rows)
    if "accepted" not in replies[0]:
        return [share(hits), "Not certified", ""]
    if not (accepted := np.array([reply["accepted"] for reply in replies])).any():
        return [share(hits), "Nothing", ""]
    return [share(hits), share(accepted), share(~hits[accepted])]


def _reaching(stage: str, replies: list[Json]) -> str:
    return f"{np.mean([reply['stage'] == stage for reply in replies]):.0%}"


async def stages(bench: Bench) -> str:
    fit, certify, test = (sets.sentiment(bench.data, p) for p in ("fit", "certify", "test"))
    # Some test texts differ from a training text only in case or punctuation.
    seen = {plain_text(text) for text, _ in fit + certify}
    test = [row for row in test if plain_text(row[0]) not in seen]
    for name, own in {"encoder": ["encoder"], "both": ["encoder", _MODEL]}.items():
        await bench.certified(await bench.fitted(name, _SENTIMENT, fit, stages=own), certify, 0.05)
    await bench.fitted("model", _SENTIMENT, fit, stages=[{"stage": "model", "trial_rows": 60}])
    pool = [text for text, _ in fit + certify]
    await bench.fitted(
        "taught", _SENTIMENT, [], pool, features="encoder", teacher={"max_texts": _TAUGHT}
    )
    titles = {
        "encoder": "The encoder",
        "model": "The model",
        "both": "The encoder, then the model",
        "taught": f"The encoder with no rows, once the model [has labelled](pool.md#a-teacher) "
        f"{_TAUGHT} texts",
    }
    found = {name: await _answers(bench, name, test, _READS_AT_ONCE) for name in titles}
    rows = [[titles[k], _reaching("model", own), *_cells(own, test)] for k, own in found.items()]
    header = ["Stages", "Sent to the model", *_COLUMNS]
    return section("stages", fit=len(fit), test=len(test), table=table(header, rows))


async def thinking(bench: Bench) -> str:
    fit, certify, test = (sets.bbh(bench.data, part) for part in ("fit", "certify", "test"))
    settings = {"question": sets.BBH_QUESTION, "options": sets.BBH_OPTIONS}
    version = await bench.fitted("puzzles", settings, fit, stages=["model", _THOUGHT])
    await bench.certified(version, certify, 0.2)
    replies = await _answers(bench, version.task, test, AT_ONCE)
    first = [np.argmax(reply["stages"][0]["probabilities"]) for reply in replies]
    at_once = right([{"choice": sets.BBH_OPTIONS[index]} for index in first], test)
    rows = [
        ["The model", "0%", share(at_once), "Not certified", ""],
        ["The model, then a thought", _reaching("thinking", replies), *_cells(replies, test)],
    ]
    return section(
        "thinking",
        table=table(["Stages", "Share that thinks", *_COLUMNS], rows),
        gain=gain(right(replies, test), at_once),
    )
