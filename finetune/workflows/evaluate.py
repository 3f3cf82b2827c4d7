"""What `evaluate` adds to a model's scores: a cascade's gains, and the report page."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from finetune.console import log
from finetune.data.load import source_name
from finetune.data.types import Example, Prediction
from finetune.metrics.comparison import Step
from finetune.metrics.score import score
from finetune.models.loading import fetch
from finetune.publishing.report.error_analysis import Answer, Evaluation
from finetune.publishing.report.page import render_page
from finetune.workflows.outputs import output_file
from finetune.workflows.predict import Cascade, short_name
from finetune.workflows.runs import Run, training_history

SHARES = (0, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1)


def evaluate_cascade(
    cascade: Cascade, examples: Sequence[Example], metrics: Sequence[str]
) -> tuple[Evaluation, list[Step]]:
    """The cascade's answers, or without a threshold the first model's own, and the score at each share handed on."""
    has_threshold = math.isfinite(cascade.below)
    if not has_threshold:
        log(
            f"All {len(examples):,} examples go to the fallback, to score every share. --below P sends only the unsure."
        )
    answers = list(cascade.with_both(examples))
    certainties = sorted(certainty for _, certainty, _, _ in answers)

    def answers_at(below: float) -> list[Prediction]:
        return [handed if handed and certainty < below else own for _, certainty, own, handed in answers]

    thresholds = [below for share in SHARES if (below := _threshold(certainties, share)) < cascade.below]
    by_count = {bisect_left(certainties, below): below for below in [*reversed(thresholds), cascade.below]}
    steps = []
    for count, below in sorted(by_count.items()):
        _, figure = score(cascade.task, examples, answers_at(below)).headline
        steps.append(Step(below if math.isfinite(below) else None, count / len(examples), figure))
    predictions = answers_at(cascade.below if has_threshold else 0)
    report = cascade.scored(examples, predictions, metrics)
    asked = [handed for _, certainty, _, handed in answers if certainty < cascade.below]
    notes = [
        f"These scores are the cascade's: {len(asked):,} of {len(examples):,} examples were handed on."
        if has_threshold
        else "These scores are the first model's alone."
    ]
    if unanswered := asked.count(None):
        notes.append(f"Examples that the fallback left unanswered, which keep the first answer: {unanswered:,}.")
    return Evaluation(
        replace(report, notes=(*report.notes, *notes)), list(map(Answer, examples, predictions, strict=True))
    ), steps


def write_report(out: Path, model: str, data: str, evaluation: Evaluation) -> None:
    splits = {Path(source_name(data)).name: evaluation}
    folder = fetch(model).folder if Path(model).expanduser().is_dir() else None
    history, run = training_history(folder) if folder else {}, folder and Run.of_model(folder)
    trained = run and (run.identity or {}).get("model")
    page = render_page(short_name(model), evaluation.report.task, splits, history, short_name(trained or model))
    with output_file(out) as file:
        file.write(page)
    log(f"Report: {out}")


def _threshold(certainties: Sequence[float], share: float) -> float:
    """The shortest decimal with that share of the sorted certainties below it; with fewer, where several are equal."""
    count = round(share * len(certainties))
    if count == len(certainties):
        return math.inf
    count = bisect_left(certainties, certainties[count])
    if not count:
        return 0
    floors = (math.floor(certainties[count] * 10**digits) / 10**digits for digits in range(17))
    return next((below for below in floors if bisect_left(certainties, below) == count), certainties[count])
