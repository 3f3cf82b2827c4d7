"""The network that a run starts from, and which of its parameters are trained how fast."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors.torch import load_model
from torch import Tensor, nn

from finetune.config import Recipe
from finetune.console import log
from finetune.data.types import Corpus, listing
from finetune.errors import UserError
from finetune.fast.packed import frozen_in_bf16
from finetune.models.base import TrainInputs, WindowedPipeline
from finetune.models.device import Hardware
from finetune.models.encoder import EncoderNetwork, for_inference, save_encoder_model
from finetune.models.heads import build_heads
from finetune.models.metadata import ModelMetadata, read_metadata
from finetune.models.network import Network
from finetune.models.pretrained import (
    Transformer,
    in_body,
    init_identity,
    last_layer,
    layers_of,
    load_crf,
    load_tokenizer,
    load_transformer,
    max_input_length,
    resize_head,
    set_dropout,
    subword_tokenizer,
)
from finetune.registry import EXTRA_HEADS_FILE
from finetune.tasks import TASKS
from finetune.tasks.base import Task, label_names
from finetune.tokenization.alignment import WindowConfig
from finetune.tokenization.packing import EncodedDataset, Ints
from finetune.tokenization.tokenizer import SubwordTokenizer, warn_of_unknown_text
from finetune.training.optimization import EncoderSize, ParamGroup
from finetune.training.step import TrainDataset

HEAD_FACTOR = 10  # a new head starts from nothing
CRF_LR = 5e-3  # transitions hardly move at an encoder's rate


def param_groups(
    network: EncoderNetwork, lr: float, weight_decay: float, lowest_rate: float = 1.0
) -> dict[ParamGroup, list[nn.Parameter]]:
    in_bf16, layers = network.bf16_parameters(), layers_of(network.transformer)
    depths = {p: 1 - (number + 1) / len(layers) for number, layer in enumerate(layers) for p in layer.parameters()}
    groups: dict[ParamGroup, list[nn.Parameter]] = {}
    for name, parameter in [*network.transformer.named_parameters(), *network.head_modules.named_parameters()]:
        decay = weight_decay if parameter.ndim > 1 and "embed" not in name else 0.0
        if ".crf." in name:
            own_lr, decay = CRF_LR if lr else 0.0, 0.0
        elif not in_body(network.transformer, name):
            own_lr = lr * HEAD_FACTOR
        elif parameter in depths:  # lower layers hold what is general, and are best changed least
            own_lr = lr * lowest_rate ** depths[parameter]
        else:
            own_lr = lr * lowest_rate if "embed" in name else lr
        if parameter.requires_grad:
            groups.setdefault(ParamGroup(parameter not in in_bf16, own_lr, decay), []).append(parameter)
    return dict(sorted(groups.items(), key=lambda group: group[0]))


def freeze(transformer: Transformer, count: int) -> None:
    """Freeze the embeddings and that many lower layers."""
    if not count:
        return
    layers = layers_of(transformer)
    if count > len(layers):
        raise UserError(f"frozen_layers is {count}, but this encoder has {len(layers)} layers that can be frozen.")
    layers[:count].requires_grad_(False)
    for name, parameter in transformer.named_parameters():
        if in_body(transformer, name) and "embed" in name:
            parameter.requires_grad_(False)


class SubsetEmbedding(nn.Module):
    """An embedding table that trains only the rows that the training data uses.

    Under Adam the others would stay as they are, so the result is the same. But they are most of a small or a
    multilingual encoder, and every update would sweep them.
    """

    seen: Tensor  # (rows,) their ids
    slots: Tensor  # (vocabulary,) each id's row, or -1
    table: Tensor  # (vocabulary, hidden)

    def __init__(self, embedding: nn.Embedding, seen: Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(embedding.weight.detach()[seen])
        slots = torch.full((embedding.num_embeddings,), -1).index_copy(0, seen, torch.arange(len(seen)))
        for name, tensor in {"seen": seen, "slots": slots, "table": embedding.weight.detach()}.items():
            self.register_buffer(name, tensor, persistent=False)

    def forward(self, ids: Tensor) -> Tensor:
        slots = self.slots[ids]
        if self.training:
            return nn.functional.embedding(slots.clamp(min=0), self.weight)  # only padding is unseen, and it is masked
        return torch.where(slots[..., None] < 0, self.table[ids], self.weight[slots])


@contextmanager
def subset_embedding(network: EncoderNetwork, ids: Ints) -> Iterator[None]:
    """Train through a SubsetEmbedding, and then write its rows back into the whole table."""
    # Encoders that we do not know may use their table in ways of their own.
    embedding = network.transformer.get_input_embeddings() if network.can_pack else None
    if embedding is None or not embedding.weight.requires_grad:
        yield
        return
    rows = SubsetEmbedding(embedding, torch.from_numpy(np.flatnonzero(np.bincount(ids))))
    network.transformer.set_input_embeddings(rows)
    yield
    embedding.weight.data = rows.table.index_copy(0, rows.seen, rows.weight.detach())
    network.transformer.set_input_embeddings(embedding)


class BuiltNetwork(NamedTuple):
    network: EncoderNetwork
    task: Task[Any]
    window_config: WindowConfig


def build_network(folder: Path, corpus: Corpus, recipe: Recipe, hardware: Hardware) -> BuiltNetwork:
    """Put a head for the corpus on the encoder. A head for the same task keeps the labels that it shares."""
    earlier = read_metadata(folder)
    earlier = earlier if earlier and earlier.task.name == corpus.task else None
    is_earlier_run = earlier is not None and earlier.window_config is not None
    known = _kept_labels(folder, earlier.task.labels, corpus, recipe) if earlier and is_earlier_run else ()
    task = TASKS[corpus.task].from_examples(corpus.examples, known, recipe)
    crf = has_crf(task, recipe)

    torch.default_generator.manual_seed(recipe.seed)
    transformer, missing = load_transformer(folder, task.per_token)
    resize_head(transformer, task, earlier.task if earlier and not missing else None)
    if not earlier:
        init_identity(transformer, missing)
    heads = build_heads(task, crf, transformer.config.hidden_size, hardware.fast_paths)
    network = EncoderNetwork(transformer, heads, hardware)
    if network.crf and earlier and earlier.crf:
        load_crf(network.crf, folder, task.outputs, earlier.task.outputs)
    if len(heads) > 1 and earlier and is_earlier_run and earlier.task.heads(crf)[1:] == task.heads(crf)[1:]:
        load_model(network.head_modules[1:], folder / EXTRA_HEADS_FILE)
    for head in heads:
        head.label_smoothing = recipe.label_smoothing
    set_dropout(network, recipe.dropout)
    freeze(transformer, recipe.frozen_layers)
    if recipe.gradient_checkpointing:
        _enable_gradient_checkpointing(transformer)

    limit = max_input_length(transformer)
    if recipe.max_length and recipe.max_length > limit:
        raise UserError(
            f"max_length is {recipe.max_length}, but this encoder takes {limit}. Longer text is windowed anyway."
        )
    window = recipe.max_length or min(task.default_max_length, limit)
    return BuiltNetwork(network, task, WindowConfig(window, window))


def _kept_labels(folder: Path, labels: Sequence[str], corpus: Corpus, recipe: Recipe) -> list[str]:
    """Of an earlier run. Every update teaches that a label which the data lacks is wrong, however rare it was."""
    taught, names = set(label_names(corpus.examples, ())), label_names(corpus.examples, labels)
    lacking = [name for name in names if name not in taught]
    if lacking and recipe.drop_labels is None:
        raise UserError(
            f"The model in {folder} has labels that no training example has, and training would make it forget them: "
            f"{listing(lacking, max_items=20)}. Add rows of the old data that have them to --train (dev and test "
            "rows are not learned from), or give --drop-labels to remove them. --no-drop-labels keeps them and lets "
            "them fade."
        )
    if lacking:
        fate = "are removed" if recipe.drop_labels else "are kept, but will fade"
        log(f"The earlier run's labels that the training data lacks {fate}: {listing(lacking, max_items=20)}.")
    return [name for name in names if name in taught or not recipe.drop_labels]


def has_crf(task: Task[Any], recipe: Recipe) -> bool:
    if recipe.crf and not task.per_token:
        raise UserError(f"A CRF links the tags of words, and {task.name} has none. Leave crf unset.")
    return task.default_crf if recipe.crf is None else recipe.crf


def _enable_gradient_checkpointing(transformer: Transformer) -> None:
    if not transformer.supports_gradient_checkpointing:
        raise UserError(f"{transformer.config.model_type} has no gradient checkpointing. Use accumulation instead.")
    # Within the versions of transformers that we take, the method was renamed.
    enable = getattr(transformer, "activation_checkpointing_enable", transformer.gradient_checkpointing_enable)
    enable({"use_reentrant": False})
    transformer.disable_input_require_grads()  # only the reentrant kind needs it


class TrainSetup(ABC):
    network: Network
    last_layer: nn.Linear  # of the stock head
    encoder_size: EncoderSize
    task: Task[Any]
    subwords: SubwordTokenizer
    window_config: WindowConfig
    dataset: TrainDataset
    class_weights: Tensor | None = None  # (outputs,) of the stock head
    recipe: Recipe  # with the defaults that are this network's own

    def _encode(self, inputs: TrainInputs) -> EncodedDataset:
        examples = inputs.train.examples
        windows = self.task.windows(examples, self.subwords, self.window_config)
        dataset = self.task.encode(examples, windows, inputs.recipe)
        if inputs.recipe.class_weights:
            self.class_weights = torch.tensor(self.task.class_weights(dataset.labels[0].values), dtype=torch.float32)
        return dataset

    def training(self) -> AbstractContextManager[None]:
        """Within it, the network is in its form for training."""
        return nullcontext()

    @abstractmethod
    def param_groups(self, lr: float) -> dict[ParamGroup, list[nn.Parameter]]: ...

    @abstractmethod
    def for_inference(self, task: Task[Any], window_config: WindowConfig) -> WindowedPipeline: ...

    @abstractmethod
    def save(self, folder: Path, metadata: ModelMetadata) -> None: ...


class EncoderSetup(TrainSetup):
    network: EncoderNetwork

    def __init__(self, inputs: TrainInputs, hardware: Hardware) -> None:
        assert inputs.encoder
        dropout = TASKS[inputs.train.task].default_dropout if inputs.recipe.dropout is None else inputs.recipe.dropout
        self.recipe = dataclasses.replace(inputs.recipe, dropout=dropout)
        self.network, self.task, self.window_config = build_network(inputs.encoder, inputs.train, self.recipe, hardware)
        transformer = self.network.transformer
        self.last_layer = last_layer(transformer)
        self.encoder_size = EncoderSize(transformer.config.hidden_size, transformer.config.num_hidden_layers)
        self._tokenizer = load_tokenizer(inputs.encoder, transformer)
        self.subwords = subword_tokenizer(self._tokenizer)
        self.dataset = self._encode(inputs)
        warn_of_unknown_text(inputs.train.examples, self.subwords)

    @contextmanager
    def training(self) -> Iterator[None]:
        with subset_embedding(self.network, self.dataset.token_ids), frozen_in_bf16(self.network):
            yield

    def param_groups(self, lr: float) -> dict[ParamGroup, list[nn.Parameter]]:
        return param_groups(self.network, lr, self.recipe.weight_decay, self.recipe.lowest_rate)

    def for_inference(self, task: Task[Any], window_config: WindowConfig) -> WindowedPipeline:
        return for_inference(self.network, task, self._tokenizer, window_config)

    def save(self, folder: Path, metadata: ModelMetadata) -> None:
        save_encoder_model(folder, self.network, self._tokenizer, metadata)
