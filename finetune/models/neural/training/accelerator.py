"""Accelerate, set up for one run."""

import atexit
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from finetune.errors import DISTRIBUTION, UserError
from finetune.models.neural.hardware import DTYPES, Hardware, best_device
from finetune.recipe import Precision


@contextmanager
def accelerated(precision: Precision, trackers: Sequence[str], logs: Path | None) -> Iterator[tuple[Any, Hardware]]:
    """An Accelerator for one run. Its state is shared by the process, so it is cleared for the next run."""
    from accelerate import Accelerator
    from accelerate.state import AcceleratorState, PartialState

    # Under a launcher, CPU processes work together only when they are told that they are on the CPU.
    on_cpu = best_device().type == "cpu"
    shares_a_gpu = not on_cpu and int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > torch.cuda.device_count() > 0
    state = PartialState(cpu=on_cpu, **{"backend": "gloo"} if shares_a_gpu else {})  # NCCL wants a card for each
    if state.num_processes > 1:
        atexit.register(state.destroy_process_group)
    launched: Any = os.environ.get("ACCELERATE_MIXED_PRECISION")
    asked = launched if precision == "auto" and launched in DTYPES else precision
    hardware = Hardware.choose(asked, state.device)
    AcceleratorState._reset_state()
    mixed = "no" if hardware.precision == "fp32" else hardware.precision
    accelerator = Accelerator(
        cpu=on_cpu, mixed_precision=mixed, log_with=list(trackers) if trackers and logs else None, project_dir=logs
    )
    try:
        yield accelerator, hardware
    finally:
        for tracker in accelerator.trackers:
            tracker.finish()
        AcceleratorState._reset_state()


def check_trackers(names: Sequence[str]) -> None:
    """Accelerate passes over a tracker that is not installed without a word."""
    from accelerate.tracking import get_available_trackers

    installed = [str(tracker) for tracker in get_available_trackers()]
    for name in names:
        if name not in installed:
            source = f"the extra {DISTRIBUTION}[tensorboard]" if name == "tensorboard" else "its package"
            raise UserError(
                f"No tracker {name} is installed (here: {', '.join(installed) or 'none'}). Install {source}."
            )
