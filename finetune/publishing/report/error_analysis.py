"""A model's mistakes on labelled data, by kind, cut to what a page has room for."""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from finetune.data.types import Example, Prediction, Span
from finetune.data.words import token_bounds, word_range
from finetune.metrics.report import Report, known_spans, of_known_words
from finetune.models.base import Judged, Marginals, Model
from finetune.registry import TaskName

MISSED, SPURIOUS, WRONG_TYPE, WRONG_BOUNDARY = "missed", "spurious", "wrong type", "wrong boundary"
WRONG_LABEL, TOO_HIGH, TOO_LOW, UNANSWERED = "wrong label", "too high", "too low", "unanswered"
FIRST_SHOWN = 1000
MAX_SHOWN = 1500


class Answer(NamedTuple):
    example: Example
    prediction: Prediction
    confidences: Mapping[Span, float] | None = None  # of the model's own tags under each gold span


class Evaluation(NamedTuple):
    report: Report
    answers: Sequence[Answer]
    certainties: Sequence[float] = ()  # of each answer, where they are known


def evaluate_model(model: Model, examples: Sequence[Example], metrics: Sequence[str] = ()) -> Evaluation:
    answers, certainties = answers_of(examples, model.judged(examples))
    report = model.scored(examples, [answer.prediction for answer in answers], metrics, certainties=certainties)
    return Evaluation(report, answers, certainties)


def answers_of(examples: Iterable[Example], judged: Iterable[Judged]) -> tuple[list[Answer], list[float]]:
    """With their certainties."""
    answers, certainties = [], []
    for example, (prediction, marginals, certainty) in zip(examples, judged, strict=True):
        answers.append(Answer(example, prediction, marginals and _gold_span_confidences(example, marginals)))
        certainties.append(certainty)
    return answers, certainties


def _gold_span_confidences(example: Example, marginals: Marginals) -> dict[Span, float]:
    """A missed span has no score of its own to be ranked by."""
    confidences = {}
    for span in example.spans or ():
        first, end = word_range(span, marginals.words)
        confidences[span] = float(marginals.chosen[first:end].min(initial=1))
    return confidences


class Mistake(NamedTuple):
    answer: Answer
    kind: str
    gold: str | None
    predicted: str | None
    weight: float | None  # the model's confidence in it; for regression, the size of the error
    gold_span: Span | None = None
    predicted_span: Span | None = None
    opposites: tuple[str, ...] = ()  # multilabel: the text's spurious labels if this one is missed, and the reverse

    @property
    def labels(self) -> set[str]:
        return {label for label in (self.gold, self.predicted) if label is not None}


def find_mistakes(evaluation: Evaluation) -> list[Mistake]:
    """The most confident first."""
    mistakes = (mistake for answer in evaluation.answers for mistake in _FINDERS[evaluation.report.task](answer))
    return sorted(mistakes, key=lambda mistake: -(mistake.weight or 0))


def to_show(mistakes: Sequence[Mistake]) -> list[Mistake]:
    """The first ones, and then the first of each kind and pair of labels, so that a filter finds the rare ones too."""
    seen: Counter[tuple[object, ...]] = Counter()
    turns = []
    for number, mistake in enumerate(mistakes):
        group = mistake.kind, mistake.gold, mistake.predicted, mistake.opposites[:1]
        seen[group] += 1
        turns.append(0 if number < FIRST_SHOWN else seen[group])
    chosen = sorted(range(len(turns)), key=turns.__getitem__)[:MAX_SHOWN]
    return [mistakes[number] for number in sorted(chosen)]


def _of_class(answer: Answer) -> Iterator[Mistake]:
    gold, found = answer.example.label, answer.prediction.label
    if gold is not None and gold != found:
        yield Mistake(answer, UNANSWERED if found is None else WRONG_LABEL, gold, found, answer.prediction.score)


def _of_label_set(answer: Answer) -> Iterator[Mistake]:
    if answer.example.labels is None:
        return
    gold, found = set(answer.example.labels), set(answer.prediction.labels or ())
    probabilities = answer.prediction.probabilities or {}
    missed, spurious = tuple(sorted(gold - found)), tuple(sorted(found - gold))
    for label in missed:
        confidence = 1 - probabilities[label] if label in probabilities else None
        yield Mistake(answer, MISSED, label, None, confidence, opposites=spurious)
    for label in spurious:
        yield Mistake(answer, SPURIOUS, None, label, probabilities.get(label), opposites=missed)


def _of_value(answer: Answer) -> Iterator[Mistake]:
    gold, found = answer.example.value, answer.prediction.value
    if gold is None or not math.isfinite(gold) or gold == found:
        return
    if found is None or not math.isfinite(found):
        yield Mistake(answer, UNANSWERED, None, None, None)
    else:
        yield Mistake(answer, TOO_HIGH if found > gold else TOO_LOW, None, None, abs(found - gold))


def _of_tags(answer: Answer) -> Iterator[Mistake]:
    example, prediction, _ = answer
    if not example.tags or example.tags == prediction.tags:
        return
    words = enumerate(zip(token_bounds(example.tokens or ()), example.tags, strict=True))
    for number, (bounds, gold) in of_known_words(example, words):
        found = prediction.tags[number] if prediction.tags else None
        if found != gold:
            score = prediction.spans[number].score if prediction.spans else None
            yield Mistake(answer, UNANSWERED if found is None else WRONG_LABEL, gold, found, score, Span(*bounds, gold))


def _of_spans(answer: Answer) -> Iterator[Mistake]:
    """Each span that the scorer counts as wrong, gold or predicted, is in exactly one mistake."""
    if answer.example.spans is None:
        return
    scores = {Span(*span[:3]): span.score for span in known_spans(answer.example, answer.prediction.spans)}
    wanted = set(known_spans(answer.example, answer.example.spans))
    missed, spurious = wanted - scores.keys(), scores.keys() - wanted
    for gold, found in sorted(_overlapping(missed, spurious), key=_dissimilarity):
        if gold in missed and found in spurious:
            missed.remove(gold)
            spurious.remove(found)
            kind = WRONG_BOUNDARY if gold.label == found.label else WRONG_TYPE
            yield Mistake(answer, kind, gold.label, found.label, scores[found], gold, found)
    for gold in sorted(missed):
        yield Mistake(answer, MISSED, gold.label, None, (answer.confidences or {}).get(gold), gold)
    for found in sorted(spurious):
        yield Mistake(answer, SPURIOUS, None, found.label, scores[found], None, found)


def _of_intent_and_slots(answer: Answer) -> Iterator[Mistake]:
    for mistake in _of_class(answer):
        gold, found = (label and as_intent(label) for label in (mistake.gold, mistake.predicted))
        yield mistake._replace(gold=gold, predicted=found)
    yield from _of_spans(answer)


def as_intent(label: str) -> str:
    """Among the slots, one of which may have the same name."""
    return f"intent {label}"


def _overlapping(wanted: Iterable[Span], spans: Iterable[Span]) -> Iterator[tuple[Span, Span]]:
    found = sorted(spans)
    reaches = list(accumulate((span.end for span in found), max))
    for gold in sorted(wanted):
        near = found[bisect_right(reaches, gold.start) : bisect_left(found, gold.end, key=lambda span: span.start)]
        yield from ((gold, span) for span in near if span.end > gold.start)


def _dissimilarity(pair: tuple[Span, Span]) -> tuple[bool, bool, int]:
    gold, found = pair
    shared = min(gold.end, found.end) - max(gold.start, found.start)
    return gold[:2] != found[:2], gold.label != found.label, -shared


_FINDERS: dict[TaskName, Callable[[Answer], Iterator[Mistake]]] = {
    "classification": _of_class,
    "multilabel": _of_label_set,
    "regression": _of_value,
    "ner": _of_spans,
    "pos": _of_tags,
    "joint": _of_intent_and_slots,
}
