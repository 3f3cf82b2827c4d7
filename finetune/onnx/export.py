"""The files of an export: a transformers model traced to an ONNX graph, with its tokenizer and config."""

import inspect
import io
import json
import logging
import shutil
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from onnxscript import rewriter, version_converter
from onnxscript.rewriter import pattern
from torch import Tensor, nn

from finetune.errors import UserError, first_line
from finetune.fast.fast_paths import FastPaths
from finetune.models.encoder import load_extra_heads
from finetune.models.heads import Head, build_heads
from finetune.models.metadata import ModelMetadata, write_metadata
from finetune.models.pretrained import Transformer, load_tokenizer, load_transformer, quietly, subword_tokenizer
from finetune.models.sentence import SentenceHead, load_head
from finetune.onnx.quantize import quantize, smooth
from finetune.onnx.runtime import GRAPH_FILE, subwords_config
from finetune.registry import CRF_FILE, EXPORTED, SENTENCE, TOKENIZER_FILE
from finetune.tokenization.packing import Ragged

OPSET = 20  # the first with Gelu. At 23, the exporter's rotary positions fail on a batch
MAX_FILE_BYTES = 2**31 - 2**24  # protobuf's limit, less room for the nodes
ATTENTION_OPSET = 23


def write_export(source: Path, metadata: ModelMetadata, folder: Path, samples: Ragged, *, int8: bool) -> None:
    """`samples` are the ids of some windows. They shape the weights in int8, so they are never the user's."""
    tokenizer = load_tokenizer(source)
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise UserError(
            f"{type(tokenizer).__name__} runs only in transformers, so its model cannot be exported. "
            "Train an encoder that has a tokenizer.json."
        )
    subwords = subword_tokenizer(tokenizer)
    tokenizer.backend_tokenizer.no_truncation()
    tokenizer.backend_tokenizer.no_padding()
    tokenizer.backend_tokenizer.save(str(folder / TOKENIZER_FILE))

    transformer, _ = load_transformer(source, metadata.task.per_token or metadata.kind == SENTENCE)
    if int8:
        smooth(transformer, samples)
    model, outputs = _with_heads(transformer, source, metadata)
    graph = _trace(model, transformer, outputs, has_token_types=bool(subwords.pair.second_type))
    if int8:  # fp32 stays plain, for any runtime
        _fuse_attention(graph)
        quantize(graph)
    _save_graph(graph, folder / GRAPH_FILE)

    if metadata.crf:
        shutil.copyfile(source / CRF_FILE, folder / CRF_FILE)
    write_metadata(folder, metadata._replace(kind=EXPORTED))
    specials = dict(zip(tokenizer.all_special_ids, tokenizer.all_special_tokens, strict=True))
    config = {
        "id2label": dict(enumerate(metadata.task.outputs)),
        "weights": "int8" if int8 else "fp32",
        "subwords": subwords_config(subwords, specials),
    }
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")


class _WithExtraHeads(nn.Module):
    def __init__(self, transformer: Transformer, heads: Sequence[Head]) -> None:
        super().__init__()
        self.transformer, self.heads = transformer, nn.ModuleList(heads)

    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None = None) -> list[Tensor]:
        types = {} if token_type_ids is None else {"token_type_ids": token_type_ids}
        outputs = self.transformer(input_ids, attention_mask=attention_mask, **types, output_hidden_states=True)
        hidden_states, mask = outputs.hidden_states[-1], attention_mask[:, :, None]  # (batch, length, ...)
        means = (hidden_states * mask).sum(dim=1) / mask.sum(dim=1)
        heads: Iterable[Any] = self.heads
        return [outputs.logits, *(head.classifier(hidden_states if head.per_token else means) for head in heads)]


class _WithSentenceHead(nn.Module):
    def __init__(self, transformer: Transformer, head: SentenceHead) -> None:
        super().__init__()
        self.encoder, self.head = transformer.base_model, head

    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None = None) -> Tensor:
        types = {} if token_type_ids is None else {"token_type_ids": token_type_ids}
        hidden_states = self.encoder(input_ids, attention_mask=attention_mask, **types).last_hidden_state
        sums = (hidden_states * attention_mask[:, :, None]).sum(dim=1)  # the head scales it to length 1
        return self.head.of_vectors(sums if self.head.mode == "mean" else hidden_states[:, 0])


def _with_heads(transformer: Transformer, source: Path, metadata: ModelMetadata) -> tuple[nn.Module, int]:
    """The module to trace, and the number of its outputs."""
    fast_paths = FastPaths(torch.device("cpu"), ())
    if metadata.kind == SENTENCE:
        return _WithSentenceHead(transformer, load_head(source, transformer, len(metadata.task.outputs), fast_paths)), 1
    heads = build_heads(metadata.task, False, transformer.config.hidden_size, fast_paths)[1:]
    load_extra_heads(heads, source, [head.spec for head in heads])
    return _WithExtraHeads(transformer, heads) if heads else transformer, 1 + len(heads)


def _trace(model: nn.Module, transformer: Transformer, outputs: int, has_token_types: bool) -> ir.Model:
    """From input_ids, attention_mask and perhaps token_type_ids, each (batch, length), to each head's logits."""
    ids = torch.ones(3, 11, dtype=torch.int64)
    inputs = {"input_ids": ids, "attention_mask": ids.tril(8)}
    if has_token_types and _takes_token_types(transformer):
        inputs["token_type_ids"] = torch.zeros_like(ids)
    try:
        with _silence():
            program = torch.onnx.export(
                model.eval(),
                kwargs=inputs,
                output_names=["logits", *(f"logits_{number}" for number in range(1, outputs))],
                opset_version=OPSET,
                dynamic_shapes={name: {0: "batch", 1: "length"} for name in inputs},
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = first_line(error.__cause__ or error)
        raise UserError(
            f"torch cannot write a {transformer.config.model_type} model as ONNX ({reason}). Train another encoder."
        ) from error
    assert program is not None
    return program.model


def _takes_token_types(transformer: Transformer) -> bool:
    takes_them = "token_type_ids" in inspect.signature(transformer.forward).parameters
    return takes_them and getattr(transformer.config, "type_vocab_size", 2) > 1


def _save_graph(model: ir.Model, path: Path) -> None:
    """Without the exporter's notes, which hold stack traces and so the paths of this machine."""
    ClearMetadataAndDocStringPass()(model)
    graph = model.graph
    for value in (*graph.inputs, *graph.initializers.values(), *(out for node in graph for out in node.outputs)):
        value.metadata_props.clear()
    size = sum(value.const_value.nbytes for value in graph.initializers.values() if value.const_value is not None)
    ir.save(model, path, external_data=f"{path.name}.data" if size > MAX_FILE_BYTES else None)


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


def _fuse_attention(model: ir.Model) -> None:
    """In place. Attention of any other form, such as with rotary positions, stays as it is."""
    version_converter.convert_version(model, ATTENTION_OPSET)
    rewriter.rewrite(model, [pattern.RewriteRule(_unfused_attention, _fused_attention, _is_plain_attention)])


def _unfused_attention(op: Any, q: Any, k: Any, v: Any, scale: Any, mask: Any, split: Any, joined: Any) -> Any:
    def heads(values: Any, order: list[int], name: str) -> Any:
        return op.Transpose(op.Reshape(values, split, _outputs=[name]), perm=order)

    scores = op.MatMul(heads(q, [0, 2, 1, 3], "q_heads"), heads(k, [0, 2, 3, 1], "k_heads"))
    probabilities = op.Softmax(op.Add(op.Mul(scores, scale), mask), axis=-1)
    context = op.MatMul(probabilities, heads(v, [0, 2, 1, 3], "v_heads"))
    return op.Reshape(op.Transpose(context, perm=[0, 2, 1, 3]), joined)


def _is_plain_attention(context: Any, q_heads: Any, scale: Any, mask: Any, **others: Any) -> bool:
    if scale.const_value is None or q_heads.shape is None or mask.shape is None:
        return False
    batch, length, heads, _ = q_heads.shape
    return isinstance(heads, int) and tuple(mask.shape) == (batch, 1, length, length)


def _fused_attention(op: Any, q: Any, k: Any, v: Any, scale: Any, mask: Any, q_heads: Any, **others: Any) -> Any:
    heads = q_heads.shape[2]  # (batch, length, heads, width)
    return op.Attention(q, k, v, mask, q_num_heads=heads, kv_num_heads=heads, scale=scale.const_value.numpy().item())
