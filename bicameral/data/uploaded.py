"""Reads the copy of a request's file. Its errors name the query's fields, and the file as sent."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from bicameral.data.sources import Source
from bicameral.data.tables import inflates_past
from bicameral.errors import BadFile, BadRequest, TooLarge

T = TypeVar("T")

_QUERY_FOR_FLAG = {
    "--state-column": "?state_column",
    "--label-column": "?label_column",
    "--rows-key": "?rows_key",
    "--sheet": "?sheet",
    "--encoding": "?encoding",
    "--no-header": "?header=false",
}


def read_uploaded(read: Callable[[Path], T], path: Path, name: str, max_inflated: int) -> T:
    if inflates_past(Source(path), max_inflated):
        raise TooLarge(f"the file inflates past the limit of {max_inflated} bytes", "body")
    try:
        return read(path)
    except BadFile as error:
        flags = "|".join(_QUERY_FOR_FLAG)
        message = re.sub(f"(?<= )({flags})", lambda m: _QUERY_FOR_FLAG[m[0]], error.message)
        raise BadRequest(message.replace(str(path), name), "body") from None
