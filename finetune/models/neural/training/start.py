"""The network that a run starts from."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from finetune.config import Recipe
from finetune.console import say
from finetune.data.rows import listing
from finetune.data.types import Corpus
from finetune.errors import UserError
from finetune.models.device import Hardware
from finetune.models.encoder import Network
from finetune.models.metadata import read_facts
from finetune.models.neural.dropout import prepare_dropout
from finetune.models.neural.heads import load_crf, pass_through, relabel
from finetune.models.neural.training.trainable import freeze
from finetune.models.pretrained import Transformer, load_transformer, longest_input
from finetune.tasks.base import Task, label_names
from finetune.tasks.catalogue import TASKS
from finetune.tokenization.alignment import Sizes


class Start(NamedTuple):
    network: Network
    task: Task[Any]
    sizes: Sizes


def starting_point(folder: Path, corpus: Corpus, recipe: Recipe, hardware: Hardware) -> Start:
    """Put a head for the corpus on the encoder. A head for the same task keeps the labels that it shares."""
    kind, earlier = TASKS[corpus.task], read_facts(folder)
    earlier = earlier if earlier and earlier.task.name == corpus.task else None
    is_earlier_run = earlier is not None and earlier.sizes is not None
    known = _kept_labels(folder, earlier.task.labels, corpus, recipe) if earlier and is_earlier_run else ()
    task = kind.learning(corpus.examples, known, recipe)
    crf = has_crf(task, recipe)

    torch.default_generator.manual_seed(recipe.seed)
    transformer, missing = load_transformer(folder, task.by_token)
    relabel(transformer, task, earlier.task if earlier and not missing else None)
    if not earlier:
        pass_through(transformer, missing)
    network = Network(transformer, task, crf, hardware)
    if network.crf and earlier and earlier.crf:
        load_crf(network.crf, folder, task.outputs, earlier.task.outputs)
    network.label_smoothing = recipe.label_smoothing
    prepare_dropout(network, recipe.dropout)
    freeze(transformer, recipe.frozen_layers)
    if recipe.gradient_checkpointing:
        _recompute(transformer)

    limit = longest_input(transformer)
    if recipe.max_length and recipe.max_length > limit:
        raise UserError(
            f"max_length is {recipe.max_length}, but this encoder takes {limit}. Longer text is windowed anyway."
        )
    window = recipe.max_length or min(task.usual_window, limit)
    return Start(network, task, Sizes(window, window))


def _kept_labels(folder: Path, labels: Sequence[str], corpus: Corpus, recipe: Recipe) -> list[str]:
    """Of an earlier run. Every update teaches that a label which the data lacks is wrong, however rare it was."""
    taught, names = set(label_names(corpus.examples, ())), label_names(corpus.examples, labels)
    lacking = [name for name in names if name not in taught]
    if lacking and recipe.drop_labels is None:
        raise UserError(
            f"The model in {folder} has labels that no training example has, and training would make it forget them: "
            f"{listing(lacking, most=20)}. Add rows of the old data that have them to --train (dev and test rows are "
            "not learned from), or give --drop-labels to remove them. --no-drop-labels keeps them and lets them fade."
        )
    if lacking:
        fate = "are removed" if recipe.drop_labels else "are kept, but will fade"
        say(f"The earlier run's labels that the training data lacks {fate}: {listing(lacking, most=20)}.")
    return [name for name in names if name in taught or not recipe.drop_labels]


def has_crf(task: Task[Any], recipe: Recipe) -> bool:
    if recipe.crf and not task.by_token:
        raise UserError(f"A CRF links the tags of words, and {task.name} has none. Leave crf unset.")
    return task.usually_has_crf if recipe.crf is None else recipe.crf


def _recompute(transformer: Transformer) -> None:
    if not transformer.supports_gradient_checkpointing:
        raise UserError(f"{transformer.config.model_type} has no gradient checkpointing. Use accumulation instead.")
    # Within the versions of transformers that we take, the method was renamed.
    enable = getattr(transformer, "activation_checkpointing_enable", transformer.gradient_checkpointing_enable)
    enable({"use_reentrant": False})
    transformer.disable_input_require_grads()  # only the reentrant kind needs it
