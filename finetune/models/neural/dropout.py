"""Dropout for the CPU, where drawing a random number for every unit costs as much as a small matrix product."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

_PLACES = 1 << 18


def drop(values: Tensor, rate: float) -> Tensor:
    """Each unit is dropped on its own, by a mask that is cut at a random place from one long strip of draws."""
    if not rate or values.device.type != "cpu":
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
    def forward(self, input: Tensor) -> Tensor:
        return drop(input, self.p if self.training else 0.0)


def prepare_dropout(network: nn.Module, rate: float | None) -> None:
    """Put in the cheap dropout, with every rate replaced where one is given."""
    for module in list(network.modules()):
        for name, child in module.named_children():
            if isinstance(child, nn.Dropout):
                setattr(module, name, StripDropout(child.p if rate is None else rate))
        if rate is not None and isinstance(getattr(module, "attention_dropout", None), float):
            module.attention_dropout = rate  # type: ignore[assignment]
