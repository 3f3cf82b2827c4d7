"""Typed settings: one declaration gives the recipe key, the flag, the keyword and the help."""

import dataclasses
import difflib
import math
import os
import re
import types
import typing
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, Literal, Self

from finetune.errors import UserError


def setting(default: Any, about: str, *, least: float | None = None, most: float | None = None) -> Any:
    return dataclasses.field(default=default, metadata={"about": about, "least": least, "most": most})


def nearest(word: str, known: Iterable[str]) -> str:
    """A sentence that suggests the closest known word, or the one that it abbreviates, as lr does; or nothing."""
    bare = {name.lstrip("-"): name for name in known}  # any two flags are alike in their dashes
    short = [name for name in bare if "".join(part[:1] for part in re.split("[-_]", name)) == word.lstrip("-")]
    matches = short or difflib.get_close_matches(word.lstrip("-"), bare, n=1)
    return f" Did you mean {bare[matches[0]]}?" if matches else ""


def alternatives(field: dataclasses.Field[Any]) -> tuple[Any, ...]:
    """The types that a setting's annotation allows, None aside."""
    is_union = typing.get_origin(field.type) in (types.UnionType, typing.Union)
    return tuple(kind for kind in (typing.get_args(field.type) if is_union else [field.type]) if kind is not type(None))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Check and convert values from YAML, flags or keywords. None leaves a setting at its default."""
        fields = {field.name: field for field in dataclasses.fields(cls)}
        for name in values:
            if name not in fields:
                raise UserError(f"There is no setting named {name}.{nearest(str(name), fields)}")
        return cls(**{name: _convert(fields[name], value) for name, value in values.items() if value is not None})


def _convert(field: dataclasses.Field[Any], value: Any) -> Any:
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    for kind in alternatives(field):
        with suppress(ValueError, TypeError):
            return _within_bounds(field, _as_kind(kind, value))
    expected = " or ".join(map(_describe, alternatives(field)))
    raise UserError(f"The setting {field.name} takes {expected}, not {value!r}.")


def _as_kind(kind: Any, value: Any) -> Any:
    if kind is object or (kind in (bool, str) and isinstance(value, kind)):
        return value
    if typing.get_origin(kind) is Literal and str(value).lower() in typing.get_args(kind):
        return str(value).lower()
    if typing.get_origin(kind) is tuple:
        items = [value] if isinstance(value, str) else value
        return tuple(_as_kind(typing.get_args(kind)[0], str(item)) for item in items)
    # YAML reads 2e-5 as text, so numbers go through their spelling.
    if kind in (int, float) and math.isfinite(number := kind(str(value))):
        return number
    raise ValueError


def _within_bounds(field: dataclasses.Field[Any], value: Any) -> Any:
    least, most = field.metadata["least"], field.metadata["most"]
    if isinstance(value, int | float):
        if least is not None and value < least:
            raise UserError(f"The setting {field.name} must be at least {least}, not {value}.")
        if most is not None and value > most:
            raise UserError(f"The setting {field.name} must be at most {most}, not {value}.")
    return value


def _describe(kind: Any) -> str:
    if typing.get_origin(kind) is Literal:
        return "one of " + ", ".join(typing.get_args(kind))
    if typing.get_origin(kind) is tuple and typing.get_args(kind)[0] is not str:
        return _describe(typing.get_args(kind)[0])
    return {bool: "true or false", int: "a whole number", float: "a number", str: "text"}.get(kind, "a list")
