"""The texts that an export is checked on."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from finetune.config import Recipe
from finetune.console import say
from finetune.data.load import read
from finetune.data.types import Example
from finetune.errors import UserError
from finetune.models.windowed import WindowedModel
from finetune.reading import Reading
from finetune.workflows.exporting.probes import probes
from finetune.workflows.parts import read_parts

MOST_DEV_CHARACTERS = 100_000  # of a run's dev data, which nobody asked to wait for


def given_texts(source: WindowedModel, data: str, reading: Mapping[str, Any]) -> list[Example]:
    examples = list(source.inputs(data, **reading))
    if not examples:
        raise UserError(f"There are no texts in {data}. Give --data some, or leave it out.")
    source.job.windows(examples[:1], source.subwords, source.sizes)  # pairs for a model of single texts fail at once
    return examples


def dev_texts(source: WindowedModel, folder: Path) -> list[Example]:
    """An even sample of a run's dev data, if that is still on this machine."""
    path = folder.resolve().parent / "recipe.yaml"
    if folder.resolve().name != "model" or not path.is_file():
        return []
    try:
        # Only what finds the data, so that a setting that has since been dropped does not matter.
        recorded = yaml.safe_load(path.read_bytes())
        keys = "train", "dev", "seed", *(field.name for field in dataclasses.fields(Reading))
        recipe = Recipe.parse({key: recorded[key] for key in keys if key in recorded})
        if not os.path.exists(str(recipe.dev or recipe.train)):  # noqa: PTH110  (a URL may be too long for Path)
            raise UserError("It is not on this machine.")
        if recipe.dev:
            dev = read(recipe.dev, recipe, "dev", known_labels=source.labels, like=source.columns).examples
        else:
            parts = read_parts(recipe)
            dev = parts.get("dev", parts["train"]).examples
    except (UserError, OSError, yaml.YAMLError, TypeError):
        say("The run's dev data cannot be read here. To check the export on texts of your own, give --data.")
        return []
    characters = sum(example.characters for example in dev)
    return dev[:: 1 + characters // MOST_DEV_CHARACTERS]


def built_in_texts(source: WindowedModel, examples: list[Example]) -> list[list[Example]]:
    """Single texts or pairs, or both where nothing tells which the model takes."""
    paired = examples[0].pair is not None if examples else getattr(source.job, "pairs", False)
    return [probes(paired=shape) for shape in (False, True) if paired in (shape, None)]
