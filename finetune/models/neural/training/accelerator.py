"""Accelerate, set up for one run."""

import atexit
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from accelerate.utils import gather_object

from finetune.config import Recipe
from finetune.console import launched_processes, say
from finetune.errors import DISTRIBUTION, UserError
from finetune.fast.paths import FastPaths, seeded
from finetune.models.device import DTYPES, Hardware, gpus


@contextmanager
def accelerated(recipe: Recipe, logs: Path | None) -> Iterator[tuple[Any, Hardware]]:
    """An Accelerator for one run. Its state is shared by the process, so it is cleared for the next run."""
    from accelerate import Accelerator
    from accelerate.state import AcceleratorState, PartialState

    launched: Any = os.environ.get("ACCELERATE_MIXED_PRECISION")
    hardware = Hardware.choose(recipe, launched if launched in DTYPES else "auto")
    # Under a launcher, CPU processes work together only when they are told that they are on the CPU.
    on_cpu = hardware.device.type == "cpu"
    shares_a_gpu = not on_cpu and int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > len(gpus())
    state = PartialState(cpu=on_cpu, **{"backend": "gloo"} if shares_a_gpu else {})  # NCCL wants a card for each
    is_alone = state.num_processes == 1
    if is_alone and (launched_processes() or 1) > 1:
        raise UserError("Several processes need CUDA GPUs or the CPU. Use no launcher, or give --device cpu.")
    if not is_alone:
        atexit.register(state.destroy_process_group)
    AcceleratorState._reset_state()
    trackers = list(recipe.trackers) if recipe.trackers and logs else None
    # The precision is the network's to apply, since its check may still change it.
    accelerator = Accelerator(cpu=on_cpu, mixed_precision="no", log_with=trackers, project_dir=logs)
    try:
        with hardware.in_use(), seeded(hardware.device):  # the caller's own random numbers are not ours to draw
            yield accelerator, hardware
    finally:
        for tracker in accelerator.trackers:
            tracker.finish()
        AcceleratorState._reset_state(reset_partial_state=is_alone)


def share_failures(fast_paths: FastPaths) -> None:
    """Only the main process speaks, so it must hear of a path that has failed in another."""
    for name, reason in gather_object(list(fast_paths.failures.items())):
        if name not in fast_paths.failures:
            fast_paths.turn_off(name, f"in another process {reason}")


def agree(hardware: Hardware) -> None:
    """Processes sum their gradients as one flat buffer, so all must keep the same weights in the same precision."""
    fast_paths = hardware.fast_paths
    share_failures(fast_paths)
    precisions, in_bf16 = zip(*gather_object([(hardware.precision, "bf16_weights" in fast_paths)]), strict=True)
    if len(set(precisions)) > 1:
        say("The processes have no half precision in common, so fp32 is used.")
        hardware.precision = "fp32"
        if "flash_attention" in fast_paths:
            fast_paths.turn_off("flash_attention", "it needs half precision")
    if "bf16_weights" in fast_paths and not all(in_bf16):
        fast_paths.turn_off("bf16_weights", "another process cannot use it")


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
