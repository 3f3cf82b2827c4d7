"""A tagger learns from its own answers on unlabelled texts, where held-out labels show that this helps."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from finetune.config import Recipe
from finetune.console import launched_processes, log
from finetune.data.folds import can_hold_out, scored_folds
from finetune.data.store import total_characters
from finetune.data.types import Corpus, Example
from finetune.metrics.render import figure_text, figure_title
from finetune.metrics.report import HEADLINES
from finetune.metrics.selection import dev_score
from finetune.models.base import Model
from finetune.models.metadata import has_learned_labels, kind_of
from finetune.models.teacher import taught_by
from finetune.models.train_records import OutOfFold, TrainInputs
from finetune.registry import ENCODER, SEQUENCE_TASKS
from finetune.workflows.cross_validation import SLOW_FOLDS, HeldOut, fit_on, out_of_fold_of

MAX_RATIO, MAX_CHARACTERS = 10, 600_000  # of unlabelled text: beside the labelled text, and in all
GOLD_SHARE = 1 / 3  # of the training text, to which the labelled examples are repeated


def can_self_train(recipe: Recipe) -> bool:
    is_tagger = kind_of(recipe) == ENCODER and recipe.task not in SEQUENCE_TASKS
    return is_tagger and not (recipe.partial or recipe.teacher or launched_processes())


def texts_to_learn(recipe: Recipe, train: Corpus) -> list[Example]:
    """A sample of the unlabelled texts. Empty where it would add less than there is, which cannot repay the time."""
    if not can_self_train(recipe) or not train.unlabelled or total_characters(train.examples) > 2 * MAX_CHARACTERS:
        return []
    distinct = list({example.text: example for example in train.unlabelled if example.text.strip()}.values())
    shuffled = [distinct[number] for number in np.random.default_rng(recipe.seed).permutation(len(distinct)).tolist()]
    labelled, totals = total_characters(train.examples), np.cumsum([example.characters for example in shuffled])
    sample = shuffled[: 1 + int(totals.searchsorted(min(MAX_RATIO * labelled, MAX_CHARACTERS)))]
    return [replace(example, document=None) for example in sample] if total_characters(sample) >= labelled else []


class SelfTraining(NamedTuple):
    examples: Sequence[Example]  # to train on
    out_of_fold: OutOfFold | None = None  # for want of dev data, the held-out answers by which they were chosen
    history: Mapping[str, Any] = {}  # for metrics.json


def self_train(inputs: TrainInputs, texts: Sequence[Example]) -> SelfTraining:
    gold = inputs.train.examples
    is_held = np.zeros(len(gold), bool)
    if not inputs.dev and can_hold_out(gold) and not has_learned_labels(inputs.encoder):
        is_held = scored_folds(gold, SLOW_FOLDS, inputs.recipe.seed) == 0
    rest = [example for example, flag in zip(gold, is_held, strict=True) if not flag]
    held = inputs.dev or [example for example, flag in zip(gold, is_held, strict=True) if flag]
    if not any(example.label_names for example in held):
        log("The unlabelled texts are not used, since no labels can be held out to check them. Give --dev FILE.")
        return SelfTraining(gold)

    log(f"Training without {len(texts):,} unlabelled texts and then with them, to see whether they help.")
    teacher = fit_on(inputs, rest)
    student = fit_on(inputs, _mixed(rest, teacher, texts))
    answers = [HeldOut.of(model, held) for model in (teacher, student)]
    name = inputs.recipe.select_by or HEADLINES[teacher.task]
    without, with_them = (dev_score(teacher.task, held, own.decoded(), inputs.recipe) for own in answers)
    helps = with_them > without
    log(
        f"The unlabelled texts {'are learned from' if helps else 'are not used'}: held-out {figure_title(name)} is "
        f"{figure_text(name, with_them)} with them, and {figure_text(name, without)} without."
    )
    if helps and not inputs.dev:  # labels from a model that lacks a third of the gold would undo the gain
        teacher = fit_on(inputs, gold)
    method = f"One of {SLOW_FOLDS} folds was held out from two more models, and this is the better one's score."
    return SelfTraining(
        _mixed(gold, teacher, texts) if helps else gold,
        None if inputs.dev else out_of_fold_of([answers[helps]], method, len(rest) / len(gold)),
        {"unlabelled_texts": len(texts) * helps, "self_training": {"with": with_them, "without": without}},
    )


def _mixed(gold: Sequence[Example], teacher: Model, texts: Sequence[Example]) -> list[Example]:
    repeats = max(1, round(GOLD_SHARE / (1 - GOLD_SHARE) * total_characters(texts) / total_characters(gold)))
    return [*gold] * repeats + taught_by(teacher, texts)
