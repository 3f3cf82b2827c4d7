"""Windows to scores, on torch."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from finetune.encoding.packs import Pack, within_budget
from finetune.encoding.ragged import ranges
from finetune.encoding.windows import Windows
from finetune.errors import UserError
from finetune.models.neural.base_network import BaseNetwork
from finetune.models.neural.batch import Batch
from finetune.models.neural.crf import decoder_for
from finetune.models.neural.graphs import Graphs
from finetune.tasks.task import Scores

PACK_TOKENS = {"cpu": 1024, "cuda": 16384}  # a CPU is fastest while a pack stays in its cache
REPLAYED_TOKENS = 256  # a pack this small is all launches


class TorchBackend:
    def __init__(self, network: BaseNetwork[Any], *, replays: bool = False) -> None:
        self._network, self._decode = network, decoder_for(network.hardware.device)
        self._replaying = threading.Lock()
        self._graphs = (
            Graphs(network.hardware.device) if replays and network.has_flash and network.has_bf16_body else None
        )

    @torch.inference_mode()
    def __call__(self, windows: Windows) -> Callable[[], Scores]:
        # Windows of one length need no mask, and those of like lengths little padding. The longest come first, so
        # that later packs reuse their memory.
        order = np.argsort(-windows.ids.lengths, kind="stable")
        budget = PACK_TOKENS.get(self._network.hardware.device.type, 4096) * self._network.pack_factor
        runs = within_budget(windows.ids.lengths[order], budget)
        parts = [self._logits(Pack.of(windows, order[run])) for run in runs]

        def wait() -> Scores:
            logits = np.empty((len(windows.picks.values), self._network.output_count), np.float32)
            if parts:
                logits[ranges(windows.picks.bounds[order], windows.picks.lengths[order])] = torch.cat(parts).numpy(
                    force=True
                )
            if not np.isfinite(logits).all():
                raise UserError(
                    "The model's scores are not finite. Try precision fp32, or train at a lower learning_rate."
                )
            return Scores(logits, self._network.crf.chain() if self._network.crf else None, self._decode)

        return wait

    def _logits(self, pack: Pack) -> Tensor:
        """(picks, outputs)"""
        if self._graphs and len(pack.ids) < REPLAYED_TOKENS:
            with self._replaying:  # a graph has one place for its input, and a server may call from many threads
                return self._graphs.on_pack("logits", self._picked, pack, self._network.by_token)[: len(pack.picks)]
        return self._picked(*self._network.inputs(pack))[: len(pack.picks)]

    def _picked(self, batch: Batch, layout: object) -> Tensor:
        logits: Tensor = self._network(batch, layout)
        return logits.index_select(0, batch.picks) if self._network.by_token else logits
