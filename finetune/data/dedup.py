"""Finding near duplicates, in time that grows with the amount of text and not with its square.

Texts are near duplicates when the Jaccard similarity of their sets of four-character shingles, as MinHash estimates it,
is at least 0.65.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from finetune.data.attributes import NO_HASH, normalized, texts_of
from finetune.data.split import MAX_SMALL_GROUP, ExactDuplicates, Mask, merge_groups, too_common
from finetune.data.store import Indices, subset, total_characters
from finetune.data.types import Example

Links = NDArray[np.int32]  # pairs of near duplicates, and how many of their hashes agree: [3, pairs]

MAX_NEAR_CHARACTERS = 10_000_000  # in more text, the search for near duplicates would hold up a run
_SIMILARITIES = (0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95, np.inf)  # the first, unless it makes chains too long
_SHINGLE = 4  # characters
_HASHES, _BAND = 128, 4  # texts are compared where all the hashes of a band agree
_BLOCK = 1 << 16  # characters or pairs at a time, to stay in the processor's cache
_BATCH = 2_000  # texts that `distinct` reads ahead


def distinct_indices(texts: Iterable[str], beside: Iterable[str]) -> Iterator[int]:
    """The positions of the texts that are no duplicate of one `beside` them, or of one that was given before.

    Likeness does not chain here, so each text is compared with all that are kept. Only as many are read as are needed.
    """
    seen = set(normalized(beside))
    kept, count = _signatures(list(seen))[1].T, len(seen)  # [hashes, texts]
    keys = enumerate(normalized(texts))
    while batch := list(islice(keys, _BATCH)):
        kept = np.concatenate([kept[:, :count], np.empty((_HASHES, len(batch)), np.uint8)], axis=1).copy(order="C")
        for (at, key), sketch in zip(batch, _signatures([key for _, key in batch])[1], strict=True):
            if key in seen:
                continue
            seen.add(key)
            agreeing = (kept[:, :count] == sketch[:, None]).view(np.uint8).sum(axis=0, dtype=np.uint8)
            if agreeing.max(initial=0) < _SIMILARITIES[0] * _HASHES:
                kept[:, count] = sketch
                count += 1
                yield at


def whole_text(example: Example) -> str:
    return example.text if example.pair is None else f"{example.text} {example.pair}"


class Duplicates(ExactDuplicates):
    """Near duplicates too."""

    def groups(self, classes: Indices | None = None, share: float = 0.1) -> tuple[Indices, int]:
        """Each text's group, and how many texts are in chains that had to be cut.

        A likeness of A to B and of B to C joins all three, so templates can chain a whole file. The weakest links are
        cut in a group too common for a held-out split of that `share`, and where most of a class is in groups that
        each hold over that share of it. Exact duplicates stay joined.
        """
        count = len(self.exact)
        if not count:
            return self.exact, 0
        class_ids, is_first = np.zeros(count, np.intp) if classes is None else classes, self.exact == np.arange(count)

        def is_chain(groups: Indices) -> Mask:
            is_small = np.bincount(groups[is_first], minlength=count) <= MAX_SMALL_GROUP
            is_common = too_common(groups, share * count, class_ids, min_share=0.1)
            return is_common | (_dominates_class(groups, class_ids, share) & ~is_small)

        groups, is_cut = _cut_links(self.exact, self._links, is_chain)
        return groups, int(is_cut.sum())

    @cached_property
    def _links(self) -> Links:
        positions = np.flatnonzero((self.exact == np.arange(len(self.exact))) & (self._hashes != NO_HASH))
        bands, sketches = _signatures(list(normalized(texts_of(subset(self._examples, positions)))))
        found = [np.empty((3, 0), np.int32)]  # templates make a link for each text in each band
        for band in bands:
            for first, second, agreeing in _similar_pairs(*_neighbours(band), sketches):
                found.append(np.stack([positions[first], positions[second], agreeing], dtype=np.int32))
        return np.concatenate(found, axis=1)


def _cut_links(fixed: Indices, links: Links, too_large: Callable[[Indices], Mask]) -> tuple[Indices, Mask]:
    """The groups once the weakest links of those too large are cut, and the texts of those groups."""
    groups = loosest = merge_groups(fixed, *links[:2])
    for threshold in _SIMILARITIES[1:]:
        is_flagged = too_large(groups)[groups[links[0]]]
        if not is_flagged.any():
            break
        links = links[:, ~is_flagged | (links[2] >= threshold * _HASHES)]
        groups = merge_groups(fixed, *links[:2])
    return groups, np.isin(loosest, loosest[groups != loosest])


def _dominates_class(groups: Indices, classes: Indices, class_share: float) -> Mask:
    """For each group, whether it is a large one in a class that is mostly in large ones."""
    totals = np.bincount(classes)
    cells, sizes = np.unique(groups * len(totals) + classes, return_counts=True)
    group, class_id = np.divmod(cells, len(totals))
    is_large = (sizes > class_share * totals[class_id]) & (sizes > MAX_SMALL_GROUP)
    is_dominated = np.bincount(class_id, sizes * is_large) > totals / 2
    return np.bincount(group[is_large & is_dominated[class_id]], minlength=len(groups)) > 0


def _signatures(keys: Sequence[str]) -> tuple[NDArray[np.uint32], NDArray[np.uint8]]:
    """Each band's hash, [bands, texts], and a byte of each MinHash, [texts, hashes]."""
    multipliers = np.random.default_rng(0).integers(1 << 32, size=_HASHES, dtype=np.uint32) | 1
    bands, sketches = np.empty((_HASHES // _BAND, len(keys)), np.uint32), np.empty((len(keys), _HASHES), np.uint8)
    lengths = np.fromiter(map(len, keys), np.intp)
    order = np.argsort(lengths, kind="stable")
    # Texts of one length make a rectangle, whose minimum takes a fraction of the time of a ragged one's.
    for same in np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1) if keys else ():
        for block in np.array_split(same, min(len(same), len(same) * int(lengths[same[0]]) // _BLOCK + 1)):
            shingles = _shingle_hashes([keys[index] for index in block.tolist()])
            minhashes = np.stack([(shingles * multiplier).min(axis=0) for multiplier in multipliers])  # [hashes, texts]
            bands[:, block] = (_mix_bits(minhashes) * multipliers[:, None]).reshape(len(bands), _BAND, -1).sum(axis=1)
            sketches[block] = (minhashes >> 8).T
    return bands, sketches


def _shingle_hashes(keys: list[str]) -> NDArray[np.uint32]:
    """A hash of every shingle in texts of one length: [shingles, texts]."""
    encoded = "".join(key.ljust(_SHINGLE) for key in keys).encode("utf-32-le", "surrogatepass")
    characters = np.frombuffer(encoded, np.uint32).reshape(len(keys), -1).T
    count = len(characters) - _SHINGLE + 1
    hashes = np.zeros((count, len(keys)), np.uint32, order="C" if len(keys) > count else "F")
    for offset in range(_SHINGLE):
        hashes += characters[offset : offset + count]
        hashes = _mix_bits(hashes)
    return hashes


def _mix_bits(numbers: NDArray[np.uint32]) -> NDArray[np.uint32]:
    spread: NDArray[np.uint32] = (numbers ^ (numbers >> 15)) * np.uint32(0x85EBCA6B)
    spread ^= spread >> 13
    return spread


def _neighbours(band: NDArray[np.uint32]) -> tuple[Indices, Indices]:
    """Each text with the one before it in its bucket, so that a crowded bucket costs no more than its size."""
    ordered = np.sort(band.astype(np.uint64) << 32 | np.arange(len(band), dtype=np.uint64))
    at = np.flatnonzero(np.diff(ordered >> 32) == 0)
    texts = (ordered & 0xFFFFFFFF).astype(np.intp)
    return texts[at], texts[at + 1]


def _similar_pairs(first: Indices, second: Indices, sketches: NDArray[np.uint8]) -> Iterator[Indices]:
    """The pairs that are similar enough, and how many of their hashes agree: [3, pairs]."""
    for start in range(0, len(first), _BLOCK):
        one, other = first[start : start + _BLOCK], second[start : start + _BLOCK]
        agreeing = np.bitwise_count((sketches[one] == sketches[other]).view(np.uint64)).sum(axis=1, dtype=np.intp)
        yield np.stack([one, other, agreeing])[:, agreeing >= _SIMILARITIES[0] * _HASHES]


def duplicates_for(examples: Sequence[Example]) -> type[ExactDuplicates]:
    """Those that a run keeps together when it holds data out."""
    is_small = total_characters(examples) <= MAX_NEAR_CHARACTERS
    # To a tagger, sentences that differ in one name are different examples.
    is_tagged = any(example.spans is not None or example.tags is not None for example in examples[:1])
    return Duplicates if is_small and not is_tagged else ExactDuplicates
