"""Words to subwords and back: whole windows, labels aligned to subwords, and logits remapped to words."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from finetune.data.words import Bounds, sentence_starts, words_at
from finetune.tokenization.packing import IGNORE_INDEX, Ints, Ragged, Windows, offsets_of, ranges
from finetune.tokenization.tokenizer import SubwordTokenizer

OVERLAP = 0.25  # of a window, shared with the next


class WindowConfig(NamedTuple):
    """In subwords, special tokens included."""

    window: int  # the longest input to the encoder
    passage: int  # a tagger cuts text of more than twice this at sentence ends, into pieces of up to this


@dataclass(frozen=True)
class WordWindows(Windows):
    texts: Sequence[str]  # as the model reads them
    words: list[list[Bounds]]  # of each text
    word_ids: Ints  # (words in windows,) counted through all the texts
    subwords_per_word: Ints  # (words in windows,) the subwords of each word
    best_pick: Ints  # (words,) of the windows that hold a word, its place in the one with the most context


def align_labels(windows: WordWindows, word_labels: Ints, inside_labels: Ints | None = None) -> Ints:
    """(subwords,) from (words in windows,). A word's label goes to its first subword.

    Later subwords are ignored, unless `inside_labels` gives each word a label for them.
    """
    window_starts = np.repeat(windows.input_ids.offsets[:-1], windows.first_subwords.lengths)
    first_subwords = window_starts + windows.first_subwords.values
    labels = np.full(len(windows.input_ids.values), IGNORE_INDEX)
    if inside_labels is not None:
        labels[ranges(first_subwords, windows.subwords_per_word)] = np.repeat(inside_labels, windows.subwords_per_word)
    labels[first_subwords] = word_labels
    return labels


def remap_to_words(windows: WordWindows, logits: NDArray[np.float32]) -> NDArray[np.float32]:
    """(words, outputs), from the logits at every window's first subwords. Each word gets one row."""
    return logits[windows.best_pick]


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
    texts: Sequence[str], words: list[list[Bounds]], subwords: SubwordTokenizer, window_config: WindowConfig
) -> WordWindows:
    room, passage = (size - subwords.single.size for size in window_config)
    spelled = [word for text, bounds in zip(texts, words, strict=True) for word in words_at(text, bounds)]
    pieces = subwords.encode_words(spelled, max_subwords=room)
    offsets, firsts = pieces.offsets, offsets_of(list(map(len, words)))
    is_short = np.diff(offsets[firsts]) <= min(room, 2 * passage)

    cuts: list[tuple[int, int, int]] = []  # each window's text, first word and end
    for number, ((first, last), short) in enumerate(zip(pairwise(firsts.tolist()), is_short.tolist(), strict=True)):
        if not short:
            breaks = [first, *(first + start for start in sentence_starts(texts[number], words[number])), last]
            for start, end in _passages(breaks, offsets, passage):
                cuts += [(number, *window) for window in _slide(start, end, offsets, room)]
        elif first < last:
            cuts.append((number, first, last))
    text_ids, starts, ends = np.array(cuts, np.int64).reshape(-1, 3).T

    ids = subwords.single.wrap(pieces.slices(offsets[starts], offsets[ends] - offsets[starts]))
    word_ids = ranges(starts, ends - starts)
    positions = offsets[word_ids] - np.repeat(offsets[starts], ends - starts) + len(subwords.single.gaps[0])
    first_subwords = Ragged(positions, offsets_of(ends - starts))
    # Neighbours part in the middle of what they share.
    middles = np.concatenate((starts[:1], (starts[1:] + ends[:-1]) // 2, ends[-1:]))
    best_pick = ranges(first_subwords.offsets[:-1] + middles[:-1] - starts, np.diff(middles))
    counts = np.bincount(text_ids, minlength=len(texts))
    lengths = pieces.lengths[word_ids]
    return WordWindows(ids, first_subwords, counts, ids.lengths, texts, words, word_ids, lengths, best_pick)


def _passages(breaks: list[int], offsets: Ints, passage: int) -> Iterator[tuple[int, int]]:
    """Whole sentences, joined while they fit in a passage."""
    start = breaks[0]
    for here, after in pairwise(breaks[1:]):
        if offsets[after] - offsets[start] > passage:
            yield start, here
            start = here
    yield start, breaks[-1]


def _slide(start: int, last: int, offsets: Ints, room: int) -> Iterator[tuple[int, int]]:
    """Overlapping windows that end at word boundaries."""
    while (end := int(offsets.searchsorted(offsets[start] + room, "right")) - 1) < last:
        yield start, end
        # Step back by the overlap, but not so far that the next word would not fit.
        start = int(offsets.searchsorted(max(offsets[end] - int(room * OVERLAP), offsets[end + 1] - room)))
    yield start, last
