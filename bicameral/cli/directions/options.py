"""The flags that several `bicameral directions` commands have."""

from dataclasses import replace
from itertools import islice
from typing import Annotated

import typer

from bicameral.cli.output import report_reading
from bicameral.data.rows import MissingColumns, Row
from bicameral.data.tables import Table
from bicameral.errors import BadRequest

REFLECT_KEYWORDS = "wait,let me check,double-check,alternatively"

Source = Annotated[str, typer.Option(help="A Hugging Face name or a folder, as in the config.")]
MaxTokens = Annotated[int, typer.Option(min=1, help="The longest reply.")]
Temperature = Annotated[float, typer.Option(min=0, max=2, help="For sampling.")]
TopP = Annotated[float, typer.Option(min=0.01, max=1, help="For sampling.")]
Seed = Annotated[int, typer.Option(help="For sampling.")]
BatchSize = Annotated[int, typer.Option(min=1, help="Replies sampled at once.")]
Keywords = Annotated[str, typer.Option(help="Separated by commas; case does not matter.")]
Column = Annotated[
    list[str] | None, typer.Option(help="Read a column under another name: question=problem.")
]


def read_first_rows(
    table: Table, renamed: list[str] | None, limit: int | None, needed: list[str], *optional: str
) -> list[Row]:
    """Keyed by the names in `needed` and `optional`, whatever the file calls those columns."""
    known, given = [*needed, *optional], dict[str, str]()
    for role, _, column in (one.partition("=") for one in renamed or ()):
        if role not in known or role in given or not column:
            raise BadRequest(f"must be NAME=COLUMN, once for {' or '.join(known)}", "--column")
        given[role] = table.key(column)
    try:
        rows = list(islice(table.rows(list(({n: n for n in needed} | given).values())), limit))
    except MissingColumns as error:
        raise error.with_remedy(f"--column {needed[0]}=COLUMN") from None
    report_reading({"encoding": table.encoding})
    return [replace(row, cells={n: row.get(given.get(n, n)) for n in known}) for row in rows]


def split_words(listed: str) -> list[str]:
    return [word.strip() for word in listed.split(",") if word.strip()]
