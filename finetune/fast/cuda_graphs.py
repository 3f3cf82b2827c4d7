"""CUDA graphs. A short step is bound by launching its kernels, and a graph launches them all at once."""

import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from finetune.fast.packed import VarlenAttention
from finetune.fast.paths import FastPaths
from finetune.tokenization.packing import PackedBatch

_CAPTURING = threading.Lock()  # torch allows one capture at a time in a process
COMPILED_FROM = 30_000  # updates: compiling takes about half a minute, and saves about a millisecond on each


class Batch(NamedTuple):
    """The fields of a Pack, with the same shapes."""

    input_ids: Tensor
    token_type_ids: Tensor
    position_ids: Tensor
    cu_seqlens: Tensor
    first_subwords: Tensor
    word_offsets: Tensor
    example_ids: Tensor
    labels: Tensor
    weight: Tensor  # () what the summed loss is multiplied by

    @classmethod
    def of(cls, pack: PackedBatch, weight: float = 1.0) -> "Batch":
        """On the host. Kernels want their bounds in 32 bits."""
        arrays = {
            name: rows.astype(np.int32) if name in ("cu_seqlens", "word_offsets") else rows
            for name, rows in vars(pack).items()
        }
        return cls(**{name: torch.from_numpy(rows) for name, rows in arrays.items()}, weight=torch.tensor(weight))

    def token_windows(self) -> Tensor:
        """(tokens,) the window of each token."""
        return torch.bucketize(
            torch.arange(len(self.input_ids), device=self.input_ids.device), self.cu_seqlens[1:], right=True
        )

    def to(self, device: torch.device) -> "Batch":
        if device.type == "cuda":  # from pinned memory, the host need not wait for the copy
            return Batch(*(part.pin_memory().to(device, non_blocking=True) for part in self))
        return Batch(*(part.to(device) for part in self))


class Shape(NamedTuple):
    """The sizes that a graph is fixed to, rounded up so that a few graphs cover a run."""

    tokens: int
    windows: int
    longest: int

    @classmethod
    def around(cls, pack: PackedBatch) -> "Shape":
        tokens, windows = _rounded(len(pack.input_ids) + 1, 128), _rounded(len(pack.cu_seqlens), 16)
        longest = max(int((pack.cu_seqlens[1:] - pack.cu_seqlens[:-1]).max()), tokens - len(pack.input_ids), 128)
        return cls(tokens, windows, 1 << (longest - 1).bit_length())


def _rounded(size: int, least_step: int) -> int:
    step = max(least_step, 1 << max(size.bit_length() - 4, 0))  # an eighth at most is filler
    return -(-size // step) * step


class Graphs:
    """Calls a function the first time that its key is seen, records it the second, and replays it from then on.

    The first call is real work and serves as the warm-up, and recording runs nothing. So no weight, optimiser state
    or schedule is touched by anything but the steps of the run.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._warm: set[Hashable] = set()
        self._recorded: dict[Hashable, tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor]] = {}

    @cached_property
    def _stream(self) -> torch.cuda.Stream:
        return torch.cuda.Stream(self._device)

    @cached_property
    def _pool(self) -> Any:
        return torch.cuda.graph_pool_handle()

    def run(self, key: Hashable, function: Callable[..., Tensor], inputs: Sequence[Tensor] = ()) -> Tensor:
        """`inputs` are on the host. All that `function` does must follow from the key and from tensors."""
        if key in self._recorded:
            graph, slots, output = self._recorded[key]
            for slot, value in zip(slots, inputs, strict=True):
                slot.copy_(value.pin_memory(), non_blocking=True)
        else:
            slots = [value.to(self._device) for value in inputs]
            if key not in self._warm:
                output = self._on_own_stream(function, slots)
                self._warm.add(key)
                return output
            graph, output = self._record(function, slots)
            self._recorded[key] = graph, slots, output
        graph.replay()
        return output.clone()  # the graphs share their memory, so the next replay may write over it

    def on_pack(
        self,
        key: Hashable,
        function: Callable[[Batch, VarlenAttention], Tensor],
        pack: PackedBatch,
        per_token: bool,
        weight: float = 1.0,
    ) -> Tensor:
        """Run a function of a batch, on the pack filled up to its shape."""
        shape = Shape.around(pack)
        batch = Batch.of(pack.filled(shape.tokens, shape.windows, per_token), weight)
        return self.run((key, shape), partial(_on_tensors, function, shape), batch)

    def _record(self, function: Callable[..., Tensor], slots: list[Tensor]) -> tuple[torch.cuda.CUDAGraph, Tensor]:
        graph = torch.cuda.CUDAGraph()
        try:
            # Other threads, such as the one that watches collectives, may go on using CUDA meanwhile.
            recording = torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local")
            with _CAPTURING, torch.cuda.stream(torch.cuda.current_stream()), recording:
                return graph, function(*slots)
        except Exception:
            # A failed capture leaves torch's stream set, which is undone above, and its generator unable to draw.
            generator = torch.cuda.default_generators[torch.cuda.current_device()]
            generator.graphsafe_set_state(generator.clone_state())
            raise

    def _on_own_stream(self, function: Callable[..., Tensor], slots: list[Tensor]) -> Tensor:
        """Libraries set up their workspaces for each stream, which they cannot do while it is being recorded."""
        self._stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(self._stream):
                return function(*slots)
        finally:
            self._stream.synchronize()


def _on_tensors(function: Callable[[Batch, VarlenAttention], Tensor], shape: Shape, *parts: Tensor) -> Tensor:
    batch = Batch(*parts)
    return function(batch, VarlenAttention(batch.cu_seqlens, shape.longest))


def replay_probe(
    function: Callable[[Batch, VarlenAttention], Tensor],
    pack: PackedBatch,
    per_token: bool,
    device: torch.device,
    fast_paths: FastPaths,
) -> Tensor:
    """The function's result on another input than the one that was recorded."""
    shape, other = Shape.around(pack), replace(pack, input_ids=np.roll(pack.input_ids, 1))
    if "cuda_graphs" not in fast_paths:  # at the same shape, so that the kernels and their rounding are the same
        return _on_tensors(function, shape, *Batch.of(other.filled(shape.tokens, shape.windows, per_token)).to(device))
    graphs = Graphs(device)
    return [graphs.on_pack("probe", function, given, per_token) for given in (pack, pack, other)][-1]


class CompiledLayers:
    def __init__(self, layers: Iterable[nn.Module], fast_paths: FastPaths) -> None:
        self._layers, self._fast_paths = layers, fast_paths

    @cached_property
    def _forwards(self) -> dict[nn.Module, Any]:
        # With torch's own dropout, a compiled layer draws the plain one's masks, and so can be compared with it.
        options: dict[str, Any] = {"fallback_random": True}
        return {layer: torch.compile(layer.forward, dynamic=True, options=options) for layer in self._layers}

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Outside of this the layers are plain. Scoring dev would compile each again, past torch's limit."""
        forwards = self._forwards if "compile" in self._fast_paths else {}
        for layer, forward in forwards.items():
            vars(layer)["forward"] = forward
        try:
            yield
        finally:
            for layer in forwards:
                del vars(layer)["forward"]
