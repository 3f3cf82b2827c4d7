"""The encoders whose packed output is tested to equal their padded output. Every other encoder runs padded."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

# A stock head reads one sequence a row, so on a pack we call its parts: (windows, 1, hidden) to (windows, outputs).
TextHead = Callable[[Any, Tensor], Any]


def _bert(model: Any, pooled: Tensor) -> Any:
    pooler = model.bert.pooler  # part of the encoder, so it may be in bf16
    return model.classifier(model.dropout(pooler(pooled.to(pooler.dense.weight.dtype)).float()))


def _distilbert(model: Any, pooled: Tensor) -> Any:
    return model.classifier(model.dropout(model.pre_classifier(pooled[:, 0]).relu()))


def _roberta(model: Any, pooled: Tensor) -> Any:
    return model.classifier(pooled)


def _modernbert(model: Any, pooled: Tensor) -> Any:
    return model.classifier(model.drop(model.head(pooled[:, 0])))


PACKED: dict[str, TextHead] = {
    "bert": _bert,
    "distilbert": _distilbert,
    "roberta": _roberta,
    "xlm-roberta": _roberta,
    "camembert": _roberta,
    "electra": _roberta,
    "modernbert": _modernbert,
}


def token_head(model: Any, hidden: Tensor) -> Any:
    """(tokens, hidden) to (tokens, outputs)."""
    if model.config.model_type == "modernbert":
        return model.classifier(model.drop(model.head(hidden)))
    return model.classifier(model.dropout(hidden))
