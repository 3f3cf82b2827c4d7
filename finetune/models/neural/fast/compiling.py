"""Compiling an encoder's layers, for the updates of a long run."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
from torch import nn

from finetune.fast.paths import FastPaths

COMPILED_FROM = 30_000  # updates: compiling takes about half a minute, and saves about a millisecond on each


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
