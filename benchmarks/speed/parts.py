"""The parts of a run. In each, the sides take turns, and one server runs at a time."""

import itertools
from typing import Any

from benchmarks.speed import workloads as work
from benchmarks.speed.bench import Bench
from benchmarks.speed.script_part import script
from benchmarks.speed.servers import Server
from benchmarks.speed.sides import Baseline, SystemOne, by_decide
from benchmarks.speed.task_part import Measured, tasks
from benchmarks.speed.workloads import Figures, decisions, intent_cases, unshared_cases
from bicameral.config.environment import THROUGHPUT_VARIABLES
from bicameral.model.tokenizer import PromptTokenizer

FLAG_SETS: dict[str, dict[str, str | None]] = {
    "Ray's own flags": {**dict.fromkeys(THROUGHPUT_VARIABLES), "RAY_SERVE_ENABLE_HA_PROXY": "0"},
    "the default flags": {},
    "the fastest flags": {"RAY_SERVE_THROUGHPUT_OPTIMIZED": "1"},
}


async def versus(bench: Bench, rounds: int) -> Measured:
    """The config as it is, against the plain server with vLLM's kernels and with ours."""
    tokenizer, scale = PromptTokenizer(bench.described.spec), 8 if bench.described.gpu else 1

    def cost(server: Server) -> Figures:
        start = {"start": server.start_seconds, "cpu": server.start_cpu_seconds}
        return {**start, "memory": server.gigabytes()}

    async def plain(turn: int) -> Measured:
        async with bench.plain() as server:
            baseline = Baseline(bench, server)
            yield "plain chat", await work.chat(server, turn)
            yield (
                "plain unshared",
                await decisions(baseline.choose, unshared_cases(16 * scale, turn)),
            )
            yield "plain state", await work.questions_on_a_state(baseline.ask_all, tokenizer, turn)
            yield "plain letters", await decisions(baseline.choose, intent_cases(8 * scale, turn))
            yield "plain server", cost(server)

    async def same_kernels(turn: int) -> Measured:
        async with bench.plain(our_kernels=True) as server:
            yield "same chat", await work.chat(server, turn)

    async def ours(turn: int) -> Measured:
        async with bench.graph({"models": [bench.model], **bench.encoder}) as server:
            yield "ours chat", await work.chat(server, turn)
            same_prompts = by_decide(server, readout="letters", layout="state_first")
            yield "ours unshared", await decisions(same_prompts, unshared_cases(16 * scale, turn))
            ask_all = SystemOne(server).ask_all
            yield "ours state", await work.questions_on_a_state(ask_all, tokenizer, turn)
            for readout in ("names", "letters"):
                choose = by_decide(server, readout=readout)
                yield f"ours {readout}", await decisions(choose, intent_cases(16 * scale, turn))
            yield "ours server", cost(server)
            yield "ours long", await work.beside_a_long_prompt(server, tokenizer, turn)

    for turn in range(rounds):
        for side in (plain, ours, same_kernels)[:: (-1) ** turn]:
            async for figures in side(turn):
                yield figures


async def peer(bench: Bench, rounds: int) -> Measured:
    """A task on the language model's features, against the plain server and the peer."""
    model, tokenizer = bench.with_task(), PromptTokenizer(bench.described.spec)
    for turn in range(rounds):
        few = intent_cases(64 if bench.described.gpu else 8, turn)
        async with bench.plain() as plain, bench.peer(plain) as front:
            yield "beside plain", await decisions(Baseline(bench, plain).choose, few)
            other = SystemOne(front)
            yield "peer letters", await decisions(other.choose, few)
            yield "peer state", await work.questions_on_a_state(other.ask_all, tokenizer, turn)
        async with bench.graph({"models": [model]}) as ours:
            many, ask_all = intent_cases(64, turn), SystemOne(ours).ask_all
            yield "beside task", await decisions(by_decide(ours, task="banking"), many)
            yield "beside letters", await decisions(by_decide(ours, readout="letters"), many)
            yield "beside names", await decisions(by_decide(ours, readout="names"), few)
            yield "beside state", await work.questions_on_a_state(ask_all, tokenizer, turn)
            yield "ours thoughts", await work.beside_thoughts(ours, turn)


async def engines(bench: Bench, rounds: int) -> Measured:
    """An engine with hooks against one without, and two replicas against one."""

    def model(name: str, replicas: int = 1, **more: Any) -> dict[str, Any]:
        small = {"max_model_len": 2048, "kv_cache_memory_bytes": 1 << 30}
        own = {"name": name, "aliases": [], "engine": bench.model.get("engine", {}) | small}
        own["autoscaling"] = {"min_replicas": replicas, "max_replicas": replicas}
        return bench.model | own | more | {"gpus_per_replica": 0.25 if bench.described.gpu else 0}

    hooked = model("hooked", steering={"directions": {"reflect": str(bench.direction)}})
    kinds = ("additive", "multiplicative")

    def steered(n: int) -> dict[str, Any]:
        own = {"strength": (n + 1) / 10, "type": kinds[n % 2], "step_begin_only": n % 4 == 3}
        return {"model": "hooked", "steering": own}

    def unsteered(n: int) -> dict[str, Any]:
        # Each setting has a cache of its own, so these share no prefix either.
        return {"model": "one", "cache_salt": str(n)}

    async with bench.graph({"models": [model("one"), hooked, model("two", 2)]}) as ours:
        for turn in range(rounds + 1):
            for side, fields in (("steered", steered), ("unsteered", unsteered)):
                figures = await work.streams(ours, turn, fields)
                if turn:
                    yield side, figures
        for turn, name in itertools.product(range(rounds), ("one", "two")):
            yield f"{name} replica", await work.cached_share(ours, name, turn)


async def graph(bench: Bench, rounds: int) -> Measured:
    """Our graph with no engine to wait for, against an empty one in the same cluster."""
    model = {"source": str(bench.spec_file), "decide": bench.model["decide"]}
    empty = {
        "name": "empty",
        "route_prefix": "/empty",
        "import_path": f"{__package__}.overhead_graphs:empty",
    }
    for flags, variables in FLAG_SETS.items():
        builder = f"{__package__}.overhead_graphs:instant"
        instant = bench.graph({"models": [model]}, empty, import_path=builder, variables=variables)
        async with instant as server:
            for turn in range(2 * rounds + 1):  # These rounds take only seconds.
                both = await work.overhead(server, ("/v1/decide", "/empty"), turn)
                for side, figures in zip(("ours", "empty"), both, strict=True):
                    if turn:
                        yield f"{side} {flags}", figures


PARTS = {part.__name__: part for part in (versus, graph, script, peer, engines, tasks)}
