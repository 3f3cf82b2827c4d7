"""Moving outliers from activations into weights, which leaves the function as it is (SmoothQuant, Xiao et al. 2023).

In RoBERTa and ModernBERT a few channels are far larger than the rest, and would take nearly all of int8's range.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from finetune.encoding.ragged import Ragged
from finetune.models.pretrained import Transformer
from finetune.onnx.quantize import GELU_LEAST

SAMPLE_WINDOWS = 28  # the large channels are the same for any text
LEAST_OUTLIER = 6  # times the median channel. Below it, smoothing costs time and gains nothing


@torch.no_grad()
def smooth(transformer: Transformer, samples: Ragged) -> None:
    shared: dict[bytes, Tensor] = {}  # queries, keys and values get one tensor, so that the graph scales once
    for layer, (lowest, highest) in _input_ranges(transformer, samples).items():
        peaks = torch.maximum(-lowest, highest)  # (channels,)
        usual = peaks.median()
        follows_gelu = lowest.min() >= GELU_LEAST  # its large channels change from text to text
        if usual > 0 and peaks.max() > LEAST_OUTLIER * usual and not follows_gelu:
            factors = (peaks / usual).clamp(min=1).rsqrt()
            layer.weight = nn.Parameter(layer.weight / factors)
            layer.register_forward_pre_hook(partial(_scaled, shared.setdefault(factors.numpy().tobytes(), factors)))


def _scaled(factors: Tensor, layer: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
    return inputs[0] * factors


def _input_ranges(transformer: Transformer, samples: Ragged) -> dict[nn.Linear, tuple[Tensor, Tensor]]:
    """The least and the greatest value of each channel that enters each linear layer."""
    ranges: dict[nn.Linear, tuple[Tensor, Tensor]] = {}

    def record(layer: nn.Linear, inputs: tuple[Tensor, ...]) -> None:
        rows = torch.vstack([inputs[0].flatten(0, -2), *ranges.get(layer, ())])
        ranges[layer] = rows.amin(0), rows.amax(0)

    layers = (module for module in transformer.modules() if isinstance(module, nn.Linear))
    hooks = [layer.register_forward_pre_hook(record) for layer in layers]
    for ids in np.split(samples.values, samples.bounds[1:-1])[:SAMPLE_WINDOWS]:
        transformer(torch.tensor(ids)[None])
    for hook in hooks:
        hook.remove()
    return ranges
