"""A trained adapter against its stock model and against `transformers`, through HTTP."""

import asyncio
import json
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
import typer
from peft import AutoPeftModelForCausalLM

from benchmarks.adapter.data import long_choices, testing
from benchmarks.adapter.train import Head
from benchmarks.figures import ratio, share
from benchmarks.questions import Labelled
from benchmarks.stages.bench import Json, limited
from bicameral.cli.options import DEFAULT_URL, Url
from bicameral.cli.output import print_table
from bicameral.client import AsyncClient
from bicameral.tasks.fitting.metrics import score

_AT_ONCE = 3
_COMPARED_ROWS = 10
_THINKING = {"thinking": "auto", "think_budget": 24, "strategy": "single"}


async def _ask(client: AsyncClient, rows: Labelled, model: str, **settings: Any) -> list[Json]:
    def body(question: Any) -> Json:
        asked = {"kind": question.kind, "question": question.text, "state": question.state[0]}
        options = {"options": question.options} if question.kind == "choice" else {}
        return {"model": model, **asked, **options, **settings}

    return await limited(_AT_ONCE, (client.post("/v1/decide", body(one)) for one, _ in rows))


def _hits(replies: list[Json], rows: Labelled) -> Any:
    pairs = zip(replies, rows, strict=True)
    return np.array([reply["choice_index"] == answer for reply, (_, answer) in pairs], int)


def _cell(replies: list[Json], rows: Labelled) -> str:
    probabilities = np.array([reply["probabilities"] for reply in replies])
    found = score(probabilities, np.array([answer for _, answer in rows]))
    return f"{share(_hits(replies, rows))}, {found.log_loss:.2f}"


@torch.no_grad()
def _largest_gap(folder: Path, asked: list[tuple[Any, Json]]) -> float:
    adapter = folder / "adapter_vllm"
    head = Head(AutoPeftModelForCausalLM.from_pretrained(adapter, dtype=torch.float32))
    head.bias[:] = torch.tensor(json.loads((adapter / "decision_head.json").read_bytes())["bias"])
    temperatures = json.loads((folder / "calibration.json").read_bytes())["per_kind"]
    gaps = []
    for question, reply in asked:
        own = (head([question])[0, : len(question.options)] / temperatures[question.kind]).softmax(
            0
        )
        gaps.append(float((own - torch.tensor(reply["probabilities"])).abs().max()))
    return max(gaps)


async def _against_stock(client: AsyncClient, data: Path, _: Path) -> None:
    table = []
    for name, rows in testing(data).items():
        stock, adapted = await _ask(client, rows, "stock"), await _ask(client, rows, "adapted")
        gain = ratio(_hits(adapted, rows) - _hits(stock, rows))
        table.append([name, _cell(stock, rows), _cell(adapted, rows), gain])
    print_table(["Accuracy, log-loss", "stock", "adapted", "gain"], table)


async def _strategies(client: AsyncClient, data: Path, _: Path) -> None:
    rows, table = long_choices(data), []
    arms: dict[str, Json] = {one: {"strategy": one} for one in ("single", "permute", "tournament")}
    for name, settings in (arms | {"thinking: auto": _THINKING}).items():
        replies = await _ask(client, rows, "adapted", **settings)
        thought = sum(bool(reply.get("thinking", {}).get("used")) for reply in replies)
        table.append([name, replies[0]["adaptation"], _cell(replies, rows), str(thought)])
    print_table(["20 unseen intents", "adaptation", "accuracy, log-loss", "thoughts"], table)


async def _agreement(client: AsyncClient, data: Path, folder: Path) -> None:
    rows = [row for own in testing(data).values() for row in own[:_COMPARED_ROWS]]
    replies = await _ask(client, rows, "adapted")
    asked = [(question, reply) for (question, _), reply in zip(rows, replies, strict=True)]
    print(f"Within {_largest_gap(folder, asked):.1e} of transformers, on {len(asked)} questions")


_PARTS = {"stock": _against_stock, "strategies": _strategies, "transformers": _agreement}


def main(
    data: Annotated[Path, typer.Argument(help="A folder with a subfolder for each data set.")],
    folder: Annotated[Path, typer.Argument(help="What benchmarks.adapter.train wrote.")],
    parts: Annotated[list[str], typer.Argument(help=", ".join(_PARTS))],
    url: Url = DEFAULT_URL,
) -> None:
    if unknown := set(parts) - _PARTS.keys():
        raise typer.BadParameter(f"there is no part {min(unknown)}")

    async def run() -> None:
        async with AsyncClient(url) as client:
            for part in parts:
                await _PARTS[part](client, data, folder)

    asyncio.run(run())


if __name__ == "__main__":
    typer.run(main)
