"""CSV and TSV, quoted or not. A stray quote never swallows the rows after it."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from finetune.data.columns import TEXTS, as_number, plain_name
from finetune.data.formats.tables import Line, find_header, grid_rows, known_names
from finetune.data.io import MAX_COLUMNS, MAX_EXAMPLE_CHARACTERS, MAX_LINE_CHARACTERS, TextFile
from finetune.data.types import Notes, ReadContext, Row, place
from finetune.errors import UserError

# A spreadsheet runs a cell that starts so, unless an apostrophe comes first.
FORMULA = r"'*[=+\-@\t\r]"
_MAX_LINES_REREAD = 100
_RULE = r"(?=.*--)[ :|-]+"


class Dialect(NamedTuple):
    delimiter: str
    width: int
    agreement: float  # the share of rows that have that width
    padded: bool = False  # a space follows each delimiter
    quoted: bool = True


def is_delimited(file: TextFile, context: ReadContext) -> bool:
    """Prose has commas, and may have tabs. Under another name, a table needs a header or a column of labels."""
    if file.suffix in (".tsv", ".tab"):
        return True
    dialect = _find_dialect(file, context)
    if not 2 <= dialect.width <= MAX_COLUMNS or dialect.agreement < 0.8:
        return False
    rows, config = _loose_rows(file.head, dialect.delimiter), context.config
    position = find_header(rows, context)
    min_known = 2 if dialect.padded else 1  # prose, too, has a space after each comma
    if position is not None and known_names(rows[position], context) >= min_known:
        return True
    if config.names_a_column:
        return True
    body = rows if position is None else rows[1:]
    columns = [column for column in zip(*body, strict=False) if any(column)]
    has_classes = any(len(set(column)) <= len(rows) / 2 for column in columns)
    if context.needs_labels:
        return has_classes or dialect.delimiter == "\t"
    return dialect.delimiter == "\t" and (has_classes or any(None not in map(as_number, column) for column in columns))


def read_delimited(file: TextFile, context: ReadContext) -> Iterator[Row]:
    dialect = _find_dialect(file, context)
    context.formats[file.name] = "TSV" if dialect.delimiter == "\t" else "CSV"
    records = _records(file.lines, dialect, file.name, context.notes)
    if dialect.delimiter == "|":  # Markdown draws a rule under the header
        records = (record for record in records if not re.fullmatch(_RULE, "|".join(record[1])))
    return grid_rows(records, dialect.width, file.name, context)


def _loose_rows(head: list[str], delimiter: str) -> list[list[str]]:
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    rows: list[list[str]] = []
    with suppress(csv.Error):
        rows.extend(csv.reader(head, delimiter=delimiter, skipinitialspace=True))
    return [row for row in rows if "".join(row).strip()]


def _find_dialect(file: TextFile, context: ReadContext) -> Dialect:
    head = [line[:MAX_EXAMPLE_CHARACTERS] for line in file.head if line.strip()]
    single = Dialect("\0", 1, 1.0)
    if not head or plain_name(head[0]) in (("text", "sentence") if context.needs_labels else TEXTS):
        return single
    # A file with a tab or a semicolon on every line may have a comma on every line too, but not the reverse.
    dialect = max((_measure(head, delimiter) for delimiter in "\t;,|"), key=lambda dialect: dialect.agreement)
    if dialect.agreement < 0.5:
        return single
    delimiter = dialect.delimiter
    padded = delimiter != "\t" and all(f"{delimiter} " in line for line in head) and delimiter + '"' not in head[0]
    padded = padded and head[0].count(delimiter) == head[0].count(f"{delimiter} ")
    return dialect._replace(padded=padded, quoted=delimiter != "\t" or not _has_bare_quotes(head))


def _measure(head: list[str], delimiter: str) -> Dialect:
    """The better of two readings, since a stray quote hides the lines after it from the first."""
    readings = [list(map(len, _loose_rows(head, delimiter))), [line.count(delimiter) + 1 for line in head]]
    found = [Dialect(delimiter, 1, 0.0)]
    for widths in readings[: 2 if delimiter == "\t" or len(readings[0]) < len(head) else 1]:
        for width, count in Counter(width for width in widths if width > 1).most_common(1):
            found.append(Dialect(delimiter, width, count / len(widths)))
    return max(found, key=lambda dialect: dialect.agreement)


def _has_bare_quotes(head: list[str]) -> bool:
    """A writer that quotes cells doubles every quote within them."""
    cells = (cell for line in head for cell in line.rstrip("\r\n").split("\t"))
    return any('"' in cell.replace('""', "")[1:-1] for cell in cells if '""' not in cell)


def _records(source: Iterator[str], dialect: Dialect, file: str, notes: Notes) -> Iterator[Line]:
    given_back: deque[str] = deque()

    def next_line() -> str:
        return given_back.popleft() if given_back else next(source, "")

    number, doubted = 1, 0  # the last line that a failed quote ran to
    for line in iter(next_line, ""):
        taken = [line]
        cells = _quoted(taken, iter(next_line, ""), dialect) if dialect.quoted and '"' in line else None
        if cells is None:
            if min(doubted - number, len(taken)) > _MAX_LINES_REREAD:
                raise _unclosed(place(file, number))
            doubted = max(doubted, number + len(taken))
            given_back.extendleft(reversed(taken[1:]))
            taken, cells = [line], line.rstrip("\r\n").split(dialect.delimiter, MAX_COLUMNS)
            if dialect.padded:
                cells = [cell.lstrip(" ") for cell in cells]
            if dialect.quoted and '"' in line:
                if len(cells) != dialect.width:
                    raise _unclosed(place(file, number))
                notes.count("Rows with a stray quote, read as it stands", place(file, number))
        elif len(taken) > 1 and _are_whole_rows(taken, dialect) and _end_in_labels(taken, dialect):
            notes.count("Quoted texts whose lines each look like a row, read as one text", place(file, number))
        if "'" in line or len(taken) > 1:
            cells = [cell[1:] if cell[:1] == "'" and re.match(FORMULA, cell) else cell for cell in cells]
        yield number, cells
        number += len(taken)


def _quoted(taken: list[str], more: Iterable[str], dialect: Dialect) -> list[str] | None:
    """The record that starts on the line in `taken`, which gains the other lines read; None if it is not valid CSV."""

    def lines() -> Iterator[str]:
        yield taken[0]
        for line in more:
            taken.append(line)
            yield line

    try:
        cells = next(csv.reader(lines(), delimiter=dialect.delimiter, skipinitialspace=dialect.padded, strict=True))
    except csv.Error:
        return None
    # Two bare quotes can pass for one quoted cell. Tabs are rare in texts, so they tell where the rows really end.
    is_tabbed, is_long, is_misfit = dialect.delimiter == "\t", len(taken) > 1, len(cells) != dialect.width
    is_doubtful = (is_long or is_misfit) if is_tabbed else (is_long and is_misfit)
    return None if is_doubtful and _are_whole_rows(taken, dialect) else cells


def _end_in_labels(lines: list[str], dialect: Dialect) -> bool:
    return all(re.fullmatch(r"\w\S*\s*", line.rpartition(dialect.delimiter)[2]) for line in lines)


def _are_whole_rows(lines: list[str], dialect: Dialect) -> bool:
    return dialect.width > 1 and all(n.count(dialect.delimiter) + 1 == dialect.width for n in lines if n.strip())


def _unclosed(where: str) -> UserError:
    return UserError(f'{where}: a quoted cell does not end where it should. Close it, and write a " inside it as "".')
