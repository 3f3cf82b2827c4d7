"""The input's own types, which are lost when its cells are read as plain values."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain, groupby
from pathlib import Path
from typing import Any, NamedTuple

from finetune.data.columns import as_string
from finetune.data.formats.frames import is_dataset, is_frame
from finetune.data.formats.tables import longest_sheet, to_plain
from finetune.workflows.tables.layout import SpooledRow

BATCH_ROWS = 8192


class ArrowInput(NamedTuple):
    schema: Any
    batches: Iterator[Any]


def arrow_input(source: Any, files: Sequence[str], names: Sequence[str], rows: int) -> ArrowInput | None:
    """The input as Arrow, where it is such a table and each of its rows was read as one example."""
    if is_dataset(source) and hasattr(source, "data"):
        found, height = ArrowInput(source.data.schema, source.with_format("arrow").iter(BATCH_ROWS)), len(source)
    elif is_frame(source) and (table := _frame_as_arrow(source)) is not None:
        found, height = ArrowInput(table.schema, iter(table.to_batches(BATCH_ROWS))), len(table)
    elif files and all(_starts_with(file, b"PAR1") for file in files):
        from pyarrow import parquet

        schemas = [parquet.read_schema(file) for file in files]
        if any(schema != schemas[0] for schema in schemas):
            return None
        batches = chain.from_iterable(parquet.ParquetFile(file).iter_batches(BATCH_ROWS) for file in files)
        found, height = ArrowInput(schemas[0], batches), sum(parquet.read_metadata(file).num_rows for file in files)
    else:
        return None
    return found if height == rows and found.schema.names == list(names) else None


def _frame_as_arrow(frame: Any) -> Any:
    import pyarrow

    try:
        return (
            frame.to_arrow() if hasattr(frame, "iter_rows") else pyarrow.Table.from_pandas(frame, preserve_index=False)
        )
    except pyarrow.ArrowException, ValueError, OverflowError:  # a column of mixed types
        return None


def with_arrow_values(rows: Iterator[SpooledRow], table: ArrowInput) -> Iterator[SpooledRow]:
    records = (record for batch in table.batches for record in batch.to_pylist())
    return (_restored(row, list(record.values())) for row, record in zip(rows, records, strict=True))


def with_sheet_values(rows: Iterator[SpooledRow], sheet: str | None) -> Iterator[SpooledRow]:
    """Rows that came from a workbook get its numbers and dates back."""
    for file, own in groupby(rows, key=lambda row: row.file):
        if not _starts_with(file, b"PK\x03\x04"):
            yield from own
            continue
        with Path(file).open("rb") as stream:
            lines = enumerate(longest_sheet(stream, sheet)[0].iter_rows(values_only=True), 1)
            for row in own:
                values = next((values for number, values in lines if number == row.line), ())
                filled = {name: None if cell == "" else cell for name, cell in row.cells.items()}
                yield _restored(row._replace(cells=filled), values)


def _restored(row: SpooledRow, values: Sequence[Any]) -> SpooledRow:
    """A value is taken only where the cell is its spelling."""
    cells = dict(row.cells)
    for (name, cell), value in zip(row.cells.items(), values, strict=False):
        if isinstance(cell, str) and not isinstance(value, bytes | list | dict) and as_string(to_plain(value)) == cell:
            cells[name] = value
        elif isinstance(value, float) and math.isinf(value):  # which was read as missing
            cells[name] = str(value)
    return row._replace(cells=cells)


def _starts_with(file: str, opening: bytes) -> bool:
    if not Path(file).is_file():
        return False
    with Path(file).open("rb") as stream:
        return stream.read(len(opening)) == opening
