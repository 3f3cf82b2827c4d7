"""What `evaluate` adds to a model's scores: a cascade's gains, and the report page."""

import math
import os
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from finetune.console import log
from finetune.data.load import source_name
from finetune.data.types import Example, Prediction
from finetune.metrics.curves import threshold_for
from finetune.metrics.report import Report, Step
from finetune.metrics.score import score
from finetune.metrics.slices import Slicing, slicing_by
from finetune.models.base import Model
from finetune.models.loading import fetch
from finetune.publishing.report.error_analysis import Answer, Evaluation, answers_of
from finetune.publishing.report.page import render_page
from finetune.workflows.outputs import output_file
from finetune.workflows.predict import Cascade, short_name
from finetune.workflows.runs import Run, training_history

SHARES = (0, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1)


def evaluate_in_memory(
    model: Model, data: object, config: Mapping[str, Any], metrics: Sequence[str], by: str | None, below: float | None
) -> Evaluation:
    """With the answers, which a page needs and `Model.evaluate` does not keep."""
    corpus = (model.first if isinstance(model, Cascade) else model).test_corpus(data, config)
    slicing = None if by is None else slicing_by(by, corpus.examples, corpus.columns)
    if isinstance(model, Cascade):
        return evaluate_cascade(model, corpus.examples, metrics, slicing)
    answers, certainties = answers_of(corpus.examples, model.judged(corpus.examples))
    predictions = [answer.prediction for answer in answers]
    report = model.scored(corpus.examples, predictions, metrics, certainties=certainties, slicing=slicing, below=below)
    answered = [number for number, certainty in enumerate(certainties) if certainty >= (below or 0)]
    return Evaluation(report, [answers[number] for number in answered], [certainties[number] for number in answered])


def with_training_note(report: Report, model: Model, data: object) -> Report:
    """Only a run knows its training files."""
    run = model.saved and Run.of_model(model.saved.folder)
    if not run or not isinstance(data, str) or os.path.realpath(data) not in run.training_files:
        return report
    note = "The model was trained on this file, so these scores are too high. Its run has held-out scores."
    return replace(report, notes=(note, *report.notes))


def evaluate_cascade(
    cascade: Cascade, examples: Sequence[Example], metrics: Sequence[str], slicing: Slicing | None = None
) -> Evaluation:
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

    thresholds = [below for share in SHARES if (below := threshold_for(certainties, share)) < cascade.below]
    by_count = {bisect_left(certainties, below): below for below in [*reversed(thresholds), cascade.below]}
    steps = []
    for count, below in sorted(by_count.items()):
        _, figure = score(cascade.task, examples, answers_at(below)).headline
        steps.append(Step(below if math.isfinite(below) else None, count / len(examples), figure))
    predictions = answers_at(cascade.below if has_threshold else 0)
    report = cascade.first.scored(examples, predictions, metrics, slicing=slicing)
    asked = [handed for _, certainty, _, handed in answers if certainty < cascade.below]
    notes = [
        f"These scores are the cascade's: {len(asked):,} of {len(examples):,} examples were handed on."
        if has_threshold
        else "These scores are the first model's alone."
    ]
    if unanswered := asked.count(None):
        notes.append(f"Examples that the fallback left unanswered, which keep the first answer: {unanswered:,}.")
    report = replace(report, notes=(*report.notes, *notes), cascade=tuple(steps))
    return Evaluation(report, list(map(Answer, examples, predictions, strict=True)))


def write_report(out: Path, model: str, data: object, evaluation: Evaluation) -> None:
    splits = {Path(source_name(data)).name: evaluation}
    folder = fetch(model).folder if Path(model).expanduser().is_dir() else None
    history, run = training_history(folder) if folder else {}, folder and Run.of_model(folder)
    trained = run and (run.identity or {}).get("model")
    page = render_page(short_name(model), evaluation.report.task, splits, history, short_name(trained or model))
    with output_file(out) as file:
        file.write(page)
    log(f"Report: {out}")
