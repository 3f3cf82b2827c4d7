"""The families of encoders whose packed output is tested to equal their padded output. Every other one runs padded."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Family(NamedTuple):
    """A stock head reads one sequence a row, so on a packed batch we call its parts."""

    sequence: Callable[[Any, Tensor], Any]  # (windows, 1, hidden) to (windows, outputs)
    token: Callable[[Any, Tensor], Any]  # (tokens, hidden) to (tokens, outputs)
    # For a family with attention of its own: its layers, on rows (rows, width, hidden) that sequences share.
    on_rows: Callable[[Any, Tensor, Tensor], Any] | None = None
    adds_residual_in_attention: bool = False  # so that the rest of a layer can take fewer tokens


def _bert(model: Any, pooled: Tensor) -> Any:
    pooler = model.bert.pooler  # part of the encoder, so it may be in bf16
    return model.classifier(model.dropout(pooler(pooled.to(pooler.dense.weight.dtype)).float()))


def _distilbert(model: Any, pooled: Tensor) -> Any:
    return model.classifier(model.dropout(model.pre_classifier(pooled[:, 0]).relu()))


def _roberta(model: Any, pooled: Tensor) -> Any:
    return model.classifier(pooled)


def _modernbert(model: Any, pooled: Tensor) -> Any:
    return model.classifier(model.drop(model.head(pooled[:, 0])))


def _deberta(model: Any, pooled: Tensor) -> Any:
    return model.classifier(model.dropout(model.pooler(pooled)))


def _tags(model: Any, hidden: Tensor) -> Any:
    return model.classifier(model.dropout(hidden))


def _modernbert_tags(model: Any, hidden: Tensor) -> Any:
    return model.classifier(model.drop(model.head(hidden)))


def _mpnet_rows(encoder: Any, rows: Tensor, mask: Tensor) -> Any:
    return encoder(rows, torch.where(mask, 0, -torch.inf).to(rows.dtype))[0]


def _deberta_rows(encoder: Any, rows: Tensor, mask: Tensor) -> Any:
    return encoder(rows, mask[:, 0], output_hidden_states=False)[0]


FAMILIES = {
    "bert": Family(_bert, _tags, adds_residual_in_attention=True),
    "distilbert": Family(_distilbert, _tags),
    "roberta": Family(_roberta, _tags, adds_residual_in_attention=True),
    "xlm-roberta": Family(_roberta, _tags, adds_residual_in_attention=True),
    "camembert": Family(_roberta, _tags, adds_residual_in_attention=True),
    "electra": Family(_roberta, _tags, adds_residual_in_attention=True),
    "modernbert": Family(_modernbert, _modernbert_tags),
    # Their attention goes by the distance between two tokens, which is the same anywhere in a row.
    "mpnet": Family(_roberta, _tags, _mpnet_rows),
    "deberta-v2": Family(_deberta, _tags, _deberta_rows),
}


def family_of(config: Any) -> Family | None:
    """None also where a token would see past its own sequence, as through DeBERTa-v2's convolution."""
    is_plain = not getattr(config, "is_decoder", False) and not getattr(config, "conv_kernel_size", 0)
    return FAMILIES.get(config.model_type) if is_plain else None
