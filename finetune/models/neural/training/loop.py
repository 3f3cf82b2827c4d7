"""The loop. It knows no task and no model, and leaves showing and saving to its caller."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from finetune.errors import UserError
from finetune.training.step import Stepper

READ_EVERY = 20  # updates; reading a loss makes the host wait for the device
MOST_SKIPPED = 0.05  # of a hundred updates, or of a shorter run
SCALER_START = 16  # skipped updates, in which a loss scale can fall from its first value to 1


class DevScore(NamedTuple):
    step: int
    score: float


@dataclass
class Progress:
    """All that a run knows besides its optimiser."""

    losses: list[float] = field(default_factory=list)  # of each update that has been read
    unread: list[Tensor] = field(default_factory=list)
    dev_scores: list[DevScore] = field(default_factory=list)
    best_weights: Tensor | None = None

    @property
    def step(self) -> int:
        return len(self.losses) + len(self.unread)

    @property
    def best(self) -> DevScore | None:
        """Of equal scores the latest, whose weights have trained longest."""
        return max(self.dev_scores, key=lambda dev: (dev.score, dev.step), default=None)

    def read_losses(self) -> None:
        self.losses += torch.stack(self.unread).tolist() if self.unread else []
        self.unread.clear()


def train(stepper: Stepper, score_dev: Callable[[], float] | None, progress: Progress) -> Iterator[None]:
    """Go on from `progress`, yielding after each update. Ends with the best weights in place."""
    plan, optimiser = stepper.plan, stepper.optimiser
    skipped: list[int] = []  # since this start, which may have mended their cause
    counted, allowance = progress.step, SCALER_START if optimiser.scaler.is_enabled() else 0
    stepper.network.train()
    for items in plan.batches(progress.step):
        if _has_stalled(progress.dev_scores, plan.patience, plan.warmup_steps):
            break
        progress.unread.append(stepper(progress.step, items))
        is_last = progress.step == plan.steps
        is_dev_due = is_last or progress.step % plan.dev_every == 0
        if is_dev_due or progress.step % READ_EVERY == 0:
            progress.read_losses()
            _check_finite(progress.losses, plan.learning_rate, is_last)
            skipped += [step for step in range(counted, progress.step) if not math.isfinite(progress.losses[step])]
            counted = progress.step
            if is_last or any(map(math.isfinite, progress.losses[-3:])):  # an unbroken row has a clearer cause
                _check_skipped(skipped[allowance:], progress.step, min(100, plan.steps))
        if score_dev and is_dev_due and math.isfinite(progress.losses[-1]):
            stepper.network.eval()
            progress.dev_scores.append(DevScore(progress.step, score_dev()))
            stepper.network.train()
            if progress.best == progress.dev_scores[-1]:
                progress.best_weights = None  # freed before its successor is made
                progress.best_weights = None if is_last else optimiser.master.to("cpu", copy=True)
        yield
    if progress.best_weights is not None:
        optimiser.master.copy_(progress.best_weights)
        optimiser.refresh()


def _has_stalled(scores: list[DevScore], patience: int, warmup_steps: int) -> bool:
    """Scores taken while the rate was still rising are not held against the run."""
    if not patience or len(scores) <= patience:
        return False
    earlier, recent = scores[:-patience], scores[-patience:]
    return recent[0].step > warmup_steps and max(dev.score for dev in recent) <= max(dev.score for dev in earlier)


def _check_finite(losses: list[float], rate: float, is_last: bool) -> None:
    """A few skipped updates are how loss scaling finds its scale; a run of them is a run gone wrong."""
    recent = losses[-3:] if is_last else losses[-READ_EVERY:]
    if (is_last or len(recent) == READ_EVERY) and not any(map(math.isfinite, recent)):
        if any(map(math.isfinite, losses)):
            cause = f"The weights have diverged: set a learning_rate below {rate:g}, or precision fp32."
        else:
            cause = "It never was, so the weights are damaged or overflow: try precision fp32, or --no-fast-paths."
        raise UserError(f"The loss is not finite at update {len(losses)} or the {len(recent) - 1} before it. {cause}")


def _check_skipped(skipped: list[int], step: int, window: int) -> None:
    """A model that lost many of its updates is worse, and nothing else would show it."""
    recent = sum(number >= step - window for number in skipped)
    if recent > max(1, MOST_SKIPPED * window):
        raise UserError(
            f"{recent} of the last {min(step, window)} updates were skipped, since their loss or gradient was "
            "not finite. Give --precision fp32 or --no-fast-paths to go on, or a lower learning_rate."
        )
