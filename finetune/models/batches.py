"""A stream in lists of bounded size."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from finetune.data.types import Example

T = TypeVar("T")

MOST_ITEMS = 4096
MOST_CHARACTERS = 1_000_000


def batches(items: Iterable[T], characters: Callable[[T], int]) -> Iterator[list[T]]:
    batch, size = [], 0
    for item in items:
        batch.append(item)
        size += characters(item)
        if len(batch) == MOST_ITEMS or size >= MOST_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def example_batches(examples: Iterable[Example]) -> Iterator[list[Example]]:
    return batches(examples, lambda example: example.characters)
