"""Which of a recipe's settings a kind of model uses."""

import dataclasses

from finetune.config import PARTS, Inference, Recipe
from finetune.console import say
from finetune.errors import UserError
from finetune.models.fetch import Fetched
from finetune.models.metadata import read_facts
from finetune.reading import Reading
from finetune.registry import ENCODER, KINDS, SIMPLER, kind_of

_OF_EVERY_MODEL = (*PARTS, "sample", "model", "out", "overwrite", "seed", "seeds", "push_to", "public")
_OF_NETWORKS = tuple(field.name for field in dataclasses.fields(Inference))
_SHARED_WITH_THE_LOOP = ("class_weights", "scheme", "max_length", *_OF_NETWORKS)
_OF_PRETRAINED = ("lowest_rate", "frozen_layers", "label_all_subwords", "gradient_checkpointing", "drop_labels")


def unused_settings(model: str) -> list[str]:
    own = KINDS[kind_of(model)].settings
    if own is None:
        theirs = [name for kind in SIMPLER.values() for name in kind.settings or ()]
        theirs += _OF_PRETRAINED if model in SIMPLER else ()
        return [name for name in dict.fromkeys(theirs) if name not in _SHARED_WITH_THE_LOOP]
    used = {*own, *_OF_EVERY_MODEL, *(field.name for field in dataclasses.fields(Reading))}
    return [field.name for field in dataclasses.fields(Recipe) if field.name not in used]


def check_settings(recipe: Recipe, encoder: Fetched | None) -> None:
    """Refuse what the model cannot do, and name what it would pass over."""
    unused, defaults = unused_settings(recipe.model), Recipe()
    if recipe.processes > 1 and "processes" in unused:
        raise UserError(f"{recipe.model} trains in one process. Leave processes unset, and use no launcher.")
    if encoder and (facts := read_facts(encoder.folder)) and facts.kind != ENCODER:
        anew = f", or --model {facts.kind} to train one anew" if facts.kind in SIMPLER.keys() - {recipe.model} else ""
        raise UserError(
            f"{encoder.hub_id or encoder.folder} is a model of the kind {facts.kind}, which training cannot start "
            f"from. Give an encoder{anew}."
        )
    ignored = [name for name in unused if getattr(recipe, name) != getattr(defaults, name)]
    if ignored:
        say(f"{recipe.model} does not use these settings, so they are ignored: {', '.join(ignored)}.")
