"""The seeded work, which is the same for every side. No state comes twice to a server."""

import asyncio
import itertools
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from statistics import median
from typing import Any, TypeVar

from benchmarks.banking77 import QUESTION, TEST
from benchmarks.servers import Server
from benchmarks.speed.sides import AskAll, Case, Choose, by_decide, decide_body
from bicameral.model.tokenizer import PromptTokenizer

T = TypeVar("T")
Figures = dict[str, float]

CLIENTS = 8
INTENTS = list(dict.fromkeys(intent for _, intent in TEST))
_STREAM_TOKENS = 64


async def share_out(work: Sequence[T], do: Callable[[T], Awaitable[object]], clients: int) -> float:
    """Each client takes the next piece when it is free. Returns the seconds that all took."""
    waiting = iter(work)

    async def client() -> None:
        for piece in waiting:
            await do(piece)

    began = time.perf_counter()
    await asyncio.gather(*(client() for _ in range(clients)))
    return time.perf_counter() - began


async def timed(call: Awaitable[object]) -> float:
    began = time.perf_counter()
    await call
    return time.perf_counter() - began


def intent_cases(count: int, turn: int) -> list[Case]:
    """One question of 77 options. Each turn has other states, and the first is for warming up."""
    rows = itertools.islice(itertools.cycle(TEST), turn * (count + 1), (turn + 1) * (count + 1))
    return [Case(QUESTION, INTENTS, text, intent) for text, intent in rows]


def unshared_cases(count: int, turn: int, options: int = 20) -> list[Case]:
    """Each has options of its own, and a state whose first tokens are its own."""
    chance, cases = random.Random(turn), []
    for number, case in enumerate(intent_cases(count, turn)):
        offered = [case.answer, *chance.sample(sorted({*INTENTS} - {case.answer}), options - 1)]
        chance.shuffle(offered)
        cases.append(replace(case, options=offered, state=f"#{turn}.{number} {case.state}"))
    return cases


async def decisions(choose: Choose, cases: list[Case]) -> Figures:
    await choose(cases[0])
    return {"rate": len(cases[1:]) / await share_out(cases[1:], choose, CLIENTS)}


def _long_state(tokenizer: PromptTokenizer, tokens: int, seed: str) -> str:
    texts = random.Random(seed).choices([text for text, _ in TEST], k=tokens // 6)
    return tokenizer.decode(tokenizer.markup_ids(" ".join(texts))[:tokens])


async def questions_on_a_state(ask_all: AskAll, tokenizer: PromptTokenizer, turn: int) -> Figures:
    """The seconds for sixteen questions on a new state of 1,000 tokens."""
    questions = [f"Is one of the messages about {intent}?" for intent in INTENTS[:16]]
    await ask_all("Warming up.", questions[:2])
    return {"sixteen": await timed(ask_all(_long_state(tokenizer, 1000, str(turn)), questions))}


async def streams(
    server: Server,
    turn: int,
    fields: Callable[[int], dict[str, Any]] = lambda _: {},
    clients: int = CLIENTS,
    tokens: int = _STREAM_TOKENS,
) -> Figures:
    """One reply for each client, all of the same length."""
    firsts: list[float] = []

    async def stream(number: int) -> None:
        messages = [{"role": "user", "content": TEST[(turn * CLIENTS + number) % len(TEST)][0]}]
        body = {"messages": messages, "max_tokens": tokens, "ignore_eos": True, "temperature": 0}
        body |= {"stream_options": {"include_usage": True}, **fields(number)}
        began, times = time.perf_counter(), []
        async for event in server.events("/v1/chat/completions", body):
            deltas = (choice["delta"] for choice in event["choices"])
            times += [time.perf_counter() for d in deltas if d.get("content") or d.get("reasoning")]
        assert event["usage"]["completion_tokens"] == tokens
        firsts.append(times[0] - began)

    seconds = await share_out(range(clients), stream, clients)
    return {"rate": clients * tokens / seconds, "first": median(firsts)}


async def chat(server: Server, turn: int) -> Figures:
    turns = itertools.count(turn * 16)
    await streams(server, next(turns), tokens=4)
    firsts = [await streams(server, next(turns), clients=1, tokens=2) for _ in range(7)]
    alone = await streams(server, next(turns), clients=1)
    together = await streams(server, next(turns))
    first_alone = median(one["first"] for one in firsts)
    return {**together, "alone rate": alone["rate"], "first alone": first_alone}


async def beside_a_long_prompt(server: Server, tokenizer: PromptTokenizer, turn: int) -> Figures:
    """The slowest of three short decisions, and a stream's longest pause, beside 3,500 tokens."""
    choose, state = by_decide(server), _long_state(tokenizer, 3500, f"{turn} long")
    long = asyncio.create_task(timed(choose(Case(QUESTION, INTENTS[:3], state))))
    shorts, times = [], []
    for case in intent_cases(2, turn):
        await asyncio.sleep(1)
        shorts.append(await timed(choose(replace(case, options=INTENTS[:3]))))
    body = {"prompt": f"{turn}.", "max_tokens": 8, "ignore_eos": True}
    times.append(time.perf_counter())
    times += [time.perf_counter() async for _ in server.events("/v1/completions", body)]
    pause = max(after - before for before, after in itertools.pairwise(times))
    return {"short": max(shorts), "pause": pause, "long": await long}


async def cached_share(server: Server, model: str, turn: int) -> Figures:
    """Eight questions of ten options, each asked of five states, in a shuffled order."""
    chance = random.Random(turn)
    asked = [(f"{turn}.{n}. {QUESTION}", chance.sample(INTENTS, 10)) for n in range(8)]
    cases = [Case(*asked[n % 8], one.state) for n, one in enumerate(intent_cases(39, turn))]
    chance.shuffle(cases)
    usages = []

    async def decide(case: Case) -> None:
        body = decide_body(case, model=model, readout="letters")
        usages.append((await server.post("/v1/decide", body))["usage"])

    await share_out(cases, decide, CLIENTS)
    cached, prompt = (sum(u[key] for u in usages) for key in ("cached_tokens", "prompt_tokens"))
    return {"share": cached / prompt}
