"""Texts and words to subword ids, for any tokenizer."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from finetune.data.words import composed
from finetune.encoding.ragged import Ints, Ragged

if TYPE_CHECKING:
    from tokenizers import Tokenizer

Encode = Callable[[list[str]], list[list[int]]]  # adds no special tokens


def plain_encoder(tokenizer: "Tokenizer") -> Encode:
    """Takes the tokenizer over: it cuts and pads nothing, and reads a special token's spelling as text."""
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = True
    return partial(_encode, tokenizer)


def _encode(tokenizer: "Tokenizer", texts: list[str]) -> list[list[int]]:
    return [encoding.ids for encoding in tokenizer.encode_batch_fast(texts, add_special_tokens=False)]


class Template(NamedTuple):
    """The special tokens around one text or a pair."""

    gaps: tuple[tuple[int, ...], ...]  # before, between and after the texts
    second_type: int = 0  # the token type of what follows the gap between a pair

    @property
    def size(self) -> int:
        return sum(map(len, self.gaps))

    def wrap(self, *texts: Ragged) -> Ragged:
        before, *after = (Ragged.repeated(gap, len(texts[0].lengths)) for gap in self.gaps)
        return Ragged.side_by_side([before, *(part for pair in zip(texts, after, strict=True) for part in pair)])


class Subwords:
    def __init__(self, encode: Encode, single: Template, pair: Template, specials: Mapping[int, str], unknown: int):
        self.single, self.pair, self.unknown = single, pair, unknown
        self._encode = encode
        # A text that holds "</s>" must not end there, and some vocabularies offer that piece whatever they are told.
        self._spelled = {
            token_id: [piece for half in encode([token[:1], token[1:]]) for piece in half]
            for token_id, token in specials.items()
            if token_id != unknown
        }
        # Byte-level tokenizers mark a word's start only after a space, so a word on its own needs one.
        both, first, second = encode(["the end", "the", "end"])
        self.needs_space = both != first + second

    def of_texts(self, texts: Sequence[str]) -> Ragged:
        return Ragged.of(self.rows(texts))

    def of_words(self, words: Sequence[str], most: int) -> Ragged:
        """At least one subword for every word and at most `most`. Each distinct word is tokenized once."""
        numbers = {word: number for number, word in enumerate(dict.fromkeys(words))}
        rows = self.rows([" " + word for word in numbers] if self.needs_space else list(numbers))
        chosen: Ints = np.fromiter(map(numbers.__getitem__, words), np.int64, len(words))
        return Ragged.of([row[:most] or [self.unknown] for row in rows]).take(chosen)

    def rows(self, texts: Sequence[str]) -> list[list[int]]:
        # JSON can carry half of a surrogate pair, which no tokenizer takes.
        surrogate = re.compile("[\ud800-\udfff]")
        rows = self._encode([text if text.isascii() else surrogate.sub("\ufffd", composed(text)) for text in texts])
        is_plain = self._spelled.keys().isdisjoint
        return [row if is_plain(row) else [part for n in row for part in self._spelled.get(n, [n])] for row in rows]
