"""Tables that a library reads: Excel, Parquet, DataFrames and `datasets` data sets."""

import io
import math
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import dropwhile
from typing import Any

from finetune.data.cells import as_string, is_blank
from finetune.data.formats.grids import Line, column_titles, grid_rows
from finetune.data.formats.word_rows import as_sentences
from finetune.data.rows import Context, Row, listing
from finetune.errors import UserError


def plain(value: Any) -> Any:
    """A library's value as one of JSON's. What is missing becomes None."""
    if value is None or type(value) in (str, int, bool):
        return value
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, list | tuple | set | frozenset):
        return [plain(item) for item in (sorted(value, key=str) if isinstance(value, set | frozenset) else value)]
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    return value if isinstance(value, int) else str(value)


def records_of_columns(columns: Mapping[Any, Any]) -> list[dict[str, Any]]:
    try:
        return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
    except (TypeError, ValueError):
        raise UserError("The columns of the data differ in length. Give each one a value for every text.") from None


def frame_rows(frame: Any) -> Iterator[Row]:
    titles = column_titles([f"column_{name + 1}" if isinstance(name, int) else str(name) for name in frame.columns])
    records = frame.itertuples(index=False, name=None) if hasattr(frame, "itertuples") else frame.iter_rows()
    for number, cells in enumerate(records, 1):
        yield Row(dict(zip(titles, map(plain, cells), strict=True)), "the DataFrame", number)


def dataset_rows(dataset: Any, name: str) -> Iterator[Row]:
    return _named_classes(dataset.with_format(None), dataset.features or {}, name)


def _named_classes(records: Iterable[dict[str, Any]], features: Mapping[str, Any], name: str) -> Iterator[Row]:
    """Rows with each ClassLabel as its name. The -1 of a hidden test label is no label."""
    inner = {column: getattr(feature, "feature", feature) for column, feature in features.items()}
    classes = {column: dict(enumerate(f.names)) for column, f in inner.items() if getattr(f, "names", None)}
    for number, record in enumerate(records, 1):
        cells = plain(record)
        for column, names in classes.items():
            cell = cells[column]
            cells[column] = [names.get(item) for item in cell] if isinstance(cell, list) else names.get(cell)
        yield Row(cells, name, number)


@contextmanager
def _as_user_error(name: str, kind: str) -> Iterator[None]:
    """These libraries meet a damaged file with errors of every type."""
    try:
        yield
    except (UserError, ImportError):
        raise
    except Exception as error:
        raise UserError(f"{name} cannot be read as {kind}: {error}. Save it again, or unpack an archive.") from None


def _seekable(stream: Any) -> Any:
    return stream if isinstance(stream, io.BufferedIOBase) and stream.seekable() else io.BytesIO(stream.read())


def read_parquet(stream: Any, name: str, context: Context) -> Iterator[Row]:
    from pyarrow import parquet

    with _as_user_error(name, "Parquet"):
        file = parquet.ParquetFile(_seekable(stream))
        features = {}
        if b"huggingface" in (file.schema_arrow.metadata or {}):
            from datasets import Features

            features = Features.from_arrow_schema(file.schema_arrow)
        records = (record for batch in file.iter_batches(4096) for record in batch.to_pylist())
        yield from as_sentences(_named_classes(records, features, name), context)


def longest_sheet(stream: Any) -> tuple[Any, dict[str, list[Line]]]:
    """The sheet to read, and the grid of each visible one."""
    from openpyxl import load_workbook

    with warnings.catch_warnings(action="ignore"):  # about styles and extensions
        book = load_workbook(_seekable(stream), read_only=True, data_only=True)
    sheets = {sheet.title: _grid(sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"}
    return book[max(sheets, key=lambda title: len(sheets[title]))], sheets


def read_excel(stream: Any, name: str, context: Context) -> Iterator[Row]:
    with _as_user_error(name, "an Excel workbook"):
        sheet, sheets = longest_sheet(stream)
    title = sheet.title
    if others := [other for other, grid in sheets.items() if grid and other != title]:
        context.notes.add(f"Only the longest sheet of {name} is read: {title}, and not {listing(others)}.")
    width = max((len(row) for _, row in sheets[title]), default=0)
    padded = ((number, row + [""] * (width - len(row))) for number, row in sheets[title])
    return grid_rows(padded, width, name, context)


def _grid(sheet: Any) -> list[Line]:
    """The rows that hold something, without the empty cells that formatting leaves at their ends."""
    sheet.reset_dimensions()  # some writers record a wrong size
    grid = []
    for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
        if cells := list(dropwhile(is_blank, reversed(row))):
            grid.append((number, [as_string(plain(cell)) for cell in reversed(cells)]))
    return grid
