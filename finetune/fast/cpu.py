"""Layers that are tuned for the CPU."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

from finetune.fast.fast_paths import EXACT, ONE_LAYER, FastPaths

_PLACES = 1 << 18
_TYPICAL_TOKENS = 256  # a hint for the layout; any number works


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


class PrepackedLinear(nn.Module):
    """oneDNN lays a weight out anew for every product, unless that is done once beforehand."""

    def __init__(self, linear: nn.Linear, fast_paths: FastPaths) -> None:
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight, _TYPICAL_TOKENS)
        self._bias, self._fast_paths = linear.bias, fast_paths

    def forward(self, inputs: Tensor) -> Tensor:
        if "onednn" not in self._fast_paths:
            self._weight = self._weight.to_dense()
            return nn.functional.linear(inputs, self._weight, self._bias)
        outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, self._weight, self._bias, "none", [], "")
        return outputs


def check_prepacking(layers: nn.Module, fast_paths: FastPaths) -> None:
    """On x86 with AVX-512, where oneDNN is the fastest in bf16 and in fp32. The encoder can then only predict."""
    if not torch.backends.mkldnn.is_available() or torch.backends.cpu.get_cpu_capability() != "AVX512":
        return
    linears = {path: part for path, part in layers.named_modules() if isinstance(part, nn.Linear)}
    by_shape = {linear.weight.shape: linear for linear in linears.values()}

    def probe() -> list[Tensor]:
        outputs = []
        for linear in by_shape.values():
            layer = PrepackedLinear(linear, fast_paths) if "onednn" in fast_paths else linear
            outputs.append(layer(torch.randn(1, 8, linear.in_features).to(linear.weight)))
        return outputs

    tolerances = [EXACT if linear.weight.dtype == torch.float32 else ONE_LAYER for linear in by_shape.values()]
    fast_paths.check("onednn", probe, tolerances)
    while linears and "onednn" in fast_paths:
        path, linear = linears.popitem()  # so that each weight is freed as it is replaced
        layers.set_submodule(path, PrepackedLinear(linear, fast_paths))
