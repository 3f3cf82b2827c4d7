"""Writes what is derived from the code: typed keywords, and reference pages. Run it as `make generate`."""

import dataclasses
import subprocess
import sys
import typing
from pathlib import Path

from finetune import config
from scripts.reference import commands_page, python_page, settings_page

ROOT = Path(__file__).parents[1]
HEADER = '''"""The settings as keywords, for editors and type checkers. `make generate` writes this from config.py."""

import os
from collections.abc import Callable, Sequence
from typing import Literal, TypedDict

from finetune.console import Progress

PathLike = str | os.PathLike[str]


class ProgressKeyword(TypedDict, total=False):
    progress: bool | Callable[[Progress], object]
    """False for silence, or a function that gets each message and update."""
'''
PATHS = ("model", "out", "teacher", "sentence_encoder", "cache")


def names_of(settings):
    return [field.name for field in dataclasses.fields(settings)]


def annotation(field):
    """What `Settings.parse` takes for the field."""
    spelled = {}
    for kind in config.allowed_types(field):
        if typing.get_origin(kind) is tuple:
            item = typing.get_args(kind)[0]
            spelled |= dict.fromkeys(
                [spell(item), f"Sequence[{spell(item)}]"] if item != int | str else ["Sequence[int | str]"]
            )
        else:
            spelled[spell(kind)] = None
    if field.name in (*PATHS, "labels"):
        spelled = {"PathLike" if name == "str" else name: None for name in spelled}
    if field.name == "positive":
        spelled["float"] = None
    return "object" if "object" in spelled else " | ".join([*spelled, "None"])


def spell(kind):
    return repr(kind).removeprefix("typing.") if typing.get_origin(kind) else kind.__name__


def typed_dict(name, settings, bases=None, names=None):
    """`bases` maps each base's name to the settings that it holds."""
    inherited = [own for base in (bases or {}).values() for own in names_of(base)]
    fields = [f for f in dataclasses.fields(settings) if f.name not in inherited and (not names or f.name in names)]
    lines = [f"class {name}({', '.join(bases or ['ProgressKeyword'])}, total=False):"]
    for field in fields:
        about = field.metadata["about"]
        cut = about.rfind(" ", 0, 108) if len(about) > 108 else len(about)
        about = about[:cut] + about[cut:].replace(" ", "\n    ", 1)
        lines += [f"    {field.name}: {annotation(field)}", f'    """{about}"""']
    return "\n".join(lines if fields else [*lines, "    pass"]) + "\n"


def keywords():
    data, device = {"DataKeywords": config.DataConfig}, {"DeviceKeywords": config.DeviceConfig}
    llm = {"LLMKeywords": config.LLMConfig}
    classes = [
        typed_dict("DataKeywords", config.DataConfig),
        typed_dict("DeviceKeywords", config.DeviceConfig),
        typed_dict("LLMKeywords", config.LLMConfig),
        typed_dict("InferenceKeywords", config.InferenceConfig, device | llm),
        typed_dict("RunKeywords", config.DataConfig, data | {"InferenceKeywords": config.InferenceConfig}),
        typed_dict("SplitKeywords", config.SplitConfig, data),
        typed_dict("BaselineKeywords", config.Recipe, data, config.BASELINE_SETTINGS),
        typed_dict("RecipeKeywords", config.Recipe, data | device),
        typed_dict("ExportKeywords", config.DataConfig, data | device),
        typed_dict("PromptKeywords", config.DataConfig, data | llm),
        typed_dict("DistilKeywords", config.Recipe, {"RecipeKeywords": config.Recipe} | llm),
    ]
    command = [sys.executable, "-m", "ruff", "format", "--stdin-filename", ROOT / "finetune" / "keywords.py"]
    return subprocess.run(
        command, input="\n\n".join([HEADER, *classes]), capture_output=True, text=True, check=True
    ).stdout


def generated():
    """Each file's text, by its path."""
    reference = ROOT / "docs" / "reference"
    return {
        ROOT / "finetune" / "keywords.py": keywords(),
        reference / "settings.md": settings_page(),
        reference / "commands.md": commands_page(),
        reference / "python.md": python_page(),
    }


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text, encoding="utf-8")
