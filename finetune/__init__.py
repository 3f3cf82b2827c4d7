"""Turn a labelled file into a text classifier or a tagger."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from finetune.api.command import command
from finetune.errors import UserError

if TYPE_CHECKING:
    from finetune.models.base import Model

__all__ = ["UserError", "load", "train"]


@command
def train(recipe: str | Path | None = None, **settings: Any) -> Model:
    """Train by a recipe, given by name or path, and by settings, which win over it. Gives the saved model."""
    from finetune.console import log
    from finetune.recipe_files import load_recipe
    from finetune.workflows.runs import Run
    from finetune.workflows.train import publish, train

    if not isinstance(recipe, str | os.PathLike | None):
        raise UserError("The first argument is a recipe's name or path. Give data by keyword: train=DATA.")
    chosen = load_recipe(recipe, settings)
    trained = train(chosen, Path(recipe).stem if recipe else None)
    if trained.folder:
        log(f"Report: {Run(trained.folder).report}")
    publish(trained, chosen)
    return trained.model


def load(model: str | Path, **settings: Any) -> Model:
    """Load a run, a hub id, or anyone's transformers checkpoint for one of the tasks."""
    from finetune.config import InferenceConfig
    from finetune.models.loading import load_model

    if not isinstance(model, str | os.PathLike):
        raise UserError("load takes a model's folder or hub id. What train gives is loaded already.")
    return load_model(model, InferenceConfig.parse(settings))
