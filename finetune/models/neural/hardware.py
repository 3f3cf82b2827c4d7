"""What this machine computes with."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch

from finetune.errors import UserError
from finetune.recipe import Precision

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


class Hardware(NamedTuple):
    device: torch.device
    precision: Precision

    @classmethod
    def choose(cls, precision: Precision = "auto", device: torch.device | None = None) -> "Hardware":
        device = device or torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
        if precision == "auto":
            precision = _fastest_precision(device)
        if precision == "fp16" and device.type != "cuda":
            raise UserError("fp16 needs a CUDA GPU. Leave precision at auto, or use bf16.")
        if precision not in DTYPES:
            raise UserError(f"The precision is one of auto, {', '.join(DTYPES)}, not {precision!r}.")
        return cls(device, precision)

    @property
    def dtype(self) -> torch.dtype:
        return DTYPES[self.precision]

    @property
    def has_flash(self) -> bool:
        return (
            self.precision != "fp32" and _is_ampere(self.device) and torch.backends.cuda.is_flash_attention_available()
        )


def _is_ampere(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8


def _fastest_precision(device: torch.device) -> Precision:
    if device.type == "cuda":
        return "bf16" if _is_ampere(device) else "fp16"
    # Without instructions of its own, bf16 is slower than fp32.
    return "bf16" if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else "fp32"


@contextmanager
def accelerated(precision: Precision, trackers: Sequence[str], logs: Path | None) -> Iterator[tuple[Any, Hardware]]:
    """An Accelerator for one run. Its state is shared by the process, so it is cleared for the next run."""
    from accelerate import Accelerator
    from accelerate.state import AcceleratorState, PartialState

    # Under a launcher, CPU processes work together only when they are told that they are on the CPU.
    on_cpu = Hardware.choose().device.type == "cpu" or os.environ.get("ACCELERATE_USE_CPU", "").lower() == "true"
    launched: Any = os.environ.get("ACCELERATE_MIXED_PRECISION")
    asked = launched if precision == "auto" and launched in DTYPES else precision
    hardware = Hardware.choose(asked, PartialState(cpu=on_cpu).device)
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
            raise UserError(
                f"No tracker {name} is installed (here: {', '.join(installed) or 'none'}). Install its package."
            )
