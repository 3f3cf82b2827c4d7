"""CUDA graphs and compiled layers. A short step is bound by kernel launches, which a graph makes all at once."""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from finetune.crf.loss import CRF
from finetune.fast.checks import HALF, network_probe
from finetune.fast.fast_paths import EXACT, ONE_LAYER
from finetune.tokenization.packing import Batch, PackedBatch

if TYPE_CHECKING:
    from finetune.models.network import Network

COMPILED_FROM = 30_000  # updates: compiling takes about half a minute, and saves about a millisecond on each
REPLAYED_TOKENS = 256  # a prediction this small is all launches
_CAPTURING = threading.Lock()  # torch allows one capture at a time in a process

OnBatch = Callable[[Batch], list[Tensor]]
Update = Callable[[], Tensor]


class CudaRunner:
    """Runs functions of a batch as graphs and on compiled layers, as far as those paths are on."""

    def __init__(self, network: Network) -> None:
        self._network, self._device, self._fast_paths = network, network.hardware.device, network.hardware.fast_paths
        self._graphs, self._replaying = Graphs(self._device), threading.Lock()

    def run(self, key: Hashable, function: OnBatch, packed: PackedBatch) -> list[Tensor]:
        with self._compiled():
            if self._replays_updates:
                return self._graphs.run_batch(key, function, packed)
            return function(self._network.collate(packed))

    def update(self, update: Update) -> Tensor:
        def run() -> Tensor:
            return self._graphs.run_update(update) if self._replays_updates else update()

        return self._fast_paths.retrying(run, ["cuda_graphs"])

    def predict(self, function: OnBatch, packed: PackedBatch, rows: list[int]) -> list[Tensor]:
        """`rows` says how much of each result is not filler."""

        def probe() -> list[Tensor]:
            return [result[:count] for result, count in zip(self._replay_probe(function, packed), rows, strict=True)]

        if len(packed.input_ids) < REPLAYED_TOKENS:
            with self._replaying:  # a graph has one place for its input, and a server may call from many threads
                self._fast_paths.check("cuda_graphs", probe, [ONE_LAYER] * len(rows))
                if "cuda_graphs" in self._fast_paths:
                    return self._graphs.run_batch("logits", function, packed)
        return function(self._network.collate(packed))

    def give_up_graphs(self) -> bool:
        """Whether there were any. A new shape runs beside all the memory that they hold."""
        had_graphs = self._replays_updates
        if had_graphs:
            self._fast_paths.turn_off("cuda_graphs", "memory ran out")
            self._graphs = Graphs(self._device)
            torch.cuda.empty_cache()
        return had_graphs

    def check_training(
        self, backward: OnBatch, packed: PackedBatch, optimizer_probe: Callable[..., Tensor], steps: int
    ) -> None:
        def replayed() -> list[Tensor]:
            run = Graphs(self._device).run_update if "cuda_graphs" in self._fast_paths else None
            return [*self._replay_probe(backward, packed), optimizer_probe(self._device, fused=True, run=run)]

        def compiled() -> list[Tensor]:
            with self._compiled():
                return network_probe(self._network, packed)

        if self._is_capturable:
            self._network.eval()
            self._fast_paths.check("cuda_graphs", replayed, [ONE_LAYER, ONE_LAYER, EXACT])
        self._network.train()
        if steps >= COMPILED_FROM:
            self._fast_paths.check("compile", compiled, HALF)

    @property
    def _is_capturable(self) -> bool:
        has_crf = any(isinstance(module, CRF) for module in self._network.head_modules.modules())
        return "fused_adamw" in self._fast_paths and (not has_crf or "triton_crf" in self._fast_paths)

    @property
    def _replays_updates(self) -> bool:
        return "cuda_graphs" in self._fast_paths and self._is_capturable

    def _replay_probe(self, function: OnBatch, packed: PackedBatch) -> list[Tensor]:
        """The function's results on another input than the one that was recorded."""
        other = replace(packed, input_ids=np.roll(packed.input_ids, 1))
        if "cuda_graphs" not in self._fast_paths:  # at the same shape, so that the kernels and their rounding match
            return function(fixed_shape(other).to_tensors().to(self._device))
        graphs = Graphs(self._device)
        for _ in ("warm up", "record"):
            graphs.run_batch("probe", function, packed)
        return graphs.run_batch("probe", function, other)

    @cached_property
    def _compiled_forwards(self) -> dict[nn.Module, Any]:
        # With torch's own dropout, a compiled layer draws the plain one's masks, and so can be compared with it.
        options: dict[str, Any] = {"fallback_random": True}
        return {layer: torch.compile(layer.forward, dynamic=True, options=options) for layer in self._network.layers()}

    @contextmanager
    def _compiled(self) -> Iterator[None]:
        """Outside of this the layers are plain. Scoring dev would compile each again, past torch's limit."""
        forwards = self._compiled_forwards if "compile" in self._fast_paths else {}
        for layer, forward in forwards.items():
            vars(layer)["forward"] = forward
        try:
            yield
        finally:
            for layer in forwards:
                del vars(layer)["forward"]


def fixed_shape(packed: PackedBatch) -> PackedBatch:
    """With its sizes rounded up, so that a few graphs cover a run."""
    filled = packed.filled(_rounded(len(packed.input_ids) + 1, 128), _rounded(len(packed.cu_seqlens), 16))
    return replace(filled, max_length=1 << (max(filled.max_length, 128) - 1).bit_length())


def _rounded(size: int, min_step: int) -> int:
    step = max(min_step, 1 << max(size.bit_length() - 4, 0))  # an eighth at most is filler
    return -(-size // step) * step


class Graphs:
    """Calls a function the first time that its key is seen, records it the second, and replays it from then on.

    The first call is real work and serves as the warm-up, and recording runs nothing. So no weight, optimizer state
    or schedule is touched by anything but the steps of the run.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._warm: set[Hashable] = set()
        self._recorded: dict[Hashable, tuple[torch.cuda.CUDAGraph, list[Tensor], list[Tensor]]] = {}

    @cached_property
    def _stream(self) -> torch.cuda.Stream:
        return torch.cuda.Stream(self._device)

    @cached_property
    def _pool(self) -> Any:
        return torch.cuda.graph_pool_handle()

    def run_batch(self, key: Hashable, function: OnBatch, packed: PackedBatch) -> list[Tensor]:
        """All that `function` does must follow from the key, the batch's shape and tensors."""
        packed = fixed_shape(packed)
        key = key, len(packed.input_ids), len(packed.example_ids), packed.max_length
        if key not in self._recorded:
            batch = packed.to_tensors().to(self._device)
            return self._run(key, partial(function, batch), batch.tensors())
        for slot, values in zip(self._recorded[key][1], packed.to_tensors().tensors(), strict=True):
            slot.copy_(values.pin_memory(), non_blocking=True)
        return self._replay(key)

    def run_update(self, update: Update) -> Tensor:
        [loss] = self._replay("update") if "update" in self._recorded else self._run("update", lambda: [update()], [])
        return loss

    def _run(self, key: Hashable, function: Callable[[], list[Tensor]], inputs: list[Tensor]) -> list[Tensor]:
        if key not in self._warm:
            outputs = self._on_own_stream(function)
            self._warm.add(key)
            return outputs
        graph, outputs = self._record(function)
        self._recorded[key] = graph, inputs, outputs
        return self._replay(key)

    def _replay(self, key: Hashable) -> list[Tensor]:
        graph, _, outputs = self._recorded[key]
        graph.replay()
        return [output.clone() for output in outputs]  # graphs share their memory, so the next may write over these

    def _record(self, function: Callable[[], list[Tensor]]) -> tuple[torch.cuda.CUDAGraph, list[Tensor]]:
        graph = torch.cuda.CUDAGraph()
        try:
            # Other threads, such as the one that watches collectives, may go on using CUDA meanwhile.
            recording = torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local")
            with _CAPTURING, torch.cuda.stream(torch.cuda.current_stream()), recording:
                return graph, function()
        except Exception:
            # A failed capture leaves torch's stream set, which is undone above, and its generator unable to draw.
            generator = torch.cuda.default_generators[torch.cuda.current_device()]
            generator.graphsafe_set_state(generator.clone_state())
            raise

    def _on_own_stream(self, function: Callable[[], list[Tensor]]) -> list[Tensor]:
        """Libraries set up their workspaces for each stream, which they cannot do while it is being recorded."""
        self._stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(self._stream):
                return function()
        finally:
            self._stream.synchronize()
