"""Flags made from a class of settings."""

import argparse
import dataclasses
import typing
from collections.abc import Container
from typing import Any, Literal

from finetune.running import Prompting
from finetune.settings import Settings, alternatives


def add_settings(parser: argparse.ArgumentParser, *classes: type[Settings], only: Container[str] | None = None) -> None:
    usual, rare = parser.add_argument_group("settings"), parser.add_argument_group("settings for a prompt file")
    for field in (field for settings in classes for field in dataclasses.fields(settings)):
        if only is not None and field.name not in only:
            continue
        kind = alternatives(field)[0]
        default = "" if field.default in (None, ()) else f" Default: {field.default}."
        options: dict[str, Any] = {"metavar": {int: "N", float: "X"}.get(kind, "VALUE")}
        if kind is bool:
            options = {"action": argparse.BooleanOptionalAction}
        elif typing.get_origin(kind) is tuple:
            options["action"] = "append"
        elif typing.get_origin(kind) is Literal:
            options["metavar"] = "{" + ",".join(typing.get_args(kind)) + "}"
        about = (field.metadata["about"] + default).replace("%", "%%")
        group = rare if field in dataclasses.fields(Prompting) else usual
        group.add_argument("--" + field.name.replace("_", "-"), default=argparse.SUPPRESS, help=about, **options)


def given_settings(arguments: argparse.Namespace, settings: type[Settings]) -> dict[str, Any]:
    """The settings that the user typed, and no defaults."""
    names = {field.name for field in dataclasses.fields(settings)}
    return {name: value for name, value in vars(arguments).items() if name in names}
