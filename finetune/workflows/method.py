"""Which encoder a run takes, and by which method it learns."""

from dataclasses import replace

from finetune.config import AUTO, ENGLISH_ENCODER, Recipe
from finetune.console import log
from finetune.data.labels import count_classes, label_names
from finetune.data.types import Corpus, Example
from finetune.errors import UserError
from finetune.models.loading import default_encoder, fetch_encoder
from finetune.models.metadata import kind_of
from finetune.registry import (
    BASELINES,
    FEW_LABEL_METHODS,
    MODULES_FILE,
    MULTILINGUAL_SENTENCE_ENCODER,
    SENTENCE,
    SENTENCE_ENCODER,
)

MAX_PER_CLASS = 30  # examples on average; from there on, fine-tuning does as well


def with_method(recipe: Recipe, train: Corpus) -> Recipe:
    """With `model` and, for an encoder of classes, `method` set."""
    examples = train.examples
    can_be_few = train.task == "classification" and not (examples and examples[0].pair is not None)
    if recipe.method in FEW_LABEL_METHODS and not can_be_few:
        raise UserError(f"--method {recipe.method} is for classes of single texts. Leave it out.")
    if recipe.teacher and recipe.method in FEW_LABEL_METHODS:
        raise UserError(f"--method {recipe.method} is for few labels, and a teacher gives many. Leave it out.")
    if recipe.model not in BASELINES and can_be_few and recipe.method in (None, AUTO):
        recipe = replace(recipe, method=_chosen(recipe, train))  # type: ignore[arg-type]
    is_few = kind_of(recipe) == SENTENCE
    if not examples and (not is_few or recipe.method == "contrastive"):
        raise UserError("From the labels' names alone, only a frozen encoder learns. Give --train, or --method frozen.")
    if recipe.model != AUTO:
        return recipe
    if not is_few and not recipe.teacher:
        return replace(recipe, model=default_encoder(examples))
    texts = [*examples, *train.unlabelled] or [Example(name) for name in label_names(recipe).values()]
    is_english = default_encoder(texts, is_quiet=True) == ENGLISH_ENCODER
    return replace(recipe, model=SENTENCE_ENCODER if is_english else MULTILINGUAL_SENTENCE_ENCODER)


def _chosen(recipe: Recipe, train: Corpus) -> str:
    examples = train.examples
    per_class = len(examples) / max(1, len(count_classes(examples)))
    if recipe.teacher:  # whose probabilities only that method learns
        return "finetune"
    if not examples:
        method, reason = "frozen", "there are only the labels' names"
    elif per_class > MAX_PER_CLASS or _asks_for_fine_tuning(recipe):
        return "finetune"
    elif recipe.model != AUTO and not _is_sentence_encoder(recipe):
        method, reason = "finetune", "the model is no sentence encoder, which would do better on so few examples"
    else:
        method, reason = "contrastive", f"a class has {per_class:.3g} examples on average"
    log(f"Method: {method}, since {reason}. --method chooses another.")
    return method


def _asks_for_fine_tuning(recipe: Recipe) -> bool:
    return bool(
        recipe.epochs or recipe.max_steps or recipe.lora or recipe.learning_rate is not None or recipe.processes > 1
    )


def _is_sentence_encoder(recipe: Recipe) -> bool:
    encoder = fetch_encoder(recipe)
    return encoder is not None and (encoder.folder / MODULES_FILE).is_file()
