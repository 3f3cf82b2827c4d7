"""train, tune, baselines and distil, and load."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from finetune.api.command import as_names, as_source, command, partition_settings, saved_at, source_list
from finetune.config import BASELINE_SETTINGS, SHARED_SETTINGS, InferenceConfig, LLMConfig, Recipe, did_you_mean
from finetune.console import log
from finetune.errors import UserError
from finetune.keywords import BaselineKeywords, DistilKeywords, InferenceKeywords, PathLike, RecipeKeywords
from finetune.recipe_files import load_recipe

if TYPE_CHECKING:
    from finetune.models.base import Model
    from finetune.workflows.baselines import BaselineResults
    from finetune.workflows.distil import Distilled
    from finetune.workflows.train import TrainedRun
    from finetune.workflows.tune import Tuned


@command
def train(recipe: PathLike | None = None, **settings: Unpack[RecipeKeywords]) -> Model:
    """Train by a recipe, given by name or path, and by settings, which win over it.

    Gives the saved model. Its `run` has the `folder`, the `scores` of each split and any `decision`.
    """
    from finetune.workflows import train as workflow

    chosen = _recipe(recipe, settings)
    trained = workflow.train(chosen, _name(recipe))
    _finish(trained, chosen)
    return trained.model


@command
def tune(
    recipe: PathLike | None = None,
    *,
    trials: int = 12,
    search: str | Sequence[str] = (),
    **settings: Unpack[RecipeKeywords],
) -> Tuned:
    """Try that many sets of settings on dev data, and keep the best as a run. `processes` trials run at a time.

    `search` names the settings to vary. The result has the `model`, the `trials`, the `best` one and a `verdict`.
    """
    from finetune.workflows import tune as workflow

    chosen = _recipe(recipe, settings)
    tuned = workflow.tune(chosen, _name(recipe), trials, as_names(search))
    _finish(tuned.run, chosen)
    return tuned


@command
def baselines(
    recipe: PathLike | None = None,
    *,
    model: PathLike | Sequence[PathLike] = (),
    skip: str | Sequence[str] = (),
    **settings: Unpack[BaselineKeywords],
) -> BaselineResults:
    """Train every simpler model that fits the task, and any encoder given as `model`, on the same splits.

    The result has their `ranking`, their `runs`, and the `cheapest` that is not significantly worse than the best.
    """
    from finetune.workflows import baselines as workflow

    for name in settings.keys() - BASELINE_SETTINGS:
        raise UserError(f"baselines takes no setting named {name}.{did_you_mean(name, BASELINE_SETTINGS)}")
    whole = _recipe(recipe, settings)
    shared = Recipe(**{name: getattr(whole, name) for name in {*SHARED_SETTINGS, *settings}})
    return workflow.baselines(shared, as_names(model), as_names(skip))


@command
def distil(teacher: PathLike | Model, /, *, data: Any = (), **settings: Unpack[DistilKeywords]) -> Distilled:
    """Train a small student on the teacher's answers for `data`: one source, or a list of paths.

    The result has the student as `model`, the `ranking` of the two, and their `agreement`.
    """
    from finetune.workflows import distil as workflow
    from finetune.workflows.train import publish

    given, llm = partition_settings(settings, Recipe, LLMConfig)
    recipe = Recipe.parse(given | {"teacher": saved_at(teacher)})
    distilled = workflow.distil(recipe, source_list(data), LLMConfig.parse(llm))
    publish(distilled.run, recipe)
    return distilled


@command
def load(model: PathLike, **settings: Unpack[InferenceKeywords]) -> Model:
    """Load a run, a hub id, anyone's transformers checkpoint for one of the tasks, or a file of rules or a prompt."""
    from finetune.models.loading import load_model

    if not isinstance(model, str | os.PathLike):
        raise UserError("load takes a model's folder or hub id. What train gives is loaded already.")
    return load_model(model if isinstance(model, str) else Path(model), InferenceConfig.parse(settings))


def _recipe(name: PathLike | None, settings: Any) -> Recipe:
    if not isinstance(name, str | os.PathLike | None):
        raise UserError("The first argument is a recipe's name or path. Give data by keyword: train=DATA.")
    return load_recipe(as_source(name), settings)


def _name(recipe: PathLike | None) -> str | None:
    return Path(recipe).stem if recipe else None


def _finish(trained: TrainedRun, recipe: Recipe) -> None:
    from finetune.workflows.runs import Run
    from finetune.workflows.train import publish

    if trained.folder:
        log(f"Report: {Run(trained.folder).report}")
    publish(trained, recipe)
