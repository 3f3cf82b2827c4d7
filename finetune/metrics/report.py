"""The scores of one set of predictions: its figures, their intervals and its curves."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from html import escape
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from finetune.console import printable
from finetune.data.types import Example, PredictedSpan, Prediction, Span
from finetune.data.words import own_words
from finetune.display import Table, Tabular, as_plain_html
from finetune.registry import TaskName

Outcome = tuple[float | None, bool]  # an answer's score, and whether the answer is right

LEARNED_NOTHING = "The model learned nothing"
RESAMPLES = 1_000
HEADLINES: dict[TaskName, str] = {
    "classification": "accuracy",
    "multilabel": "macro_f1",
    "regression": "pearson",
    "ner": "f1",
    "pos": "accuracy",
    "joint": "exact_match",
}
_FIGURES = (
    *("exact_match", "accuracy", "precision", "recall", "f1", "macro_f1"),
    *("roc_auc", "average_precision", "pearson", "spearman", "rmse"),
)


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
    """A 95% interval for the figure of that name."""

    name: str
    low: float
    high: float


class CoveragePoint(NamedTuple):
    """What `predict --below` gives."""

    below: float
    coverage: float  # the share of the items that are answered
    accuracy: float  # the share of those that are wholly right


class PrecisionRecallPoint(NamedTuple):
    threshold: float  # the probability from which a label or span is given
    precision: float
    recall: float


class Step(NamedTuple):
    """A cascade at one threshold."""

    below: float | None  # None hands on every item
    share: float  # of the items, that are handed on
    score: float  # the task's headline figure


@dataclass(frozen=True)
class Report(Tabular):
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
    positive: str | None = None  # the label that the two areas and `precision_recall` are of
    roc_auc: float | None = None  # for two classes
    average_precision: float | None = None
    coverage: tuple[CoveragePoint, ...] = ()  # from all the items to the surest few
    precision_recall: tuple[PrecisionRecallPoint, ...] = ()  # from the lowest threshold up
    sliced_by: str | None = None
    slices: Mapping[str, Report] = field(default_factory=dict)  # by the value in that column, the largest first
    abstained: int | None = None  # with `below`: the examples that got no answer, and are not among `examples`
    cascade: tuple[Step, ...] = ()  # with a fallback
    headline_name: str | None = None  # where it is not the task's own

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
        """The figure to choose a model by. Higher is better, unless `rmse` was asked for."""
        name = self.headline_name or HEADLINES[self.task]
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
        for name in ("positive", "abstained", "sliced_by"):
            if getattr(self, name) is not None:
                result[name] = getattr(self, name)
        if self.slices:
            result["slices"] = {name: part.to_json() for name, part in self.slices.items()}
        for name in ("coverage", "precision_recall", "cascade"):
            if points := getattr(self, name):
                result[name] = [point._asdict() for point in points]
        return result | {"metrics": dict(self.metrics), "notes": list(self.notes)}

    def _records(self) -> list[Mapping[str, Any]]:
        """A row for each slice; without slices, for each label; for regression, the one row of its figures."""
        if self.slices:
            return [{"slice": name, **part.summary()} for name, part in self.slices.items()]
        if self.per_label:
            return [{"label": label, **score._asdict()} for label, score in self.per_label.items()]
        return [self.summary()]

    def summary(self) -> Mapping[str, Any]:
        name, figure = self.headline
        _, low, high = self.interval or (name, None, None)
        return {"examples": self.examples, name: figure, "low": low, "high": high} | self.shown_figures

    def _repr_html_(self) -> str:
        details = super()._repr_html_() if self.slices or self.per_label else ""
        notes = "".join(f"<p>{escape(printable(note))}</p>" for note in self.notes)
        return Table([self.summary()])._repr_html_() + details + as_plain_html(notes)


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


def percentile_interval(name: str, resampled: ArrayLike) -> Interval:
    low, high = np.percentile(np.asarray(resampled, float), (2.5, 97.5)).tolist()
    return Interval(name, low, high)


def wilson_interval(name: str, figure: float, examples: int) -> Interval:
    """For a share of the examples. Unlike a bootstrap's, it has a width where all of a few are right."""
    from scipy.stats import binomtest

    low, high = binomtest(round(figure * examples), examples).proportion_ci(method="wilson")
    return Interval(name, float(low), float(high))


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
    if prediction.label is not None and example.label is not None:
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
