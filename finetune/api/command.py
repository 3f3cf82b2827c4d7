"""What the functions of all commands share."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from pathlib import Path
from typing import Any

from finetune import config
from finetune.config import Settings, Sources, did_you_mean
from finetune.console import reporting_to
from finetune.errors import UserError
from finetune.keywords import PathLike


def command[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Takes the keyword `progress`: False for silence, or a function that gets each `Progress`."""

    @wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> R:
        progress: Any = keywords.pop("progress", True)
        with reporting_to(progress):
            return function(*arguments, **keywords)

    return call


def partition_settings(settings: Mapping[str, Any], *classes: type[Settings]) -> list[dict[str, Any]]:
    """The keywords of each class, checked. One that belongs to none is refused."""
    names = [[field.name for field in dataclasses.fields(own)] for own in classes]
    known = [name for own in names for name in own]
    for name in settings.keys() - known:
        raise UserError(f"There is no setting named {name}.{did_you_mean(name, known)}")
    given = [{name: settings[name] for name in own if settings.get(name) is not None} for own in names]
    for own, values in zip(classes, given, strict=True):
        own.parse(values)
    return given


def as_path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path)


def as_names(names: PathLike | Iterable[PathLike]) -> list[str]:
    """One name or several, as a flag that may be repeated takes them."""
    return [os.fspath(name) for name in ([names] if isinstance(names, str | os.PathLike) else names)]


def as_source(data: object) -> Any:
    """A path as the string that a command line would give. Python data stays as it is."""
    return os.fspath(data) if isinstance(data, os.PathLike) else data


def source_list(data: Any) -> list[Any]:
    """One source of any kind, or a list of paths, as a list of sources."""
    found = config.as_sources(as_source(data))
    return list(found) if isinstance(found, Sources) or (isinstance(found, list | tuple) and not found) else [found]


def saved_at(model: Any) -> str:
    """A model's name, or the folder that it was loaded from."""
    if not hasattr(model, "stream"):
        return str(as_source(model))
    if model.saved is None:
        raise UserError(
            "This model has no folder of its own. Give a run's folder, or a model that was loaded from one."
        )
    model.saved.require_unchanged()
    return str(model.saved.folder)
