"""`bicameral directions probe`. Torch is imported only once it runs."""

from pathlib import Path
from typing import Annotated

import typer

from bicameral.cli.directions import options as opt
from bicameral.cli.options import Encoding, File, Header, Limit, RowsKey, Sheet
from bicameral.cli.output import tracked
from bicameral.data.files import check_writable
from bicameral.data.tables import Table


def probe(
    file: File,
    model: opt.Source,
    out: Annotated[Path, typer.Option(help="The file to write, such as probe.safetensors.")],
    balance: Annotated[bool, typer.Option(help="Weigh right and wrong answers equally.")] = False,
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
    """Train the correctness probe from the columns `question` and `answer`."""
    rows = opt.read_first_rows(
        Table(file, header, rows_key, sheet, encoding), column, limit, ["question", "answer"]
    )
    questions, answers = ([row.text(name) for row in rows] for name in ("question", "answer"))
    check_writable(out)
    from bicameral.steering.local_model import LocalModel, Sampling
    from bicameral.steering.probe_training import train_probe

    local, sampling = LocalModel(model), Sampling(max_tokens, temperature, top_p, seed, batch_size)
    traces = tracked(local.sample(questions, sampling, thought_only=False), len(rows), "Answering")
    result = train_probe(local, zip(traces, answers, strict=True), balance)
    result.probe.save(out)
    print(f"{out}: {result.replies} of {len(rows)} replies finished, {result.correct} correctly")
    print(
        f"Accuracy on {result.held_out} held-out replies: {result.accuracy:.2f} "
        f"(always guessing the commoner outcome: {result.majority_accuracy:.2f})"
    )
