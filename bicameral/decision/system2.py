"""System 2: think, close the thought, then read the answer."""

import asyncio
import json
import math
import time
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

from bicameral.config.decide import EarlyExit
from bicameral.config.model import ModelConfig
from bicameral.decision.affinity import prompt_affinity
from bicameral.decision.labels import labels_between, option_lines
from bicameral.decision.probability import softmax
from bicameral.decision.reader import ExitReads, Generated, Generation, Read, Reader, UsageReader
from bicameral.decision.strategies import in_given_order, overall_label_mass, run_strategy
from bicameral.decision.types import Distribution, Question, System2Result, Thinking, Usage
from bicameral.errors import BadRequest
from bicameral.model.prompt import Image
from bicameral.model.spec import ModelSpec
from bicameral.model.template import ChatTemplate, opens_thought
from bicameral.model.tokenizer import PromptTokenizer

_CUE = "Answer: ("
_NOUL_LINES = ("Yes (true)", "No (false)")
_BETWEEN_THOUGHTS = "\n\n---\n\n"
_SEED_BITS = 0x7FFFFFFF
_SPARE_TOKENS = 4
"""Room for the read's own token, and for text that shared a token with the stop string."""


@dataclass(frozen=True)
class _Thought:
    ids: list[int]
    leftover: str
    """Text ahead of the stop string that shared a token with it."""
    text: str
    stopped: bool


class Reasoner:
    def __init__(self, model: ModelConfig, spec: ModelSpec) -> None:
        if spec.chat_template is None:
            raise BadRequest("this model has no System 2", "thinking")
        self._instruction = model.decide.instruction
        self._merge = model.decide.tournament_merge or "odds"
        self._tokenizer = PromptTokenizer(spec)
        self._template = ChatTemplate(spec.chat_template, spec)
        self._labels = labels_between(self._tokenizer, _CUE, after=")")
        self._markers = markers = spec.profile.markers
        # With no channel to close, the thought ends where the model starts to answer.
        self._stop = markers.end if markers else _CUE
        self._closing = (markers.end + markers.after if markers else "\n\n") + _CUE

    async def think(self, reader: Reader, question: Question, thinking: Thinking) -> System2Result:
        if self._tokenizer.spells_control(json.dumps(thinking.variables, ensure_ascii=False)):
            raise BadRequest("a value spells a control token", "chat_template_kwargs")
        if (strategy := thinking.strategy(question)) == "single":
            return await self._think_once(reader, question, thinking)
        passes: list[asyncio.Task[System2Result]] = []
        count = len(question.options)
        order = question.sorted_order if strategy == "rotate" else range(count)

        async def ask(shown: Sequence[int]) -> Distribution:
            part = question.showing([order[index] for index in shown])
            passes.append(own := asyncio.create_task(self._think_once(reader, part, thinking)))
            return (await own).probabilities

        started = time.perf_counter()
        found = await run_strategy(strategy, ask, count, question.text, self._merge)
        thoughts = [one.result() for one in passes]  # In the order shown, whichever ended first.
        return System2Result(
            probabilities=in_given_order(order, found),
            reasoning=_BETWEEN_THOUGHTS.join(one.reasoning for one in thoughts),
            tokens=sum(one.tokens for one in thoughts),
            seconds=time.perf_counter() - started,
            finished=all(one.finished for one in thoughts),
            usage=sum((one.usage for one in thoughts), Usage()),
            ended_early=any(one.ended_early for one in thoughts),
            label_mass=overall_label_mass(strategy, [one.label_mass or 0 for one in thoughts]),
            adaptation=strategy,
        )

    async def _think_once(
        self, reader: Reader, question: Question, thinking: Thinking
    ) -> System2Result:
        options = _NOUL_LINES if question.kind == "noul" else question.options
        labels = self._labels.first(len(options))
        lines = option_lines((f"({label}) " for label in labels.texts), options)
        asked = f"\n\nQuestion: {question.text}\n\nOptions:\n{lines}\n\n{self._instruction}"
        variables = {**thinking.variables, "enable_thinking": True}
        solved = _solved(question) if thinking.with_examples else []
        turn = self._template.user_turn([*solved, *question.state, asked], variables)
        prompt = await self._tokenizer.encode_async(turn)
        prompt = prompt.with_affinity(prompt_affinity(prompt))  # The read continues the thought.

        inside = self._markers is not None and opens_thought(turn, self._markers)
        counted = UsageReader(reader, question.cache_key)
        closing_ids, rule = self._tokenizer.markup_ids(self._closing), thinking.early_exit
        exits = ExitReads(rule, closing_ids, labels.ids) if isinstance(rule, EarlyExit) else None
        started = time.perf_counter()
        generated = await counted.generate(
            Generation(
                prompt,
                max_tokens=thinking.budget,
                reserve=len(closing_ids) + _SPARE_TOKENS,
                stop=self._stop,
                seed=zlib.crc32((question.text + lines).encode()) & _SEED_BITS,
                controls=thinking.controls,
                inside=inside,
                exit_reads=exits,
            )
        )
        seconds = time.perf_counter() - started

        thought = self._cut(generated)
        closing = thought.leftover + self._closing
        if self._markers is None and thought.stopped:
            closing = thought.leftover + _CUE
        elif self._markers and not inside and self._markers.start.startswith(thought.text):
            # The budget ran out before the thought was open.
            closing = thought.leftover + self._markers.start[len(thought.text) :] + self._closing
            thought = replace(thought, text="")
        reply = [*thought.ids, *self._tokenizer.markup_ids(closing)]
        read = Read(
            prompt.extended(reply), labels.ids, None, thinking.controls.steering, len(reply)
        )
        ended_early = generated.exit_logprobs is not None
        logprobs = generated.exit_logprobs or (await counted.read(read)).values
        probabilities = softmax(logprobs)
        finished = thought.stopped or (self._markers is None and generated.ended_text)
        return System2Result(
            probabilities=probabilities[::-1] if question.kind == "noul" else probabilities,
            reasoning=thought.text.replace(getattr(self._markers, "start", ""), "").strip(),
            tokens=len(generated.ids),
            seconds=seconds,
            finished=finished or ended_early,
            usage=counted.usage,
            ended_early=ended_early,
            label_mass=min(1.0, math.fsum(map(math.exp, logprobs))),
        )

    def _cut(self, generated: Generated) -> _Thought:
        """Take the stop string off the end, keeping the model's own tokens before it."""
        ids = generated.ids
        text, stop, _ = self._tokenizer.decode(ids).partition(self._stop)
        kept = self._tokenizer.decode(ids)
        while not text.startswith(kept):
            ids = ids[:-1]
            kept = self._tokenizer.decode(ids)
        return _Thought(ids, text[len(kept) :], text, bool(stop))


def _solved(question: Question) -> list[str | Image]:
    """The examples, to go ahead of the state."""
    words = _NOUL_LINES[::-1] if question.kind == "noul" else question.options
    cases = [
        ("Text: ", *one.state, f"\nAnswer: {words[one.answer]}\n\n") for one in question.examples
    ]
    if not cases:
        return []
    return ["Similar texts, with their answers:\n\n", *chain(*cases), "The text to decide on:\n"]
