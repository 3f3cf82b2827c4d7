"""The scores of one set of predictions."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from finetune.reading import TaskName

LEARNED_NOTHING = "The model learned nothing"

_HEADLINES: dict[TaskName, str] = {
    "classification": "accuracy",
    "multilabel": "macro_f1",
    "regression": "pearson",
    "ner": "f1",
    "pos": "accuracy",
}
_FIGURES = ("accuracy", "precision", "recall", "f1", "macro_f1", "pearson", "spearman", "rmse")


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

    @property
    def figures(self) -> dict[str, float]:
        """The overall figures that this task has."""
        return {name: value for name in _FIGURES if (value := getattr(self, name)) is not None}

    @property
    def headline(self) -> tuple[str, float]:
        """The figure to choose a model by. Higher is better."""
        name = _HEADLINES[self.task]
        return name, self.figures[name]

    def __repr__(self) -> str:
        """The overall figures, with the notes that bear on them."""
        figures = "".join(f", {name}={value:.4g}" for name, value in self.figures.items())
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
        return result | {"metrics": dict(self.metrics), "notes": list(self.notes)}
