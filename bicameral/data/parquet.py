"""Rows of a Parquet file."""

import base64
import math
from collections.abc import Iterator
from typing import Any

from bicameral.data.rows import Row
from bicameral.data.sources import Source
from bicameral.errors import BadFile

_BATCH_BYTES = 1 << 24
_MAX_BATCH_ROWS = 1024


def parquet_rows(source: Source) -> Iterator[Row]:
    import pyarrow.parquet

    try:
        with source.binary() as file:
            table = pyarrow.parquet.ParquetFile(file)
            # One stored value may stand in every row, so only its group's size bounds a row.
            largest = max(_group_sizes(table), default=0)
            rows = max(1, min(_MAX_BATCH_ROWS, _BATCH_BYTES // max(1, largest)))
            records = (one for batch in table.iter_batches(rows) for one in batch.to_pylist())
            for number, record in enumerate(records, 1):
                yield Row(source.path, number, _plain(record))
    except (pyarrow.ArrowException, ValueError, OSError) as error:
        raise BadFile(f"{source.path} cannot be read as Parquet: {error}") from None


def inflated_size(source: Source) -> int:
    """0 for a damaged file, which `parquet_rows` refuses with the cause."""
    import pyarrow.parquet

    try:
        with source.binary() as file:
            return sum(_group_sizes(pyarrow.parquet.ParquetFile(file)))
    except (pyarrow.ArrowException, OSError):
        return 0


def _group_sizes(table: Any) -> list[int]:
    return [table.metadata.row_group(i).total_byte_size for i in range(table.num_row_groups)]


def _plain(value: Any) -> Any:
    """As JSON can hold it."""
    if isinstance(value, dict):
        return {key: _plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, bytes):
        try:
            return value.decode()  # Some writers store text with no mark that it is text.
        except UnicodeError:
            return base64.b64encode(value).decode()
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value if isinstance(value, str | int | float | None) else str(value)
