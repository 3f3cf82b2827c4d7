"""Training only the embeddings that the data uses."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from finetune.encoding.ragged import Ints
from finetune.models.encoder import Network


class SeenRows(nn.Module):
    """An embedding table that trains only the rows that the training data uses.

    Under Adam the others would stay as they are, so the result is the same. But they are most of a small or a
    multilingual encoder, and every update would sweep them.
    """

    seen: Tensor  # (rows,) their ids
    slots: Tensor  # (vocabulary,) each id's row, or -1
    table: Tensor  # (vocabulary, hidden)

    def __init__(self, embedding: nn.Embedding, seen: Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(embedding.weight.detach()[seen])
        slots = torch.full((embedding.num_embeddings,), -1).index_copy(0, seen, torch.arange(len(seen)))
        for name, tensor in {"seen": seen, "slots": slots, "table": embedding.weight.detach()}.items():
            self.register_buffer(name, tensor, persistent=False)

    def forward(self, ids: Tensor) -> Tensor:
        slots = self.slots[ids]
        if self.training:
            return nn.functional.embedding(slots.clamp(min=0), self.weight)  # only padding is unseen, and it is masked
        return torch.where(slots[..., None] < 0, self.table[ids], self.weight[slots])


@contextmanager
def only_seen_rows(network: Network, ids: Ints) -> Iterator[None]:
    """Train through SeenRows, and then write its rows back into the whole table."""
    # Encoders that we do not know may use their table in ways of their own.
    embedding = network.transformer.get_input_embeddings() if network.is_known else None
    if embedding is None or not embedding.weight.requires_grad:
        yield
        return
    rows = SeenRows(embedding, torch.from_numpy(np.flatnonzero(np.bincount(ids))))
    network.transformer.set_input_embeddings(rows)
    yield
    embedding.weight.data = rows.table.index_copy(0, rows.seen, rows.weight.detach())
    network.transformer.set_input_embeddings(embedding)
