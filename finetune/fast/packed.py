"""An encoder on a packed batch, in which each sequence attends only to itself."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from finetune.fast.cpu import drop
from finetune.fast.paths import FastPaths
from finetune.models.pretrained import Transformer
from finetune.tokenization.packing import Ints, first_fit, ranges

NAME = "finetune_packed"
_LONGEST_PLAIN = 512  # past this, the table of scores takes too much memory
_LONGEST_IN_FP32 = 128  # softmax over short rows is faster in fp32


class VarlenAttention(NamedTuple):
    """Variable-length flash attention, for Ampere and newer."""

    cu_seqlens: Tensor  # (windows + 1,) int32
    longest: int  # no window is longer

    def attend(self, q: Tensor, k: Tensor, v: Tensor, scale: float, dropout: float, reach: int | None) -> Tensor:
        # This is the kernel behind varlen_attn, which itself has no dropout.
        outputs = torch.ops.aten._flash_attention_forward(
            *(q, k, v, self.cu_seqlens, self.cu_seqlens, self.longest, self.longest, dropout, False, False),
            scale=scale,
            window_size_left=reach,
            window_size_right=reach,
        )
        attended: Tensor = outputs[0]
        return attended


class BlockDiagonalAttention(NamedTuple):
    """The portable way: attention alone sees rows, each as wide as the longest window and shared by several."""

    longest: int  # the width of a row
    fast_paths: FastPaths
    tokens: Tensor | None = None  # (rows * width,) the token in each slot; None where the pack is such rows already
    slots: Tensor | None = None  # (tokens,) the slot of each token
    mask: Tensor | None = None  # (rows, 1, width, width) which slots see which

    @classmethod
    def of(cls, cu_seqlens: Ints, width: int, device: torch.device, fast_paths: FastPaths) -> "BlockDiagonalAttention":
        lengths = np.diff(cu_seqlens)
        if lengths.min() == width:
            return cls(width, fast_paths)
        slots = ranges(first_fit(lengths, width), lengths)
        size = -(-(int(slots.max()) + 1) // width) * width
        tokens, owners = np.zeros(size, np.int64), np.full(size, -1)
        tokens[slots], owners[slots] = np.arange(len(slots)), np.repeat(np.arange(len(lengths)), lengths)
        rows = torch.from_numpy(owners).to(device).view(-1, 1, width, 1)
        to_slots, to_tokens = torch.from_numpy(tokens).to(device), torch.from_numpy(slots).to(device)
        return cls(width, fast_paths, to_slots, to_tokens, rows == rows.mT)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, scale: float, dropout: float, reach: int | None) -> Tensor:
        q, k, v = (_reordered(part, self.tokens, self.slots) for part in (q, k, v))
        # (rows, heads, width, d)
        q, k, v = (part.unflatten(0, (-1, self.longest)).transpose(1, 2) for part in (q, k, v))
        mask = self.mask
        if reach is not None and reach < self.longest - 1:
            near = _band(self.longest, reach, q.device)
            mask = near if mask is None else mask & near
        if (dropout and not q.is_cuda) or (q.is_cpu and self.longest <= _LONGEST_PLAIN):
            attended = drop(_attention_weights(q, k, mask, scale).to(v.dtype), dropout, self.fast_paths) @ v
        else:
            attended = functional.scaled_dot_product_attention(q, k, v, mask, dropout, scale=scale)
        return _reordered(attended.transpose(1, 2).flatten(0, 1), self.slots, self.tokens)


def _band(size: int, reach: int, device: torch.device) -> Tensor:
    return torch.ones(size, size, dtype=torch.bool, device=device).triu(-reach).tril(reach)


def _attention_weights(q: Tensor, k: Tensor, mask: Tensor | None, scale: float) -> Tensor:
    """On a CPU, two batched products take half the time of torch's fused kernel. On MPS, that has no dropout."""
    scores = (q * scale) @ k.contiguous().mT  # (rows, heads, width, width)
    if q.shape[2] <= _LONGEST_IN_FP32:
        scores = scores.float()
    if mask is not None:
        scores = scores + torch.where(mask, 0, -torch.inf).to(scores.dtype)
    return scores.softmax(-1)


def _reordered(rows: Tensor, order: Tensor | None, back: Tensor | None) -> Tensor:
    return rows if order is None else _Reorder.apply(rows, order, back)  # type: ignore[no-untyped-call]


class _Reorder(torch.autograd.Function):
    """Tokens to slots or back. Spare slots meet only each other, so the gradient is a gather too, and not a scatter."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, order: Tensor, back: Tensor) -> Tensor:
        ctx.back = back
        return rows.index_select(0, order)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient.index_select(0, ctx.back), None, None


def register_attention() -> None:
    from transformers import AttentionInterface

    AttentionInterface.register(NAME, _attention)


def _attention(
    module: Any,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: None,
    *,
    layout: VarlenAttention | BlockDiagonalAttention,
    **options: Any,
) -> tuple[Tensor, None]:
    """(1, heads, tokens, d) in, (1, tokens, heads, d) out. A call with no layout fails; it cannot be silently wrong."""
    reach = module.config.sliding_window if options.get("sliding_window") else None
    q, k, v = (part.squeeze(0).transpose(0, 1) for part in (q, k, v))  # (tokens, heads, d)
    return layout.attend(q, k, v, options["scaling"], options.get("dropout", 0.0), reach).unsqueeze(0), None


def attention_probe(config: Any, device: torch.device, dtype: torch.dtype, fast_paths: FastPaths) -> list[Tensor]:
    """Attention's output on random input, its gradient, and its dropout, by the fastest way that is on."""
    cu_seqlens = np.array([0, 40, 64, 75, 75])  # with an empty window, as a filled pack has
    size = config.hidden_size // config.num_attention_heads
    inputs = torch.randn(3, cu_seqlens[-1], config.num_attention_heads, size).to(device, dtype).requires_grad_()
    (q, k, v), scale, outputs = inputs, size**-0.5, []  # (tokens, heads, d)
    for reach in (None, 5) if getattr(config, "sliding_window", None) else (None,):
        if "packing" in fast_paths:
            outputs.append(_layout(cu_seqlens, device, fast_paths).attend(q, k, v, scale, 0.0, reach))
            continue
        for start, end in pairwise(np.unique(cu_seqlens).tolist()):
            alone = inputs[:, None, start:end].transpose(2, 3)  # (3, 1, heads, tokens, d)
            mask = _band(end - start, reach, device) if reach else None
            attended = functional.scaled_dot_product_attention(alone[0], alone[1], alone[2], mask, scale=scale)
            outputs.append(attended[0].transpose(0, 1))
    output = torch.cat(outputs)
    if not output.requires_grad:
        return [output, torch.zeros(1), torch.ones(2)]
    [gradient] = torch.autograd.grad(output, inputs, torch.randn(output.shape).to(output))
    return [output, gradient, _dropout_probe(size, output, fast_paths) if "packing" in fast_paths else torch.ones(2)]


def _dropout_probe(size: int, like: Tensor, fast_paths: FastPaths) -> Tensor:
    """Two numbers that should be 1: the mean over values of 1, and how far the backward pass has the same mask."""
    (q, k), v = torch.randn(2, 512, 8, size).to(like), like.new_ones(512, 8, size, requires_grad=True)
    output = _layout(np.arange(0, 513, 64), like.device, fast_paths).attend(q, k, v, size**-0.5, 0.1, None).float()
    deviation = (output - output.mean()).detach().to(like.dtype).float()
    [gradient] = torch.autograd.grad(output, v, deviation)
    return torch.stack([output.mean(), gradient.float().sum() / (output * deviation).sum()]).cpu()


def _layout(cu_seqlens: Ints, device: torch.device, fast_paths: FastPaths) -> VarlenAttention | BlockDiagonalAttention:
    if "flash_attention" in fast_paths:
        return VarlenAttention(torch.tensor(cu_seqlens, dtype=torch.int32, device=device), 64)
    return BlockDiagonalAttention.of(cu_seqlens, 64, device, fast_paths)


class StockHeads(NamedTuple):
    """A stock head reads one sequence a row, so on a pack we call its parts."""

    text: Callable[[Any, Tensor], Any]  # (windows, 1, hidden) to (windows, outputs)
    token: Callable[[Any, Tensor], Any]  # (tokens, hidden) to (tokens, outputs)


def _bert(model: Any, pooled: Tensor) -> Any:
    pooler = model.bert.pooler  # part of the encoder, so it may be in bf16
    return model.classifier(model.dropout(pooler(pooled.to(pooler.dense.weight.dtype)).float()))


def _distilbert(model: Any, pooled: Tensor) -> Any:
    return model.classifier(model.dropout(model.pre_classifier(pooled[:, 0]).relu()))


def _roberta(model: Any, pooled: Tensor) -> Any:
    return model.classifier(pooled)


def _modernbert(model: Any, pooled: Tensor) -> Any:
    return model.classifier(model.drop(model.head(pooled[:, 0])))


def _tags(model: Any, hidden: Tensor) -> Any:
    return model.classifier(model.dropout(hidden))


def _modernbert_tags(model: Any, hidden: Tensor) -> Any:
    return model.classifier(model.drop(model.head(hidden)))


PACKED = {
    "bert": StockHeads(_bert, _tags),
    "distilbert": StockHeads(_distilbert, _tags),
    "roberta": StockHeads(_roberta, _tags),
    "xlm-roberta": StockHeads(_roberta, _tags),
    "camembert": StockHeads(_roberta, _tags),
    "electra": StockHeads(_roberta, _tags),
    "modernbert": StockHeads(_modernbert, _modernbert_tags),
}


def mix_precision(transformer: Transformer, on_cpu: bool, fast_paths: FastPaths) -> set[nn.Module]:
    """Add the casts between the parts, and give the modules whose weights belong in bf16.

    The head stays in fp32. So do the embeddings, and the norms on a CPU: their gradients are sums over many tokens,
    which torch would add up in bf16 and get wrong by a third.
    """
    embeddings = transformer.base_model.embeddings
    layers = set(transformer.base_model.modules()) - set(embeddings.modules())
    norms = {module for module in layers if on_cpu and isinstance(module, nn.LayerNorm)}
    for module in (embeddings, *norms):
        module.register_forward_hook(lambda _, __, output: output.bfloat16() if "bf16_weights" in fast_paths else None)
    for norm in norms:
        norm.register_forward_pre_hook(lambda _, inputs: (inputs[0].float(),) if torch.is_grad_enabled() else None)
    return layers - norms
