"""The seeded work, which is the same for every side. No state comes twice to a server."""

import asyncio
import itertools
import random
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any, TypeVar

from benchmarks.banking77 import QUESTION, rows_of, texts_by_intent
from benchmarks.speed.bench import DATA
from benchmarks.speed.servers import Server
from benchmarks.speed.sides import AskAll, Case, Choose, by_decide, decide_body
from bicameral.model.tokenizer import PromptTokenizer

T = TypeVar("T")
Figures = dict[str, float]

CLIENTS = 8
_TEXTS = texts_by_intent(DATA / "test.csv")
_ROWS = rows_of(_TEXTS, slice(None))
INTENTS = list(_TEXTS)
_STREAM_TOKENS = 64
_THOUGHT_TOKENS = 1024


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
    rows = itertools.islice(itertools.cycle(_ROWS), turn * (count + 1), (turn + 1) * (count + 1))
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
    right: list[bool] = []

    async def decide(case: Case) -> None:
        right.append(await choose(case) == case.answer)

    await choose(cases[0])
    seconds = await share_out(cases[1:], decide, CLIENTS)
    return {"rate": len(right) / seconds, "right": sum(right), "asked": len(right)}


def _long_state(tokenizer: PromptTokenizer, tokens: int, seed: str) -> str:
    texts = random.Random(seed).choices([text for text, _ in _ROWS], k=tokens // 6)
    return tokenizer.decode(tokenizer.markup_ids(" ".join(texts))[:tokens])


async def questions_on_a_state(ask_all: AskAll, tokenizer: PromptTokenizer, turn: int) -> Figures:
    """The seconds for one question and for sixteen, each on a 1,000-token state of its own."""
    questions = [f"Is one of the messages about {intent}?" for intent in INTENTS[:16]]
    await ask_all("Warming up.", questions[:2])
    return {
        name: await timed(ask_all(_long_state(tokenizer, 1000, f"{turn} {name}"), asked))
        for name, asked in (("one", questions[:1]), ("sixteen", questions))
    }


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
        messages = [{"role": "user", "content": _ROWS[(turn * CLIENTS + number) % len(_ROWS)][0]}]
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
    return {**together, "rate alone": alone["rate"], "first alone": first_alone}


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


async def beside_thoughts(server: Server, turn: int) -> Figures:
    """A decision's seconds on an idle server, and while four thoughts are being written."""
    choose = by_decide(server)
    cases = iter([replace(case, options=INTENTS[:3]) for case in intent_cases(24, turn)])

    async def latency() -> float:
        return median([await timed(choose(case)) for case in itertools.islice(cases, 12)])

    async def think(topics: Iterator[str]) -> None:
        for topic in topics:
            essay = Case(f"Write a long essay on {topic}. Is it good?", ("yes", "no"), "")
            body = decide_body(essay, system2_only=True, think_budget=_THOUGHT_TOKENS)
            await server.post("/v1/decide", body)

    await choose(next(cases))
    idle, topics = await latency(), itertools.cycle(INTENTS)
    thoughts = [asyncio.create_task(think(topics)) for _ in range(4)]
    await asyncio.sleep(10 * idle)  # Their prompts are read, and they are thinking.
    busy = await latency()
    for thought in thoughts:
        if not thought.cancel():
            thought.result()
    return {"idle": idle, "busy": busy}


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


async def overhead(server: Server, paths: Sequence[str], turn: int) -> list[Figures]:
    """For each path. Single calls alternate, so that a slow moment falls on all the paths."""
    cases = [replace(case, options=INTENTS[:3]) for case in intent_cases(299, turn)]
    bodies = [decide_body(case, readout="letters") for case in cases]
    singles = [[await timed(server.post(path, body)) for path in paths] for body in bodies[:60]]
    figures = []
    for path, times in zip(paths, zip(*singles, strict=True), strict=True):
        seconds = await share_out(bodies[60:], partial(server.post, path), 16)
        figures.append({"latency": median(times), "rate": len(bodies[60:]) / seconds})
    return figures
