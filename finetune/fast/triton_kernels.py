# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"
"""The parts of a CRF that loop over words, as Triton kernels.

They work in logarithms throughout, so nothing underflows, and use no atomics, so results repeat exactly.
Each is compiled once for a number of tags, whatever the batch. All tensors are contiguous.
"""

from contextlib import nullcontext

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn.functional import cross_entropy

from finetune.crf.forward_backward import ForwardBackward
from finetune.crf.viterbi import Transitions
from finetune.tokenization.packing import IGNORE_INDEX, Floats, Integers

_FORBIDDEN = tl.constexpr(float("-inf"))
_LOWEST = tl.constexpr(-3e38)  # unlike minus infinity, it can be subtracted from a forbidden score
LINK_WORDS = 64
LINK_TAGS = 32
_LARGEST_EMISSION = 1e30  # leaves float32 the room to add a few
_OPTIONS = {"enable_fp_fusion": True}  # Triton warns where this is left to its default, which is changing


def kernel_sizes(tags: int) -> dict[str, int]:
    """A thread for each tag to go to, which takes 16 or 32 tags to come from at a time."""
    width = max(32, triton.next_power_of_2(tags))
    return {"TAGS": tags, "WIDTH": width, "CHUNK": 16 if tags <= 16 else 32, "num_warps": width // 32}


@triton.jit(do_not_specialize_on_alignment=["emissions", "offsets"])
def forward_backward_kernel(
    emissions,  # (words, tags)
    offsets,  # (sequences + 1,)
    openings,  # (directions, tags): the start, then the end
    links,  # (directions, from, to): the transitions, then their transpose
    messages,  # out, (words, directions, tags)
    BEST: tl.constexpr,
    TAGS: tl.constexpr,
    WIDTH: tl.constexpr,
    CHUNK: tl.constexpr,
):
    """One program for each sequence and direction. It sums over the paths into each tag, or takes the best.

    A message is lowered by the highest score, message plus emission, of the word that it comes from.
    """
    direction = tl.program_id(1)
    first = tl.load(offsets + tl.program_id(0))
    length = tl.load(offsets + tl.program_id(0) + 1) - first
    word = (first + direction * (length - 1)).to(tl.int64)
    to = tl.arange(0, WIDTH)
    message = tl.load(openings + direction * TAGS + to, to < TAGS, _FORBIDDEN)
    remaining = length
    while remaining > 0:
        emitted = emissions + word * TAGS
        received = messages + (word * tl.num_programs(1) + direction) * TAGS
        tl.store(received + to, message, to < TAGS)
        peak = tl.max(message + tl.load(emitted + to, to < TAGS, _FORBIDDEN), 0)
        tl.debug_barrier()  # every thread reads what the others have stored
        top = tl.full([WIDTH], _LOWEST, tl.float32)
        total = tl.zeros([WIDTH], tl.float32)
        for offset in range(0, TAGS, CHUNK):
            source = offset + tl.arange(0, CHUNK)
            scores = tl.load(received + source, source < TAGS, _FORBIDDEN) + tl.load(emitted + source, source < TAGS, 0)
            cells = links + (direction * TAGS + source[:, None]) * TAGS + to[None, :]
            pairs = (scores - peak)[:, None] + tl.load(cells, (source < TAGS)[:, None] & (to < TAGS)[None, :], 0)
            higher = tl.maximum(top, tl.max(pairs, 0))
            if not BEST:
                total = total * tl.exp(top - higher) + tl.sum(tl.exp(pairs - higher[None, :]), 0)
            top = higher
        message = top if BEST else top + tl.log(total)
        word += 1 - 2 * direction
        remaining -= 1


@triton.jit(do_not_specialize_on_alignment=["offsets"])
def trace_back(
    scores,  # (words, tags): of the best path up to each word and tag
    offsets,  # (sequences + 1,)
    into,  # (to + 1, from): the end of a sequence is one more tag to go to
    path,  # out, (words,)
    TAGS: tl.constexpr,
    WIDTH: tl.constexpr,
):
    """One program for each sequence."""
    first = tl.load(offsets + tl.program_id(0))
    word = tl.load(offsets + tl.program_id(0) + 1).to(tl.int64)
    source = tl.arange(0, WIDTH)
    tag = tl.full([], TAGS, tl.int32)
    while word > first:
        word -= 1
        row = tl.load(scores + word * TAGS + source, source < TAGS, _FORBIDDEN)
        best = tl.argmax(row + tl.load(into + tag * TAGS + source, source < TAGS, 0), 0)
        tag = tl.minimum(best, TAGS - 1)  # NaN must not choose the padding
        tl.store(path + word, tag)


@triton.jit(do_not_specialize=["words"])
def sum_links(
    behind,  # (words, from)
    transitions,  # (from, to)
    ahead,  # (words, to)
    sums,  # out, (blocks of words, from, to)
    words,
    TAGS: tl.constexpr,
    WORDS: tl.constexpr,
    TILE: tl.constexpr,
):
    """One program for each block of words and tile of tag pairs. It sums exp(behind + transition + next ahead)."""
    block = tl.program_id(0).to(tl.int64)
    source = tl.program_id(1) * TILE + tl.arange(0, TILE)[:, None]
    to = tl.program_id(2) * TILE + tl.arange(0, TILE)[None, :]
    links = tl.load(transitions + source * TAGS + to, (source < TAGS) & (to < TAGS), 0)
    total = tl.zeros([TILE, TILE], tl.float32)
    for offset in range(WORDS):
        word = block * WORDS + offset
        linked = tl.where(word + 1 < words, TAGS, 0)  # no tag of the last word has a link
        left = tl.load(behind + word * TAGS + source, source < linked, _FORBIDDEN)
        right = tl.load(ahead + (word + 1) * TAGS + to, to < linked, _FORBIDDEN)
        total += tl.exp(left + (links + right))
    tl.store(sums + (block * TAGS + source) * TAGS + to, total, (source < TAGS) & (to < TAGS))


def loss_and_gradients(
    tags: Tensor, offsets: Tensor, emissions: Tensor, start: Tensor, transitions: Tensor, end: Tensor
) -> tuple[Tensor, ...]:
    """The negative log-likelihood, then its gradient for the emissions, start, transitions and end."""
    words, tag_count = emissions.shape
    is_real = (torch.arange(words, device=tags.device) < offsets[-1])[:, None]
    is_edge = tags.new_zeros((words + 1, 1), dtype=torch.bool).index_fill_(0, offsets.long(), True)
    is_first, is_last = is_edge[:-1], is_edge[1:]
    emissions, tags = emissions.where(is_real, 0).contiguous(), tags.where(is_real[:, 0], IGNORE_INDEX)
    alpha, beta = _messages(emissions, offsets, start, transitions, end)
    ahead = beta + emissions

    # The likelihood is taken tag by tag, each given the one before.
    links = start.where(is_first, transitions[tags.roll(1).clamp(min=0)])
    loss = cross_entropy(links + ahead, tags, ignore_index=IGNORE_INDEX, reduction="sum")

    log_marginals = (alpha + ahead).log_softmax(dim=1)
    gold = (tags[:, None] == torch.arange(tag_count, device=tags.device)).float()
    errors = (log_marginals.exp() - gold).where(is_real, 0)

    # A link's probability is its first tag's, times the link's share of the message that came back to that tag.
    is_linked = is_real & ~is_last
    behind = (log_marginals - beta).where(is_linked & (beta > -torch.inf), -torch.inf)
    expected = _sum_links(behind, transitions, ahead - ahead.amax(dim=1, keepdim=True))
    link_errors = expected - (gold * is_linked)[:-1].T @ gold[1:]
    return loss, errors, (errors * is_first).sum(dim=0), link_errors, (errors * is_last).sum(dim=0)


def decode(
    emissions: Floats, lengths: Integers, chain: Transitions, device: torch.device
) -> tuple[Integers, ForwardBackward]:
    """A stand-in for `finetune.crf.forward_backward.decode`."""
    # On a stream of its own, it does not wait for the encoder's next batches.
    with torch.cuda.stream(torch.cuda.Stream(device)) if device.type == "cuda" else nullcontext():
        scores, start, transitions, end = (
            torch.tensor(np.ascontiguousarray(part), dtype=torch.float32, device=device)
            for part in (emissions, chain.start, chain.transitions, chain.end)
        )
        scores.clamp_(-_LARGEST_EMISSION, _LARGEST_EMISSION)
        offsets = torch.tensor(np.append(0, np.cumsum(lengths)), dtype=torch.int32, device=device)
        path = _best_paths(scores, offsets, start, transitions, end)
        messages = _messages(scores, offsets, start, transitions, end)
        return path.numpy(force=True), ForwardBackward(emissions, lengths, chain, messages.numpy(force=True))


def _best_paths(emissions: Tensor, offsets: Tensor, start: Tensor, transitions: Tensor, end: Tensor) -> Tensor:
    words, tags = emissions.shape
    scores = _run_forward_backward(emissions, offsets, start[None], transitions[None], best=True)[0] + emissions
    into = torch.vstack([transitions.T, end])
    path = emissions.new_empty(words, dtype=torch.int64)
    with torch.cuda.device_of(emissions):
        width = triton.next_power_of_2(tags)
        trace_back[(len(offsets) - 1,)](scores, offsets, into, path, tags, width, num_warps=1, **_OPTIONS)
    return path


def _messages(emissions: Tensor, offsets: Tensor, start: Tensor, transitions: Tensor, end: Tensor) -> Tensor:
    """(2, words, tags), as `ForwardBackward` describes them."""
    return _run_forward_backward(
        emissions, offsets, torch.stack([start, end]), torch.stack([transitions, transitions.T]), best=False
    )


def _run_forward_backward(emissions: Tensor, offsets: Tensor, openings: Tensor, links: Tensor, best: bool) -> Tensor:
    words, tags = emissions.shape
    messages = emissions.new_zeros((words, len(links), tags))
    with torch.cuda.device_of(emissions):
        forward_backward_kernel[len(offsets) - 1, len(links)](
            emissions,
            offsets.contiguous(),
            openings,
            links.contiguous(),
            messages,
            best,
            **kernel_sizes(tags),
            **_OPTIONS,
        )
    return messages.transpose(0, 1)


def _sum_links(behind: Tensor, transitions: Tensor, ahead: Tensor) -> Tensor:
    words, tags = behind.shape
    blocks, tiles = triton.cdiv(words, LINK_WORDS), triton.cdiv(tags, LINK_TAGS)
    sums = behind.new_empty((blocks, tags, tags))
    inputs = behind.contiguous(), transitions.contiguous(), ahead.contiguous()
    with torch.cuda.device_of(behind):
        sum_links[blocks, tiles, tiles](*inputs, sums, words, tags, LINK_WORDS, LINK_TAGS, **_OPTIONS)
    return sums.sum(dim=0)
