"""Which settings a model uses, and which it cannot work with."""

import dataclasses
from pathlib import Path
from typing import Any

from finetune.config import (
    SCHEDULE,
    SOURCE_SETTINGS,
    SPLITS,
    DataConfig,
    DeviceConfig,
    Recipe,
    named_sources,
)
from finetune.console import launched_processes, log
from finetune.data.io import lies_in
from finetune.errors import UserError
from finetune.models.loading import Fetched
from finetune.models.metadata import kind_of, read_metadata
from finetune.registry import (
    BASELINES,
    ENCODER,
    MODELS,
    SENTENCE,
)
from finetune.workflows.runs import INCIDENTAL_SETTINGS, Run
from finetune.workflows.self_training import can_self_train

_COMMON_SETTINGS = (
    *SPLITS,
    *("folds", "select_by", "positive", "min_precision"),
    "sample",
    "model",
    "out",
    "overwrite",
    "seed",
    "seeds",
    "trackers",
    "push_to",
    "public",
)
_DEVICE_SETTINGS = tuple(field.name for field in dataclasses.fields(DeviceConfig))
_DATA_SETTINGS = tuple(field.name for field in dataclasses.fields(DataConfig))
_LOOP_SETTINGS = ("class_weights", "scheme", "max_length", *_DEVICE_SETTINGS)
_PRETRAINED_SETTINGS = (
    *("lowest_rate", "frozen_layers", "label_all_subwords", "gradient_checkpointing", "drop_labels"),
    *("context", "nested", "augment", "method", "lora"),
)


def require_outside(recipe: Recipe, encoder: Fetched | None) -> None:
    """A run never writes over its own input."""
    run = Run(Path(recipe.out or "runs"))
    sources = [source for split in SOURCE_SETTINGS for source in named_sources(getattr(recipe, split))]
    models = [str(encoder.folder)] if encoder else []
    models += [recipe.teacher, str(Run(Path(recipe.teacher)).folders.model)] if recipe.teacher else []
    for source in [*models, *sources]:
        is_replaced = recipe.out and any(lies_in(source, folder) for folder in run.contents)
        if is_replaced or (source in sources and lies_in(run.path, source)):
            raise UserError(f"The run would write over or into its own input, {source}. Give another --out.")


def unused_settings(recipe: Recipe) -> list[str]:
    own = MODELS[kind_of(recipe)].settings
    if own is None:
        theirs = [name for spec in BASELINES.values() for name in spec.settings or ()]
        theirs += _PRETRAINED_SETTINGS if recipe.model in BASELINES else ()
        theirs += () if can_self_train(recipe) or recipe.teacher else ("unlabelled",)
        return [name for name in dict.fromkeys(theirs) if name not in _LOOP_SETTINGS]
    used = {*own, *_COMMON_SETTINGS, *_DATA_SETTINGS} - {*(SCHEDULE if recipe.method == "frozen" else ())}
    used |= {"teacher", "unlabelled"} if recipe.teacher else set()
    return [field.name for field in dataclasses.fields(Recipe) if field.name not in used]


def check_settings(recipe: Recipe, encoder: Fetched | None) -> None:
    """Refuse what the model cannot do, and name what it would pass over."""
    unused, defaults = unused_settings(recipe), Recipe()
    if recipe.processes > 1 and "processes" in unused:
        raise UserError(f"{recipe.model} trains in one process. Leave processes unset, and use no launcher.")
    if recipe.partial and MODELS[kind_of(recipe)].settings is not None:
        raise UserError(f"{recipe.model} cannot learn from partial labels. Give --model an encoder, or bilstm.")
    if recipe.folds == 1 or (recipe.folds and launched_processes()):
        raise UserError("--folds takes 2 or more, or 0 for none, and --processes in place of a launcher.")
    metadata = read_metadata(encoder.folder) if encoder else None
    if metadata and metadata.kind == SENTENCE:
        log("Of that run only the encoder is kept. The head is fitted anew, so give all the labelled data.")
    elif metadata and metadata.window_config and metadata.kind == ENCODER and kind_of(recipe) == SENTENCE:
        raise UserError(
            f"--method {recipe.method} would drop the head of an earlier run. Give its encoder, or leave it out."
        )
    if encoder and metadata and metadata.kind not in (ENCODER, SENTENCE):
        is_other_baseline = metadata.kind in BASELINES and metadata.kind != recipe.model
        anew = f", or --model {metadata.kind} to train one anew" if is_other_baseline else ""
        raise UserError(
            f"{encoder.hub_id or encoder.folder} is a model of the kind {metadata.kind}, which training cannot start "
            f"from. Give an encoder{anew}."
        )
    ignored = [name for name in unused if getattr(recipe, name) != getattr(defaults, name)]
    if ignored:
        who = f"The method {recipe.method}" if recipe.method and recipe.model not in BASELINES else recipe.model
        log(f"{who} does not use these settings, so they are ignored: {', '.join(ignored)}.")


def public_settings(recipe: Recipe) -> dict[str, Any]:
    """Those that shaped the model, and say nothing of the user's files."""
    private = {*INCIDENTAL_SETTINGS, *SOURCE_SETTINGS, *_DATA_SETTINGS, "model", "sentence_encoder", "teacher"}
    private.update(unused_settings(recipe))
    return {key: value for key, value in vars(recipe).items() if key not in private and value is not None}
