"""A short tuning of a sentence encoder, which draws each text towards a fixed vector for its class."""

import copy
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from finetune.fast.packed import frozen_in_bf16
from finetune.models.device import Hardware
from finetune.models.encoder import EncoderNetwork, for_inference
from finetune.models.metadata import TUNED, ModelMetadata
from finetune.models.pipeline import WindowedPipeline
from finetune.models.pretrained import load_tokenizer, load_transformer, subword_tokenizer
from finetune.models.sentence import Pooling, SentenceHead, save_encoder
from finetune.models.train_records import TrainInputs
from finetune.tasks.base import Task
from finetune.tokenization.alignment import WindowConfig
from finetune.tokenization.packing import EncodedDataset, Floats, Ints, PackedBatch, offsets_of, ranges
from finetune.training.optimization import ParamGroup
from finetune.training.schedule import EncoderSize
from finetune.training.setup import TrainSetup, param_groups

EPOCHS, BATCH_SIZE = 5, 32
COSINE_SCALE = 10
DELETED = 0.1  # of the subwords
KEPT_CHANGE = 0.5  # The saved weights lie this far from the original ones to the tuned ones, which forget too much.


@dataclass(frozen=True)
class WithDeletions(EncodedDataset):
    """Of whole texts. Each update leaves out other subwords."""

    seed: int = 0

    def batch(self, indices: Ints, step: int = 0) -> PackedBatch:
        packed = super().batch(indices, step)
        is_kept = np.random.default_rng([self.seed, step]).random(len(packed.input_ids)) >= DELETED
        is_kept[packed.cu_seqlens[:-1]] = is_kept[packed.cu_seqlens[1:] - 1] = True  # the special tokens
        cu_seqlens = offsets_of(is_kept)[packed.cu_seqlens]
        return replace(
            packed,
            input_ids=packed.input_ids[is_kept],
            token_type_ids=packed.token_type_ids[is_kept],
            position_ids=ranges(np.zeros_like(cu_seqlens[1:]), np.diff(cu_seqlens)),
            cu_seqlens=cu_seqlens,
            first_subwords=cu_seqlens[:-1],
        )


class ContrastiveSetup(TrainSetup):
    """It saves the encoder alone. `anchors` (classes, hidden) have the length 1."""

    network: EncoderNetwork

    def __init__(self, task: Task[Any], anchors: Floats, pooling: Pooling, inputs: TrainInputs, hardware: Hardware):
        assert inputs.encoder
        recipe, (transformer, _) = inputs.recipe, load_transformer(inputs.encoder, per_token=True)
        self.recipe = replace(recipe, epochs=recipe.epochs or EPOCHS, batch_size=recipe.batch_size or BATCH_SIZE)
        self.task, self.window_config = task, WindowConfig(pooling.window, pooling.window)
        self._original, self._pooling = copy.deepcopy(transformer), pooling
        self._tokenizer = load_tokenizer(inputs.encoder, transformer)
        self.subwords = subword_tokenizer(self._tokenizer)
        self.dataset = WithDeletions(**vars(self._encode(inputs)), seed=recipe.seed)

        head = SentenceHead(
            COSINE_SCALE * torch.tensor(anchors), torch.zeros(len(anchors)), pooling.mode, hardware.fast_paths
        )
        self.network, self.last_layer = EncoderNetwork(transformer, [head], hardware), head.classifier
        self.encoder_size = EncoderSize(transformer.config.hidden_size, transformer.config.num_hidden_layers)
        self.network.requires_grad_(False)
        for name, parameter in transformer.base_model.named_parameters():
            parameter.requires_grad_("embed" not in name)

    def training(self) -> AbstractContextManager[None]:
        return frozen_in_bf16(self.network)

    def param_groups(self, lr: float) -> dict[ParamGroup, list[nn.Parameter]]:
        return param_groups(self.network, lr, self.recipe.weight_decay)

    def for_inference(self, task: Task[Any], window_config: WindowConfig) -> WindowedPipeline:
        return for_inference(self.network, task, self._tokenizer, window_config)

    @torch.no_grad()
    def save(self, folder: Path, metadata: ModelMetadata) -> None:
        blend = copy.deepcopy(self._original)
        for original, tuned in zip(blend.parameters(), self.network.transformer.parameters(), strict=True):
            original.lerp_(tuned.cpu(), KEPT_CHANGE)
        setattr(blend.config, TUNED, True)
        save_encoder(folder, blend, self._tokenizer, self._pooling, self.task.outputs)
