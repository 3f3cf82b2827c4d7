"""Replacing a network's dropout rates."""

from torch import nn


def prepare_dropout(network: nn.Module, rate: float | None) -> None:
    for module in network.modules() if rate is not None else ():
        if isinstance(module, nn.Dropout):
            module.p = rate  # type: ignore[assignment]
        if isinstance(getattr(module, "attention_dropout", None), float):
            module.attention_dropout = rate  # type: ignore[assignment]
