"""Tasks with a tag for every word."""

from abc import abstractmethod
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, pairwise
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from finetune.config import Recipe
from finetune.crf.forward_backward import ForwardBackward
from finetune.crf.viterbi import Transitions, allowed_transitions
from finetune.data.labels import count_labels
from finetune.data.store import even_sample
from finetune.data.types import Example, PredictedSpan, Prediction
from finetune.data.words import (
    Bounds,
    finer_words,
    item_starts,
    needed_cuts,
    split_words,
    token_bounds,
    unwrapped,
    visible_words,
)
from finetune.tasks.base import Scores, Task, ordered_labels
from finetune.tasks.partial_labels import candidate_tags, renumbered, unknown_words, with_candidates
from finetune.tasks.soft_labels import soft_tags
from finetune.tokenization.alignment import (
    WindowConfig,
    WordWindows,
    align_labels,
    mean_by_text,
    remap_to_words,
    word_windows,
)
from finetune.tokenization.packing import (
    IGNORE_INDEX,
    Booleans,
    EncodedDataset,
    Integers,
    Ints,
    Labels,
    Ragged,
    offsets_of,
)
from finetune.tokenization.tokenizer import SubwordTokenizer

MIN_WINDOW = 64
SAMPLE_CHARACTERS = 5_000_000  # of training text, from which the shape of its words and spans is learned
ALONE_SHARE = 0.25  # of the passages that a model with context trains on

ScoredSpan = tuple[int, int, str, float]  # the first word, the end, the label and the probability


@dataclass(frozen=True)
class TokenClassification(Task[WordWindows]):
    per_token = True
    takes_context = True
    default_max_length = 256

    scheme: Literal["bio", "bioes"] | None = None  # None constrains nothing: pos, or someone else's model
    cuts: Sequence[str] = field(default=(), kw_only=True)  # the rows of FINER_CUTS that split its words further
    # Whether invisible marks, and the line ends of wrapped prose, count as spaces.
    ignores_layout: bool = field(default=False, kw_only=True)

    @property
    @abstractmethod
    def _span_labels(self) -> list[str | None]:
        """For each tag, the label of the span that it is part of."""

    @property
    @abstractmethod
    def _continues(self) -> Booleans:
        """(from, to): whether two neighbouring tags are part of one span."""

    @abstractmethod
    def _gold_tags(self, example: Example, words: list[Bounds]) -> Sequence[str]: ...

    @abstractmethod
    def _prediction(self, example: Example, words: list[Bounds], spans: list[PredictedSpan]) -> Prediction: ...

    def words(self, example: Example) -> list[Bounds]:
        return self._split(example.text) if example.tokens is None else token_bounds(example.tokens)

    def _split(self, text: str) -> list[Bounds]:
        words = finer_words(text, split_words(text), self.cuts)
        return visible_words(text, words) if self.ignores_layout else words

    def _texts(self, examples: Sequence[Example]) -> list[str]:
        return [unwrapped(example.text) if self.ignores_layout else example.text for example in examples]

    def _ends_with_line(self, label: str) -> bool:
        return False

    def _inside(self, tag: str) -> str:
        """The tag of a word's later subwords."""
        return tag

    @cached_property
    def allowed(self) -> Transitions:
        return allowed_transitions(self.outputs, self.scheme)

    def windows(
        self, examples: Sequence[Example], subwords: SubwordTokenizer, window_config: WindowConfig, alone: float = 0.0
    ) -> WordWindows:
        documents = [example.document_key for example in examples] if window_config.context else ()
        words = list(map(self.words, examples))
        return word_windows(self._texts(examples), words, subwords, window_config, documents, alone)

    def training_windows(
        self, examples: Sequence[Example], subwords: SubwordTokenizer, window_config: WindowConfig
    ) -> WordWindows:
        """A model that has only met sentences in company does worse on a lone one."""
        return self.windows(examples, subwords, window_config, ALONE_SHARE if window_config.context else 0.0)

    def whole_texts(self, examples: Sequence[Example]) -> WordWindows:
        words = list(map(self.words, examples))
        empty, positions = Ragged.repeated([], len(words)), Ragged.of([range(len(bounds)) for bounds in words])
        counts, word_ids = np.ones_like(empty.lengths), np.arange(len(positions.values))
        texts, subwords_per_word = self._texts(examples), np.zeros_like(word_ids)
        return WordWindows(empty, positions, counts, empty.lengths, texts, words, word_ids, subwords_per_word, word_ids)

    def whole_scores(self, windows: WordWindows, scores: Scores) -> Scores:
        heads = zip(self.heads(crf=False)[1:], scores.extra_logits, strict=True)
        extra_logits = [
            (remap_to_words if head.kind == "token" else mean_by_text)(windows, logits) for head, logits in heads
        ]
        return scores._replace(logits=self._word_logits(windows, scores.logits), extra_logits=extra_logits)

    def inference_windows(self, lengths: Ints, window_config: WindowConfig) -> WindowConfig:
        """A tagger does worse on input much longer than what it has seen."""
        window = min(window_config.window, max(int(lengths.max()), MIN_WINDOW))
        if window_config.context:
            return window_config._replace(window=window, passage=min(window_config.passage, window))
        return WindowConfig(window, int(np.quantile(lengths, 0.75)))

    def labels_of(self, examples: Sequence[Example], windows: WordWindows) -> Ints:
        """(words in windows,) the number of each word's tag in its whole text, or IGNORE_INDEX if that is unknown."""
        tags = self._tag_ids(map(self._gold_tags, examples, windows.words, strict=True))
        return np.where(unknown_words(examples, windows.words), IGNORE_INDEX, tags)[windows.word_ids]

    def _tag_ids(self, rows: Iterable[Sequence[str]]) -> Ints:
        """What stands in for an unknown tag need not be one of the model's."""
        numbers = defaultdict(int, {tag: number for number, tag in enumerate(self.outputs)})
        return np.fromiter(map(numbers.__getitem__, chain.from_iterable(rows)), np.int64)

    def encode(self, examples: Sequence[Example], windows: WordWindows, recipe: Recipe) -> EncodedDataset:
        tags = self._tag_ids(map(self._gold_tags, examples, windows.words, strict=True))
        targets: NDArray[Any] = self._targets(tags, examples, windows, recipe)
        if targets.ndim == 1 and any(example.soft_labels for example in examples):
            targets = soft_tags(tags, self.outputs, self._span_labels, examples, windows.words)
        labels = self._aligned(targets, windows, recipe)
        in_crf = self._in_crf(Ragged(tags[windows.word_ids], windows.first_subwords.offsets))
        items = np.arange(len(windows.input_ids.offsets))
        return EncodedDataset(windows, items, (labels,), None if in_crf.all() else in_crf)

    def _targets(self, tags: Ints, examples: Sequence[Example], windows: WordWindows, recipe: Recipe) -> Integers:
        """(words,) the tags; or (words, 1 + tags), with the candidates beside them, where the gold leaves a choice."""
        if not recipe.partial and not any(example.unknown or example.types is not None for example in examples):
            return tags
        return with_candidates(tags, candidate_tags(tags, self.outputs, self.scheme, examples, windows.words))

    def _aligned(self, targets: NDArray[Any], windows: WordWindows, recipe: Recipe) -> Labels:
        targets, later = targets[windows.word_ids], None
        if recipe.label_all_subwords:
            later = renumbered(targets, np.array([self.outputs.index(self._inside(tag)) for tag in self.outputs]))
        return Labels(align_labels(windows, targets, later), per_token=True)

    def _in_crf(self, tags: Ragged) -> Booleans:
        """(words in windows,) a CRF takes only valid paths, so it goes without a span that a window's edge cuts."""
        starts, ends = (np.repeat(edges, tags.lengths) for edges in (tags.offsets[:-1], tags.offsets[1:]))

        def has_any(flags: Booleans, firsts: Ints, ends: Ints) -> Booleans:
            counts = offsets_of(flags)
            found: Booleans = counts[ends] > counts[firsts]
            return found

        words = np.arange(len(starts))
        has_started = has_any(np.isfinite(self.allowed.start)[tags.values], starts, words + 1)
        return has_started & has_any(np.isfinite(self.allowed.end)[tags.values], words, ends)

    def default_answers(self, examples: Sequence[Example], windows: WordWindows, scores: Scores) -> list[Prediction]:
        found = zip(examples, windows.words, self._spans(examples, windows, scores), strict=True)
        predictions = []
        for example, words, token_spans in found:
            located = [(words[first][0], words[end - 1][1], label, p) for first, end, label, p in token_spans]
            spans = [PredictedSpan(start, end, label, example.text[start:end], p) for start, end, label, p in located]
            predictions.append(self._prediction(example, words, spans))
        return predictions

    def _spans(self, examples: Sequence[Example], windows: WordWindows, scores: Scores) -> list[list[ScoredSpan]]:
        """For each text, decoded whole however many windows it took."""
        lengths = np.array(list(map(len, windows.words)), np.int64)
        factor, offset = self.calibration
        emissions = self._word_logits(windows, scores.logits) * factor + offset
        path, posterior = scores.decode(emissions, lengths, (scores.chain or self.allowed) * factor)
        found, firsts = self._spans_of_path(path, posterior, lengths), offsets_of(lengths)
        for number, (example, words) in enumerate(zip(examples, windows.words, strict=True)):
            if "\n" in example.text:
                found[number] = list(self._cut_at_lines(example.text, words, found[number], posterior, firsts[number]))
        return found

    def _word_logits(self, windows: WordWindows, logits: NDArray[np.float32]) -> NDArray[np.float32]:
        return remap_to_words(windows, logits)

    def _spans_of_path(self, path: Integers, posterior: ForwardBackward, lengths: Ints) -> list[list[ScoredSpan]]:
        """For each of the sequences, which lie end to end."""
        firsts = offsets_of(lengths)
        is_joined = np.zeros(len(path) + 1, bool)  # to the word before
        is_joined[1:-1] = self._continues[path[:-1], path[1:]]
        is_joined[firsts] = False
        is_labelled = np.array([label is not None for label in self._span_labels])[path]
        starts, ends = np.flatnonzero(is_labelled & ~is_joined[:-1]), np.flatnonzero(is_labelled & ~is_joined[1:]) + 1
        probabilities = posterior.span_probabilities(path, starts, ends, self._continues)
        cuts = starts.searchsorted(firsts)
        offsets = np.repeat(firsts[:-1], np.diff(cuts))
        labels = [self._span_labels[tag] for tag in path[starts].tolist()]
        columns = (starts - offsets).tolist(), (ends - offsets).tolist(), labels, probabilities.tolist()
        token_spans = list(zip(*columns, strict=True))
        return [token_spans[start:end] for start, end in pairwise(cuts.tolist())]

    def _cut_at_lines(
        self, text: str, words: list[Bounds], spans: list[ScoredSpan], posterior: ForwardBackward, offset: int
    ) -> Iterator[ScoredSpan]:
        """A model sees no line ends, so it joins the items of a list. An item is as sure as its least sure word."""
        for span in spans:
            first, end, label, _ = span
            lines = item_starts(text, words[first][0], words[end - 1][1]) if self._ends_with_line(label) else ()
            edges = sorted({first, *(bisect_left(words, (line,)) for line in lines), end})
            if len(edges) == 2:
                yield span
                continue
            has_label = [name == label for name in self._span_labels]
            for start, stop in pairwise(edges):
                probabilities = posterior.marginals[offset + start : offset + stop, has_label].sum(axis=1)
                yield start, stop, label, min(float(probabilities.min()), 1.0)


@dataclass(frozen=True)
class Pos(TokenClassification):
    name = "pos"

    @classmethod
    def from_examples(cls, examples: Sequence[Example], known: Iterable[str], recipe: Recipe) -> Self:
        cuts = needed_cuts(even_sample(examples, SAMPLE_CHARACTERS))
        return cls(ordered_labels(count_labels(examples), known), cuts=cuts, ignores_layout=True)

    @cached_property
    def _span_labels(self) -> list[str | None]:
        return list(self.outputs)

    @cached_property
    def _continues(self) -> Booleans:
        return np.zeros((len(self.outputs),) * 2, bool)

    def _gold_tags(self, example: Example, words: list[Bounds]) -> Sequence[str]:
        return example.tags or ()

    def _prediction(self, example: Example, words: list[Bounds], spans: list[PredictedSpan]) -> Prediction:
        tokens, tags = tuple(span.text for span in spans), tuple(span.label for span in spans)
        return Prediction(example.text, spans=tuple(spans), tokens=tokens, tags=tags)
