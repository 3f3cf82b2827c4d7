"""Sparse features: counted names, and what a tagger sees of a word."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, count, groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from finetune.data.types import Example
from finetune.data.words import sentence_starts, words_at
from finetune.tokenization.alignment import WordWindows
from finetune.tokenization.packing import IGNORE_INDEX, Ints

Matrix = Any  # a csr_array, or for dense vectors an ndarray


class Vocabulary:
    def __init__(self, names: Iterable[str]) -> None:
        self.names = list(names)
        self._ids = {name: index for index, name in enumerate(self.names)}

    def __len__(self) -> int:
        return len(self.names)

    def ids(self, names: Iterable[str]) -> Ints:
        """-1 for a name that is unknown."""
        return np.array([self._ids.get(name, -1) for name in names], np.int64)


class Counts(NamedTuple):
    matrix: Matrix  # (rows, names)
    names: list[str]

    @classmethod
    def of(cls, rows: Iterable[Iterable[str]]) -> Counts:
        ids: defaultdict[str, int] = defaultdict(count().__next__)
        columns, offsets = array("i"), array("i", [0])
        for row in rows:
            columns.extend(map(ids.__getitem__, row))
            offsets.append(len(columns))
        matrix = csr_array((np.ones(len(columns), np.float32), columns, offsets), (len(offsets) - 1, len(ids)))
        matrix.sum_duplicates()
        return cls(matrix, list(ids))

    @property
    def document_frequencies(self) -> Ints:
        """(names,) how many rows have each name."""
        return np.bincount(self.matrix.indices, minlength=len(self.names))

    def within(self, vocabulary: Vocabulary) -> Matrix:
        """(rows, vocabulary). Other names are dropped."""
        ids = vocabulary.ids(self.names)
        known = np.flatnonzero(ids >= 0)
        kept = self.matrix[:, known]
        moved = csr_array(
            (kept.data, ids[known].astype(np.int32)[kept.indices], kept.indptr), (kept.shape[0], len(vocabulary))
        )
        moved.sort_indices()  # so that a row's sum is rounded alike in any batch
        return moved


def counts_by_tag(rows: Sequence[Iterable[str]], tags: Ints, size: int) -> tuple[Vocabulary, Matrix]:
    """The rows' names, and (names, tags) how often each comes with each tag. Unknown tags are left out."""
    is_known = tags != IGNORE_INDEX
    counts, tags = Counts.of(compress(rows, is_known)), tags[is_known]
    by_tag = csr_array((np.ones(len(tags), np.float32), (np.arange(len(tags)), tags)), (len(tags), size))
    vocabulary = Vocabulary(sorted(counts.names))  # in the order in which they were met, they would spell the text out
    return vocabulary, (counts.within(vocabulary).T @ by_tag).toarray()


def all_words(examples: Sequence[Example], windows: WordWindows) -> list[str]:
    """The words of all the texts, end to end."""
    texts = zip(examples, windows.words, strict=True)
    return [word for example, words in texts for word in words_at(example.text, words)]


def shape(word: str) -> str:
    """McDonald-3 gives XxXx-0."""
    if word.isascii() and word.isalpha() and (word.islower() or word[1:].islower()):  # most words, at the least cost
        return "x" if word.islower() else "Xx"
    classes = (
        "X" if c.isupper() else "x" if c.islower() else "0" if c.isdigit() else "a" if c.isalpha() else c for c in word
    )
    return "".join(name for name, _ in groupby(classes))[:6]


class _Word(NamedTuple):
    lower: str
    own: list[str]
    seen_from: dict[int, list[str]]  # the features that it gives the word that is so many places before it


def _described(word: str) -> _Word:
    lower, outline = word.lower(), shape(word)
    own = ["bias", f"word={lower}", f"shape={outline}"]
    own += [f"suffix={lower[-size:]}" for size in (1, 2, 3, 4) if size <= len(lower)]
    own += [f"prefix={lower[:size]}" for size in (1, 2, 3, 4) if size <= len(lower)]
    own += [f"length={min(len(word), 6)},{outline}"]
    near = {p: [f"{p:+}:word={lower}", f"{p:+}:shape={outline}", f"{p:+}:suffix={lower[-3:]}"] for p in (-1, 1)}
    return _Word(lower, own, near | {place: [f"{place:+}:word={lower}"] for place in (-2, 2)})


def features_of(examples: Sequence[Example], windows: WordWindows) -> Iterator[list[str]]:
    """For each word of each text. Neighbours end with the sentence, so a document looks as its sentences would."""
    edge = _described("")
    known: dict[str, _Word] = {}
    for example, text, bounds in zip(examples, windows.texts, windows.words, strict=True):
        words = [known.get(word) or known.setdefault(word, _described(word)) for word in words_at(example.text, bounds)]
        for first, end in pairwise([0, *sentence_starts(text, bounds), len(words)]):
            row = [edge, edge, *words[first:end], edge, edge]
            for far, before, word, after, beyond in zip(*(row[start:] for start in range(5)), strict=False):
                pairs = [f"-1:pair={before.lower} {word.lower}", f"+1:pair={word.lower} {after.lower}"]
                context = far.seen_from[-2] + before.seen_from[-1] + after.seen_from[1] + beyond.seen_from[2]
                yield word.own + pairs + context
