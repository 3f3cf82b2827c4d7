"""What this machine computes with. A device is asked by running something on it."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from finetune.config import DeviceConfig, Precision
from finetune.console import launched_processes, log
from finetune.errors import UserError, first_line, is_out_of_memory
from finetune.fast.fast_paths import FAST_PATHS, FastPaths
from finetune.workers import WORKER_VARIABLE

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_MIN_CAPABILITY = {"flash_attention": (8, 0), "triton_crf": (7, 5), "triton_viterbi": (7, 5)}


@dataclass
class Hardware:
    device: torch.device
    precision: Precision
    fast_paths: FastPaths
    is_precision_set: bool = True  # by the user, and so never replaced
    is_checked: bool = False

    @classmethod
    def choose(cls, settings: DeviceConfig, unset: Precision = "auto") -> Self:
        """`unset` stands in for a precision that the settings leave at auto."""
        _survive_forks()
        device = choose_device(settings.device)
        precision = unset if settings.precision == "auto" else settings.precision
        if precision == "fp16" and device.type != "cuda":
            raise UserError("fp16 needs a CUDA GPU. Leave precision at auto, or use bf16.")
        allowed = [name for name in FAST_PATHS if settings.fast_paths and name not in settings.disable_fast_path]
        if device.type == "cuda" and not torch.version.hip:  # a healthy old card should hear of no failure
            capability = torch.cuda.get_device_capability(device)
            allowed = [name for name in allowed if capability >= _MIN_CAPABILITY.get(name, (0, 0))]
        chosen = _fastest_precision(device) if precision == "auto" else precision
        return cls(device, chosen, FastPaths(device, allowed), is_precision_set=precision != "auto")

    @property
    def dtype(self) -> torch.dtype:
        return DTYPES[self.precision]

    def autocast(self, enabled: bool = True) -> torch.autocast:
        """Where it is off, so is any that the caller has entered."""
        if enabled and self.precision != "fp32":
            return torch.autocast(self.device.type, self.dtype)
        return torch.autocast("cuda" if self.device.type == "cuda" else "cpu", enabled=False)

    def summary(self) -> dict[str, Any]:
        """For metrics.json."""
        paths = {"fast_paths": list(self.fast_paths), "failed_fast_paths": list(self.fast_paths.failures)}
        return {"device": self.device.type, "precision": self.precision, **paths}

    @contextmanager
    def in_use(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self.device.type == "cuda":
                stack.enter_context(torch.cuda.device(self.device))
                # cuDNN's attention is left out, since it plans anew for each shape.
                kernels = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
                stack.enter_context(sdpa_kernel(kernels))
            try:
                yield
            except Exception as error:
                if isinstance(error, UserError) or not is_out_of_memory(error):
                    raise
                raise UserError(
                    f"The model does not fit in the memory of {self.device}. Give a smaller model or another --device; "
                    "for training, a lower --max-length, --frozen-layers or --gradient-checkpointing."
                ) from error


@cache
def _survive_forks() -> None:
    """A forked process has none of OpenMP's threads, and would wait for them for ever."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


def choose_device(name: str | None) -> torch.device:
    """The device of that name, or else the first GPU that works, or else the CPU."""
    if name is None:
        wants_cpu = os.environ.get("ACCELERATE_USE_CPU", "").lower() in ("true", "1")
        return torch.device("cpu") if wants_cpu else _best_device()
    kind, _, index = name.lower().partition(":")
    if kind == "cpu" and index in ("", "0"):
        return torch.device("cpu")
    if index and (launched_processes() or 1) > 1:
        raise UserError(f"Each process takes a GPU of its own. Give --device {kind}, and set CUDA_VISIBLE_DEVICES.")
    named = [gpu for gpu in _own_gpus() if gpu.type == kind and index in ("", str(gpu.index))]
    if not named:
        raise UserError(f"There is no device {name} here. torch finds: {', '.join(map(str, [*gpus(), 'cpu']))}.")
    for gpu in named:
        if not device_fault(gpu):
            return gpu
    raise UserError(f"{named[0]} does not work ({device_fault(named[0])}). Give --device cpu, or another torch.")


def gpus() -> list[torch.device]:
    """All that torch finds, whether or not they work."""
    found = torch.accelerator.current_accelerator(check_available=True)
    return [torch.device(found.type, index) for index in range(torch.accelerator.device_count())] if found else []


def _own_gpus() -> list[torch.device]:
    found = gpus()
    number = os.environ.get("LOCAL_RANK", os.environ.get(WORKER_VARIABLE))
    return [found[int(number) % len(found)]] if found and number is not None else found


@cache  # a run asks several times, and is told once
def _best_device() -> torch.device:
    for gpu in _own_gpus():
        if (launched_processes() or 1) > 1:  # one process cannot move to the CPU alone
            return choose_device(gpu.type)
        if not (fault := device_fault(gpu)):
            return gpu
        log(f"{gpu} does not work, so it is not used ({fault}).")
    return torch.device("cpu")


def device_fault(device: torch.device) -> str | None:
    """A build of torch lists a card that it has no kernels for, so only an operation shows whether it works."""
    try:
        ones = torch.ones(8, 8, device=device)
        return None if (ones @ ones).sum().item() == 512 else "it multiplies wrongly"
    except Exception as error:  # drivers raise their own
        return first_line(error)


def _fastest_precision(device: torch.device) -> Precision:
    if device.type != "cuda":
        # Without instructions of its own, bf16 is slower than fp32.
        return "bf16" if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else "fp32"
    if torch.version.hip:  # AMD's capability numbers say nothing of bf16
        return "bf16" if _seconds(device, torch.bfloat16) < 1.5 * _seconds(device, torch.float16) else "fp16"
    return "bf16" if torch.cuda.get_device_capability(device)[0] >= 8 else "fp16"


@cache
def _seconds(device: torch.device, dtype: torch.dtype) -> float:
    """The best of a few large products; infinite where the device cannot do them."""
    times = []
    try:
        ones = torch.ones(4096, 4096, dtype=dtype, device=device)
        for _ in range(3):
            started = time.perf_counter()
            (ones @ ones)[0, 0].item()
            times.append(time.perf_counter() - started)
    except RuntimeError:
        return torch.inf
    return min(times)
