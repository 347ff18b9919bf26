"""Makes a task: fits three kinds of answerer, and keeps the one that does best on held-out rows."""

import asyncio
import shutil
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np
from safetensors.numpy import save
from scipy.special import softmax

from bicameral.config import ModelConfig
from bicameral.decision.card import ModelCard
from bicameral.decision.fitted import base_question, head_prompt, log_floored
from bicameral.decision.prompt import Encoder
from bicameral.decision.reader import Reader, Tokens, in_parallel
from bicameral.decision.system1 import Intuiter
from bicameral.decision.tasks import HEAD_FILE, TASK_FILE, TASK_VERSION, Corrected, LinearHead, Task
from bicameral.decision.types import Question
from bicameral.errors import BadFile, BadRequest, PromptTooLong
from bicameral.offline.linear_head import fit_head
from bicameral.offline.metrics import Floats, losses, score
from bicameral.offline.scaling import Mask, fit_correction, held_out
from bicameral.tables import Row

T = TypeVar("T")
Bar = Callable[[str, int], Callable[[], None]]
"""Starts a progress bar with a title and a total, and gives the call that advances it."""

LEAST_PER_OPTION = 3
LEAST_ROWS = 10
_COMPARED_ROWS = 100
_EXAMPLES_WANTED = 20
_IN_FLIGHT = 64


class FeatureReader(Reader, Protocol):
    async def features(self, prompt: Tokens, start: int) -> list[float]: ...


@dataclass(frozen=True)
class Labelled:
    row: Row
    state: str
    answer: int


def usable_rows(rows: Sequence[Labelled], options: Sequence[str], path: Path) -> list[Labelled]:
    """Without repeats, which would be in a fold and in its test at once."""
    distinct = list({(one.state, one.answer): one for one in rows}.values())
    counts = Counter(one.answer for one in distinct)
    if len(counts) < 2:
        raise BadFile(
            f"every row of {path} has the label {options[distinct[0].answer]!r}; two are needed"
        )
    if rare := [
        f"{options[answer]!r} has {n}" for answer, n in counts.items() if n < LEAST_PER_OPTION
    ]:
        raise BadFile(
            f"each label needs {LEAST_PER_OPTION} different rows, but {', '.join(rare[:8])}"
        )
    if len(distinct) < LEAST_ROWS:
        raise BadFile(
            f"{path} has {len(distinct)} different rows; at least {LEAST_ROWS} are needed"
        )
    # The order of a file's rows has no say in the folds, and so none in the task.
    return sorted(distinct, key=lambda one: (one.state, one.answer))


class Fitter:
    def __init__(
        self,
        reader: FeatureReader,
        model: ModelConfig,
        card: ModelCard,
        question: Question,
        rows: list[Labelled],
        bar: Bar,
    ) -> None:
        self._reader, self._model, self._card = reader, model, card
        self._question, self._rows, self._bar = question, rows, bar
        self._answers = np.array([one.answer for one in rows])
        self._options = len(question.options)
        self._intuiter = Intuiter(model, replace(card, temperatures={}, tasks={}))

    async def fit(self, compare: bool) -> tuple[Task, bytes | None]:
        """The task, and its head's file if it has one."""
        features, answers = await self._features(), self._answers
        advance = self._bar("Fitting the head", 6)

        def predict(mask: Mask) -> Floats:
            advance()
            return fit_head(features[~mask], answers[~mask], self._options).probabilities(
                features[mask]
            )

        by_head = held_out(answers, self._options, predict)
        examples, compared = self._set_aside()
        candidates: dict[str, tuple[LinearHead | Corrected, Floats]] = {
            "head": (LinearHead(), by_head[compared])
        }
        skipped = {}
        for method, shown in {"prior": [], "examples": examples}.items() if compare else ():
            try:
                candidates[method] = await self._corrected(method, shown, compared)
            except BadRequest as error:
                skipped[method] = error.message
        best = min(
            candidates, key=lambda name: losses(candidates[name][1], answers[compared]).mean()
        )
        answerer, probabilities = candidates[best]
        final = (
            score(by_head, answers) if best == "head" else score(probabilities, answers[compared])
        )
        report: dict[str, Any] = {
            "rows": len(answers),
            "chosen": best,
            "held_out": asdict(final),
            "compared": {
                name: asdict(score(p, answers[compared])) for name, (_, p) in candidates.items()
            },
            "skipped": skipped,
        }
        file = None
        if best == "head":
            head = fit_head(features, answers, self._options)
            file = save(
                {"weight": np.ascontiguousarray(head.weight, "f4"), "bias": head.bias.astype("f4")}
            )
        advance()
        question, source = self._question, Path(self._model.source)
        owner = str(source.resolve()) if source.is_dir() else self._model.source
        fields = {"kind": question.kind, "question": question.text, "options": question.options}
        return Task.model_validate(
            {
                "version": TASK_VERSION,
                "model": owner,
                **fields,
                "answerer": answerer,
                "report": report,
            }
        ), file

    async def _features(self) -> Floats:
        encoder = Encoder(self._card)

        async def one_row(one: Labelled) -> Floats:
            try:
                prompt, start = head_prompt(encoder, self._question.text, (one.state,))
                return np.array(await self._reader.features(prompt, start))
            except PromptTooLong as error:
                raise one.row.fault(error.message) from None

        return np.stack(await self._each("Reading rows", self._rows, one_row))

    def _set_aside(self) -> tuple[list[int], list[int]]:
        """Rows to show as examples, as many of each answer, and other rows to compare on."""
        shuffled = np.random.default_rng(0).permutation(len(self._rows)).tolist()
        counts = Counter(self._answers.tolist())
        each = max(1, min(_EXAMPLES_WANTED // len(counts), 4, min(counts.values()) // 3))
        by_answer = ([i for i in shuffled if self._answers[i] == answer] for answer in counts)
        examples = {index for indices in by_answer for index in indices[:each]}
        others = [index for index in shuffled if index not in examples]
        return [index for index in shuffled if index in examples], others[:_COMPARED_ROWS]

    async def _corrected(
        self, method: str, examples: list[int], compared: list[int]
    ) -> tuple[Corrected, Floats]:
        info, config = self._intuiter.info, self._model.decide
        if examples and info.trained:
            raise BadRequest("a trained head takes no examples")
        plain = Corrected.model_validate(
            {
                "method": method,
                "prompt": self._intuiter.prompt_form,
                "readout": None if info.trained else config.readout,
                "strategy": info.strategy,
                "examples": [(self._rows[i].state, self._rows[i].answer) for i in examples],
                "bias": [],
                "temperature": 1,
            }
        )

        async def one_row(index: int) -> list[float]:
            question = base_question(
                replace(self._question, state=(self._rows[index].state,)), plain
            )
            return list(
                map(
                    log_floored, (await self._intuiter.decide(self._reader, question)).probabilities
                )
            )

        logprobs = np.array(await self._each(f"Trying {method}", compared, one_row))
        answers = self._answers[compared]

        def predict(mask: Mask) -> Floats:
            bias, temperature = fit_correction(logprobs[~mask], answers[~mask])
            return np.asarray(softmax(logprobs[mask] / temperature + bias, axis=1))

        bias, temperature = fit_correction(logprobs, answers)
        fitted = plain.model_copy(update={"bias": bias.tolist(), "temperature": temperature})
        return fitted, held_out(answers, self._options, predict)

    async def _each(
        self, title: str, items: Sequence[Any], work: Callable[[Any], Awaitable[T]]
    ) -> list[T]:
        advance, slots = self._bar(title, len(items)), asyncio.Semaphore(_IN_FLIGHT)

        async def limited(item: Any) -> T:
            async with slots:
                result = await work(item)
            advance()
            return result

        # The first goes alone, to put the shared prefix in the cache.
        return [await limited(items[0]), *await in_parallel(map(limited, items[1:]))]


def write_task(folder: Path, task: Task, head: bytes | None) -> None:
    """Written beside its place and moved in, so that a server never loads half a task."""
    partial = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    (partial / TASK_FILE).write_text(task.to_json(), encoding="utf-8")
    if head:
        (partial / HEAD_FILE).write_bytes(head)
    for name in (TASK_FILE, HEAD_FILE):
        (folder / name).unlink(missing_ok=True)
    partial.replace(folder)
