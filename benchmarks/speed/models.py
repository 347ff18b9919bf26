"""The parts that measure a language model. One server runs at a time."""

import itertools
from functools import partial
from typing import Any

import numpy as np

from benchmarks.pages import table
from benchmarks.servers import Server
from benchmarks.speed import workloads as work
from benchmarks.speed.bench import Bench, Sides
from benchmarks.speed.report import Rounds, section
from benchmarks.speed.sides import Baseline, SystemOne, by_decide, decide_body
from benchmarks.speed.workloads import decisions, intent_cases, unshared_cases
from bicameral.model.tokenizer import PromptTokenizer

_OURS, _PLAIN, _SAME = "Bicameral", "Plain vLLM", "vLLM with our kernels"
_STATE_FIRST = {"readout": "letters", "layout": "state_first"}
_STREAMS = {"Chat tokens, 8 streams": "chat rate", "Chat tokens, one stream": "chat alone rate"}
_UNSHARED = {"Decisions that share nothing": "unshared rate"}
_VERSUS = {
    **_STREAMS,
    "The first token, one stream": "chat first alone",
    **_UNSHARED,
    "Decisions among 77 options": "intents rate",
    "16 questions on one state": "state sixteen",
    "Start": "server start",
    "Memory": "server memory",
}


async def versus(bench: Bench) -> str:
    tokenizer, rounds = PromptTokenizer(bench.described.spec), Rounds()
    scale = 8 if bench.described.gpu else 1
    sides: Sides = {
        _PLAIN: bench.plain,
        _OURS: partial(bench.graph, {"models": [bench.model], **bench.encoder}),
        _SAME: partial(bench.plain, our_kernels=True),
    }

    async def measure(side: str, server: Server, turn: int) -> None:
        add = partial(rounds.add, side)
        add("chat", await work.chat(server, turn))
        if side == _SAME:
            return
        if side == _OURS:
            unshared, named = by_decide(server, **_STATE_FIRST), by_decide(server, readout="names")
            ask_all = SystemOne(server).ask_all
        else:
            baseline = Baseline(bench, server)
            unshared, named, ask_all = baseline.choose, baseline.choose, baseline.ask_all
        add("unshared", await decisions(unshared, unshared_cases(24 * scale, turn)))
        add("state", await work.questions_on_a_state(ask_all, tokenizer, turn))
        add("intents", await decisions(named, intent_cases(8 * scale, turn)))
        add("server", {"start": server.start_seconds, "memory": server.gigabytes()})
        if side == _OURS:
            add("beside", await work.beside_a_long_prompt(server, tokenizer, turn))

    for turn in range(bench.rounds):
        for side in list(sides)[:: (-1) ** turn]:
            async with sides[side]() as server:
                await measure(side, server, turn)
    return section(
        "versus",
        plain=rounds.compared(_OURS, _PLAIN, _VERSUS),
        same=rounds.compared(_OURS, _SAME, _STREAMS),
        **{name: rounds.cell(_OURS, f"beside {name}") for name in ("long", "short", "pause")},
    )


async def bfloat16(bench: Bench) -> str:
    if bench.described.gpu or not bench.described.has_bfloat16:
        return ""
    rounds, probabilities = Rounds(), {}
    halved, defaults = "With `dtype: bfloat16`", "Plain vLLM, with its own defaults"
    engine = bench.model.get("engine", {}) | {"dtype": "bfloat16"}
    sides: Sides = {
        _OURS: partial(bench.graph, {"models": [bench.model]}),
        defaults: bench.plain_defaults,
        halved: partial(bench.graph, {"models": [bench.model | {"engine": engine}]}),
    }
    for side, start in sides.items():
        async with start() as server:
            is_ours = side != defaults
            choose = (
                by_decide(server, **_STATE_FIRST) if is_ours else Baseline(bench, server).choose
            )
            for turn in range(bench.rounds):
                rounds.add(side, "chat", await work.chat(server, turn))
                rounds.add(side, "unshared", await decisions(choose, unshared_cases(16, turn)))
            if is_ours:
                bodies = map(decide_body, unshared_cases(49, bench.rounds, options=5))
                replies = [await server.post("/v1/decide", body) for body in bodies]
                probabilities[side] = np.array([reply["probabilities"] for reply in replies])
    exact, rough = probabilities.values()
    moved, figures = np.abs(exact - rough).max(1), _STREAMS | _UNSHARED
    rows = (
        [
            title,
            rounds.cell(defaults, name),
            *(rounds.ratio((side, name), (defaults, name)) for side in (_OURS, halved)),
        ]
        for title, name in figures.items()
    )
    return section(
        "bfloat16",
        tables=table(["", defaults, "Bicameral's ratio", halved], rows),
        median=np.median(moved),
        most=moved.max(),
        changed=(exact.argmax(1) != rough.argmax(1)).sum(),
        count=len(moved),
    )


async def engines(bench: Bench) -> str:
    """An engine with hooks against one without, and two replicas against one."""

    def model(name: str, replicas: int = 1, **more: Any) -> dict[str, Any]:
        small = {"max_model_len": 2048, "kv_cache_memory_bytes": 1 << 30}
        own = {"name": name, "aliases": [], "engine": bench.model.get("engine", {}) | small}
        own["autoscaling"] = {"min_replicas": replicas, "max_replicas": replicas}
        return bench.model | own | more | {"gpus_per_replica": 0.25 if bench.described.gpu else 0}

    hooked = model("hooked", steering={"directions": {"reflect": str(bench.direction)}})
    kinds, rounds = ("additive", "multiplicative"), Rounds()

    def steered(n: int) -> dict[str, Any]:
        own = {"strength": (n + 1) / 10, "type": kinds[n % 2], "step_begin_only": n % 4 == 3}
        return {"model": "hooked", "steering": own}

    def unsteered(n: int) -> dict[str, Any]:
        # Each setting has a cache of its own, so these share no prefix either.
        return {"model": "one", "cache_salt": str(n)}

    async with bench.graph({"models": [model("one"), hooked, model("two", 2)]}) as ours:
        for turn in range(bench.rounds + 1):
            for side, fields in (("hooked", steered), ("one", unsteered)):
                figures = await work.streams(ours, turn, fields)
                if turn:
                    rounds.add(side, "chat", figures)
        for turn, name in itertools.product(range(bench.rounds), ("one", "two")):
            rounds.add(name, "cached", await work.cached_share(ours, name, turn))
    return section(
        "engines",
        steered=rounds.ratio(("hooked", "chat rate"), ("one", "chat rate")),
        cached=rounds.ratio(("two", "cached share"), ("one", "cached share")),
    )
