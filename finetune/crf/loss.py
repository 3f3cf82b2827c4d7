"""A linear-chain conditional random field over words: its parameters and its loss."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from finetune.crf.forward_backward import ForwardBackward
from finetune.crf.viterbi import Transitions, edges

# From the tags, offsets, emissions, start, transitions and end to the loss and its gradient for the last four.
LossAndGradients = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor], tuple[Tensor, ...]]


def numpy_loss(tags: Tensor, offsets: Tensor, *scores: Tensor) -> tuple[Tensor, ...]:
    """In NumPy, for any device."""
    padded, *chain = (part.numpy(force=True) for part in scores)
    lengths = np.diff(offsets.numpy(force=True))
    words = np.arange(lengths.sum())
    gold = tags.numpy(force=True)[words]
    errors = np.zeros_like(padded)
    with np.errstate(invalid="ignore"):  # emissions that have overflowed give a NaN loss, for the loop to judge
        posterior = ForwardBackward(padded[words], lengths, Transitions(*chain))
        loss, counts, errors[words] = -posterior.log_likelihood(gold), posterior.expected_counts(), posterior.marginals
    firsts, lasts = edges(lengths)
    linked = np.delete(words, lasts)
    errors[words, gold] -= 1
    np.subtract.at(counts.start, gold[firsts], 1)
    np.subtract.at(counts.transitions, (gold[linked], gold[linked + 1]), 1)
    np.subtract.at(counts.end, gold[lasts], 1)
    results = loss, errors, counts.start, counts.transitions, counts.end
    return tuple(torch.as_tensor(result, dtype=torch.float32, device=tags.device) for result in results)


class CRF(nn.Module):
    """Learned scores for the first tag, each pair of tags and the last tag, under a scheme's hard constraints."""

    allowed_start: Tensor
    allowed_transitions: Tensor
    allowed_end: Tensor

    def __init__(self, allowed: Transitions) -> None:
        super().__init__()
        self.start = nn.Parameter(torch.zeros(allowed.start.shape, dtype=torch.float32))
        self.transitions = nn.Parameter(torch.zeros(allowed.transitions.shape, dtype=torch.float32))
        self.end = nn.Parameter(torch.zeros(allowed.end.shape, dtype=torch.float32))
        for name, scores in vars(allowed).items():
            self.register_buffer(f"allowed_{name}", torch.tensor(scores, dtype=torch.float32), persistent=False)

    def forward(
        self,
        emissions: Tensor,
        tags: Tensor,
        offsets: Tensor,
        sharpness: float = 1.0,
        compute: LossAndGradients = numpy_loss,
        candidates: Tensor | None = None,
    ) -> Tensor:
        """The summed negative log-likelihood of tags (words,), given emissions (words, tags).

        Sequence i is rows offsets[i]:offsets[i + 1], and may be empty. Rows past the last offset are filler.
        Tags that the constraints forbid have no finite loss. Every score is multiplied by `sharpness`.

        With `candidates` (words, tags), it is the marginal likelihood of all paths through them. `tags` is any one.
        """
        if candidates is not None:
            # P(candidates) = P(tags) / P(tags | candidates)
            narrowed = emissions.masked_fill(~candidates, -torch.inf)
            whole, given = (self.forward(part, tags, offsets, sharpness, compute) for part in (emissions, narrowed))
            return whole - given
        scores = (sharpness * part for part in (emissions, *self._scores()))
        loss: Tensor = _Loss.apply(compute, tags, offsets, *scores)
        return loss

    def chain(self) -> Transitions:
        """The learned scores plus the constraints, for decoding."""
        return Transitions(*(scores.numpy(force=True) for scores in self._scores()))

    def _scores(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.start + self.allowed_start, self.transitions + self.allowed_transitions, self.end + self.allowed_end


class _Loss(torch.autograd.Function):
    """The gradient is the expected counts less the observed ones, so it comes with the loss and needs no tape."""

    @staticmethod
    def forward(ctx: Any, compute: LossAndGradients, *inputs: Tensor) -> Tensor:
        loss, *gradients = compute(*inputs)
        ctx.save_for_backward(*gradients)
        return loss

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, None, *(gradient * scale for gradient in ctx.saved_tensors)
