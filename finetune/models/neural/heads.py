"""Giving a loaded model the head of a new task, keeping what it knows."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from finetune.crf.loss import CRF
from finetune.errors import UserError
from finetune.models.foreign import ACTIVATION_KEYS
from finetune.models.metadata import MARK
from finetune.models.pretrained import Transformer
from finetune.registry import CRF_FILE
from finetune.tasks.base import Task


def last_layer(transformer: Transformer) -> nn.Linear:
    body = set(transformer.base_model.modules())
    linears = [module for module in transformer.modules() if isinstance(module, nn.Linear) and module not in body]
    return linears[-1]


def relabel(transformer: Transformer, task: Task[Any], earlier: Task[Any] | None) -> None:
    """Resize the head for the task. Outputs that the old head's task names too keep their weights."""
    layer, config = last_layer(transformer), transformer.config
    new, old = _matches(task.outputs, earlier.outputs if earlier else ())
    weight = torch.randn(len(task.outputs), layer.in_features) * getattr(config, "initializer_range", 0.02)
    # Before training, only regression has a scale: that of the user's numbers.
    factor, offset = task.affine[0], float(np.max(task.affine[1]) - (np.max(earlier.affine[1]) if earlier else 0))
    weight[new] = layer.weight.detach()[old] / factor
    layer.weight, layer.out_features = nn.Parameter(weight), len(task.outputs)
    if layer.bias is not None:  # plain transformers would drop one that we added
        bias = torch.zeros(len(task.outputs))
        bias[new] = (layer.bias.detach()[old] - offset) / factor
        layer.bias = nn.Parameter(bias)
    config.id2label = dict(enumerate(task.outputs))
    config.label2id = {name: number for number, name in enumerate(task.outputs)}
    config.problem_type = task.problem_type
    setattr(config, MARK, "finetune")
    for key in ACTIVATION_KEYS:  # of the old head
        vars(config).pop(key, None)
    transformer.num_labels = len(task.outputs)


def pass_through(transformer: Transformer, missing: Collection[str]) -> None:
    """Start the hidden layer of a head as the identity, where it is new or a pooler, which was made for another job."""
    for name, module in transformer.named_modules():
        is_hidden_layer = isinstance(module, nn.Linear) and module.in_features == module.out_features
        if (
            is_hidden_layer
            and module is not last_layer(transformer)
            and (f"{name}.weight" in missing or "pooler" in name)
        ):
            nn.init.eye_(module.weight)
            if module.bias is not None:
                nn.init.zeros_(module.bias)


@torch.no_grad()
def fold(layer: nn.Linear, crf: CRF | None, task: Task[Any]) -> Task[Any]:
    """Move the task's scale into the head's weights, so that plain transformers applies it too. Gives the rest."""
    folded, (factor, offset) = task.scaled() if layer.bias is None else task.folded(), task.affine
    layer.weight.mul_(factor)
    if layer.bias is not None:
        layer.bias.mul_(factor).add_(torch.as_tensor(offset - folded.affine[1]).to(layer.bias))
    for scores in crf.parameters() if crf else ():
        scores.mul_(factor)
    return folded


@torch.no_grad()
def load_crf(crf: CRF, folder: Path, outputs: Sequence[str], known: Sequence[str]) -> None:
    """Take the scores between the tags that the saved CRF knows."""
    new, old = _matches(outputs, known)
    try:
        saved = load_file(folder / CRF_FILE)
        crf.start[new], crf.end[new] = saved["start"][old], saved["end"][old]
        crf.transitions[new[:, None], new] = saved["transitions"][old[:, None], old]
    except (OSError, SafetensorError, KeyError, IndexError) as error:
        raise UserError(
            f"The model has a CRF, but {folder / CRF_FILE} is missing or damaged. Copy it again."
        ) from error


def _matches(outputs: Sequence[str], known: Sequence[str]) -> tuple[torch.Tensor, torch.Tensor]:
    """The places, in each list, of the names that are in both."""
    places = {name.casefold(): place for place, name in enumerate(known)} | {
        name: place for place, name in enumerate(known)
    }
    pairs = [(new, places.get(name, places.get(name.casefold()))) for new, name in enumerate(outputs)]
    new, old = torch.tensor([pair for pair in pairs if pair[1] is not None], dtype=torch.int64).view(-1, 2).T
    return new, old
