"""The network that a run starts from."""

from pathlib import Path
from typing import Any, NamedTuple

import torch

from finetune.data.records import Corpus
from finetune.encoding.windows import Sizes
from finetune.errors import UserError
from finetune.models.facts import read_facts
from finetune.models.neural.dropout import prepare_dropout
from finetune.models.neural.hardware import Hardware
from finetune.models.neural.heads import load_crf, pass_through, relabel
from finetune.models.neural.network import Network
from finetune.models.neural.pretrained import Transformer, load_transformer, longest_input
from finetune.models.neural.training.trainable import freeze
from finetune.recipe import Recipe
from finetune.tasks.catalogue import TASKS
from finetune.tasks.task import Task


class Start(NamedTuple):
    network: Network
    task: Task[Any]
    sizes: Sizes


def starting_point(folder: Path, corpus: Corpus, recipe: Recipe, hardware: Hardware) -> Start:
    """Put a head for the corpus on the encoder. A head for the same task keeps the labels that it shares."""
    kind, earlier = TASKS[corpus.task], read_facts(folder)
    earlier = earlier if earlier and earlier.task.name == corpus.task else None
    is_earlier_run = earlier is not None and earlier.sizes is not None
    task = kind.learning(corpus.examples, earlier.task.labels if earlier and is_earlier_run else (), recipe)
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
