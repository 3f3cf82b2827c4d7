"""Excel workbooks. One that holds anything but cells is refused, since that may hold a copy of them."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any, BinaryIO

from finetune.data.cells import as_string
from finetune.data.rows import Context
from finetune.errors import UserError
from finetune.redaction.detect import Redactor
from finetune.redaction.formats import named
from finetune.redaction.records import Cell, Record, Value, replaced
from finetune.workflows.redaction.echoes import Names

_PLAIN_PARTS = (
    r".*/|.*\.rels|\[Content_Types\]\.xml|docProps/.*|docMetadata/.*|customXml/.*"
    r"|xl/((workbook|styles|sharedStrings|calcChain)\.xml|(worksheets|theme|tables|printerSettings|persons)/[^/]*)"
)
_REMEDY = "Save its sheet as CSV, and redact that."


def redact_workbook(content: bytes, name: str, redactor: Redactor, context: Context, output: BinaryIO) -> None:
    from openpyxl.packaging.core import DocumentProperties
    from openpyxl.packaging.custom import CustomPropertyList

    book = _opened(content, name)
    hidden = [found for sheet in book.worksheets for found in _redact_sheet(sheet, name, redactor, context)]
    if any(Names(hidden).find("\n".join(_beside_cells(book)))):
        raise UserError(f"{name} repeats redacted text in a sheet's name, a heading, a filter or a link. {_REMEDY}")
    book.properties, book.custom_doc_props = DocumentProperties(creator=None), CustomPropertyList()  # its authors
    book.save(output)


def _opened(content: bytes, name: str) -> Any:
    from openpyxl import load_workbook

    try:
        parts = zipfile.ZipFile(io.BytesIO(content)).namelist()
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions
            book = load_workbook(io.BytesIO(content), rich_text=True)
    except Exception:  # of every type, and some quote a cell
        raise UserError(f"{name} is no Excel workbook, or a damaged one. Save it as text, CSV or .xlsx.") from None
    if not all(re.fullmatch(_PLAIN_PARTS, part) for part in parts):
        raise UserError(f"{name} holds more than cells: comments, charts, pictures, pivot tables or macros. {_REMEDY}")
    return book


def _redact_sheet(sheet: Any, name: str, redactor: Redactor, context: Context) -> Iterator[tuple[str, str]]:
    """Gives what it hides."""
    rows = [row for row in sheet.iter_rows() if any(cell.value is not None for cell in row)]
    texts = (list(map(_text, row)) for row in rows)
    records = (Record("".join(row), [Cell(None, [Value(text)]) for text in row]) for row in texts)
    table = named(records, redactor, context, is_alone=len(sheet.parent.worksheets) == 1)
    for row, (record, hidden) in zip(rows, redactor.hide(table, is_sheet=True), strict=True):
        is_partly_read = any(cell.column in redactor.others for cell in record.cells)  # a formula may copy the rest
        for own, cell, spans in zip(row, record.cells, hidden, strict=False):  # the header has no cells
            if own.data_type == "f" and (spans or (is_partly_read and cell.column in redactor.redacted)):
                raise UserError(f"{name}, cell {own.coordinate}: a formula cannot be redacted. {_REMEDY}")
            if spans:
                yield from ((cell.text[span.start : span.end], span.label) for span in spans)
                own.value, own.hyperlink = replaced(cell.text, spans), None
                own.data_type = "s"  # even if it starts with =


def _text(cell: Any) -> str:
    if cell.data_type == "f":  # only its strings are text
        return " ".join(re.findall(r'"([^"]*)"', str(getattr(cell.value, "text", cell.value))))
    return (
        str(cell.value) if isinstance(cell.value, list) else as_string(cell.value)
    )  # a list of runs, each in its font


def _beside_cells(book: Any) -> Iterator[str]:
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
