"""An Excel workbook to its redacted copy, which is searched part by part before it is handed over."""

import io
import math
import re
import warnings
import zipfile
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from typing import Any, BinaryIO
from xml.etree import ElementTree

from finetune.data.columns import as_string
from finetune.data.types import ReadContext, Span
from finetune.errors import UserError
from finetune.redaction import formulas, package
from finetune.redaction.detect import Redactor
from finetune.redaction.formats import HEAD_ROWS, Header
from finetune.redaction.package import String
from finetune.redaction.records import (
    TEXT_KINDS,
    Cell,
    Hidden,
    Record,
    Treatment,
    Value,
    placeholder_name,
    rewrite_record,
)
from finetune.redaction.word_rows import join_words

_MEMBERS = (  # each is either read, or left out of the copy
    r".*/|.*\.rels|\[Content_Types\]\.xml|docProps/.*|docMetadata/.*|customXml/.*|\[trash\]/.*"
    r"|xl/(metadata(\.xml)?|webextensions/.*|featurePropertyBag/.*|namedSheetViews/.*)"
    r"|xl/((workbook|styles|sharedStrings|calcChain)\.xml|(worksheets|theme|tables|printerSettings|persons)/[^/]*)"
)
_MAX_UNPACKED_BYTES = 500_000_000
_MAX_RANGE_CELLS = 1_000_000  # openpyxl makes an object of each cell that is merged or linked
_USE_CSV = "Save its sheet as CSV, and redact that."
_SEPARATOR = "\0"  # after each text in a row's source; XML cannot hold it

Row = dict[int, Any]  # openpyxl's filled cells, by position


def redact_workbook(content: bytes, name: str, redactor: Redactor, context: ReadContext, output: BinaryIO) -> None:
    from openpyxl import Workbook

    book = _open(content, name)
    stock = set(package.outer_strings(_saved(Workbook(), name)))  # what every workbook holds, such as Calibri
    outer = [string for string in package.outer_strings(_without_cells(book, name)) if string not in stock]
    read = [string for string in outer if _is_read(string)]
    rows = {sheet: _rows(sheet) for sheet in book.worksheets}
    records = chain.from_iterable(join_words(_records(sheet, own, redactor, context)) for sheet, own in rows.items())
    hidden = redactor.hide(chain(records, (string.record() for string in read)))

    kept: set[object] = set(stock)  # cells and strings that the last search passes over
    renames, columns = formulas.Renames(), {}
    for sheet, own in rows.items():
        titles = {place: (column, sheet.cell(*place).value) for place, column in _table_columns(sheet).items()}
        pending = deque(cell for row in own for cell in row.values())
        while pending:
            record, spans = next(hidden)
            cells = [pending.popleft() for _ in range(record.source.count(_SEPARATOR) // 2)]
            kept.update(_rewrite_cells(cells, record, spans, name))
        for place, (column, old) in titles.items():  # a table repeats its header
            if (title := sheet.cell(*place)).value != old:
                columns[String("column", column)] = renames.columns[column.lower()] = str(title.value)
            elif (sheet, title.coordinate) in kept:
                kept.add(String("column", column))
    changes = columns | _changes(read, hidden, renames, book.sheetnames, name)
    for cell in (cell for own in rows.values() for row in own for cell in row.values() if cell.data_type == "f"):
        _set_text(cell, renames.apply(_text(cell)))

    def change(string: String) -> str:
        text = changes.get(string, string.text)
        return renames.apply(text) if string.role == "formula" else text

    package.rewrite_package(_saved(book, name), change, output)
    _require_no_mention(output, book, kept, redactor, name)


def _open(content: bytes, name: str) -> Any:
    """Without its authors, and without the names that only macros and galleries use."""
    from openpyxl import load_workbook
    from openpyxl.packaging.core import DocumentProperties
    from openpyxl.packaging.custom import CustomPropertyList

    try:
        _require_readable(zipfile.ZipFile(io.BytesIO(content)), name)
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions
            book: Any = load_workbook(io.BytesIO(content), rich_text=True, keep_links=False)
        if book.loaded_theme:
            theme = ElementTree.fromstring(book.loaded_theme)
            for element in theme.iter():
                element.text = element.tail = None
                if "name" in element.attrib:
                    element.set("name", "Office Theme" if element is theme else "Office")
            book.loaded_theme = ElementTree.tostring(theme)
    except UserError:
        raise
    except Exception:  # of every type, and some quote a cell
        raise _damaged(name) from None
    book.properties, book.custom_doc_props = DocumentProperties(creator=None), CustomPropertyList()
    for sheet in book.worksheets:
        book.code_name = sheet.sheet_properties.codeName = None
    return book


def _require_readable(archive: zipfile.ZipFile, name: str) -> None:
    from openpyxl.worksheet.cell_range import CellRange

    if "xl/workbook.xml" not in archive.namelist():
        raise _damaged(name)
    if sum(part.file_size for part in archive.infolist()) > _MAX_UNPACKED_BYTES:
        raise UserError(f"{name} unpacks to more than {_MAX_UNPACKED_BYTES // 10**6} MB. {_USE_CSV}")
    for part in archive.namelist():
        # Google Sheets gives every sheet an empty drawing.
        is_blank = re.fullmatch(r"xl/drawings/\w+\.xml", part) and not len(ElementTree.fromstring(archive.read(part)))
        if not is_blank and not re.fullmatch(_MEMBERS, part):
            raise UserError(
                f"{name} holds more than cells: comments, charts, pictures, pivot tables or macros. {_USE_CSV}"
            )
        if part.startswith("xl/worksheets/"):
            ranges = re.findall(rb'(?:mergeCell|hyperlink)\s[^<>]*?\bref="(\w+:\w+)"', archive.read(part))
            if sum(math.prod(CellRange(own.decode()).size.values()) for own in ranges) > _MAX_RANGE_CELLS:
                raise UserError(f"{name} merges or links more than {_MAX_RANGE_CELLS:,} cells. {_USE_CSV}")


def _damaged(name: str) -> UserError:
    return UserError(f"{name} is no Excel workbook, or a damaged one. Save it as text, CSV or .xlsx.")


def _saved(book: Any, name: str) -> bytes:
    file = io.BytesIO()
    try:
        book.save(file)
    except TypeError, ValueError, LookupError, AttributeError:  # some quote a cell
        raise _damaged(name) from None
    return file.getvalue()


def _without_cells(book: Any, name: str) -> bytes:
    cells = {sheet: sheet._cells for sheet in book.worksheets}
    for sheet in cells:
        sheet._cells = {}
    saved = _saved(book, name)
    for sheet, own in cells.items():
        sheet._cells = own
    return saved


def _is_read(string: String) -> bool:
    """A font or a setting that the model took for a name would cost the user the workbook."""
    return " " in string.text if string.role == "unknown" else string.role not in ("font", "column")


def _rows(sheet: Any) -> list[Row]:
    """`iter_rows` would make every cell up to the last one that has a format."""
    rows: dict[int, Row] = defaultdict(dict)
    for (row, column), cell in sorted(sheet._cells.items()):
        if cell.value is not None or cell.hyperlink:
            rows[row][column - 1] = cell
    return list(rows.values())


def _table_columns(sheet: Any) -> dict[tuple[int, int], str]:
    """Their names, by the row and the column of the cell that shows each."""
    from openpyxl.worksheet.cell_range import CellRange

    tables = [(CellRange(table.ref), table.tableColumns) for table in sheet.tables.values() if table.headerRowCount]
    return {(area.min_row, area.min_col + n): column.name for area, own in tables for n, column in enumerate(own)}


def _records(sheet: Any, rows: Sequence[Row], redactor: Redactor, context: ReadContext) -> Iterator[Record]:
    """A row's source has two texts for each cell: its own, and its link's."""
    width, titles = max(map(max, rows), default=-1) + 1, _table_columns(sheet)
    head = [[_text(row[position]) if position in row else "" for position in range(width)] for row in rows[:HEAD_ROWS]]
    header = Header(head, redactor, context, is_alone=len(sheet.parent.worksheets) == 1)
    for row in rows:
        texts = {position: _text(own) for position, own in row.items()}
        columns, kind = header.columns(texts)
        parts, cells, start = [], [], 0
        for column, own, text in zip(columns, row.values(), texts.values(), strict=True):
            value = Value(text, start, start + len(text), is_number=own.data_type == "n")
            values = (formulas.strings_of(text, start) or [Value("", start)]) if own.data_type == "f" else [value]
            cells.append(Cell(column, values, "key" if (own.row, own.column) in titles else kind))
            link, start = "\t".join(_link_texts(own)), value.end + 1
            if link:
                cells.append(Cell(column, [Value(link, start, start + len(link))]))
            parts += [text, link]
            start += len(link) + 1
        yield Record(_SEPARATOR.join(parts) + _SEPARATOR, cells)


def _rewrite_cells(cells: Sequence[Any], record: Record, hidden: list[list[Span]], name: str) -> Iterator[object]:
    """Gives what it keeps on purpose."""
    old, new = (iter(text.split(_SEPARATOR)[:-1]) for text in (record.source, rewrite_record(record, hidden)))
    treatments = _treatments(record)
    is_partly_read = any(cell.treatment == "search" and cell.kind in TEXT_KINDS for cell in record.cells)
    for number, (own, text, link, new_text, new_link) in enumerate(zip(cells, old, old, new, new, strict=True)):
        if own.data_type == "f" and is_partly_read and "read" in treatments[2 * number]:
            raise UserError(
                f"{name}, cell {own.coordinate}: a formula may copy a column that is not read. Leave out --column."
            )
        if "keep" in treatments[2 * number] and own.data_type != "n":
            yield own.parent, own.coordinate
        if "keep" in treatments[2 * number + 1]:
            yield from (String(role, text) for role in ("unknown", "formula") for text in _link_texts(own))
        if (new_text, new_link) != (text, link):
            own.hyperlink = None
        if new_text != text:
            _set_text(own, new_text)


def _treatments(record: Record) -> dict[int, set[Treatment]]:
    """Of the cells in each text of a row's source; a spelled-out list has several."""
    ends = [match.start() for match in re.finditer(_SEPARATOR, record.source)]
    treatments: dict[int, set[Treatment]] = defaultdict(set)
    for cell in record.cells:
        for value in cell.values:
            treatments[bisect_left(ends, value.start)].add(cell.treatment)
    return treatments


def _text(cell: Any) -> str:
    if cell.data_type == "f":
        return cell.value if isinstance(cell.value, str) else getattr(cell.value, "text", None) or ""
    if isinstance(cell.value, list):  # of runs, each in its font
        return str(cell.value)
    return "" if cell.data_type == "b" else as_string(cell.value)


def _set_text(cell: Any, text: str) -> None:
    if cell.data_type == "f" and not isinstance(cell.value, str):  # an array's
        cell.value.text = text
    else:
        data_type, cell.value = "f" if cell.data_type == "f" else "s", text
        cell.data_type = data_type  # a text stays one, even if it starts with =


def _link_texts(cell: Any) -> list[str]:
    link = cell.hyperlink
    return [text for text in (link.target, link.location, link.display, link.tooltip) if text] if link else []


def _changes(
    strings: Sequence[String], hidden: Iterator[Hidden], renames: formulas.Renames, sheets: list[str], name: str
) -> dict[String, str]:
    changes = {}
    for string, (record, spans) in zip(strings, hidden, strict=True):
        if any(spans):
            text = rewrite_record(record, spans)
            if string.role == "unknown":
                raise _unwritable(name)
            if string.role == "sheet":
                text = renames.add_sheet(string.text, text, sheets)
            changes[string] = renames.add_range(string.text, text) if string.role == "range" else text
    return changes


def _require_no_mention(copy: BinaryIO, book: Any, kept: Collection[object], redactor: Redactor, name: str) -> None:
    sheets = {sheet.path.lstrip("/"): sheet for sheet in book.worksheets}
    types = "|".join(re.escape(placeholder_name(label)) for label in redactor.finder.model.labels)
    placeholder = re.compile(rf"(?<=[\[(_])(?:{types})(?:_\d+)?(?![^\W_])")
    try:
        for part, cell, string in package.all_strings(copy):
            if string in kept or (sheets.get(part), cell) in kept:
                continue
            for text in (placeholder.sub("|", text) for text in package.searched_texts(string)):
                hits = [text[start:end] for start, end, _ in redactor.mentions.find(text)]
                if any(string.role != "font" or " " in hit for hit in hits):  # Georgia is a font too
                    raise _unwritable(f"{name}, cell {cell}," if cell else f"{name}, in its part {part},")
    except ElementTree.ParseError:
        raise _damaged(name) from None


def _unwritable(where: str) -> UserError:
    return UserError(f"{where} holds text to redact in a place that cannot be rewritten. {_USE_CSV}")
