"""The schedule of a run: its length, batches and learning rate."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple, Self

import numpy as np

from finetune.config import Recipe
from finetune.tasks.base import Task
from finetune.tokenization.packing import Ints

MIN_UPDATES = 400  # a new head learns little from fewer, however small the data
NARROW, NARROW_UPDATES = 512, 2000  # an encoder below that width learns slowly, and its updates cost little
LARGE_DATA = 20_000  # items; more need fewer passes, and lose nothing by a larger batch
MAX_EPOCHS = 60
MAX_UNSCORED_UPDATES = 5000  # updates


class EncoderSize(NamedTuple):
    hidden: int
    layers: int


@dataclass(frozen=True)
class Schedule:
    items: int
    epochs: int
    batch_size: int
    learning_rate: float
    warmup: float
    seed: int
    dev_every: int  # updates
    patience: int  # dev scores; 0 for no early stop
    examples_per_item: float = 1.0  # more where the sentences of a document share windows
    first_dev: int = 0  # updates before which dev is not scored
    max_steps: int | None = None

    @property
    def steps(self) -> int:
        return self.max_steps or self.epochs * self.steps_per_epoch

    @property
    def steps_per_epoch(self) -> int:
        return _steps_per_epoch(self.items, self.examples_per_item, self.batch_size)

    @property
    def warmup_steps(self) -> int:
        return round(self.warmup * self.steps)

    def with_late_dev(self) -> Self:
        """Where updates from few texts sway the dev score, an early, lucky one would end the run."""
        return replace(self, first_dev=min(self.steps // 2, MIN_UPDATES))

    def lr_factor(self, step: int) -> float:
        """Rises and then falls in straight lines, and is never 0 on a step that is taken."""
        if step < self.warmup_steps:
            return (step + 1) / self.warmup_steps
        return (self.steps - step) / (self.steps - self.warmup_steps)

    def batches(self, first_step: int) -> Iterator[Ints]:
        """The items of each update from that step on."""
        steps = range(first_step, self.steps)
        for epoch, own in groupby(steps, key=lambda step: step // self.steps_per_epoch):
            order = np.random.default_rng([self.seed, epoch]).permutation(self.items)
            edges = self._edges()
            for step in own:
                number = step % self.steps_per_epoch
                yield order[edges[number] : edges[number + 1]]

    def _edges(self) -> Ints:
        """Where in an epoch's order each update starts."""
        numbers = np.arange(self.steps_per_epoch + 1)
        if self.examples_per_item == 1:
            return numbers * self.batch_size
        size, longer = divmod(self.items, self.steps_per_epoch)
        return numbers * size + np.minimum(numbers, longer)


def _steps_per_epoch(items: int, examples_per_item: float, batch_size: int) -> int:
    return min(items, math.ceil(round(items * examples_per_item) / batch_size))


def make_schedule(
    recipe: Recipe,
    tokens: Ints,
    task: type[Task[Any]],
    dev_share: float,
    encoder: EncoderSize,
    processes: int,
    examples_per_item: float = 1.0,
    lr_scale: float = 1.0,
) -> Schedule:
    """Fill in what the recipe leaves unset, from each item's `tokens` and the dev data's size beside theirs."""
    examples, default_epochs = round(len(tokens) * examples_per_item), task.default_epochs
    one_process = 16 if tokens.sum() / examples <= 128 else 8
    if examples > LARGE_DATA:
        one_process, default_epochs = 2 * one_process, 3
    affordable = examples * (recipe.epochs or default_epochs) // (one_process * MIN_UPDATES)
    growth = 1 if recipe.batch_size else max(1, min(processes, affordable))
    batch_size = recipe.batch_size or one_process * growth
    steps_per_epoch = _steps_per_epoch(len(tokens), examples_per_item, batch_size)
    if encoder.hidden < NARROW:
        default_epochs = max(default_epochs, min(task.narrow_epochs, math.ceil(NARROW_UPDATES / steps_per_epoch)))
    default_epochs = min(max(default_epochs, math.ceil(MIN_UPDATES / steps_per_epoch)), MAX_EPOCHS)
    epochs = math.ceil(recipe.max_steps / steps_per_epoch) if recipe.max_steps else recipe.epochs or default_epochs
    # Wider and deeper encoders want smaller steps: 3e-4 for MiniLM-L6, 7.5e-5 for a base size.
    rate = min(3e-4 * (384 / encoder.hidden) ** 1.5 * (6 / encoder.layers) ** 0.5, 2e-3) * math.sqrt(growth)
    # Dev is scored after each epoch, or less often where that would cost more than a sixth of the training.
    dev_every = min(steps_per_epoch * max(1, round(2 * dev_share)), MAX_UNSCORED_UPDATES)
    patience = max(3, (recipe.max_steps or epochs * steps_per_epoch) // dev_every // 3)
    return Schedule(
        items=len(tokens),
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=float(f"{rate * lr_scale:.1e}") if recipe.learning_rate is None else recipe.learning_rate,
        warmup=recipe.warmup,
        seed=recipe.seed,
        dev_every=dev_every,
        patience=patience if recipe.patience is None else recipe.patience,
        examples_per_item=examples_per_item,
        max_steps=recipe.max_steps,
    )
