"""Finding phrases in a text as whole words, at a cost that does not grow with their number."""

import unicodedata
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property

import regex

from finetune.data.types import Example, PredictedSpan, Prediction, Span
from finetune.data.words import Bounds, split_words
from finetune.tasks.ner import span_prediction

# These stand alone: the sign of a hashtag or a mention, the Japanese long vowel, and each Korean syllable.
_ALONE = regex.compile(r"(?<!\w)[#@]|[ー가-힣]")


class Words:
    """A text's words, spelled so that white space, width and the form of an accent or an apostrophe do not count."""

    def __init__(self, text: str) -> None:
        self.bounds = split_words(_ALONE.sub("*", text))
        spell = (lambda text, start, end: text[start:end]) if text.isascii() else _normalize
        self.exact: list[str] = [spell(text, start, end) for start, end in self.bounds]

    @cached_property
    def folded(self) -> list[str]:
        return [word.casefold().replace("i\u0307", "i") for word in self.exact]  # İ folds to an i with a second dot


def _normalize(text: str, start: int, end: int) -> str:
    word = unicodedata.normalize("NFKC", text[start:end]).replace("’", "'")
    # Korean joins particles to the end of a word, so a match may end inside one, but not start there.
    goes_on = start > 0 and "가" <= text[start] <= "힣" and "가" <= text[start - 1] <= "힣"
    return f"+{word}" if goes_on else word


class PhraseMatcher[Key: Hashable]:
    def __init__(self, case_sensitive: bool) -> None:
        self._case_sensitive = case_sensitive
        self._keys: dict[str, tuple[Key, ...]] = {}  # by phrase; the beginning of one is an entry with no keys

    def add(self, phrase: str, key: Key) -> None:
        prefix = ""
        for word in self._tokens(Words(phrase)):
            prefix += f"{word}\0"
            self._keys.setdefault(prefix, ())
        if prefix and key not in self._keys[prefix]:
            self._keys[prefix] += (key,)

    def find(self, words: Words) -> Iterator[tuple[Key, Bounds]]:
        """From left to right, each key's longest matches that do not overlap one another."""
        tokens = self._tokens(words)
        reached: dict[Key, int] = {}
        for first in range(len(tokens)):
            for key, last in self._longest(tokens, first).items():
                if reached.get(key, -1) < first:
                    reached[key] = last
                    yield key, (words.bounds[first][0], words.bounds[last][1])

    def _longest(self, tokens: list[str], first: int) -> dict[Key, int]:
        prefix = ""
        lasts: dict[Key, int] = {}
        for last in range(first, len(tokens)):
            prefix += f"{tokens[last]}\0"
            if (keys := self._keys.get(prefix)) is None:
                break
            lasts.update(dict.fromkeys(keys, last))
        return lasts

    def _tokens(self, words: Words) -> list[str]:
        return words.exact if self._case_sensitive else words.folded


def with_spans(example: Example, found: Iterable[tuple[Span, float | None]]) -> Prediction:
    """The answer for spans that do not overlap, with their scores."""
    spans = (PredictedSpan(*span, example.text[span.start : span.end], score) for span, score in found)
    return span_prediction(example, sorted(spans, key=lambda span: span.start))
