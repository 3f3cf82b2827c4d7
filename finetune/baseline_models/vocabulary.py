"""Texts and words to ids, for a model that learns its vocabulary from the training text."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, groupby, islice
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, models

from finetune.data.words import words_of
from finetune.tokenization.packing import Ints, Ragged, offsets_of
from finetune.tokenization.tokenizer import SubwordTokenizer, Template

UNKNOWN, START = 0, 1
MAX_ENTRIES = 60_000  # every update sweeps the whole table
BIGRAM = "bigram"
_SPECIALS = ("[UNK]", "[START]")  # words are held in lower case, so no text spells these
_LONGEST_WORD = 40


def _plain(word: str) -> str:
    """No case; no space, which sets the other entries apart from words; no half surrogate, which no file holds."""
    folded = unicodedata.normalize("NFKC", word[:_LONGEST_WORD]).casefold()
    return re.sub(r"[\s\ud800-\udfff]", "_", folded)


def _shape(word: str) -> str:
    """McDonald2000 gives XxXxxdd."""
    marks = (
        "X" if c.isupper() else "x" if c.islower() else "d" if c.isdigit() else "o" if c.isalpha() else _plain(c)
        for c in word[:_LONGEST_WORD]
    )
    return "".join("".join(islice(run, 2)) for _, run in groupby(marks))


# By name, the entry that a word has, from its spelling and its plain form.
_ENTRIES: dict[str, Callable[[str, str], str]] = {
    "word": lambda _, plain: plain,
    "shape": lambda word, _: f"shape {_shape(word)}",
    "start3": lambda _, plain: f"start3 {plain[:3]}",
    "start5": lambda _, plain: f"start5 {plain[:5]}",
    "end1": lambda _, plain: f"end1 {plain[-1:]}",
    "end2": lambda _, plain: f"end2 {plain[-2:]}",
    "end3": lambda _, plain: f"end3 {plain[-3:]}",
    "end4": lambda _, plain: f"end4 {plain[-4:]}",
}
FEATURES = (*_ENTRIES, BIGRAM)


class Vocabulary(SubwordTokenizer):
    """Every word is one token, with an id for each feature: ids are (tokens, features). Each text opens with START."""

    def __init__(self, features: Sequence[str], ids: Mapping[str, int]) -> None:
        self.features, self.ids, self.unknown = tuple(features), ids, UNKNOWN
        self.single, self.pair = Template(((START,), ())), Template(((START,), (START,), ()))

    @classmethod
    def learned(cls, features: Sequence[str], texts: Sequence[Sequence[str]]) -> Vocabulary:
        """The most frequent entries in the words of these texts."""
        counts: Counter[str] = Counter()
        for entries, chosen in _columns(features, texts):
            for entry, count in zip(entries, np.bincount(chosen, minlength=len(entries)).tolist(), strict=True):
                counts[entry] += count
        kept = [*_SPECIALS, *(entry for entry, _ in counts.most_common(MAX_ENTRIES))]
        return cls(features, {entry: number for number, entry in enumerate(kept)})

    @classmethod
    def read(cls, features: Sequence[str], path: Path) -> Vocabulary:
        return cls(features, Tokenizer.from_file(str(path)).get_vocab())

    def write(self, path: Path) -> None:
        tokenizer = Tokenizer(models.WordLevel(dict(self.ids), _SPECIALS[UNKNOWN]))
        path.write_text(tokenizer.to_str(), encoding="utf-8")

    def encode_texts(self, texts: Sequence[str]) -> Ragged:
        words = list(map(words_of, texts))
        return Ragged(self._table(words), offsets_of(list(map(len, words))))

    def encode_words(self, words: Sequence[str], max_subwords: int) -> Ragged:
        return Ragged(self._table([words]), np.arange(len(words) + 1))

    def _table(self, texts: Sequence[Sequence[str]]) -> Ints:
        """(words, features)"""
        columns = [
            np.array([self.ids.get(entry, UNKNOWN) for entry in entries], np.int64)[chosen]
            for entries, chosen in _columns(self.features, texts)
        ]
        return np.stack(columns, axis=1)


def _columns(features: Iterable[str], texts: Sequence[Sequence[str]]) -> Iterator[tuple[list[str], Ints]]:
    """For each feature, some entries and which of them each word has. Each distinct word is spelled out once."""
    numbers = {word: number for number, word in enumerate(dict.fromkeys(chain.from_iterable(texts)))}
    chosen = np.fromiter(map(numbers.__getitem__, chain.from_iterable(texts)), np.int64)
    plain = list(map(_plain, numbers))
    for feature in features:
        if feature == BIGRAM:
            yield _bigrams(plain, Ragged(chosen, offsets_of(list(map(len, texts)))))
        else:
            yield list(map(_ENTRIES[feature], numbers, plain, strict=True)), chosen


def _bigrams(words: list[str], texts: Ragged) -> tuple[list[str], Ints]:
    """Each word with the one before it, which for a text's first word is START."""
    names, before = [*words, _SPECIALS[START]], np.roll(texts.values, 1)
    before[texts.offsets[:-1][texts.lengths > 0]] = len(words)
    pairs, chosen = np.unique(before * len(names) + texts.values, return_inverse=True)
    return [f"{BIGRAM} {names[pair // len(names)]} {names[pair % len(names)]}" for pair in pairs.tolist()], chosen
