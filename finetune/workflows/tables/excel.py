"""A workbook in which text stays text, and nothing is cut."""

import datetime
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any, BinaryIO

from finetune.data.write import spelled
from finetune.errors import UserError

MAX_ROWS, MAX_COLUMNS, MAX_CELL_LENGTH = 1_048_576, 16_384, 32_767  # Excel's; a length counts UTF-16 units
OTHER_FORMATS = "Give --out a .csv, .parquet or .jsonl file."
_MAX_DIGITS = 15  # Excel rounds a longer number, such as an id
_ESCAPED = r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}(?:_|[\x00-\x08\x0b-\x1f\ufffe\uffff]))"


def sheet_value(value: Any, column: str, where: str) -> Any:
    """A number or a date that Excel can hold stays one. All else is text."""
    if value is None or isinstance(value, bool | float | datetime.timedelta):
        return value
    if isinstance(value, int | Decimal):
        return value if len(Decimal(value).as_tuple().digits) <= _MAX_DIGITS else str(value)
    if isinstance(value, datetime.date | datetime.time):
        return str(value) if getattr(value, "tzinfo", None) or getattr(value, "year", 1900) < 1900 else value
    text = re.sub(_ESCAPED, lambda match: f"_x{ord(match[0]):04X}_", spelled(value))
    if len(text.encode("utf-16-le", "replace")) > 2 * MAX_CELL_LENGTH:
        raise UserError(
            f"{where}: column {column} is longer than the {MAX_CELL_LENGTH:,} characters of a cell in Excel."
            f" {OTHER_FORMATS}"
        )
    return text or None


def write_workbook(titles: Sequence[str], rows: Iterable[tuple[str, Sequence[Any]]], output: BinaryIO) -> None:
    """Each row comes with its place in the input."""
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    if len(titles) > MAX_COLUMNS:
        raise UserError(f"Excel holds at most {MAX_COLUMNS:,} columns. {OTHER_FORMATS}")
    book = Workbook(write_only=True)
    sheet: Any = book.create_sheet("Predictions")
    sheet.freeze_panes = "A2"

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = WriteOnlyCell(sheet, value)
        text.data_type, text.number_format = "s", "@"  # never a formula, now or once it is edited
        return text

    try:
        sheet.append([cell(sheet_value(title, title, "The header")) for title in titles])
        for where, values in rows:
            sheet.append([cell(sheet_value(value, title, where)) for title, value in zip(titles, values, strict=True)])
    except BaseException:
        sheet.close()
        sheet._writer.cleanup()  # openpyxl's temporary file holds the user's text
        raise
    book.save(output)
