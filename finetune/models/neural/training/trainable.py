"""Which parameters are trained, and how fast."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from torch import nn

from finetune.errors import UserError
from finetune.models.encoder import Network
from finetune.models.pretrained import Transformer, in_body, layers_of

HEAD_FACTOR = 10  # a new head starts from nothing
CRF_RATE = 5e-3  # transitions hardly move at an encoder's rate


class Treatment(NamedTuple):
    """Parameters that are treated alike lie side by side in memory, the fp32 ones last."""

    is_fp32: bool
    rate: float
    decay: float


def treatments(
    network: Network, rate: float, decay: float, lowest_rate: float = 1.0
) -> dict[Treatment, list[nn.Parameter]]:
    groups: dict[Treatment, list[nn.Parameter]] = {}
    in_bf16, layers = network.bf16_parameters(), layers_of(network.transformer)
    # Lower layers hold what is general, and are best changed least.
    depths = {p: 1 - (number + 1) / len(layers) for number, layer in enumerate(layers) for p in layer.parameters()}
    # Checkpoints hold the CRF last.
    for name, parameter in sorted(network.named_parameters(), key=lambda named: named[0].startswith("crf.")):
        if not parameter.requires_grad:
            continue
        if name.startswith("crf."):
            treatment = Treatment(True, CRF_RATE if rate else 0.0, 0.0)
        else:
            is_encoder = in_body(network.transformer, name.removeprefix("transformer."))
            decays = parameter.ndim > 1 and "embed" not in name
            factor = lowest_rate ** depths.get(parameter, "embed" in name) if is_encoder else HEAD_FACTOR
            treatment = Treatment(parameter not in in_bf16, rate * factor, decay * decays)
        groups.setdefault(treatment, []).append(parameter)
    return dict(sorted(groups.items(), key=lambda group: group[0]))


def small_treatments(network: nn.Module, rate: float, decay: float) -> dict[Treatment, list[nn.Parameter]]:
    """Every part starts from nothing, so all learn at one rate."""
    groups: dict[Treatment, list[nn.Parameter]] = {}
    for name, parameter in network.named_parameters():
        decays = "weight" in name
        groups.setdefault(Treatment(True, rate, decay * decays), []).append(parameter)
    return groups


def freeze(transformer: Transformer, count: int) -> None:
    """Freeze the embeddings and that many lower layers."""
    if not count:
        return
    layers = layers_of(transformer)
    if count > len(layers):
        raise UserError(f"frozen_layers is {count}, but this encoder has {len(layers)} layers that can be frozen.")
    layers[:count].requires_grad_(False)
    for name, parameter in transformer.named_parameters():
        if in_body(transformer, name) and "embed" in name:
            parameter.requires_grad_(False)


@contextmanager
def frozen_in_bf16(network: Network) -> Iterator[None]:
    """Frozen weights have no master copy, so their fp32 values are kept aside while training computes in bf16."""
    kept = {parameter: parameter.data for parameter in network.bf16_parameters() if not parameter.requires_grad}
    for parameter, values in kept.items():
        parameter.data = values.bfloat16()
    yield
    for parameter, values in kept.items():
        parameter.data = values.to(parameter.device)
