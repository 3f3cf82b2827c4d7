"""Linear layers for prediction on a CPU."""

import torch
from torch import Tensor, nn

_USUAL_TOKENS = 256  # a hint for the layout; any number works


class PrepackedLinear(nn.Module):
    """oneDNN lays a weight out anew for every product, unless that is done once beforehand."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight, _USUAL_TOKENS)
        self._bias = linear.bias

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, self._weight, self._bias, "none", [], "")
        return outputs


def prepack(encoder: nn.Module) -> None:
    """On x86 with AVX-512, where oneDNN is the fastest in bf16 and in fp32. The encoder can then only predict."""
    if not torch.backends.mkldnn.is_available() or torch.backends.cpu.get_cpu_capability() != "AVX512":
        return
    for path, module in list(encoder.named_modules()):
        for name, child in module.named_children():
            if isinstance(child, nn.Linear) and "layer" in path:
                setattr(module, name, PrepackedLinear(child))
