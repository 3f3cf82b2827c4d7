"""Which fast paths are on. Each is compared with the plain path before it is relied on, and dropped when it fails."""

import typing
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from finetune.config import FastPath
from finetune.console import log
from finetune.errors import UserError, first_line, is_out_of_memory

Probe = Callable[[], Sequence[Tensor]]

FAST_PATHS: tuple[FastPath, ...] = typing.get_args(FastPath)
# The kind of device that a path is for. The others are for all.
DEVICE_TYPES = {
    "strip_dropout": "cpu",
    "onednn": "cpu",
    "flash_attention": "cuda",
    "triton_crf": "cuda",
    "triton_viterbi": "cuda",
    "cuda_graphs": "cuda",
    "compile": "cuda",
}
NEEDS: dict[FastPath, tuple[FastPath, ...]] = {
    "flash_attention": ("packing",),
    "cuda_graphs": ("flash_attention", "bf16_weights"),
    "compile": ("flash_attention",),
}
_PERMANENT = ("bf16_weights", "fused_adamw")  # the weights and the optimizer are laid out for these

# Relative errors. Rounding in half precision is about 0.005 after one layer, and grows with each further one.
EXACT = 0.005
ONE_LAYER, ONE_LAYER_GRADIENT = 0.015, 0.025
HALF_LOGITS, HALF_GRADIENT = 0.25, 0.5


class FastPaths:
    """`name in fast_paths` is how the code asks which way to go. All are off until they have been checked."""

    def __init__(self, device: torch.device, allowed: Iterable[FastPath] = FAST_PATHS) -> None:
        self._device = device
        self._untried = {name for name in allowed if DEVICE_TYPES.get(name, device.type) == device.type}
        self._on: set[FastPath] = set()
        self.failures: dict[FastPath, str] = {}

    def __contains__(self, name: FastPath) -> bool:
        return name in self._on and all(needed in self for needed in NEEDS.get(name, ()))

    def __iter__(self) -> Iterator[FastPath]:
        return (name for name in FAST_PATHS if name in self)

    def awaits(self, name: FastPath) -> bool:
        """Whether the path is wanted here, and has yet to be checked."""
        return name in self._untried and all(needed in self for needed in NEEDS.get(name, ()))

    def may_use(self, name: FastPath) -> bool:
        return name in self or self.awaits(name)

    def check(self, name: FastPath, probe: Probe, tolerances: Sequence[float], plain: Probe | None = None) -> None:
        """Run the probe with the path off and then on. It stays on if each result is within its tolerance."""
        if not self.awaits(name):
            return
        self._untried.remove(name)
        with seeded(self._device):
            expected = (plain or probe)()
        if not all(part.isfinite().all() for part in expected):
            return  # the model is at fault, and its first real use will say so
        self._on.add(name)
        with seeded(self._device):
            fault = fault_of(probe, expected, tolerances)
        if fault:
            self.turn_off(name, fault)

    def turn_off(self, name: FastPath, reason: str) -> None:
        self._on.discard(name)
        self.failures[name] = reason
        log(f"The fast path {name} is off, since {reason}.")

    def retrying[T](self, work: Callable[[], T], suspects: Iterable[FastPath] = FAST_PATHS) -> T:
        """Do work that is safe to repeat. If it raises, find the path without which it does not, and drop that."""
        try:
            return work()
        except Exception as error:
            if isinstance(error, UserError) or is_out_of_memory(error):
                raise
            # The later paths build on the earlier ones, so those are blamed last.
            names = [name for name in reversed(tuple(suspects)) if name in self and name not in _PERMANENT]
            for blamed in [[name] for name in names] + [names] * (len(names) > 1):
                self._on.difference_update(blamed)
                try:
                    result = work()
                except Exception:
                    self._on.update(blamed)
                    continue
                for name in blamed:
                    self.turn_off(name, _raised(error))
                return result
            raise


def fault_of(probe: Probe, expected: Sequence[Tensor], tolerances: Sequence[float]) -> str | None:
    """What is wrong with the probe's results, if anything."""
    try:
        errors = [_relative_error(*pair) for pair in zip(probe(), expected, strict=True)]
    except Exception as error:  # kernels, compilers and drivers each raise their own
        return _raised(error)
    for size, tolerance in zip(errors, tolerances, strict=True):
        if not size <= tolerance:
            return f"it is off by {size:.1%}" if size < torch.inf else "its results are not finite"
    return None


def _relative_error(found: Tensor, expected: Tensor) -> float:
    found, expected = found.detach().float(), expected.detach().float()
    return float((found - expected).norm() / expected.norm().clamp(min=1e-12))


def _raised(error: Exception) -> str:
    return f"it raised {type(error).__name__} ({first_line(error)})"


@contextmanager
def seeded(device: torch.device, seed: int = 0) -> Iterator[None]:
    """The host and the device draw from this seed, and afterwards go on as if nothing had been drawn."""
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        seed_generators(device, seed)
        yield


def seed_generators(device: torch.device, seed: int) -> None:
    """Unlike torch.manual_seed, this leaves the generators of other devices alone."""
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)
