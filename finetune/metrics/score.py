"""The one way from gold and predictions to a Report."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from finetune.data.labels import count_origins, describe_origins
from finetune.data.types import Example, Prediction
from finetune.errors import UserError
from finetune.metrics import classification, hf_evaluate, joint, regression, spans
from finetune.metrics.curves import Coverage, PrecisionRecall, class_candidates, span_candidates
from finetune.metrics.report import HEADLINES, Report, class_outcomes, span_outcomes, tag_outcomes
from finetune.metrics.slices import Slicing, as_slice
from finetune.metrics.tally import Scorer, Tally
from finetune.registry import SPAN_TASKS, TaskName

_MAX_LISTED = 20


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


def _unknown_labels(report: Report, known: Collection[str] | None) -> list[str]:
    if known is None:
        return []
    scored = (report, *report.parts.values())[::-1]
    supports = {label: score.support for part in scored for label, score in part.present_labels.items()}
    unknown = sorted(supports.keys() - set(known), key=lambda label: (-supports[label], label))
    listed = ", ".join(f"{label} ({supports[label]:,})" for label in unknown[:_MAX_LISTED])
    more = f" and {len(unknown) - _MAX_LISTED:,} more" if len(unknown) > _MAX_LISTED else ""
    return [f"Gold labels that the model does not know, which count as errors: {listed}{more}."] if unknown else []
