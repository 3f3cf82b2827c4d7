"""An encoder on a packed batch, in which each sequence attends only to itself."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from finetune.fast.cpu import drop
from finetune.fast.families import FAMILIES
from finetune.fast.fast_paths import FastPaths
from finetune.tokenization.packing import Batch, Ints, PackedBatch, first_fit, ranges

if TYPE_CHECKING:
    from finetune.models.device import Hardware
    from finetune.models.encoder import EncoderNetwork

NAME = "finetune_packed"
CPU_TOKEN_STEP = 16  # in bf16, oneDNN compiles a kernel for each new shape, and keeps it in memory
SHAPE_STEPS = {"mps": (64, 32)}  # of tokens and of a row's width: MPS keeps a graph for each shape of each operation
_MAX_PLAIN_LENGTH = 512  # past this, the table of scores takes too much memory
_MAX_FP32_LENGTH = 128  # softmax over short rows is faster in fp32


def packed_forward(network: EncoderNetwork, batch: Batch) -> tuple[Tensor | None, Tensor | None]:
    """The hidden states (tokens, hidden), and the stock head's logits."""
    model, config, hardware, head = network.transformer, network.transformer.config, network.hardware, network.heads[0]
    family = FAMILIES[config.model_type]
    inputs = {"input_ids": batch.input_ids[None], "position_ids": batch.position_ids[None] + network.first_position}
    if getattr(config, "type_vocab_size", 0):
        inputs["token_type_ids"] = batch.token_type_ids[None].clamp(max=config.type_vocab_size - 1)
    with hardware.autocast(enabled="bf16_weights" not in hardware.fast_paths):
        if network.reads_first_tokens_only:
            first_tokens = batch.cu_seqlens[:-1].clamp(max=len(batch.input_ids) - 1)
            pooled = _end_to_end(model, inputs | {"kept_tokens": first_tokens}, batch, hardware.fast_paths)
            return None, family.sequence(model, pooled[:, None]).float()
        hidden_states = (_in_rows if family.on_rows else _end_to_end)(model, inputs, batch, hardware.fast_paths)
        if not head.spec.is_stock:
            return hidden_states, None
        if head.per_token:
            return hidden_states, family.token(model, hidden_states).float()
        pool = batch.mean_tokens if getattr(config, "classifier_pooling", None) == "mean" else batch.first_tokens
        return hidden_states, family.sequence(model, pool(hidden_states)[:, None]).float()


def _end_to_end(model: Any, inputs: dict[str, Tensor], batch: Batch, fast_paths: FastPaths) -> Tensor:
    """(tokens, hidden), with our attention in place of the model's."""
    from transformers import AttentionInterface

    if model.config._attn_implementation != NAME:
        AttentionInterface.register(NAME, _attention)
        model.set_attn_implementation(NAME)
    layout = attention_layout(batch.packed.cu_seqlens, batch.cu_seqlens, batch.packed.max_length, fast_paths)
    hidden_states: Tensor = model.base_model(**inputs, layout=layout).last_hidden_state
    return hidden_states.squeeze(0).float()


def _in_rows(model: Any, inputs: dict[str, Tensor], batch: Batch, fast_paths: FastPaths) -> Tensor:
    """(tokens, hidden), with the model's own attention under a block-diagonal mask."""
    on_rows, width, device = FAMILIES[model.config.model_type].on_rows, batch.packed.max_length, batch.input_ids.device
    assert on_rows
    _, _, tokens, slots, mask = BlockDiagonalAttention.of(batch.packed.cu_seqlens, width, device, fast_paths)
    embedded = model.base_model.embeddings(**inputs).squeeze(0)
    rows = (embedded if tokens is None else embedded.index_select(0, tokens)).unflatten(0, (-1, width))
    mask = torch.ones(len(rows), 1, width, width, dtype=torch.bool, device=device) if mask is None else mask
    hidden_states: Tensor = on_rows(model.base_model.encoder, rows, mask).flatten(0, 1).float()
    return hidden_states if slots is None else hidden_states.index_select(0, slots)


def trim_last_layer(layer: nn.Module) -> None:
    """After its attention, the layer goes on with the `kept_tokens` alone. That is two thirds of its work."""

    def trim(_: nn.Module, __: Any, keywords: dict[str, Any], outputs: Any) -> Any:
        kept = keywords.get("kept_tokens")
        return outputs if kept is None else (outputs[0].index_select(1, kept), *outputs[1:])

    layer.get_submodule("attention").register_forward_hook(trim, with_kwargs=True)


def round_shapes(packed: PackedBatch, hardware: Hardware, max_length: int) -> PackedBatch:
    """With filler, so that a device that compiles for each shape meets few."""
    token_step, width_step = SHAPE_STEPS.get(hardware.device.type, (1, 1))
    if token_step == 1 and hardware.device.type == "cpu" and "packing" in hardware.fast_paths:
        token_step = CPU_TOKEN_STEP if torch.is_grad_enabled() and hardware.precision == "bf16" else 1
    if spare := -len(packed.input_ids) % min(token_step, max_length):
        packed = packed.filled(len(packed.input_ids) + spare, len(packed.cu_seqlens))
    return replace(packed, max_length=min(packed.max_length + -packed.max_length % width_step, max_length))


class VarlenAttention(NamedTuple):
    """Variable-length flash attention, for Ampere and newer."""

    cu_seqlens: Tensor  # (windows + 1,) int32
    max_length: int  # no window is longer

    def attend(self, q: Tensor, k: Tensor, v: Tensor, scale: float, dropout: float, reach: int | None) -> Tensor:
        # This is the kernel behind varlen_attn, which itself has no dropout.
        outputs = torch.ops.aten._flash_attention_forward(
            *(q, k, v, self.cu_seqlens, self.cu_seqlens, self.max_length, self.max_length, dropout, False, False),
            scale=scale,
            window_size_left=reach,
            window_size_right=reach,
        )
        attended: Tensor = outputs[0]
        return attended


class BlockDiagonalAttention(NamedTuple):
    """The portable way: attention alone sees rows, each as wide as the longest window and shared by several."""

    max_length: int  # the width of a row
    fast_paths: FastPaths
    tokens: Tensor | None = None  # (rows * width,) the token in each slot; None where the batch is such rows already
    slots: Tensor | None = None  # (tokens,) the slot of each token
    mask: Tensor | None = None  # (rows, 1, width, width) which slots see which

    @classmethod
    def of(cls, cu_seqlens: Ints, width: int, device: torch.device, fast_paths: FastPaths) -> BlockDiagonalAttention:
        lengths = np.diff(cu_seqlens)
        if lengths.min() == width:
            return cls(width, fast_paths)
        slots = ranges(first_fit(lengths, width), lengths)
        size = -(-(int(slots.max()) + 1) // width) * width
        tokens, windows = np.zeros(size, np.int64), np.full(size, -1)
        tokens[slots], windows[slots] = np.arange(len(slots)), np.repeat(np.arange(len(lengths)), lengths)
        rows = torch.from_numpy(windows).to(device).view(-1, 1, width, 1)
        to_slots, to_tokens = torch.from_numpy(tokens).to(device), torch.from_numpy(slots).to(device)
        return cls(width, fast_paths, to_slots, to_tokens, rows == rows.mT)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, scale: float, dropout: float, reach: int | None) -> Tensor:
        q, k, v = (_reordered(part, self.tokens, self.slots) for part in (q, k, v))
        # (rows, heads, width, d)
        q, k, v = (part.unflatten(0, (-1, self.max_length)).transpose(1, 2) for part in (q, k, v))
        mask = self.mask
        if reach is not None and reach < self.max_length - 1:
            near = band_mask(self.max_length, reach, q.device)
            mask = near if mask is None else mask & near
        if (dropout and not q.is_cuda) or (q.is_cpu and self.max_length <= _MAX_PLAIN_LENGTH):
            attended = drop(_attention_weights(q, k, mask, scale).to(v.dtype), dropout, self.fast_paths) @ v
        else:
            attended = functional.scaled_dot_product_attention(q, k, v, mask, dropout, scale=scale)
        return _reordered(attended.transpose(1, 2).flatten(0, 1), self.slots, self.tokens)


Layout = VarlenAttention | BlockDiagonalAttention


def attention_layout(on_host: Ints, cu_seqlens: Tensor, max_length: int, fast_paths: FastPaths) -> Layout:
    if "flash_attention" in fast_paths:
        return VarlenAttention(cu_seqlens, max_length)
    return BlockDiagonalAttention.of(on_host, max_length, cu_seqlens.device, fast_paths)


def band_mask(size: int, reach: int, device: torch.device) -> Tensor:
    return torch.ones(size, size, dtype=torch.bool, device=device).triu(-reach).tril(reach)


def _attention_weights(q: Tensor, k: Tensor, mask: Tensor | None, scale: float) -> Tensor:
    """On a CPU, two batched products take half the time of torch's fused kernel. On MPS, that has no dropout."""
    scores = (q * scale) @ k.contiguous().mT  # (rows, heads, width, width)
    if q.shape[2] <= _MAX_FP32_LENGTH:
        scores = scores.float()
    if mask is not None:
        scores = scores + torch.where(mask, 0, -torch.inf).to(scores.dtype)
    return scores.softmax(-1)


def _reordered(rows: Tensor, order: Tensor | None, back: Tensor | None) -> Tensor:
    return rows if order is None else _Reorder.apply(rows, order, back)


class _Reorder(torch.autograd.Function):
    """Tokens to slots or back. Spare slots meet only each other, so the gradient is a gather too, and not a scatter."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, order: Tensor, back: Tensor) -> Tensor:
        ctx.back = back
        return rows.index_select(0, order)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient.index_select(0, ctx.back), None, None


def _attention(
    module: Any, q: Tensor, k: Tensor, v: Tensor, mask: None, *, layout: Layout, **options: Any
) -> tuple[Tensor, None]:
    """(1, heads, tokens, d) in, (1, tokens, heads, d) out. A call with no layout fails; it cannot be silently wrong."""
    reach = module.config.sliding_window if options.get("sliding_window") else None
    q, k, v = (part.squeeze(0).transpose(0, 1) for part in (q, k, v))  # (tokens, heads, d)
    return layout.attend(q, k, v, options["scaling"], options.get("dropout", 0.0), reach).unsqueeze(0), None


def mix_precision(transformer: Any, hardware: Hardware) -> set[nn.Module]:
    """Add the casts between the parts, and give the modules whose weights belong in bf16.

    The head stays in fp32. So do the embeddings, and the norms on a CPU: their gradients are sums over many tokens,
    which torch would add up in bf16 and get wrong by a third.
    """
    if hardware.precision != "bf16":
        return set()
    on_cpu, fast_paths = hardware.device.type == "cpu", hardware.fast_paths
    embeddings = transformer.base_model.embeddings
    layers = set(transformer.base_model.modules()) - set(embeddings.modules())
    norms = {module for module in layers if on_cpu and isinstance(module, nn.LayerNorm)}
    for module in (embeddings, *norms):
        module.register_forward_hook(lambda _, __, output: output.bfloat16() if "bf16_weights" in fast_paths else None)
    for norm in norms:
        norm.register_forward_pre_hook(lambda _, inputs: (inputs[0].float(),) if torch.is_grad_enabled() else None)
    return layers - norms


@contextmanager
def frozen_in_bf16(network: EncoderNetwork) -> Iterator[None]:
    """Frozen weights have no master copy, so their fp32 values are kept aside while training computes in bf16."""
    kept = {parameter: parameter.data for parameter in network.bf16_parameters() if not parameter.requires_grad}
    for parameter, values in kept.items():
        parameter.data = values.bfloat16()
    yield
    for parameter, values in kept.items():
        parameter.data = values.to(parameter.device)
