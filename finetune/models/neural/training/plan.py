"""The schedule of a run. The order and the rate are functions of the seed and the step, and of nothing else."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from finetune.config import Recipe
from finetune.encoding.ragged import Ints
from finetune.tasks.base import Task

FEWEST_UPDATES = 400  # a new head learns little from fewer, however small the data
NARROW, NARROW_UPDATES = 512, 2000  # an encoder below that width learns slowly, and its updates cost little
LARGE_DATA = 20_000  # items; more need fewer passes, and lose nothing by a larger batch
MOST_EPOCHS = 60
LONGEST_UNSCORED = 5000  # updates


class EncoderSize(NamedTuple):
    hidden: int
    layers: int


@dataclass(frozen=True)
class Plan:
    items: int
    epochs: int
    batch_size: int
    learning_rate: float
    warmup: float
    seed: int
    dev_every: int  # updates
    patience: int  # dev scores; 0 for no early stop

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.items / self.batch_size)

    @property
    def warmup_steps(self) -> int:
        return round(self.warmup * self.steps)

    def rate_factor(self, step: int) -> float:
        """Rises and then falls in straight lines, and is never 0 on a step that is taken."""
        if step < self.warmup_steps:
            return (step + 1) / self.warmup_steps
        return (self.steps - step) / (self.steps - self.warmup_steps)

    def batches(self, first_step: int) -> Iterator[Ints]:
        """The items of each update from that step on."""
        first_epoch, skipped = divmod(first_step, self.steps_per_epoch)
        for epoch in range(first_epoch, self.epochs):
            order = np.random.default_rng([self.seed, epoch]).permutation(self.items)
            for start in range(skipped * self.batch_size if epoch == first_epoch else 0, self.items, self.batch_size):
                yield order[start : start + self.batch_size]


def make_plan(
    recipe: Recipe, tokens: Ints, task: type[Task[Any]], dev_share: float, encoder: EncoderSize, processes: int
) -> Plan:
    """Fill in what the recipe leaves unset, from each item's `tokens` and the dev data's size beside theirs."""
    items, usual_epochs = len(tokens), task.usual_epochs
    one_process = 16 if tokens.mean() <= 128 else 8
    if items > LARGE_DATA:
        one_process, usual_epochs = 2 * one_process, 3
    affordable = items * (recipe.epochs or usual_epochs) // (one_process * FEWEST_UPDATES)
    growth = 1 if recipe.batch_size else max(1, min(processes, affordable))
    batch_size = recipe.batch_size or one_process * growth
    steps_per_epoch = math.ceil(items / batch_size)
    if encoder.hidden < NARROW:
        usual_epochs = max(usual_epochs, min(task.narrow_epochs, math.ceil(NARROW_UPDATES / steps_per_epoch)))
    epochs = recipe.epochs or min(max(usual_epochs, math.ceil(FEWEST_UPDATES / steps_per_epoch)), MOST_EPOCHS)
    # Wider and deeper encoders want smaller steps: 3e-4 for MiniLM-L6, 7.5e-5 for a base size.
    rate = min(3e-4 * (384 / encoder.hidden) ** 1.5 * (6 / encoder.layers) ** 0.5, 2e-3) * math.sqrt(growth)
    # Dev is scored after each epoch, or less often where that would cost more than a sixth of the training.
    dev_every = min(steps_per_epoch * max(1, round(2 * dev_share)), LONGEST_UNSCORED)
    patience = max(3, epochs * steps_per_epoch // dev_every // 3)
    return Plan(
        items=items,
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=float(f"{rate:.1e}") if recipe.learning_rate is None else recipe.learning_rate,
        warmup=recipe.warmup,
        seed=recipe.seed,
        dev_every=dev_every,
        patience=patience if recipe.patience is None else recipe.patience,
    )
