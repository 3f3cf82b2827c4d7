"""What every network shares: heads on a body, their summed loss, and inference within the device's memory."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from finetune.crf.forward_backward import Decoder, decode
from finetune.crf.loss import CRF
from finetune.errors import Diverged, is_out_of_memory
from finetune.fast.cuda_graphs import CudaRunner
from finetune.fast.triton_crf import decode_on
from finetune.models.device import Hardware
from finetune.models.heads import CRFHead, Head
from finetune.tasks.base import Scores
from finetune.tokenization.packing import Batch, Ints, PackedBatch, Ragged, Windows, ranges, within_budget

BATCH_TOKENS = {"cpu": 1024, "cuda": 16384}  # a CPU is fastest while a batch stays in its cache


class BodyOutput(NamedTuple):
    """Each is there only if a head needs it."""

    hidden_states: Tensor | None  # (tokens, hidden)
    logits: Tensor | None  # of the stock head


class Network(nn.Module, ABC):
    can_pack = False  # whether it is an encoder of a family whose packed output is tested
    has_own_attention = True  # which rules out flash attention, and what builds on that
    batch_factor = 1  # how many times an encoder's tokens a pass takes

    def __init__(self, heads: Iterable[Head], hardware: Hardware) -> None:
        super().__init__()
        self.hardware, self.heads = hardware, list(heads)
        self.head_modules = nn.ModuleList(self.heads)

    @abstractmethod
    def encode(self, batch: Batch) -> BodyOutput: ...

    def forward(self, batch: Batch) -> list[Tensor]:
        """Each head's logits, in fp32."""
        hidden_states, logits = self.encode(batch)
        return [logits if head.spec.is_stock else head(hidden_states, batch) for head in self.heads]  # type: ignore[misc]

    def loss(self, batch: Batch) -> Tensor:
        outputs = zip(self.heads, self(batch), batch.labels, strict=True)
        losses = [head.loss(logits, labels, batch) for head, logits, labels in outputs]
        return (batch.loss_weights * torch.stack(losses)).sum()

    def collate(self, packed: PackedBatch) -> Batch:
        """On the device. It may end in filler."""
        return packed.to_tensors().to(self.hardware.device)

    @property
    def crf(self) -> CRF | None:
        return self.heads[0].crf if isinstance(self.heads[0], CRFHead) else None

    @property
    def is_packed(self) -> bool:
        return True

    def layers(self) -> nn.ModuleList:
        """Of an encoder that can be packed, from the bottom up."""
        return nn.ModuleList()

    def bf16_parameters(self) -> set[nn.Parameter]:
        return set()


class TorchBackend:
    """Windows to scores. With `replays`, small batches may run as CUDA graphs."""

    def __init__(self, network: Network, *, replays: bool = False) -> None:
        self._network, self.hardware = network, network.hardware
        self.budget = BATCH_TOKENS.get(self.hardware.device.type, 4096) * network.batch_factor
        fast_paths = self.hardware.fast_paths
        self._cuda = CudaRunner(network) if replays and fast_paths.may_use("cuda_graphs") else None
        self._decode: Decoder = partial(decode_on, self.hardware) if fast_paths.may_use("triton_viterbi") else decode

    def __call__(self, windows: Windows) -> Callable[[], Scores]:
        # Windows of one length need no mask, and those of like lengths little padding. The longest come first, so
        # that later batches reuse their memory.
        order = np.argsort(-windows.input_ids.lengths, kind="stable")
        with self.hardware.in_use(), torch.inference_mode():
            outputs = self._run_within_memory(windows, order)

        def wait() -> Scores:
            word_order = ranges(windows.first_subwords.offsets[order], windows.first_subwords.lengths[order])
            logits, *extra_logits = (
                _unsorted([output[number] for output in outputs], word_order if head.per_token else order, head)
                for number, head in enumerate(self._network.heads)
            )
            crf = self._network.crf
            return Scores(logits, crf.chain() if crf else None, self._decode, extra_logits)

        return wait

    def _run_within_memory(self, windows: Windows, order: Ints) -> list[list[Tensor]]:
        """Each batch's logits. The budget is halved for as long as memory runs out."""
        lengths = Ragged(windows.input_ids.lengths[order], np.arange(len(order) + 1))

        def run() -> list[list[Tensor]]:
            batches = within_budget(lengths, self.budget, self._network.is_packed)
            return [self._run(PackedBatch.of(windows, order[indices])) for indices in batches]

        while True:
            try:
                return self.hardware.fast_paths.retrying(run)
            except Exception as error:
                if not is_out_of_memory(error) or self.budget <= lengths.values[0]:
                    raise
            self.budget //= 2
            self._cuda = None

    def _run(self, packed: PackedBatch) -> list[Tensor]:
        """For each head, a row for each first subword or for each window."""
        rows = [len(packed.first_subwords if head.per_token else packed.example_ids) for head in self._network.heads]
        if self._cuda:
            outputs = self._cuda.predict(self._logits, packed, rows)
        else:
            outputs = self._logits(self._network.collate(packed))
        return [logits[:count] for logits, count in zip(outputs, rows, strict=True)]

    def _logits(self, batch: Batch) -> list[Tensor]:
        outputs = zip(self._network.heads, self._network(batch), strict=True)
        return [logits.index_select(0, batch.first_subwords) if head.per_token else logits for head, logits in outputs]


def _unsorted(parts: list[Tensor], order: Ints, head: Head) -> NDArray[np.float32]:
    logits = np.empty((len(order), head.spec.num_labels), np.float32)
    if parts:
        logits[order] = torch.cat(parts).numpy(force=True)
    if not np.isfinite(logits).all():
        raise Diverged(
            "The model's scores are not finite. Try --precision fp32 or --no-fast-paths, "
            "or train at a lower learning_rate."
        )
    return logits
