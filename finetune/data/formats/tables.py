"""Tables from CSV, Excel, Parquet or a library: find the header, and name each row's cells."""

import io
import math
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, dropwhile, groupby, islice
from typing import Any

from finetune.data.columns import (
    LABELS,
    PAIRS,
    TEXTS,
    WORDS,
    are_more_than_words,
    as_number,
    as_string,
    is_blank,
    is_identifier,
    numbers_sentences,
    plain_name,
)
from finetune.data.formats.conll import noting_endless
from finetune.data.formats.exports import ordinary_rows
from finetune.data.io import require_few_columns
from finetune.data.tag_schemes import are_entity_tags, has_typed_tag
from finetune.data.types import ReadContext, Row, default_column_names, excerpt, listing, place
from finetune.errors import UserError

Cells = dict[str, list[str]]  # the filled cells of each column, from the first rows
Line = tuple[int, list[str]]  # a row's number in its file, and its cells
_MAX_TITLE_ROWS = 10
_EXCEL_ERROR = r"#(?:N/A|NAME\?|GETTING_DATA|(?:NULL|DIV/0|VALUE|REF|NUM|SPILL|CALC)!)"
_EXCEL_ESCAPE = r"_x(00[01][0-9A-Fa-f]|005F|FFF[EF])_"  # of an underscore, or of what XML cannot hold


def grid_rows(grid: Iterator[Line], width: int, file: str, context: ReadContext) -> Iterator[Row]:
    require_few_columns(width, file)
    # Where texts to label are the only column, an empty row is an empty text.
    filled = (line for line in grid if "".join(line[1]).strip() or (width == 1 and not context.needs_labels))
    head = list(islice(filled, 200))
    if not head:
        return
    position = find_header([cells for _, cells in head], context)
    if position is None:
        header, body = [], head
        titles = default_column_names(width)
    else:
        header, body = head[position][1], head[position + 1 :]
        titles = column_titles(header)
        context.notes.count("Rows above the header, skipped", place(file, head[0][0]), position)
        min_known = 2 if any(" " in cell.strip() for cell in header) else 1
        if known_names(header, context) < min_known:
            context.notes.add(f"The first row, {excerpt(header)}, is read as a header; --no-header makes it data.")
    rows = _named_rows(chain(body, filled), titles, header, file, context)
    if spare := _spare_columns(titles, head[position or 0 :], context):
        rows = (
            row._replace(cells={k: cell for k, cell in row.cells.items() if cell or k not in spare}) for row in rows
        )
    if context.needs_labels:
        rows = _without_total(rows, context)
    yield from as_sentences(rows, context)


def find_header(head: Sequence[list[str]], context: ReadContext) -> int | None:
    """The header's position among the first rows. Above it there may be a title."""
    if context.config.header is False:
        return None
    counts = [sum(bool(cell.strip()) for cell in cells) for cells in head]
    min_filled = 2 if max(counts, default=0) > 1 else 1
    wide = [position for position, count in enumerate(counts[:_MAX_TITLE_ROWS]) if count >= min_filled]
    for position in wide:
        cells, below = head[position], head[position + 1 :]
        known = known_names(cells, context)
        if known >= (1 if position == wide[0] else 2) and _stands_apart(cells, below, is_named=True):
            return position
    if wide and (context.config.header or _stands_apart(head[wide[0]], head[wide[0] + 1 :], is_named=False)):
        return wide[0]
    return None


def known_names(cells: list[str], context: ReadContext) -> int:
    config = context.config
    chosen = [config.text_column, config.pair_column, config.label_column]
    chosen += context.trained_on.names if context.trained_on else []
    known = {*TEXTS, *WORDS, *LABELS, *chain.from_iterable(PAIRS), "id"} - {"pos"}
    known |= {plain_name(name) for name in chosen if isinstance(name, str)}
    return sum(plain_name(cell) in known for cell in cells if len(cell) < 200)


def column_titles(header: list[str]) -> list[str]:
    """A name for each column, also where the header leaves one blank or repeats one."""
    titles: dict[str, None] = {}
    for cell, fallback in zip(header, default_column_names(len(header)), strict=True):
        title = cell.strip() or fallback
        while title in titles:
            title = f"{title}_{len(titles) + 1}"
        titles[title] = None
    return list(titles)


def as_sentences(rows: Iterator[Row], context: ReadContext) -> Iterator[Row]:
    """Any other table comes back as it is."""
    head = list(islice(rows, 200 if context.may_be_tagged else 0))
    rows = chain(head, rows)
    titles = head[0].cells if head else ()
    columns = {name: [str(c).strip() for row in head if not is_blank(c := row.cells.get(name))] for name in titles}
    keys = [name for name, cells in columns.items() if _numbers_sentences(name, cells, len(head))]
    others = {name: cells for name, cells in columns.items() if name not in keys}
    has_sentences = any(map(numbers_sentences, keys)) or context.config.task is not None
    if not _has_a_word_on_each_row(others, has_sentences):
        return rows
    if not keys:
        context.notes.add("Each row is read as a word. With no column such as sentence_id, empty rows end sentences.")
    return noting_endless(_sentences(rows, keys, context), context)


def read_parquet(stream: Any, name: str, context: ReadContext) -> Iterator[Row]:
    from pyarrow import parquet

    with _as_user_error(name, "Parquet"):
        file = parquet.ParquetFile(_seekable(stream))
        features = {}
        if b"huggingface" in (file.schema_arrow.metadata or {}):
            from datasets import Features

            features = Features.from_arrow_schema(file.schema_arrow)
        records = (record for batch in file.iter_batches(4096) for record in batch.to_pylist())
        yield from as_sentences(_named_classes(records, features, name), context)


def read_excel(stream: Any, name: str, context: ReadContext) -> Iterator[Row]:
    with _as_user_error(name, "an Excel workbook"):
        try:
            sheet, sheets = longest_sheet(stream, context.config.sheet)
        except UserError as error:
            raise UserError(f"{name}: {error}") from None
    title = sheet.title
    if others := [other for other, grid in sheets.items() if grid and other != title]:
        context.notes.add(
            f"Only the longest sheet of {name} is read: {title}; --sheet picks another: {listing(others)}."
        )
    width = max((len(row) for _, row in sheets[title]), default=0)
    padded = ((number, row + [""] * (width - len(row))) for number, row in sheets[title])
    return grid_rows(padded, width, name, context)


def longest_sheet(stream: Any, chosen: str | None = None) -> tuple[Any, dict[str, list[Line]]]:
    """The sheet to read, and the grid of each one that it was chosen from."""
    from openpyxl import load_workbook

    with warnings.catch_warnings(action="ignore"):  # about styles and extensions
        book = load_workbook(_seekable(stream), read_only=True, data_only=True)
    found = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    if chosen is not None:
        titles = [sheet.title for sheet in found]
        named = [sheet for sheet in book.worksheets if sheet.title.strip().casefold() == chosen.strip().casefold()]
        if not (found := named or [sheet for number, sheet in enumerate(found, 1) if str(number) == chosen]):
            raise UserError(f"there is no sheet named {excerpt(chosen)}. Give --sheet one of: {listing(titles, 20)}.")
    sheets = {sheet.title: _grid(sheet) for sheet in found}
    return book[max(sheets, key=lambda title: len(sheets[title]))], sheets


def frame_rows(frame: Any) -> Iterator[Row]:
    titles = column_titles([f"column_{name + 1}" if isinstance(name, int) else str(name) for name in frame.columns])
    records = frame.itertuples(index=False, name=None) if hasattr(frame, "itertuples") else frame.iter_rows()
    for number, cells in enumerate(records, 1):
        yield Row(dict(zip(titles, map(to_plain, cells), strict=True)), "the DataFrame", number)


def dataset_rows(dataset: Any, name: str, context: ReadContext) -> Iterator[Row]:
    rows = _named_classes(dataset.with_format(None), dataset.features or {}, name)
    return ordinary_rows(rows, context)


def records_of_columns(columns: Mapping[Any, Any]) -> list[dict[str, Any]]:
    try:
        return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
    except TypeError, ValueError:
        raise UserError("The columns of the data differ in length. Give each one a value for every text.") from None


def to_plain(value: Any) -> Any:
    """A library's value as one of JSON's. What is missing becomes None."""
    if value is None or type(value) in (str, int, bool):
        return value
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, list | tuple | set | frozenset):
        return [to_plain(item) for item in (sorted(value, key=str) if isinstance(value, set | frozenset) else value)]
    if isinstance(value, Mapping):
        return {str(key): to_plain(item) for key, item in value.items()}
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    return value if isinstance(value, int) else str(value)


def _numbers_sentences(name: str, cells: list[str], height: int) -> bool:
    """Its cells are such as 7 or "Sentence: 7", on each word or only on the first."""
    changes = sum(1 for _ in groupby(cells))
    is_key = numbers_sentences(name) or (is_identifier(name) and changes <= height / 2)
    marks = sum(bool(re.fullmatch(r"[!-~]+|\S{,20}\s*\d+", cell)) for cell in cells)
    return is_key and 2 * marks > len(cells)


def _has_a_word_on_each_row(columns: Cells, has_sentences: bool) -> bool:
    if any(are_more_than_words(cells) for cells in [*columns.values()][-2:]):
        return False
    words = [cells for name, cells in columns.items() if plain_name(name) in WORDS]
    if has_sentences and any(not are_more_than_words(c) and not all(map(str.isdecimal, c)) for c in words):
        return True
    return any("O" in cells and has_typed_tag(cells) and are_entity_tags(Counter(cells)) for cells in columns.values())


def _sentences(rows: Iterator[Row], keys: list[str], context: ReadContext) -> Iterator[Row]:
    """One ends where a key column changes, or else at an empty row."""

    def numbered() -> Iterator[tuple[object, Row]]:
        sentence: dict[str, object] = {}
        for count, row in enumerate(rows):
            sentence = sentence | {key: cell for key in keys if not is_blank(cell := row.cells.pop(key, None))}
            yield sentence if keys else row.line - count, row

    seen: dict[str, int] = {}  # the count of sentences when each key was last met
    previous = ""
    for count, (key, group) in enumerate(groupby(numbered(), key=lambda pair: pair[0])):
        words = [row for _, row in group]
        if keys and context.needs_labels:
            if (last := seen.get(str(key))) is not None:
                what = f"Sentences with an earlier one's {listing(keys)}, as when a stray id cuts a sentence in parts"
                context.notes.count(what, previous if last == count - 2 else words[0].where)
            seen[str(key)], previous = count, words[0].where
        cells = {name: [word.cells.get(name) for word in words] for name in words[0].cells}
        yield words[0]._replace(cells=cells, word_lines=tuple(word.line for word in words))


def _spare_columns(titles: list[str], head: list[Line], context: ReadContext) -> list[str]:
    """Those that only a separator at the end of each line makes. A later row that fills one keeps it."""
    if context.trained_on and context.trained_on.width == len(titles):  # positions must mean what they did
        return []
    used = max(position for _, cells in head for position, cell in enumerate(["*", *cells]) if cell.strip())
    has_texts = used > 1 and any(" " in cell.strip() for _, cells in head for cell in cells)
    return titles[used:] if has_texts or known_names(titles, context) else []  # else the texts may be what is empty


def _stands_apart(cells: list[str], below: Sequence[list[str]], is_named: bool) -> bool:
    """Whether a row is unlike those below it. A class may well be called "question" or "pos"."""
    others = [row for row in below if row != cells]
    columns = [
        (cell.strip(), [row[index].strip() for row in others if index < len(row) and row[index].strip()])
        for index, cell in enumerate(cells)
        if cell.strip()
    ]
    keys = {plain_name(cell) for cell, _ in columns}
    if keys & {"text", *WORDS} and keys & {"label", "labels", "tag", "tags"}:
        return True
    if keys & {*WORDS} and keys & {*LABELS}:  # POS is also the tag of a possessive
        return True
    if any(cell.casefold() in map(str.casefold, column) or as_number(cell) is not None for cell, column in columns):
        return False
    if not is_named and any(" " in cell and (cell[-1] in ".!。" or _is_phrase(cell)) for cell, _ in columns):
        return False
    if any(len(column) > 1 and None not in map(as_number, column) for _, column in columns):
        return True
    are_names = all(len(cell.split()) <= 3 and not re.search(r"[.!?。]$", cell) for cell, _ in columns)
    if is_named:
        return are_names or bool(keys & {"label", "labels", "category", "class", "sentiment", "intent", "id"})
    has_classes = any(0 < len(set(column)) <= len(column) / 2 for _, column in columns)
    has_phrases = any(len(column) > 1 and all(" " in cell for cell in column) for _, column in columns)
    are_single_words = len(columns) > 1 and all(" " not in cell for cell, _ in columns)
    return are_names and (has_classes or (has_phrases and are_single_words))


def _is_phrase(cell: str) -> bool:
    return len(cell.split()) > (2 if cell.islower() else 8)


def _named_rows(
    grid: Iterator[Line], titles: list[str], header: list[str], file: str, context: ReadContext
) -> Iterator[Row]:
    width = len(titles)
    for number, cells in grid:
        if len(cells) != width:
            if "".join(cells[width:]).strip():
                raise UserError(
                    f"{place(file, number)} has {len(cells)} cells where the table has {width} columns."
                    " Put double quotes around a text that holds the separator."
                )
            cells = (cells + [""] * width)[:width]
        if cells[0] in header and sorted(cells) == sorted(header) and width > 1:
            titles = column_titles(cells)  # joined files may order their columns differently
            context.repeated_headers.append((file, number))
            context.notes.count("Repeats of the header, skipped", place(file, number))
        else:
            yield Row(dict(zip(titles, cells, strict=False)), file, number)


def _without_total(rows: Iterator[Row], context: ReadContext) -> Iterator[Row]:
    last = next(rows, None)
    if last is None:
        return
    for row in rows:
        yield last
        last = row
    first, *others = [cell for cell in last.cells.values() if cell.strip()]
    if plain_name(first) in ("total", "grand_total") and None not in map(as_number, others):
        context.notes.count("Rows of totals, skipped", last.where)
    else:
        yield last


def _named_classes(records: Iterable[dict[str, Any]], features: Mapping[str, Any], name: str) -> Iterator[Row]:
    """Rows with each ClassLabel as its name. The -1 of a hidden test label is no label."""
    inner = {column: getattr(feature, "feature", feature) for column, feature in features.items()}
    classes = {column: dict(enumerate(f.names)) for column, f in inner.items() if getattr(f, "names", None)}
    for number, record in enumerate(records, 1):
        cells = to_plain(record)
        for column, names in classes.items():
            cell = cells[column]
            cells[column] = [names.get(item) for item in cell] if isinstance(cell, list) else names.get(cell)
        yield Row(cells, name, number)


@contextmanager
def _as_user_error(name: str, format_name: str) -> Iterator[None]:
    """These libraries meet a damaged file with errors of every type."""
    try:
        yield
    except UserError, ImportError, MemoryError:
        raise
    except Exception as error:
        raise UserError(
            f"{name} cannot be read as {format_name}: {error}. Save it again, or unpack an archive."
        ) from None


def _seekable(stream: Any) -> Any:
    return stream if isinstance(stream, io.BufferedIOBase) and stream.seekable() else io.BytesIO(stream.read())


def _grid(sheet: Any) -> list[Line]:
    """The rows that hold something, without the empty cells that formatting leaves at their ends."""
    sheet.reset_dimensions()  # some writers record a wrong size
    grid = []
    for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
        if cells := list(dropwhile(is_blank, reversed(row))):
            grid.append((number, [_cell_text(cell) for cell in reversed(cells)]))
    return grid


def _cell_text(cell: object) -> str:
    """A formula that failed leaves its cell empty."""
    text = as_string(to_plain(cell))
    if text.startswith("#") and re.fullmatch(_EXCEL_ERROR, text):
        return ""
    return re.sub(_EXCEL_ESCAPE, lambda match: chr(int(match[1], 16)), text) if "_x" in text else text
