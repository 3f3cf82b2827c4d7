"""Trying a network's precision and fast paths on a tiny input, before any real work."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from finetune.encoding.packs import Pack
from finetune.encoding.subwords import Subwords
from finetune.encoding.windows import Sizes, text_windows
from finetune.errors import UserError, first_line, is_out_of_memory
from finetune.messages import say
from finetune.models.neural.base_network import BaseNetwork
from finetune.models.neural.fast.attention import attention_probe
from finetune.models.neural.fast.dropout import check_dropout
from finetune.models.neural.fast.paths import EXACT, HALF_GRADIENT, HALF_LOGITS, ONE_LAYER, Probe, fault_of
from finetune.models.neural.fast.triton_crf import check_crf_loss
from finetune.models.neural.hardware import Hardware
from finetune.models.neural.network import Network
from finetune.tasks.task import Task

# Whole sentences: on a bare phrase, rounding alone can change XLM-R's gradient entirely. The last two share a row.
_TEXTS = ("The train was late again today.", "Thank you.", "Yes.")
_LONGEST = 24  # subwords
HALF = (ONE_LAYER, HALF_LOGITS, HALF_GRADIENT)  # the tolerances of `network_probe` between two ways to round


def tiny_pack(task: Task[Any], subwords: Subwords, sizes: Sizes) -> Pack:
    pairs = _TEXTS[-1:] * len(_TEXTS) if getattr(task, "pairs", False) else None
    windows = text_windows(_TEXTS, pairs, subwords, sizes._replace(window=min(sizes.window, _LONGEST)))
    return Pack.of(windows, windows.counts.cumsum() - windows.counts)


def check_network(network: BaseNetwork[Any], pack: Pack) -> None:
    """For a network on its device, in fp32. With gradients enabled, those are compared too."""
    try:
        _check(network.eval(), pack)
    except Exception as error:  # of the plain path, which has nothing to fall back on
        if is_out_of_memory(error):
            raise
        raise UserError(
            f"This model does not run on {network.hardware.device} in {network.hardware.precision} "
            f"({first_line(error)}). Give another --device or --precision, or another model."
        ) from error


def _check(network: BaseNetwork[Any], pack: Pack) -> None:
    hardware, fast_paths = network.hardware, network.hardware.fast_paths
    in_fp32 = cache(partial(_in_fp32, network, pack))
    in_half = cache(partial(network_probe, network, pack))  # first called while every path is off
    if hardware.precision != "fp32":
        _check_precision(hardware, in_half, in_fp32())
    if isinstance(network, Network) and network.is_known:
        attention = partial(attention_probe, network.transformer.config, hardware.device, hardware.dtype, fast_paths)
        close = [EXACT if hardware.precision == "fp32" else ONE_LAYER] * 2
        # Through a whole encoder, rounding in half precision would hide a small fault. So that part is in fp32.
        fast_paths.check(
            "packing",
            lambda: [*attention(), *_in_fp32(network, pack)],
            [*close, EXACT, EXACT, EXACT],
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


def _check_precision(hardware: Hardware, in_half: Probe, in_fp32: Sequence[Tensor]) -> None:
    if not all(part.isfinite().all() for part in in_fp32):
        return
    fault = fault_of(in_half, in_fp32, [HALF_LOGITS, HALF_LOGITS, HALF_GRADIENT])
    if fault and hardware.is_precision_set:
        say(f"{hardware.precision} fails its check against fp32, since {fault}. It is used, as you set it.")
        in_half()  # if it raises, it cannot be
    elif fault:
        say(f"{hardware.precision} fails its check against fp32, since {fault}. fp32 is used.")
        hardware.precision = "fp32"


def _in_fp32(network: BaseNetwork[Any], pack: Pack) -> list[Tensor]:
    hardware = network.hardware
    network.hardware = replace(hardware, precision="fp32")
    try:
        return network_probe(network, pack)
    finally:
        network.hardware = hardware


def network_probe(network: BaseNetwork[Any], pack: Pack) -> list[Tensor]:
    """The lowest layer's output on the first window, which shows a small fault best; the logits; and a gradient."""
    lowest: list[Tensor] = []
    in_bf16 = network.bf16_parameters()
    weights = {name: p.bfloat16() if p in in_bf16 else p for name, p in network.named_parameters()}
    hooks = [layer.register_forward_hook(lambda _, __, out: lowest.append(out)) for layer in network.layers()[:1]]
    try:
        logits = torch.func.functional_call(network, weights, network.inputs(pack))
    finally:
        for hook in hooks:
            hook.remove()
    logits = logits[: len(pack.ids) if network.by_token else len(pack.picks)].flatten()
    hidden = lowest[0][0, : pack.bounds[1]] if lowest else logits.new_zeros(1)
    gradient = logits.new_zeros(1)
    if logits.requires_grad:
        # Every bias and norm, and the last few matrices. The rest would take far more time and memory.
        trained = [weight for weight in weights.values() if weight.requires_grad]
        chosen = [w for w in trained if w.ndim == 1] + [w for w in trained if w.ndim > 1][-4:]
        loss = logits @ torch.arange(len(logits)).to(logits).cos()
        parts = torch.autograd.grad(loss, chosen, materialize_grads=True)
        gradient = torch.cat([part.flatten().float() for part in parts])
    # A few logits may all lie near 0 by chance. With a 1 beside them, their error is not divided by nothing.
    return [hidden.detach(), torch.cat([logits.detach(), logits.new_ones(1)]), gradient]
