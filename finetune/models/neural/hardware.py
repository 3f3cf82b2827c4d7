"""What this machine computes with."""

import os
from functools import cache
from subprocess import CalledProcessError
from typing import NamedTuple

import torch

from finetune.errors import UserError
from finetune.messages import say
from finetune.recipe import Precision

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


class Hardware(NamedTuple):
    device: torch.device
    precision: Precision

    @classmethod
    def choose(cls, precision: Precision = "auto", device: torch.device | None = None) -> "Hardware":
        device = device or best_device()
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


def choose_device(name: str | None) -> torch.device:
    return torch.device(name) if name else best_device()


def best_device() -> torch.device:
    if os.environ.get("ACCELERATE_USE_CPU", "").lower() in ("true", "1"):
        return torch.device("cpu")
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def _is_ampere(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8


def has_triton(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (7, 5) and _triton_starts()


@cache
def _triton_starts() -> bool:
    """Triton is absent on Windows, and needs a C compiler and Python's headers, which slim images lack."""
    try:
        import triton

        triton.runtime.driver.active.get_current_target()
    except (ImportError, OSError, RuntimeError, CalledProcessError) as error:
        say(f"Triton did not start, so a slower path is taken: {error}")
        return False
    return True


def _fastest_precision(device: torch.device) -> Precision:
    if device.type == "cuda":
        return "bf16" if _is_ampere(device) else "fp16"
    # Without instructions of its own, bf16 is slower than fp32.
    return "bf16" if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else "fp32"
