"""Scores as text for a terminal."""

import json
from collections.abc import Mapping, Sequence

from finetune.console import grid, one_line
from finetune.data.types import listing
from finetune.metrics.curves import AREAS
from finetune.metrics.report import Report
from finetune.registry import TaskName

ABSENT_LABELS = "Predicted, but with no example in the data"
_MAX_LABELS = 20
_WEAKEST_LABELS = 10
_MAX_CONFUSIONS = 5
_SHOWN_COVERAGES = (1, 0.95, 0.9, 0.8, 0.7, 0.5)
_SHOWN_PRECISIONS = (0.5, 0.8, 0.9, 0.95, 0.99)
_TITLES = {
    "f1": "F1",
    "macro_f1": "macro F1",
    "roc_auc": "ROC AUC",
    "pearson": "Pearson",
    "spearman": "Spearman",
    "rmse": "RMSE",
}
_JOINT_TITLES = {"accuracy": "intent accuracy", "f1": "slot F1"}


def render(report: Report) -> str:
    metrics = [f"{name}: {json.dumps(result, ensure_ascii=False)}" for name, result in report.metrics.items()]
    absent = [f"{ABSENT_LABELS}: {listing(report.absent_labels)}.", macro_rule(report)] if report.absent_labels else []
    classes = report.parts.get("intents")
    tables = [_nesting_table(report), _label_table(report, "slot" if classes else "label"), absent]
    tables += [_label_table(classes, "intent") if classes else [], _confusion_table(classes or report)]
    tables += [_slice_table(report), _precision_table(report), _coverage_table(report)]
    return paragraphs([_overall(report), *tables, metrics, report.notes, _cascade_table(report)])


def macro_rule(report: Report) -> str:
    """What the labels that are absent from the gold do to macro F1."""
    scores = [score.f1 for score in report.present_labels.values()]
    rule = "Macro F1 counts each such label as 0, as scikit-learn does."
    if not scores:
        return rule
    return f"{rule} Over the labels that the data has ({len(scores):,}), it is {_percent(sum(scores) / len(scores))}."


def render_weights(lists: Mapping[str, Sequence[tuple[str, float]]]) -> str:
    return paragraphs(
        [[title, *(f"{weight:+11.4g}  {name}" for name, weight in items)] for title, items in lists.items()]
    )


def paragraphs(blocks: Sequence[Sequence[str]]) -> str:
    return "\n\n".join("\n".join(map(one_line, lines)) for lines in blocks if lines)


def figure_title(name: str, task: TaskName | None = None) -> str:
    return (_TITLES | _JOINT_TITLES if task == "joint" else _TITLES).get(name, name.replace("_", " "))


def figure_text(name: str, value: float) -> str:
    if name == "rmse":
        return f"{value:.4g}"
    return f"{value:.4f}" if name in ("pearson", "spearman") else _percent(value)


def interval_text(name: str, low: float, high: float) -> str:
    return f"{figure_text(name, low)} to {figure_text(name, high)}"


def _overall(report: Report) -> list[str]:
    figures = dict([report.headline]) | report.shown_figures
    if report.confusions is not None and report.precision == report.accuracy:  # these three only repeat the accuracy
        figures = {name: value for name, value in figures.items() if name not in ("precision", "recall", "f1")}
    texts = {name: f"{figure_title(name, report.task)} {figure_text(name, value)}" for name, value in figures.items()}
    areas = [texts.pop(name) for name in AREAS if name in texts and name != report.headline[0]]
    parts = [*texts.values(), f"examples {report.examples:,}"]
    trust = []
    if report.interval:
        trust.append(f"95% interval of {figure_title(report.interval.name)}: {interval_text(*report.interval)}")
    if report.calibration_error is not None:
        trust.append(f"calibration error {report.calibration_error:.4f}")
    return ["   ".join(line) for line in (parts, trust, areas and [*areas, f"positive: {report.positive}"]) if line]


def _percent(fraction: float) -> str:
    return f"{100 * fraction:.2f}"


def _nesting_table(report: Report) -> list[str]:
    rows = [
        [name, *(_percent(part.figures[figure]) for figure in ("precision", "recall", "f1")), f"{part.support:,}"]
        for name, part in report.parts.items()
        if part.task == "ner"
    ]
    return grid(["spans", "precision", "recall", "F1", "support"], rows, names=1)


def _label_table(report: Report, title: str) -> list[str]:
    scores, footer = list(report.present_labels.items()), []
    if len(scores) > _MAX_LABELS:
        footer = [f"These are the weakest {_WEAKEST_LABELS} of {len(scores):,} labels; --json gives them all."]
        scores = sorted(scores, key=lambda item: (item[1].f1, -item[1].support))[:_WEAKEST_LABELS]
    rows = [[label, *map(_percent, score[:3]), f"{score.support:,}"] for label, score in scores]
    return grid([title, "precision", "recall", "F1", "support"], rows, names=1) + footer


def _confusion_table(report: Report) -> list[str]:
    commonest = (report.confusions or ())[:_MAX_CONFUSIONS]
    rows = [[gold, "(missing)" if found is None else found, f"{times:,}"] for gold, found, times in commonest]
    return grid(["gold", "mistaken for", "times"], rows, names=2)


def _slice_table(report: Report) -> list[str]:
    name = report.headline[0]
    rows = [
        [
            value,
            f"{part.examples:,}",
            figure_text(*part.headline),
            interval_text(*part.interval) if part.interval else "too few",
        ]
        for value, part in report.slices.items()
    ]
    return grid([report.sliced_by or "", "examples", figure_title(name, report.task), "95% interval"], rows, names=1)


def _precision_table(report: Report) -> list[str]:
    """Of one label, the lowest threshold that reaches each of a few precisions."""
    curve = report.precision_recall if report.positive else ()
    firsts = (next((point for point in curve if point.precision >= least), None) for least in _SHOWN_PRECISIONS)
    rows = [[f"{point.threshold:g}", *map(_percent, point[1:])] for point in dict.fromkeys(filter(None, firsts))]
    return grid([f"threshold of {report.positive}", "precision", "recall"], rows, names=1)


def _coverage_table(report: Report) -> list[str]:
    if len(report.coverage) < 2 or report.coverage[0].accuracy == 1:
        return []
    nearest = (min(report.coverage, key=lambda point: abs(point.coverage - share)) for share in _SHOWN_COVERAGES)
    rows = [[repr(below), f"{coverage:.1%}", _percent(right)] for below, coverage, right in dict.fromkeys(nearest)]
    return grid(["--below", "answered", "wholly right"], rows, names=1)


def _cascade_table(report: Report) -> list[str]:
    name = report.headline[0]
    rows = [
        ["(all)" if step.below is None else repr(step.below), f"{step.share:.1%}", figure_text(name, step.score)]
        for step in report.cascade
    ]
    return grid(["--below", "handed on", figure_title(name)], rows, names=1)
