"""When the CRF runs as Triton kernels. Triton is absent on Windows, and needs a C compiler, which slim images lack."""

import copy
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from finetune.crf.forward_backward import ForwardBackward, decode
from finetune.crf.loss import CRF, numpy_loss
from finetune.crf.viterbi import Transitions, viterbi
from finetune.fast.fast_paths import EXACT, FastPaths
from finetune.tokenization.packing import IGNORE_INDEX, Floats, Integers, offsets_of

if TYPE_CHECKING:
    from finetune.models.device import Hardware

MAX_TAGS = 512  # a kernel gives each tag a thread
MIN_SCORES = 100_000  # NumPy decodes fewer in a few milliseconds
_LENGTHS = (5, 1, 0, 9)


def triton_loss(*inputs: Tensor) -> tuple[Tensor, ...]:
    from finetune.fast import triton_kernels

    return triton_kernels.loss_and_gradients(*inputs)


def check_crf_loss(crf: CRF, fast_paths: FastPaths) -> None:
    def probe() -> list[Tensor]:
        trial, lengths, device = copy.deepcopy(crf), np.array(_LENGTHS), crf.start.device
        for scores in trial.parameters():
            torch.nn.init.normal_(scores)
        noise, emissions = torch.randn(2, lengths.sum() + 1, len(crf.start))  # the last word is filler
        tags = torch.tensor([*viterbi(noise[:-1].numpy(), lengths, trial.chain()), IGNORE_INDEX], device=device)
        offsets = torch.tensor(offsets_of(lengths), dtype=torch.int32, device=device)
        emissions = emissions.to(device).requires_grad_()
        loss = trial(emissions, tags, offsets, compute=triton_loss if "triton_crf" in fast_paths else numpy_loss)
        gradients = torch.autograd.grad(loss, [emissions, *trial.parameters()])
        return [loss, gradients[0], torch.cat([part.flatten() for part in gradients[1:]])]

    if len(crf.start) <= MAX_TAGS:
        fast_paths.check("triton_crf", probe, [EXACT] * 3)


def decode_on(
    hardware: Hardware, emissions: Floats, lengths: Integers, chain: Transitions
) -> tuple[Integers, ForwardBackward]:
    """`decode`, which hands large inputs to the GPU. The kernels are compiled, and so checked, only then."""
    device, fast_paths = hardware.device, hardware.fast_paths
    if emissions.size < MIN_SCORES or chain.is_zero or len(chain.start) > MAX_TAGS:
        return decode(emissions, lengths, chain)

    def chosen(emissions: Floats, lengths: Integers) -> tuple[Integers, ForwardBackward]:
        if "triton_viterbi" not in fast_paths:
            return decode(emissions, lengths, chain)
        from finetune.fast import triton_kernels

        return triton_kernels.decode(emissions, lengths, chain, device)

    def probe() -> list[Tensor]:
        path, posterior = chosen(torch.randn(sum(_LENGTHS), len(chain.start)).numpy(), np.array(_LENGTHS))
        return [torch.eye(len(chain.start))[path], torch.tensor(posterior.marginals)]

    with hardware.in_use():
        fast_paths.check("triton_viterbi", probe, [EXACT] * 2)
        return fast_paths.retrying(partial(chosen, emissions, lengths), ["triton_viterbi"])
