"""A review as a spreadsheet, out and back."""

from collections.abc import Sequence
from functools import partial
from typing import Any, BinaryIO

from finetune.data.cells import as_flag, as_string
from finetune.data.origins import SUGGESTION
from finetune.data.rows import Notes, Row, excerpt
from finetune.data.types import Corpus, Example
from finetune.data.write import WRITERS
from finetune.errors import UserError
from finetune.labelling.items import CERTAINTY, ID
from finetune.labelling.review.answers import FORMS
from finetune.labelling.review.doubts import Doubt
from finetune.labelling.review.markup import essence, unmark
from finetune.labelling.review.returns import Reply, Returned, shown
from finetune.reading import TaskName

CHECKED = "checked"
_OURS = (ID, "text", "pair", CHECKED, SUGGESTION, CERTAINTY)
_YES = ("x", "×", "✓", "✔", "yes", "y", "ok", "done", "oui", "ja", "si", "sí", "vrai", "wahr")
_NO = ("no", "n", "non", "nein", "faux", "falsch", "skip", "?")


def fits(doubt: Doubt, task: TaskName) -> bool:
    """Whether the item's answer reads back from a cell. A long text's spans do not, nor spans that cross."""
    if task != "ner":
        return True
    try:
        cell = shown(FORMS[task].write(doubt.suggestion))
        return unmark(cell, doubt.suggestion.text) == (doubt.suggestion.spans or ())
    except UserError:
        return False


def sheet_rows(doubts: Sequence[Doubt], task: TaskName) -> list[dict[str, Any]]:
    form, rows = FORMS[task], []
    has_pairs = any(doubt.suggestion.pair is not None for doubt in doubts)
    for item, suggestion, certainty in doubts:
        texts = {"text": shown(suggestion.text)} | ({"pair": shown(suggestion.pair or "")} if has_pairs else {})
        answer = shown(form.write(suggestion))
        to_fill = {form.column: answer, CHECKED: None, "note": None}
        rows.append(texts | to_fill | {CERTAINTY: certainty and round(certainty, 3), ID: shown(item.key)})
        rows[-1][SUGGESTION] = answer
    return rows


def write_csv(doubts: Sequence[Doubt], task: TaskName, labels: Sequence[str], file: BinaryIO) -> None:
    examples = [Example(row.pop("text"), extra=row) for row in sheet_rows(doubts, task)]
    # Without the mark at its start, Excel does not read UTF-8.
    file.write("".join(WRITERS["csv"].write(Corpus(examples, "classification"), "bio", Notes())).encode("utf-8-sig"))


def read_sheet(rows: Sequence[Row], labels: Sequence[str], all_checked: bool) -> Returned:
    rows = [row._replace(cells={name.casefold(): as_string(cell) for name, cell in row.cells.items()}) for row in rows]
    columns = rows[0].cells
    task = next((task for task, form in FORMS.items() if form.column in columns), None)
    if task is None or not (all_checked or SUGGESTION in columns):
        raise UserError(
            f"{rows[0].file} has no column {SUGGESTION if task else 'label, labels or spans'}, as a review's sheet has."
            " Put it back. If a person gave every label in the sheet, --all-checked needs only the ids and the labels."
        )
    form = FORMS[task]
    offered = [*labels, *(name for row in rows for name in _suggested(row, task, labels))]
    replies = []
    for row in rows:
        cells = row.cells
        answer = partial(form.read, cells[form.column]) if _is_reviewed(row, form.column, all_checked) else None
        notes = {name: cell for name, cell in cells.items() if name not in (*_OURS, form.column) and cell.strip()}
        texts = cells.get("text", ""), cells.get("pair", "")
        replies.append(Reply(row.where, cells.get(ID, "").strip(), *texts, answer, notes))
    return Returned(task, replies, offered)


def _suggested(row: Row, task: TaskName, known: Sequence[str]) -> list[str]:
    form, example = FORMS[task], Example(row.cells.get("text", ""))
    try:
        answer = form.read(row.cells.get(SUGGESTION, ""), example, known)
    except UserError:
        return []
    return sorted(Example("", **{form.column: answer}).label_names)


def _is_reviewed(row: Row, column: str, all_checked: bool) -> bool:
    """A mark or a change shows that a person looked. An emptied cell does not: a whole column is easily cleared."""
    answer, tick = row.cells[column], row.cells.get(CHECKED, "").strip().casefold().removesuffix("\ufe0f")
    if not tick:
        is_changed = essence(answer) != essence(row.cells.get(SUGGESTION, ""))
        if not answer.strip():  # a class that is still missing stays open
            return all_checked and (is_changed or column != "label")
        return is_changed or all_checked
    is_ticked = True if tick in _YES else False if tick in _NO else as_flag(tick)
    if is_ticked is None:
        raise UserError(f"{row.where}: column {CHECKED} holds {excerpt(tick)}. Write x, or no, or leave it empty.")
    return is_ticked
