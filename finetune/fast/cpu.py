"""Dropout for the CPU, where drawing a random number for every unit costs as much as a small matrix product."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

from finetune.fast.paths import EXACT, FastPaths

_PLACES = 1 << 18


def drop(values: Tensor, rate: float, fast_paths: FastPaths) -> Tensor:
    """Each unit is dropped on its own, by a mask that is cut at a random place from one long strip of draws."""
    if not rate or "strip_dropout" not in fast_paths:
        return nn.functional.dropout(values, rate) if rate else values
    size = values.numel()
    strip = _strip(rate, values.dtype, 1 << (size + _PLACES).bit_length())
    start = int(torch.randint(_PLACES, ()))
    return values * strip[start : start + size].view(values.shape)


@lru_cache(maxsize=16)
def _strip(rate: float, dtype: torch.dtype, length: int) -> Tensor:
    """A longer strip starts with the shorter one, so a mask depends on the seed alone."""
    kept = np.random.default_rng(0).random(length, np.float32) >= rate
    return torch.from_numpy(kept).to(dtype) / (1 - rate)


class StripDropout(nn.Dropout):
    def __init__(self, rate: float, fast_paths: FastPaths) -> None:
        super().__init__(rate)
        self._fast_paths = fast_paths

    def forward(self, input: Tensor) -> Tensor:
        return drop(input, self.p if self.training else 0.0, self._fast_paths)


def check_dropout(network: nn.Module, dtype: torch.dtype, fast_paths: FastPaths) -> None:
    def probe() -> list[Tensor]:
        """Two masks differ by chance, so their means and the shares that they keep are compared."""
        ones = torch.ones(_PLACES, dtype=dtype, requires_grad=True)
        dropped = drop(ones, 0.1, fast_paths).float()
        [gradient] = torch.autograd.grad(dropped.sum(), ones)
        return [dropped.mean(), dropped.count_nonzero(), gradient.float().mean()]

    fast_paths.check("strip_dropout", probe, [EXACT] * 3)
    for module in list(network.modules()) if "strip_dropout" in fast_paths else ():
        for name, child in module.named_children():
            if isinstance(child, nn.Dropout):
                setattr(module, name, StripDropout(child.p, fast_paths))
