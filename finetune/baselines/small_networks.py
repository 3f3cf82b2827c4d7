"""What a small network does with its words' vectors. Texts lie end to end, and each sees only itself."""

import warnings
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from finetune.encoding.ragged import Ints, ranges
from finetune.models.neural.base_network import mean_by
from finetune.tokenization.packing import first_fit

_SPANS = 3, 5  # the words that a filter reads, for each half of the filters
_SHUT = -1e4  # the input at which a gate is exactly 0
# oneDNN compiles a kernel for each new shape, so sizes are rounded up to these.
_TOKEN_STEP, _ROW_STEP = 64, 8


class Texts(NamedTuple):
    """The texts of a pack; a pair is two. The first token of each is START."""

    lengths: Ints  # (texts,) on the host
    starts: Tensor  # (texts,)
    owners: Tensor  # (tokens,) the text of each token

    @classmethod
    def of(cls, is_start: NDArray[np.bool_], device: torch.device) -> "Texts":
        starts = np.flatnonzero(is_start)
        owners = torch.from_numpy(is_start.cumsum() - 1).to(device)
        return cls(np.diff(starts, append=len(is_start)), torch.from_numpy(starts).to(device), owners)


class Body(nn.Module):
    """`forward` takes (tokens, width) to (tokens, size), and computes in the type of its input."""

    def __init__(self, width: int, size: int) -> None:
        super().__init__()

    def pool(self, hidden: Tensor, texts: Texts) -> Tensor:
        """(texts, size): each unit's maximum. Gathering it by its place makes the gradient three times as fast."""
        tokens = torch.arange(len(hidden), device=hidden.device)
        *_, places = torch.embedding_bag(hidden.detach(), tokens, texts.starts, mode=2)
        return hidden.gather(0, places)


class Average(Body):
    def forward(self, words: Tensor, texts: Texts) -> Tensor:
        return words

    def pool(self, hidden: Tensor, texts: Texts) -> Tensor:
        return mean_by(texts.owners, hidden, len(texts.starts))


class Filters(Body):
    def __init__(self, width: int, size: int) -> None:
        super().__init__(width, size)
        self.filters = nn.ModuleList(nn.Linear(span * width, size // 2) for span in _SPANS)

    def forward(self, words: Tensor, texts: Texts) -> Tensor:
        spare = _TOKEN_STEP + -len(words) % _TOKEN_STEP  # so that rolling never brings a text's end to its start
        padded, owners = functional.pad(words, (0, 0, 0, spare)), functional.pad(texts.owners, (0, spare), value=-1)
        near = [padded.roll(shift, 0) * (owners.roll(shift) == owners)[:, None] for shift in (1, -1, 2, -2)]
        context = torch.cat([padded, *near], dim=1)  # (tokens, 5 * width), the nearest words first
        with torch.autocast(words.device.type, words.dtype, enabled=words.dtype != torch.float32):
            found = [layer(context[:, : n * words.shape[1]]) for n, layer in zip(_SPANS, self.filters, strict=True)]
        return torch.cat(found, dim=1)[: len(words)].relu()


class BiLSTM(Body):
    """A fused LSTM takes rows of one length. So texts share rows, and START wipes the state between them."""

    def __init__(self, width: int, size: int) -> None:
        super().__init__(width, size)
        self.lstm = nn.LSTM(width, size // 2, bidirectional=True)

    def forward(self, words: Tensor, texts: Texts) -> Tensor:
        steps = -(-int(texts.lengths.max()) // _ROW_STEP) * _ROW_STEP
        row, step = np.divmod(ranges(first_fit(texts.lengths, steps), texts.lengths), steps)
        rows = int(row.max()) + 1
        slots = torch.from_numpy(step * rows + row).to(words.device)  # (tokens,)
        wipes = words.new_zeros(len(words), 1).index_fill(0, texts.starts, 1)
        blank = functional.pad(words.new_zeros(steps * rows, words.shape[1]), (0, 1), value=1)
        inputs = blank.index_copy(0, slots, torch.cat([words, wipes], dim=1)).view(steps, rows, -1)
        return self._run(inputs).flatten(0, 1).index_select(0, slots)

    def _run(self, inputs: Tensor) -> Tensor:
        """(steps, rows, width + 1) to (steps, rows, size). The last input shuts every gate, by a fixed weight."""
        weights = [
            (functional.pad(weight, (0, 1), value=_SHUT) if "weight_ih" in name else weight).to(inputs.dtype)
            for name, weight in self.lstm.named_parameters()
        ]
        state = inputs.new_zeros(2, inputs.shape[1], self.lstm.hidden_size)
        # cuDNN copies the weights into one block, and warns of it.
        with warnings.catch_warnings(action="ignore") if inputs.is_cuda else nullcontext():
            return torch.lstm(inputs, (state, state), weights, True, 1, 0.0, torch.is_grad_enabled(), True, False)[0]


BODIES: dict[str, type[Body]] = {"fasttext": Average, "cnn": Filters, "bilstm": BiLSTM}
