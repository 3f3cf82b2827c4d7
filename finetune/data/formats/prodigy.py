"""Prodigy's tasks: those that a person marked by hand, and those that only asked for a yes or a no."""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any, NamedTuple

from finetune.data.spans import parse_span, quoted_span
from finetune.data.types import UNKNOWN, ReadContext, Row, Span
from finetune.errors import UserError

QUESTION = "_prodigy_question"  # a cell that lasts until `with_answers` has seen the other tasks
_NOT_ASKED = "Texts that Prodigy did not ask about every label, read as having only those accepted"
_SET_ASIDE = "Items rejected or skipped in Prodigy, left without a label"


class Question(NamedTuple):
    answer: str
    view: object
    label: str | None  # the class that was asked about
    spans: list[Any]
    has_tokens: bool  # as tasks for marking by hand do
    is_scored: bool  # as a model's suggestions are


def is_task(record: dict[str, Any]) -> bool:
    is_answered = record.get("answer") in ("accept", "reject", "ignore")
    return is_answered and bool(record.keys() & {"_task_hash", "_input_hash", "spans", "accept", "label"})


def task_cells(record: dict[str, Any]) -> dict[str, Any]:
    cells = {name: cell for name, cell in record.items() if name not in ("tokens", "options", "answer", "accept")}
    cells = {name: cell for name, cell in cells.items() if not name.startswith("_")}
    if "accept" in record:
        cells["label"] = record["accept"]
    elif "label" not in record:
        cells.setdefault("spans", [])
    view = record.get("_view_id")
    is_class = "accept" not in record and isinstance(record.get("label"), str) and view in (None, "classification")
    spans = record["spans"] if isinstance(record.get("spans"), list) else []
    is_scored = any(isinstance(part, dict) and "score" in part for part in (*spans, record.get("meta")))
    label = record["label"] if is_class else None
    return cells | {QUESTION: Question(record["answer"], view, label, spans, "tokens" in record, is_scored)}


def with_answers(rows: list[Row], context: ReadContext) -> list[Row]:
    """What was asked about one text is gathered on its first row. The others stay, without a label."""
    tasks = [(index, row.cells.pop(QUESTION)) for index, row in enumerate(rows) if _has_question(row)]
    classes = {question.label for _, question in tasks if question.label}
    asks_classes = any(question.label and question.answer == "reject" for _, question in tasks)
    is_binary = len(classes) == 1 and context.config.task != "multilabel"
    column = "label" if is_binary or context.config.label_column == "label" else "labels"
    span_views = ("ner", "spans", None) if _are_suggestions(tasks, rows) else ("ner", "spans")
    by_text: dict[Hashable, list[tuple[int, Question]]] = defaultdict(list)
    for index, question in tasks:
        row = rows[index]
        is_asked = asks_classes if question.label else question.view in span_views and bool(question.spans)
        if is_asked or question.answer != "accept":
            row.cells.update(dict.fromkeys(row.cells.keys() & {"label", "spans"}))
        if is_asked and question.label:
            row.cells[column] = row.cells.pop("label")
        if is_asked and question.answer != "ignore" and isinstance(text := row.cells.get("text"), str):
            by_text[text, str(row.cells.get("rater")), bool(question.label)].append((index, question))
        elif question.answer != "accept":
            context.notes.count(_SET_ASIDE, row.where)
    asked = {index: _spans(question, rows[index]) for own in by_text.values() for index, question in own}
    has_one_type = len({span.label for spans in asked.values() for span in spans}) == 1
    for own in by_text.values():
        first = rows[own[0][0]]
        if own[0][1].label:
            said = {question.label: question.answer == "accept" for _, question in own}
            accepted = [label for label, is_yes in said.items() if is_yes]
            first.cells[column] = next(iter(accepted), f"not {min(classes)}") if is_binary else accepted
            context.notes.count(_NOT_ASKED, first.where, len(said) < len(classes))
        else:
            # Of several spans that were rejected together, any one may be right.
            told = [(asked[index], q.answer == "accept") for index, q in own]
            answers = {span: is_yes for spans, is_yes in told if is_yes or len(spans) == 1 for span in spans}
            _add_spans(first, answers, has_one_type)
        context.notes.count("Further questions about a text in Prodigy, read with its first", first.where, len(own) - 1)
        for index, _ in own if len(own) > 1 else ():
            rows[index] = rows[index]._replace(document=first.where)
    return rows


def _has_question(row: Row) -> bool:
    return isinstance(row.cells.get(QUESTION), Question)


def _are_suggestions(tasks: list[tuple[int, Question]], rows: list[Row]) -> bool:
    """Whether tasks that do not name their interface each showed one span to judge."""
    questions = [question for _, question in tasks]
    if any(len(question.spans) != 1 or (question.has_tokens and not question.is_scored) for question in questions):
        return False
    texts = {(str(rows[index].cells.get("text")), str(rows[index].cells.get("rater"))) for index, _ in tasks}
    return len(texts) < len(tasks) or any(question.is_scored or question.answer == "reject" for question in questions)


def _spans(question: Question, row: Row) -> list[Span]:
    try:
        return [] if question.label else [span for item in question.spans for span, _ in parse_span(item)]
    except UserError as error:
        raise UserError(f"{row.where}: {error}") from None


def _add_spans(row: Row, answers: dict[Span, bool], has_one_type: bool) -> None:
    """A rejected span may be of another type, if there is one."""
    text = row.cells["text"]
    known = sorted(span for span, is_yes in answers.items() if is_yes or has_one_type)
    unknown, reach = [], 0
    for start, end, _ in [*known, Span(len(text), len(text), "")]:
        if gap := text[reach:start].strip():
            unknown.append([first := text.index(gap, reach), first + len(gap)])
        reach = max(reach, end)
    if known:
        row.cells["spans"] = [quoted_span(text, *span) for span in known if answers[span]]
        row.cells[UNKNOWN] = unknown
