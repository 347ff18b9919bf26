"""`bicameral directions extract`. Torch is imported only once it runs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bicameral.cli.directions import options as opt
from bicameral.cli.options import Encoding, File, Header, Limit, RowsKey, Sheet
from bicameral.cli.output import tracked
from bicameral.data.files import check_writable
from bicameral.data.rows import Row
from bicameral.data.tables import Table
from bicameral.errors import BadFile, BadRequest

if TYPE_CHECKING:
    from bicameral.steering.local_model import Sampling

_END_KEYWORDS = "final answer"
_DEFAULT_PROMPT = "Say something."
_WITH_PAIRS = {
    "file",
    "model",
    "out",
    "pairs",
    "column",
    "header",
    "rows_key",
    "sheet",
    "encoding",
    "limit",
}


def extract(
    context: typer.Context,
    file: File,
    model: opt.Source,
    out: Annotated[Path, typer.Option(help="The folder to write to.")],
    pairs: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Make this one direction from contrasting texts."),
    ] = None,
    reflect_keywords: opt.Keywords = opt.REFLECT_KEYWORDS,
    end_keywords: opt.Keywords = _END_KEYWORDS,
    split_delimiters: Annotated[
        bool, typer.Option(help="Count two newline tokens as one break.")
    ] = False,
    column: opt.Column = None,
    header: Header = True,
    rows_key: RowsKey = None,
    sheet: Sheet = None,
    encoding: Encoding = None,
    limit: Limit = None,
    max_tokens: opt.MaxTokens = 8192,
    temperature: opt.Temperature = 0.6,
    top_p: opt.TopP = 0.95,
    seed: opt.Seed = 0,
    batch_size: opt.BatchSize = 8,
) -> None:
    """Make `reflect` and `endthink` from a column `question`.

    With --pairs, make one direction from the columns `positive`, `negative` and, if any, `prompt`.
    """
    table = Table(file, header, rows_key, sheet, encoding)
    if pairs is not None:
        for name in context.params.keys() - _WITH_PAIRS:
            if getattr(context.get_parameter_source(name), "name", "") == "COMMANDLINE":
                raise BadRequest("has no effect with --pairs", f"--{name.replace('_', '-')}")
        rows = opt.read_first_rows(table, column, limit, ["positive", "negative"], "prompt")
        _extract_from_pairs(rows, model, out / f"{pairs}.safetensors")
        return
    rows = opt.read_first_rows(table, column, limit, ["question"])
    questions = [row.text("question") for row in rows]
    keywords = {
        "reflect": opt.split_words(reflect_keywords),
        "endthink": opt.split_words(end_keywords),
    }
    check_writable(out / "reflect.safetensors")
    from bicameral.steering.local_model import Sampling

    sampling = Sampling(max_tokens, temperature, top_p, seed, batch_size)
    _extract_from_steps(questions, model, out, keywords, split_delimiters, sampling)


def _extract_from_pairs(rows: list[Row], source: str, path: Path) -> None:
    texts = [
        (str(r.get("prompt") or _DEFAULT_PROMPT), r.text("positive"), r.text("negative"))
        for r in rows
    ]
    check_writable(path)
    from bicameral.steering.extraction import Pair, from_pairs
    from bicameral.steering.local_model import LocalModel

    pairs = tracked((Pair(*text) for text in texts), len(texts), "Reading")
    direction = from_pairs(LocalModel(source), pairs)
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
    from bicameral.steering.extraction import StepMeans, difference
    from bicameral.steering.local_model import LocalModel

    model = LocalModel(source)
    means = StepMeans(model, keywords, split)
    traces = model.sample(questions, sampling, thought_only=True)
    for trace in tracked(traces, len(questions), "Thinking"):
        means.add(trace)
    print(f"{len(questions)} traces; {means.skipped} skipped, whose breaks are not delimiters")
    found = False
    for name, mean in means.positives.items():
        counts = f"{mean.count} steps with a keyword, {means.negatives.count} with none"
        if direction := difference(mean, means.negatives, model.name):
            direction.save(out / f"{name}.safetensors")
            found = True
        print(f"{out / name}.safetensors: {counts}" if direction else f"No {name}: {counts}")
    if not found:
        raise BadFile("no direction was found; try other keywords, questions or --split-delimiters")
