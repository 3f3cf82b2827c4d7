"""The one way from gold and predictions to a Report."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from finetune.data.origins import origin_note
from finetune.data.types import Example, Prediction
from finetune.errors import UserError
from finetune.metrics import spans
from finetune.metrics.classification import (
    class_tally,
    label_set_tally,
    score_classes,
    score_label_sets,
    score_tags,
    tag_tally,
)
from finetune.metrics.hf_evaluate import compute_metric
from finetune.metrics.report import Report
from finetune.reading import TaskName
from finetune.scoring import inputs, values
from finetune.scoring.bootstrap import Tally, percentile_interval, resample
from finetune.scoring.calibration import (
    Outcome,
    calibration_error,
    class_outcomes,
    no_outcomes,
    span_outcomes,
    tag_outcomes,
)

_MOST_LISTED = 20


class Scorer(NamedTuple):
    field: str  # where an Example keeps the gold, and a Prediction the answer
    report: Callable[[Sequence[Example], Sequence[Prediction]], Report]
    forms: Callable[[Sequence[Example], Sequence[Prediction]], list[inputs.Form]]
    tally: Callable[[Sequence[Example], Sequence[Prediction]], Tally]  # of the headline
    outcomes: Callable[[Example, Prediction], Iterable[Outcome]] = no_outcomes


SCORERS: dict[TaskName, Scorer] = {
    "classification": Scorer("label", score_classes, inputs.class_forms, class_tally, class_outcomes),
    "multilabel": Scorer("labels", score_label_sets, inputs.label_set_forms, label_set_tally),
    "regression": Scorer("value", values.score_values, inputs.value_forms, values.value_tally),
    "ner": Scorer("spans", spans.score_spans, inputs.span_forms, spans.span_tally, span_outcomes),
    "pos": Scorer("tags", score_tags, inputs.tag_forms, tag_tally, tag_outcomes),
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
    notes = _absences(len(gold) - len(pairs), sum(not _has(prediction, scorer.field) for _, prediction in pairs))
    gold, predicted = [example for example, _ in pairs], [prediction for _, prediction in pairs]
    report = scorer.report(gold, predicted)
    if interval and gold:
        resampled = resample(scorer.tally(gold, predicted))
        report = replace(report, interval=percentile_interval(report.headline[0], resampled), resampled=resampled)
    miscalibration = calibration_error(outcome for pair in pairs for outcome in scorer.outcomes(*pair))
    notes += [*report.notes, *_unknown_labels(report, known_labels), *filter(None, [origin_note(gold)])]
    results = {}
    if metrics and not gold:
        raise UserError("There are no labelled examples for --metric to score. Give labelled data.")
    for name in metrics:
        results[name], asked = compute_metric(name, scorer.forms(gold, predicted))
        notes += asked
    return replace(report, calibration_error=miscalibration, metrics=results, notes=tuple(notes))


def _has(record: Example | Prediction, field: str) -> bool:
    value = getattr(record, field)
    return math.isfinite(value) if isinstance(value, float) else value is not None


def _absences(unlabelled: int, unanswered: int) -> list[str]:
    counts = {
        "Examples with no gold, which were skipped": unlabelled,
        "Missing predictions, which count as wrong": unanswered,
    }
    return [f"{what}: {count:,}." for what, count in counts.items() if count]


def _unknown_labels(report: Report, known: Collection[str] | None) -> list[str]:
    if known is None:
        return []
    supports = {label: score.support for label, score in (report.per_label or {}).items() if score.support}
    unknown = sorted(supports.keys() - set(known), key=lambda label: (-supports[label], label))
    listed = ", ".join(f"{label} ({supports[label]:,})" for label in unknown[:_MOST_LISTED])
    more = f" and {len(unknown) - _MOST_LISTED:,} more" if len(unknown) > _MOST_LISTED else ""
    return [f"Gold labels that the model does not know, which count as errors: {listed}{more}."] if unknown else []
