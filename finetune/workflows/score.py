"""Score predictions that are already in a file."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePath

from finetune.console import say
from finetune.data.cells import as_number
from finetune.data.columns import Shape
from finetune.data.examples import ExampleMaker
from finetune.data.inference import infer_task
from finetune.data.labels import count_labels, label_names, settle_labels
from finetune.data.load import read_rows
from finetune.data.names import is_unnamed, plain_name
from finetune.data.rows import Context, Row, listing
from finetune.data.schema import Layout, find_layout
from finetune.data.types import Example
from finetune.errors import UserError
from finetune.metrics.hf_evaluate import check_metrics
from finetune.metrics.report import Report
from finetune.reading import Reading, TaskName
from finetune.scoring.alignment import align, with_scores
from finetune.scoring.scorers import SCORERS, score

ColumnName = int | str | None

# What `predict` calls the gold, and its own answer beside it. Spans come first, as it writes their tags too.
_ANSWER_TO_GOLD = {"spans": "gold_spans", "labels": "gold_labels", "label": "gold_label", "tags": "gold_tags"}
_PREDICTED_NAME = r"(.*_)?pred(icted|iction)?s?(_(label|tag|span|class|value)(s|es)?)?"
_FEWEST_TO_JUDGE_NAMES = 20  # fewer predictions than this may all miss the gold's labels by chance


@dataclass(frozen=True)
class Side:
    """The gold or the predictions: every row of a source, with or without a label, so that positions match."""

    rows: list[Row]
    context: Context

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows for name in row.cells))

    @cached_property
    def layout(self) -> Layout:
        return find_layout(self.rows, self.context, label_names(self.context.reading))

    @cached_property
    def task(self) -> TaskName:
        return self.context.reading.task or infer_task(self.rows, self.layout, Context(self.context.reading))

    def read_as(self, reading: Reading) -> "Side":
        return Side(self.rows, replace(self.context, reading=reading))

    def examples(self, task: TaskName, known: Collection[str] = ()) -> list[Example]:
        examples = self._made(task, known)
        settled = settle_labels(examples, task, known, self.context.notes)
        if task != "ner" or self.layout.shape is not Shape.ENTITY_TAGS or settled != examples:
            return settled
        # Word accuracy is of the tags as written, which spans do not keep.
        return [replace(a, tags=b.tags) for a, b in zip(examples, self._made("pos", ()), strict=True)]

    def _made(self, task: TaskName, known: Collection[str]) -> list[Example]:
        maker = ExampleMaker(self.rows, self.layout, task, self.context, label_names(self.context.reading), known)
        examples = [maker.make(row)[0] for row in self.rows]
        maker.schemes.report(self.context.notes)
        return examples


def score_files(
    gold: str, predicted: str | None, reading: Reading, predicted_column: ColumnName = None, metrics: Sequence[str] = ()
) -> Report:
    """Score one file against another, or two columns of one file."""
    check_metrics(metrics)
    if predicted is None:
        wanted, found = _one_file(_open(gold, reading), predicted_column)
    else:
        wanted, found = _two_files(gold, predicted, reading, predicted_column)
    task = _task(wanted, found)
    examples = wanted.examples(task)
    answers = found.examples(task, _label_counts(task, examples))
    say(f"Task: {task}.")
    for name, side in (("gold", wanted), ("predicted", found)):
        say(f"{name}: {side.rows[0].file}, column {listing([c.removeprefix('column_') for c in side.layout.labels])}.")
        for note in side.context.notes.lines():
            say(f"{name}: {note}")
    return _report(task, examples, answers, found, metrics)


def _open(source: str, reading: Reading) -> Side:
    """Rows, not examples: the columns' names say which holds what, and a pipe can be read only once."""
    context = Context(reading)
    return Side(read_rows(source, "test", context), context)


def _one_file(both: Side, predicted_column: ColumnName) -> tuple[Side, Side]:
    reading, file = both.context.reading, both.rows[0].file
    is_conlleval = len(both.columns) > 2 and all(map(is_unnamed, both.columns))
    column = predicted_column or (-1 if is_conlleval else _marked_answers(both))
    if column is None:
        raise UserError(
            f"Found no predictions beside the gold in {file}. Give a second file, or name their column with "
            f"--predicted-column: {listing(both.columns)}."
        )
    found = Side(both.rows, Context(replace(reading, label_column=column)))
    gold_column = reading.label_column or (-2 if is_conlleval else _marked_gold(both))
    wanted = both.read_as(replace(reading, label_column=gold_column))
    if gold_column is None:  # the reader chooses among the other columns
        wanted = replace(wanted, rows=[_without(row, found.layout.labels) for row in both.rows])
    if wanted.layout.labels == found.layout.labels:
        raise UserError(f"One column of {file} is both the gold and the predictions. Check --label-column.")
    return wanted, found


def _two_files(gold: str, predicted: str, reading: Reading, predicted_column: ColumnName) -> tuple[Side, Side]:
    wanted = _open(gold, reading)
    wanted = wanted.read_as(replace(reading, label_column=reading.label_column or _marked_gold(wanted)))
    if PurePath(predicted).suffix == ".jsonl" != PurePath(gold).suffix:  # `predict` writes UTF-8 whatever it read
        reading = replace(reading, encoding="utf-8")
    found = _open(predicted, replace(reading, task=wanted.task))

    def shared(column: ColumnName) -> ColumnName:
        return column if column in found.columns or found.columns == wanted.columns else None

    own = next((name for name in _answer_names(wanted.task) if name in found.columns), None)
    column = predicted_column or _marked_answers(found) or shared(reading.label_column) or own
    texts, pairs = shared(reading.text_column), shared(reading.pair_column)
    task = reading.task if column else wanted.task  # the task guides the reader to a column
    return wanted, found.read_as(replace(reading, task=task, text_column=texts, pair_column=pairs, label_column=column))


def _answer_names(task: TaskName) -> tuple[str, ...]:
    return {"ner": ("spans", "tags"), "pos": ("tags",), "multilabel": ("labels",)}.get(task, ("label", "labels"))


def _marked_gold(side: Side) -> str | None:
    names = ["gold_tags"] if side.context.reading.task == "pos" else [*_ANSWER_TO_GOLD.values(), "gold"]
    return next((name for name in names if name in side.columns), None)


def _marked_answers(side: Side) -> str | None:
    """The predictions in a file that may hold a copy of the gold too, which would score perfectly."""
    ours = (name for name, gold in _ANSWER_TO_GOLD.items() if gold == _marked_gold(side) and name in side.columns)
    named = [name for name in side.columns if re.fullmatch(_PREDICTED_NAME, plain_name(name))]
    column = next(ours, None)
    if column is None and len(named) > 1:
        file = side.rows[0].file
        raise UserError(f"The predictions in {file} could be {listing(named)}. Name one with --predicted-column.")
    return column or next(iter(named), None)


def _without(row: Row, columns: Collection[str]) -> Row:
    return row._replace(cells={name: cell for name, cell in row.cells.items() if name not in columns})


def _task(wanted: Side, found: Side) -> TaskName:
    """Gold that is whole numbers, or one label a row, looks like classes until the predictions show otherwise."""
    if wanted.task == "classification" and found.task in ("regression", "multilabel"):
        return found.task
    return wanted.task


def _report(
    task: TaskName, examples: list[Example], answers: list[Example], found: Side, metrics: Sequence[str]
) -> Report:
    field = SCORERS[task].field
    # An example with no text is set aside here as it is in training and in `evaluate`.
    examples = [e if e.text.strip() or e.pair else Example(e.text, file=e.file, line=e.line) for e in examples]
    labelled = [example for example in examples if getattr(example, field) is not None]
    if all(example.value == -1 or as_number(example.label) == -1 for example in labelled):
        raise UserError(f"No text in {examples[0].file} has a label. Give labelled gold, or check --label-column.")
    examples = labelled if len(answers) == len(labelled) else examples
    predictions, notes = align(examples, answers)
    if set(found.layout.labels) <= _ANSWER_TO_GOLD.keys():  # beside other columns, a score may mean anything
        predictions = [with_scores(answer, row.cells) for answer, row in zip(predictions, found.rows, strict=True)]
    report = score(task, examples, predictions, metrics=metrics, interval=True)
    _require_shared_labels(report, answers)
    return replace(report, notes=(*notes, *report.notes))


def _label_counts(task: TaskName, examples: Sequence[Example]) -> Counter[str]:
    """Spans count by their type, whatever tags they were written in."""
    return count_labels(replace(example, tags=None) if task == "ner" else example for example in examples)


def _require_shared_labels(report: Report, answers: Sequence[Example]) -> None:
    """A score of 0 that comes of other names for the labels would say nothing of the predictions."""
    gold = [label for label, figures in (report.per_label or {}).items() if figures.support]
    found = _label_counts(report.task, answers)
    if gold and found.total() >= _FEWEST_TO_JUDGE_NAMES and found.keys().isdisjoint(gold):
        raise UserError(
            f"No predicted label in {answers[0].file} ({listing(sorted(found))}) is one of the gold's "
            f"({listing(gold)}). Check --label-column and --predicted-column, or name numbers with --labels."
        )
