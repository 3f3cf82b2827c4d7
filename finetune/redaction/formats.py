"""Plain text, tables and tagged words as records, changed where they stand."""

import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice, pairwise, product

import regex

from finetune.data.columns import plain_name
from finetune.data.formats import delimited
from finetune.data.formats.tables import column_titles, find_header
from finetune.data.io import TextFile
from finetune.data.types import ReadContext, Row, default_column_names
from finetune.errors import UserError
from finetune.redaction.columns import is_usual_name
from finetune.redaction.detect import Redactor
from finetune.redaction.prose import last_break
from finetune.redaction.records import Cell, Kind, Record, Value, plain_record

BLOCK_CHARACTERS = 100_000
HEAD_ROWS = 200
_MAX_TITLE_ROWS = 10
_MARKS = ("-DOCSTART-", "_", "SpaceAfter=No")
_INDEX = r"\d{1,3}([-.]\d{1,3})?"
_TAG = rf"{_INDEX}|[BIESLUMW][-_]\S+|[!-/:-`]+"  # the last is capitals and marks, as in PRP$
_CONLLU = (_INDEX, None, None, r"\S+", r"\S+", r"\S+", r"\S+", r"\S+", r"\S+", None)


def plain_records(pieces: Iterable[str]) -> Iterator[Record]:
    held, size = [], 0
    for piece in pieces:
        held.append(piece)
        size += len(piece)
        if size >= BLOCK_CHARACTERS:
            text = "".join(held)
            cut = last_break(text)
            yield plain_record(text[:cut])
            held, size = [text[cut:]], len(text) - cut
    yield plain_record("".join(held))


class Header:
    """Names a grid's columns, row by row."""

    def __init__(self, head: Sequence[list[str]], redactor: Redactor, context: ReadContext, *, is_alone: bool) -> None:
        self.width = max(map(len, head), default=0)
        grid = [row + [""] * (self.width - len(row)) for row in head]
        wanted = [*redactor.columns.chosen, *redactor.columns.kept, redactor.default_column or "text"]
        position = _header_row(grid, wanted, context)
        self._rows_above = position or 0
        self._names = [] if position is None else sorted(filter(None, grid[position]))
        self._titles = default_column_names(self.width) if position is None else column_titles(grid[position])
        redactor.columns.start_table(self._titles, is_alone=is_alone)

    def columns(self, texts: dict[int, str]) -> tuple[Sequence[str | None], Kind]:
        """The column of each cell of the next row, whose texts are given by position, and what kind they are."""
        self._rows_above -= 1
        if self._rows_above >= 0:  # a title
            return [None] * len(texts), "text"
        is_header = bool(self._names) and sorted(filter(None, texts.values())) == self._names
        if is_header:  # joined files may order their columns differently
            self._titles = column_titles([texts.get(position, "") for position in range(self.width)])
        columns = [self._titles[position] if position < self.width else None for position in texts]
        return columns, "header" if is_header else "text"


def with_columns(records: Iterator[Record], redactor: Redactor, context: ReadContext) -> Iterator[Record]:
    head = list(islice(records, HEAD_ROWS))
    header = Header([[cell.text for cell in record.cells] for record in head], redactor, context, is_alone=True)
    for record in chain(head, records):
        columns, kind = header.columns({position: cell.text for position, cell in enumerate(record.cells)})
        if kind == "text" and len(columns) != header.width:
            yield record  # a footer, or the rest of a text that broke over lines: its columns are unknown
        else:
            cells = [Cell(column, cell.values, kind) for column, cell in zip(columns, record.cells, strict=True)]
            yield Record(record.source, cells)


def _header_row(grid: Sequence[list[str]], wanted: Sequence[str], context: ReadContext) -> int | None:
    """The model reads a header too, so a row of data that passes for one is still redacted."""
    if context.config.header is False:
        return None
    keys = {plain_name(name) for name in wanted if not name.isdecimal()} - {""}
    for position, cells in enumerate(grid[:_MAX_TITLE_ROWS]):
        is_first = not any(sum(map(bool, above)) >= sum(map(bool, cells)) for above in grid[:position])
        known = [index for index, cell in enumerate(cells) if plain_name(cell) in keys]
        others = [row for row in grid[position:] if row != cells]
        # A class may be called "text", and then turns up again in its column.
        if is_first and any(all(row[index] != cells[index] for row in others) for index in known):
            return position
    found = find_header(grid, context) if grid else None
    return 0 if found is None and grid and any(map(is_usual_name, grid[0])) else found


def delimited_records(file: TextFile, context: ReadContext) -> Iterator[Record]:
    unwritten: deque[str] = deque()

    def lines() -> Iterator[str]:
        for line in file.lines:
            unwritten.append(line)
            yield line

    headless = ReadContext(replace(context.config, header=False, task="classification"), needs_labels=False)
    rows = delimited.read_delimited(file._replace(lines=lines()), headless)
    number = 1  # of the first unwritten line
    for row, following in pairwise(chain(rows, [None])):
        assert row
        before = "".join(unwritten.popleft() for _ in range(row.line - number))
        number = following.line if following else row.line + len(unwritten)
        source = before + "".join(unwritten.popleft() for _ in range(number - row.line))
        values = list(_locate_cells(row, source, len(before)))
        if re.search(r"\w", before + source[values[-1].end if values else 0 :]):  # no cell holds it, so none is read
            raise _unfaithful(row)
        yield Record(source, [Cell(None, [value]) for value in values])
    if unwritten:  # a file with no cell in it
        yield plain_record("".join(unwritten))


def _locate_cells(row: Row, source: str, position: int) -> Iterator[Value]:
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
            raise _unfaithful(row)


def _unfaithful(row: Row) -> UserError:
    return UserError(f"{row.where} cannot be rewritten faithfully. Save the table as CSV, with its texts quoted.")


def lists_names(file: TextFile) -> bool:
    """Whether most lines hold a name of two words. With a grade or a code after each, they pass for tagged words."""
    lines = [line for line in file.head if line.strip()]
    name = r"\b(\p{Lu})\p{Ll}++ ++(?!\1)\p{Lu}\p{Ll}"  # a lemma starts as its word does
    return 2 * sum("\t" not in line and bool(regex.search(name, line)) for line in lines) > len(lines)


def conll_records(file: TextFile, redactor: Redactor) -> Iterator[Record]:
    """A sentence is a record, and each of its columns is one cell."""
    lines = [line.strip() for line in file.head if line.strip() and not line.startswith(("#", "-DOCSTART-"))]
    cell = r"\S(?:[^\t\r\n]*\S)?" if 2 * sum("\t" in line for line in lines) > len(lines) else r"\S+"
    rows = [re.findall(cell, line) for line in lines] or [["word"]]
    [(width, _)] = Counter(map(len, rows)).most_common(1)
    tags = _tag_columns(list(zip(*(row for row in rows if len(row) == width), strict=True)))
    redactor.columns.start_table(default_column_names(width), is_alone=True)
    held, size = [], 0
    for line in file.lines:
        held.append(line)
        size += len(line)
        if not line.strip() or size >= BLOCK_CHARACTERS:
            yield _sentence("".join(held), cell, tags)
            held, size = [], 0
    yield _sentence("".join(held), cell, tags)


def _tag_columns(columns: Sequence[Sequence[str]]) -> list[str | None]:
    """For each column, the pattern of its tags; None where it holds words."""
    if len(columns) == len(_CONLLU) and all(re.fullmatch(_INDEX, cell) for cell in columns[0]):
        return list(_CONLLU)
    # Words in capitals look like parts of speech, so the first column that may hold words does.
    are_plain = [all(re.fullmatch(f"{_INDEX}|O|[BI]-.+", cell) for cell in column) for column in columns]
    words = are_plain.index(False) if False in are_plain else 0
    are_tags = [all(re.fullmatch(_TAG, cell) for cell in column) for column in columns]
    return [_TAG if own and position != words else None for position, own in enumerate(are_tags)]


def _sentence(source: str, cell: str, tags: Sequence[str | None]) -> Record:
    width, cells, word = len(tags), [], tags.index(None)
    columns: list[list[Value]] = [[] for _ in range(width)]
    for line in re.finditer(r"[^\r\n]+", source):
        bounds = [match.span() for match in re.compile(cell).finditer(source, *line.span())]
        if line[0].startswith("#") and (len(bounds) != width or " = " in line[0]):
            cells.append(Cell(None, [Value(line[0][1:], line.start() + 1, line.end())]))
            continue
        if (surplus := len(bounds) - width) > 0:  # a word that holds spaces
            bounds[word : word + surplus + 1] = [(bounds[word][0], bounds[word + surplus][1])]
        for column, (start, end) in zip(columns, bounds, strict=False):
            if source[start:end] not in _MARKS:
                column.append(Value(source[start:end], start, end))
    for title, column, tag in zip(default_column_names(width), columns, tags, strict=True):
        are_tags = tag is not None and all(re.fullmatch(tag, value.text) for value in column)
        cells.append(Cell(title, column, "tags" if are_tags else "text"))
    return Record(source, cells)
