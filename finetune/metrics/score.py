"""The one way from gold and predictions to a Report, and from that to text."""

import json
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from finetune.console import grid, one_line
from finetune.data.labels import origin_note
from finetune.data.types import Example, Prediction, listing
from finetune.errors import UserError
from finetune.metrics import classification, hf_evaluate, joint, spans
from finetune.metrics.report import (
    Outcome,
    Report,
    SufficientStats,
    calibration_error,
    class_outcomes,
    no_outcomes,
    percentile_interval,
    resample,
    span_outcomes,
    tag_outcomes,
)
from finetune.registry import TaskName

ABSENT_LABELS = "Predicted, but with no example in the data"
_MAX_LISTED = 20
_MAX_LABELS = 20
_WEAKEST_LABELS = 10
_MAX_CONFUSIONS = 5
_TITLES = {"f1": "F1", "macro_f1": "macro F1", "pearson": "Pearson", "spearman": "Spearman", "rmse": "RMSE"}
_JOINT_TITLES = {"accuracy": "intent accuracy", "f1": "slot F1"}


class Scorer(NamedTuple):
    field: str  # where an Example keeps the gold, and a Prediction the answer
    report: Callable[[Sequence[Example], Sequence[Prediction]], Report]
    metric_inputs: Callable[[Sequence[Example], Sequence[Prediction]], list[hf_evaluate.MetricInputs]]
    stats: Callable[[Sequence[Example], Sequence[Prediction]], SufficientStats]  # of the headline
    outcomes: Callable[[Example, Prediction], Iterable[Outcome]] = no_outcomes


SCORERS: dict[TaskName, Scorer] = {
    "classification": Scorer(
        "label", classification.score_classes, hf_evaluate.class_inputs, classification.class_stats, class_outcomes
    ),
    "multilabel": Scorer(
        "labels", classification.score_label_sets, hf_evaluate.label_set_inputs, classification.label_set_stats
    ),
    "regression": Scorer("value", classification.score_values, hf_evaluate.value_inputs, classification.value_stats),
    "ner": Scorer("spans", spans.score_spans, hf_evaluate.span_inputs, spans.span_stats, span_outcomes),
    "pos": Scorer("tags", classification.score_tags, hf_evaluate.tag_inputs, classification.tag_stats, tag_outcomes),
    "joint": Scorer("spans", joint.score_joint, hf_evaluate.span_inputs, joint.joint_stats, joint.joint_outcomes),
}


def score(
    task: TaskName,
    gold: Sequence[Example],
    predicted: Sequence[Prediction],
    *,
    known_labels: Collection[str] | None = None,
    metrics: Sequence[str] = (),
    interval: bool = False,
) -> Report:
    """Score one prediction for each example. `known_labels` are the model's; for spans, types and not tags."""
    scorer = SCORERS[task]
    pairs = [pair for pair in zip(gold, predicted, strict=True) if _has(pair[0], scorer.field)]
    notes = _missing_notes(len(gold) - len(pairs), sum(not _has(prediction, scorer.field) for _, prediction in pairs))
    gold, predicted = [example for example, _ in pairs], [prediction for _, prediction in pairs]
    if partial := sum(bool(example.unknown) for example in gold):
        notes.append(f"Examples with words whose tags are unknown, and so are not scored: {partial:,}.")
    if any(example.types is not None for example in gold):
        notes.append("In each file, only the types that it marks are scored.")
    report = scorer.report(gold, predicted)
    if interval and gold:
        resampled = resample(scorer.stats(gold, predicted))
        report = replace(report, interval=percentile_interval(report.headline[0], resampled), resampled=resampled)
    miscalibration = calibration_error(outcome for pair in pairs for outcome in scorer.outcomes(*pair))
    notes += [*report.notes, *_unknown_labels(report, known_labels), *filter(None, [origin_note(gold)])]
    results = {}
    if metrics and not gold:
        raise UserError("There are no labelled examples for --metric to score. Give labelled data.")
    for name in metrics:
        results[name], asked = hf_evaluate.compute_metric(name, scorer.metric_inputs(gold, predicted))
        notes += asked
    return replace(report, calibration_error=miscalibration, metrics=results, notes=tuple(notes))


def render(report: Report) -> str:
    metrics = [f"{name}: {json.dumps(result, ensure_ascii=False)}" for name, result in report.metrics.items()]
    absent = [f"{ABSENT_LABELS}: {listing(report.absent_labels)}.", macro_rule(report)] if report.absent_labels else []
    classes = report.parts.get("intents")
    tables = [_nesting_table(report), _label_table(report, "slot" if classes else "label"), absent]
    tables += [_label_table(classes, "intent") if classes else [], _confusion_table(classes or report)]
    return paragraphs([_overall(report), *tables, metrics, report.notes])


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


def _has(record: Example | Prediction, field: str) -> bool:
    value = getattr(record, field)
    return math.isfinite(value) if isinstance(value, float) else value is not None


def _missing_notes(unlabelled: int, unanswered: int) -> list[str]:
    counts = {
        "Examples with no gold, which were skipped": unlabelled,
        "Missing predictions, which count as wrong": unanswered,
    }
    return [f"{what}: {count:,}." for what, count in counts.items() if count]


def _unknown_labels(report: Report, known: Collection[str] | None) -> list[str]:
    if known is None:
        return []
    scored = (report, *report.parts.values())[::-1]
    supports = {label: score.support for part in scored for label, score in part.present_labels.items()}
    unknown = sorted(supports.keys() - set(known), key=lambda label: (-supports[label], label))
    listed = ", ".join(f"{label} ({supports[label]:,})" for label in unknown[:_MAX_LISTED])
    more = f" and {len(unknown) - _MAX_LISTED:,} more" if len(unknown) > _MAX_LISTED else ""
    return [f"Gold labels that the model does not know, which count as errors: {listed}{more}."] if unknown else []


def _overall(report: Report) -> list[str]:
    figures = dict([report.headline]) | report.shown_figures
    if report.confusions is not None and report.precision == report.accuracy:  # these three only repeat the accuracy
        figures = {name: value for name, value in figures.items() if name not in ("precision", "recall", "f1")}
    parts = [f"{figure_title(name, report.task)} {figure_text(name, value)}" for name, value in figures.items()]
    trust = []
    if report.interval:
        trust.append(f"95% interval of {figure_title(report.interval.name)}: {interval_text(*report.interval)}")
    if report.calibration_error is not None:
        trust.append(f"calibration error {report.calibration_error:.4f}")
    return ["   ".join(line) for line in ([*parts, f"examples {report.examples:,}"], trust) if line]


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
