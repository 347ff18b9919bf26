"""`bicameral init`."""

from pathlib import Path
from typing import Annotated

import typer

from bicameral.cli.options import NoModel, Source
from bicameral.config.serve_config import DEFAULT_CONFIG
from bicameral.config.starter import config_text
from bicameral.errors import BadFile


def init(
    config: Annotated[Path, typer.Argument(help="The file to write.")] = DEFAULT_CONFIG,
    source: Source = None,
    no_model: NoModel = False,
) -> None:
    """Write a commented config."""
    text = config_text(source, no_model)
    try:
        with config.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise BadFile(f"cannot write {config}: {error.strerror}") from None
    print(f"Wrote {config}. Serve it with: bicameral serve {config}")
