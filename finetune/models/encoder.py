"""A pretrained encoder with its heads, and its folder."""

from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor, nn

from finetune.config import InferenceConfig
from finetune.errors import UserError
from finetune.fast.checks import check_network, tiny_pack
from finetune.fast.cpu import check_prepacking
from finetune.fast.packed import (
    NAME,
    PACKED,
    BlockDiagonalAttention,
    VarlenAttention,
    mix_precision,
    register_attention,
)
from finetune.models.base import WindowedPipeline
from finetune.models.device import Hardware
from finetune.models.metadata import ModelMetadata, write_metadata
from finetune.models.network import Batch, Network, TorchBackend, mean_by
from finetune.models.pretrained import (
    Transformer,
    first_position,
    layers_of,
    load_crf,
    load_tokenizer,
    load_transformer,
    mark_word_starts,
    max_input_length,
    quietly,
    subword_tokenizer,
)
from finetune.registry import CRF_FILE
from finetune.tasks.base import Task
from finetune.tokenization.alignment import WindowConfig
from finetune.tokenization.packing import PackedBatch

NARROWEST = 8  # Funnel pools its rows, and fails on shorter ones
CPU_TOKEN_STEP = 16  # oneDNN compiles a kernel for each new shape, and keeps it in memory
SHAPE_STEPS = {"mps": (64, 32)}  # of tokens and of a row's width: MPS keeps a graph for each shape of each operation
FOREIGN_SIZES = WindowConfig(window=512, passage=64)  # most published taggers were trained on sentences


class EncoderNetwork(Network[VarlenAttention | BlockDiagonalAttention]):
    def __init__(self, transformer: Transformer, task: Task[Any], crf: bool, hardware: Hardware) -> None:
        super().__init__(task, crf, hardware)
        self.transformer = transformer
        config, device_type = transformer.config, hardware.device.type
        self.is_known = config.model_type in PACKED and not getattr(config, "is_decoder", False)
        self._first_position, self._longest = first_position(transformer), max_input_length(transformer)
        self._padded_attention = "sdpa" if transformer._supports_sdpa and device_type != "mps" else "eager"
        self._bf16_modules: set[nn.Module] = set()
        if self.is_known:
            register_attention()
        if self.is_known and hardware.precision == "bf16":
            self._bf16_modules = mix_precision(transformer, device_type == "cpu", hardware.fast_paths)

    @property
    def is_packed(self) -> bool:
        return "packing" in self.hardware.fast_paths

    @property
    def _has_bf16_weights(self) -> bool:
        return "bf16_weights" in self.hardware.fast_paths

    def layers(self) -> nn.ModuleList:
        return layers_of(self.transformer) if self.is_known else nn.ModuleList()

    def bf16_parameters(self) -> set[nn.Parameter]:
        modules = self._bf16_modules if self._has_bf16_weights else ()
        return {parameter for module in modules for parameter in module.parameters(recurse=False)}

    def inputs(self, pack: PackedBatch, weight: float = 1.0) -> tuple[Batch, VarlenAttention | BlockDiagonalAttention]:
        device, fast_paths = self.hardware.device, self.hardware.fast_paths
        is_cpu_training = self.is_packed and torch.is_grad_enabled() and device.type == "cpu"
        token_step, width_step = SHAPE_STEPS.get(device.type, (CPU_TOKEN_STEP if is_cpu_training else 1, 1))
        pack = pack.rounded(token_step if self.is_packed else min(token_step, self._longest), self.per_token)
        batch, longest = Batch.of(pack, weight).to(device), int(np.diff(pack.cu_seqlens).max())
        width = longest + -longest % width_step
        if "flash_attention" in fast_paths:
            return batch, VarlenAttention(batch.cu_seqlens, longest)
        if self.is_packed:
            return batch, BlockDiagonalAttention.of(pack.cu_seqlens, width, device, fast_paths)
        return batch, BlockDiagonalAttention(min(width, self._longest), fast_paths)

    def forward(self, batch: Batch, layout: VarlenAttention | BlockDiagonalAttention) -> Tensor:
        hardware = self.hardware
        attention = NAME if self.is_packed else self._padded_attention
        if self.transformer.config._attn_implementation != attention:
            self.transformer.set_attn_implementation(attention)
        casts = hardware.precision != "fp32" and not (self.is_packed and self._has_bf16_weights)
        with torch.autocast(hardware.device.type, hardware.dtype) if casts else torch.autocast("cpu", enabled=False):
            logits: Tensor = self._packed(batch, layout) if self.is_packed else self._padded(batch, layout.longest)
        return logits.float()

    def _packed(self, batch: Batch, layout: VarlenAttention | BlockDiagonalAttention) -> Any:
        model, heads = self.transformer, PACKED[self.transformer.config.model_type]
        inputs = {"input_ids": batch.input_ids[None], "position_ids": batch.position_ids[None] + self._first_position}
        if hasattr(model.config, "type_vocab_size"):
            inputs["token_type_ids"] = batch.token_type_ids[None].clamp(max=model.config.type_vocab_size - 1)
        hidden = model.base_model(**inputs, layout=layout).last_hidden_state.squeeze(0)  # (tokens, hidden)
        if self.per_token:
            return heads.token(model, hidden.float())
        if getattr(model.config, "classifier_pooling", None) == "mean":
            pooled = mean_by(batch.token_windows(), hidden.float(), len(batch.first_subwords))
        else:
            pooled = hidden.index_select(0, batch.first_subwords).float()
        return heads.text(model, pooled[:, None])

    def _padded(self, batch: Batch, width: int) -> Tensor:
        config = self.transformer.config
        if config.model_type == "fnet":  # it takes no mask, so padding would change its answers
            return torch.cat([self._alone(batch, start, end) for start, end in pairwise(batch.cu_seqlens.tolist())])
        mask = (
            torch.arange(max(width, NARROWEST), device=batch.input_ids.device) < batch.cu_seqlens.diff()[:, None]
        )  # (windows, width)
        if getattr(config, "summary_type", None) == "last":  # XLNet's head reads the end of the row
            mask = mask.flip(1)
        padding = torch.full_like(mask, config.pad_token_id or 0, dtype=torch.int64)
        inputs = {"input_ids": padding.masked_scatter(mask, batch.input_ids), "attention_mask": mask.long()}
        if batch.token_type_ids.any():
            inputs["token_type_ids"] = torch.zeros_like(padding).masked_scatter(mask, batch.token_type_ids)
        logits: Tensor = self.transformer(**inputs).logits
        return logits[mask] if self.per_token else logits

    def _alone(self, batch: Batch, start: int, end: int) -> Tensor:
        logits: Tensor = self.transformer(
            batch.input_ids[None, start:end], token_type_ids=batch.token_type_ids[None, start:end]
        ).logits
        return logits[0] if self.per_token else logits


def load(folder: Path, metadata: ModelMetadata, config: InferenceConfig) -> WindowedPipeline:
    hardware = Hardware.choose(config, metadata.precision)
    transformer, missing = load_transformer(folder, metadata.task.per_token)
    if missing:
        raise UserError(f"The weights in {folder} lack {min(missing)}, so its answers would be random. Train it first.")
    network = EncoderNetwork(transformer, metadata.task, metadata.crf, hardware)
    if network.crf:
        load_crf(network.crf, folder, metadata.task.outputs, metadata.task.outputs)
    sizes = metadata.sizes or FOREIGN_SIZES._replace(window=min(FOREIGN_SIZES.window, max_input_length(transformer)))
    return for_prediction(network, metadata.task, load_tokenizer(folder, transformer), sizes)


def for_prediction(network: EncoderNetwork, task: Task[Any], tokenizer: Any, sizes: WindowConfig) -> WindowedPipeline:
    hardware, subwords = network.hardware, subword_tokenizer(tokenizer)
    with hardware.in_use(), torch.no_grad():
        network.requires_grad_(False).eval().to(hardware.device)
        check_network(network, tiny_pack(task, subwords, sizes))
        for parameter in network.bf16_parameters():
            parameter.data = parameter.data.bfloat16()
        # Autocast would hand a prepacked weight an input of another type.
        if network.is_packed and (hardware.precision == "fp32" or "bf16_weights" in hardware.fast_paths):
            check_prepacking(network.transformer.base_model, hardware.fast_paths)
    return WindowedPipeline(task, subwords, sizes, TorchBackend(network, replays=True))


def save_encoder_model(folder: Path, network: EncoderNetwork, tokenizer: Any, metadata: ModelMetadata) -> None:
    """Plain transformers loads the result."""
    folder.mkdir(exist_ok=True)
    write_metadata(folder, metadata)  # first, so that half a model never passes for someone else's
    tokenizer.model_max_length = max_input_length(network.transformer)
    if metadata.task.per_token:
        mark_word_starts(tokenizer)
    try:
        with quietly():
            network.transformer.save_pretrained(folder)
            tokenizer.save_pretrained(folder)
        if network.crf:
            save_file(network.crf.state_dict(), folder / CRF_FILE)
    except SafetensorError as error:
        raise OSError(str(error)) from error
