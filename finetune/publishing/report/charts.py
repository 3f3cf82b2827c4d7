"""The page's charts, as points and axes for chart.html to draw."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from finetune.metrics.render import figure_title
from finetune.metrics.report import Report
from finetune.metrics.score import SCORERS
from finetune.publishing.report.error_analysis import Evaluation
from finetune.publishing.report.formatting import figure, is_percentage, number, percent

WIDTH, HEIGHT = 300, 180  # of the plot, without its axes
DIGIT_WIDTH = 7
MAX_POINTS, MAX_DOTS, BINS = 150, 1500, 10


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

    @property
    def label_width(self) -> int:
        return DIGIT_WIDTH * max(len(number(tick)) for tick in self.ticks)

    @property
    def spaced_ticks(self) -> list[float]:
        """Those whose labels fit side by side."""
        gap = WIDTH / (len(self.ticks) - 1)
        return self.ticks[:: math.ceil((self.label_width + DIGIT_WIDTH) / gap)]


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


def training_charts(history: Mapping[str, Any], headline: str) -> list[Chart]:
    """`headline` names the score, unless the run was selected by another. Only training in steps has curves."""
    losses = [(step, loss) for step, loss in enumerate(history.get("losses", ()), 1) if loss is not None]
    chosen_by = history.get("select_by", headline)
    sign = -1 if chosen_by == "rmse" else 1  # training keeps it negated, so that higher is better
    scores = {dev["step"]: sign * dev["score"] for dev in history.get("dev_scores", ())}
    sizes = {point["examples"]: point["score"] for point in history.get("learning_curve", ())}
    updates = _axis("update", [0, *dict(losses), *scores])
    charts = []
    if losses:
        chunks = np.array_split(np.array(losses), min(len(losses), MAX_POINTS))
        means = [tuple(chunk.mean(axis=0)) for chunk in chunks]
        height = _axis("loss", [0, *(loss for _, loss in means)])
        charts.append(Chart("Training loss", "Averaged over neighbouring updates.", updates, height, means))
    if scores:
        best = history.get("best_update")
        caption = f"The weights of update {best:,} were kept." if best else ""
        charts.append(_score_chart(f"Dev {figure_title(chosen_by)}", caption, updates, scores, chosen_by, best))
    if len(sizes) > 1:
        *_, fewer, most = sizes
        before, after = (f"{figure(headline, sizes[size])} with {size:,}" for size in (fewer, most))
        caption = f"Out of fold, from labels alone: {before} examples, and {after}."
        across = _axis("training examples", [0, most])
        charts.append(_score_chart("Would more labels pay?", caption, across, sizes, headline))
    return charts


def _score_chart(
    title: str, caption: str, across: Axis, scores: Mapping[int, float], name: str, best: int | None = None
) -> Chart:
    scale, unit = (100, ", %") if is_percentage(name) else (1, "")
    dots = [
        Dot(x, scale * score, 6 if x == best else 3, f"{across.title} {x:,}: {figure(name, score)}")
        for x, score in scores.items()
    ]
    height = _axis(figure_title(name) + unit, [dot.y for dot in dots])
    return Chart(title, caption, across, height, [dot[:2] for dot in dots], dots)


def answer_charts(evaluation: Evaluation) -> list[Chart]:
    if evaluation.report.task == "regression":
        return _predicted_against_gold(evaluation)
    return [*_calibration(evaluation), *_coverage(evaluation.report), *_precision_recall(evaluation.report)]


def _coverage(report: Report) -> list[Chart]:
    dots = [
        Dot(
            100 * coverage,
            100 * accuracy,
            2.5,
            f"--below {below}: {percent(coverage)} answered, {percent(accuracy)} of them right",
        )
        for below, coverage, accuracy in report.coverage
        if coverage  # with no answer there is no accuracy
    ]
    if not dots:
        return []
    axes = _axis("coverage, %", [0, 100]), _axis("accuracy, %", [100, *(dot.y for dot in dots)])
    caption = "As --below rises, fewer items are answered. Accuracy is the share of those that are wholly right."
    return [Chart("Accuracy against coverage", caption, *axes, [dot[:2] for dot in dots], dots)]


def _precision_recall(report: Report) -> list[Chart]:
    dots = [
        Dot(
            100 * recall,
            100 * precision,
            2.5,
            f"threshold {threshold}: precision {percent(precision)}, recall {percent(recall)}",
        )
        for threshold, precision, recall in report.precision_recall
    ]
    if not dots:
        return []
    positive = report.positive
    caption = f"Each dot is a threshold, for {'all labels together' if positive is None else f'the label {positive}'}."
    axes = _axis("recall, %", [0, 100]), _axis("precision, %", [0, 100])
    return [Chart("Precision against recall", caption, *axes, [dot[:2] for dot in dots], dots)]


def _calibration(evaluation: Evaluation) -> list[Chart]:
    """Nothing for a model that gives no scores."""
    scores, are_right = np.array(_confidences_and_hits(evaluation), float).reshape(-1, 2).T  # None becomes NaN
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


def _confidences_and_hits(evaluation: Evaluation) -> list[tuple[float | None, bool]]:
    labelled = [(example, prediction) for example, prediction, _ in evaluation.answers if example.is_labelled]
    if evaluation.report.task != "multilabel":
        return [outcome for pair in labelled for outcome in SCORERS[evaluation.report.task].outcomes(*pair)]
    return [
        (prediction.probabilities.get(label), label in (example.labels or ()))
        for example, prediction in labelled
        if prediction.probabilities
        for label in prediction.labels or ()
    ]


def _predicted_against_gold(evaluation: Evaluation) -> list[Chart]:
    pairs = np.array([(answer.example.value, answer.prediction.value) for answer in evaluation.answers], float)
    pairs = pairs[np.isfinite(pairs).all(axis=1)]
    if not len(pairs):
        return []
    drawn = pairs[:: math.ceil(len(pairs) / MAX_DOTS)].tolist()
    caption = f"{len(drawn):,} of {len(pairs):,} examples. Right answers lie on the diagonal."
    dots = [Dot(gold, found, 2, "") for gold, found in drawn]
    return [Chart("Calibration", caption, _axis("gold", drawn), _axis("predicted", drawn), (), dots, has_diagonal=True)]


def _axis(title: str, values: ArrayLike) -> Axis:
    """Round ticks that take in the values."""
    low, high = float(np.asarray(values).min()), float(np.asarray(values).max())
    if high - low <= 1e-9 * abs(high):
        low, high = low - (abs(low) / 10 or 1), high + (abs(high) / 10 or 1)
    unit = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if (high - low) / (unit * factor) <= 5)
    return Axis(title, [step * n for n in range(math.floor(low / step), math.ceil(high / step) + 1)])
