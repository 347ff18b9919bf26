"""The part of a run that sets an encoder task against a script with embeddings and scikit-learn."""

import asyncio
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from benchmarks.banking77 import QUESTION
from benchmarks.speed.bench import Bench
from benchmarks.speed.sides import Case
from benchmarks.speed.task_part import ENCODER, TRAIN, Measured
from benchmarks.speed.workloads import Figures, decisions, intent_cases, timed
from bicameral.client import AsyncClient

_SINGLES = 200
_BATCH = 1000


def _figures(cases: Sequence[Case], choices: Sequence[str], seconds: float) -> Figures:
    right = sum(case.answer == choice for case, choice in zip(cases, choices, strict=True))
    return {"rate": len(cases) / seconds, "right": right, "asked": len(cases)}


def _script(singles: list[Case], batch: list[Case]) -> dict[str, Figures]:
    from sentence_transformers import SentenceTransformer

    from benchmarks.embeddings_baseline import tuned_classifier

    encoder = SentenceTransformer(ENCODER, device="cpu")
    texts, labels = zip(*TRAIN, strict=True)
    model = tuned_classifier().fit(encoder.encode(list(texts)), labels)
    found = {}
    for name, groups in (("single", [[case] for case in singles]), ("batch", [batch])):
        began = time.perf_counter()
        choices = [model.predict(encoder.encode([case.state for case in one])) for one in groups]
        cases = [case for group in groups for case in group]
        flat = [choice for group in choices for choice in group]
        found[name] = _figures(cases, flat, time.perf_counter() - began)
    return found


async def script(bench: Bench, rounds: int) -> Measured:
    args = {"models": [bench.model], "encoder": {"source": ENCODER}}
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        async with bench.graph(args) as server, AsyncClient(server.url) as client:
            await client.put_task("intents", question=QUESTION)
            await client.add_rows("intents", TRAIN)
            await client.fit("intents", features="encoder", promote=True)

            async def choose(case: Case) -> str:
                body = {"task": "intents", "state": case.state}
                return str((await server.post("/v1/decide", body))["choice"])

            for turn in range(rounds):
                singles, batch = intent_cases(_SINGLES, turn), intent_cases(_BATCH - 1, turn)
                yield "encoder single", await decisions(choose, singles)
                body = {"task": "intents", "items": [{"state": case.state} for case in batch]}
                seconds = await timed(
                    call := asyncio.create_task(server.post("/v1/decide/batch", body))
                )
                choices = [result["choice"] for result in call.result()["results"]]
                yield "encoder batch", _figures(batch, choices, seconds)
                theirs = await asyncio.wrap_future(pool.submit(_script, singles[1:], batch))
                for name, figures in theirs.items():
                    yield f"script {name}", figures
