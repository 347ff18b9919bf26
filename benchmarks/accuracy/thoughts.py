"""The ways to shorten a thought, on BIG-Bench Hard."""

import numpy as np

from benchmarks.accuracy import data as sets
from benchmarks.accuracy.bench import Bench, Json, limited, right
from benchmarks.accuracy.figures import ratio, section, share
from benchmarks.pages import table

AT_ONCE = 40
THINK_BUDGET = 512
# This and the direction's setting were chosen on questions that are in none of the three parts.
EARLY_EXIT = {"reads": 1, "confidence": 0.99, "at": "sentence"}
_WAYS: dict[str, Json] = {
    "Plain": {},
    "With that early exit": {"early_exit": EARLY_EXIT},
    "With NoWait": {"nowait": True},
    "With the reflection direction": {"steering": {"layers": "6-30", "strength": -0.5}},
}
_ROWS = 40


async def thoughts(bench: Bench) -> str:
    rows = sets.bbh(bench.data, "test")[:_ROWS]
    asked: Json = {"kind": "choice", "question": sets.BBH_QUESTION, "options": sets.BBH_OPTIONS}
    asked |= {"system2_only": True, "think_budget": THINK_BUDGET, "return_reasoning": True}
    calls = (bench.decide(state=text, **asked, **way) for text, _ in rows for way in _WAYS.values())
    replies, lines = await limited(AT_ONCE, calls), []
    found = {name: replies[index :: len(_WAYS)] for index, name in enumerate(_WAYS)}
    tokens = {k: [reply["thinking"]["think_tokens"] for reply in own] for k, own in found.items()}
    for name, own in found.items():
        waits = np.mean([reply["thinking"]["reasoning"].lower().count("wait") for reply in own])
        length = "1" if name == "Plain" else ratio(tokens[name], tokens["Plain"])
        lines.append([name, share(right(own, rows)), length, f"{waits:.1f}"])
    header = ["Thought", "Accuracy", "Tokens, as a share", 'Times "wait"']
    cut = sum(not reply["thinking"]["finished_within_budget"] for reply in found["Plain"])
    return section("thoughts", rows=_ROWS, cut=cut, table=table(header, lines))
