"""What every network shares: perhaps a CRF, and the way from its logits to a loss."""

from abc import ABC, abstractmethod
from typing import Any, Generic, TypeVar

from torch import Tensor, nn
from torch.nn import functional

from finetune.crf.loss import CRF
from finetune.models.device import Hardware
from finetune.models.neural.batch import Batch
from finetune.tasks.base import Task
from finetune.tokenization.packing import IGNORED, Pack

CRF_WEIGHT = 0.25
CRF_SHARPNESS = 2.0  # lets the CRF be sure without pulling against the smoothed labels

Layout = TypeVar("Layout")  # how a network keeps the windows of a pack apart


class BaseNetwork(nn.Module, ABC, Generic[Layout]):
    class_weights: Tensor | None  # (outputs,)
    pack_factor = 1  # how many times an encoder's tokens a pass takes

    def __init__(self, task: Task[Any], crf: bool, hardware: Hardware) -> None:
        super().__init__()
        self.hardware, self.output_count = hardware, len(task.outputs)
        self.by_token, self.problem_type = task.by_token, task.problem_type
        self.crf = CRF(task.allowed) if crf and task.allowed else None
        self.label_smoothing = 0.0
        self.register_buffer("class_weights", None, persistent=False)

    @property
    def is_packed(self) -> bool:
        return True

    def layers(self) -> nn.ModuleList:
        """Of an encoder of a family that we know, from the bottom up."""
        return nn.ModuleList()

    def bf16_parameters(self) -> set[nn.Parameter]:
        return set()

    @abstractmethod
    def inputs(self, pack: Pack, weight: float = 1.0) -> tuple[Batch, Layout]:
        """The arguments of `forward` and `loss`. They may end in filler."""

    @abstractmethod
    def forward(self, batch: Batch, layout: Layout) -> Tensor:
        """fp32 logits: (tokens, outputs) for a tagger, else (windows, outputs)."""

    def loss(self, batch: Batch, layout: Layout) -> Tensor:
        logits = self(batch, layout)
        return batch.weight * (self._token_loss(logits, batch) if self.by_token else self._text_loss(logits, batch))

    def _cross_entropy(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Summed over the rows that have a target. A row weighs what its true class does."""
        losses = functional.cross_entropy(logits, targets, reduction="none", label_smoothing=self.label_smoothing)
        return (losses if self.class_weights is None else losses * self.class_weights[targets.clamp(min=0)]).sum()

    def _token_loss(self, logits: Tensor, batch: Batch) -> Tensor:
        loss = self._cross_entropy(logits, batch.targets)
        if self.crf is None:
            return loss
        # The CRF's loss alone would leave the model useless to a plain argmax, which is what `pipeline` does.
        emissions, tags = logits.index_select(0, batch.picks), batch.targets[batch.picks]
        kernels = "triton_crf" in self.hardware.fast_paths
        chained: Tensor = self.crf(emissions, tags, batch.pick_bounds, CRF_SHARPNESS, kernels)
        return (loss + CRF_WEIGHT * chained) / 2

    def _text_loss(self, logits: Tensor, batch: Batch) -> Tensor:
        pooled = mean_by(batch.owners, logits, len(logits))  # (windows, outputs): the items, then filler
        if self.problem_type == "single_label_classification":
            return self._cross_entropy(pooled, batch.targets)
        targets = batch.targets.float()
        if self.problem_type == "regression":
            losses = (pooled - targets) ** 2
        else:
            losses = functional.binary_cross_entropy_with_logits(
                pooled, targets, reduction="none", pos_weight=self.class_weights
            )
        return losses.where(targets != IGNORED, 0).sum()


def mean_by(groups: Tensor, rows: Tensor, count: int) -> Tensor:
    """(count, columns): the mean of the rows in each group, and zeros for an empty one."""
    sums = rows.new_zeros(count, rows.shape[1]).index_add(0, groups, rows)
    sizes = rows.new_zeros(count).index_add(0, groups, rows.new_ones(len(rows)))
    return sums / sizes.clamp(min=1)[:, None]
