"""Windows to scores, on torch."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from finetune.crf.forward_backward import Posterior
from finetune.decoding.chain import Chain, Floats, Integers
from finetune.encoding.ragged import Ints, Ragged, ranges
from finetune.errors import UserError, is_out_of_memory
from finetune.fast.cuda_graphs import Graphs, replay_probe
from finetune.fast.paths import ONE_LAYER
from finetune.fast.triton_crf import decode_on
from finetune.models.neural.base_network import BaseNetwork
from finetune.models.neural.batch import Batch
from finetune.tasks.base import Scores
from finetune.tokenization.alignment import Windows
from finetune.tokenization.packing import Pack, within_budget

PACK_TOKENS = {"cpu": 1024, "cuda": 16384}  # a CPU is fastest while a pack stays in its cache
REPLAYED_TOKENS = 256  # a pack this small is all launches


class TorchBackend:
    def __init__(self, network: BaseNetwork[Any], *, replays: bool = False) -> None:
        self._network, self.hardware = network, network.hardware
        self.budget = PACK_TOKENS.get(self.hardware.device.type, 4096) * network.pack_factor
        self._graphs = Graphs(self.hardware.device) if replays else None
        self._replaying = threading.Lock()

    def __call__(self, windows: Windows) -> Callable[[], Scores]:
        # Windows of one length need no mask, and those of like lengths little padding. The longest come first, so
        # that later packs reuse their memory.
        order = np.argsort(-windows.ids.lengths, kind="stable")
        with self.hardware.in_use(), torch.inference_mode():
            parts = self._within_memory(windows, order)

        def wait() -> Scores:
            logits = np.empty((len(windows.picks.values), self._network.output_count), np.float32)
            if parts:
                logits[ranges(windows.picks.bounds[order], windows.picks.lengths[order])] = torch.cat(parts).numpy(
                    force=True
                )
            if not np.isfinite(logits).all():
                raise UserError(
                    "The model's scores are not finite. Try --precision fp32 or --no-fast-paths, "
                    "or train at a lower learning_rate."
                )
            return Scores(logits, self._network.crf.chain() if self._network.crf else None, self._decode)

        return wait

    def _decode(self, emissions: Floats, lengths: Integers, chain: Chain) -> tuple[Integers, Posterior]:
        with self.hardware.in_use():
            return decode_on(self.hardware.device, self.hardware.fast_paths, emissions, lengths, chain)

    def _within_memory(self, windows: Windows, order: Ints) -> list[Tensor]:
        """The logits of each pack. The budget is halved for as long as memory runs out."""
        lengths = Ragged(windows.ids.lengths[order], np.arange(len(order) + 1))

        def logits() -> list[Tensor]:
            runs = within_budget(lengths, self.budget, self._network.is_packed)
            return [self._logits(Pack.of(windows, order[run])) for run in runs]

        while True:
            try:
                return self.hardware.fast_paths.retrying(logits)
            except Exception as error:
                if not is_out_of_memory(error) or self.budget <= lengths.values[0]:
                    raise
            self.budget //= 2
            self._graphs = None

    def _logits(self, pack: Pack) -> Tensor:
        """(picks, outputs)"""
        device, fast_paths, by_token = self.hardware.device, self.hardware.fast_paths, self._network.by_token
        if self._graphs and len(pack.ids) < REPLAYED_TOKENS:
            with self._replaying:  # a graph has one place for its input, and a server may call from many threads
                probe = partial(replay_probe, self._picked, pack, by_token, device, fast_paths)
                fast_paths.check("cuda_graphs", lambda: [probe()[: len(pack.picks)]], [ONE_LAYER])
                if "cuda_graphs" in fast_paths:
                    return self._graphs.on_pack("logits", self._picked, pack, by_token)[: len(pack.picks)]
        return self._picked(*self._network.inputs(pack))[: len(pack.picks)]

    def _picked(self, batch: Batch, layout: object) -> Tensor:
        logits: Tensor = self._network(batch, layout)
        return logits.index_select(0, batch.picks) if self._network.by_token else logits
