"""The parts of a run. In each, the sides take turns, and one server runs at a time."""

from typing import Any

from benchmarks.speed import workloads as work
from benchmarks.speed.bench import Bench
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
    """Bicameral against the plain server, and the peer in front of that."""
    model, tokenizer = bench.with_task(), PromptTokenizer(bench.described.spec)
    scale = 8 if bench.described.gpu else 1

    async def alike(side: str, server: Server, asker: Baseline | SystemOne, turn: int) -> Measured:
        yield f"{side} state", await work.questions_on_a_state(asker.ask_all, tokenizer, turn)
        yield f"{side} chat", await work.chat(server, turn)

    def cost(server: Server) -> Figures:
        return {"start": server.start_seconds, "memory": server.gigabytes()}

    for turn in range(rounds):
        few, unshared = intent_cases(16 * scale, turn), unshared_cases(32 * scale, turn)
        async with bench.plain() as plain:
            baseline = Baseline(bench, plain)
            yield "plain letters", await decisions(baseline.choose, few)
            yield "plain unshared", await decisions(baseline.choose, unshared)
            async for figures in alike("plain", plain, baseline, turn):
                yield figures
            yield "plain server", cost(plain)
            async with bench.peer(plain) as front:
                peer = SystemOne(front)
                yield "peer letters", await decisions(peer.choose, few)
                yield "peer state", await work.questions_on_a_state(peer.ask_all, tokenizer, turn)
        async with bench.graph({"models": [model]}) as ours:
            many = intent_cases(96, turn)
            yield "ours letters", await decisions(by_decide(ours, readout="letters"), many)
            same_prompts = by_decide(ours, readout="letters", layout="state_first")
            yield "ours unshared", await decisions(same_prompts, unshared)
            async for figures in alike("ours", ours, SystemOne(ours), turn):
                yield figures
            yield "ours task", await decisions(by_decide(ours, task="banking"), many)
            yield "ours names", await decisions(by_decide(ours, readout="names"), few)
            yield "ours thoughts", await work.beside_thoughts(ours, turn)
            yield "ours server", cost(ours)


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
        for turn in range(2 * rounds + 1):
            for side, fields in (("steered", steered), ("unsteered", unsteered)):
                figures = await work.streams(ours, turn, fields)
                if turn:
                    yield side, figures
        for name in ("one", "two"):
            yield f"{name} replica", await work.cached_share(ours, name)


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
            for turn in range(rounds + 1):
                for side, path in (("ours", "/v1/decide"), ("empty", "/empty")):
                    figures = await work.overhead(server, path, turn)
                    if turn:
                        yield f"{side} {flags}", figures


PARTS = {"versus": versus, "engines": engines, "graph": graph, "tasks": tasks}
