"""What happens between updates: the progress bar, tracking, checkpoints and Ctrl-C."""

import itertools
import signal
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tqdm.auto import tqdm

from finetune.console import has_listener, log, log_step
from finetune.training.checkpoint import TrainerState
from finetune.training.loop import READ_EVERY
from finetune.training.trackers import Track

PACE_SECONDS = 10  # of updates, from which the rest is forecast
LONG_SECONDS = 120  # a shorter wait needs no word


def run_with_callbacks(
    updates: Iterator[None],
    state: TrainerState,
    steps: int,
    accelerator: Any,
    save: Callable[[], None],
    seconds: float,
    track: Track,
) -> None:
    """Run the updates to their end."""
    first_step, saved_at = state.step, time.monotonic()
    shown, scored = len(state.losses), len(state.dev_scores)
    is_watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    bar = tqdm(
        total=steps,
        initial=first_step,
        unit="update",
        mininterval=0.2 if is_watched else 15,  # a log file needs few lines
        disable=not accelerator.is_main_process or has_listener(),
    )
    with bar, _deferred_stop(alone=accelerator.num_processes == 1) as stop:
        for _ in _with_forecast(updates, steps - first_step, bar.clear):
            bar.update()
            log_step(state.step, steps)
            if len(state.losses) > shown:
                shown, loss = len(state.losses), statistics.fmean(state.losses[-READ_EVERY:])
                latest = {"dev": f"{state.dev_scores[-1].score:.4f}"} if state.dev_scores else {}
                bar.set_postfix({"loss": f"{loss:.4f}", **latest}, refresh=False)
                track({"loss": loss}, shown)
            if len(state.dev_scores) > scored:
                scored = len(state.dev_scores)
                track({"dev_score": state.dev_scores[-1].score}, state.step)
            if stop.is_set() or time.monotonic() - saved_at >= seconds:
                save()
                saved_at = time.monotonic()
            if stop.is_set():
                bar.close()
                log(f"Stopped at update {state.step} of {steps}. The same command goes on from there.")
                raise KeyboardInterrupt


def _with_forecast(updates: Iterator[None], count: int, make_room: Callable[[], None]) -> Iterator[None]:
    """The updates, with one word on how long they will take, as soon as their pace is known."""
    yield from itertools.islice(updates, 1)  # it also pays for warming up
    started = time.monotonic()
    for done, _ in enumerate(updates, 1):
        yield
        if (elapsed := time.monotonic() - started) >= PACE_SECONDS:
            if (left := elapsed / done * (count - 1 - done)) >= LONG_SECONDS:
                make_room()
                wait = f"{left / 60:.0f} minutes" if left < 7200 else f"{left / 3600:.1f} hours"
                log(f"At this pace, the rest takes about {wait}. If you stop it, the same command goes on from there.")
            break
    yield from updates


@contextmanager
def _deferred_stop(alone: bool) -> Iterator[threading.Event]:
    """Let the update finish after a first Ctrl-C or SIGTERM, so that it can be saved. A second one acts at once.

    Several processes would have to agree on that update, so they fall back on their last timed checkpoint.
    """
    stop = threading.Event()
    can_defer = alone and threading.current_thread() is threading.main_thread()
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if can_defer}

    def restore() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def defer(*_: object) -> None:
        stop.set()
        restore()

    for number in handlers:
        signal.signal(number, defer)
    try:
        yield stop
    finally:
        restore()
