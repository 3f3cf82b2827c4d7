"""A review as a spreadsheet, out and back."""

import io
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any, BinaryIO

from finetune.data.columns import as_flag, as_string
from finetune.data.io import open_bytes
from finetune.data.types import SUGGESTION, Corpus, Example, Notes, Row, excerpt
from finetune.data.write import WRITERS
from finetune.errors import UserError
from finetune.labelling.items import CERTAINTY, ID
from finetune.labelling.review.answers import CELL_FORMATS, ReviewItem, stable_text, unmark
from finetune.labelling.review.merge import Reply, ReviewResult, cell_text
from finetune.registry import TaskName

CHECKED = "checked"
MODEL_ANSWER = "model_answer"  # beside a label that was there already
_COLUMNS = (ID, "text", "pair", MODEL_ANSWER, CHECKED, SUGGESTION, CERTAINTY)
_YES = ("x", "×", "✓", "✔", "yes", "y", "ok", "done", "oui", "ja", "si", "sí", "vrai", "wahr")
_NO = ("no", "n", "non", "nein", "faux", "falsch", "skip", "?")
_LABELS = "finetune_labels"  # a hidden sheet
_WIDTHS = {"text": 70, "pair": 70, "spans": 70, "label": 32, "labels": 40, "note": 20, MODEL_ANSWER: 32}


def fits_in_cell(entry: ReviewItem, task: TaskName) -> bool:
    """Whether the item's answer reads back from a cell. A long text's spans do not, nor spans that cross."""
    if task != "ner":
        return True
    try:
        cell = cell_text(CELL_FORMATS[task].write(entry.suggestion))
        return unmark(cell, entry.suggestion.text) == (entry.suggestion.spans or ())
    except UserError:
        return False


def _sheet_rows(ranked: Sequence[ReviewItem], task: TaskName) -> list[dict[str, Any]]:
    form, rows = CELL_FORMATS[task], []
    has_pairs = any(entry.suggestion.pair is not None for entry in ranked)
    has_answers = any(entry.answer for entry in ranked)
    for item, suggestion, certainty, own in ranked:
        texts = {"text": cell_text(suggestion.text)} | ({"pair": cell_text(suggestion.pair or "")} if has_pairs else {})
        answer = cell_text(form.write(suggestion))
        beside = {MODEL_ANSWER: own and cell_text(form.write(own))} if has_answers else {}
        to_fill = {form.column: answer, **beside, CHECKED: None, "note": None}
        rows.append(texts | to_fill | {CERTAINTY: certainty and round(certainty, 3), ID: cell_text(item.key)})
        rows[-1][SUGGESTION] = answer
    return rows


def write_csv(ranked: Sequence[ReviewItem], task: TaskName, labels: Sequence[str], file: BinaryIO) -> None:
    examples = [Example(row.pop("text"), extra=row) for row in _sheet_rows(ranked, task)]
    # Without the mark at its start, Excel does not read UTF-8.
    file.write("".join(WRITERS["csv"].write(Corpus(examples, "classification"), "bio", Notes())).encode("utf-8-sig"))


def read_sheet(rows: Sequence[Row], labels: Sequence[str], all_checked: bool) -> ReviewResult:
    rows = [row._replace(cells={name.casefold(): as_string(cell) for name, cell in row.cells.items()}) for row in rows]
    columns = rows[0].cells
    task = next((task for task, form in CELL_FORMATS.items() if form.column in columns), None)
    if task is None or not (all_checked or SUGGESTION in columns):
        raise UserError(
            f"{rows[0].file} has no column {SUGGESTION if task else 'label, labels or spans'}, as a review's sheet has."
            " Put it back. If a person gave every label in the sheet, --all-checked needs only the ids and the labels."
        )
    form = CELL_FORMATS[task]
    offered = [*labels, *(name for row in rows for name in _suggested(row, task, labels))]
    replies = []
    for row in rows:
        cells = row.cells
        answer = partial(form.read, cells[form.column]) if _is_reviewed(row, form.column, all_checked) else None
        notes = {name: cell for name, cell in cells.items() if name not in (*_COLUMNS, form.column) and cell.strip()}
        text, pair = cells.get("text", ""), cells.get("pair", "")
        replies.append(Reply(row.where, cells.get(ID, "").strip(), text, pair, answer, notes))
    return ReviewResult(task, replies, offered)


def _suggested(row: Row, task: TaskName, known: Sequence[str]) -> list[str]:
    form, example = CELL_FORMATS[task], Example(row.cells.get("text", ""))
    try:
        answer = form.read(row.cells.get(SUGGESTION, ""), example, known)
    except UserError:
        return []
    return sorted(Example("", **{form.column: answer}).label_names)


def _is_reviewed(row: Row, column: str, all_checked: bool) -> bool:
    """A mark or a change shows that a person looked. An emptied cell does not: a whole column is easily cleared."""
    answer, tick = row.cells[column], row.cells.get(CHECKED, "").strip().casefold().removesuffix("\ufe0f")
    if not tick:
        is_changed = stable_text(answer) != stable_text(row.cells.get(SUGGESTION, ""))
        if not answer.strip():  # a class that is still missing stays open
            return all_checked and (is_changed or column != "label")
        return is_changed or all_checked
    if tick in _YES or tick in _NO:
        return tick in _YES
    if (is_ticked := as_flag(tick)) is None:
        raise UserError(f"{row.where}: column {CHECKED} holds {excerpt(tick)}. Write x, or no, or leave it empty.")
    return is_ticked


def write_workbook(ranked: Sequence[ReviewItem], task: TaskName, labels: Sequence[str], file: BinaryIO) -> None:
    from openpyxl import Workbook
    from openpyxl.styles import Alignment, Font

    rows = _sheet_rows(ranked, task)
    book: Any = Workbook()
    sheet, listed = book.worksheets[0], book.create_sheet(_LABELS)
    _fill(sheet, [list(rows[0]), *(list(row.values()) for row in rows)])
    _fill(listed, [[cell_text(label)] for label in labels])
    sheet.title, sheet.freeze_panes, sheet.auto_filter.ref = "Review", "A2", sheet.dimensions
    listed.sheet_state = "hidden"
    for name, (head, *cells) in zip(rows[0], sheet.columns, strict=True):
        head.font = Font(bold=True)
        sheet.column_dimensions[head.column_letter].width = _WIDTHS.get(name, 13)
        sheet.column_dimensions[head.column_letter].hidden = name == SUGGESTION
        alignment = Alignment(wrap_text=name != SUGGESTION, vertical="top")
        for cell in cells:
            cell.alignment = alignment
        if name == CELL_FORMATS[task].column:
            _add_instructions(sheet, head, task, labels)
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


def _add_instructions(sheet: Any, head: Any, task: TaskName, labels: Sequence[str]) -> None:
    """Instructions on the column of answers, and for classes a list to choose from."""
    from openpyxl.comments import Comment
    from openpyxl.worksheet.datavalidation import DataValidation

    advice = f"{CELL_FORMATS[task].advice} Put an x under {CHECKED} in each row that you have read."
    head.comment = Comment(cell_text("\n".join([advice, "", *labels])), "finetune", height=400, width=400)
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
