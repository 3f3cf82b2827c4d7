"""Encoded text as batches whose sequences lie end to end, with no padding."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    import torch
    from torch import Tensor

Ints = NDArray[np.int64]
Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]
Booleans = NDArray[np.bool_]
IGNORE_INDEX = -100  # a label that is unknown, and adds nothing to the loss


def offsets_of(lengths: ArrayLike) -> Ints:
    """[2, 3] gives [0, 2, 5]."""
    return np.concatenate(([0], np.cumsum(lengths, dtype=np.int64)))


def ranges(starts: NDArray[np.integer[Any]], lengths: NDArray[np.integer[Any]]) -> Ints:
    """Every range(start, start + length), one after another."""
    indices: Ints = np.arange(lengths.sum()) + (starts - lengths.cumsum() + lengths).repeat(lengths)
    return indices


class Ragged(NamedTuple):
    values: Ints  # (total, ...)
    offsets: Ints  # (rows + 1,)

    @classmethod
    def of(cls, rows: Sequence[Sequence[int]]) -> Ragged:
        return cls(np.fromiter(chain.from_iterable(rows), np.int64), offsets_of(list(map(len, rows))))

    @classmethod
    def repeated(cls, row: Sequence[int], times: int) -> Ragged:
        return cls(np.tile(np.array(row, np.int64), times), np.arange(times + 1) * len(row))

    @classmethod
    def side_by_side(cls, parts: Sequence[Ragged]) -> Ragged:
        """Row i of the result is row i of every part, in turn."""
        offsets = np.sum([part.offsets for part in parts], axis=0)
        columns = max(part.values.shape[1:] for part in parts)  # a part that has none fills them all
        values, starts = np.empty((offsets[-1], *columns), np.int64), offsets[:-1]
        for part in parts:
            values.T[..., ranges(starts, part.lengths)] = part.values.T
            starts = starts + part.lengths
        return cls(values, offsets)

    @property
    def lengths(self) -> Ints:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def sums(self) -> Ints:
        return np.diff(offsets_of(self.values)[self.offsets])

    def slices(self, starts: Ints, lengths: Ints) -> Ragged:
        """New rows, cut from anywhere in the values."""
        return Ragged(self.values[ranges(starts, lengths)], offsets_of(lengths))

    def take(self, rows: Ints) -> Ragged:
        return self.slices(self.offsets[rows], self.offsets[rows + 1] - self.offsets[rows])


@dataclass(frozen=True)
class Windows:
    """Encoder inputs."""

    input_ids: Ragged  # (windows, subwords)
    first_subwords: Ragged  # (windows, words) the position of each word; for whole texts, one 0 for each window
    counts: Ints  # (texts,) how many windows each text has
    second_segment_start: Ints  # (windows,) where token type 1 starts; the window's length if nowhere


class Labels(NamedTuple):
    """One head's targets: class ids, or a row of probabilities or numbers for each. IGNORE_INDEX is unknown."""

    values: NDArray[Any]  # (subwords, ...) if `per_token`, and else (items, ...)
    per_token: bool


@dataclass(frozen=True)
class PackedBatch:
    input_ids: Ints  # (tokens,), or (tokens, features) from a Vocabulary
    token_type_ids: Ints  # (tokens,)
    position_ids: Ints  # (tokens,) from 0 in each window
    cu_seqlens: Ints  # (windows + 1,) where each window's tokens start
    first_subwords: Ints  # (words,) the tokens whose output is read
    word_offsets: Ints  # (windows + 1,) where each window's words start
    example_ids: Ints  # (windows,) the item whose loss each window is pooled into
    max_length: int  # no window is longer
    labels: tuple[Labels, ...] = ()  # for each head. Those of items are followed by filler, up to the windows
    loss_weights: ArrayLike = 1.0  # (heads,) what each summed loss is multiplied by

    @classmethod
    def of(cls, windows: Windows, rows: Ints) -> PackedBatch:
        """A batch with no labels."""
        input_ids, words = windows.input_ids.take(rows), windows.first_subwords.take(rows)
        position_ids = ranges(np.zeros_like(rows), input_ids.lengths)
        is_second = position_ids >= np.repeat(windows.second_segment_start[rows], input_ids.lengths)
        return cls(
            input_ids=input_ids.values.astype(np.int64, copy=False),
            token_type_ids=is_second.astype(np.int64),
            position_ids=position_ids,
            cu_seqlens=input_ids.offsets,
            first_subwords=words.values + np.repeat(input_ids.offsets[:-1], words.lengths),
            word_offsets=words.offsets,
            example_ids=np.arange(len(rows)),
            max_length=int(input_ids.lengths.max()),
        )

    def filled(self, tokens: int, windows: int) -> PackedBatch:
        """The same batch at a fixed size. Spare tokens form one more window, and any further windows are empty."""
        labels = [Labels(_pad(values, tokens if each else windows, IGNORE_INDEX), each) for values, each in self.labels]
        return replace(
            self,
            input_ids=_pad(self.input_ids, tokens, self.input_ids[0]),  # a special token, which training has seen
            token_type_ids=_pad(self.token_type_ids, tokens, 0),
            position_ids=_pad(self.position_ids, tokens, 0),
            cu_seqlens=_pad(self.cu_seqlens, windows + 1, tokens),
            first_subwords=_pad(self.first_subwords, tokens, tokens - 1),
            word_offsets=_pad(self.word_offsets, windows + 1, self.word_offsets[-1]),
            example_ids=_pad(self.example_ids, windows, windows - 1),
            max_length=max(self.max_length, tokens - len(self.input_ids)),
            labels=tuple(labels),
        )

    def to_tensors(self) -> Batch:
        """On the host. Kernels want their offsets in 32 bits."""
        import torch

        return Batch(
            self,
            torch.from_numpy(self.input_ids),
            torch.from_numpy(self.token_type_ids),
            torch.from_numpy(self.position_ids),
            torch.from_numpy(self.cu_seqlens.astype(np.int32)),
            torch.from_numpy(self.first_subwords),
            torch.from_numpy(self.word_offsets.astype(np.int32)),
            torch.from_numpy(self.example_ids),
            torch.tensor(self.loss_weights, dtype=torch.float32),
            tuple(torch.from_numpy(labels.values) for labels in self.labels),
        )


def _pad(rows: NDArray[Any], length: int, value: Any) -> NDArray[Any]:
    return np.concatenate((rows, np.full((length - len(rows), *rows.shape[1:]), value, rows.dtype)))


class Batch(NamedTuple):
    """A PackedBatch as tensors, with the same shapes."""

    packed: PackedBatch  # on the host. A head never reads it, since a replayed graph would keep its first values
    input_ids: Tensor
    token_type_ids: Tensor
    position_ids: Tensor
    cu_seqlens: Tensor
    first_subwords: Tensor
    word_offsets: Tensor
    example_ids: Tensor
    loss_weights: Tensor
    labels: tuple[Tensor, ...]

    def tensors(self) -> list[Tensor]:
        return [*self[1:-1], *self.labels]

    def to(self, device: torch.device) -> Batch:
        def move(tensor: Tensor) -> Tensor:
            # From pinned memory, the host need not wait for the copy.
            return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)

        return Batch._make([self.packed, *map(move, self[1:-1]), tuple(map(move, self.labels))])

    def first_tokens(self, hidden_states: Tensor) -> Tensor:
        """(tokens, hidden) to (windows, hidden). An empty window, which is filler, gets the last token."""
        return hidden_states.index_select(0, self.cu_seqlens[:-1].clamp(max=len(hidden_states) - 1))

    def mean_tokens(self, hidden_states: Tensor) -> Tensor:
        """(tokens, hidden) to (windows, hidden)"""
        import torch

        tokens = torch.arange(len(hidden_states), device=hidden_states.device)
        return mean_by(torch.bucketize(tokens, self.cu_seqlens[1:], right=True), hidden_states, len(self.example_ids))


def mean_by(groups: Tensor, rows: Tensor, count: int) -> Tensor:
    """(count, columns): the mean of the rows in each group, and zeros for an empty one."""
    sums = rows.new_zeros(count, rows.shape[1]).index_add(0, groups, rows)
    sizes = rows.new_zeros(count).index_add(0, groups, rows.new_ones(len(rows)))
    return sums / sizes.clamp(min=1)[:, None]


@dataclass(frozen=True)
class EncodedDataset:
    """Windows with their labels, in memory. It is a TrainDataset."""

    windows: Windows
    items: Ints  # (items + 1,) where each item's windows start
    labels: tuple[Labels, ...]  # for each head
    in_crf: Booleans | None = None  # (words in windows,) those that a CRF learns from; None for all

    @property
    def lengths(self) -> Ragged:
        return Ragged(self.windows.input_ids.lengths, self.items)

    @property
    def loss_terms(self) -> Ints:
        words = np.diff(self.windows.first_subwords.offsets[self.items])
        return np.stack([words if labels.per_token else np.ones_like(words) for labels in self.labels], axis=1)

    @property
    def token_ids(self) -> Ints:
        return self.windows.input_ids.values

    def batch(self, indices: Ints, step: int = 0) -> PackedBatch:
        counts = self.items[indices + 1] - self.items[indices]
        rows = ranges(self.items[indices], counts)
        packed = PackedBatch.of(self.windows, rows)
        tokens = ranges(self.windows.input_ids.offsets[rows], np.diff(packed.cu_seqlens))
        labels = [
            Labels(values[tokens] if per_token else _pad(values[indices], len(rows), IGNORE_INDEX), per_token)
            for values, per_token in self.labels
        ]
        if self.in_crf is not None:
            # The other words go behind the last window's, where they are filler. So every shape stays as it is.
            kept = self.in_crf[ranges(self.windows.first_subwords.offsets[rows], np.diff(packed.word_offsets))]
            first_subwords = packed.first_subwords[np.argsort(~kept, kind="stable")]
            packed = replace(packed, first_subwords=first_subwords, word_offsets=offsets_of(kept)[packed.word_offsets])
        return replace(packed, example_ids=np.repeat(np.arange(len(indices)), counts), labels=tuple(labels))


def within_budget(windows: Ragged, budget: int, is_packed: bool) -> list[Ints]:
    """The indices of the items, in order, in batches that take at most `budget` tokens or else one item.

    `windows` has the lengths of each item's windows. With padding, every window takes as much as its batch's longest.
    """
    rows, tokens = windows.offsets, offsets_of(windows.values)[windows.offsets]
    longest = np.maximum.reduceat(windows.values, rows[:-1]) if len(windows.values) else windows.values
    batches, start = [], 0
    while start < len(longest):
        end = int(tokens.searchsorted(tokens[start] + budget, "right")) - 1
        if not is_packed:
            padded = (rows[start + 1 : end + 1] - rows[start]) * np.maximum.accumulate(longest[start:end])
            end = start + int(padded.searchsorted(budget, "right"))
        batches.append(np.arange(start, max(end, start + 1)))
        start = max(end, start + 1)
    return batches


def first_fit(lengths: Ints, width: int) -> Ints:
    """The first slot of each sequence. The longest are placed first, each in the first row with room."""
    used, starts = np.zeros(len(lengths), np.int64), np.empty_like(lengths)
    for sequence in np.argsort(-lengths, kind="stable"):
        row = np.argmax(used <= width - lengths[sequence])
        starts[sequence] = row * width + used[row]
        used[row] += lengths[sequence]
    return starts
