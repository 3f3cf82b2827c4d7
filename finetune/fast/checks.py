"""Trying a network's precision and fast paths on a tiny input, before any real work."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from finetune.console import log
from finetune.errors import UserError, first_line, is_out_of_memory
from finetune.fast.cpu import check_dropout, check_prepacking
from finetune.fast.fast_paths import (
    EXACT,
    HALF_GRADIENT,
    HALF_LOGITS,
    ONE_LAYER,
    ONE_LAYER_GRADIENT,
    FastPaths,
    Probe,
    fault_of,
)
from finetune.fast.packed import Layout, attention_layout, band_mask
from finetune.fast.triton_crf import check_crf_loss
from finetune.tasks.base import Task
from finetune.tokenization.alignment import WindowConfig, text_windows
from finetune.tokenization.packing import Ints, PackedBatch
from finetune.tokenization.tokenizer import SubwordTokenizer

if TYPE_CHECKING:
    from finetune.models.device import Hardware
    from finetune.models.network import Network

# Whole sentences: on a bare phrase, rounding alone can change XLM-R's gradient entirely. The last two share a row.
_TEXTS = ("The train was late again today.", "Thank you.", "Yes.")
_MAX_LENGTH = 24  # subwords
HALF = (ONE_LAYER, ONE_LAYER_GRADIENT, HALF_LOGITS, HALF_GRADIENT)  # for `network_probe`


def tiny_batch(subwords: SubwordTokenizer, config: WindowConfig, task: Task[Any] | None = None) -> PackedBatch:
    pairs = _TEXTS[-1:] * len(_TEXTS) if getattr(task, "pairs", False) else None
    windows = text_windows(_TEXTS, pairs, subwords, config._replace(window=min(config.window, _MAX_LENGTH)))
    return PackedBatch.of(windows, windows.counts.cumsum() - windows.counts)


def check_for_inference(network: Network, packed: PackedBatch) -> None:
    """Move the network to its device, check it, and lay its weights out for the paths that pass. It cannot train."""
    hardware = network.hardware
    with hardware.in_use(), torch.no_grad():
        check_network(network.requires_grad_(False).eval().to(hardware.device), packed)
        for parameter in network.bf16_parameters():
            parameter.data = parameter.data.bfloat16()
        # Autocast would hand a prepacked weight an input of another type.
        if "packing" in hardware.fast_paths and (hardware.precision == "fp32" or network.bf16_parameters()):
            check_prepacking(network.layers(), hardware.fast_paths)


def check_network(network: Network, packed: PackedBatch) -> None:
    """For a network on its device, in fp32. With gradients enabled, those are compared too."""
    if network.hardware.is_checked:
        return
    network.hardware.is_checked = True
    try:
        _check(network.eval(), packed)
    except Exception as error:  # of the plain path, which has nothing to fall back on
        if is_out_of_memory(error):
            raise
        raise UserError(
            f"This model does not run on {network.hardware.device} in {network.hardware.precision} "
            f"({first_line(error)}). Give another --device or --precision, or another model."
        ) from error


def _check(network: Network, packed: PackedBatch) -> None:
    hardware, fast_paths = network.hardware, network.hardware.fast_paths
    in_fp32 = cache(partial(_in_fp32, network, packed))
    in_half = cache(partial(network_probe, network, packed))  # first called while every path is off
    if hardware.precision != "fp32":
        _check_precision(hardware, in_half, in_fp32())
    if network.can_pack:
        attention = partial(
            attention_probe, network.get_submodule("transformer").config, hardware.device, hardware.dtype, fast_paths
        )
        close = [EXACT if hardware.precision == "fp32" else ONE_LAYER] * 2 + [ONE_LAYER]
        # Through a whole encoder, rounding in half precision would hide a small fault. So that part is in fp32.
        fast_paths.check(
            "packing",
            lambda: [*attention(), *_in_fp32(network, packed)],
            [*close, *[EXACT] * 4],
            plain=lambda: [*attention(), *in_fp32()],
        )
        if hardware.precision == "bf16" and not network.has_own_attention:
            fast_paths.check("bf16_weights", partial(network_probe, network, packed), HALF, plain=in_half)
        if hardware.precision != "fp32" and not network.has_own_attention:
            fast_paths.check("flash_attention", attention, close)
    if torch.is_grad_enabled():
        check_dropout(network, hardware.dtype, fast_paths)
        if network.crf and fast_paths.awaits("triton_crf"):
            check_crf_loss(network.crf, fast_paths)


def _check_precision(hardware: Hardware, in_half: Probe, in_fp32: Sequence[Tensor]) -> None:
    if not all(part.isfinite().all() for part in in_fp32):
        return
    fault = fault_of(in_half, in_fp32, [HALF_LOGITS, HALF_GRADIENT] * 2)
    if fault and hardware.is_precision_set:
        log(f"{hardware.precision} fails its check against fp32, since {fault}. It is used, as you set it.")
        in_half()  # if it raises, it cannot be
    elif fault:
        log(f"{hardware.precision} fails its check against fp32, since {fault}. fp32 is used.")
        hardware.precision = "fp32"


def _in_fp32(network: Network, packed: PackedBatch) -> list[Tensor]:
    hardware = network.hardware
    network.hardware = replace(hardware, precision="fp32")
    try:
        return network_probe(network, packed)
    finally:
        network.hardware = hardware


def network_probe(network: Network, packed: PackedBatch) -> list[Tensor]:
    """The lowest layer's output and gradient, which show a small fault best; then the logits and their gradient."""
    lowest = [torch.zeros(1), torch.zeros(1)]

    def probe_layer(layer: nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        # The first window starts the first row, whether the batch is packed or padded.
        output = layer.forward(*arguments, **keywords)
        output = (output[0] if isinstance(output, tuple) else output)[0, : packed.cu_seqlens[1]]
        lowest[:] = _with_gradient(output, [weight for weight in layer.parameters() if weight.requires_grad])

    in_bf16 = network.bf16_parameters()
    weights = {name: p.bfloat16() if p in in_bf16 else p for name, p in network.named_parameters()}
    with ExitStack() as hooks:
        for layer in network.layers()[:1]:
            hooks.enter_context(layer.register_forward_pre_hook(probe_layer, with_kwargs=True))
        outputs = torch.func.functional_call(network, weights, (network.collate(packed),))
    # Every bias and norm, and the last few matrices. The rest would take far more time and memory.
    trained = [weight for weight in weights.values() if weight.requires_grad]
    chosen = [w for w in trained if w.ndim == 1] + [w for w in trained if w.ndim > 1][-4:]
    rows = [len(packed.input_ids if head.per_token else packed.example_ids) for head in network.heads]  # without filler
    logits = torch.cat([output[:count].flatten() for output, count in zip(outputs, rows, strict=True)])
    logits, gradient = _with_gradient(logits, chosen)
    # A few logits may all lie near 0 by chance. With a 1 beside them, their error is not divided by nothing.
    return [*lowest, functional.pad(logits, (0, 1), value=1), gradient]


def _with_gradient(output: Tensor, weights: Sequence[Tensor]) -> list[Tensor]:
    """The output, and the gradient of a fixed sum over it. Both are flat."""
    output = output.flatten().float()
    if not (weights and output.requires_grad):
        return [output.detach(), torch.zeros(1)]
    with torch.autocast(output.device.type, enabled=False):
        pattern = torch.arange(len(output)).to(output).cos()
        parts = torch.autograd.grad(output, weights, pattern, materialize_grads=True)
    return [output.detach(), torch.cat([part.flatten().float() for part in parts])]


def attention_probe(config: Any, device: torch.device, dtype: torch.dtype, fast_paths: FastPaths) -> list[Tensor]:
    """Attention's output on random input, its gradient, and its dropout, by the fastest way that is on."""
    cu_seqlens = np.array([0, 40, 64, 75, 75])  # with an empty window, as a filled batch has
    size = config.hidden_size // config.num_attention_heads
    inputs = torch.randn(3, int(cu_seqlens[-1]), config.num_attention_heads, size).to(device, dtype).requires_grad_()
    (q, k, v), scale, outputs = inputs, size**-0.5, []  # (tokens, heads, d)
    for reach in (None, 5) if getattr(config, "sliding_window", None) else (None,):
        if "packing" in fast_paths:
            outputs.append(_probe_layout(cu_seqlens, device, fast_paths).attend(q, k, v, scale, 0.0, reach))
            continue
        for start, end in pairwise(np.unique(cu_seqlens).tolist()):
            alone = inputs[:, None, start:end].transpose(2, 3)  # (3, 1, heads, tokens, d)
            mask = band_mask(end - start, reach, device) if reach else None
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
    output = (
        _probe_layout(np.arange(0, 513, 64), like.device, fast_paths).attend(q, k, v, size**-0.5, 0.1, None).float()
    )
    deviation = (output - output.mean()).detach().to(like.dtype).float()
    [gradient] = torch.autograd.grad(output, v, deviation)
    return torch.stack([output.mean(), gradient.float().sum() / (output * deviation).sum()]).cpu()


def _probe_layout(cu_seqlens: Ints, device: torch.device, fast_paths: FastPaths) -> Layout:
    return attention_layout(cu_seqlens, torch.tensor(cu_seqlens, dtype=torch.int32, device=device), 64, fast_paths)
