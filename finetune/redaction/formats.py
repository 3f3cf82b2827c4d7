"""Plain text, tables, JSON and workbooks as records, changed where they stand."""

import io
import json
import re
import warnings
import zipfile
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice, pairwise, product
from typing import Any, BinaryIO

from finetune.console import log
from finetune.data.columns import LABELS, OTHER_COLUMN_WORDS, TEXTS, WORDS, as_string, plain_name
from finetune.data.formats import delimited
from finetune.data.formats.jsonl import is_json_document
from finetune.data.formats.tables import column_titles, find_header, known_names
from finetune.data.io import MAX_JSON_FILE_CHARACTERS, TextFile, join_lines
from finetune.data.types import ReadContext, Row, default_column_names, place
from finetune.errors import UserError
from finetune.redaction.detect import MentionMatcher, Redactor
from finetune.redaction.records import Cell, Record, Value, with_placeholders

BLOCK_CHARACTERS = 100_000
_MAX_WRAP_WIDTH = 120
_TEXT_BREAKS = (  # where to cut a block, the best first
    r"\n[^\S\n]*\n",
    r"[.!?]\r?\n",
    r"\n",
    r"(?<=\w{4})[.!?]\s|[。！？]",
    r"(?<=[a-z,;])\s+(?=[a-z])",
    r"\s",
    r"\W",
)
_HEAD_ROWS, _MAX_TITLE_ROWS, _MAX_TITLE_WORDS = 200, 10, 4
_JSON_TOKEN = r'"(?:[^"\\]++|\\.)*+"(?P<key>\s*+:)?|[\[\]{}]|[^\s,\[\]{}]+'
_JSON_ESCAPE = r"(?i)\\ud[89ab]..\\ud[c-f]..|\\u....|\\."

_WORKBOOK_MEMBERS = (
    r".*/|.*\.rels|\[Content_Types\]\.xml|docProps/.*|docMetadata/.*|customXml/.*"
    r"|xl/((workbook|styles|sharedStrings|calcChain)\.xml|(worksheets|theme|tables|printerSettings|persons)/[^/]*)"
)
_USE_CSV = "Save its sheet as CSV, and redact that."


def plain_records(pieces: Iterable[str]) -> Iterator[Record]:
    held, size = [], 0
    for piece in pieces:
        held.append(piece)
        size += len(piece)
        if size >= BLOCK_CHARACTERS:
            text = "".join(held)
            cut = _last_break(text)
            yield _plain_record(text[:cut])
            held, size = [text[cut:]], len(text) - cut
    yield _plain_record("".join(held))


def _last_break(text: str) -> int:
    """Late in the text, where a name is least likely to be cut in two."""
    breaks = ([match.end() for match in re.compile(cut).finditer(text, len(text) // 2)] for cut in _TEXT_BREAKS)
    return next((ends[-1] for ends in breaks if ends), len(text))


def _plain_record(block: str) -> Record:
    return Record(block, [Cell(None, [Value(block[start:end], start, end)]) for start, end in _text_bounds(block)])


def _text_bounds(block: str) -> Iterator[tuple[int, int]]:
    """A line is a text, as it is for `predict`, but lines that were wrapped to a width are read together."""
    for paragraph in re.finditer(r"\S[^\r\n]*(?:(?:\r\n|[\r\n])[^\S\r\n]*\S[^\r\n]*)*", block):
        lines = list(re.compile(r"[^\r\n]+").finditer(block, *paragraph.span()))
        width, start = max(len(line[0]) for line in lines), paragraph.start()
        for line, following in pairwise(lines):
            is_full = len(line[0]) + 1 + len(following[0].split(maxsplit=1)[0]) > 0.9 * width
            if not (is_full and width <= _MAX_WRAP_WIDTH) or line[0].rstrip()[-1] in ".!?":
                yield start, line.end()
                start = following.start()
        yield start, paragraph.end()


def with_columns(
    records: Iterator[Record], redactor: Redactor, context: ReadContext, *, is_alone: bool
) -> Iterator[Record]:
    """Give a grid's cells their columns. The header is left as it is, and a title above it is plain text."""
    head = list(islice(records, _HEAD_ROWS))
    width = max((len(record.cells) for record in head), default=0)
    grid = [[cell.text for cell in record.cells] + [""] * (width - len(record.cells)) for record in head]
    position = _header_row(grid, [*redactor.columns, *redactor.kept, redactor.default_column or "text"], context)
    if position is not None and context.config.header is None and _could_be_data(grid[position:], redactor):
        log("The row that could be the header looks like data, so it is redacted too. --header keeps it as it is.")
        position = None
    header = [] if position is None else grid[position]
    titles = column_titles(header) if header else default_column_names(width)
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


def _header_row(grid: Sequence[list[str]], wanted: Sequence[str], context: ReadContext) -> int | None:
    """A row of data that passed for the header would stay unredacted, so a header needs a name that is known."""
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
    return found if found is not None and (context.config.header or known_names(grid[found], context)) else None


def _could_be_data(grid: Sequence[list[str]], redactor: Redactor) -> bool:
    """Whether the first row may hold a column's usual name by chance, as a row of the class "text" does."""
    first, *below = grid
    given = {plain_name(name) for name in (*redactor.columns, *redactor.kept) if not name.isdecimal()}
    if not given.isdisjoint(map(plain_name, first)):
        return False
    cells = {index: cell.strip() for index, cell in enumerate(first) if cell.strip()}
    others = [row for row in below if sorted(row) != sorted(first)]
    if any(cell == row[index].strip() for index, cell in cells.items() for row in others):
        return True
    odd = [cell for cell in cells.values() if not _is_plainly_a_title(cell)]
    if any(len(cell.split()) > _MAX_TITLE_WORDS or re.fullmatch(r"[\W\d]*\d", cell) for cell in odd):
        return True
    return bool(odd) and any(found.names for found in redactor.finder.find(odd))


def _is_plainly_a_title(cell: str) -> bool:
    known = {*TEXTS, *WORDS, *LABELS, *OTHER_COLUMN_WORDS}
    return bool(re.fullmatch(r"[a-z_][a-z0-9_]*", cell)) or known.issuperset(plain_name(cell).split("_"))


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
        yield Record(source, [Cell(None, [value]) for value in _locate_cells(row, source, len(before))])
    if unwritten:  # a file with no cell in it
        yield Record("".join(unwritten), [])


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
            raise UserError(
                f"{row.where} cannot be rewritten faithfully. Save the table as CSV, with its texts quoted."
            )


def json_records(file: TextFile, columns: Collection[str]) -> Iterator[Record]:
    if not is_json_document(file.head, ".json"):
        for number, line in enumerate(file.lines, 1):
            _parse_json(line.lstrip("\ufeff"), file.name, number)
            yield from _json_rows(line, 0)
    else:
        source = join_lines(file.lines, file.name, MAX_JSON_FILE_CHARACTERS, "Save it as JSON lines.")
        yield from _json_rows(source, _row_depth(_parse_json(source, file.name, 1), columns))


def _parse_json(source: str, file: str, line: int) -> Any:
    try:
        return json.loads(source, strict=False) if source.strip() else None
    except json.JSONDecodeError as error:
        line += source.rstrip().count("\n", 0, error.pos)
        raise UserError(f"{place(file, line)} is not valid JSON: {error.msg}. Correct it.") from None
    except (RecursionError, ValueError):
        raise UserError(f"{place(file, line)} nests too deeply, or holds too long a number. Correct it.") from None


def _row_depth(document: Any, columns: Collection[str]) -> int:
    """How many brackets lie around each row: [row], {"id": row} or {"data": [row]}."""
    if not isinstance(document, dict):
        return 1 if isinstance(document, list) else 0
    known = {*TEXTS, *WORDS, *(plain_name(name.split(".")[0]) for name in columns)}
    rows = [item for item in document.values() if isinstance(item, list) and item and isinstance(item[0], dict)]
    if any(plain_name(key) in known for key in document):
        return 0
    if len(rows) == 1:
        return 2
    return 1 if all(isinstance(item, dict) for item in document.values()) else 0


def _json_rows(source: str, depth: int) -> Iterator[Record]:
    """`source` is valid JSON."""
    keys: list[str | None] = []  # for each open bracket, the key that is being read; None in a list
    cells: list[Cell] = []
    start, follows_item = 0, False
    for token in re.compile(_JSON_TOKEN, re.DOTALL).finditer(source, int(source.startswith("\ufeff"))):
        spelled = token[0]
        if spelled in ("[", "{"):
            keys.append(None)
        elif spelled in ("]", "}"):
            keys.pop()
        elif token["key"]:
            key = _json_value(source[token.start() : token.start("key")], token.start() - start)
            keys[-1] = key.text
            if key.text and not key.text.islower():  # one in lower case is a field's name, whatever a text holds
                cells.append(Cell(None, [key], is_key=True))
        else:
            value = _json_value(spelled, token.start() - start)
            if follows_item and keys[-1] is None:
                cells[-1].values.append(value)
            else:
                path = [key for key in keys[depth:] if key and not key.isdecimal()] if len(keys) >= depth else keys
                cells.append(Cell(".".join(filter(None, path)) or "text", [value]))
        follows_item = spelled not in "[]{}" and not token["key"]
        if len(keys) == depth > 0 and spelled not in "[{" and not token["key"]:
            yield Record(source[start : token.end()], list(chain.from_iterable(map(_split_list, cells))))
            start, cells, follows_item = token.end(), [], False
    yield Record(source[start:], list(chain.from_iterable(map(_split_list, cells))))


def _json_value(spelled: str, start: int) -> Value:
    if spelled[0] == '"':
        return Value(json.loads(spelled, strict=False), start + 1, start + len(spelled) - 1, _JSON_ESCAPE)
    return Value(spelled if spelled[-1].isdigit() else "", start, start + len(spelled), is_number=True)


def _split_list(cell: Cell) -> list[Cell]:
    """A list of words is one text. Any other list holds several."""
    are_words = plain_name((cell.column or "").rpartition(".")[2]) in WORDS
    if are_words or not any(" " in value.text or value.is_number for value in cell.values):
        return [cell]
    return [cell._replace(values=[value]) for value in cell.values]


def redact_workbook(content: bytes, name: str, redactor: Redactor, context: ReadContext, output: BinaryIO) -> None:
    from openpyxl.packaging.core import DocumentProperties
    from openpyxl.packaging.custom import CustomPropertyList

    book = _open_workbook(content, name)
    hidden = [found for sheet in book.worksheets for found in _redact_sheet(sheet, name, redactor, context)]
    if any(MentionMatcher(hidden).find("\n".join(_texts_outside_cells(book)))):
        raise UserError(f"{name} repeats redacted text in a sheet's name, a heading, a filter or a link. {_USE_CSV}")
    book.properties, book.custom_doc_props = DocumentProperties(creator=None), CustomPropertyList()  # its authors
    book.save(output)


def _open_workbook(content: bytes, name: str) -> Any:
    from openpyxl import load_workbook

    try:
        parts = zipfile.ZipFile(io.BytesIO(content)).namelist()
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions
            book = load_workbook(io.BytesIO(content), rich_text=True)
    except Exception:  # of every type, and some quote a cell
        raise UserError(f"{name} is no Excel workbook, or a damaged one. Save it as text, CSV or .xlsx.") from None
    if not all(re.fullmatch(_WORKBOOK_MEMBERS, part) for part in parts):
        raise UserError(f"{name} holds more than cells: comments, charts, pictures, pivot tables or macros. {_USE_CSV}")
    return book


def _redact_sheet(sheet: Any, name: str, redactor: Redactor, context: ReadContext) -> Iterator[tuple[str, str]]:
    """Gives what it hides."""
    rows = [row for row in sheet.iter_rows() if any(cell.value is not None for cell in row)]
    texts = (list(map(_cell_text, row)) for row in rows)
    records = (Record("".join(row), [Cell(None, [Value(text)]) for text in row]) for row in texts)
    table = with_columns(records, redactor, context, is_alone=len(sheet.parent.worksheets) == 1)
    for row, (record, hidden) in zip(rows, redactor.hide(table, is_sheet=True), strict=True):
        is_partly_read = any(cell.column in redactor.others for cell in record.cells)  # a formula may copy the rest
        for own, cell, spans in zip(row, record.cells, hidden, strict=False):  # the header has no cells
            if own.data_type == "f" and (spans or (is_partly_read and cell.column in redactor.redacted)):
                raise UserError(f"{name}, cell {own.coordinate}: a formula cannot be redacted. {_USE_CSV}")
            if spans:
                yield from ((cell.text[span.start : span.end], span.label) for span in spans)
                own.value, own.hyperlink = with_placeholders(cell.text, spans), None
                own.data_type = "s"  # even if it starts with =


def _cell_text(cell: Any) -> str:
    if cell.data_type == "f":  # only its strings are text
        return " ".join(re.findall(r'"([^"]*)"', str(getattr(cell.value, "text", cell.value))))
    if isinstance(cell.value, list):  # of runs, each in its font
        return str(cell.value)
    return as_string(cell.value)


def _texts_outside_cells(book: Any) -> Iterator[str]:
    yield from (f"{key} {defined.attr_text}" for key, defined in book.defined_names.items())
    for sheet in book.worksheets:
        yield sheet.title
        yield from (f"{key} {defined.attr_text}" for key, defined in sheet.defined_names.items())
        for heading in (getattr(sheet.HeaderFooter, key) for key in sheet.HeaderFooter.__elements__):
            yield from (part.text or "" for part in (heading.left, heading.center, heading.right))
        for rule in sheet.data_validations.dataValidation:
            yield f"{rule.formula1} {rule.prompt} {rule.error}"
        yield from (" ".join(rule.formula) for cells in sheet.conditional_formatting for rule in cells.rules)
        filters = [sheet.auto_filter, *(table.autoFilter for table in sheet.tables.values() if table.autoFilter)]
        for column in (column for own in filters for column in own.filterColumn):
            yield from column.filters.filter if column.filters else ()
            yield from (str(test.val) for test in (column.customFilters.customFilter if column.customFilters else ()))
        links = (cell.hyperlink for row in sheet.iter_rows() for cell in row if cell.hyperlink)
        yield from (f"{link.target} {link.display} {link.tooltip}" for link in links)
