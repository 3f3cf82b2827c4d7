"""The scores of one set of predictions: counts, bootstrap intervals and calibration error."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from finetune.data.types import Example, PredictedSpan, Prediction, Span
from finetune.data.words import own_words
from finetune.registry import TaskName

Outcome = tuple[float | None, bool]  # an answer's score, and whether the answer is right

LEARNED_NOTHING = "The model learned nothing"
RESAMPLES = 1_000
_CALIBRATION_BINS = 15
_HEADLINES: dict[TaskName, str] = {
    "classification": "accuracy",
    "multilabel": "macro_f1",
    "regression": "pearson",
    "ner": "f1",
    "pos": "accuracy",
    "joint": "exact_match",
}
_FIGURES = ("exact_match", "accuracy", "precision", "recall", "f1", "macro_f1", "pearson", "spearman", "rmse")


class LabelScore(NamedTuple):
    precision: float
    recall: float
    f1: float
    support: int  # how often the gold has the label


class Confusion(NamedTuple):
    gold: str
    predicted: str | None  # None where the prediction is missing
    times: int


class Interval(NamedTuple):
    """A 95% bootstrap interval for the figure of that name."""

    name: str
    low: float
    high: float


@dataclass(frozen=True)
class Report:
    """Every figure is finite, or None where the task has no such figure. Precision, recall and f1 are micro."""

    task: TaskName
    examples: int
    accuracy: float | None = None
    precision: float | None = None
    recall: float | None = None
    f1: float | None = None
    macro_f1: float | None = None
    per_label: Mapping[str, LabelScore] | None = None
    confusions: tuple[Confusion, ...] | None = None  # errors only, the commonest first
    pearson: float | None = None
    spearman: float | None = None
    rmse: float | None = None
    calibration_error: float | None = None  # where the predictions carry scores
    interval: Interval | None = None  # of the headline
    resampled: tuple[float, ...] = ()  # the headline on each resample
    metrics: Mapping[str, Any] = field(default_factory=dict)  # the evaluate library's results, by the name asked for
    notes: tuple[str, ...] = ()
    exact_match: float | None = None  # joint: the share of texts that are wholly right. `accuracy` is the intents'
    parts: Mapping[str, Report] = field(default_factory=dict)  # outer and inner spans; or a joint model's intents

    @property
    def figures(self) -> dict[str, float]:
        """The overall figures that this task has."""
        return {name: value for name in _FIGURES if (value := getattr(self, name)) is not None}

    @property
    def shown_figures(self) -> dict[str, float]:
        """Those for people to read. Most words are in no span, so a tagger that finds none has a high accuracy."""
        hidden = {"ner": ("accuracy",), "joint": ("precision", "recall", "macro_f1")}.get(self.task, ())
        return {name: value for name, value in self.figures.items() if name not in hidden}

    @property
    def present_labels(self) -> dict[str, LabelScore]:
        return {label: score for label, score in (self.per_label or {}).items() if score.support}

    @property
    def support(self) -> int:
        return sum(score.support for score in self.present_labels.values())

    @property
    def absent_labels(self) -> list[str]:
        """Those that were predicted, though the gold has no example of them."""
        return [label for label, score in (self.per_label or {}).items() if not score.support]

    @property
    def headline(self) -> tuple[str, float]:
        """The figure to choose a model by. Higher is better."""
        name = _HEADLINES[self.task]
        return name, self.figures[name]

    def __repr__(self) -> str:
        """The overall figures, with the notes that bear on them."""
        figures = "".join(f", {name}={value:.4g}" for name, value in self.shown_figures.items())
        notes = f", notes={self.notes!r}" if self.notes else ""
        return f"Report(task={self.task!r}, examples={self.examples}{figures}{notes})"

    def to_json(self) -> dict[str, Any]:
        result: dict[str, Any] = {"task": self.task, "examples": self.examples, **self.figures}
        if self.calibration_error is not None:
            result["calibration_error"] = self.calibration_error
        if self.interval is not None:
            result["interval"] = self.interval._asdict()
        if self.per_label is not None:
            result["per_label"] = {label: score._asdict() for label, score in self.per_label.items()}
        if self.confusions is not None:
            result["confusions"] = [confusion._asdict() for confusion in self.confusions]
        result |= {name: part.to_json() for name, part in self.parts.items()}
        return result | {"metrics": dict(self.metrics), "notes": list(self.notes)}


Scores = tuple[LabelScore, Mapping[str, LabelScore]]  # over all labels (micro), and for each


class SufficientStats(NamedTuple):
    """A figure as a function of sums over the examples, so that a resample costs one matrix product."""

    terms: Any  # (sums, examples): what each example adds to each sum; an array, or a sparse one
    figure: Callable[[NDArray[np.float64]], float]  # of (sums,)


def share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0


def f1_of[Count: (float, NDArray[np.float64])](gold: Count, found: Count, correct: Count) -> Count:
    """For a label that occurs."""
    return 2 * correct / (gold + found)


def mean_f1(counts: ArrayLike) -> float:
    """The mean F1 of the labels that occur, from (3, labels) counts: in the gold, found, and correct."""
    table = np.reshape(counts, (3, -1))
    scores = f1_of(*table[:, table.any(axis=0)])
    return share(float(np.sum(scores)), np.size(scores))


def count_scores(gold: Iterable[str], found: Iterable[str], correct: Iterable[str]) -> Scores:
    """Each argument names a label once for every occurrence."""
    counts = [Counter(labels) for labels in (gold, found, correct)]
    per_label = {label: _score(*(count[label] for count in counts)) for label in sorted(counts[0] | counts[1])}
    return _score(*(count.total() for count in counts)), per_label


def labelled_report(task: TaskName, examples: int, accuracy: float | None, scores: Scores) -> Report:
    (precision, recall, f1, _), per_label = scores
    macro_f1 = share(sum(score.f1 for score in per_label.values()), len(per_label))
    return Report(task, examples, accuracy, precision, recall, f1, macro_f1, per_label)


def sparse_terms(rows: Sequence[Sequence[int]], sums: int) -> Any:
    """Terms from a list for each example of the sums that it adds 1 to."""
    from scipy.sparse import csc_array  # type: ignore[import-untyped, unused-ignore]

    places = np.array([place for row in rows for place in row], np.int64)
    return csc_array((np.ones(len(places)), places, np.cumsum([0, *map(len, rows)])), (sums, len(rows)))


def resample(stats: SufficientStats) -> tuple[float, ...]:
    """The figure on each resample. The draws depend only on the number of examples, so two models' figures pair up."""
    from scipy.sparse import csr_array  # type: ignore[import-untyped, unused-ignore]

    terms = csr_array(stats.terms, dtype=float)  # a sparse product also starts no BLAS threads to wait for busy cores
    examples, generator = terms.shape[1], np.random.default_rng(0)
    weights = (np.bincount(generator.integers(examples, size=examples), minlength=examples) for _ in range(RESAMPLES))
    return tuple(float(stats.figure(terms @ times)) for times in weights)


def percentile_interval(name: str, resampled: ArrayLike) -> Interval:
    low, high = np.percentile(np.asarray(resampled, float), (2.5, 97.5)).tolist()
    return Interval(name, low, high)


def calibration_error(outcomes: Iterable[Outcome]) -> float | None:
    """Expected calibration error, over bins that hold their upper edge. None unless every score is a probability."""
    scores, are_right = np.array(list(outcomes), float).reshape(-1, 2).T  # None becomes NaN
    if not len(scores) or not np.all((scores >= 0) & (scores <= 1)):
        return None
    bins = (np.arange(1, _CALIBRATION_BINS) / _CALIBRATION_BINS).searchsorted(scores)
    return float(np.abs(np.bincount(bins, scores - are_right)).sum() / len(scores))


def known_spans[Range: (Span, PredictedSpan)](example: Example, spans: Iterable[Range] | None) -> list[Range]:
    """Those that can be judged: a span that touches a word whose tag nobody gave is neither right nor wrong.

    Nor is one of a type that the example's file does not mark.
    """
    if example.types is not None:
        spans = [span for span in spans or () if span.label in example.types]
    if not example.unknown:
        return list(spans or ())
    unknown = _unknown_characters(example)
    return [span for span in spans or () if unknown.find(1, span.start, span.end) < 0]


def of_known_words[T](example: Example, items: Iterable[T]) -> list[T]:
    """Of an item for each word, those of the words whose tags were given."""
    if not example.unknown:
        return list(items)
    unknown = _unknown_characters(example)
    return [item for item, word in zip(items, own_words(example), strict=True) if unknown.find(1, *word) < 0]


def class_outcomes(example: Example, prediction: Prediction) -> Iterator[Outcome]:
    if prediction.label is not None:
        yield prediction.score, prediction.label == example.label


def span_outcomes(example: Example, prediction: Prediction) -> Iterator[Outcome]:
    wanted = set(example.spans or ())
    return ((span.score, Span(*span[:3]) in wanted) for span in known_spans(example, prediction.spans))


def tag_outcomes(example: Example, prediction: Prediction) -> Iterator[Outcome]:
    if prediction.spans and example.tags:
        pairs = of_known_words(example, zip(prediction.spans, example.tags, strict=True))
        yield from ((span.score, span.label == tag) for span, tag in pairs)


def no_outcomes(example: Example, prediction: Prediction) -> Iterator[Outcome]:
    return iter(())


def _unknown_characters(example: Example) -> bytearray:
    mask = bytearray(len(example.text))
    for start, end in example.unknown:
        mask[start:end] = b"\1" * (end - start)
    return mask


def _score(gold: int, found: int, correct: int) -> LabelScore:
    f1 = f1_of(gold, found, correct) if gold + found else 0.0
    return LabelScore(share(correct, found), share(correct, gold), f1, gold)
