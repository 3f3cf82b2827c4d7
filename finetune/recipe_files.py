"""Recipes: finding and reading one, and putting the user's own settings on top."""

import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from finetune.config import (
    AUTO,
    PROVENANCE,
    REVISION,
    SCHEDULE,
    SOURCE_SETTINGS,
    DataConfig,
    Recipe,
    Sources,
    did_you_mean,
)
from finetune.console import log
from finetune.errors import UserError
from finetune.registry import BASELINES, FEW_LABEL_METHODS, SENTENCE_ENCODER

# What suits one kind of model spoils another: at an encoder's rate, a small network hardly moves.
_MODEL_SPECIFIC = (
    *SCHEDULE,
    *("max_steps", "lora", "patience", "max_length"),
    *("features", "min_count", "regularisation", "method"),
)


def load_recipe(name: str | Path | None, given: Mapping[str, Any]) -> Recipe:
    """The recipe of that name or path, with the user's own settings on top."""
    given = {key: value for key, value in given.items() if value is not None}
    stored = _read_recipe(_find_recipe(str(name))) if name else {}
    if "train" in given:
        dropped = {*SOURCE_SETTINGS, "sample", *(field.name for field in dataclasses.fields(DataConfig))} - {"task"}
        dropped |= {key for key in ("context", "nested", "augment") if stored.get(key)}  # the new data may have neither
        if stored.get("sample"):
            dropped |= {"model", *SCHEDULE}
        stored = {key: value for key, value in stored.items() if key not in dropped}
    if stored.get("method") in FEW_LABEL_METHODS and given.keys() & {"train", "model", "method"}:
        stored = {key: value for key, value in stored.items() if key not in ("method", *SCHEDULE)}
    if "epochs" in given:
        stored.pop("max_steps", None)
    recipe = Recipe.parse({**_without_model_specific(stored, given), **given})
    if recipe.train is None and not recipe.labels and not (recipe.teacher and recipe.unlabelled is not None):
        raise UserError(
            f"There is nothing to train on. Give --train FILE, or a recipe: {', '.join(built_in_recipes())}."
        )
    return recipe


def built_in_recipes() -> dict[str, Path]:
    package = Path(__file__).parent
    # A wheel holds the recipes inside the package, and a checkout beside it.
    folder = package / "recipes" if (package / "recipes").is_dir() else package.parent / "recipes"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def is_commit(revision: object) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{40}", str(revision)))


def _identity_in(provenance: object) -> dict[str, Any]:
    """Empty for a recipe that no run wrote."""
    identity = provenance.get("identity") if isinstance(provenance, dict) else None
    return identity if isinstance(identity, dict) else {}


def pin_revision(settings: dict[str, Any], provenance: Any) -> dict[str, Any]:
    """The settings of a run's recipe.yaml, with the encoder at its recorded revision unless another is edited in."""
    identity = _identity_in(provenance)
    if not is_commit(identity.get(REVISION)):
        return settings
    key, default = ("sentence_encoder", SENTENCE_ENCODER) if settings.get("model") == "embeddings" else ("model", None)
    name = settings.get(key) or default
    is_same = name and name == identity.get(key, default) and settings["model"] == identity.get("model")
    return settings | {key: f"{name}@{identity[REVISION]}"} if is_same else settings


def _without_model_specific(stored: dict[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """A recipe's settings, less those that were chosen for another kind of model than the given one."""
    old, new = stored.get("model"), given.get("model")
    if not (old and new and old != new and (old in BASELINES or new in BASELINES)):
        return stored
    if (dropped := [key for key in _MODEL_SPECIFIC if key in stored and key not in given]) and not stored.get("sample"):
        log(f"The recipe set these for {old}, so {new} does not take them: {', '.join(dropped)}.")
    return {key: value for key, value in stored.items() if key not in dropped}


def _find_recipe(name: str) -> Path:
    if Path(name).is_file():
        if Path(name).suffix.lower() not in (".yaml", ".yml"):
            raise UserError(f"{name} is not a recipe, which is a .yaml file. To train on it, give --train {name}.")
        return Path(name)
    recipes = built_in_recipes()
    if name not in recipes:
        raise UserError(f"There is no recipe {name}.{did_you_mean(name, recipes)} Built in: {', '.join(recipes)}.")
    return recipes[name]


def _read_recipe(path: Path) -> dict[str, Any]:
    import yaml  # here, so that --help does not wait for it

    try:
        with path.open("rb") as file:
            values = yaml.safe_load(file)
    except yaml.YAMLError as error:
        raise UserError(f"The recipe is not valid YAML: {error}") from error
    if not isinstance(values, dict):
        raise UserError(f"{path} is not a recipe. Write one setting a line, as in `epochs: 3`.")
    if "train data" in _identity_in(values.get(PROVENANCE)) and not values.get("train"):
        values.pop("labels", None)  # its data came from Python, and the names alone would make another model
    values = pin_revision(values, values.pop(PROVENANCE, None))
    try:
        Recipe.parse(values)
    except UserError as error:
        raise UserError(f"{path}: {error}") from error
    # A path is taken from the recipe's folder where it exists there, and otherwise from the current one.
    for key in (*SOURCE_SETTINGS, "model", "sentence_encoder", "teacher", "labels"):
        is_name = key == "model" and values.get(key) in (*BASELINES, AUTO)
        if isinstance(values.get(key), str) and not is_name and (path.parent / values[key]).exists():
            values[key] = str(path.parent / values[key])
        elif key in SOURCE_SETTINGS and type(names := values.get(key)) is list and {*map(type, names)} == {str}:
            found = (str(path.parent / name) if (path.parent / name).exists() else name for name in names)
            values[key] = Sources(found)
    return values
