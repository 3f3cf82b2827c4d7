"""A model that hands the items it is unsure of to a second one."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import cache

from finetune.data.types import Example, Prediction
from finetune.models.base import Model
from finetune.models.batches import batches
from finetune.models.certainty import is_answered
from finetune.reading import TaskName


class Cascade(Model):
    def __init__(self, first: Model, load_second: Callable[[], Model], below: float) -> None:
        self.first, self.second, self.below = first, cache(load_second), below
        self.columns = first.columns

    @property
    def task(self) -> TaskName:
        return self.first.task

    @property
    def labels(self) -> tuple[str, ...]:
        return self.first.labels

    def stream(self, examples: Iterable[Example]) -> Iterator[Prediction]:
        return (prediction for prediction, _ in self.with_authors(examples))

    def with_authors(self, examples: Iterable[Example]) -> Iterator[tuple[Prediction, Model]]:
        """Each answer, and the model that gave it."""
        for _, _, own, handed in self.with_both(examples):
            yield (own, self.first) if handed is None else (handed, self.second())

    def with_both(self, examples: Iterable[Example]) -> Iterator[tuple[Example, float, Prediction, Prediction | None]]:
        """The first model's certainty and answer, and the second's answer if it was asked and gave one."""
        inputs, copies = itertools.tee(examples)
        answers = zip(copies, self.first.with_certainty(inputs), strict=True)
        for batch in batches(answers, lambda item: item[0].characters):
            unsure = [example for example, (_, certainty) in batch if certainty < self.below]
            seconds = iter(list(self.second().stream(unsure)) if unsure else ())
            for example, (own, certainty) in batch:
                handed = next(seconds) if certainty < self.below else None
                yield example, certainty, own, handed if handed and is_answered(handed) else None
