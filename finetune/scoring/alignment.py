"""Predictions read from a file, checked to be for the gold's examples and put on the gold's text."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from finetune.data.cells import as_number
from finetune.data.rows import excerpt
from finetune.data.types import Example, PredictedSpan, Prediction, Span
from finetune.data.words import runs_from_spans, spans_from_runs, token_bounds
from finetune.errors import UserError

_REMEDY = "Give one prediction for each example, in the gold's order."


def align(gold: Sequence[Example], answers: Sequence[Example]) -> tuple[list[Prediction], list[str]]:
    """One prediction for each example, and notes on what differs. Both sides hold at least one example."""
    differences = [_difference(example, answer) for example, answer in zip(gold, answers, strict=False)]
    strays = [index for index, (differing, total) in enumerate(differences) if 2 * differing > total]
    if len(gold) != len(answers):
        raise UserError(_other_count(gold, answers, strays))
    changed = [index for index, (differing, _) in enumerate(differences) if differing]
    _require_same_order(gold, answers, changed)
    predictions = [_as_prediction(example, answer) for example, answer in zip(gold, answers, strict=True)]
    if not changed:
        return predictions, []
    differing, total = map(sum, zip(*differences, strict=True))
    unit = "words" if _are_words(gold[changed[0]], answers[changed[0]]) else "texts"
    if 2 * differing > total:
        what = f"Most {unit} ({differing:,} of {total:,}) differ from the gold's."
        raise UserError(f"{what} {_contrast(gold[strays[0]], answers[strays[0]])} {_REMEDY}")
    count = f"{differing:,} (first: {answers[changed[0]].where})"
    return predictions, [f"{unit.title()} that differ from the gold's, matched by position: {count}."]


def with_scores(prediction: Prediction, cells: Mapping[str, Any]) -> Prediction:
    """The prediction with the scores that `predict` wrote in its row, which examples do not keep."""
    if prediction.label is not None:
        return replace(prediction, score=as_number(cells.get("score")))
    listed = cells.get("spans")
    if not isinstance(listed, list) or not all(map(_is_scored_span, listed)):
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
        return len(words) * (_key(example) != _key(answer)), len(words)
    return sum(map(str.__ne__, words, others)), len(words)


def _key(example: Example, with_pair: bool = False) -> tuple[str, str]:
    """The input without its spacing and case, which tools do not all keep."""
    pair = example.pair if with_pair and example.pair else ""
    return "".join(example.text.lower().split()), "".join(pair.lower().split())


def _other_count(gold: Sequence[Example], answers: Sequence[Example], strays: Sequence[int]) -> str:
    counts = f"{gold[0].file} has {len(gold):,} examples, but {answers[0].file} has {len(answers):,}."
    if strays:
        return f"{counts} {_contrast(gold[strays[0]], answers[strays[0]])} {_REMEDY}"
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
        return spans_from_runs(runs_from_spans(spans, token_bounds(answer.tokens)), token_bounds(example.tokens))
    raise UserError(f"{_contrast(example, answer)} Spans count characters, so give both files the same texts.")
