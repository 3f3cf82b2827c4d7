"""A pretrained encoder with its heads, and its folder."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from finetune.config import InferenceConfig
from finetune.errors import UserError
from finetune.fast.checks import check_for_inference, tiny_batch
from finetune.fast.families import family_of
from finetune.fast.packed import mix_precision, packed_forward, round_shapes, trim_last_layer
from finetune.models.device import Hardware
from finetune.models.heads import Head, build_heads
from finetune.models.metadata import ModelMetadata, write_metadata
from finetune.models.network import BodyOutput, Network, TorchBackend
from finetune.models.pipeline import WindowedPipeline
from finetune.models.pretrained import (
    Transformer,
    first_position,
    layers_of,
    load_crf,
    load_tokenizer,
    load_transformer,
    mark_word_starts,
    matching_places,
    max_input_length,
    quietly,
    subword_tokenizer,
)
from finetune.registry import CRF_FILE, EXTRA_HEADS_FILE
from finetune.tasks.base import HeadSpec, Task
from finetune.tokenization.alignment import WindowConfig
from finetune.tokenization.packing import Batch, PackedBatch

MIN_WIDTH = 8  # Funnel pools its rows, and fails on shorter ones
FOREIGN_WINDOWS = WindowConfig(window=512, passage=64)  # most published taggers were trained on sentences


class EncoderNetwork(Network):
    def __init__(self, transformer: Transformer, heads: Sequence[Head], hardware: Hardware) -> None:
        super().__init__(heads, hardware)
        self.transformer, config = transformer, transformer.config
        self.first_position, self._max_length = first_position(transformer), max_input_length(transformer)
        # On MPS, torch's fused attention has no dropout.
        self._attention = "sdpa" if transformer._supports_sdpa and hardware.device.type != "mps" else "eager"
        family = family_of(config)
        self.can_pack, self.has_own_attention = family is not None, not family or family.on_rows is not None
        self.bf16_modules = set() if self.has_own_attention else mix_precision(transformer, hardware)
        # A GPU would only have more kernels to launch, and the check of packing reads all of the lowest layer.
        can_trim = bool(family and family.adds_residual_in_attention) and hardware.device.type == "cpu"
        is_classifier = len(heads) == 1 and heads[0].spec.is_stock and not heads[0].per_token
        self.reads_first_tokens_only = can_trim and is_classifier and len(self.layers()) > 1
        if self.reads_first_tokens_only:
            trim_last_layer(self.layers()[-1])

    def encode(self, batch: Batch) -> BodyOutput:
        if self.is_packed:
            return BodyOutput(*packed_forward(self, batch))
        if self.transformer.config._attn_implementation != self._attention:
            self.transformer.set_attn_implementation(self._attention)
        with self.hardware.autocast():
            if self.transformer.config.model_type == "fnet":  # it takes no mask, so padding would change its answers
                return self._one_by_one(batch)
            return self._padded(batch)

    def _padded(self, batch: Batch) -> BodyOutput:
        config = self.transformer.config
        columns = torch.arange(max(batch.packed.max_length, MIN_WIDTH), device=batch.input_ids.device)
        mask = columns < batch.cu_seqlens.diff()[:, None]  # (windows, width)
        if getattr(config, "summary_type", None) == "last":  # XLNet's head reads the end of the row
            mask = mask.flip(1)
        padding = torch.full_like(mask, config.pad_token_id or 0, dtype=torch.int64)
        inputs = {"input_ids": padding.masked_scatter(mask, batch.input_ids), "attention_mask": mask.long()}
        if batch.packed.token_type_ids.any():
            inputs["token_type_ids"] = torch.zeros_like(padding).masked_scatter(mask, batch.token_type_ids)
        return self._unpadded(inputs, mask)

    def _one_by_one(self, batch: Batch) -> BodyOutput:
        outputs = []
        for start, end in pairwise(batch.packed.cu_seqlens.tolist()):
            inputs = {name: getattr(batch, name)[None, start:end] for name in ("input_ids", "token_type_ids")}
            outputs.append(self._unpadded(inputs, torch.ones_like(inputs["input_ids"], dtype=torch.bool)))
        return BodyOutput(*(None if parts[0] is None else torch.cat(parts) for parts in zip(*outputs, strict=True)))

    def _unpadded(self, inputs: dict[str, Tensor], mask: Tensor) -> BodyOutput:
        """Run the transformer, and keep the tokens that `mask` (windows, width) marks."""
        if not self.heads[0].spec.is_stock:
            return BodyOutput(self.transformer.base_model(**inputs).last_hidden_state[mask].float(), None)
        outputs = self.transformer(**inputs, output_hidden_states=len(self.heads) > 1)
        hidden_states = outputs.hidden_states[-1][mask].float() if len(self.heads) > 1 else None
        logits = outputs.logits[mask] if self.heads[0].per_token else outputs.logits
        return BodyOutput(hidden_states, logits.float())

    def collate(self, packed: PackedBatch) -> Batch:
        return super().collate(round_shapes(packed, self.hardware, self._max_length))

    @property
    def is_packed(self) -> bool:
        return "packing" in self.hardware.fast_paths

    def layers(self) -> nn.ModuleList:
        return layers_of(self.transformer) if self.can_pack else nn.ModuleList()

    def bf16_parameters(self) -> set[nn.Parameter]:
        modules = self.bf16_modules if "bf16_weights" in self.hardware.fast_paths else ()
        return {parameter for module in modules for parameter in module.parameters(recurse=False)}


def load(folder: Path, metadata: ModelMetadata, config: InferenceConfig) -> WindowedPipeline:
    hardware, task = Hardware.choose(config, metadata.precision), metadata.task
    transformer, missing = load_transformer(folder, task.per_token)
    if missing:
        raise UserError(f"The weights in {folder} lack {min(missing)}, so its answers would be random. Train it first.")
    with torch.random.fork_rng(devices=[]):  # the caller's random numbers are not ours to draw
        heads = build_heads(task, metadata.crf, transformer.config.hidden_size, hardware.fast_paths)
    network = EncoderNetwork(transformer, heads, hardware)
    if network.crf:
        load_crf(network.crf, folder, task.outputs, task.outputs)
    load_extra_heads(heads[1:], folder, [head.spec for head in heads[1:]])
    longest = min(FOREIGN_WINDOWS.window, max_input_length(transformer))
    window_config = metadata.window_config or FOREIGN_WINDOWS._replace(window=longest)
    return for_inference(network, task, load_tokenizer(folder, transformer), window_config)


@torch.no_grad()
def load_extra_heads(heads: Sequence[Head], folder: Path, saved: Sequence[HeadSpec]) -> None:
    """Each head takes the outputs that it shares with the next saved head of its kind."""
    left, path = dict(enumerate(saved)), folder / EXTRA_HEADS_FILE
    for head in heads:
        number = next((number for number, spec in left.items() if spec.kind == head.spec.kind), None)
        if number is None:
            continue
        new, old = matching_places(head.spec.outputs, left.pop(number).outputs)
        try:
            weights = load_file(path)
            for name, parameter in head.named_parameters():
                parameter[new] = weights[f"{number}.{name}"][old]
        except (OSError, SafetensorError, KeyError, IndexError, RuntimeError) as error:
            raise UserError(f"The model has further heads, but {path} is missing or damaged. Copy it again.") from error


def for_inference(
    network: EncoderNetwork, task: Task[Any], tokenizer: Any, window_config: WindowConfig
) -> WindowedPipeline:
    subwords = subword_tokenizer(tokenizer)
    check_for_inference(network, tiny_batch(subwords, window_config, task))
    return WindowedPipeline(task, subwords, window_config, TorchBackend(network, replays=True))


def save_encoder_model(folder: Path, network: EncoderNetwork, tokenizer: Any, metadata: ModelMetadata) -> None:
    """Plain transformers loads the result."""
    folder.mkdir(exist_ok=True)
    write_metadata(folder, metadata)  # first, so that half a model never passes for someone else's
    tokenizer.model_max_length = max_input_length(network.transformer)
    if metadata.task.per_token:
        mark_word_starts(tokenizer)
    with quietly():
        network.transformer.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
    save_side_files(folder, network)


def save_side_files(folder: Path, network: EncoderNetwork) -> None:
    """What transformers has no place for."""
    if network.crf:
        save_file(network.crf.state_dict(), folder / CRF_FILE)
    if len(network.heads) > 1:
        save_file(network.head_modules[1:].state_dict(), folder / EXTRA_HEADS_FILE)
