"""The CRF's loss and decoding on a GPU. The loss has static shapes and never waits for the host."""

from contextlib import nullcontext

import numpy as np
import torch
import triton
from torch import Tensor
from torch.nn.functional import cross_entropy

from finetune.crf.forward_backward import Posterior
from finetune.decoding.chain import Chain, Floats, Integers
from finetune.fast.triton_kernels import LINK_TAGS, LINK_WORDS, sum_links, sweep, sweep_sizes, trace_back
from finetune.tokenization.packing import IGNORED

_LARGEST_EMISSION = 1e30  # leaves float32 the room to add a few


def loss_and_gradients(
    tags: Tensor, bounds: Tensor, emissions: Tensor, start: Tensor, transitions: Tensor, end: Tensor
) -> tuple[Tensor, ...]:
    """The negative log-likelihood, then its gradient for the emissions, start, transitions and end."""
    words, tag_count = emissions.shape
    is_real = (torch.arange(words, device=tags.device) < bounds[-1])[:, None]
    is_edge = tags.new_zeros((words + 1, 1), dtype=torch.bool).index_fill_(0, bounds.long(), True)
    is_first, is_last = is_edge[:-1], is_edge[1:]
    emissions, tags = emissions.where(is_real, 0).contiguous(), tags.where(is_real[:, 0], IGNORED)
    before, after = _messages(emissions, bounds, start, transitions, end)
    ahead = after + emissions

    # The likelihood is taken tag by tag, each given the one before.
    links = start.where(is_first, transitions[tags.roll(1).clamp(min=0)])
    loss = cross_entropy(links + ahead, tags, ignore_index=IGNORED, reduction="sum")

    log_marginals = (before + ahead).log_softmax(dim=1)
    gold = (tags[:, None] == torch.arange(tag_count, device=tags.device)).float()
    errors = (log_marginals.exp() - gold).where(is_real, 0)

    # A link's probability is its first tag's, times the link's share of the message that came back to that tag.
    is_linked = is_real & ~is_last
    behind = (log_marginals - after).where(is_linked & (after > -torch.inf), -torch.inf)
    expected = _sum_links(behind, transitions, ahead - ahead.amax(dim=1, keepdim=True))
    link_errors = expected - (gold * is_linked)[:-1].T @ gold[1:]
    return loss, errors, (errors * is_first).sum(dim=0), link_errors, (errors * is_last).sum(dim=0)


def decode(emissions: Floats, lengths: Integers, chain: Chain, device: torch.device) -> tuple[Integers, Posterior]:
    """A stand-in for `finetune.decoding.decoder.decode`."""
    # On a stream of its own, it does not wait for the encoder's next batches.
    with torch.cuda.stream(torch.cuda.Stream(device)) if device.type == "cuda" else nullcontext():
        scores, start, transitions, end = (
            torch.tensor(np.ascontiguousarray(part), dtype=torch.float32, device=device)
            for part in (emissions, chain.start, chain.transitions, chain.end)
        )
        scores.clamp_(-_LARGEST_EMISSION, _LARGEST_EMISSION)
        bounds = torch.tensor(np.append(0, np.cumsum(lengths)), dtype=torch.int32, device=device)
        path = _best_paths(scores, bounds, start, transitions, end)
        messages = _messages(scores, bounds, start, transitions, end)
        return path.numpy(force=True), Posterior(emissions, lengths, chain, messages.numpy(force=True))


def _best_paths(emissions: Tensor, bounds: Tensor, start: Tensor, transitions: Tensor, end: Tensor) -> Tensor:
    words, tags = emissions.shape
    scores = _sweep(emissions, bounds, start[None], transitions[None], best=True)[0] + emissions
    into = torch.vstack([transitions.T, end])
    path = emissions.new_empty(words, dtype=torch.int64)
    with torch.cuda.device_of(emissions):
        trace_back[(len(bounds) - 1,)](scores, bounds, into, path, tags, triton.next_power_of_2(tags), num_warps=1)
    return path


def _messages(emissions: Tensor, bounds: Tensor, start: Tensor, transitions: Tensor, end: Tensor) -> Tensor:
    """(2, words, tags), as `Posterior` describes them."""
    return _sweep(emissions, bounds, torch.stack([start, end]), torch.stack([transitions, transitions.T]), best=False)


def _sweep(emissions: Tensor, bounds: Tensor, openings: Tensor, links: Tensor, best: bool) -> Tensor:
    words, tags = emissions.shape
    messages = emissions.new_zeros((words, len(links), tags))
    with torch.cuda.device_of(emissions):
        sweep[len(bounds) - 1, len(links)](
            emissions, bounds.contiguous(), openings, links.contiguous(), messages, best, **sweep_sizes(tags)
        )
    return messages.transpose(0, 1)


def _sum_links(behind: Tensor, transitions: Tensor, ahead: Tensor) -> Tensor:
    words, tags = behind.shape
    blocks, tiles = triton.cdiv(words, LINK_WORDS), triton.cdiv(tags, LINK_TAGS)
    sums = behind.new_empty((blocks, tags, tags))
    inputs = behind.contiguous(), transitions.contiguous(), ahead.contiguous()
    with torch.cuda.device_of(behind):
        sum_links[blocks, tiles, tiles](*inputs, sums, words, tags, LINK_WORDS, LINK_TAGS)
    return sums.sum(dim=0)
