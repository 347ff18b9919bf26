"""What thinking gains on StrategyQA, and what shortening it costs. See docs/accuracy.md.

Each finished thought is kept in a journal, so a run goes on where it was interrupted.
"""

import asyncio
import hashlib
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from benchmarks.figures import ratio, share
from benchmarks.in_process import Journal, first_model
from benchmarks.questions import yes_or_no
from bicameral.cli.output import print_table
from bicameral.config.decide import DecideConfig, EarlyExit
from bicameral.decision.fan_out import fan_out
from bicameral.decision.prompts import PROMPTS
from bicameral.decision.system1 import Scorer
from bicameral.decision.system2 import Reasoner
from bicameral.decision.types import Question, Thinking
from bicameral.steering.settings import Controls, Steering
from bicameral.tasks.fitting.metrics import Ints, score

ALWAYS = "always"
_share = partial(share, digits=2)
# One of ReflCtrl's settings, which spares the first and last six layers. It was not tuned here.
_LESS_REFLECTION = Steering("reflect", -0.48, layers="6-30", step_begin_only=True)
_ARMS: dict[str, dict[str, Any]] = {
    ALWAYS: {},
    "early exit": {"early_exit": EarlyExit()},
    "NoWait": {"controls": Controls(nowait=True)},
    "reflection direction": {"controls": Controls(_LESS_REFLECTION)},
}
Results = dict[str, list[dict[str, Any]]]


async def _measure(
    config: Path, journal: Journal, questions: list[Question], budget: int, at_once: int
) -> tuple[DecideConfig, Results]:
    async with first_model(config) as (model, spec, reader):
        scorer, reasoner = Scorer(model, spec), Reasoner(model, spec)
        slots = asyncio.Semaphore(at_once)

        async def ask(question: Question, thinking: Thinking | None) -> dict[str, Any]:
            depends_on: object = PROMPTS[spec.prompt_version, model.decide.prompt]
            if thinking:
                steering = thinking.controls.steering
                depends_on = thinking, steering and steering.cache_key(spec.steering)
            settings = spec.identity, question, depends_on
            if (key := hashlib.sha256(repr(settings).encode()).hexdigest()) not in journal:
                async with slots:
                    journal[key] = await answer(question, thinking)
            return dict(journal[key])

        async def answer(question: Question, thinking: Thinking | None) -> dict[str, Any]:
            if thinking is None:
                return {"probabilities": (await scorer.decide(reader, question)).probabilities}
            thought = await reasoner.think(reader, question, thinking)
            kept = ("probabilities", "tokens", "finished", "ended_early", "reasoning")
            return {name: getattr(thought, name) for name in kept} | asdict(thought.usage)

        arms = {"System 1": None} | {k: Thinking(budget=budget, **v) for k, v in _ARMS.items()}
        found = await fan_out(ask(question, one) for question in questions for one in arms.values())
    return model.decide, {name: found[i :: len(arms)] for i, name in enumerate(arms)}


def _report(config: DecideConfig, results: Results, answers: Ints) -> None:
    def column(arm: str, key: str) -> Any:
        return np.array([one[key] for one in results[arm]])

    first, full = column("System 1", "probabilities"), column(ALWAYS, "tokens")
    unsure = first.max(1) < config.threshold
    nobody, everybody = np.zeros_like(unsure), np.ones_like(unsure)
    plans = {"System 1": (ALWAYS, nobody), "auto": (ALWAYS, unsure)}
    table = []
    for name, (arm, thinks) in (plans | {arm: (arm, everybody) for arm in _ARMS}).items():
        second, tokens = column(arm, "probabilities"), column(arm, "tokens") * thinks
        mixed = (1 - config.mix) * first + config.mix * second
        given = np.where(thinks[:, None], mixed, first)
        same = second.argmax(1) == column(ALWAYS, "probabilities").argmax(1)
        cells = [_share(given.argmax(1) == answers), f"{score(given, answers).log_loss:.2f}"]
        cells += [ratio(tokens, everybody, 0), ratio(tokens, full, 2)]
        own = [_share(second.argmax(1) == answers), _share(same)] if name in _ARMS else ["-"] * 2
        cut = (thinks & ~column(arm, "finished")).sum()
        table.append([name, *cells, *own, f"{thinks.sum()} / {cut}"])
    header = ["", "accuracy", "log-loss", "mean tokens", "share of always", "System 2 alone"]
    print(f"{len(answers)} questions; {column('early exit', 'ended_early').sum()} ended early")
    for arm in (ALWAYS, "early exit"):
        computed = (column(arm, "prompt_tokens") - column(arm, "cached_tokens")).mean()
        made, passes = column(arm, "completion_tokens").mean(), column(arm, "passes").mean()
        print(f"{arm}: {passes:.1f} passes, {computed:.0f} tokens read and {made:.0f} generated")
    print_table([*header, "its answer kept", "thoughts / cut"], table)


def main(
    data: Annotated[Path, typer.Argument(help="A folder with a subfolder for each data set.")],
    journal: Path,
    config: Path = Path("benchmarks/smollm3.yaml"),
    rows: int = 40,
    budget: int = 512,
    at_once: int = 56,
) -> None:
    labelled = yes_or_no(data, "test", rows)
    questions = [question for question, _ in labelled]
    measured = asyncio.run(_measure(config, Journal(journal), questions, budget, at_once))
    _report(*measured, np.array([answer for _, answer in labelled]))


if __name__ == "__main__":
    typer.run(main)
