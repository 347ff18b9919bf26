"""Checks that a running server gives right answers, for one of its models."""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace
from functools import partial
from itertools import cycle, islice

from bicameral.cli.checks.requests import (
    TEXT,
    CheckClient,
    Json,
    TokenLogprobs,
    new_salt,
    run_alongside,
)
from bicameral.cli.checks.result import CheckResult, failed, verdict
from bicameral.cli.evaluation.label_mass import LABEL_MASS_REMEDY, label_mass_problem
from bicameral.decision.fan_out import fan_out
from bicameral.decision.probability import softmax
from bicameral.errors import BadRequest, BicameralError
from bicameral.model.families import FAMILIES

Reference = Callable[[list[int], list[int]], list[float]]
"""From a prompt's ids and some token ids, to those tokens' log-probabilities after it."""

_FLOAT32_TOLERANCE = 1e-3
_HALF_TOLERANCE = 0.25
"""In 16 bits, the shape of a batch alone moves a log-probability by about a tenth."""
_STRENGTHS = (1, 4, 16, 64)
_BUDGET = 4
_WITH_COMPLETIONS = ("batching", "prefix cache", "label reads")
_MAX_SEQUENCES, _MAX_DECISIONS = 256, 32
_ENDINGS = ("It was a gift.", "I want my money back.", "My password was refused too.")
_EASY_QUESTION = "What is 2 + 2?"
_REPORT = "report it, with the output of `bicameral doctor --json` and the config"
_MARKER_KEYS = "profile.think_start and profile.think_end"
_KNOWN_STARTS = {markers.start for family in FAMILIES for markers in family.markers}


class ServerChecks:
    def __init__(self, requests: CheckClient, tolerance: float | None, think_tokens: int) -> None:
        self._client, self._info, self._think_tokens = requests, requests.info, think_tokens
        default = _FLOAT32_TOLERANCE if self._info["dtype"] == "float32" else _HALF_TOLERANCE
        self._tolerance = default if tolerance is None else tolerance

    async def run(self, reference: Callable[[], Reference] | None) -> AsyncIterator[CheckResult]:
        checks: dict[str, Callable[[], Awaitable[CheckResult]]] = {
            "batching": self.batching,
            "full batch": self.full_batch,
            "prefix cache": self.prefix_cache,
            "label reads": self.label_reads,
            "thought": self.thought,
            "budget": self.budget,
            "steering": self.steering,
            "label mass": self.label_mass,
            "calibration": self.calibration,
        }
        if reference:
            checks["reference"] = lambda: self.reference(reference)
        for name, check in checks.items():
            try:
                if name in _WITH_COMPLETIONS and not self._info["generates"]:
                    result = CheckResult(name, "skip", "the model writes no text")
                else:
                    result = await check()
            except BicameralError as error:
                result = failed(name, str(error), "The server's log may have the cause")
            yield replace(result, model=self._client.model)

    async def batching(self) -> CheckResult:
        client = self._client
        read, reply = await client.read(new_salt()), await client.complete(new_salt())
        gaps, salt = [], new_salt()
        for _ in ("cold", "warm"):
            mixed, reads = await run_alongside(client.complete(salt), lambda: client.read(salt))
            gaps += [reply.distance(mixed), *map(read.distance, reads)]
        remedy = f"Requests affect each other. Set engine.max_num_seqs to 1, and {_REPORT}"
        return self._agree("batching", "alone and in a mixed batch", gaps, remedy)

    async def full_batch(self) -> CheckResult:
        """Completions fill the batch, and decisions join them. Both use any decision adapter."""
        client, size, salt = (
            self._client,
            min(self._info["max_num_seqs"], _MAX_SEQUENCES),
            new_salt(),
        )
        reads = [partial(client.read, salt, state=f"{TEXT} {ending}") for ending in _ENDINGS]
        alone, count = [await read() for read in reads], min(size, _MAX_DECISIONS)
        calls = [fan_out(read() for read in islice(cycle(reads), count))]
        expected, what = list(islice(cycle(alone), count)), f"{count} decisions"
        if self._info["generates"]:
            (read,) = (await client.decide(salt))["debug_info"]["reads"]
            complete = partial(client.complete_each, salt, model=read["adapter"] or client.model)
            alone = [(await complete([ending]))[0] for ending in _ENDINGS]
            calls.insert(0, complete(list(islice(cycle(_ENDINGS), size))))
            expected, what = [*islice(cycle(alone), size), *expected], f"{size} replies and {what}"
        together = [one for some in await fan_out(calls) for one in some]
        gaps = [one.distance(other) for one, other in zip(expected, together, strict=True)]
        remedy = f"Halve engine.max_num_seqs until this passes, and {_REPORT}"
        return self._agree("full batch", f"alone and among {what}", gaps, remedy)

    async def prefix_cache(self) -> CheckResult:
        gaps, reused = [], 0
        for request in (self._client.read, self._client.complete):
            salt = new_salt()
            cold, warm = await request(salt), await request(salt)
            gaps.append(cold.distance(warm))
            reused += warm.cached_tokens
        remedy = f"Set engine.enable_prefix_caching to false, and {_REPORT}"
        return self._agree("prefix cache", f"cold and with {reused} tokens cached", gaps, remedy)

    async def label_reads(self) -> CheckResult:
        salt = new_salt()
        reply = await self._client.decide(salt)
        (read,) = reply["debug_info"]["reads"]
        gaps = []
        for label, value in zip(read["labels"], read["logprobs"], strict=True):
            # vLLM reports a forced token's log-probability as it was before the forcing.
            forced = {"allowed_token_ids": [label], "max_tokens": 1}
            model = read["adapter"] or self._client.model
            scores = await self._client.complete(salt, read["input_ids"], model=model, **forced)
            gaps.append(abs(scores.rows[0].get(label, math.inf) - value))
        if not self._info["native_choice_options"]:
            expected = softmax(read["logprobs"], self._info["temperatures"]["choice"])
            gaps += [abs(a - b) for a, b in zip(expected, reply["probabilities"], strict=True)]
        if self._info["system2_available"]:
            ids, in_chat = await self._client.first_chat_token()
            gaps.append(in_chat.distance(await self._client.complete(salt, ids, max_tokens=1)))
        remedy = f"Leave engine.logprobs_mode unset. If it is, {_REPORT}"
        return self._agree("label reads", "in a decision and in the OpenAI API", gaps, remedy)

    async def label_mass(self) -> CheckResult:
        reply = await self._client.decide(new_salt(), readout=None)
        if (mass := reply.get("label_mass")) is None:
            return CheckResult("label mass", "skip", "the model was trained to decide")
        if problem := label_mass_problem(mass):
            return CheckResult("label mass", "warn", problem, LABEL_MASS_REMEDY)
        return CheckResult("label mass", "ok", f"{mass:.0%} of the probability fell on a label")

    async def calibration(self) -> CheckResult:
        served, fitted = self._info["conditions"], self._info["calibrated_for"]
        if not fitted:
            return CheckResult("calibration", "skip", "the model has none")
        for kind, own in fitted.items():
            # A tournament of a few options is a single pass.
            reorders = bool({"permute", "rotate"} & {own["strategy"], served["strategy"]})
            for_choice = (
                ["readout", "shortlist", *["strategy"] * reorders] if kind == "choice" else []
            )
            for key in ("model", "prompt", "layout", *for_choice):
                if own[key] != served[key]:
                    detail = f"{kind} was fitted with {key} {own[key]}, not {served[key]}"
                    remedy = "Where that matters, calibrated is false. Set it back, or calibrate"
                    return CheckResult("calibration", "warn", detail, remedy)
        return CheckResult("calibration", "ok", f"it holds for the defaults of {', '.join(fitted)}")

    async def thought(self) -> CheckResult:
        markers = self._info["thought_markers"]
        if not self._info["system2_available"] and not markers:
            return CheckResult("thought", "skip", "the model has no System 2")
        choice = await self._think(self._think_tokens if markers else 8)
        content, length = choice["message"].get("content") or "", _length(choice)
        if leaked := [start for start in _KNOWN_STARTS if start in content]:
            return failed("thought", f"the answer holds {leaked[0]}", f"Set {_MARKER_KEYS}")
        if not markers:
            return CheckResult("thought", "skip", "the model has no thinking channel")
        if choice["stop_reason"] == markers[1]:
            return CheckResult("thought", "ok", f"it closed after {length} tokens")
        if not length:
            remedy = f"Check {_MARKER_KEYS}, or set profile.thinks to false"
            return CheckResult("thought", "warn", f"the model did not write {markers[0]}", remedy)
        detail = f"{markers[1]} did not come in {length} tokens"
        cut = choice["finish_reason"] == "length"
        action = "Raise --think-tokens, or check" if cut else "Check"
        return failed("thought", detail, f"{action} profile.think_end")

    async def budget(self) -> CheckResult:
        holds, details = True, []
        if self._info["system2_available"]:
            own = {"system2_model": self._client.model, "think_budget": _BUDGET}
            reply = await self._client.decide(new_salt(), thinking="on", **own)
            holds = (used := reply["thinking"]["think_tokens"]) <= _BUDGET
            details.append(f"a decision thought for {used}")
        if (markers := self._info["thought_markers"]) and await self._takes_budgets():
            # A budget of 0 gives the closing phrase alone, whose length only the server knows.
            none, some = [await self._think(128, think_budget=size) for size in (0, _BUDGET)]
            if _length(some):
                used = _length(some) - _length(none)
                holds &= 0 < used <= _BUDGET and some["stop_reason"] == markers[1]
                details.append(f"a chat for {used} more than with a budget of 0")
        if not details:
            return CheckResult("budget", "skip", "the model has no System 2")
        detail = f"with a budget of {_BUDGET} tokens, {'; '.join(details)}"
        remedy = f"Check {_MARKER_KEYS}. If they are right, {_REPORT}"
        return verdict("budget", holds, detail, remedy)

    async def steering(self) -> CheckResult:
        client = self._client
        offered = await client.client.get("/v1/steering", {"model": client.model})
        if not (directions := offered["directions"]):
            return CheckResult("steering", "skip", "the model has no directions")
        salt, gaps = new_salt(), []
        plain, read = await client.complete(salt), await client.read(new_salt())
        for name, sites in directions.items():
            if (found := await self._visible_steering(name, sites, plain)) is None:
                remedy = f"Set engine.enforce_eager to true, and {_REPORT}"
                return failed("steering", f"{name} changes nothing", remedy)
            steering, alone = found
            # With the plain request's salt, it would take that request's blocks if it could.
            both = fan_out([client.complete(salt, steering=steering), client.complete(new_salt())])
            (steered, neighbour), reads = await run_alongside(both, lambda: client.read(new_salt()))
            gaps += [alone.distance(steered), plain.distance(neighbour), *map(read.distance, reads)]
        what = "it changes the steered request; for that and its neighbours, alone and together"
        return self._agree("steering", what, gaps, f"Remove steering.directions, and {_REPORT}")

    async def reference(self, load: Callable[[], Reference]) -> CheckResult:
        expected, salt = await asyncio.to_thread(load), new_salt()
        (read,) = (await self._client.decide(salt))["debug_info"]["reads"]
        found: dict[int, float] = {}
        if self._info["generates"]:
            (found,) = (await self._client.complete(salt, read["input_ids"], max_tokens=1)).rows
        if not read["adapter"]:  # The reference has none, so it could not match the labels.
            found.update(zip(read["labels"], read["logprobs"], strict=True))
        values = await asyncio.to_thread(expected, read["input_ids"], list(found))
        gaps = [abs(a - b) for a, b in zip(values, found.values(), strict=True)]
        remedy = "Quantisation and steering.heads move them. Or else set engine.dtype to float32"
        return self._agree("reference", "on the server and in transformers", gaps, remedy)

    async def _visible_steering(
        self, name: str, sites: Json, plain: TokenLogprobs
    ) -> tuple[Json, TokenLogprobs] | None:
        """The weakest steering whose effect is well above rounding, and its reply."""
        layers = [*sites["attention"], *sites["mlp"]]
        span = f"{min(layers)}-{max(layers) + 1}"
        everywhere = {"layers": span, "component": "both", "step_begin_only": False}
        for strength in _STRENGTHS:
            steering = {"direction": name, "strength": strength, "type": "additive", **everywhere}
            steered = await self._client.complete(new_salt(), steering=steering)
            if plain.distance(steered) > 4 * self._tolerance:
                return steering, steered
        return None

    async def _takes_budgets(self) -> bool:
        """A chat does not under speculative decoding."""
        try:
            await self._think(1, think_budget=_BUDGET)
        except BadRequest as error:
            return error.param != "think_budget"
        return True

    async def _think(self, max_tokens: int, **fields: int) -> Json:
        """One sampled choice, up to the end of its thought. Greedy thoughts tend to loop."""
        markers = self._info["thought_markers"]
        reply = await self._client.chat(
            _EASY_QUESTION,
            max_tokens=max_tokens,
            temperature=0.6,
            seed=0,
            stop=markers[1:] if markers else [],
            chat_template_kwargs={"enable_thinking": True},
            **fields,
        )
        choice: Json = reply["choices"][0]
        return choice

    def _agree(self, check: str, what: str, gaps: list[float], remedy: str) -> CheckResult:
        largest = max(gaps)
        amount = "name other tokens" if math.isinf(largest) else f"differ by {largest:.1e}"
        detail = f"{what}, log-probabilities {amount} (limit {self._tolerance:g})"
        return verdict(check, largest <= self._tolerance, detail, remedy)


def _length(choice: Json) -> int:
    return int(choice["message"]["thinking_length"])
