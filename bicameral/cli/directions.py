"""`bicameral directions`: extract, probe and sweep. Torch is imported only once a command runs."""

import asyncio
import json
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bicameral.cli.output import check_writable, print_table, progress_bar, tracked
from bicameral.cli.questions import USUAL_URL, AsJson, Concurrency, File, Limit, ModelName
from bicameral.config import SteeringFields
from bicameral.errors import BadFile, BadRequest
from bicameral.tables import Row, read_rows
from bicameral.validation import validate

if TYPE_CHECKING:
    from bicameral.offline.local_model import Sampling
    from bicameral.offline.sweep import Point

app = typer.Typer(no_args_is_help=True, help="Make steering directions and probes, and try them.")

_REFLECT = "wait,let me check,double-check,alternatively"
_END = "final answer"
_USUAL_PROMPT = "Say something."

Source = Annotated[str, typer.Option(help="A Hugging Face name or a folder, as in the config.")]
MaxTokens = Annotated[int, typer.Option(min=1, help="The longest reply.")]
Temperature = Annotated[float, typer.Option(min=0, max=2)]
TopP = Annotated[float, typer.Option(min=0.01, max=1)]
BatchSize = Annotated[int, typer.Option(min=1, help="Replies sampled at once.")]
Keywords = Annotated[str, typer.Option(help="Separated by commas; case does not matter.")]


@app.command()
def extract(
    context: typer.Context,
    file: File,
    model: Source,
    out: Annotated[Path, typer.Option(help="The folder to write to.")],
    pairs: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Make this one direction from contrasting texts."),
    ] = None,
    reflect_keywords: Keywords = _REFLECT,
    end_keywords: Keywords = _END,
    split_delimiters: Annotated[
        bool, typer.Option(help="Count two newline tokens as one break.")
    ] = False,
    limit: Limit = None,
    max_tokens: MaxTokens = 8192,
    temperature: Temperature = 0.6,
    top_p: TopP = 0.95,
    seed: int = 0,
    batch_size: BatchSize = 8,
) -> None:
    """Make `reflect` and `endthink` from a column `question`.

    With --pairs, make one direction from the columns `positive`, `negative` and, if any, `prompt`.
    """
    if pairs is not None:
        for name in context.params.keys() - {"file", "model", "out", "pairs", "limit"}:
            if getattr(context.get_parameter_source(name), "name", "") == "COMMANDLINE":
                raise BadRequest("has no effect with --pairs", f"--{name.replace('_', '-')}")
        _extract_from_pairs(
            _rows(file, ["positive", "negative"], limit), model, out / f"{pairs}.safetensors"
        )
        return
    questions = [row.text("question") for row in _rows(file, ["question"], limit)]
    keywords = {"reflect": _words(reflect_keywords), "endthink": _words(end_keywords)}
    check_writable(out / "reflect.safetensors")
    from bicameral.offline.local_model import Sampling

    sampling = Sampling(max_tokens, temperature, top_p, seed, batch_size)
    _extract_from_steps(questions, model, out, keywords, split_delimiters, sampling)


def _extract_from_pairs(rows: list[Row], source: str, path: Path) -> None:
    texts = [
        (str(r.get("prompt") or _USUAL_PROMPT), r.text("positive"), r.text("negative"))
        for r in rows
    ]
    check_writable(path)
    from bicameral.offline.extract import Pair, from_pairs
    from bicameral.offline.local_model import LocalModel

    direction = from_pairs(
        LocalModel(source), tracked((Pair(*t) for t in texts), len(texts), "Reading")
    )
    direction.save(path)
    print(f"{path}: {len(direction.sites)} sites from {len(texts)} pairs")


def _extract_from_steps(
    questions: list[str],
    source: str,
    out: Path,
    keywords: dict[str, list[str]],
    split: bool,
    sampling: "Sampling",
) -> None:
    from bicameral.offline.extract import StepMeans, difference
    from bicameral.offline.local_model import LocalModel

    model = LocalModel(source)
    means = StepMeans(model, keywords, split)
    for trace in tracked(
        model.sample(questions, sampling, thought_only=True), len(questions), "Thinking"
    ):
        means.add(trace)
    print(f"{len(questions)} traces; {means.skipped} skipped, whose breaks are not delimiters")
    found = {
        name: difference(mean, means.negatives, model.name)
        for name, mean in means.positives.items()
    }
    for name, direction in found.items():
        counts = (
            f"{means.positives[name].count} steps with a keyword, {means.negatives.count} with none"
        )
        if direction:
            direction.save(out / f"{name}.safetensors")
        print(f"{out / name}.safetensors: {counts}" if direction else f"No {name}: {counts}")
    if not any(found.values()):
        raise BadFile(
            "no direction was found; try other keywords or questions, or --split-delimiters"
        )


@app.command()
def probe(
    file: File,
    model: Source,
    out: Annotated[Path, typer.Option(help="The file to write, such as probe.safetensors.")],
    balance: Annotated[bool, typer.Option(help="Weigh right and wrong answers equally.")] = False,
    limit: Limit = None,
    max_tokens: MaxTokens = 8192,
    temperature: Temperature = 0.6,
    top_p: TopP = 0.95,
    seed: int = 0,
    batch_size: BatchSize = 8,
) -> None:
    """Train the correctness probe from the columns `question` and `answer`."""
    rows = _rows(file, ["question", "answer"], limit)
    questions, answers = ([row.text(column) for row in rows] for column in ("question", "answer"))
    check_writable(out)
    from bicameral.offline.local_model import LocalModel, Sampling
    from bicameral.offline.train_probe import train_probe

    local, sampling = LocalModel(model), Sampling(max_tokens, temperature, top_p, seed, batch_size)
    traces = tracked(local.sample(questions, sampling, thought_only=False), len(rows), "Answering")
    result = train_probe(local, zip(traces, answers, strict=True), balance)
    result.probe.save(out)
    print(f"{out}: {result.replies} of {len(rows)} replies finished, {result.correct} correctly")
    print(
        f"Accuracy on {result.held_out} held-out replies: {result.accuracy:.2f} "
        f"(always guessing the commoner outcome: {result.majority_accuracy:.2f})"
    )


@app.command()
def sweep(
    file: File,
    strengths: Annotated[str, typer.Option(help="Separated by commas.")] = "-1,-0.5,0,0.5,1",
    url: str = USUAL_URL,
    model: ModelName = None,
    direction: str | None = None,
    kind: Annotated[str | None, typer.Option("--type")] = None,
    layers: str | None = None,
    component: str | None = None,
    step_begin_only: bool | None = None,
    normalize: bool | None = None,
    keywords: Keywords = _REFLECT,
    limit: Limit = None,
    max_tokens: Annotated[int | None, typer.Option(min=1)] = None,
    temperature: Annotated[float | None, typer.Option(min=0, max=2)] = None,
    concurrency: Concurrency = 16,
    plot: Annotated[Path, typer.Option(help="A .png, .svg or .pdf file.")] = Path("sweep.png"),
    as_json: AsJson = False,
) -> None:
    """Ask a running server each `question` at each strength. With `answer`, grade the replies."""
    shared = {"direction": direction, "type": kind, "layers": layers, "component": component}
    switches = {"step_begin_only": step_begin_only, "normalize": normalize}
    steerings = [
        validate(SteeringFields, {**shared, **switches, "strength": w}) for w in _numbers(strengths)
    ]
    request = {"model": model, "max_tokens": max_tokens, "temperature": temperature}
    rows = _rows(file, ["question"], limit)
    if plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise BadRequest("must end in .png, .svg or .pdf", "--plot")
    check_writable(plot)
    requests = [
        {**request, "steering": fields.model_dump(exclude_none=True)} for fields in steerings
    ]
    points = asyncio.run(_sweep(rows, requests, url, concurrency, _words(keywords)))
    if as_json:
        print(json.dumps([asdict(point) for point in points]))
    else:
        header = [
            "strength",
            "thinking tokens",
            "all tokens",
            "accuracy",
            "has a keyword",
            "cut short",
        ]
        cells = ([f"{v:.4g}" if v is not None else "-" for v in asdict(p).values()] for p in points)
        print_table(header, cells)
    from bicameral.offline.sweep import plot as draw

    draw(points, plot)


async def _sweep(
    rows: list[Row], requests: list[dict[str, Any]], url: str, concurrency: int, keywords: list[str]
) -> list["Point"]:
    from bicameral.offline.client import Client
    from bicameral.offline.sweep import Case, measure

    graded = any(row.get("answer") is not None for row in rows)
    cases = [Case(row.text("question"), row.text("answer") if graded else None) for row in rows]
    with progress_bar() as bar:
        task = bar.add_task("Asking", total=len(cases) * len(requests))
        async with Client(url, concurrency) as client:
            return [
                await measure(client, cases, one, keywords, lambda: bar.advance(task))
                for one in requests
            ]


def _rows(file: Path, columns: list[str], limit: int | None) -> list[Row]:
    return list(islice(read_rows(file, columns), limit))


def _words(listed: str) -> list[str]:
    return [word.strip() for word in listed.split(",") if word.strip()]


def _numbers(listed: str) -> list[float]:
    try:
        return sorted({float(word) for word in listed.split(",")})
    except ValueError:
        raise BadRequest("must be numbers separated by commas", "--strengths") from None
