"""A linear-chain conditional random field over words: its parameters and its loss."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from finetune.decoding.chain import Chain
from finetune.decoding.packing import edges
from finetune.decoding.posterior import Posterior


class CRF(nn.Module):
    """Learned scores for the first tag, each pair of tags and the last tag, under a scheme's hard constraints."""

    allowed_start: Tensor
    allowed_transitions: Tensor
    allowed_end: Tensor

    def __init__(self, allowed: Chain) -> None:
        super().__init__()
        self.start = nn.Parameter(torch.zeros(allowed.start.shape, dtype=torch.float32))
        self.transitions = nn.Parameter(torch.zeros(allowed.transitions.shape, dtype=torch.float32))
        self.end = nn.Parameter(torch.zeros(allowed.end.shape, dtype=torch.float32))
        for name, scores in vars(allowed).items():
            self.register_buffer(f"allowed_{name}", torch.tensor(scores, dtype=torch.float32), persistent=False)

    def forward(self, emissions: Tensor, tags: Tensor, bounds: Tensor) -> Tensor:
        """The summed negative log-likelihood of tags (words,), given emissions (words, tags).

        Sequence i is rows bounds[i]:bounds[i + 1], and may be empty. Rows past the last bound are filler.
        Tags that the constraints forbid have an infinite loss.
        """
        loss: Tensor = _Loss.apply(tags, bounds, emissions, *self._scores())
        return loss

    def chain(self) -> Chain:
        """The learned scores plus the constraints, for decoding."""
        return Chain(*(scores.numpy(force=True) for scores in self._scores()))

    def is_capturable(self, device: torch.device) -> bool:
        """Whether the loss stays on the device, so that a CUDA graph can hold it."""
        return False

    def _scores(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.start + self.allowed_start, self.transitions + self.allowed_transitions, self.end + self.allowed_end


class _Loss(torch.autograd.Function):
    """The gradient is the expected counts less the observed ones, so it comes with the loss and needs no tape."""

    @staticmethod
    def forward(ctx: Any, tags: Tensor, bounds: Tensor, *scores: Tensor) -> Tensor:
        loss, *gradients = _portable_loss(tags, bounds, *scores)
        ctx.save_for_backward(*gradients)
        return loss

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *(gradient * scale for gradient in ctx.saved_tensors)


def _portable_loss(tags: Tensor, bounds: Tensor, *scores: Tensor) -> tuple[Tensor, ...]:
    """The loss, then its gradient for the emissions, start, transitions and end, worked out in NumPy."""
    padded, start, transitions, end = (part.numpy(force=True) for part in scores)
    lengths = np.diff(bounds.numpy(force=True))
    words = np.arange(lengths.sum())
    emissions, gold = padded[: len(words)], tags.numpy(force=True)[: len(words)]
    firsts, lasts = edges(lengths)
    linked = np.delete(words, lasts)
    with np.errstate(invalid="ignore"):  # emissions that have overflowed give a NaN loss, for the loop to judge
        posterior = Posterior(emissions, lengths, Chain(start, transitions, end))
        loss, counts = posterior.log_partition(), posterior.expected_counts()
    marginals = np.zeros_like(padded)
    marginals[: len(words)] = posterior.marginals
    observed = [
        (emissions, marginals, (words, gold)),
        (start, counts.start, (gold[firsts],)),
        (transitions, counts.transitions, (gold[linked], gold[linked + 1])),
        (end, counts.end, (gold[lasts],)),
    ]
    for part, gradient, taken in observed:
        loss -= float(part[taken].sum(dtype=np.float64))
        np.subtract.at(gradient, taken, np.float32(1))
    results = loss, marginals, counts.start, counts.transitions, counts.end
    return tuple(torch.as_tensor(result, dtype=torch.float32, device=tags.device) for result in results)
