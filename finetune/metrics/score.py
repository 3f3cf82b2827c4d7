"""The one way from gold and predictions to a Report, and from that to text."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from finetune.console import grid, one_line
from finetune.data.labels import count_origins, describe_origins
from finetune.data.types import Example, Prediction, listing
from finetune.errors import UserError
from finetune.metrics import classification, hf_evaluate, joint, regression, spans
from finetune.metrics.curves import AREAS, Coverage, PrecisionRecall, class_candidates, span_candidates
from finetune.metrics.report import HEADLINES, Report, class_outcomes, span_outcomes, tag_outcomes
from finetune.metrics.slices import Slicing, as_slice
from finetune.metrics.tally import Scorer, Tally
from finetune.registry import SPAN_TASKS, TaskName

ABSENT_LABELS = "Predicted, but with no example in the data"
_MAX_LISTED = 20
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


SCORERS: dict[TaskName, Scorer] = {
    "classification": Scorer(
        "label",
        classification.count_classes,
        classification.class_report,
        hf_evaluate.class_inputs,
        classification.class_matches,
        class_outcomes,
    ),
    "multilabel": Scorer(
        "labels",
        classification.count_label_sets,
        classification.label_set_report,
        hf_evaluate.label_set_inputs,
        classification.label_set_matches,
    ),
    "regression": Scorer("value", regression.count_values, regression.value_report, hf_evaluate.value_inputs),
    "ner": Scorer(
        "spans", spans.count_spans, spans.span_report, hf_evaluate.span_inputs, spans.span_matches, span_outcomes
    ),
    "pos": Scorer(
        "tags",
        classification.count_tags,
        classification.tag_report,
        hf_evaluate.tag_inputs,
        classification.tag_matches,
        tag_outcomes,
    ),
    "joint": Scorer(
        "spans",
        joint.count_joint,
        joint.joint_report,
        hf_evaluate.span_inputs,
        joint.joint_matches,
        joint.joint_outcomes,
    ),
}


def score(
    task: TaskName,
    gold: Sequence[Example],
    predicted: Sequence[Prediction],
    *,
    known_labels: Collection[str] | None = None,
    metrics: Sequence[str] = (),
    interval: bool = False,
    headline: str | None = None,
    positive: str | None = None,
) -> Report:
    """Score one prediction for each example. The keywords are those of `Scoresheet`."""
    sheet = Scoresheet(task, known_labels, metrics, interval, headline, positive)
    sheet.add(gold, predicted)
    return sheet.report()


def selection_score(report: Report, select_by: str | None = None) -> float:
    """That figure, or else the headline. Higher is better, so RMSE is negated."""
    name = select_by or report.headline[0]
    return -report.figures[name] if name == "rmse" else report.figures[name]


@dataclass(eq=False)
class Scoresheet:
    """Takes batches, and gives the report of them all. Only for `metrics` does it keep them."""

    task: TaskName
    known_labels: Collection[str] | None = None  # the model's; for spans, types and not tags
    metrics: Sequence[str] = ()  # of the evaluate library
    interval: bool = False  # with the curves, which scoring during training also does without
    headline: str | None = None  # the figure that comes first and is resampled, if not the task's own
    positive: str | None = None
    slicing: Slicing | None = None
    below: float | None = None  # items that are less certain are not scored

    def __post_init__(self) -> None:
        self._scorer = SCORERS[self.task]
        self._whole, self._slices = self._new_tally(), defaultdict[str, Tally](self._new_tally)
        self._coverage, self._precision_recall = Coverage(), PrecisionRecall()
        self._totals, self._origins = Counter[str](), Counter[str | None]()
        self._abstained = Counter[str]()  # by slice
        self._kept: tuple[list[Example], list[Prediction]] = [], []

    def add(
        self, gold: Sequence[Example], predicted: Sequence[Prediction], certainties: Sequence[float] | None = None
    ) -> None:
        rows = [n for n, (example, _) in enumerate(zip(gold, predicted, strict=True)) if self._scorer.has(example)]
        self._totals["unlabelled"] += len(gold) - len(rows)
        if certainties and (matches := self._scorer.matches):
            self._coverage.add((certainties[n] for n in rows), (matches(gold[n], predicted[n]).is_right for n in rows))
            answered = [n for n in rows if certainties[n] >= (self.below or 0)]
            self._totals["abstained"] += len(rows) - len(answered)
            if self.slicing:
                self._abstained.update(self.slicing.name_of(gold[n]) for n in sorted({*rows} - {*answered}))
            rows = answered
        self._add_answered([gold[n] for n in rows], [predicted[n] for n in rows])
        if self.slicing:
            by_name = defaultdict(list)
            for n in rows:
                by_name[self.slicing.name_of(gold[n])].append(n)
            for name, own in by_name.items():
                self._slices[name].add([gold[n] for n in own], [predicted[n] for n in own])

    def report(self) -> Report:
        report = self._report_of(self._whole, self.positive)
        if self._totals["abstained"] and not report.examples:
            raise UserError(f"No answer is as certain as {self.below}, so there is nothing to score. Lower --below.")
        notes = [*self._notes(report.examples), *report.notes, *_unknown_labels(report, self.known_labels)]
        notes += filter(None, [describe_origins(self._origins)])
        results = {}
        if self.metrics and not report.examples:
            raise UserError("There are no labelled examples for --metric to score. Give labelled data.")
        for name in self.metrics:
            results[name], asked = hf_evaluate.compute_metric(name, self._scorer.metric_inputs(*self._kept))
            notes += asked
        slices = {name: as_slice(self._report_of(tally, report.positive)) for name, tally in self._slices.items()}
        if self._abstained:  # a slice that is hardly answered would otherwise look perfect, or vanish
            slices = {name: replace(own, abstained=self._abstained[name]) for name, own in slices.items()}
            totals = self._abstained + Counter({name: own.examples for name, own in slices.items()})
            counts = ", ".join(f"{name} {count:,} of {totals[name]:,}" for name, count in self._abstained.most_common())
            notes.append(f"Not answered, by slice: {counts}.")
        intents = report.parts.get("intents")
        ranked = intents if intents and self.positive in intents.present_labels else report
        supports = {label: score.support for label, score in ranked.present_labels.items()}
        return replace(
            report,
            metrics=results,
            notes=tuple(notes),
            coverage=self._coverage.curve(),
            precision_recall=self._precision_recall.curve(supports, report.positive),
            sliced_by=self.slicing and self.slicing.column,
            slices=dict(sorted(slices.items(), key=lambda item: (-item[1].examples, item[0]))),
            abstained=None if self.below is None else self._totals["abstained"],
        )

    def _new_tally(self) -> Tally:
        return Tally(self.task, self._scorer, (self.headline or HEADLINES[self.task]) if self.interval else None)

    def _report_of(self, tally: Tally, positive: str | None) -> Report:
        report = tally.report(positive)
        return replace(report, headline_name=self.headline) if self.headline in report.figures else report

    def _add_answered(self, gold: list[Example], predicted: list[Prediction]) -> None:
        self._whole.add(gold, predicted)
        self._totals["unanswered"] += sum(not self._scorer.has(prediction) for prediction in predicted)
        self._totals["with unknown tags"] += sum(bool(example.unknown) for example in gold)
        self._totals["with some types"] += sum(example.types is not None for example in gold)
        self._origins.update(count_origins(gold))
        if self.metrics:
            self._kept[0].extend(gold)
            self._kept[1].extend(predicted)
        if self.interval and predicted and self.task not in ("regression", "pos"):
            is_of_spans = self.task in SPAN_TASKS and self.positive not in (predicted[0].probabilities or ())
            candidates = map(span_candidates if is_of_spans else class_candidates, gold, predicted, strict=True)
            self._precision_recall.add(chain.from_iterable(candidates))

    def _notes(self, scored: int) -> list[str]:
        counted = {
            "unlabelled": "Examples with no gold, which were skipped",
            "unanswered": "Missing predictions, which count as wrong",
            "with unknown tags": "Examples with words whose tags are unknown, and so are not scored",
        }
        notes = [f"{what}: {self._totals[name]:,}." for name, what in counted.items() if self._totals[name]]
        if self._totals["with some types"]:
            notes.append("In each file, only the types that it marks are scored.")
        if self.below is not None:
            total = scored + self._totals["abstained"]
            notes.append(f"These scores are of the {scored:,} of {total:,} examples answered at --below {self.below}.")
        return notes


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
