"""What held-out answers choose for a finished model: a threshold for one label, and the scale of its certainty."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from finetune.config import Recipe
from finetune.console import launched_processes, log
from finetune.data.folds import scored_folds
from finetune.data.labels import count_classes, count_labels, label_names, normalize_label
from finetune.data.store import subset
from finetune.data.types import Corpus, Example, Prediction, listing
from finetune.errors import UserError
from finetune.metrics.decision import Decision, choose_threshold
from finetune.metrics.score import SCORERS
from finetune.metrics.selection import require_metric
from finetune.models.certainty import fit_scale, scaled
from finetune.models.metadata import has_learned_labels, read_metadata, write_metadata
from finetune.models.pipeline import Pipeline
from finetune.models.train_records import OutOfFold, TrainInputs
from finetune.publishing.report.error_analysis import Evaluation, answers_of
from finetune.workflows.cross_validation import fit_on, fold_count

MIN_POSITIVES = 100  # in dev, below which the training data's out-of-fold answers are added


def spelled_positive(recipe: Recipe, train: Corpus) -> str | None:
    """As the data spells it. A label that the data lacks is refused."""
    if recipe.positive is None:
        return None
    if train.task in ("regression", "pos"):
        raise UserError(f"--positive is for classes, labels and span types, not {train.task}. Leave it out.")
    known = sorted(count_labels(train.examples) or label_names(recipe).values())
    alike = [label for label in known if normalize_label(label) == normalize_label(recipe.positive)]
    if not alike:
        names = listing(known, max_items=30)
        raise UserError(f"The training data has no label {recipe.positive}. Give --positive one of: {names}.")
    return recipe.positive if recipe.positive in alike else alike[0]


def check_decisions(recipe: Recipe, splits: dict[str, Corpus], encoder: Path | None) -> None:
    """Refuse before training what could not be chosen after it."""
    train, dev = splits["train"], splits["dev"].examples if "dev" in splits else ()
    require_metric(recipe.select_by, train, dev)
    if recipe.select_by and not dev:
        log(f"There is no dev data, so few choices are left to --select-by {recipe.select_by}. Give --dev FILE.")
    if recipe.positive is None:
        if recipe.min_precision is not None:
            raise UserError("--min-precision is that of one label. Name it with --positive LABEL.")
        if encoder and (earlier := read_metadata(encoder)) and earlier.task.positive:
            log(f"The earlier run's threshold for {earlier.task.positive} is not kept. --positive chooses one anew.")
    elif not dev and not (train.examples and _can_refit(recipe, encoder)):
        raise UserError("--positive needs held-out answers to choose a threshold on. Give --dev FILE, or --folds 5.")


def set_threshold(
    model: Pipeline, inputs: TrainInputs, gold: Sequence[Example], out_of_fold: OutOfFold | None
) -> Decision | None:
    """`gold` is the training data as it was given."""
    if (positive := inputs.recipe.positive) is None:
        return None
    if inputs.dev:
        pairs, source = list(zip(inputs.dev, model.stream(inputs.dev), strict=True)), "dev"
        positives = count_classes(inputs.dev)[positive] or count_labels(inputs.dev)[positive]
        if positives < MIN_POSITIVES and _can_refit(inputs.recipe, inputs.encoder) and gold:
            log(
                f"Dev has only {positives} of {positive}, so the threshold is also chosen on the training data, by "
                f"{fold_count(inputs.recipe)} more models. --folds 0 uses dev alone."
            )
            pairs, source = [*pairs, *out_of_fold_answers(inputs, gold)], "dev and out-of-fold answers"
    else:
        pairs = list(zip(out_of_fold.examples, out_of_fold.predictions, strict=True)) if out_of_fold else []
        source = "out-of-fold answers"
    examples, answers = [example for example, _ in pairs], [answer for _, answer in pairs]
    decision = choose_threshold(positive, inputs.recipe.min_precision, examples, answers, source)
    model.task_spec = replace(model.task_spec, positive=positive, positive_threshold=decision.threshold)
    return decision


def out_of_fold_answers(inputs: TrainInputs, gold: Sequence[Example]) -> Iterator[tuple[Example, Prediction]]:
    """From models that are fitted and calibrated on the same dev data, so that their probabilities mean the same."""
    folds = scored_folds(gold, fold_count(inputs.recipe), inputs.recipe.seed)
    for fold in range(folds.max() + 1):
        model = fit_on(inputs, subset(inputs.train.examples, np.flatnonzero(folds != fold)), inputs.dev)
        held = subset(gold, np.flatnonzero(folds == fold))
        yield from zip(held, model.stream(held), strict=True)


def calibrate_certainty(model: Pipeline, dev: Sequence[Example], out_of_fold: OutOfFold | None) -> Evaluation | None:
    """Gives the evaluation on dev, if there is any, since it has the answers."""
    if dev:
        examples, judged = dev, model.judged(dev)
    elif out_of_fold:
        examples, judged = out_of_fold.examples, iter(out_of_fold.judged_by(model))
    else:
        return None
    answers, certainties = answers_of(examples, judged)
    predictions = [answer.prediction for answer in answers]
    # The probability of a class is calibrated already.
    if model.task != "classification" and (matches := SCORERS[model.task].matches):
        scale = fit_scale(certainties, [own.is_right for own in map(matches, examples, predictions, strict=True)])
        model.task_spec = replace(model.task_spec, certainty_scale=scale)
        certainties = [scaled(certainty, scale) for certainty in certainties]
    return Evaluation(model.scored(dev, predictions, certainties=certainties), answers, certainties) if dev else None


def save_decisions(model: Pipeline, folder: Path) -> None:
    """To the folder that the model was loaded from."""
    metadata = read_metadata(folder)
    assert metadata
    if model.task_spec.positive or model.task_spec.certainty_scale:
        write_metadata(folder, metadata._replace(task=model.task_spec))
        model.saved = model.saved and model.saved.of(folder, model.saved.config, model.saved.load)


def _can_refit(recipe: Recipe, encoder: Path | None) -> bool:
    """No fold is held out from what an earlier run has learned, unless the user says so with `folds`."""
    if recipe.folds is None and has_learned_labels(encoder):
        return False
    return recipe.folds != 0 and not launched_processes()
