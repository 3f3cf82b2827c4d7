"""Words to subwords and back: whole windows, labels aligned to subwords, and logits remapped to words."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from finetune.data.words import Bounds, sentence_starts, words_at
from finetune.tokenization.packing import IGNORE_INDEX, Integers, Ints, Ragged, Windows, offsets_of, ranges
from finetune.tokenization.tokenizer import SubwordTokenizer

OVERLAP = 0.25  # of a window, shared with the next


class WindowConfig(NamedTuple):
    """In subwords, special tokens included."""

    window: int  # the longest input to the encoder
    passage: int  # a tagger cuts text of more than twice this at sentence ends, into pieces of up to this
    context: bool = False  # whether the texts of one document share those pieces


@dataclass(frozen=True)
class WordWindows(Windows):
    texts: Sequence[str]  # as the model reads them
    words: list[list[Bounds]]  # of each text
    word_ids: Ints  # (words in windows,) counted through all the texts
    subwords_per_word: Ints  # (words in windows,) the subwords of each word
    best_pick: Ints  # (words,) of the windows that hold a word, its place in the one with the most context
    repeats: Ints | None = None  # (words,) with context, a number that a word shares with its repeats in the document


def align_labels(windows: WordWindows, word_labels: Integers, inside_labels: Integers | None = None) -> Integers:
    """(subwords, ...) from (words in windows, ...). A word's label goes to its first subword.

    Later subwords are ignored, unless `inside_labels` gives each word a label for them.
    """
    window_starts = np.repeat(windows.input_ids.offsets[:-1], windows.first_subwords.lengths)
    first_subwords = window_starts + windows.first_subwords.values
    labels = np.full((len(windows.input_ids.values), *word_labels.shape[1:]), IGNORE_INDEX, word_labels.dtype)
    if inside_labels is not None:
        lengths = windows.subwords_per_word
        labels[ranges(first_subwords, lengths)] = np.repeat(inside_labels, lengths, axis=0)
    labels[first_subwords] = word_labels
    return labels


def remap_to_words(windows: WordWindows, logits: NDArray[np.float32]) -> NDArray[np.float32]:
    """(words, outputs), from the logits at every window's first subwords. Each word gets one row."""
    return logits[windows.best_pick]


def mean_by_text(windows: Windows, logits: NDArray[np.float32]) -> NDArray[np.float32]:
    """(texts, outputs), from (windows, outputs). A text with no words has no window, and gets zeros."""
    sums = np.zeros((len(windows.counts), logits.shape[1]), np.float32)
    np.add.at(sums, np.arange(len(sums)).repeat(windows.counts), logits)
    sums /= windows.counts.clip(1)[:, None]
    return sums


def text_windows(
    texts: Sequence[str], pairs: Sequence[str] | None, subwords: SubwordTokenizer, window_config: WindowConfig
) -> Windows:
    template = subwords.single if pairs is None else subwords.pair
    sides = [subwords.encode_texts(side) for side in (texts, pairs) if side is not None]
    widths = _shares([side.lengths for side in sides], window_config.window - template.size)
    needed = [_windows_needed(side.lengths, width) for side, width in zip(sides, widths, strict=True)]
    counts = np.max(needed, axis=0)
    # Both sides of a pair slide from start to end together, so that the cost stays linear.
    progress = ranges(np.zeros_like(counts), counts) / np.repeat(np.maximum(counts - 1, 1), counts)
    parts = []
    for side, width in zip(sides, widths, strict=True):
        offsets = np.rint(progress * np.repeat(side.lengths - width, counts)).astype(np.int64)
        parts.append(side.slices(np.repeat(side.offsets[:-1], counts) + offsets, np.repeat(width, counts)))
    ids = template.wrap(*parts)
    second_segment_start = parts[0].lengths + sum(map(len, template.gaps[:2])) if template.second_type else ids.lengths
    return Windows(ids, Ragged.repeated([0], int(counts.sum())), counts, second_segment_start)


def _shares(lengths: list[Ints], room: int) -> list[Ints]:
    """How many subwords of each side a window holds. A pair's shorter text stays whole if that leaves some room."""
    if len(lengths) == 1:
        return [np.minimum(lengths[0], room)]
    shorter, longer = np.minimum(*lengths), np.maximum(*lengths)
    for_shorter = np.where(shorter <= room * 3 // 4, shorter, room // 2)
    for_longer = np.minimum(longer, room - for_shorter)
    first_is_longer = lengths[0] > lengths[1]
    return [np.where(first_is_longer, for_longer, for_shorter), np.where(first_is_longer, for_shorter, for_longer)]


def _windows_needed(lengths: Ints, widths: Ints) -> Ints:
    strides = np.maximum((widths * (1 - OVERLAP)).astype(np.int64), 1)
    needed: Ints = 1 - (widths - lengths) // strides
    return needed


def word_windows(
    texts: Sequence[str],
    words: list[list[Bounds]],
    subwords: SubwordTokenizer,
    window_config: WindowConfig,
    documents: Sequence[Hashable] = (),
    alone: float = 0.0,
) -> WordWindows:
    """With context, neighbouring texts share a window where `documents` gives them one value other than None.

    For training, a share of the windows is cut up again, so that its sentences are `alone`.
    """
    separator = subwords.single.gaps[-1] if window_config.context else ()
    room, passage = (size - subwords.single.size for size in (window_config.window, window_config.passage))
    spelled = [word for text, bounds in zip(texts, words, strict=True) for word in words_at(text, bounds)]
    pieces = subwords.encode_words(spelled, max_subwords=room - len(separator))
    lengths, firsts = pieces.lengths, offsets_of(list(map(len, words)))
    max_whole = 0 if window_config.context else min(room, 2 * passage)
    cut_texts = np.flatnonzero(np.diff(pieces.offsets[firsts]) > max_whole).tolist()
    inner = [firsts[number] + start for number in cut_texts for start in sentence_starts(texts[number], words[number])]
    breaks = np.union1d(firsts, np.array(inner, np.int64))
    joined = [number for number, (a, b) in enumerate(pairwise(documents), 1) if a is not None and a == b]
    walls = np.delete(firsts, joined)
    if separator:  # a heading or a short post has no stop to show where it ends
        sizes = np.bincount(breaks[1:] - 1, minlength=len(lengths)) * len(separator)
        pieces = Ragged.side_by_side([pieces, Ragged(np.tile(separator, len(breaks) - 1), offsets_of(sizes))])
    offsets = pieces.offsets
    starts, ends = _cuts(breaks, walls, pieces, passage, room, alone)

    ids = subwords.single.wrap(pieces.slices(offsets[starts], offsets[ends - 1] + lengths[ends - 1] - offsets[starts]))
    word_ids = ranges(starts, ends - starts)
    positions = offsets[word_ids] - np.repeat(offsets[starts], ends - starts) + len(subwords.single.gaps[0])
    first_subwords = Ragged(positions, offsets_of(ends - starts))
    # Neighbours part in the middle of what they share.
    middles = np.concatenate((starts[:1], (starts[1:] + ends[:-1]) // 2, ends[-1:]))
    best_pick = ranges(first_subwords.offsets[:-1] + middles[:-1] - starts, np.diff(middles))
    counts = np.bincount(firsts.searchsorted(starts, "right") - 1, minlength=len(texts))
    repeats = _repeats(spelled, walls) if window_config.context else None
    return WordWindows(
        ids, first_subwords, counts, ids.lengths, texts, words, word_ids, lengths[word_ids], best_pick, repeats
    )


def _repeats(words: list[str], walls: Ints) -> Ints:
    numbers: dict[tuple[int, str], int] = {}
    keys = zip(np.arange(len(walls) - 1).repeat(np.diff(walls)).tolist(), map(str.lower, words), strict=True)
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)


def _cuts(breaks: Ints, walls: Ints, pieces: Ragged, passage: int, room: int, alone: float) -> Ints:
    """(2, windows): the first word and the end. A window may end at any of the `breaks`, and crosses no wall."""
    offsets, is_wall = pieces.offsets, np.isin(breaks, walls)
    is_edge = _passage_edges(offsets[breaks].tolist(), is_wall.tolist(), passage)
    # Each document counts its passages from the sum of its ids, so that its windows do not depend on other documents.
    documents, passages = is_wall.cumsum() - 1, is_edge.cumsum()
    if alone:
        sums = Ragged(pieces.values, offsets[breaks[is_wall]]).sums
        passages += (np.append(sums, 0) - passages[is_wall])[documents]
    is_edge |= np.floor(passages * alone) > np.floor((passages - 1) * alone)
    cuts: list[tuple[int, int]] = []
    edges = breaks[is_edge]
    for window, size in zip(pairwise(edges.tolist()), np.diff(offsets[edges]).tolist(), strict=True):
        cuts += [window] if size <= room else _slide(*window, offsets, room)
    return np.array(cuts, np.int64).reshape(-1, 2).T


def _passage_edges(offsets: list[int], is_wall: list[bool], passage: int) -> NDArray[np.bool_]:
    """Of the edges of sentences, given in subwords, those that are left when sentences are joined while they fit."""
    is_edge, start = [*is_wall], 0
    for number, (here, after) in enumerate(pairwise(offsets)):
        if is_wall[number] or after - start > passage:
            is_edge[number], start = True, here
    return np.array(is_edge, bool)


def _slide(start: int, last: int, offsets: Ints, room: int) -> Iterator[tuple[int, int]]:
    """Overlapping windows that end at word boundaries."""
    while (end := int(offsets.searchsorted(offsets[start] + room, "right")) - 1) < last:
        yield start, end
        # Step back by the overlap, but not so far that the next word would not fit.
        start = int(offsets.searchsorted(max(offsets[end] - int(room * OVERLAP), offsets[end + 1] - room)))
    yield start, last
