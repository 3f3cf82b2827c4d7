"""Grids of cells; and CSV and TSV, which the usual reader parses, and whose cells are then found in their lines."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice, pairwise, product

from finetune.console import say
from finetune.data import names
from finetune.data.formats import delimited
from finetune.data.formats.grids import column_titles, find_header, known_names
from finetune.data.formats.text import TextFile
from finetune.data.rows import Context, Row, unnamed
from finetune.errors import UserError
from finetune.redaction.detect import Redactor
from finetune.redaction.records import Cell, Record, Value

HEAD_ROWS, MOST_TITLE_ROWS, MOST_TITLE_WORDS = 200, 10, 4


def named(records: Iterator[Record], redactor: Redactor, context: Context, *, is_alone: bool) -> Iterator[Record]:
    """Give a grid's cells their columns. The header is left as it is, and a title above it is plain text."""
    head = list(islice(records, HEAD_ROWS))
    width = max((len(record.cells) for record in head), default=0)
    grid = [[cell.text for cell in record.cells] + [""] * (width - len(record.cells)) for record in head]
    position = _header(grid, [*redactor.columns, *redactor.kept, redactor.usual_column or "text"], context)
    if position is not None and context.reading.header is None and _could_be_data(grid[position:], redactor):
        say("The row that could be the header looks like data, so it is redacted too. --header keeps it as it is.")
        position = None
    header = [] if position is None else grid[position]
    titles = column_titles(header) if header else unnamed(width)
    redactor.number(titles)
    if is_alone:  # of several sheets, one may lack a column
        redactor.require_columns(titles)
    if position is not None:
        yield from head[:position]
        yield head[position]._replace(cells=[])
    for record in chain(head[0 if position is None else position + 1 :], records):
        texts = [cell.text for cell in record.cells]
        if sorted(texts) == sorted(header):  # joined files may order their columns differently
            titles = column_titles(texts)
            yield record._replace(cells=[])
        elif len(texts) != width:  # a footer, or the rest of a text that broke over lines: its columns are unknown
            yield record
        else:
            cells = [Cell(title, cell.values) for title, cell in zip(titles, record.cells, strict=True)]
            yield record._replace(cells=cells)


def _header(grid: Sequence[list[str]], wanted: Sequence[str], context: Context) -> int | None:
    """A row of data that passed for the header would stay unredacted, so a header needs a name that is known."""
    if context.reading.header is False:
        return None
    keys = {names.plain_name(name) for name in wanted if not name.isdecimal()} - {""}
    for position, cells in enumerate(grid[:MOST_TITLE_ROWS]):
        is_first = not any(sum(map(bool, above)) >= sum(map(bool, cells)) for above in grid[:position])
        known = [index for index, cell in enumerate(cells) if names.plain_name(cell) in keys]
        others = [row for row in grid[position:] if row != cells]
        # A class may be called "text", and then turns up again in its column.
        if is_first and any(all(row[index] != cells[index] for row in others) for index in known):
            return position
    found = find_header(grid, context) if grid else None
    return found if found is not None and (context.reading.header or known_names(grid[found], context)) else None


def _could_be_data(grid: Sequence[list[str]], redactor: Redactor) -> bool:
    """Whether the first row may hold a column's usual name by chance, as a row of the class "text" does."""
    first, *below = grid
    given = {names.plain_name(name) for name in (*redactor.columns, *redactor.kept) if not name.isdecimal()}
    if not given.isdisjoint(map(names.plain_name, first)):
        return False
    cells = {index: cell.strip() for index, cell in enumerate(first) if cell.strip()}
    others = [row for row in below if sorted(row) != sorted(first)]
    if any(cell == row[index].strip() for index, cell in cells.items() for row in others):
        return True
    odd = [cell for cell in cells.values() if not _is_plainly_a_title(cell)]
    if any(len(cell.split()) > MOST_TITLE_WORDS or re.fullmatch(r"[\W\d]*\d", cell) for cell in odd):
        return True
    return bool(odd) and any(found.names for found in redactor.finder.find(odd))


def _is_plainly_a_title(cell: str) -> bool:
    usual = {*names.TEXTS, *names.WORDS, *names.LABELS, *names.OTHERS}
    return bool(re.fullmatch(r"[a-z_][a-z0-9_]*", cell)) or usual.issuperset(names.plain_name(cell).split("_"))


def delimited_records(file: TextFile, context: Context) -> Iterator[Record]:
    unwritten: deque[str] = deque()

    def lines() -> Iterator[str]:
        for line in file.lines:
            unwritten.append(line)
            yield line

    headless = Context(replace(context.reading, header=False, task="classification"), needs_labels=False)
    rows = delimited.read(file._replace(lines=lines()), headless)
    number = 1  # of the first unwritten line
    for row, following in pairwise(chain(rows, [None])):
        assert row
        before = "".join(unwritten.popleft() for _ in range(row.line - number))
        number = following.line if following else row.line + len(unwritten)
        source = before + "".join(unwritten.popleft() for _ in range(number - row.line))
        yield Record(source, [Cell(None, [value]) for value in _located(row, source, len(before))])
    if unwritten:  # a file with no cell in it
        yield Record("".join(unwritten), [])


def _located(row: Row, source: str, position: int) -> Iterator[Value]:
    for text in row.cells.values():
        padding = " " * (len(source[position : position + 100]) - len(source[position : position + 100].lstrip(" ")))
        for quote, space, apostrophe in product(('"', ""), ("", padding), ("", "'")):
            spelled, start = text.replace('"', quote + '"'), position + len(space + quote + apostrophe)
            form = space + quote + apostrophe + spelled + quote
            after = source[position + len(form) : position + len(form) + 1]
            if source.startswith(form, position) and after in ("", *"\t;,|\r\n"):
                yield Value(text, start, start + len(spelled), '""' if quote else None)
                if after in "\r\n":  # the reader pads a short row
                    return
                position += len(form) + 1
                break
        else:
            raise UserError(
                f"{row.where} cannot be rewritten faithfully. Save the table as CSV, with its texts quoted."
            )
