"""Which settings are searched for each kind of model, and over what range."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from finetune.config import Recipe, did_you_mean
from finetune.errors import UserError
from finetune.models.metadata import kind_of
from finetune.registry import ENCODER, SENTENCE


class Range(NamedTuple):
    low: float
    high: float
    default: float | None = None  # where the model does not say what it chose
    is_log: bool = False
    is_relative: bool = False  # whether the ends are multiples of the default


RANGES = {
    "learning_rate": Range(1 / 3, 3, is_log=True, is_relative=True),
    "batch_size": Range(1, 2, is_log=True, is_relative=True),  # a smaller one would only be slower
    "epochs": Range(1 / 2, 2, is_log=True, is_relative=True),
    "lowest_rate": Range(0.05, 1, is_log=True),
    "warmup": Range(0, 0.2),
    "weight_decay": Range(0, 0.1),
    "dropout": Range(0, 0.4, default=0.1),
    "label_smoothing": Range(0, 0.2),
    "regularisation": Range(1 / 30, 30, is_log=True, is_relative=True),
    "smoothing": Range(0.01, 3, default=1.0, is_log=True),
    "word_ngrams": Range(1, 3, default=2),
    "character_ngrams": Range(0, 6, default=5),
}
WHOLE_NUMBERS = ("batch_size", "epochs", "word_ngrams", "character_ngrams")
_SMALL_NETWORK = ("learning_rate", "batch_size", "dropout", "weight_decay")
DEFAULT_SEARCH = {
    ENCODER: ("learning_rate", "batch_size", "lowest_rate", "dropout"),
    SENTENCE: ("learning_rate", "epochs"),
    **dict.fromkeys(("fasttext", "cnn", "bilstm"), _SMALL_NETWORK),
    "naive-bayes": ("smoothing", "word_ngrams", "character_ngrams"),
    "logistic": ("regularisation", "word_ngrams", "character_ngrams"),
    "feature-crf": ("regularisation",),
    "embeddings": ("regularisation",),
}


def searched_settings(recipe: Recipe, asked: Collection[str], unused: Collection[str]) -> list[str]:
    """Those asked for; or else those that suit the model, less any that is set, though never the learning rate."""
    for name in asked:
        if name not in RANGES:
            raise UserError(f"{name} cannot be searched.{did_you_mean(name, RANGES)} These can: {', '.join(RANGES)}.")
        if name in unused:
            raise UserError(f"{recipe.model} does not use {name}. Leave out --search {name}.")
    suited = (name for name in DEFAULT_SEARCH.get(kind_of(recipe), ()) if name not in unused)
    names = list(asked) or [name for name in suited if name == "learning_rate" or not is_set(recipe, name)]
    if not names:
        raise UserError(f"{recipe.model} has no setting left to search. Give --search NAME, or another --model.")
    return names


def is_set(recipe: Recipe, name: str) -> bool:
    return bool(getattr(recipe, name) != getattr(Recipe, name))


def default_of(name: str, chosen: Mapping[str, Any]) -> float:
    """`chosen` has what a run with the default settings took."""
    value: float = next(
        one for one in (chosen.get(name), getattr(Recipe, name), RANGES[name].default) if one is not None
    )
    return value


def distribution(name: str, default: float, given: float | None) -> Any:
    """It takes in the default, and the user's own value."""
    from optuna.distributions import FloatDistribution, IntDistribution

    low, high, _, is_log, is_relative = RANGES[name]
    scale = default if is_relative else 1
    values = [low * scale, high * scale, default, default if given is None else given]
    if name in WHOLE_NUMBERS:
        return IntDistribution(max(int(is_log), round(min(values))), round(max(values)), log=is_log)
    return FloatDistribution(min(values), max(values), log=is_log and min(values) > 0)
