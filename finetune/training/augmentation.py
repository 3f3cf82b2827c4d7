"""More from few tagged sentences: each update swaps mentions for others of their type, and masks words."""

from dataclasses import replace

import numpy as np

from finetune.crf.viterbi import continuations
from finetune.data.tag_schemes import OUTSIDE, parse_tag
from finetune.tasks.ner import Ner
from finetune.tokenization.alignment import WordWindows
from finetune.tokenization.packing import EncodedDataset, Ints, Labels, PackedBatch, offsets_of, ranges

SWAPPED, MASKED = 0.4, 0.1  # of the mentions, and of the words
MAX_EXAMPLES = 300  # with more, it is left off


def can_augment(dataset: EncodedDataset) -> bool:
    """It takes one head, whole gold, and no window that starts inside a span."""
    labels = dataset.labels[0].values
    return len(dataset.labels) == 1 and (labels.ndim == 1 or labels.dtype.kind == "f") and dataset.in_crf is None


class AugmentedDataset:
    """A TrainDataset. Its lengths are those before the swaps, which are as long on average."""

    def __init__(self, dataset: EncodedDataset, task: Ner, mask_id: int, max_length: int, seed: int) -> None:
        windows = dataset.windows
        assert isinstance(windows, WordWindows)
        self.lengths, self.loss_terms = dataset.lengths, dataset.loss_terms
        self.token_ids = np.append(dataset.token_ids, mask_id)
        self._dataset, self._mask_id, self._max_length, self._seed = dataset, mask_id, max_length, seed
        self._ids, self._labels, words = windows.input_ids, dataset.labels[0].values, windows.first_subwords
        firsts = words.values + np.repeat(self._ids.offsets[:-1], words.lengths)  # (words,) among all the subwords
        self._is_first = np.bincount(firsts, minlength=len(self._labels)) > 0
        self._in_word = np.bincount(ranges(firsts, windows.subwords_per_word), minlength=len(self._labels)) > 0

        tags = self._labels[firsts] if self._labels.ndim == 1 else self._labels[firsts].argmax(axis=1)
        is_joined = np.concatenate(([False], continuations(task.outputs)[tags[:-1], tags[1:]], [False]))
        is_joined[words.offsets] = False
        is_marked = tags != task.outputs.index(OUTSIDE)
        opening, closing = np.flatnonzero(is_marked & ~is_joined[:-1]), np.flatnonzero(is_marked & ~is_joined[1:])
        self._mentions = np.stack([firsts[opening], (firsts + windows.subwords_per_word)[closing]], axis=1)
        types = np.array([parse_tag(tag)[1] for tag in task.outputs])[tags[opening]]
        by_type = {name: np.flatnonzero(types == name) for name in task.types}
        self._alike = [by_type[name] for name in types]

    def batch(self, indices: Ints, step: int) -> PackedBatch:
        # A generator for each window, so that it does not matter how an update is divided.
        generators = [np.random.default_rng([self._seed, step, index]) for index in indices.tolist()]
        rows = [self._swapped(index, rng) for index, rng in zip(indices.tolist(), generators, strict=True)]
        is_masked = np.concatenate(
            [
                (rng.random(len(row)) < MASKED)[self._is_first[row].cumsum()]
                for row, rng in zip(rows, generators, strict=True)
            ]
        )
        tokens, lengths = np.concatenate(rows), np.array(list(map(len, rows)))
        return replace(
            self._dataset.batch(indices, step),
            input_ids=np.where(is_masked & self._in_word[tokens], self._mask_id, self._ids.values[tokens]),
            token_type_ids=np.zeros_like(tokens),
            position_ids=ranges(np.zeros_like(lengths), lengths),
            cu_seqlens=offsets_of(lengths),
            first_subwords=np.flatnonzero(self._is_first[tokens]),
            word_offsets=offsets_of(self._is_first[tokens])[offsets_of(lengths)],
            max_length=int(lengths.max()),
            labels=(Labels(self._labels[tokens], per_token=True),),
        )

    def _swapped(self, window: int, rng: np.random.Generator) -> Ints:
        """The places, among all the subwords, of those that make up the new window."""
        start, end = self._ids.offsets[window : window + 2]
        edges = [start]
        for number in range(*self._mentions[:, 0].searchsorted([start, end])):
            if rng.random() < SWAPPED:
                edges += [
                    self._mentions[number, 0],
                    *self._mentions[rng.choice(self._alike[number])],
                    self._mentions[number, 1],
                ]
        starts, ends = np.array([*edges, end]).reshape(-1, 2).T
        places = ranges(starts, ends - starts)
        return places if len(places) <= self._max_length else np.arange(start, end)
