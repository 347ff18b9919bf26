"""The requests that the checks of a running server are made of, and how their replies compare."""

import math
import uuid
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from bicameral.client import AsyncClient
from bicameral.decision.fan_out import task_group

T = TypeVar("T")
Json = dict[str, Any]

TEXT = (
    "I ordered a kettle three weeks ago, and it has still not arrived. The tracking page has not "
    "changed since the first day, and nobody answers when I call. I paid on time and my account "
    "works well, so I only want to know where the parcel is and when it will come."
)
"""Longer than a block of the prefix cache, so that a second request is served from it."""
QUESTION = {
    "kind": "choice",
    "question": "What is this message about?",
    "options": ["billing", "delivery", "login"],
    "state": TEXT,
}
_UNSTEERED = {"steering": {"strength": 0}, "nowait": False}
_TOP = 5


@dataclass(frozen=True)
class TokenLogprobs:
    """Log-probabilities by token id, at each position of a reply or for each read of a decision."""

    rows: Sequence[dict[int, float]]
    chosen: Sequence[int | None]
    cached_tokens: int = 0

    def distance(self, other: "TokenLogprobs") -> float:
        """The largest difference, up to where the two chose different tokens."""
        largest = 0.0 if self.rows and other.rows else math.inf
        for index, (own, theirs) in enumerate(zip(self.rows, other.rows, strict=False)):
            gaps = [abs(own[token] - theirs[token]) for token in own.keys() & theirs.keys()]
            # A near tie may swap the last of the top tokens, but not most of them.
            enough = 2 * len(gaps) > min(len(own), len(theirs)) and len(own) == len(theirs)
            largest = max(largest, *gaps) if enough else math.inf
            if self.chosen[index] != other.chosen[index]:
                break
        return largest


def new_salt() -> str:
    """A cache salt that has never been used, so that a request with it finds nothing cached."""
    return uuid.uuid4().hex


class CheckClient:
    def __init__(self, client: AsyncClient, model: str, info: Json) -> None:
        self.client, self.model, self.info = client, model, info

    async def decide(self, salt: str, **fields: Any) -> Json:
        stock = {} if self.info["native_choice_options"] else {"readout": "letters"}
        asked = {**QUESTION, **stock, "strategy": "single", "thinking": "off", "debug_info": True}
        body = {"model": self.model, **asked, **_UNSTEERED, "cache_salt": salt, **fields}
        return await self.client.post("/v1/decide", body)

    async def read(self, salt: str, **fields: Any) -> TokenLogprobs:
        reply = await self.decide(salt, **fields)
        reads = reply["debug_info"]["reads"]
        rows = [dict(zip(read["labels"], read["logprobs"], strict=True)) for read in reads]
        return TokenLogprobs(rows, [None] * len(rows), reply["usage"]["cached_tokens"])

    async def complete(
        self, salt: str, prompt: str | list[int] = TEXT, **fields: Any
    ) -> TokenLogprobs:
        return (await self.complete_each(salt, [prompt], **{"max_tokens": 12, **fields}))[0]

    async def complete_each(
        self, salt: str, prompts: Sequence[str | list[int]], **fields: Any
    ) -> list[TokenLogprobs]:
        """In one request, so that they reach the engine together."""
        asked = {"max_tokens": 4, "ignore_eos": True, "logprobs": _TOP, **fields}
        reply = await self._generate("/v1/completions", salt, prompt=prompts, **asked)
        cached, found = reply["usage"]["prompt_tokens_details"]["cached_tokens"], []
        for logprobs in (choice["logprobs"] for choice in reply["choices"]):
            tops = logprobs["top_logprobs"]
            rows = [{_id(key): value for key, value in top.items()} for top in tops]
            found.append(TokenLogprobs(rows, list(map(_id, logprobs["tokens"])), cached))
        return found

    async def chat(self, text: str, **fields: Any) -> Json:
        messages = [{"role": "user", "content": text}]
        return await self._generate("/v1/chat/completions", new_salt(), messages=messages, **fields)

    async def first_chat_token(self) -> tuple[list[int], TokenLogprobs]:
        """The prompt's ids, and the top log-probabilities after it."""
        asked = {"max_tokens": 1, "logprobs": True, "top_logprobs": _TOP, "debug_info": True}
        reply = await self.chat(TEXT, **asked)
        (first,) = reply["choices"][0]["logprobs"]["content"]
        row = {_id(top["token"]): top["logprob"] for top in first["top_logprobs"]}
        return reply["debug_info"]["input_ids"], TokenLogprobs([row], [_id(first["token"])])

    async def _generate(self, path: str, salt: str, **fields: Any) -> Json:
        greedy = {"temperature": 0, "repetition_penalty": 1, "return_tokens_as_token_ids": True}
        plain = {"model": self.model, "cache_salt": salt, "finish_thinking": False, **_UNSTEERED}
        return await self.client.post(path, {**plain, **greedy, **fields})


async def run_alongside(
    long: Coroutine[Any, Any, T], short: Callable[[], Awaitable[TokenLogprobs]]
) -> tuple[T, list[TokenLogprobs]]:
    """Repeats `short` until `long` ends, so that the two do share batches."""
    results: list[TokenLogprobs] = []
    async with task_group() as group:
        task = group.create_task(long)
        while not (results and task.done()):
            results.append(await short())
    return task.result(), results


def _id(token: str) -> int:
    return int(token.removeprefix("token_id:"))
