"""CUDA graphs. A short step is bound by launching its kernels, and a graph launches them all at once."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from finetune.encoding.packs import Pack
from finetune.models.neural.attention import Flash
from finetune.models.neural.batch import Batch


class Shape(NamedTuple):
    """The sizes that a graph is fixed to, rounded up so that a few graphs cover a run."""

    tokens: int
    windows: int
    longest: int

    @classmethod
    def around(cls, pack: Pack) -> "Shape":
        tokens, windows = _rounded(len(pack.ids) + 1, 128), _rounded(len(pack.bounds), 16)
        longest = max(int((pack.bounds[1:] - pack.bounds[:-1]).max()), tokens - len(pack.ids), 128)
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
        self._stream = torch.cuda.Stream(device)
        self._pool = torch.cuda.graph_pool_handle()
        self._warm: set[Hashable] = set()
        self._recorded: dict[Hashable, tuple[torch.cuda.CUDAGraph, list[Tensor], Tensor]] = {}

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
            graph = torch.cuda.CUDAGraph()
            # Other threads, such as the one that watches collectives, may go on using CUDA meanwhile.
            with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
                output = function(*slots)
            self._recorded[key] = graph, slots, output
        graph.replay()
        return output.clone()  # the graphs share their memory, so the next replay may write over it

    def on_pack(
        self, key: Hashable, function: Callable[[Batch, Flash], Tensor], pack: Pack, by_token: bool, weight: float = 1.0
    ) -> Tensor:
        """Run a function of a batch, on the pack filled up to its shape."""
        shape = Shape.around(pack)

        def on_tensors(*parts: Tensor) -> Tensor:
            batch = Batch(*parts)
            return function(batch, Flash(batch.bounds, shape.longest))

        return self.run((key, shape), on_tensors, Batch.of(pack.filled(shape.tokens, shape.windows, by_token), weight))

    def _on_own_stream(self, function: Callable[..., Tensor], slots: list[Tensor]) -> Tensor:
        """Libraries set up their workspaces for each stream, which they cannot do while it is being recorded."""
        self._stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(self._stream):
                return function(*slots)
        finally:
            self._stream.synchronize()
