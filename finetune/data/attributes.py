"""What a pass over the training data asks of each example. Examples on disk keep these as columns."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any

import regex
from xxhash import xxh3_64_intdigest

from finetune.data.types import Example, machine_source
from finetune.data.words import token_bounds

NO_HASH = 0  # of what is missing or empty
_ASCII_UNMARKED = b" \t\n\r\v\f\x1c\x1d\x1e\x1f!\"#%&'()*,-./:;?@[\\]_{}"  # spaces and punctuation


def normalize_text(text: str) -> str:
    """Without case, spacing and punctuation, unless that is all there is."""
    if text.isascii() and (quick := text.lower().encode().translate(None, _ASCII_UNMARKED)):
        return quick.decode()
    letters = "".join(unicodedata.normalize("NFKC", text).casefold().split())
    return _punctuation().sub("", letters) or letters


@cache
def _punctuation() -> regex.Pattern[str]:
    return regex.compile(r"[\p{P}\p{Cf}]+")


def normalized(texts: Iterable[str]) -> Iterator[str]:
    return map(normalize_text, texts)


def texts_of(examples: Iterable[Example]) -> Iterator[str]:
    return (example.text + (example.pair or "") for example in examples)


def text_hash(text: str | None) -> int:
    """64 bits, so that among ten million texts a false match has a chance of 3 in a million."""
    return xxh3_64_intdigest(text.encode("utf-8", "surrogatepass")) if text else NO_HASH


def normalized_hash(example: Example) -> int:
    return text_hash(normalize_text(example.text + (example.pair or "")))


def input_hash(example: Example) -> int:
    return text_hash(example.text if example.pair is None else f"{example.text}\0{example.pair}")


def gold_hash(example: Example) -> int:
    return text_hash(
        repr((example.label, sorted(example.labels or ()), example.value, example.spans, example.tags, example.unknown))
    )


def document_hash(example: Example) -> int:
    return NO_HASH if example.document is None else text_hash(f"#{example.document}")


def document_key_hash(example: Example) -> int:
    return NO_HASH if example.document is None else text_hash(f"{example.file}\0{example.document}")


def characters(example: Example) -> int:
    return example.characters


def class_of(example: Example) -> str | None:
    return example.label


def value_of(example: Example) -> float | None:
    return example.value


def file_of(example: Example) -> str:
    return example.file


def has_pair(example: Example) -> bool:
    return example.pair is not None


def has_unknown(example: Example) -> bool:
    return bool(example.unknown)


def label_occurrences(example: Example) -> tuple[str, ...]:
    """Its class, and each label, span type or known tag as often as it occurs."""
    if example.label is not None:
        return (example.label, *(span.label for span in example.spans)) if example.spans else (example.label,)
    if example.unknown and example.tags:
        unknown, words = set(example.unknown), token_bounds(example.tokens or ())
        return tuple(tag for word, tag in zip(words, example.tags, strict=True) if word not in unknown)
    return example.labels or example.tags or tuple(span.label for span in example.spans or ())


def label_set(example: Example) -> tuple[str, ...] | None:
    """Each of its labels once. None without gold."""
    if example.label is not None and not example.spans:
        return (example.label,)
    return tuple(sorted(example.label_names)) if example.is_labelled else None


HASHES: tuple[Callable[[Example], int], ...] = (
    normalized_hash,
    input_hash,
    gold_hash,
    document_hash,
    document_key_hash,
)
REPEATING: tuple[Callable[[Example], Any], ...] = (
    *(characters, class_of, value_of, file_of, has_pair, has_unknown),
    *(label_occurrences, label_set, machine_source),
)
