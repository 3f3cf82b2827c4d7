"""Charts as coordinates, for the template to draw."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from finetune.publishing.report.answers import Evaluation
from finetune.scoring.scorers import SCORERS

WIDTH, HEIGHT = 300, 180  # of the plot, without its axes
MOST_POINTS, MOST_DOTS, BINS = 150, 1500, 10


class Dot(NamedTuple):
    x: float
    y: float
    radius: float
    about: str


class Axis(NamedTuple):
    title: str
    ticks: list[float]  # the first and the last are its ends

    def share(self, value: float) -> float:
        return (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])


class Chart(NamedTuple):
    title: str
    caption: str
    x: Axis
    y: Axis
    line: Sequence[tuple[float, float]] = ()
    dots: Sequence[Dot] = ()
    has_diagonal: bool = False

    def at(self, x: float, y: float) -> tuple[float, float]:
        return round(WIDTH * self.x.share(x), 1), round(HEIGHT * (1 - self.y.share(y)), 1)


def learning_curves(history: Mapping[str, Any], figure: str) -> list[Chart]:
    """`figure` names the dev score. A model that is not trained in steps has no curves."""
    losses = [(step, loss) for step, loss in enumerate(history.get("losses", ()), 1) if loss is not None]
    scores = [(dev["step"], dev["score"]) for dev in history.get("dev_scores", ())]
    updates = _axis("update", [0, *(step for step, _ in losses + scores)])
    charts = []
    if losses:
        means = [tuple(part.mean(axis=0)) for part in np.array_split(np.array(losses), min(len(losses), MOST_POINTS))]
        height = _axis("loss", [0, *(loss for _, loss in means)])
        charts.append(Chart("Training loss", "Averaged over neighbouring updates.", updates, height, means))
    if scores:
        best = history.get("best_update")
        scale = 1 if figure == "Pearson" else 100
        line = [(step, scale * score) for step, score in scores]
        dots = [Dot(step, y, 6 if step == best else 3, f"update {step:,}: {y:.4g}") for step, y in line]
        caption = f"The weights of update {best:,} were kept." if best else ""
        charts.append(Chart(f"Dev {figure}", caption, updates, _axis(figure, [y for _, y in line]), line, dots))
    return charts


def calibration(evaluation: Evaluation) -> list[Chart]:
    """Nothing for a model that gives no scores."""
    if evaluation.report.task == "regression":
        return _predicted_against_gold(evaluation)
    scores, are_right = np.array(_outcomes(evaluation), float).reshape(-1, 2).T  # None becomes NaN
    if not len(scores) or np.isnan(scores).any():
        return []
    counts, sums, hits = (
        np.histogram(scores.clip(0, 1), BINS, (0, 1), weights=w)[0] for w in (None, scores, are_right)
    )
    dots = [
        Dot(100 * total / n, 100 * right / n, 2.5 + 7 * math.sqrt(n / counts.max()), f"{right:,.0f} right of {n:,}")
        for n, total, right in zip(counts.tolist(), sums.tolist(), hits.tolist(), strict=True)
        if n
    ]
    axes = _axis("score, %", [0, 100]), _axis("right, %", [0, 100])
    caption = "Under the diagonal, the model is too sure. Larger dots hold more answers."
    return [Chart("Calibration", caption, *axes, [dot[:2] for dot in dots], dots, has_diagonal=True)]


def _outcomes(evaluation: Evaluation) -> list[tuple[float | None, bool]]:
    if evaluation.report.task != "multilabel":
        outcomes = SCORERS[evaluation.report.task].outcomes
        return [outcome for answer in evaluation.answers for outcome in outcomes(answer.example, answer.prediction)]
    return [
        (prediction.probabilities.get(label), label in (example.labels or ()))
        for example, prediction, _ in evaluation.answers
        if prediction.probabilities
        for label in prediction.labels or ()
    ]


def _predicted_against_gold(evaluation: Evaluation) -> list[Chart]:
    pairs = np.array([(answer.example.value, answer.prediction.value) for answer in evaluation.answers], float)
    pairs = pairs[np.isfinite(pairs).all(axis=1)]
    if not len(pairs):
        return []
    drawn = pairs[:: math.ceil(len(pairs) / MOST_DOTS)].tolist()
    caption = f"{len(drawn):,} of {len(pairs):,} examples. Right answers lie on the diagonal."
    dots = [Dot(gold, found, 2, "") for gold, found in drawn]
    return [Chart("Calibration", caption, _axis("gold", drawn), _axis("predicted", drawn), (), dots, has_diagonal=True)]


def _axis(title: str, values: ArrayLike) -> Axis:
    """Round ticks that take in the values."""
    low, high = float(np.min(values)), float(np.max(values))
    if high - low <= 1e-9 * abs(high):
        low, high = low - (abs(low) / 10 or 1), high + (abs(high) / 10 or 1)
    unit = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if (high - low) / (unit * factor) <= 5)
    return Axis(title, [step * number for number in range(math.floor(low / step), math.ceil(high / step) + 1)])
