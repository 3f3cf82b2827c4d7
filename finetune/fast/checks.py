"""Trying a network's precision and fast paths on a tiny input, before any real work."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from finetune.console import log
from finetune.errors import UserError, first_line, is_out_of_memory
from finetune.fast.cpu import check_dropout
from finetune.fast.packed import attention_probe
from finetune.fast.paths import EXACT, HALF_GRADIENT, HALF_LOGITS, ONE_LAYER, ONE_LAYER_GRADIENT, Probe, fault_of
from finetune.fast.triton_crf import check_crf_loss
from finetune.tasks.base import Task
from finetune.tokenization.alignment import WindowConfig, text_windows
from finetune.tokenization.packing import PackedBatch
from finetune.tokenization.tokenizer import SubwordTokenizer

if TYPE_CHECKING:
    from finetune.models.device import Hardware
    from finetune.models.network import Network

# Whole sentences: on a bare phrase, rounding alone can change XLM-R's gradient entirely. The last two share a row.
_TEXTS = ("The train was late again today.", "Thank you.", "Yes.")
_LONGEST = 24  # subwords
HALF = (
    ONE_LAYER,
    ONE_LAYER_GRADIENT,
    HALF_LOGITS,
    HALF_GRADIENT,
)  # for `network_probe`


def tiny_pack(task: Task[Any], subwords: SubwordTokenizer, sizes: WindowConfig) -> PackedBatch:
    pairs = _TEXTS[-1:] * len(_TEXTS) if getattr(task, "pairs", False) else None
    windows = text_windows(_TEXTS, pairs, subwords, sizes._replace(window=min(sizes.window, _LONGEST)))
    return PackedBatch.of(windows, windows.counts.cumsum() - windows.counts)


def check_network(network: "Network[Any]", pack: PackedBatch) -> None:
    """For a network on its device, in fp32. With gradients enabled, those are compared too."""
    if network.hardware.is_checked:
        return
    network.hardware.is_checked = True
    try:
        _check(network.eval(), pack)
    except Exception as error:  # of the plain path, which has nothing to fall back on
        if is_out_of_memory(error):
            raise
        raise UserError(
            f"This model does not run on {network.hardware.device} in {network.hardware.precision} "
            f"({first_line(error)}). Give another --device or --precision, or another model."
        ) from error


def _check(network: "Network[Any]", pack: PackedBatch) -> None:
    hardware, fast_paths = network.hardware, network.hardware.fast_paths
    in_fp32 = cache(partial(_in_fp32, network, pack))
    in_half = cache(partial(network_probe, network, pack))  # first called while every path is off
    if hardware.precision != "fp32":
        _check_precision(hardware, in_half, in_fp32())
    if network.is_known:
        attention = partial(attention_probe, network.transformer.config, hardware.device, hardware.dtype, fast_paths)
        close = [EXACT if hardware.precision == "fp32" else ONE_LAYER] * 2 + [ONE_LAYER]
        # Through a whole encoder, rounding in half precision would hide a small fault. So that part is in fp32.
        fast_paths.check(
            "packing",
            lambda: [*attention(), *_in_fp32(network, pack)],
            [*close, *[EXACT] * 4],
            plain=lambda: [*attention(), *in_fp32()],
        )
        if hardware.precision == "bf16":
            fast_paths.check("bf16_weights", partial(network_probe, network, pack), HALF, plain=in_half)
        if hardware.precision != "fp32":
            fast_paths.check("flash_attention", attention, close)
    if torch.is_grad_enabled():
        check_dropout(network, hardware.dtype, fast_paths)
        if network.crf:
            check_crf_loss(network.crf, fast_paths)


def _check_precision(hardware: "Hardware", in_half: Probe, in_fp32: Sequence[Tensor]) -> None:
    if not all(part.isfinite().all() for part in in_fp32):
        return
    fault = fault_of(in_half, in_fp32, [HALF_LOGITS, HALF_GRADIENT] * 2)
    if fault and hardware.is_precision_set:
        log(f"{hardware.precision} fails its check against fp32, since {fault}. It is used, as you set it.")
        in_half()  # if it raises, it cannot be
    elif fault:
        log(f"{hardware.precision} fails its check against fp32, since {fault}. fp32 is used.")
        hardware.precision = "fp32"


def _in_fp32(network: "Network[Any]", pack: PackedBatch) -> list[Tensor]:
    hardware = network.hardware
    network.hardware = replace(hardware, precision="fp32")
    try:
        return network_probe(network, pack)
    finally:
        network.hardware = hardware


def network_probe(network: "Network[Any]", pack: PackedBatch) -> list[Tensor]:
    """The lowest layer's output and gradient, which show a small fault best; then the logits and their gradient."""
    lowest = [torch.zeros(1), torch.zeros(1)]

    def probe_layer(layer: nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        # The first window starts the first row, whether the batch is packed or padded.
        output = layer.forward(*arguments, **keywords)[0, : pack.cu_seqlens[1]]
        lowest[:] = _with_gradient(output, [weight for weight in layer.parameters() if weight.requires_grad])

    in_bf16 = network.bf16_parameters()
    weights = {name: p.bfloat16() if p in in_bf16 else p for name, p in network.named_parameters()}
    with ExitStack() as hooks:
        for layer in network.layers()[:1]:
            hooks.enter_context(layer.register_forward_pre_hook(probe_layer, with_kwargs=True))
        logits = torch.func.functional_call(network, weights, network.inputs(pack))
    # Every bias and norm, and the last few matrices. The rest would take far more time and memory.
    trained = [weight for weight in weights.values() if weight.requires_grad]
    chosen = [w for w in trained if w.ndim == 1] + [w for w in trained if w.ndim > 1][-4:]
    logits, gradient = _with_gradient(
        logits[: len(pack.input_ids) if network.per_token else len(pack.first_subwords)], chosen
    )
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
