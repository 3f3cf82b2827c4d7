"""Tasks with a tag for every word."""

import sys
from abc import abstractmethod
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Literal, Self

import numpy as np

from finetune.config import Recipe
from finetune.crf.forward_backward import ForwardBackward
from finetune.crf.viterbi import Transitions, allowed_transitions, continuations
from finetune.data.split import MIN_DEV_SIZE
from finetune.data.tag_schemes import OUTSIDE, parse_tag, tag_set, tags_from_token_spans
from finetune.data.types import Example, PredictedSpan, Prediction, Span
from finetune.data.words import (
    MAX_ITEM,
    MIN_CASES,
    Bounds,
    crosses_sentences,
    finer_words,
    item_starts,
    needed_cuts,
    own_words,
    split_words,
    tags_from_spans,
    to_token_spans,
    token_bounds,
    unwrapped,
    visible_words,
    word_range,
)
from finetune.errors import UserError
from finetune.metrics.score import score
from finetune.tasks.base import Scores, Task, best_outside_bias, label_names
from finetune.tokenization.alignment import WindowConfig, WordWindows, align_labels, remap_to_words, word_windows
from finetune.tokenization.packing import (
    IGNORE_INDEX,
    Booleans,
    EncodedDataset,
    Floats,
    Ints,
    Labels,
    Ragged,
    offsets_of,
)
from finetune.tokenization.tokenizer import SubwordTokenizer

MIN_WINDOW = 64
# The share of a label's spans that shows them to go on past a line's end, to be long, or to hold several sentences.
MIN_MULTILINE, MIN_LONG, MIN_CROSSING = 0.02, 0.25, 0.25

ScoredSpan = tuple[int, int, str, float]  # the first word, the end, the label and the probability


@dataclass(frozen=True)
class TokenClassification(Task[WordWindows]):
    per_token = True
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
        self, examples: Sequence[Example], subwords: SubwordTokenizer, window_config: WindowConfig
    ) -> WordWindows:
        return word_windows(self._texts(examples), list(map(self.words, examples)), subwords, window_config)

    def whole_texts(self, examples: Sequence[Example]) -> WordWindows:
        words = list(map(self.words, examples))
        empty, positions = Ragged.repeated([], len(words)), Ragged.of([range(len(bounds)) for bounds in words])
        counts, word_ids = np.ones_like(empty.lengths), np.arange(len(positions.values))
        texts, subwords_per_word = self._texts(examples), np.zeros_like(word_ids)
        return WordWindows(empty, positions, counts, empty.lengths, texts, words, word_ids, subwords_per_word, word_ids)

    def inference_windows(self, lengths: Ints, window_config: WindowConfig) -> WindowConfig:
        """A tagger does worse on input much longer than what it has seen."""
        window = min(window_config.window, max(int(lengths.max()), MIN_WINDOW))
        return WindowConfig(window, int(np.quantile(lengths, 0.75)))

    def labels_of(self, examples: Sequence[Example], windows: WordWindows) -> Ints:
        """(words in windows,) the number of each word's tag in its whole text, or IGNORE_INDEX if that is unknown."""
        numbers = {None: IGNORE_INDEX} | {tag: number for number, tag in enumerate(self.outputs)}
        gold: list[int] = []
        for example, words in zip(examples, windows.words, strict=True):
            gold += map(numbers.__getitem__, _known(self._gold_tags(example, words), example, words))
        return np.array(gold, np.int64)[windows.word_ids]

    def encode(self, examples: Sequence[Example], windows: WordWindows, recipe: Recipe) -> EncodedDataset:
        tags = self.labels_of(examples, windows)
        inside = np.array([self.outputs.index(self._inside(tag)) for tag in self.outputs])
        later = np.where(tags == IGNORE_INDEX, tags, inside[tags.clip(0)]) if recipe.label_all_subwords else None
        labels = Labels(align_labels(windows, tags, later), per_token=True)
        in_crf = self._in_crf(Ragged(tags, windows.first_subwords.offsets))
        items = np.arange(len(windows.input_ids.offsets))
        return EncodedDataset(windows, items, (labels,), None if in_crf.all() else in_crf)

    def _in_crf(self, tags: Ragged) -> Booleans:
        """(words in windows,) a CRF takes only whole, valid paths. Other words are left to the loss on each word.

        So it goes without any window that has an unknown tag, and without a span that a window's edge makes invalid.
        """
        starts, ends = (np.repeat(edges, tags.lengths) for edges in (tags.offsets[:-1], tags.offsets[1:]))

        def has_any(flags: Booleans, firsts: Ints, ends: Ints) -> Booleans:
            counts = offsets_of(flags)
            found: Booleans = counts[ends] > counts[firsts]
            return found

        words, known = np.arange(len(starts)), tags.values.clip(0)
        has_started = has_any(np.isfinite(self.allowed.start)[known], starts, words + 1)
        can_end = has_any(np.isfinite(self.allowed.end)[known], words, ends)
        return has_started & can_end & ~has_any(tags.values == IGNORE_INDEX, starts, ends)

    def decode(self, examples: Sequence[Example], windows: WordWindows, scores: Scores) -> list[Prediction]:
        found = zip(examples, windows.words, self._spans(examples, windows, scores), strict=True)
        predictions = []
        for example, words, token_spans in found:
            located = [(words[first][0], words[end - 1][1], label, p) for first, end, label, p in token_spans]
            spans = [PredictedSpan(start, end, label, example.text[start:end], p) for start, end, label, p in located]
            predictions.append(self._prediction(example, words, spans))
        return predictions

    def _spans(self, examples: Sequence[Example], windows: WordWindows, scores: Scores) -> Iterator[list[ScoredSpan]]:
        """For each text, decoded whole however many windows it took."""
        lengths = np.array(list(map(len, windows.words)), np.int64)
        factor, offset = self.calibration
        emissions = remap_to_words(windows, scores.logits) * factor + offset
        path, posterior = scores.decode(emissions, lengths, (scores.chain or self.allowed) * factor)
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
        for number, (example, (start, end)) in enumerate(zip(examples, pairwise(cuts.tolist()), strict=True)):
            found = token_spans[start:end]
            if "\n" in example.text:
                found = list(self._cut_at_lines(example.text, windows.words[number], found, posterior, firsts[number]))
            yield found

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


def _known(tags: Sequence[str], example: Example, words: list[Bounds]) -> list[str | None]:
    """The tags of the words, with None for each that is unknown."""
    known: list[str | None] = [*tags]
    for first, end in (word_range(Span(*characters, ""), words) for characters in example.unknown):
        known[first:end] = [None] * (end - first)
    return known


@dataclass(frozen=True)
class Ner(TokenClassification):
    name = "ner"
    narrow_epochs = 6
    default_crf = True

    outside_bias: float = 0.0  # taken from the score of O: a tagger that is unsure of names misses too many of them
    # The labels whose spans go on past a blank line or an item of a list; None for all.
    multiline: Sequence[str] | None = field(default=None, kw_only=True)
    long_spans: bool = field(default=False, kw_only=True)  # whether a label's spans often hold several sentences

    @classmethod
    def from_examples(cls, examples: Sequence[Example], known: Iterable[str], recipe: Recipe) -> Self:
        if not any(example.spans for example in examples):
            raise UserError("The training data holds no span. Name the column of tags or spans with --label-column.")
        spans = [(example.text, span) for example in examples for span in example.spans or ()]
        totals = Counter(span.label for _, span in spans)

        def labels_where(test: Callable[[str, Span], bool], share: float, min_count: int = 1) -> set[str]:
            counts = Counter(span.label for text, span in spans if test(text, span))
            return {label for label, count in counts.items() if count >= max(min_count, share * totals[label])}

        multiline = labels_where(lambda text, span: any(item_starts(text, span.start, span.end)), MIN_MULTILINE)
        multiline |= labels_where(lambda _, span: span.end - span.start > MAX_ITEM, MIN_LONG)
        return cls(
            tuple(tag_set(label_names(examples, known), recipe.scheme)),
            recipe.scheme,
            cuts=needed_cuts(examples),
            ignores_layout=True,
            multiline=tuple(sorted(multiline)),
            long_spans=bool(labels_where(crosses_sentences, MIN_CROSSING, MIN_CASES)),
        )

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(label for label in dict.fromkeys(self._span_labels) if label is not None)

    @property
    def calibration(self) -> tuple[float, Floats]:
        is_outside = np.array([label is None for label in self._span_labels], np.float32)
        return 1 / self.temperature, -self.outside_bias / self.temperature * is_outside

    def without_temperature(self) -> Self:
        return replace(super().without_temperature(), outside_bias=self.outside_bias / self.temperature)

    def without_calibration(self) -> Self:
        return replace(super().without_calibration(), outside_bias=0.0)

    def calibrate(self, dev: Sequence[Example], windows: WordWindows, scores: Scores) -> Self:
        def f1_at(outside_bias: float) -> float:
            return score(
                self.name, dev, replace(self, outside_bias=outside_bias).decode(dev, windows, scores)
            ).headline[1]

        has_enough = sum(len(example.spans or ()) for example in dev) >= MIN_DEV_SIZE
        return Task.calibrate(
            replace(self, outside_bias=best_outside_bias(f1_at) if has_enough else 0.0), dev, windows, scores
        )

    @cached_property
    def _span_labels(self) -> list[str | None]:
        return [None if role == OUTSIDE else label for role, label in map(parse_tag, self.outputs)]

    @cached_property
    def _continues(self) -> Booleans:
        return continuations(self.outputs)

    def words(self, example: Example) -> list[Bounds]:
        # Our models split given tokens too, so that training meets every word that raw text will ask about.
        return self._split(example.text) if self.scheme else super().words(example)

    def windows(
        self, examples: Sequence[Example], subwords: SubwordTokenizer, window_config: WindowConfig
    ) -> WordWindows:
        # After a cut at a sentence's end, nothing would show whether a span goes on. Windows that overlap do.
        config = window_config._replace(passage=sys.maxsize // 4) if self.long_spans else window_config
        return super().windows(examples, subwords, config)

    def _ends_with_line(self, label: str) -> bool:
        return self.multiline is not None and label not in self.multiline

    def _gold_tags(self, example: Example, words: list[Bounds]) -> Sequence[str]:
        return tags_from_spans(example.spans or (), words, self.scheme or "bio")

    def _inside(self, tag: str) -> str:
        return tag if tag == OUTSIDE else "I" + tag[1:]

    def _prediction(self, example: Example, words: list[Bounds], spans: list[PredictedSpan]) -> Prediction:
        return span_prediction(example, spans)


def span_prediction(example: Example, spans: Sequence[PredictedSpan]) -> Prediction:
    """The answer for spans that are in order and apart. In input that came as words, they grow to cover words."""
    if example.tokens is None:
        return Prediction(example.text, spans=tuple(spans))
    tokens = token_bounds(example.tokens)
    token_spans = to_token_spans((Span(*span[:3]) for span in spans), tokens)
    widened = []
    for first, last, label in token_spans:
        start, end = tokens[first][0], tokens[last - 1][1]
        probability = spans[bisect_right(spans, start, key=lambda span: span.end)].score
        widened.append(PredictedSpan(start, end, label, example.text[start:end], probability))
    tags = tuple(tags_from_token_spans(token_spans, len(tokens)))
    return Prediction(example.text, spans=tuple(widened), tokens=example.tokens, tags=tags)


@dataclass(frozen=True)
class Pos(TokenClassification):
    name = "pos"

    @classmethod
    def from_examples(cls, examples: Sequence[Example], known: Iterable[str], recipe: Recipe) -> Self:
        # What stands in for an unknown tag is no label.
        taught = (
            replace(e, tags=tuple(filter(None, _known(e.tags or (), e, own_words(e))))) if e.unknown else e
            for e in examples
        )
        return cls(label_names(taught, known), cuts=needed_cuts(examples), ignores_layout=True)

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
