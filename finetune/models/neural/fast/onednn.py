"""Linear layers for prediction on a CPU."""

import torch
from torch import Tensor, nn

from finetune.fast.paths import EXACT, ONE_LAYER, FastPaths

_USUAL_TOKENS = 256  # a hint for the layout; any number works


class PrepackedLinear(nn.Module):
    """oneDNN lays a weight out anew for every product, unless that is done once beforehand."""

    def __init__(self, linear: nn.Linear, fast_paths: FastPaths) -> None:
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight, _USUAL_TOKENS)
        self._bias, self._fast_paths = linear.bias, fast_paths

    def forward(self, inputs: Tensor) -> Tensor:
        if "onednn" not in self._fast_paths:
            self._weight = self._weight.to_dense()
            return nn.functional.linear(inputs, self._weight, self._bias)
        outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, self._weight, self._bias, "none", [], "")
        return outputs


def check_prepacking(encoder: nn.Module, fast_paths: FastPaths) -> None:
    """On x86 with AVX-512, where oneDNN is the fastest in bf16 and in fp32. The encoder can then only predict."""
    if not torch.backends.mkldnn.is_available() or torch.backends.cpu.get_cpu_capability() != "AVX512":
        return
    linears = {path: part for path, part in encoder.named_modules() if isinstance(part, nn.Linear) and "layer" in path}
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
        encoder.set_submodule(path, PrepackedLinear(linear, fast_paths))
