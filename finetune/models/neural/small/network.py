"""A table of vectors, a small body and a linear head."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from finetune.baselines.small_networks import BODIES, Texts
from finetune.baselines.vocabulary import START, UNKNOWN
from finetune.fast.cpu import drop
from finetune.models.device import Hardware
from finetune.models.neural.base_network import BaseNetwork
from finetune.models.neural.batch import Batch
from finetune.tasks.base import Task
from finetune.tokenization.packing import Pack

FIRST_SPREAD = 0.1  # of a word's vector, before training
COSINE_SCALE = 8.0  # so that this one input is learned as fast as the many beside it
HIDING = 1.5  # an entry that occurs once is hidden at this multiple of the dropout rate


class Design(NamedTuple):
    features: tuple[str, ...]  # of a word, whose vector is the sum of theirs
    width: int  # of that vector
    size: int  # of the body's output
    dropout: float


class SmallNetwork(BaseNetwork[Texts]):
    pack_factor = 16
    counts: Tensor  # (entries,) in the training text

    def __init__(self, kind: str, design: Design, entries: int, task: Task[Any], crf: bool, hardware: Hardware) -> None:
        super().__init__(task, crf, hardware)
        self.design, self._pairs = design, bool(getattr(task, "pairs", False))
        self.embeddings = nn.Parameter(torch.randn(entries, design.width) * FIRST_SPREAD / len(design.features) ** 0.5)
        self.body = BODIES[kind](design.width, design.size)
        self.head = nn.Linear(4 * design.size + 1 if self._pairs else design.size, len(task.outputs))
        self.register_buffer("counts", torch.ones(entries), persistent=False)

    def inputs(self, pack: Pack, weight: float = 1.0) -> tuple[Batch, Texts]:
        device = self.hardware.device
        return Batch.of(pack, weight).to(device), Texts.of(pack.ids[:, 0] == START, device)

    def forward(self, batch: Batch, layout: Texts) -> Tensor:
        rate = self.design.dropout if self.training else 0.0
        dropout = partial(drop, rate=rate, fast_paths=self.hardware.fast_paths)
        words = dropout(self._embedded(batch.ids, rate))
        hidden = self.body(words.to(self.hardware.dtype), layout).float()  # (tokens, size)
        if not self.by_token:
            hidden = self.body.pool(hidden, layout)  # (texts, size)
        logits: Tensor = self.head(_compared(hidden[0::2], hidden[1::2], dropout) if self._pairs else dropout(hidden))
        return logits

    def _embedded(self, ids: Tensor, rate: float) -> Tensor:
        """(tokens, features) to (tokens, width). Training hides entries, the rare ones most, as new text will."""
        if rate:
            chances = rate * HIDING * self.counts[ids] ** -0.25
            ids = ids.masked_fill(torch.rand_like(chances) < chances, UNKNOWN)
        return functional.embedding_bag(ids, self.embeddings, mode="sum", padding_idx=UNKNOWN)


def _compared(first: Tensor, second: Tensor, dropout: Callable[[Tensor], Tensor]) -> Tensor:
    """(pairs, 4 * size + 1). The cosine shows shared words from the first update on."""
    both = torch.cat([first, second, (first - second).abs(), first * second], dim=1)
    return torch.cat([dropout(both), COSINE_SCALE * functional.cosine_similarity(first, second)[:, None]], dim=1)
