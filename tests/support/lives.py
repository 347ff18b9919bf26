"""Whole lives of a task on the real registry, in a world whose true errors are known.

The classifier is simulated. It learns its rows by heart, and errs elsewhere as its world says.
"""

import asyncio
import time
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from unittest.mock import AsyncMock, patch

import numpy as np

from bicameral.config.server import parse_config
from bicameral.decision.types import Step, System1Result, Usage
from bicameral.errors import Conflict
from bicameral.model.identity import Identity
from bicameral.schemas.promise import Budget
from bicameral.schemas.settings import FitRequest
from bicameral.tasks.classifiers.encoder import EncoderClassifier
from bicameral.tasks.classifiers.protocol import Fitted
from bicameral.tasks.log import LogBatch, new_id
from bicameral.tasks.registry.registry import Registry
from bicameral.tasks.rows.upload import NewRow, Upload
from bicameral.tasks.text import text_key

TEXTS = 20_000
OPTIONS = ("a", "b")
LIMIT = 0.2


@dataclass
class World:
    """For each text: its share of traffic, its chance of being "b", and the untrained P("b")."""

    shares: np.ndarray
    truth: np.ndarray
    belief: np.ndarray
    budget: dict
    passed_on: np.ndarray | None = None
    """With stages: whether a text goes on to the second."""


def world_of(kind, draw):
    sure, answers = draw.uniform(0.55, 0.99, TEXTS), draw.random(TEXTS) < 0.5
    shares, budget = np.full(TEXTS, 1 / TEXTS), {"max_error": LIMIT}
    errors = {
        "ordinary": 1.6 * (1 - sure),
        "corrections": np.full(TEXTS, 1.5 * LIMIT),
        "repeats": np.full(TEXTS, 0.2 * LIMIT),
        "attempts": np.full(TEXTS, 1.01 * LIMIT),
        "rare labels": 0.3 * (1 - sure),
        "stages": np.full(TEXTS, 1.5 * LIMIT),
    }[kind]
    passed_on = None
    if kind == "stages":  # The second stage makes up for the first, which is over the limit.
        passed_on = draw.random(TEXTS) < draw.uniform(0.3, 0.8)
        errors[passed_on] = 0.1 * LIMIT
    if kind == "rare labels":
        answers = draw.random(TEXTS) < 0.12
        errors = np.where(answers, 0.35, errors)
        budgets = [{"max_error": 0.12}, budget, {"max_error": {"b": 0.3}, "min_recall": {"b": 0.7}}]
        budget = budgets[draw.integers(3)]
    truth = (answers != (draw.random(TEXTS) < errors)).astype(float)
    if kind == "attempts":  # So that the error is over the limit at every threshold.
        truth = np.where(answers, 1 - errors, errors)
    if kind == "repeats":  # The first text is a training row, with the label "a".
        shares, truth[0] = np.r_[0.4, np.full(TEXTS - 1, 0.6 / (TEXTS - 1))], 0.6
    return World(shares, truth, np.where(answers, sure, 1 - sure), budget, passed_on)


def is_false(certificate, belief, world):
    """By the documented promise, and by none of the code that makes it."""
    given = np.where(belief > 0.5, "b", "a")
    limits = np.array([certificate.thresholds.get(one, np.inf) for one in OPTIONS])
    accepted = world.shares * (np.maximum(belief, 1 - belief) >= limits[(given == "b") * 1])
    wrong = np.where(given == "b", 1 - world.truth, world.truth)

    def over(rows, limit):
        return (accepted * wrong)[rows].sum() > limit * accepted[rows].sum()

    if world.passed_on is not None:
        # While the second stage is down, only the first one's answers can be accepted.
        rows = zip(given, np.maximum(belief, 1 - belief), strict=True)
        alone = np.array([certificate.accepts(*row, 0, without="model") for row in rows])
        if over(alone & ~world.passed_on, certificate.max_error):
            return True
    positives, max_error = world.shares @ world.truth, certificate.max_error
    if isinstance(max_error, dict):
        missed = (accepted * wrong)[given == "a"].sum() / positives
        return over(given == "b", max_error["b"]) or missed > 1 - certificate.min_recall["b"]
    if world.shares @ (given == "a") > 2 / 3:
        return positives <= max_error or any(over(given == one, max_error) for one in OPTIONS)
    return over(slice(None), max_error)


class Life:
    """Each public coroutine is something that a user does."""

    def __init__(self, registry, name, world, draw):
        self.registry, self.name, self.world, self.draw = registry, name, world, draw
        self.beliefs, self.waiting, self.file = {}, [], []
        self._cumulative = world.shares.cumsum()

    def _rows(self, count):
        texts = np.searchsorted(self._cumulative, self.draw.random(count) * 0.999999)
        labels = self.draw.random(count) < self.world.truth[texts]
        return [(int(text), OPTIONS[int(one)]) for text, one in zip(texts, labels, strict=True)]

    def _upload(self, rows):
        return Upload([NewRow(f"text {text}", label, "a row") for text, label in rows])

    def fit_task(self, data):
        belief = self.world.belief.copy()
        for row in data.rows:
            belief[int(row.state.split()[1])] = (0.001, 0.999)[row.answer]
        fitted = Fitted(EncoderClassifier(len(OPTIONS), {}), None)
        version = data.version("words", Identity(), fitted, seed=self.draw.random())
        self.beliefs[version.task.report["seed"]] = belief
        return version

    def belief_of(self, version):
        return self.beliefs[version.task.report["seed"]]

    async def _live(self):
        return (await self.registry.get_task(self.name)).live

    async def _certify(self, rows=None, **budget):
        upload = rows and self._upload(rows)
        await self.registry.certify(self.name, await self._live(), upload, Budget(**budget))

    async def _fit(self, meanwhile=None):
        async with self.registry._large_fits, self.registry._large_fits:
            promote = [True, True, "if_better", False][
                self.draw.integers(4 * bool(self.beliefs) or 1)
            ]
            request = FitRequest(features="encoder", promote=promote)
            number = (await self.registry.start_fit(self.name, request)).version
            if meanwhile:
                await meanwhile()
        await asyncio.wait([job.future for job in self.registry._jobs._running.values()])
        assert (await self.registry.get_version(self.name, number)).status == "ready"
        return number

    async def _serve(self, count):
        live = await self._live()
        belief = self.belief_of(await self.registry.get_files(self.name, live))
        policy, entries = self.registry._state.publisher.catalog.find(self.name).policy_of(live), []
        for text, label in self._rows(count):
            result, choice = result_of(belief, text, self.world), OPTIONS[int(belief[text] > 0.5)]
            entry = {"id": new_id(True), "task_id": policy.task_id, "version": live, "audit": True}
            entry |= {"state": f"text {text}", "text_key": text_key(f"text {text}")}
            entry |= {
                "choice": choice,
                "accepted": policy.not_accepted("choice", OPTIONS, result) is None,
            }
            entry |= {"created": time.time(), "probability": 1, "margin": 0, "out_of_scope": 0}
            entries.append(entry)
            self.waiting.append((entry["id"], label, choice != label))
        await self.registry.log(LogBatch(entries))

    async def _label(self, only_wrong=False):
        waiting, self.waiting = self.waiting, []
        for decision, label, wrong in waiting:
            if wrong or not only_wrong:
                await self.registry.feedback(decision, label, False)
            else:
                self.waiting.append((decision, label, wrong))

    async def begin(self):
        settings = {"question": "Which?", "options": list(OPTIONS), "log": {"days": 1}}
        await self.registry.put_task(self.name, settings | self.world.budget)
        await self.registry.add_rows(self.name, self._upload([(0, "a"), (1, "a"), (2, "b")]))
        await self._fit()

    async def upload(self):
        self.file = self._rows(self.draw.integers(60, 500))
        await self._certify(self.file)

    async def upload_again(self):
        await self._certify(self.file + self._rows(3))

    async def upload_a_few(self):
        await self._certify(self._rows(15))

    async def try_and_try_again(self):
        for _ in range(8):
            if self.draw.random() < 0.7:
                await self.registry.delete_from(self.name, "test_rows", None)
            await self._certify(self._rows(100))

    async def audit(self):
        await self._serve(15)
        await self._label()
        await self._certify()

    async def correct(self):
        await self._serve(15)
        await self._label(only_wrong=True)

    async def refit(self):
        await self._fit()

    async def correct_while_a_fit_waits(self):
        async def meanwhile():
            await self._serve(25)
            await self._label(only_wrong=True)

        number = await self._fit(meanwhile)
        await self._label()
        await self.registry.certify(self.name, number, None, Budget())

    async def learn_the_mistakes(self):
        belief = self.belief_of(await self.registry.get_files(self.name, await self._live()))
        wrong = {t: label for t, label in self.file if label != OPTIONS[int(belief[t] > 0.5)]}
        await self.registry.add_rows(self.name, self._upload([(2, "b"), *wrong.items()]))
        await self._fit()

    async def tighten(self):
        await self._certify(max_error=0.01)
        await self.registry.put_task(self.name, self.world.budget, True)

    async def roll_back(self):
        if previous := (await self.registry.get_task(self.name)).previous:
            await self.registry.set_live(self.name, previous, False, True)

    async def outcomes(self):
        """For each version: whether it was ever certified, and whether ever falsely."""
        found = []
        for one in (await self.registry.get_task(self.name)).versions:
            belief = self.belief_of(await self.registry.get_files(self.name, one.version))
            attempts = (await self.registry.get_version(self.name, one.version)).certificates
            passed = [attempt for attempt in attempts if attempt.thresholds]
            found.append((bool(passed), any(is_false(c, belief, self.world) for c in passed)))
        return found


EVERYDAY = """upload upload_again upload_a_few audit correct refit correct_while_a_fit_waits
    learn_the_mistakes tighten roll_back""".split()
HABITS = {
    "ordinary": ["upload"] * 2,
    "rare labels": ["upload"] * 2,
    "corrections": ["correct_while_a_fit_waits"] * 2,
    "repeats": ["upload", "audit"],
    "attempts": ["try_and_try_again"] * 2,
    "stages": ["upload"] * 2,
}
"""What each kind of life surely has, among steps that are drawn from all of them."""


def result_of(belief, text, world):
    probabilities, stages = [1 - belief[text], belief[text]], ()
    if world.passed_on is not None:
        stages = ("encoder", "model")[: 1 + world.passed_on[text]]
    steps = tuple(Step(stage, "m", probabilities, Usage()) for stage in stages)
    return System1Result(probabilities, "native", True, Usage(), out_of_scope=0, steps=steps)


@asynccontextmanager
async def lives(kind, folder):
    """Gives the call that lives one life, from a seed."""
    current = None

    async def fit_task(data, *_):
        return current.fit_task(data)

    async def predict(version, texts, _):
        belief = current.belief_of(version)
        return [result_of(belief, int(text.split()[1]), current.world) for text in texts]

    async def live(seed):
        nonlocal current
        draw = np.random.default_rng(seed)
        current = Life(registry, f"life-{seed}", world_of(kind, draw), draw)
        await current.begin()
        for step in draw.permutation([*HABITS[kind], *draw.choice(EVERYDAY, 3)]):
            with suppress(Conflict):
                await getattr(current, step)()
        outcomes = await current.outcomes()
        await registry.delete_task(current.name)
        return outcomes

    args = {"models": [{"source": "m"}], "encoder": {"source": "words"}, "state_dir": folder}
    registry = Registry(parse_config(args), None, AsyncMock(return_value=0))
    with (
        patch("bicameral.tasks.registry.registry.LARGE_FIT_ROWS", 0),  # So that a fit can be held.
        patch("bicameral.tasks.fitting.as_asked.fit_task", fit_task),
        patch("bicameral.tasks.registry.certify.predict_all", predict),
        patch("bicameral.tasks.registry.comparison.predict_all", predict),
    ):
        await registry._state.database.create()
        try:
            yield live
        finally:
            await registry.stop()
