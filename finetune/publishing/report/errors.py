"""Each task's mistakes, by kind, and the choice of those that a page has room for."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from finetune.data.types import Span
from finetune.data.words import token_bounds
from finetune.publishing.report.answers import Answer, Evaluation
from finetune.reading import TaskName

MISSED, SPURIOUS, WRONG_TYPE, WRONG_BOUNDARY = "missed", "spurious", "wrong type", "wrong boundary"
WRONG_LABEL, TOO_HIGH, TOO_LOW, UNANSWERED = "wrong label", "too high", "too low", "unanswered"
FIRST_SHOWN = 1000
MOST_SHOWN = 1500


class Mistake(NamedTuple):
    answer: Answer
    kind: str
    gold: str | None
    predicted: str | None
    weight: float | None  # the model's confidence in it; for regression, the size of the error
    gold_span: Span | None = None
    predicted_span: Span | None = None

    @property
    def labels(self) -> set[str]:
        return {label for label in (self.gold, self.predicted) if label is not None}


def find_mistakes(evaluation: Evaluation) -> list[Mistake]:
    """The most confident first."""
    mistakes = (mistake for answer in evaluation.answers for mistake in _FINDERS[evaluation.report.task](answer))
    return sorted(mistakes, key=lambda mistake: -(mistake.weight or 0))


def to_show(mistakes: Sequence[Mistake]) -> list[Mistake]:
    """The first ones, and then the first of each kind and pair of labels, so that a filter finds the rare ones too."""
    seen: Counter[tuple[str, str | None, str | None]] = Counter()
    turns = []
    for number, mistake in enumerate(mistakes):
        seen[group := (mistake.kind, mistake.gold, mistake.predicted)] += 1
        turns.append(0 if number < FIRST_SHOWN else seen[group])
    return [mistakes[number] for number in sorted(sorted(range(len(turns)), key=turns.__getitem__)[:MOST_SHOWN])]


def _of_class(answer: Answer) -> Iterator[Mistake]:
    gold, found = answer.example.label, answer.prediction.label
    if gold is not None and gold != found:
        yield Mistake(answer, UNANSWERED if found is None else WRONG_LABEL, gold, found, answer.prediction.score)


def _of_label_set(answer: Answer) -> Iterator[Mistake]:
    if answer.example.labels is None:
        return
    gold, found = set(answer.example.labels), set(answer.prediction.labels or ())
    probabilities = answer.prediction.probabilities or {}
    for label in sorted(gold - found):
        yield Mistake(answer, MISSED, label, None, 1 - probabilities[label] if label in probabilities else None)
    for label in sorted(found - gold):
        yield Mistake(answer, SPURIOUS, None, label, probabilities.get(label))


def _of_value(answer: Answer) -> Iterator[Mistake]:
    gold, found = answer.example.value, answer.prediction.value
    if gold is not None and found is None:
        yield Mistake(answer, UNANSWERED, None, None, None)
    elif gold is not None and found is not None and gold != found:
        yield Mistake(answer, TOO_HIGH if found > gold else TOO_LOW, None, None, abs(found - gold))


def _of_tags(answer: Answer) -> Iterator[Mistake]:
    example, prediction, _ = answer
    if not example.tags or example.tags == prediction.tags:
        return
    for number, (bounds, gold) in enumerate(zip(token_bounds(example.tokens or ()), example.tags, strict=True)):
        found = prediction.tags[number] if prediction.tags else None
        if found != gold:
            score = prediction.spans[number].score if prediction.spans else None
            yield Mistake(answer, UNANSWERED if found is None else WRONG_LABEL, gold, found, score, Span(*bounds, gold))


def _of_spans(answer: Answer) -> Iterator[Mistake]:
    """Each span that the scorer counts as wrong, gold or predicted, is in exactly one mistake."""
    if answer.example.spans is None:
        return
    scores = {Span(*span[:3]): span.score for span in answer.prediction.spans or ()}
    missed, spurious = set(answer.example.spans) - scores.keys(), scores.keys() - set(answer.example.spans)
    for gold, found in sorted(_overlapping(missed, spurious), key=_unlikeness):
        if gold in missed and found in spurious:
            missed.remove(gold)
            spurious.remove(found)
            kind = WRONG_BOUNDARY if gold.label == found.label else WRONG_TYPE
            yield Mistake(answer, kind, gold.label, found.label, scores[found], gold, found)
    for gold in sorted(missed):
        yield Mistake(answer, MISSED, gold.label, None, (answer.sureness or {}).get(gold), gold)
    for found in sorted(spurious):
        yield Mistake(answer, SPURIOUS, None, found.label, scores[found], None, found)


def _overlapping(wanted: Iterable[Span], spans: Iterable[Span]) -> Iterator[tuple[Span, Span]]:
    found = sorted(spans)
    reaches = list(accumulate((span.end for span in found), max))
    for gold in sorted(wanted):
        near = found[bisect_right(reaches, gold.start) : bisect_left(found, gold.end, key=lambda span: span.start)]
        yield from ((gold, span) for span in near if span.end > gold.start)


def _unlikeness(pair: tuple[Span, Span]) -> tuple[bool, bool, int]:
    gold, found = pair
    shared = min(gold.end, found.end) - max(gold.start, found.start)
    return gold[:2] != found[:2], gold.label != found.label, -shared


_FINDERS: dict[TaskName, Callable[[Answer], Iterator[Mistake]]] = {
    "classification": _of_class,
    "multilabel": _of_label_set,
    "regression": _of_value,
    "ner": _of_spans,
    "pos": _of_tags,
}
