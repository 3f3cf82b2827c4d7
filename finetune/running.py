"""The settings of every command that runs a saved model."""

from dataclasses import dataclass

from finetune.recipe import Inference


@dataclass(frozen=True, kw_only=True)
class Running(Inference):
    pass
