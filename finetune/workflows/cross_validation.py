"""Out-of-fold answers for any model: for its score, its calibration and a review of its labels."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from finetune.config import Recipe
from finetune.console import launched_processes, log, reporting_to
from finetune.data.folds import NO_FOLD, can_hold_out, scored_folds, trained_share
from finetune.data.store import Indices, subset, total_characters
from finetune.data.types import Corpus, Example, Prediction
from finetune.errors import UserError
from finetune.metrics.learning_curve import error_ratio, learning_curve
from finetune.metrics.report import wilson_interval
from finetune.models.loading import fit_model
from finetune.models.metadata import has_learned_labels, kind_of
from finetune.models.pipeline import Pipeline, ScoredBatch
from finetune.models.train_records import OutOfFold, TrainInputs
from finetune.publishing.report.error_analysis import Evaluation, answers_of
from finetune.registry import MODELS, SENTENCE
from finetune.tasks.base import Scores, Task

CROSS_VALIDATION = "cross_validation"  # its name among the splits
FOLDS, SLOW_FOLDS = 5, 3
MAX_CHARACTERS = 1_000_000  # of training data that is cross-validated unasked


def default_folds(recipe: Recipe, splits: dict[str, Corpus], encoder: Path | None) -> tuple[int, int]:
    """Into how many folds the training data is cut, and how many of them are held out in turn."""
    examples, kind = splits["train"].examples, kind_of(recipe)
    if recipe.folds is not None:
        return recipe.folds, recipe.folds
    is_wanted = "dev" not in splits and kind != SENTENCE and recipe.processes == 1 and can_hold_out(examples)
    if recipe.positive and "dev" not in splits and kind != SENTENCE and not launched_processes():
        return fold_count(recipe), fold_count(recipe)  # a threshold needs every answer that can be had
    if not is_wanted or total_characters(examples) > MAX_CHARACTERS:
        return 0, 0
    if MODELS[kind].is_classical:
        return FOLDS, FOLDS
    return (0, 0) if "test" in splits or has_learned_labels(encoder) else (SLOW_FOLDS, 1)


def fold_count(recipe: Recipe) -> int:
    return recipe.folds or (FOLDS if MODELS[kind_of(recipe)].is_classical else SLOW_FOLDS)


class HeldOut(NamedTuple):
    """One model's scores for examples that it was not trained on."""

    task: Task[Any]
    batch: ScoredBatch

    @classmethod
    def of(cls, model: Pipeline, examples: Sequence[Example]) -> Self:
        [batch] = model.scored_batches([examples])
        return cls(model.task_spec, batch)

    def decoded(self) -> list[Prediction]:
        return self.task.decode(*self.batch)


def fit_on(inputs: TrainInputs, examples: Sequence[Example], dev: Sequence[Example] = ()) -> Pipeline:
    """A model that is not saved."""
    recipe, train = replace(inputs.recipe, processes=1, folds=0), replace(inputs.train, examples=examples)
    # Each quick model would repeat its settings.
    with reporting_to(not MODELS[kind_of(recipe)].is_classical):
        model = fit_model(TrainInputs(recipe, inputs.encoder, train, dev, None)).model
    assert isinstance(model, Pipeline)
    return model


def cross_validate(inputs: TrainInputs, gold: Sequence[Example], count: int, turns: int) -> OutOfFold | None:
    """`gold` is the training data as it was given. None where none of it can be held out."""
    spec, examples = MODELS[kind_of(inputs.recipe)], inputs.train.examples
    folds = scored_folds(gold, count, inputs.recipe.seed) if gold else np.array([NO_FOLD])
    count = int(folds.max()) + 1
    folds[folds >= turns] = NO_FOLD
    turns = min(turns, count)
    if not any(e.label_names or e.value is not None for e, fold in zip(gold, folds, strict=False) if fold != NO_FOLD):
        log("No example with a label or a span can be held out, so nothing is cross-validated.")
        return None

    def held_out(trained: Indices, held: Indices) -> HeldOut:
        return HeldOut.of(fit_on(inputs, subset(examples, np.sort(trained))), list(subset(gold, held)))

    log(f"Training on all but one of {count} folds, {'once' if turns == 1 else f'{turns} times'}.")
    try:
        found = [held_out(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(turns)]
        curve = []
        if spec.is_classical and inputs.folders and not inputs.dev:
            answers = [answer for part in found for answer in part.decoded()]
            curve = learning_curve(inputs.train.task, gold, folds, lambda *rows: held_out(*rows).decoded(), answers)
    except UserError as error:  # as where all values but one are the same
        if inputs.recipe.folds:
            raise
        log(f"A part of the data cannot be trained on, so there is no such score: {error}")
        return None
    method = f"Cross-validated in {count} folds."
    if turns < count:
        method = f"One of {count} folds was held out from a second model; --folds {count} holds out each in turn."
    out_of_fold = out_of_fold_of(found, method, trained_share(gold, count), can_calibrate=spec.settings != ())
    return out_of_fold._replace(learning_curve=curve)


def out_of_fold_of(found: list[HeldOut], method: str, share: float, *, can_calibrate: bool = True) -> OutOfFold:
    """`share` is that of the labels which each model was trained on."""
    calibrated = _calibrated(found) if can_calibrate else found[0].task
    held = [example for part in found for example in part.batch.examples]
    answers = [answer for task, batch in found for answer in batch.default_answers(task.calibrated_as(calibrated))]
    predictions, marginals = zip(*answers, strict=True)
    return OutOfFold(calibrated, held, predictions, method, error_ratio=error_ratio(share), marginals=marginals)


def _calibrated(found: list[HeldOut]) -> Task[Any]:
    """On the answers of all the folds whose models split words, and nest spans, as the first one's does."""

    def form(task: Task[Any]) -> tuple[object, ...]:
        return task.outputs, getattr(task, "cuts", ()), task.heads(crf=False)[1:]

    first = found[0].task
    if not first.calibrated_fields:
        return first
    alike = [(task, batch) for task, batch in found if form(task) == form(first)]
    examples = [example for _, batch in alike for example in batch.examples]
    parts = [task.whole_scores(batch.windows, batch.scores) for task, batch in alike]
    logits, *extra = map(np.concatenate, zip(*([part.logits, *part.extra_logits] for part in parts), strict=True))
    return first.calibrate(examples, first.whole_texts(examples), Scores(logits, parts[0].chain, extra_logits=extra))


def evaluation_of(out_of_fold: OutOfFold, model: Pipeline) -> Evaluation:
    answers, certainties = answers_of(out_of_fold.examples, out_of_fold.judged_by(model))
    report = model.scored(out_of_fold.examples, [answer.prediction for answer in answers], certainties=certainties)
    name, figure = report.headline
    if report.task == "classification":  # a bootstrap of few answers, nearly all right, would claim too much
        report = replace(report, interval=wilson_interval(name, figure, report.examples))
    if report.interval:
        high = 1 - (1 - report.interval.high) * out_of_fold.error_ratio
        report = replace(report, interval=report.interval._replace(high=high))
    notes = (
        f"{out_of_fold.method} The saved model trained on all rows, which the interval allows for.",
        "Expect this score only on texts like the training data, with the same mix of labels.",
        *report.notes,
    )
    return Evaluation(replace(report, notes=notes), answers, certainties)
