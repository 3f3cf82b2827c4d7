"""What a feature CRF sees of a word."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from finetune.data.types import Example
from finetune.data.words import sentence_starts, words_at
from finetune.tokenization.alignment import WordWindows


def shape(word: str) -> str:
    """McDonald-3 gives XxXx-0."""
    if word.isascii() and word.isalpha() and (word.islower() or word[1:].islower()):  # most words, at the least cost
        return "x" if word.islower() else "Xx"
    kinds = (
        "X" if c.isupper() else "x" if c.islower() else "0" if c.isdigit() else "a" if c.isalpha() else c for c in word
    )
    return "".join(kind for kind, _ in groupby(kinds))[:6]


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
    for example, bounds in zip(examples, windows.words, strict=True):
        words = [known.get(word) or known.setdefault(word, _described(word)) for word in words_at(example.text, bounds)]
        for first, end in pairwise([0, *sentence_starts(example.text, bounds), len(words)]):
            row = [edge, edge, *words[first:end], edge, edge]
            for far, before, word, after, beyond in zip(*(row[start:] for start in range(5)), strict=False):
                pairs = [f"-1:pair={before.lower} {word.lower}", f"+1:pair={word.lower} {after.lower}"]
                yield (
                    word.own
                    + pairs
                    + far.seen_from[-2]
                    + before.seen_from[-1]
                    + after.seen_from[1]
                    + beyond.seen_from[2]
                )
