"""BERT's attention as one operator, which reads the heads where they lie and so saves four transposes a layer."""

from typing import Any

import onnx_ir as ir
from onnxscript import rewriter, version_converter
from onnxscript.rewriter import pattern

ATTENTION_OPSET = 23


def fuse_attention(model: ir.Model) -> None:
    """In place. Attention of any other form, such as with rotary positions, stays as it is."""
    version_converter.convert_version(model, ATTENTION_OPSET)
    rewriter.rewrite(model, [pattern.RewriteRule(_spelled_out, _fused, _is_plain)])


def _spelled_out(op: Any, q: Any, k: Any, v: Any, scale: Any, mask: Any, split: Any, joined: Any) -> Any:
    def heads(values: Any, order: list[int], name: str) -> Any:
        return op.Transpose(op.Reshape(values, split, _outputs=[name]), perm=order)

    scores = op.MatMul(heads(q, [0, 2, 1, 3], "q_heads"), heads(k, [0, 2, 3, 1], "k_heads"))
    shares = op.Softmax(op.Add(op.Mul(scores, scale), mask), axis=-1)
    return op.Reshape(op.Transpose(op.MatMul(shares, heads(v, [0, 2, 1, 3], "v_heads")), perm=[0, 2, 1, 3]), joined)


def _is_plain(context: Any, q_heads: Any, scale: Any, mask: Any, **others: Any) -> bool:
    if scale.const_value is None or q_heads.shape is None or mask.shape is None:
        return False
    batch, length, heads, _ = q_heads.shape
    return isinstance(heads, int) and tuple(mask.shape) == (batch, 1, length, length)


def _fused(op: Any, q: Any, k: Any, v: Any, scale: Any, mask: Any, q_heads: Any, **others: Any) -> Any:
    heads = q_heads.shape[2]  # (batch, length, heads, width)
    return op.Attention(q, k, v, mask, q_num_heads=heads, kv_num_heads=heads, scale=scale.const_value.numpy().item())
