"""A review's sheet as an Excel workbook."""

import io
import warnings
from collections.abc import Sequence
from typing import Any, BinaryIO

from finetune.data.cells import as_string
from finetune.data.io import open_bytes
from finetune.data.origins import SUGGESTION
from finetune.labelling.review.answers import FORMS
from finetune.labelling.review.doubts import Doubt
from finetune.labelling.review.returns import shown
from finetune.labelling.review.spreadsheet import CHECKED, sheet_rows
from finetune.reading import TaskName

_LABELS = "finetune_labels"  # a hidden sheet
_WIDTHS = {"text": 70, "pair": 70, "spans": 70, "label": 32, "labels": 40, "note": 20}


def write_workbook(doubts: Sequence[Doubt], task: TaskName, labels: Sequence[str], file: BinaryIO) -> None:
    from openpyxl import Workbook
    from openpyxl.styles import Alignment, Font

    rows = sheet_rows(doubts, task)
    book: Any = Workbook()
    sheet, listed = book.worksheets[0], book.create_sheet(_LABELS)
    _fill(sheet, [list(rows[0]), *(list(row.values()) for row in rows)])
    _fill(listed, [[shown(label)] for label in labels])
    sheet.title, sheet.freeze_panes, sheet.auto_filter.ref = "Review", "A2", sheet.dimensions
    listed.sheet_state = "hidden"
    for name, (head, *cells) in zip(rows[0], sheet.columns, strict=True):
        head.font = Font(bold=True)
        sheet.column_dimensions[head.column_letter].width = _WIDTHS.get(name, 13)
        sheet.column_dimensions[head.column_letter].hidden = name == SUGGESTION
        alignment = Alignment(wrap_text=name != SUGGESTION, vertical="top")
        for cell in cells:
            cell.alignment = alignment
        if name == FORMS[task].column:
            _guide(sheet, head, task, labels)
    book.save(file)


def _fill(sheet: Any, rows: list[list[Any]]) -> None:
    """Every cell but a number's is text, now and once it is edited: never a formula, a date or a number."""
    for number, row in enumerate(rows, 1):
        for column, value in enumerate(row, 1):
            cell = sheet.cell(number, column, value if value != "" else None)
            if not isinstance(value, float):
                cell.number_format = "@"
            if value and isinstance(value, str):
                cell.data_type = "s"


def _guide(sheet: Any, head: Any, task: TaskName, labels: Sequence[str]) -> None:
    """Instructions on the column of answers, and for classes a list to choose from."""
    from openpyxl.comments import Comment
    from openpyxl.worksheet.datavalidation import DataValidation

    advice = f"{FORMS[task].advice} Put an x under {CHECKED} in each row that you have read."
    head.comment = Comment(shown("\n".join([advice, "", *labels])), "finetune", height=400, width=400)
    rule = DataValidation(prompt=advice, showInputMessage=True, allow_blank=True)
    if task == "classification" and labels:
        rule.type, rule.formula1 = "list", f"{_LABELS}!$A$1:$A${len(labels)}"
    rule.add(f"{head.column_letter}2:{head.column_letter}{sheet.max_row}")
    sheet.add_data_validation(rule)


def offered_labels(source: str) -> list[str]:
    """The labels that went out with a workbook."""
    from openpyxl import load_workbook

    with open_bytes(source) as stream, warnings.catch_warnings(action="ignore"):
        book = load_workbook(io.BytesIO(stream.read()), read_only=True)
        return [as_string(row[0]) for row in book[_LABELS].values if row and row[0]] if _LABELS in book else []
