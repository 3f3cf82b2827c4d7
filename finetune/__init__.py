"""Turn a labelled file into a text classifier or a tagger."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from finetune.errors import UserError

if TYPE_CHECKING:
    from finetune.models.model import Model

__all__ = ["UserError", "load", "train"]


def train(recipe: str | Path | None = None, **settings: Any) -> "Model":
    """Train by a recipe, given by name or path, and by settings, which win over it. Gives the saved model."""
    from finetune.recipe import load_recipe
    from finetune.workflows import train as workflow

    chosen = load_recipe(recipe, settings)
    trained = workflow.train(chosen, Path(recipe).stem if recipe else None)
    workflow.publish(trained, chosen)
    return trained.model


def load(model: str | Path, **settings: Any) -> "Model":
    """Load a run, a hub id, or anyone's transformers checkpoint for one of the tasks."""
    from finetune.models.loading import load_model
    from finetune.running import Running

    return load_model(model, Running.parse(settings))
