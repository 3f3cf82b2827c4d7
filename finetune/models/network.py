"""What every network shares: batches as tensors, heads on a body, and inference."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from finetune.crf.forward_backward import ForwardBackward
from finetune.crf.loss import CRF
from finetune.crf.viterbi import Floats, Integers, Transitions
from finetune.errors import UserError, is_out_of_memory
from finetune.fast.cuda_graphs import Batch, Graphs, replay_probe
from finetune.fast.paths import ONE_LAYER
from finetune.fast.triton_crf import decode_on
from finetune.models.device import Hardware
from finetune.tasks.base import Scores, Task
from finetune.tokenization.packing import IGNORE_INDEX, Ints, PackedBatch, Ragged, Windows, ranges, within_budget

CRF_WEIGHT = 0.25
CRF_SHARPNESS = 2.0  # lets the CRF be sure without pulling against the smoothed labels
Layout = TypeVar("Layout")  # how a network keeps the windows of a pack apart
PACK_TOKENS = {"cpu": 1024, "cuda": 16384}  # a CPU is fastest while a pack stays in its cache
REPLAYED_TOKENS = 256  # a pack this small is all launches


class Network(nn.Module, ABC, Generic[Layout]):
    class_weights: Tensor | None  # (outputs,)
    is_known = False  # whether it is an encoder of a family that can run packed
    pack_factor = 1  # how many times an encoder's tokens a pass takes

    def __init__(self, task: Task[Any], crf: bool, hardware: Hardware) -> None:
        super().__init__()
        self.hardware, self.output_count = hardware, len(task.outputs)
        self.per_token, self.problem_type = task.per_token, task.problem_type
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
    def inputs(self, pack: PackedBatch, weight: float = 1.0) -> tuple[Batch, Layout]:
        """The arguments of `forward` and `loss`. They may end in filler."""

    @abstractmethod
    def forward(self, batch: Batch, layout: Layout) -> Tensor:
        """fp32 logits: (tokens, outputs) for a tagger, else (windows, outputs)."""

    def loss(self, batch: Batch, layout: Layout) -> Tensor:
        logits = self(batch, layout)
        return batch.weight * (self._token_loss(logits, batch) if self.per_token else self._text_loss(logits, batch))

    def _cross_entropy(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Summed over the rows that have a target. A row weighs what its true class does."""
        losses = functional.cross_entropy(logits, targets, reduction="none", label_smoothing=self.label_smoothing)
        return (losses if self.class_weights is None else losses * self.class_weights[targets.clamp(min=0)]).sum()

    def _token_loss(self, logits: Tensor, batch: Batch) -> Tensor:
        loss = self._cross_entropy(logits, batch.labels)
        if self.crf is None:
            return loss
        # The CRF's loss alone would leave the model useless to a plain argmax, which is what `pipeline` does.
        emissions, tags = logits.index_select(0, batch.first_subwords), batch.labels[batch.first_subwords]
        kernels = "triton_crf" in self.hardware.fast_paths
        chained: Tensor = self.crf(emissions, tags, batch.word_offsets, CRF_SHARPNESS, kernels)
        return (loss + CRF_WEIGHT * chained) / 2

    def _text_loss(self, logits: Tensor, batch: Batch) -> Tensor:
        pooled = mean_by(batch.example_ids, logits, len(logits))  # (windows, outputs): the items, then filler
        if self.problem_type == "single_label_classification":
            return self._cross_entropy(pooled, batch.labels)
        targets = batch.labels.float()
        if self.problem_type == "regression":
            losses = (pooled - targets) ** 2
        else:
            losses = functional.binary_cross_entropy_with_logits(
                pooled, targets, reduction="none", pos_weight=self.class_weights
            )
        return losses.where(targets != IGNORE_INDEX, 0).sum()


def mean_by(groups: Tensor, rows: Tensor, count: int) -> Tensor:
    """(count, columns): the mean of the rows in each group, and zeros for an empty one."""
    sums = rows.new_zeros(count, rows.shape[1]).index_add(0, groups, rows)
    sizes = rows.new_zeros(count).index_add(0, groups, rows.new_ones(len(rows)))
    return sums / sizes.clamp(min=1)[:, None]


class TorchBackend:
    def __init__(self, network: Network[Any], *, replays: bool = False) -> None:
        self._network, self.hardware = network, network.hardware
        self.budget = PACK_TOKENS.get(self.hardware.device.type, 4096) * network.pack_factor
        self._graphs = Graphs(self.hardware.device) if replays else None
        self._replaying = threading.Lock()

    def __call__(self, windows: Windows) -> Callable[[], Scores]:
        # Windows of one length need no mask, and those of like lengths little padding. The longest come first, so
        # that later packs reuse their memory.
        order = np.argsort(-windows.input_ids.lengths, kind="stable")
        with self.hardware.in_use(), torch.inference_mode():
            parts = self._within_memory(windows, order)

        def wait() -> Scores:
            logits = np.empty((len(windows.first_subwords.values), self._network.output_count), np.float32)
            if parts:
                logits[ranges(windows.first_subwords.offsets[order], windows.first_subwords.lengths[order])] = (
                    torch.cat(parts).numpy(force=True)
                )
            if not np.isfinite(logits).all():
                raise UserError(
                    "The model's scores are not finite. Try --precision fp32 or --no-fast-paths, "
                    "or train at a lower learning_rate."
                )
            return Scores(logits, self._network.crf.chain() if self._network.crf else None, self._decode)

        return wait

    def _decode(self, emissions: Floats, lengths: Integers, chain: Transitions) -> tuple[Integers, ForwardBackward]:
        with self.hardware.in_use():
            return decode_on(self.hardware.device, self.hardware.fast_paths, emissions, lengths, chain)

    def _within_memory(self, windows: Windows, order: Ints) -> list[Tensor]:
        """The logits of each pack. The budget is halved for as long as memory runs out."""
        lengths = Ragged(windows.input_ids.lengths[order], np.arange(len(order) + 1))

        def logits() -> list[Tensor]:
            runs = within_budget(lengths, self.budget, self._network.is_packed)
            return [self._logits(PackedBatch.of(windows, order[run])) for run in runs]

        while True:
            try:
                return self.hardware.fast_paths.retrying(logits)
            except Exception as error:
                if not is_out_of_memory(error) or self.budget <= lengths.values[0]:
                    raise
            self.budget //= 2
            self._graphs = None

    def _logits(self, pack: PackedBatch) -> Tensor:
        """(picks, outputs)"""
        device, fast_paths, per_token = self.hardware.device, self.hardware.fast_paths, self._network.per_token
        if self._graphs and len(pack.input_ids) < REPLAYED_TOKENS:
            with self._replaying:  # a graph has one place for its input, and a server may call from many threads
                probe = partial(replay_probe, self._picked, pack, per_token, device, fast_paths)
                fast_paths.check("cuda_graphs", lambda: [probe()[: len(pack.first_subwords)]], [ONE_LAYER])
                if "cuda_graphs" in fast_paths:
                    return self._graphs.on_pack("logits", self._picked, pack, per_token)[: len(pack.first_subwords)]
        return self._picked(*self._network.inputs(pack))[: len(pack.first_subwords)]

    def _picked(self, batch: Batch, layout: object) -> Tensor:
        logits: Tensor = self._network(batch, layout)
        return logits.index_select(0, batch.first_subwords) if self._network.per_token else logits
