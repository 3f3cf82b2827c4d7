"""An ONNX graph with its embeddings and the matrices of its layers in int8.

Each token's activations get a scale of their own as the graph runs. One scale for a whole batch, as ONNX Runtime's
quantizer gives, would let a few large tokens blur all the others, and make an answer depend on its neighbours.
"""

import itertools
from functools import cache, partial
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from numpy.typing import ArrayLike, NDArray
from onnx_ir.passes.common import RemoveUnusedNodesPass
from torch import Tensor, nn

from finetune.models.pretrained import Transformer
from finetune.tokenization.packing import Ragged

RUNTIME_DOMAIN = "com.microsoft"
MIN_SCALE = np.float32(1e-12)  # so that zeros are not divided by zero
GELU_MIN, GELU_ZERO_POINT = -0.1701, 32  # it is hardly ever negative, so few of the 256 codes go below zero
SAMPLE_WINDOWS = 28  # the large channels are the same for any text
MIN_OUTLIER_RATIO = 6  # times the median channel. Below it, smoothing costs time and gains nothing


def quantize(model: ir.Model) -> None:
    """In place. The last layer of each head stays in fp32."""
    graph = model.graph
    outputs = {output.shape[-1] for output in graph.outputs if output.shape is not None}
    rewriter = _Rewriter(graph)
    for node in list(graph):
        if node.op_type == "MatMul" and _rank(node.inputs[0]) == 3:
            weights = _matrix(node.inputs[1])
            if weights is not None and weights.shape[1] not in outputs:
                rewriter.product(node)
        elif _is_embedding(node):
            rewriter.lookup(node)
    model.opset_imports[RUNTIME_DOMAIN] = 1
    RemoveUnusedNodesPass()(model)


@torch.no_grad()
def smooth(transformer: Transformer, samples: Ragged) -> None:
    """SmoothQuant, in place: the scale of outlier channels moves from a layer's activations into its weights."""
    shared: dict[bytes, Tensor] = {}  # queries, keys and values get one tensor, so that the graph scales once
    for layer, (lowest, highest) in _input_ranges(transformer, samples).items():
        peaks = torch.maximum(-lowest, highest)  # (channels,)
        median = peaks.median()
        follows_gelu = lowest.min() >= GELU_MIN  # its large channels change from text to text
        if median > 0 and peaks.max() > MIN_OUTLIER_RATIO * median and not follows_gelu:
            factors = (peaks / median).clamp(min=1).rsqrt()
            layer.weight = nn.Parameter(layer.weight / factors)
            layer.register_forward_pre_hook(partial(_scaled, shared.setdefault(factors.numpy().tobytes(), factors)))


def rounded_columns(weights: NDArray[np.float32]) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """Codes (inputs, outputs) and a scale for each output.

    An x86 processor without VNNI adds the products of inputs 2k and 2k + 1 in 16 bits, and saturates. No sum does
    while the codes of such a pair add up to at most 128, which costs less than half a bit.
    """
    pairs = np.add.reduceat(weights, np.arange(0, len(weights), 2))
    scales = np.maximum(np.abs(weights).max(axis=0), np.abs(pairs).max(axis=0)) / 127 + MIN_SCALE
    return np.rint(weights / scales).astype(np.int8), scales


def _is_embedding(node: ir.Node) -> bool:
    takes_rows = node.op_type == "Gather" and node.attributes.get_int("axis", 0) == 0
    return takes_rows and _matrix(node.inputs[0]) is not None


def _rank(value: ir.Value | None) -> int | None:
    return None if value is None or value.shape is None else len(value.shape)


def _matrix(value: ir.Value | None) -> NDArray[np.float32] | None:
    """The weights behind a value. Those that layers share, as in ALBERT, are transposed as the graph runs."""
    if value is None or _rank(value) != 2 or value.dtype != ir.DataType.FLOAT:
        return None
    if (node := value.producer()) is not None and node.op_type == "Transpose":
        stored = _matrix(node.inputs[0])
        return None if stored is None else stored.transpose(node.attributes.get_ints("perm"))
    return None if value.const_value is None else value.const_value.numpy()


class _Rewriter:
    def __init__(self, graph: ir.Graph) -> None:
        self._graph, self._names = graph, (f"int8_{number}" for number in itertools.count())
        self._pending: list[ir.Node] = []
        # Queries, keys and values share their input, and layers may share their weights.
        self._coded, self._columns = cache(self._code), cache(self._round)

    def product(self, node: ir.Node) -> None:
        (codes, scales, zero), (weights, weight_scales) = self._coded(node.inputs[0]), self._columns(node.inputs[1])
        inputs = codes, weights, scales, weight_scales, zero
        self._replace(node, self._op("MatMulIntegerToFloat", *inputs, domain=RUNTIME_DOMAIN))

    def lookup(self, node: ir.Node) -> None:
        table, ids = _matrix(node.inputs[0]), node.inputs[1]
        assert table is not None
        scales = np.abs(table).max(axis=1, keepdims=True) / 127 + MIN_SCALE  # (entries, 1)
        codes = self._op("Gather", self._constant(np.rint(table / scales).astype(np.int8)), ids)
        rows = self._op("Cast", codes, to=ir.DataType.FLOAT)
        self._replace(node, self._op("Mul", rows, self._op("Gather", self._constant(scales), ids)))

    def _round(self, value: ir.Value) -> tuple[ir.Value, ir.Value]:
        weights = _matrix(value)
        assert weights is not None
        codes, scales = rounded_columns(weights)
        return self._constant(codes), self._constant(scales)

    def _code(self, values: ir.Value) -> tuple[ir.Value, ir.Value, ir.Value]:
        """(batch, length, width) to uint8 codes of that shape, scales (batch, length, 1), and the code of zero."""
        op, constant, source = self._op, self._constant, values.producer()
        last = constant(np.array([-1], np.int64))
        highest = op("ReduceMax", values, last)
        if source is not None and source.op_type == "Gelu":
            zero, min_scale = np.uint8(GELU_ZERO_POINT), np.float32(-GELU_MIN / GELU_ZERO_POINT)
        else:
            zero, min_scale = np.uint8(128), MIN_SCALE
            highest = op("Max", highest, op("Neg", op("ReduceMin", values, last)))
        scales = op("Max", op("Div", highest, constant(np.float32(255 - zero))), constant(min_scale))
        row_scales, zero_point = op("Reshape", scales, last), constant(zero)  # QuantizeLinear scales along one axis
        zeros = op("Expand", zero_point, op("Shape", row_scales))
        rows = op("QuantizeLinear", op("Flatten", values, axis=-1), row_scales, zeros, axis=0)
        return op("Reshape", rows, op("Shape", values)), scales, zero_point

    def _op(self, name: str, *inputs: ir.Value | None, domain: str = "", **attributes: Any) -> ir.Value:
        self._pending.append(ir.node(name, inputs, attributes, domain=domain))
        output = self._pending[-1].outputs[0]
        output.name = next(self._names)
        return output

    def _constant(self, array: ArrayLike) -> ir.Value:
        value = ir.val(next(self._names), const_value=ir.tensor(np.array(array, order="C")))
        self._graph.register_initializer(value)
        return value

    def _replace(self, node: ir.Node, new: ir.Value) -> None:
        old = node.outputs[0]
        new.shape, new.type = old.shape, old.type
        self._graph.insert_before(node, self._pending)
        self._pending = []
        old.replace_all_uses_with(new)


def _scaled(factors: Tensor, layer: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
    return inputs[0] * factors


def _input_ranges(transformer: Transformer, samples: Ragged) -> dict[nn.Linear, tuple[Tensor, Tensor]]:
    """The min and max of each channel that enters each linear layer."""
    ranges: dict[nn.Linear, tuple[Tensor, Tensor]] = {}

    def record(layer: nn.Linear, inputs: tuple[Tensor, ...]) -> None:
        rows = torch.vstack([inputs[0].flatten(0, -2), *ranges.get(layer, ())])
        ranges[layer] = rows.amin(0), rows.amax(0)

    layers = (module for module in transformer.modules() if isinstance(module, nn.Linear))
    hooks = [layer.register_forward_pre_hook(record) for layer in layers]
    for ids in np.split(samples.values, samples.offsets[1:-1])[:SAMPLE_WINDOWS]:
        transformer(torch.tensor(ids)[None])
    for hook in hooks:
        hook.remove()
    return ranges
