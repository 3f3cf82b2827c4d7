"""Fills the page's template, with its charts and its confusion matrix."""

import base64
import hashlib
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.resources import files
from itertools import chain, product
from pathlib import PurePath
from typing import Any, NamedTuple

import jinja2
import numpy as np
from markupsafe import Markup
from numpy.typing import ArrayLike

from finetune.console import printable
from finetune.metrics.report import Report
from finetune.metrics.score import ABSENT_LABELS, SCORERS, figure_text, figure_title, macro_rule
from finetune.publishing.report.error_analysis import (
    MISSED,
    SPURIOUS,
    UNANSWERED,
    WRONG_BOUNDARY,
    Evaluation,
    Mistake,
    as_intent,
    excerpt,
    find_mistakes,
    to_show,
)
from finetune.registry import TaskName

WIDTH, HEIGHT = 300, 180  # of the plot, without its axes
MAX_POINTS, MAX_DOTS, BINS = 150, 1500, 10
FEW_LABELS, MANY_LABELS = 20, 100
OTHERS = "other labels"
MAX_LABELS, MAX_CONFUSIONS = 500, 10


def render_page(name: str, task: TaskName, splits: Mapping[str, Evaluation], history: Mapping[str, Any]) -> bytes:
    """Every split's scores are given, and the last one is shown in detail. `history` is a run's, or empty."""
    style, script, template = (_resource(file) for file in ("style.css", "filters.js", "page.html"))
    environment = jinja2.Environment(
        autoescape=True, finalize=_printable, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"number": "{:,}".format, "tick": "{:,.10g}".format, "digest": _digest}
    environment.filters["lookup"] = lambda key, table: table[key]
    environment.globals |= {"title": figure_title, "figure": figure_text, "figures": _figures, "excerpt": excerpt}
    environment.globals |= {"path": PurePath, "WIDTH": WIDTH, "HEIGHT": HEIGHT, "ABSENT_LABELS": ABSENT_LABELS}
    last = [*splits.values()][-1] if splits else None
    curves = _learning_curves(history, figure_title(last.report.headline[0]) if last else "score")
    details = _details(last) if last else {"calibration": []}
    page = environment.from_string(template).render(
        name=name, task=task, splits=splits, curves=curves, style=Markup(style), script=Markup(script), **details
    )
    return page.encode()


def _details(evaluation: Evaluation) -> dict[str, Any]:
    if intents := evaluation.report.parts.get("intents"):
        per_label = {as_intent(label): score for label, score in (intents.per_label or {}).items()}
        report = replace(evaluation.report, per_label=per_label | dict(evaluation.report.per_label or {}))
        evaluation = evaluation._replace(report=report)
    mistakes = find_mistakes(evaluation)
    shown = to_show(mistakes)
    errors = confusions(evaluation, mistakes) if evaluation.report.per_label else Counter()
    scores = sorted(evaluation.report.present_labels.items(), key=lambda item: (item[1].f1, -item[1].support))
    kinds_by_label: dict[str, Counter[str]] = {label: Counter() for mistake in shown for label in mistake.labels}
    for mistake in mistakes:
        for label in mistake.labels & kinds_by_label.keys():
            kinds_by_label[label][mistake.kind] += 1
    return {
        "calibration": _calibration_charts(evaluation),
        "label_scores": scores[:MAX_LABELS],
        "present_count": len(scores),
        "absent_labels": evaluation.report.absent_labels[:MAX_LABELS],
        "macro_rule": macro_rule(evaluation.report),
        "label_count": len(evaluation.report.per_label or ()),
        "matrices": matrices(evaluation, errors),
        "commonest": errors.most_common(MAX_CONFUSIONS),
        "mistakes": shown,
        "kinds": Counter(mistake.kind for mistake in mistakes),
        "kinds_by_label": dict(sorted(kinds_by_label.items())),
        "numbers": {label: number for number, label in enumerate(sorted(kinds_by_label))},
    }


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


def _learning_curves(history: Mapping[str, Any], figure: str) -> list[Chart]:
    """`figure` names the dev score. A model that is not trained in steps has no curves."""
    losses = [(step, loss) for step, loss in enumerate(history.get("losses", ()), 1) if loss is not None]
    scores = [(dev["step"], dev["score"]) for dev in history.get("dev_scores", ())]
    updates = _axis("update", [0, *(step for step, _ in losses + scores)])
    charts = []
    if losses:
        chunks = np.array_split(np.array(losses), min(len(losses), MAX_POINTS))
        means = [tuple(chunk.mean(axis=0)) for chunk in chunks]
        height = _axis("loss", [0, *(loss for _, loss in means)])
        charts.append(Chart("Training loss", "Averaged over neighbouring updates.", updates, height, means))
    if scores:
        best = history.get("best_update")
        scale = 1 if figure == "Pearson" else 100
        line = [(step, scale * score) for step, score in scores]
        dots = [Dot(step, y, 6 if step == best else 3, f"update {step:,}: {y:.4g}") for step, y in line]
        caption = f"The weights of update {best:,} were kept." if best else ""
        charts.append(Chart(f"Dev {figure}", caption, updates, _axis(figure, [y for _, y in line]), line, dots))
    if len(sizes := history.get("learning_curve", ())) > 1:
        line = [(point["examples"], (1 if figure == "Pearson" else 100) * point["score"]) for point in sizes]
        axes = _axis("training examples", [0, line[-1][0]]), _axis(figure, [y for _, y in line])
        dots = [Dot(x, y, 3, f"{x:,} examples: {y:.4g}") for x, y in line]
        caption = (
            f"Out of fold, from labels alone. Going from {line[-2][0]:,} examples to {line[-1][0]:,} changed it by "
        )
        charts.append(Chart("Would more labels pay?", f"{caption}{line[-1][1] - line[-2][1]:+.2g}.", *axes, line, dots))
    return charts


def _calibration_charts(evaluation: Evaluation) -> list[Chart]:
    """Nothing for a model that gives no scores."""
    if evaluation.report.task == "regression":
        return _predicted_against_gold(evaluation)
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
    return Axis(title, [step * number for number in range(math.floor(low / step), math.ceil(high / step) + 1)])


class Heading(NamedTuple):
    """A row or a column: a label, or a margin such as "missed"."""

    name: str
    is_label: bool = True


Counts = Counter[tuple[Heading, Heading]]  # by gold and predicted


class Cell(NamedTuple):
    row: int
    column: int
    times: int
    is_right: bool
    shade: float  # from 0 to 1


class Matrix(NamedTuple):
    rows: list[Heading]
    columns: list[Heading]
    cells: list[Cell]
    labels: int  # how many have a row of their own


def confusions(evaluation: Evaluation, mistakes: Sequence[Mistake]) -> Counts:
    """Everything off the diagonal."""
    if evaluation.report.task != "multilabel":
        return Counter(map(_place, mistakes))
    # A label that is missed was confused with each spurious one of the same text.
    texts: dict[int, tuple[list[Heading], list[Heading]]] = {}
    for mistake in mistakes:
        missed, spurious = texts.setdefault(id(mistake.answer), ([], []))
        sides = spurious if mistake.kind == SPURIOUS else missed
        sides.extend(map(Heading, mistake.labels))
    margins = [Heading(SPURIOUS, False)], [Heading(MISSED, False)]
    return Counter(pair for gold, found in texts.values() for pair in product(gold or margins[0], found or margins[1]))


def _place(mistake: Mistake) -> tuple[Heading, Heading]:
    margin = Heading(mistake.kind, False)
    has_own_column = mistake.kind in (MISSED, WRONG_BOUNDARY, UNANSWERED)
    row = margin if mistake.gold is None else Heading(mistake.gold)
    return row, margin if has_own_column else Heading(mistake.predicted or "")


def matrices(evaluation: Evaluation, errors: Counts) -> list[Matrix]:
    """One of all the labels if they are few; else one of the most confused, and a larger one."""
    scores = evaluation.report.per_label or {}
    right = {Heading(label): round(score.recall * score.support) for label, score in scores.items()}
    if len(right) <= FEW_LABELS:
        return [_matrix(list(right), right, errors)] if right else []
    commonest = [pair for pair, _ in errors.most_common()]
    between = [(gold, found) for gold, found in commonest if gold.is_label and found.is_label]
    ranked = [side for side in dict.fromkeys(chain(*between, *commonest, right)) if side.is_label]
    return [_matrix(_clustered(ranked[:size], between), right, errors) for size in (FEW_LABELS, MANY_LABELS)]


def _clustered(labels: list[Heading], commonest: list[tuple[Heading, Heading]]) -> list[Heading]:
    """Labels that are often confused become neighbours, so that their mistakes gather by the diagonal."""
    groups: dict[Heading, tuple[Heading, ...]] = {label: (label,) for label in labels}
    for gold, found in commonest:
        if gold in groups and found in groups and groups[gold] != groups[found]:
            first, second = groups[gold], groups[found]
            first = first[::-1] if 2 * first.index(gold) < len(first) - 1 else first
            second = second[::-1] if 2 * second.index(found) > len(second) - 1 else second
            groups |= dict.fromkeys(first + second, first + second)
    return list(chain.from_iterable(dict.fromkeys(groups.values())))


def _matrix(labels: list[Heading], right: dict[Heading, int], errors: Counts) -> Matrix:
    shown, others = set(labels), Heading(OTHERS, False)
    folded: Counts = Counter()
    for pair, times in errors.items():
        gold, found = (others if side.is_label and side not in shown else side for side in pair)
        folded[gold, found] += times
    rows, columns = ([*labels, *sorted({pair[axis] for pair in folded} - shown)] for axis in (0, 1))
    largest = max((times for pair, times in folded.items() if others not in pair), default=1)
    cells = [
        Cell(rows.index(gold), columns.index(found), times, False, 0 if others in (gold, found) else times / largest)
        for (gold, found), times in folded.items()
    ]
    diagonal = [Cell(place, place, right[label], True, 0) for place, label in enumerate(labels) if right[label]]
    return Matrix(rows, columns, diagonal + cells, len(labels))


def _figures(report: Report) -> dict[str, float]:
    """The headline first. With one label for each item, the micro figures would only repeat the accuracy."""
    repeats = ("precision", "recall", "f1") if report.confusions is not None else ()
    figures = dict([report.headline]) | report.shown_figures
    return {name: value for name, value in figures.items() if name not in repeats}


def _printable(value: Any) -> Any:
    """Beyond escaping: control characters are spelled out, so that none reorders or hides what is near it."""
    return printable(re.sub(r"[\t\r]", " ", value)) if isinstance(value, str) and type(value) is not Markup else value


def _resource(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _digest(source: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}"
