"""Out-of-fold answers for any model: for its score, its calibration and a review of its labels."""

import io
from collections.abc import Sequence
from contextlib import nullcontext, redirect_stderr
from dataclasses import replace
from typing import Any

import numpy as np

from finetune.config import Recipe
from finetune.console import log
from finetune.data.folds import NO_FOLD, can_hold_out, scored_folds
from finetune.data.split import Indices
from finetune.data.types import Corpus, Example, Prediction
from finetune.errors import UserError
from finetune.metrics.learning_curve import learning_curve
from finetune.metrics.report import Interval
from finetune.models.base import Model, OutOfFold, Pipeline, ScoredBatch, TrainInputs
from finetune.models.loading import fit_model
from finetune.models.metadata import kind_of
from finetune.publishing.report.error_analysis import Answer, Evaluation
from finetune.registry import MODELS, SENTENCE
from finetune.tasks.base import Scores, Task

CROSS_VALIDATION = "cross_validation"  # its name among the splits
FOLDS, SLOW_FOLDS = 5, 3
MAX_CHARACTERS = 1_000_000  # of training data that is cross-validated unasked


def default_folds(recipe: Recipe, splits: dict[str, Corpus]) -> tuple[int, int]:
    """Into how many folds the training data is cut, and how many of them are held out in turn."""
    examples, kind = splits["train"].examples, kind_of(recipe)
    if recipe.folds is not None:
        return recipe.folds, recipe.folds
    is_wanted = "dev" not in splits and kind != SENTENCE and recipe.processes == 1 and can_hold_out(examples)
    if not is_wanted or sum(example.characters for example in examples) > MAX_CHARACTERS:
        return 0, 0
    if MODELS[kind].is_classical:
        return FOLDS, FOLDS
    return (0, 0) if "test" in splits else (SLOW_FOLDS, 1)


def cross_validate(inputs: TrainInputs, gold: Sequence[Example], count: int, turns: int) -> OutOfFold | None:
    """`gold` is the training data as it was given. None where none of it can be held out."""
    recipe, examples = replace(inputs.recipe, processes=1, folds=0), inputs.train.examples
    folds = scored_folds(gold, count, recipe.seed) if gold else np.array([NO_FOLD])
    count = int(folds.max()) + 1
    folds[folds >= turns] = NO_FOLD
    turns, is_quick = min(turns, count), MODELS[kind_of(recipe)].is_classical
    if not any(e.label_names or e.value is not None for e, fold in zip(gold, folds, strict=False) if fold != NO_FOLD):
        log("No example with a label or a span can be held out, so nothing is cross-validated.")
        return None

    def scored(trained: Indices, held: Indices) -> tuple[Task[Any], ScoredBatch]:
        train = replace(inputs.train, examples=[examples[number] for number in trained])
        with redirect_stderr(io.StringIO()) if is_quick else nullcontext():  # each would repeat its settings
            model = fit_model(TrainInputs(recipe, inputs.encoder, train, [], None)).model
        assert isinstance(model, Pipeline)
        [batch] = model.scored_batches([[gold[number] for number in held]])
        return model.task_spec, batch

    def predict(trained: Indices, held: Indices) -> list[Prediction]:
        task, batch = scored(trained, held)
        return task.decode(*batch)

    log(f"Training on all but one of {count} folds, {'once' if turns == 1 else f'{turns} times'}.")
    try:
        found = [scored(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(turns)]
        has_curve = is_quick and inputs.folders and not inputs.dev
        curve = learning_curve(inputs.train.task, gold, folds, predict) if has_curve else []
    except UserError as error:  # as where all values but one are the same
        if inputs.recipe.folds:
            raise
        log(f"A part of the data cannot be trained on, so there is no such score: {error}")
        return None
    calibrated = _calibrated(found) if MODELS[kind_of(recipe)].settings != () else found[0][0]
    held = [example for _, batch in found for example in batch.examples]
    answers = [answer for task, batch in found for answer in task.calibrated_as(calibrated).decode(*batch)]
    method = f"Cross-validated in {count} folds."
    if turns < count:
        method = f"One of {count} folds was held out from a second model; --folds {count} holds out each in turn."
    return OutOfFold(calibrated, held, answers, method, curve)


def _calibrated(found: list[tuple[Task[Any], ScoredBatch]]) -> Task[Any]:
    """On the answers of all the folds whose models split words, and nest spans, as the first one's does."""

    def form(task: Task[Any]) -> tuple[object, ...]:
        return task.outputs, getattr(task, "cuts", ()), task.heads(crf=False)[1:]

    first = found[0][0]
    if not first.calibrated_fields:
        return first
    alike = [(task, batch) for task, batch in found if form(task) == form(first)]
    examples = [example for _, batch in alike for example in batch.examples]
    parts = [task.whole_scores(batch.windows, batch.scores) for task, batch in alike]
    logits, *extra = map(np.concatenate, zip(*([part.logits, *part.extra_logits] for part in parts), strict=True))
    return first.calibrate(examples, first.whole_texts(examples), Scores(logits, parts[0].chain, extra_logits=extra))


def evaluation_of(out_of_fold: OutOfFold, model: Model) -> Evaluation:
    report = model.scored(out_of_fold.examples, out_of_fold.predictions, ())
    if report.task == "classification":  # a bootstrap of few answers, nearly all right, would claim too much
        from scipy.stats import binomtest

        right = round(report.headline[1] * report.examples)
        low, high = binomtest(right, report.examples).proportion_ci(method="wilson")
        report = replace(report, interval=Interval(report.headline[0], float(low), float(high)))
    notes = out_of_fold.method, "The score holds for texts that are mixed as the training data is.", *report.notes
    return Evaluation(
        replace(report, notes=notes), list(map(Answer, out_of_fold.examples, out_of_fold.predictions, strict=True))
    )
