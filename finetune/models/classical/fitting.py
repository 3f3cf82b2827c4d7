"""What fitting shares across the models that take no gradient steps."""

import time
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from finetune.console import say
from finetune.models.classical.whole import WholeModel
from finetune.models.job import Job, Outcome
from finetune.models.metadata import write_facts
from finetune.tasks.catalogue import TASKS

T = TypeVar("T")
Fitted = tuple[WholeModel, dict[str, Any]]  # with the values of the settings that a recipe may leave unset


def fitting(learn: Callable[[Job, Any], Fitted]) -> Callable[[Job], Outcome]:
    """Make a kind's `fit` from a function of the job and its task."""

    @wraps(learn)
    def fit(job: Job) -> Outcome:
        started = time.perf_counter()
        model, chosen = learn(job, TASKS[job.train.task].learning(job.train.examples, (), job.recipe))
        history = {"seconds": round(time.perf_counter() - started, 2)}
        if chosen:
            say(f"Settings: {', '.join(f'{name} {value}' for name, value in chosen.items())}.")
        if not job.folders:
            return Outcome(chosen, history, model)
        job.folders.model.mkdir(exist_ok=True)
        write_facts(job.folders.model, job.facts(model.job))
        model.save(job.folders.model)
        return Outcome(chosen, history, None)

    return fit


def best_l2(attempt: Callable[[float], tuple[float, T]], grid: list[float], start: float) -> tuple[float, T]:
    """Walk along the grid from `start` while the dev loss falls. `attempt` gives that loss and what it fitted."""
    first = best = grid.index(start)
    best_loss, fitted = attempt(start)
    for step in (-1, 1):
        while 0 <= best + step < len(grid):
            loss, candidate = attempt(grid[best + step])
            if not loss < best_loss:
                break
            best, best_loss, fitted = best + step, loss, candidate
        if best != first:
            break
    say(f"Regularisation {grid[best]:g} did best on dev.")
    return grid[best], fitted
