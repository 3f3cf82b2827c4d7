"""Score predictions that are already in a file: read both sides, then align them with the gold."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePath
from typing import Any

from finetune.config import DataConfig
from finetune.console import log
from finetune.data.columns import Shape, as_list, as_number, is_unnamed, plain_name
from finetune.data.examples import RowParser
from finetune.data.labels import count_labels, unify_labels
from finetune.data.load import Reader, read_rows, require_named_labels
from finetune.data.partial import with_marked_types
from finetune.data.schema import Schema
from finetune.data.types import Example, PredictedSpan, Prediction, ReadContext, Row, Span, excerpt, listing
from finetune.data.words import to_char_spans, to_token_spans, token_bounds
from finetune.errors import UserError
from finetune.metrics.hf_evaluate import check_metrics
from finetune.metrics.report import Report
from finetune.metrics.score import SCORERS, score
from finetune.registry import SPAN_TASKS, TaskName

_REMEDY = "Give one prediction for each example, in the gold's order."
ColumnName = int | str | None

# What `predict` calls the gold, and its own answer beside it. Spans come first, as it writes their tags too.
_ANSWER_TO_GOLD = {"spans": "gold_spans", "labels": "gold_labels", "label": "gold_label", "tags": "gold_tags"}
_PREDICTED_NAME = r"(.*_)?pred(icted|iction)?s?(_(label|tag|span|class|value)(s|es)?)?"
_MIN_PREDICTIONS_TO_COMPARE_LABELS = 20  # fewer may all miss the gold's labels by chance


@dataclass(frozen=True)
class _Side:
    """The gold or the predictions: every row of a source, with or without a label, so that positions match."""

    rows: list[Row]
    context: ReadContext

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows for name in row.cells))

    @cached_property
    def reader(self) -> Reader:
        return Reader(self.rows, self.context)

    @property
    def schema(self) -> Schema:
        return self.reader.schema

    @cached_property
    def task(self) -> TaskName:
        return self.reader.task(ReadContext(self.context.config)) or "classification"

    def read_as(self, config: DataConfig) -> _Side:
        return _Side(self.rows, replace(self.context, config=config))

    def examples(self, task: TaskName, known: Collection[str] = ()) -> tuple[list[Example], bool]:
        """With whether `labels` has named any of their numbers."""
        parsers = self.reader.parsers(task, known)
        examples = [example for example, _ in self.reader.parse(self.rows, parsers)]
        settled = list(unify_labels(examples, task, known, self.context.notes))
        is_one_column = len(parsers) == len(self.schema.labels) == 1 and self.schema.shape is Shape.ENTITY_TAGS
        if task == "ner" and is_one_column and settled == examples:
            # Word accuracy is of the tags as written, which spans do not keep.
            tagger = RowParser(self.rows, self.schema, "pos", ReadContext(self.context.config), self.reader.names)
            settled = [replace(e, tags=tagger.make(row)[0].tags) for e, row in zip(examples, self.rows, strict=True)]
        return settled, any(parser.has_named_numbers for parser in parsers)


def score_files(
    gold: object,
    predicted: object,
    config: DataConfig,
    predicted_column: ColumnName = None,
    metrics: Sequence[str] = (),
) -> Report:
    """Score one source against another, or two columns of one source."""
    check_metrics(metrics)
    if isinstance(predicted, list) and predicted and isinstance(predicted[0], Prediction):
        predicted = list(map(_as_record, predicted))
    if predicted is None:
        wanted, found = _one_file(_open(gold, config), predicted_column)
    else:
        wanted, found = _two_files(gold, predicted, config, predicted_column)
    task = _task(wanted, found)
    examples, is_gold_numbered = wanted.examples(task)
    examples = with_marked_types(examples, task, wanted.context.notes) if config.partial else examples
    answers, are_answers_numbered = found.examples(task, _label_counts(task, examples))
    if config.labels and not is_gold_numbered and not are_answers_numbered:
        require_named_labels([replace(e, tags=None) if task == "ner" else e for e in examples], config)
    has_intents = not config.task and {"label", "score", "spans"} <= {*found.columns} and task == "ner"
    log(f"Task: {task}." + " --task joint scores the intents too." * has_intents)
    for name, side in (("gold", wanted), ("predicted", found)):
        log(f"{name}: {side.rows[0].file}, column {listing([c.removeprefix('column_') for c in side.schema.labels])}.")
        for note in side.context.notes.lines():
            log(f"{name}: {note}")
    return _report(task, examples, answers, found, metrics)


def _as_record(prediction: Prediction) -> dict[str, Any]:
    """As `predict` writes it, without the rounding."""
    spans = prediction.spans and [span._asdict() for span in prediction.spans]
    record = {name: getattr(prediction, name) for name in ("text", "label", "labels", "score", "tokens", "tags")}
    record |= {"spans": spans} if prediction.value is None else {"label": prediction.value}
    return {key: list(cell) if isinstance(cell, tuple) else cell for key, cell in record.items() if cell is not None}


def _open(source: object, config: DataConfig) -> _Side:
    """Rows, not examples: the columns' names say which holds what, and a pipe can be read only once."""
    context = ReadContext(config)
    return _Side(read_rows(source, "test", context), context)


def _one_file(both: _Side, predicted_column: ColumnName) -> tuple[_Side, _Side]:
    config, file = both.context.config, both.rows[0].file
    is_conlleval = len(both.columns) > 2 and all(map(is_unnamed, both.columns))
    column = predicted_column or (-1 if is_conlleval else _marked_answers(both))
    if column is None:
        raise UserError(
            f"Found no predictions beside the gold in {file}. Give a second file, or name their column with "
            f"--predicted-column: {listing(both.columns)}."
        )
    found = _Side(both.rows, ReadContext(replace(config, label_column=column)))
    gold_column = config.label_column or (-2 if is_conlleval else _marked_gold(both))
    wanted = both.read_as(replace(config, label_column=gold_column))
    if gold_column is None:  # the reader chooses among the other columns
        wanted = replace(wanted, rows=[_without(row, found.schema.labels) for row in both.rows])
    if wanted.schema.labels == found.schema.labels or wanted.schema.intent == (found.schema.intent or ""):
        raise UserError(f"One column of {file} is both the gold and the predictions. Check --label-column.")
    return wanted, found


def _two_files(
    gold: object, predicted: object, config: DataConfig, predicted_column: ColumnName
) -> tuple[_Side, _Side]:
    wanted = _open(gold, config)
    wanted = wanted.read_as(replace(config, label_column=config.label_column or _marked_gold(wanted)))
    if _is_json_lines(predicted) and not _is_json_lines(gold):  # `predict` writes UTF-8 whatever it read
        config = replace(config, encoding="utf-8")
    found = _open(predicted, replace(config, task=wanted.task))

    def shared[T](column: T) -> T | None:
        names = column if isinstance(column, tuple) else (column,)
        return column if all(name in found.columns for name in names) or found.columns == wanted.columns else None

    own = next((name for name in _answer_names(wanted.task) if name in found.columns), None)
    column = predicted_column or _marked_answers(found) or shared(config.label_column) or own
    texts, pairs = shared(config.text_column), shared(config.pair_column)
    task = config.task if column else wanted.task  # the task guides the reader to a column
    config = replace(config, task=task, text_column=texts, pair_column=pairs, label_column=column)
    found = found.read_as(config)
    # Beside a copy of flat gold, predictions that are few are no inner layer: that reading would score perfectly.
    if wanted.task == "ner" and len(found.schema.labels) > len(wanted.schema.labels):
        found = found.read_as(replace(config, label_column=max(found.schema.labels, key=found.columns.index)))
    return wanted, found


def _is_json_lines(source: object) -> bool:
    return isinstance(source, str) and PurePath(source).suffix == ".jsonl"


def _answer_names(task: TaskName) -> tuple[str, ...]:
    if task in SPAN_TASKS:
        return "spans", "tags"
    return {"pos": ("tags",), "multilabel": ("labels",)}.get(task, ("label", "labels"))


def _marked_gold(side: _Side) -> str | None:
    names = ["gold_tags"] if side.context.config.task == "pos" else [*_ANSWER_TO_GOLD.values(), "gold"]
    return next((name for name in names if name in side.columns), None)


def _marked_answers(side: _Side) -> str | None:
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


def _task(wanted: _Side, found: _Side) -> TaskName:
    """Gold that is whole numbers, or one label a row, looks like classes until the predictions show otherwise."""
    if wanted.task == "classification" and found.task in ("regression", "multilabel"):
        return found.task
    return wanted.task


def _report(
    task: TaskName, examples: list[Example], answers: list[Example], found: _Side, metrics: Sequence[str]
) -> Report:
    field = SCORERS[task].field
    # An example with no text is set aside here as it is in training and in `evaluate`.
    examples = [e if e.text.strip() or e.pair else Example(e.text, file=e.file, line=e.line) for e in examples]
    labelled = [example for example in examples if getattr(example, field) is not None]
    if all(example.value == -1 or as_number(example.label) == -1 for example in labelled):
        raise UserError(f"No text in {examples[0].file} has a label. Give labelled gold, or check --label-column.")
    examples = labelled if len(answers) == len(labelled) else examples
    predictions, notes = align(examples, answers)
    if set(found.schema.labels) <= _ANSWER_TO_GOLD.keys():  # beside other columns, a score may mean anything
        predictions = [_with_scores(answer, row.cells) for answer, row in zip(predictions, found.rows, strict=True)]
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
    if gold and found.total() >= _MIN_PREDICTIONS_TO_COMPARE_LABELS and found.keys().isdisjoint(gold):
        raise UserError(
            f"No predicted label in {answers[0].file} ({listing(sorted(found))}) is one of the gold's "
            f"({listing(gold)}). Check --label-column and --predicted-column, or name numbers with --labels."
        )


def align(gold: Sequence[Example], answers: Sequence[Example]) -> tuple[list[Prediction], list[str]]:
    """One prediction for each example, and notes on what differs. Both sides hold at least one example."""
    differences = [_difference(example, answer) for example, answer in zip(gold, answers, strict=False)]
    mismatches = [index for index, (differing, total) in enumerate(differences) if 2 * differing > total]
    if len(gold) != len(answers):
        raise UserError(_count_mismatch_message(gold, answers, mismatches))
    changed = [index for index, (differing, _) in enumerate(differences) if differing]
    _require_same_order(gold, answers, changed)
    predictions = [_as_prediction(example, answer) for example, answer in zip(gold, answers, strict=True)]
    if not changed:
        return predictions, []
    differing, total = sum(count for count, _ in differences), sum(size for _, size in differences)
    unit = "words" if _are_words(gold[changed[0]], answers[changed[0]]) else "texts"
    if 2 * differing > total:
        what = f"Most {unit} ({differing:,} of {total:,}) differ from the gold's."
        raise UserError(f"{what} {_contrast(gold[mismatches[0]], answers[mismatches[0]])} {_REMEDY}")
    count = f"{differing:,} (first: {answers[changed[0]].where})"
    return predictions, [f"{unit.title()} that differ from the gold's, matched by position: {count}."]


def _with_scores(prediction: Prediction, cells: Mapping[str, Any]) -> Prediction:
    """The prediction with the scores that `predict` wrote in its row, which examples do not keep."""
    if prediction.label is not None:
        prediction = replace(prediction, score=as_number(cells.get("score")))
    listed = as_list(cells.get("spans"))
    if listed is None or not all(map(_is_scored_span, listed)):
        return prediction
    spans = tuple(PredictedSpan(*(span[field] for field in PredictedSpan._fields)) for span in listed)
    if prediction.spans is None:  # a span for each word
        are_same = tuple(span.label for span in spans) == prediction.tags
    else:
        are_same = [span[:3] for span in spans] == [span[:3] for span in prediction.spans]
    return replace(prediction, spans=spans) if are_same else prediction


def _is_scored_span(span: object) -> bool:
    return isinstance(span, dict) and span.keys() >= set(PredictedSpan._fields) and type(span["score"]) in (int, float)


def _are_words(example: Example, answer: Example) -> bool:
    return example.tokens is not None and answer.tokens is not None


def _difference(example: Example, answer: Example) -> tuple[int, int]:
    """How many words differ, of how many. Running text counts as one."""
    words, others = example.tokens or (), answer.tokens or ()
    if not _are_words(example, answer):
        has_pairs = example.pair is not None and answer.pair is not None
        return int(_key(example, has_pairs) != _key(answer, has_pairs)), 1
    if len(words) != len(others):
        return (0 if _key(example) == _key(answer) else len(words)), len(words)
    return sum(map(str.__ne__, words, others, strict=True)), len(words)


def _key(example: Example, with_pair: bool = False) -> tuple[str, str]:
    """The input without its spacing and case, which tools do not all keep."""
    pair = example.pair if with_pair and example.pair else ""
    return "".join(example.text.lower().split()), "".join(pair.lower().split())


def _count_mismatch_message(gold: Sequence[Example], answers: Sequence[Example], mismatches: Sequence[int]) -> str:
    counts = f"{gold[0].file} has {len(gold):,} examples, but {answers[0].file} has {len(answers):,}."
    if mismatches:
        return f"{counts} {_contrast(gold[mismatches[0]], answers[mismatches[0]])} {_REMEDY}"
    shorter, longer = sorted((gold, answers), key=len)
    return f"{counts} The first with no counterpart is {longer[len(shorter)].where}. {_REMEDY}"


def _require_same_order(gold: Sequence[Example], answers: Sequence[Example], changed: Sequence[int]) -> None:
    """Even two rows that have swapped places would change the score."""
    has_pairs = gold[0].pair is not None and answers[0].pair is not None
    places = {_key(gold[index], has_pairs): gold[index] for index in changed}
    for index in changed:
        place = places.get(_key(answers[index], has_pairs), gold[index])
        if place is not gold[index]:
            raise UserError(
                f"The examples are in another order: {answers[index].where} has the text of {place.where}, where "
                f"that of line {gold[index].line} belongs. {_REMEDY}"
            )


def _contrast(example: Example, answer: Example) -> str:
    texts = [excerpt(f"{record.text} {record.pair or ''}".strip()) for record in (example, answer)]
    return f"{answer.where} has {texts[1]}, where {example.where} has {texts[0]}."


def _as_prediction(example: Example, answer: Example) -> Prediction:
    counts = len(example.tokens or ()), len(answer.tokens or ())
    needs_same_words = answer.spans is None or _key(example) != _key(answer)
    if _are_words(example, answer) and counts[0] != counts[1] and needs_same_words:
        raise UserError(
            f"The sentence at {answer.where} has {counts[1]:,} words, but the one at {example.where} has "
            f"{counts[0]:,}. Give one tag for each of the gold's words."
        )
    spans = None
    if answer.spans is not None and example.spans is not None:
        spans = tuple(PredictedSpan(*span, example.text[span.start : span.end]) for span in _moved(example, answer))
    return Prediction(example.text, answer.label, answer.labels, answer.value, spans=spans, tags=answer.tags)


def _moved(example: Example, answer: Example) -> Sequence[Span]:
    """The answer's spans, as offsets into the gold's text."""
    spans = answer.spans or ()
    if answer.text == example.text:
        return spans
    new, old = ([at for at, char in enumerate(record.text) if not char.isspace()] for record in (example, answer))
    if _key(example) == _key(answer) and len(new) == len(old):
        visible = ((bisect_left(old, start), bisect_left(old, end), label) for start, end, label in spans)
        return [Span(new[start], new[end - 1] + 1, label) for start, end, label in visible if start < end]
    if example.tokens is not None and answer.tokens is not None:
        return to_char_spans(to_token_spans(spans, token_bounds(answer.tokens)), token_bounds(example.tokens))
    raise UserError(f"{_contrast(example, answer)} Spans count characters, so give both files the same texts.")
