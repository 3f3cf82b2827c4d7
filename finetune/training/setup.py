"""The network that a run starts from, and which of its parameters are trained how fast."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from finetune.config import Recipe
from finetune.data.attributes import NO_HASH, document_key_hash, has_unknown, text_hash
from finetune.data.store import StoredExamples, fingerprint, hashes_of, values_of
from finetune.data.types import Corpus, Example
from finetune.errors import UserError
from finetune.fast.packed import frozen_in_bf16
from finetune.models.device import Hardware
from finetune.models.encoder import EncoderNetwork, for_inference, load_extra_heads, save_encoder_model
from finetune.models.heads import build_heads
from finetune.models.metadata import ModelMetadata
from finetune.models.network import Network
from finetune.models.pipeline import WindowedPipeline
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
from finetune.models.train_records import TrainInputs
from finetune.recipe_files import is_commit
from finetune.registry import SENTENCE
from finetune.tasks import TASKS
from finetune.tasks.base import Task
from finetune.tasks.ner import Ner
from finetune.tokenization.alignment import WindowConfig
from finetune.tokenization.packing import EncodedDataset, Ints
from finetune.tokenization.tokenizer import SubwordTokenizer, sample_texts, warn_of_unknown_text
from finetune.training.augmentation import MAX_EXAMPLES, AugmentedDataset, can_augment
from finetune.training.earlier_run import earlier_head, kept_labels, lr_scale, start_from_outside
from finetune.training.lora import LR_FACTOR, Lora
from finetune.training.optimization import ParamGroup
from finetune.training.schedule import EncoderSize
from finetune.training.step import TrainDataset
from finetune.training.stored_dataset import StoredDataset, stored_dataset

HEAD_FACTOR = 10  # a new head starts from nothing
CONTEXT_LENGTH = 128  # subwords of consecutive sentences
CRF_LR = 5e-3  # transitions hardly move at an encoder's rate


def param_groups(
    network: EncoderNetwork, lr: float, weight_decay: float, lowest_rate: float = 1.0, head_factor: float = HEAD_FACTOR
) -> dict[ParamGroup, list[nn.Parameter]]:
    in_bf16, layers = network.bf16_parameters(), layers_of(network.transformer)
    depths = {p: 1 - (number + 1) / len(layers) for number, layer in enumerate(layers) for p in layer.parameters()}
    groups: dict[ParamGroup, list[nn.Parameter]] = {}
    for name, parameter in [*network.transformer.named_parameters(), *network.head_modules.named_parameters()]:
        decay = weight_decay if parameter.ndim > 1 and "embed" not in name else 0.0
        if ".crf." in name:
            own_lr, decay = CRF_LR if lr else 0.0, 0.0
        elif not in_body(network.transformer, name):
            own_lr = lr * head_factor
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
    extended: ModelMetadata | None  # the tagger that partial labels add to


def build_network(folder: Path, corpus: Corpus, recipe: Recipe, hardware: Hardware) -> BuiltNetwork:
    """Put a head for the corpus on the encoder. A head for the same task keeps the labels that it shares."""
    earlier = earlier_head(folder, corpus.task)
    extended = earlier if earlier and recipe.partial else None
    if earlier and (earlier.window_config or extended):  # someone else's labels are otherwise not kept
        kept = kept_labels(folder, earlier.task, corpus, recipe)
        task = TASKS[corpus.task].from_earlier(earlier.task, corpus.examples, kept, recipe)
    else:
        task = TASKS[corpus.task].from_examples(corpus.examples, (), recipe)
    crf = has_crf(task, recipe)

    torch.default_generator.manual_seed(recipe.seed)
    transformer, missing = load_transformer(folder, task.per_token)
    resize_head(transformer, task, earlier.task if earlier and not missing else None)
    if not earlier or earlier.kind == SENTENCE:
        init_identity(transformer, missing)
    if extended:
        start_from_outside(last_layer(transformer), task.outputs, extended.task.outputs)
    heads = build_heads(task, crf, transformer.config.hidden_size, hardware.fast_paths)
    network = EncoderNetwork(transformer, heads, hardware)
    if network.crf and earlier and earlier.crf:
        load_crf(network.crf, folder, task.outputs, earlier.task.outputs)
    if earlier:
        load_extra_heads(heads[1:], folder, earlier.task.heads(crf)[1:])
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
    windows = extended.window_config if extended else None
    window_config = _window_config(window, task, corpus, recipe, had_context=bool(windows and windows.context))
    return BuiltNetwork(network, task, window_config, extended)


def _window_config(window: int, task: Task[Any], corpus: Corpus, recipe: Recipe, had_context: bool) -> WindowConfig:
    """`had_context` says so of a tagger that is only being added to."""
    keys, sizes = np.unique(hashes_of(corpus.examples, document_key_hash), return_counts=True)
    are_all_in_documents, largest = NO_HASH not in keys, sizes[keys != NO_HASH].max(initial=0)
    # A few documents of one example, among unrelated rows, give no sentence a neighbour.
    has_documents = are_all_in_documents or largest > 1
    if recipe.context and not task.takes_context:
        raise UserError(f"Context is for ner and pos, not {task.name}. Leave it unset.")
    if recipe.context and not (has_documents or had_context):
        raise UserError(
            "The training data has no documents, so no sentence has neighbours. Give --document-column with a "
            "column or with `file`, or leave context unset."
        )
    if not (has_documents or had_context) or not task.takes_context:
        return WindowConfig(window, window)
    if recipe.context is False:
        are_documents = are_all_in_documents and largest == 1 and corpus.examples[0].tokens is None
        return WindowConfig(window, passage=0 if are_documents else window)  # no two sentences fit in 0 subwords
    return WindowConfig(window, min(window, CONTEXT_LENGTH), context=True)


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
    pass_tokens = 2**40  # the most in one pass, where a lack of memory cannot be caught
    lr_scale = 1.0  # of the default learning rate
    min_windows = WindowConfig(0, 0)  # for inference
    recipe: Recipe  # with the defaults that are this network's own

    def _encode(self, inputs: TrainInputs) -> EncodedDataset:
        examples, recipe = inputs.train.examples, inputs.recipe
        encode = partial(self.task.training_dataset, self.subwords, self.window_config)
        if isinstance(examples, StoredExamples) and not recipe.augment:
            # Every chunk must give its labels in one form, whether or not it has an unknown tag.
            recipe = dataclasses.replace(recipe, partial=any(values_of(examples, has_unknown)))
            sample = self.subwords.rows(sample_texts(examples))
            described = repr((self.task, self.window_config, recipe.label_all_subwords, sample, fingerprint(examples)))
            dataset: EncodedDataset = stored_dataset(examples, partial(encode, recipe), f"{text_hash(described):016x}")
        else:
            dataset = encode(recipe, list(examples))
        if inputs.recipe.class_weights:
            self.class_weights = torch.tensor(self.task.class_weights(dataset.labels[0].values), dtype=torch.float32)
        return dataset

    def training(self) -> AbstractContextManager[None]:
        """Within it, the network is in its form for training."""
        return nullcontext()

    def save_adapter(self, folder: Path) -> None:  # noqa: B027
        """Where one was trained."""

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
        built = build_network(inputs.encoder, inputs.train, self.recipe, hardware)
        self.network, self.task, self.window_config, extended = built
        if extended:  # a few new rows do not decide how it reads all that it knew
            self.lr_scale, self.min_windows = (
                lr_scale(len(inputs.train.examples)),
                extended.window_config or self.min_windows,
            )
        self._head_factor = HEAD_FACTOR / self.lr_scale**0.5  # a new type's weights still have far to go
        self._lora = None
        if self.recipe.lora:
            self._lora = Lora(self.network, self.recipe.lora, *_base_model(self.recipe, inputs.encoder))
            self.pass_tokens = self._lora.pass_tokens
            self.lr_scale, self._head_factor = self.lr_scale * LR_FACTOR, self._head_factor / LR_FACTOR
        transformer = self.network.transformer
        self.last_layer = last_layer(transformer)
        self.encoder_size = EncoderSize(transformer.config.hidden_size, transformer.config.num_hidden_layers)
        self._tokenizer = load_tokenizer(inputs.encoder, transformer)
        self.subwords = subword_tokenizer(self._tokenizer)
        self.dataset = self._augmented(self._encode(inputs), inputs.train.examples)
        warn_of_unknown_text(inputs.train.examples, self.subwords)

    def _augmented(self, dataset: EncodedDataset, examples: Sequence[Example]) -> TrainDataset:
        recipe, task = self.recipe, self.task
        if isinstance(dataset, StoredDataset):
            return dataset
        if not isinstance(task, Ner) or recipe.partial or not can_augment(dataset):
            if recipe.augment:
                raise UserError("Only whole, flat spans that fit their windows are augmented. Leave augment unset.")
            return dataset
        gold = len({example.text for example in examples if not example.soft_labels})  # self-training repeats it
        windows = gold * max(1, (len(dataset.items) - 1) / len(examples))  # a long document counts for many sentences
        if not (0 < windows <= MAX_EXAMPLES if recipe.augment is None else recipe.augment):
            return dataset
        mask_id = self.subwords.unknown if self._tokenizer.mask_token_id is None else self._tokenizer.mask_token_id
        return AugmentedDataset(dataset, task, mask_id, self.window_config.window, recipe.seed)

    @contextmanager
    def training(self) -> Iterator[None]:
        adapters = self._lora.training() if self._lora else nullcontext()
        with adapters, subset_embedding(self.network, self.dataset.token_ids), frozen_in_bf16(self.network):
            yield

    def param_groups(self, lr: float) -> dict[ParamGroup, list[nn.Parameter]]:
        return param_groups(self.network, lr, self.recipe.weight_decay, self.recipe.lowest_rate, self._head_factor)

    def for_inference(self, task: Task[Any], window_config: WindowConfig) -> WindowedPipeline:
        return for_inference(self.network, task, self._tokenizer, window_config)

    def save(self, folder: Path, metadata: ModelMetadata) -> None:
        save_encoder_model(folder, self.network, self._tokenizer, metadata)

    def save_adapter(self, folder: Path) -> None:
        if self._lora:
            self._lora.save(folder)


def _base_model(recipe: Recipe, folder: Path) -> tuple[str, str | None]:
    """The name and the revision by which peft finds the encoder."""
    if is_commit(folder.name) and not Path(recipe.model).expanduser().exists():
        return recipe.model.partition("@")[0], folder.name
    return str(folder.resolve()), None
