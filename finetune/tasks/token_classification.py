"""Tasks with a tag for every word."""

from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Literal, Self

import numpy as np

from finetune.config import Recipe
from finetune.crf.viterbi import Transitions, allowed_transitions, continuations
from finetune.data.split import MIN_DEV_SIZE
from finetune.data.tag_schemes import OUTSIDE, parse_tag, tag_set, tags_from_token_spans, token_spans_from_tags
from finetune.data.types import Example, PredictedSpan, Prediction, Span
from finetune.data.words import Bounds, own_words, split_words, tags_from_spans, to_token_spans, token_bounds
from finetune.errors import UserError
from finetune.metrics.score import score
from finetune.tasks.base import Scores, Task, best_outside_bias, label_names
from finetune.tokenization.alignment import WindowConfig, WordWindows, align_labels, remap_to_words, word_windows
from finetune.tokenization.packing import Booleans, EncodedDataset, Floats, Ints, Labels, Ragged, offsets_of
from finetune.tokenization.tokenizer import SubwordTokenizer

MIN_WINDOW = 64


@dataclass(frozen=True)
class TokenClassification(Task[WordWindows]):
    per_token = True
    default_max_length = 256

    scheme: Literal["bio", "bioes"] | None = None  # None constrains nothing: pos, or someone else's model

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
        return own_words(example)

    def _as_window(self, tags: Sequence[str]) -> Sequence[str]:
        """Tags that were cut from a longer sequence, made valid on their own."""
        return tags

    def _inside(self, tag: str) -> str:
        """The tag of a word's later subwords."""
        return tag

    @cached_property
    def allowed(self) -> Transitions:
        return allowed_transitions(self.outputs, self.scheme)

    def windows(
        self, examples: Sequence[Example], subwords: SubwordTokenizer, window_config: WindowConfig
    ) -> WordWindows:
        return word_windows(
            [example.text for example in examples], list(map(self.words, examples)), subwords, window_config
        )

    def whole_texts(self, examples: Sequence[Example]) -> WordWindows:
        words = list(map(self.words, examples))
        empty, positions = Ragged.repeated([], len(words)), Ragged.of([range(len(bounds)) for bounds in words])
        counts, word_ids = np.ones_like(empty.lengths), np.arange(len(positions.values))
        return WordWindows(empty, positions, counts, empty.lengths, words, word_ids, np.zeros_like(word_ids), word_ids)

    def inference_windows(self, lengths: Ints, window_config: WindowConfig) -> WindowConfig:
        """A tagger does worse on input much longer than what it has seen."""
        window = min(window_config.window, max(int(lengths.max()), MIN_WINDOW))
        return WindowConfig(window, int(np.quantile(lengths, 0.75)))

    def labels_of(self, examples: Sequence[Example], windows: WordWindows) -> Ints:
        """(words in windows,) the number of each word's tag."""
        numbers = {tag: number for number, tag in enumerate(self.outputs)}
        gold = [tag for pair in zip(examples, windows.words, strict=True) for tag in self._gold_tags(*pair)]
        seen = [gold[word] for word in windows.word_ids.tolist()]
        cut = (self._as_window(seen[start:end]) for start, end in pairwise(windows.first_subwords.offsets.tolist()))
        return np.array([numbers[tag] for window in cut for tag in window], np.int64)

    def encode(self, examples: Sequence[Example], windows: WordWindows, recipe: Recipe) -> EncodedDataset:
        tags = self.labels_of(examples, windows)
        inside = np.array([self.outputs.index(self._inside(tag)) for tag in self.outputs])
        labels = align_labels(windows, tags, inside[tags] if recipe.label_all_subwords else None)
        return EncodedDataset(windows, np.arange(len(windows.input_ids.offsets)), (Labels(labels, per_token=True),))

    def decode(self, examples: Sequence[Example], windows: WordWindows, scores: Scores) -> list[Prediction]:
        found = zip(examples, windows.words, self._spans(windows, scores), strict=True)
        predictions = []
        for example, words, token_spans in found:
            located = [(words[first][0], words[end - 1][1], label, p) for first, end, label, p in token_spans]
            spans = [PredictedSpan(start, end, label, example.text[start:end], p) for start, end, label, p in located]
            predictions.append(self._prediction(example, words, spans))
        return predictions

    def _spans(self, windows: WordWindows, scores: Scores) -> Iterator[list[tuple[int, int, str, float]]]:
        """For each text, decoded whole however many windows it took: first word, end, label and probability."""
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
        return (token_spans[start:end] for start, end in pairwise(cuts.tolist()))


@dataclass(frozen=True)
class Ner(TokenClassification):
    name = "ner"
    narrow_epochs = 6
    default_crf = True

    outside_bias: float = 0.0  # taken from the score of O: a tagger that is unsure of names misses too many of them

    @classmethod
    def from_examples(cls, examples: Sequence[Example], known: Iterable[str], recipe: Recipe) -> Self:
        if not any(example.spans for example in examples):
            raise UserError("The training data holds no span. Name the column of tags or spans with --label-column.")
        return cls(tuple(tag_set(label_names(examples, known), recipe.scheme)), recipe.scheme)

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
        return split_words(example.text) if self.scheme else super().words(example)

    def _gold_tags(self, example: Example, words: list[Bounds]) -> Sequence[str]:
        return tags_from_spans(example.spans or (), words)

    def _as_window(self, tags: Sequence[str]) -> Sequence[str]:
        return tags_from_token_spans(token_spans_from_tags(tags), len(tags), self.scheme or "bio")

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
        return cls(label_names(examples, known))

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
