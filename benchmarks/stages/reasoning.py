"""BIG-Bench Hard: what a thinking stage gains, and the ways to shorten its thoughts."""

import asyncio
import json
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.figures import ratio, share
from benchmarks.stages.bench import Bench, Json, by, limited, promise_cells, right
from benchmarks.stages.data import BBH_OPTIONS, BBH_QUESTION, bbh
from bicameral.cli.output import print_figures, print_stages, print_table

THINK_BUDGET = 512
EARLY_EXIT = {"reads": 1, "confidence": 0.99, "at": "sentence"}
"""Chosen on the first 18 questions of the part `choose`."""
STAGES = {
    "System 1": ["model"],
    "with thinking": [
        "model",
        {"stage": "thinking", "think_budget": THINK_BUDGET, "early_exit": EARLY_EXIT},
    ],
}
_MAX_ERROR = 0.2
_SHORTENED_ROWS = 50
_SWEPT_ROWS = 12
_SWEEPS = {"6-30": (0, -0.25, -0.5), "12-24": (-0.5, -1, -2)}
"""The strengths for each range of layers."""
_ANSWER_TOKENS = 64
_AT_ONCE = 50


async def _thought(bench: Bench, text: str, **settings: object) -> Json:
    asked = {"kind": "choice", "question": BBH_QUESTION, "options": BBH_OPTIONS, "state": text}
    return await bench.decide(
        system2_only=True, think_budget=THINK_BUDGET, return_reasoning=True, **asked, **settings
    )


def _think_tokens(replies: list[Json]) -> list[int]:
    return [reply.get("thinking", {}).get("think_tokens", 0) for reply in replies]


async def stages(bench: Bench) -> None:
    fit, certify, test = (bbh(bench.data, part) for part in ("fit", "certify", "test"))
    settings = {"question": BBH_QUESTION, "options": BBH_OPTIONS}
    # Both fits come before both certificates, so that the second of each finds its prompts cached.
    fitted = [
        await bench.fitted(f"bbh-{name.replace(' ', '-')}", settings, fit, own)
        for name, own in STAGES.items()
    ]
    versions = [await bench.certified(version, certify, _MAX_ERROR) for version in fitted]
    for version in versions:
        print_stages(version.model_dump())
        print(version.certificate and version.certificate.message)

    async def ask(text: str) -> list[Json]:
        """One after the other, so that the second finds its prompt cached."""
        return [await bench.decide(state=text, **by(version)) for version in versions]

    found = await limited(_AT_ONCE, (ask(text) for text, _ in test))
    alone, both = map(list, zip(*found, strict=True))
    table = [
        [name, *promise_cells(own, test)] for name, own in zip(STAGES, (alone, both), strict=True)
    ]
    print_table([f"BBH, {len(test)} questions", "accuracy", "accepted", "their error"], table)
    print(f"The gain in accuracy: {ratio(right(both, test).astype(int) - right(alone, test))}")
    print(f"The share that thinks: {share([reply['stage'] == 'thinking' for reply in both])}")
    # These are the thoughts that `shorter` compares with, so a journal pays for them once.
    always = await limited(_AT_ONCE, (_thought(bench, text) for text, _ in test[:_SHORTENED_ROWS]))
    tokens = ratio(_think_tokens(both[: len(always)]), _think_tokens(always))
    print(f"Its tokens on the first {len(always)}, as a share of always thinking: {tokens}")


async def shorter(bench: Bench) -> None:
    arms: dict[str, Json] = {
        "always": {},
        "early exit": {"early_exit": EARLY_EXIT},
        "NoWait": {"nowait": True},
        "both": {"early_exit": EARLY_EXIT, "nowait": True},
    }
    rows = bbh(bench.data, "test")[:_SHORTENED_ROWS]

    async def ask(settings: list[Json]) -> list[Json]:
        calls = (_thought(bench, text, **own) for text, _ in rows for own in settings)
        return await limited(_AT_ONCE, calls)

    steering, _ = await asyncio.gather(_swept_steering(bench), ask(list(arms.values())))
    arms["reflection direction"] = {"steering": steering}
    found = await ask(list(arms.values()))
    always, table = found[:: len(arms)], []
    for index, name in enumerate(arms):
        own = found[index :: len(arms)]
        change = right(own, rows).astype(int) - right(always, rows)
        tokens = ratio(_think_tokens(own), _think_tokens(always))
        waits = np.mean([reply["thinking"]["reasoning"].lower().count("wait") for reply in own])
        table.append([name, share(right(own, rows)), ratio(change), tokens, f"{waits:.1f}"])
    header = ["accuracy", "its change", "tokens, as a share of always", 'times "wait"']
    print_table([f"BBH, {len(rows)} questions", *header], table)


async def _swept_steering(bench: Bench) -> Json:
    """The setting with the shortest thoughts, of those that lose at most one answer."""

    async def sweep(layers: str, strengths: str) -> list[Json]:
        facts = ["sweep", layers, strengths, _SWEPT_ROWS, THINK_BUDGET]
        swept = await bench.once(facts, partial(_sweep, bench, layers, strengths))
        return [{"layers": layers, **point} for point in swept]

    # A command for each, so that the engine has them all in one batch.
    settings = ((layers, str(one)) for layers, strengths in _SWEEPS.items() for one in strengths)
    swept = await asyncio.gather(*(sweep(*one) for one in settings))
    points = [point for own in swept for point in own]
    print_figures(list(points[0]), points)
    floor = next(p["accuracy"] for p in points if not p["strength"]) - 1.5 / _SWEPT_ROWS
    steered = [point for point in points if point["strength"]]
    best = min(steered, key=lambda point: (point["accuracy"] < floor, point["thinking_tokens"]))
    return {"layers": best["layers"], "strength": best["strength"]}


async def _sweep(bench: Bench, layers: str, strengths: str) -> list[Json]:
    rows = [
        {"question": f"{text}\n\nReply with the option's letter alone.", "answer": letter}
        for text, letter in bbh(bench.data, "choose")[:_SWEPT_ROWS]
    ]
    with TemporaryDirectory() as folder:
        (file := Path(folder, "questions.json")).write_text(json.dumps(rows))
        command = [
            str(Path(sys.executable).with_name("bicameral")),
            "directions",
            "sweep",
            str(file),
        ]
        command += [f"--strengths={strengths}", "--layers", layers, "--url", bench.url, "--json"]
        command += ["--max-tokens", str(THINK_BUDGET + _ANSWER_TOKENS)]
        command += ["--concurrency", str(_AT_ONCE)]
        process = await asyncio.create_subprocess_exec(
            *command, cwd=folder, stdout=asyncio.subprocess.PIPE
        )
        printed, _ = await process.communicate()
    return list(json.loads(printed))
