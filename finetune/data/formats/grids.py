"""Grids of cells, from a CSV file or a sheet: find the header, and name each row's cells."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice

from finetune.data import names
from finetune.data.cells import as_number
from finetune.data.formats.word_rows import as_sentences
from finetune.data.limits import require_few_columns
from finetune.data.rows import Context, Row, excerpt, place, unnamed
from finetune.errors import UserError

Line = tuple[int, list[str]]  # a row's number in its file, and its cells

_MOST_TITLE_ROWS = 10


def grid_rows(grid: Iterator[Line], width: int, file: str, context: Context) -> Iterator[Row]:
    require_few_columns(width, file)
    # Where texts to label are the only column, an empty row is an empty text.
    filled = (line for line in grid if "".join(line[1]).strip() or (width == 1 and not context.needs_labels))
    head = list(islice(filled, 200))
    if not head:
        return
    position = find_header([cells for _, cells in head], context)
    if position is None:
        header, body = [], head
        titles = unnamed(width)
    else:
        header, body = head[position][1], head[position + 1 :]
        titles = column_titles(header)
        context.notes.count("Rows above the header, skipped", place(file, head[0][0]), position)
        if known_names(header, context) < 1 + any(" " in cell.strip() for cell in header):
            context.notes.add(f"The first row, {excerpt(header)}, is read as a header; --no-header makes it data.")
    rows = _named_rows(chain(body, filled), titles, header, file, context)
    if spare := _spare_columns(titles, head[position or 0 :], context):
        rows = (
            row._replace(cells={k: cell for k, cell in row.cells.items() if cell or k not in spare}) for row in rows
        )
    if context.needs_labels:
        rows = _without_total(rows, context)
    yield from as_sentences(rows, context)


def _spare_columns(titles: list[str], head: list[Line], context: Context) -> list[str]:
    """Those that only a separator at the end of each line makes. A later row that fills one keeps it."""
    if context.trained_on and context.trained_on.width == len(titles):  # positions must mean what they did
        return []
    used = max(position for _, cells in head for position, cell in enumerate(["*", *cells]) if cell.strip())
    has_texts = used > 1 and any(" " in cell.strip() for _, cells in head for cell in cells)
    return titles[used:] if has_texts or known_names(titles, context) else []  # else the texts may be what is empty


def find_header(head: Sequence[list[str]], context: Context) -> int | None:
    """The header's position among the first rows. Above it there may be a title."""
    if context.reading.header is False:
        return None
    counts = [sum(bool(cell.strip()) for cell in cells) for cells in head]
    least = 2 if max(counts, default=0) > 1 else 1
    wide = [position for position, count in enumerate(counts[:_MOST_TITLE_ROWS]) if count >= least]
    for position in wide:
        cells, below = head[position], head[position + 1 :]
        known = known_names(cells, context)
        if known >= (1 if position == wide[0] else 2) and _stands_apart(cells, below, is_named=True):
            return position
    if wide and (context.reading.header or _stands_apart(head[wide[0]], head[wide[0] + 1 :], is_named=False)):
        return wide[0]
    return None


def known_names(cells: list[str], context: Context) -> int:
    reading = context.reading
    chosen = [reading.text_column, reading.pair_column, reading.label_column]
    chosen += context.trained_on.names if context.trained_on else []
    known = {*names.TEXTS, *names.WORDS, *names.LABELS, *chain.from_iterable(names.PAIRS), "id"} - {"pos"}
    known |= {names.plain_name(name) for name in chosen if isinstance(name, str)}
    return sum(names.plain_name(cell) in known for cell in cells if len(cell) < 200)


def _stands_apart(cells: list[str], below: Sequence[list[str]], is_named: bool) -> bool:
    """Whether a row is unlike those below it. A class may well be called "question" or "pos"."""
    others = [row for row in below if row != cells]
    columns = [
        (cell.strip(), [row[index].strip() for row in others if index < len(row) and row[index].strip()])
        for index, cell in enumerate(cells)
        if cell.strip()
    ]
    keys = {names.plain_name(cell) for cell, _ in columns}
    if keys & {"text", *names.WORDS} and keys & {"label", "labels", "tag", "tags"}:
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


def column_titles(header: list[str]) -> list[str]:
    """A name for each column, also where the header leaves one blank or repeats one."""
    titles: dict[str, None] = {}
    for cell, fallback in zip(header, unnamed(len(header)), strict=True):
        title = cell.strip() or fallback
        while title in titles:
            title = f"{title}_{len(titles) + 1}"
        titles[title] = None
    return list(titles)


def _named_rows(
    grid: Iterator[Line], titles: list[str], header: list[str], file: str, context: Context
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


def _without_total(rows: Iterator[Row], context: Context) -> Iterator[Row]:
    last = next(rows, None)
    if last is None:
        return
    for row in rows:
        yield last
        last = row
    first, *others = [cell for cell in last.cells.values() if cell.strip()]
    if names.plain_name(first) in ("total", "grand_total") and None not in map(as_number, others):
        context.notes.count("Rows of totals, skipped", last.where)
    else:
        yield last
