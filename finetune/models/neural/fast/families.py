"""The encoders whose packed output is tested to equal their padded output. Every other encoder runs padded."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor


class Heads(NamedTuple):
    """A stock head reads one sequence a row, so on a pack we call its parts."""

    text: Callable[[Any, Tensor], Any]  # (windows, 1, hidden) to (windows, outputs)
    token: Callable[[Any, Tensor], Any]  # (tokens, hidden) to (tokens, outputs)


def _bert(model: Any, pooled: Tensor) -> Any:
    pooler = model.bert.pooler  # part of the encoder, so it may be in bf16
    return model.classifier(model.dropout(pooler(pooled.to(pooler.dense.weight.dtype)).float()))


def _distilbert(model: Any, pooled: Tensor) -> Any:
    return model.classifier(model.dropout(model.pre_classifier(pooled[:, 0]).relu()))


def _roberta(model: Any, pooled: Tensor) -> Any:
    return model.classifier(pooled)


def _modernbert(model: Any, pooled: Tensor) -> Any:
    return model.classifier(model.drop(model.head(pooled[:, 0])))


def _tags(model: Any, hidden: Tensor) -> Any:
    return model.classifier(model.dropout(hidden))


def _modernbert_tags(model: Any, hidden: Tensor) -> Any:
    return model.classifier(model.drop(model.head(hidden)))


PACKED = {
    "bert": Heads(_bert, _tags),
    "distilbert": Heads(_distilbert, _tags),
    "roberta": Heads(_roberta, _tags),
    "xlm-roberta": Heads(_roberta, _tags),
    "camembert": Heads(_roberta, _tags),
    "electra": Heads(_roberta, _tags),
    "modernbert": Heads(_modernbert, _modernbert_tags),
}
