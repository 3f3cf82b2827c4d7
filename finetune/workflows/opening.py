"""Open the models that a command names."""

import math
from collections.abc import Collection
from pathlib import Path

from finetune.console import say
from finetune.errors import UserError
from finetune.models.base import Model
from finetune.models.cascade import Cascade
from finetune.models.fetch import fetch
from finetune.models.loading import load_model
from finetune.models.metadata import read_facts
from finetune.models.rules.model import RulesModel
from finetune.reading import TaskName
from finetune.running import Running
from finetune.workflows.outputs import lies_in


def short_name(name: str) -> str:
    """A hub id, or a folder's name without the path that leads to it."""
    path = Path(name).expanduser().resolve()
    if not path.exists():
        return name
    return path.parent.name if path.name == "model" else path.name


def load_named(name: str, running: Running, out: Path | None) -> Model:
    """A model that has a `source`, for a command that writes `out`."""
    model = load_model(name, running)
    if out and isinstance(model, RulesModel) and any(lies_in(out, path) for path in model.file.paths):
        raise UserError(f"{out} is a gazetteer that {name} reads. Write to another file.")
    model.source = model.source or f"model:{short_name(name)}"
    return model


def load_cascade(first: Model, fallback: str, below: float | None, running: Running, out: Path | None) -> Cascade:
    """A fallback that cannot serve fails now. One whose folder shows that it can is loaded when it is first needed."""
    if first.task == "regression":
        raise UserError("A regression model cannot say how sure it is, so it has no use for --fallback. Leave it out.")
    cascade = Cascade(first, lambda: load_named(fallback, running, out), math.inf if below is None else below)
    if Path(fallback).expanduser().is_dir() and (facts := read_facts(fetch(fallback).folder)):
        _require_alike(first, fallback, facts.task.name, facts.task.labels)
    else:
        _require_alike(first, fallback, cascade.second().task, cascade.second().labels)
    return cascade


def _require_alike(first: Model, fallback: str, task: TaskName, labels: Collection[str]) -> None:
    if task != first.task:
        raise UserError(f"The task of {fallback} is {task}, not {first.task}. Give a --fallback for the same task.")
    if set(labels).isdisjoint(first.labels):
        raise UserError(f"{fallback} shares no label with the first model. Give a --fallback with the same labels.")
    if others := sorted(set(labels) ^ set(first.labels)):
        say(f"Labels that only one of the two models knows: {len(others):,}, such as {', '.join(others[:5])}.")
