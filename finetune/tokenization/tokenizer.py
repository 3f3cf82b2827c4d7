"""Texts and words to subword ids for any tokenizer, and how well it reads them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import regex

from finetune.config import MULTILINGUAL_ENCODER
from finetune.console import log
from finetune.data.types import Example
from finetune.data.words import normalize_nfc
from finetune.tokenization.packing import Ints, Ragged

if TYPE_CHECKING:
    from tokenizers import Tokenizer

Encode = Callable[[list[str]], list[list[int]]]  # adds no special tokens
MIN_BY_WORD = 100  # texts; fewer share too few words
MAX_UNKNOWN = 0.1  # of the subwords
MAX_MARKLESS = 0.03  # of the words
MAX_FRAGMENTATION = 1.2  # roberta-base has 0.8 to 1.05 on English of any field, and 1.3 on French
_ENGLISH = (
    "When the new library opened in the middle of town last year, many people said that it would never be used, but "
    "now it is so full on most days that students have to come early if they want to find a place to sit and work"
)


def plain_encoder(tokenizer: Tokenizer) -> Encode:
    """Takes the tokenizer over: it cuts and pads nothing, and reads a special token's spelling as text."""
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = True
    return partial(_encode_by_word if _reads_words_apart(tokenizer) else _encode, tokenizer)


def _reads_words_apart(tokenizer: Tokenizer) -> bool:
    """Whether no subword depends on what lies beyond a space."""
    added = (token for token in tokenizer.get_added_tokens_decoder().values() if not token.special)
    if any(token.lstrip or token.rstrip or " " in token.content.strip() for token in added):
        return False
    splitter = tokenizer.pre_tokenizer
    if splitter is None or len(splitter.pre_tokenize_str("a b , . 1 2")) != 6:
        return False
    texts = [_ENGLISH, "It's 1 , 2 ( or 3 ) ... isn't it ?"] * MIN_BY_WORD
    return _encode_by_word(tokenizer, texts)[:2] == _encode(tokenizer, texts[:2])


def _encode_by_word(tokenizer: Tokenizer, texts: list[str]) -> list[list[int]]:
    """Each distinct word once, which takes a quarter of the time. A text that is not plain ASCII stays whole."""
    if len(texts) < MIN_BY_WORD:
        return _encode(tokenizer, texts)
    rows = [text.replace(" ", "\0 ").split("\0") if _is_plain(text) else [text] for text in texts]
    words = list(dict.fromkeys(chain.from_iterable(rows)))
    ids = dict(zip(words, _encode(tokenizer, words), strict=True))
    return [list(chain.from_iterable(map(ids.__getitem__, row))) for row in rows]


def _is_plain(text: str) -> bool:
    return text.isascii() and text.isprintable() and "  " not in f" {text} "


def _encode(tokenizer: Tokenizer, texts: list[str]) -> list[list[int]]:
    if not tokenizer.encode_special_tokens:  # which a pickled copy forgets
        tokenizer.encode_special_tokens = True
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


class SubwordTokenizer:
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

    def encode_texts(self, texts: Sequence[str]) -> Ragged:
        return Ragged.of(self.rows(texts))

    def encode_words(self, words: Sequence[str], max_subwords: int) -> Ragged:
        """At least one subword for every word and at most `max_subwords`. Each distinct word is tokenized once."""
        numbers = {word: number for number, word in enumerate(dict.fromkeys(words))}
        rows = self.rows([" " + word for word in numbers] if self.needs_space else list(numbers))
        chosen: Ints = np.fromiter(map(numbers.__getitem__, words), np.int64, len(words))
        return Ragged.of([row[:max_subwords] or [self.unknown] for row in rows]).take(chosen)

    def rows(self, texts: Sequence[str]) -> list[list[int]]:
        # JSON can carry half of a surrogate pair, which no tokenizer takes.
        surrogate = re.compile("[\ud800-\udfff]")
        rows = self._encode(
            [text if text.isascii() else surrogate.sub("\ufffd", normalize_nfc(text)) for text in texts]
        )
        is_plain = self._spelled.keys().isdisjoint
        return [row if is_plain(row) else [part for n in row for part in self._spelled.get(n, [n])] for row in rows]


def sample_texts(examples: Sequence[Example]) -> list[str]:
    """From all over the data, which may be sorted."""
    spread = examples[:: max(1, len(examples) // 1000)]
    return [text[: 300_000 // len(spread)] for example in spread for text in (example.text, example.pair) if text]


def plain_words(texts: Sequence[str]) -> Counter[str]:
    """The words that show the language. Any tokenizer shreds links, handles, codes, emoji and capitals."""
    prose = regex.sub(r"(?<![!-~])[!-~]*[@#/_0-9][!-~]*", " ", normalize_nfc(" ".join(texts)))
    words = regex.findall(r"\p{L}[\p{L}\p{M}]{0,99}", prose)
    return Counter(word.lower() if word.isupper() else word for word in words)


def subwords_per_byte(words: Counter[str], encode: Encode) -> float:
    """By bytes, since a Chinese character says more than a letter, and words differ in length by language."""
    rows = encode([" " + word for word in words])
    subwords = sum(len(row) * count for row, count in zip(rows, words.values(), strict=True))
    return subwords / max(1, sum(len(word.encode()) * count for word, count in words.items()))


def fragmentation(words: Counter[str], encode: Encode) -> float:
    """How many times as finely as plain English the tokenizer cuts these words."""
    return subwords_per_byte(words, encode) / subwords_per_byte(plain_words([_ENGLISH]), encode)


def markless_share(words: Counter[str], subwords: SubwordTokenizer) -> float:
    """The share of words that lose a vowel sign or such, or an accent that tells them from a commoner word."""
    stripped = [regex.sub(r"\p{Mn}", "", unicodedata.normalize("NFD", word)) for word in words]
    rows = zip(words, stripped, subwords.rows(list(words)), subwords.rows(stripped), strict=True)
    read_as = {word: bare for word, bare, ids, bare_ids in rows if ids == bare_ids and subwords.unknown not in ids}
    commonest: dict[str, str] = {}
    lost = 0
    for word, count in words.most_common():
        if word in read_as:
            is_confused = commonest.setdefault(read_as[word].lower(), word.lower()) != word.lower()
            lost += count * bool(is_confused or regex.search(r"\p{Mn}", word))
    return lost / max(1, words.total())


def warn_of_unknown_text(examples: Sequence[Example], subwords: SubwordTokenizer) -> None:
    texts = sample_texts(examples)
    ids, words = subwords.encode_texts(texts).values, plain_words(texts)
    if (unknown := (ids == subwords.unknown).sum() / max(1, len(ids))) > MAX_UNKNOWN:
        fault = f"does not know {unknown:.0%} of this text, so it will learn little"
    elif (markless := markless_share(words, subwords)) > MAX_MARKLESS:
        fault = f"strips vowel signs or other marks from {markless:.0%} of this text's words, so some will look alike"
    elif (times := fragmentation(words, subwords.rows)) > MAX_FRAGMENTATION:
        fault = f"cuts this text {times:.1f} times as finely as English, so it may not know the language"
    else:
        return
    log(f"The encoder's tokenizer {fault}. Give an encoder for the text's language; {MULTILINGUAL_ENCODER} reads many.")
