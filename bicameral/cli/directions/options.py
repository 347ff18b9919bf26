"""The flags that several `bicameral directions` commands have."""

from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from bicameral.data.tables import Row, read_rows

REFLECT_KEYWORDS = "wait,let me check,double-check,alternatively"

Source = Annotated[str, typer.Option(help="A Hugging Face name or a folder, as in the config.")]
MaxTokens = Annotated[int, typer.Option(min=1, help="The longest reply.")]
Temperature = Annotated[float, typer.Option(min=0, max=2)]
TopP = Annotated[float, typer.Option(min=0.01, max=1)]
BatchSize = Annotated[int, typer.Option(min=1, help="Replies sampled at once.")]
Keywords = Annotated[str, typer.Option(help="Separated by commas; case does not matter.")]


def read_first_rows(file: Path, columns: list[str], limit: int | None) -> list[Row]:
    return list(islice(read_rows(file, columns), limit))


def split_words(listed: str) -> list[str]:
    return [word.strip() for word in listed.split(",") if word.strip()]
