"""A transformers model as an ONNX graph."""

import inspect
import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from pathlib import Path

import onnx_ir as ir
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass

from finetune.errors import UserError
from finetune.models.pretrained import Transformer, quietly

OPSET = 20  # the first with Gelu. At 23, the exporter's rotary positions fail on a batch
LARGEST_FILE = 2**31 - 2**24  # protobuf's limit, less room for the nodes


def trace(transformer: Transformer, has_types: bool) -> ir.Model:
    """From input_ids, attention_mask and perhaps token_type_ids, each (batch, length), to logits."""
    ids = torch.ones(3, 11, dtype=torch.int64)
    inputs = {"input_ids": ids, "attention_mask": ids.tril(8)}
    if has_types and _reads_types(transformer):
        inputs["token_type_ids"] = torch.zeros_like(ids)
    try:
        with _silence():
            program = torch.onnx.export(
                transformer.eval(),
                kwargs=inputs,
                output_names=["logits"],
                opset_version=OPSET,
                dynamic_shapes={name: {0: "batch", 1: "length"} for name in inputs},
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise UserError(
            f"torch cannot write a {transformer.config.model_type} model as ONNX ({reason}). Train another encoder."
        ) from error
    assert program is not None
    return program.model


def _reads_types(transformer: Transformer) -> bool:
    takes_them = "token_type_ids" in inspect.signature(transformer.forward).parameters
    return takes_them and getattr(transformer.config, "type_vocab_size", 2) > 1


def save_graph(model: ir.Model, path: Path) -> None:
    """Without the exporter's notes, which hold stack traces and so the paths of this machine."""
    ClearMetadataAndDocStringPass()(model)
    graph = model.graph
    for value in (*graph.inputs, *graph.initializers.values(), *(out for node in graph for out in node.outputs)):
        value.metadata_props.clear()
    size = sum(value.const_value.nbytes for value in graph.initializers.values() if value.const_value is not None)
    ir.save(model, path, external_data=f"{path.name}.data" if size > LARGEST_FILE else None)


@contextmanager
def _silence() -> Iterator[None]:
    """The exporter warns of its own affairs, and prints whole graphs when it fails. The result is checked instead."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with quietly(), warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)
