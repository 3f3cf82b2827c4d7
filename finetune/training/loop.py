"""The loop: updates, dev scores, the best weights and the early stop."""

import math
from collections.abc import Callable, Iterator

from finetune.errors import Diverged
from finetune.training.checkpoint import DevScore, TrainerState
from finetune.training.step import TrainStep

READ_EVERY = 20  # updates; reading a loss makes the host wait for the device
MAX_SKIPPED = 0.05  # of a hundred updates, or of a shorter run
SCALER_START = 16  # skipped updates, in which a loss scale can fall from its first value to 1


def train(train_step: TrainStep, score_dev: Callable[[int], DevScore] | None, state: TrainerState) -> Iterator[None]:
    """Go on from `state`, yielding after each update. Ends with the best weights in place."""
    schedule, optimizer = train_step.schedule, train_step.optimizer
    skipped: list[int] = []  # since this start, which may have mended their cause
    counted, allowance = state.step, SCALER_START if optimizer.scaler.is_enabled() else 0
    train_step.network.train()
    for indices in schedule.batches(state.step):
        if _has_stalled(state.dev_scores, schedule.patience, schedule.warmup_steps):
            break
        state.unread.append(train_step(state.step, indices))
        is_last = state.step == schedule.steps
        is_dev_due = is_last or (state.step % schedule.dev_every == 0 and state.step >= schedule.first_dev)
        if is_dev_due or state.step % READ_EVERY == 0:
            state.read_losses()
            _check_finite(state.losses, schedule.learning_rate, is_last)
            skipped += [step for step in range(counted, state.step) if not math.isfinite(state.losses[step])]
            counted = state.step
            if is_last or any(map(math.isfinite, state.losses[-3:])):  # an unbroken row has a clearer cause
                _check_skipped(skipped[allowance:], state.step, min(100, schedule.steps))
        if score_dev and is_dev_due and math.isfinite(state.losses[-1]):
            state.dev_scores.append(score_dev(state.step))
            if state.best == state.dev_scores[-1]:
                state.best_weights = None  # freed before its successor is made
                state.best_weights = None if is_last else optimizer.master.to("cpu", copy=True)
        yield
    if state.best_weights is not None:
        optimizer.master.copy_(state.best_weights)
        optimizer.refresh()


def _has_stalled(scores: list[DevScore], patience: int, warmup_steps: int) -> bool:
    """Scores taken while the rate was still rising are not held against the run."""
    if not patience or len(scores) <= patience:
        return False
    earlier, recent = scores[:-patience], scores[-patience:]
    return recent[0].step > warmup_steps and max(dev.score for dev in recent) <= max(dev.score for dev in earlier)


def _check_finite(losses: list[float], lr: float, is_last: bool) -> None:
    """A few skipped updates are how loss scaling finds its scale; a run of them is a run gone wrong."""
    recent = losses[-3:] if is_last else losses[-READ_EVERY:]
    if (is_last or len(recent) == READ_EVERY) and not any(map(math.isfinite, recent)):
        if any(map(math.isfinite, losses)):
            cause = f"The weights have diverged: set a learning_rate below {lr:g}, or precision fp32."
        else:
            cause = "It never was, so the weights are damaged or overflow: try precision fp32, or --no-fast-paths."
        raise Diverged(f"The loss is not finite at update {len(losses)} or the {len(recent) - 1} before it. {cause}")


def _check_skipped(skipped: list[int], step: int, window: int) -> None:
    """A model that lost many of its updates is worse, and nothing else would show it."""
    recent = sum(number >= step - window for number in skipped)
    if recent > max(1, MAX_SKIPPED * window):
        raise Diverged(
            f"{recent} of the last {min(step, window)} updates were skipped, since their loss or gradient was "
            "not finite. Give --precision fp32 or --no-fast-paths to go on, or a lower learning_rate."
        )
