# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"
"""The parts of a CRF that loop over words, as Triton kernels.

They work in logarithms throughout, so nothing underflows, and use no atomics, so results repeat exactly.
Each is compiled once for a number of tags, whatever the batch. All tensors are contiguous.
"""

import triton
import triton.language as tl

_FORBIDDEN = tl.constexpr(float("-inf"))
_LOWEST = tl.constexpr(-3e38)  # unlike minus infinity, it can be subtracted from a forbidden score

LINK_WORDS = 64
LINK_TAGS = 32


def sweep_sizes(tags: int) -> dict[str, int]:
    """A thread for each tag to go to, which takes 16 or 32 tags to come from at a time."""
    width = max(32, triton.next_power_of_2(tags))
    return {"TAGS": tags, "WIDTH": width, "CHUNK": 16 if tags <= 16 else 32, "num_warps": width // 32}


@triton.jit(do_not_specialize_on_alignment=["emissions", "bounds"])
def sweep(
    emissions,  # (words, tags)
    bounds,  # (sequences + 1,)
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
    first = tl.load(bounds + tl.program_id(0))
    length = tl.load(bounds + tl.program_id(0) + 1) - first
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


@triton.jit(do_not_specialize_on_alignment=["bounds"])
def trace_back(
    scores,  # (words, tags): of the best path up to each word and tag
    bounds,  # (sequences + 1,)
    into,  # (to + 1, from): the end of a sequence is one more tag to go to
    path,  # out, (words,)
    TAGS: tl.constexpr,
    WIDTH: tl.constexpr,
):
    """One program for each sequence."""
    first = tl.load(bounds + tl.program_id(0))
    word = tl.load(bounds + tl.program_id(0) + 1).to(tl.int64)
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
        left = tl.load(behind + word * TAGS + source, (source < TAGS) & (word + 1 < words), _FORBIDDEN)
        right = tl.load(ahead + (word + 1) * TAGS + to, (to < TAGS) & (word + 1 < words), _FORBIDDEN)
        total += tl.exp(left + (links + right))
    tl.store(sums + (block * TAGS + source) * TAGS + to, total, (source < TAGS) & (to < TAGS))
