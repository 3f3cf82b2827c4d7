"""Spans as tags: one layer for the outermost, and for nested spans further ones, from the innermost up."""

import sys
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, pairwise
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from finetune.config import Recipe
from finetune.crf.forward_backward import ForwardBackward, decode
from finetune.crf.viterbi import continuations
from finetune.data.labels import count_types
from finetune.data.split import MIN_DEV_SIZE
from finetune.data.store import even_sample
from finetune.data.tag_schemes import OUTSIDE, parse_tag, tag_set, tags_from_token_spans
from finetune.data.types import Example, PredictedSpan, Prediction, Span
from finetune.data.words import (
    MAX_ITEM,
    MIN_CASES,
    Bounds,
    crosses_sentences,
    item_starts,
    needed_cuts,
    span_layers,
    spans_by_height,
    tags_from_spans,
    to_token_spans,
    token_bounds,
)
from finetune.errors import UserError
from finetune.metrics.spans import span_f1
from finetune.registry import BASELINES, TaskName
from finetune.tasks.base import HeadSpec, Scores, Task, ordered_labels
from finetune.tasks.calibration import MIN_ANSWERS, best_outside_bias
from finetune.tasks.token_classification import SAMPLE_CHARACTERS, ScoredSpan, TokenClassification
from finetune.tokenization.alignment import WindowConfig, WordWindows, remap_to_words
from finetune.tokenization.packing import Booleans, EncodedDataset, Floats, offsets_of, ranges
from finetune.tokenization.tokenizer import SubwordTokenizer

# The share of a label's spans that shows them to go on past a line's end, to be long, or to hold several sentences.
MIN_MULTILINE, MIN_LONG, MIN_CROSSING = 0.02, 0.25, 0.25
MIN_NESTED = 0.01  # the share of all spans that a level of nesting needs for a head of its own
MEAN_PULL, PEAK_PULL = 0.3, 0.1  # under a half in all, so that repeats cannot outvote a word that is as sure as they
INNER_THRESHOLDS = (0.5, 0.4, 0.6, 0.3, 0.7, 0.8)  # of equals, the first is taken


@dataclass(frozen=True)
class Ner(TokenClassification):
    name: ClassVar[TaskName] = "ner"
    narrow_epochs = 6
    default_crf = True
    calibrated_fields: ClassVar[tuple[str, ...]] = (
        "temperature",
        "outside_bias",
        "inner_temperature",
        "inner_threshold",
    )

    outside_bias: float = 0.0  # taken from the score of O: a tagger that is unsure of names misses too many of them
    # The labels whose spans go on past a blank line or an item of a list; None for all.
    multiline: Sequence[str] | None = field(default=None, kw_only=True)
    long_spans: bool = field(default=False, kw_only=True)  # whether a label's spans often hold several sentences
    inner_layers: int = field(default=0, kw_only=True)  # further heads, for the spans of each height
    inner_threshold: float = field(default=0.5, kw_only=True)  # the probability from which their spans are taken
    inner_temperature: float = field(default=1.0, kw_only=True)
    stacks_types: bool = field(default=False, kw_only=True)  # whether the same words may have two types

    @classmethod
    def from_examples(cls, examples: Sequence[Example], known: Iterable[str], recipe: Recipe) -> Self:
        if not (types := count_types(examples)):
            raise UserError("The training data holds no span. Name the column of tags or spans with --label-column.")
        examples = even_sample(examples, SAMPLE_CHARACTERS)
        spans = [(example.text, span) for example in examples for span in example.spans or ()]
        totals = Counter(span.label for _, span in spans)

        def labels_where(test: Callable[[str, Span], bool], share: float, min_count: int = 1) -> set[str]:
            counts = Counter(span.label for text, span in spans if test(text, span))
            return {label for label, count in counts.items() if count >= max(min_count, share * totals[label])}

        multiline = labels_where(lambda text, span: any(item_starts(text, span.start, span.end)), MIN_MULTILINE)
        multiline |= labels_where(lambda _, span: span.end - span.start > MAX_ITEM, MIN_LONG)
        stacked = sum(a[:2] == b[:2] for example in examples for a, b in pairwise(example.spans or ()))
        return cls(
            tuple(tag_set(ordered_labels(types, known), recipe.scheme)),
            recipe.scheme,
            cuts=needed_cuts(examples),
            ignores_layout=True,
            multiline=tuple(sorted(multiline)),
            long_spans=bool(labels_where(crosses_sentences, MIN_CROSSING, MIN_CASES)),
            inner_layers=(inner_layers := _inner_layers(examples, recipe)),
            stacks_types=inner_layers > 0 and stacked >= max(MIN_CASES, MIN_NESTED * len(spans)),
        )

    @classmethod
    def from_earlier(cls, earlier: Task[Any], examples: Sequence[Example], kept: Sequence[str], recipe: Recipe) -> Self:
        """Partial labels only add to a tagger, so it goes on reading and nesting as it did."""
        assert isinstance(earlier, Ner)
        task = cls.from_examples(examples, among(earlier.types, kept), recipe)
        if not recipe.partial:
            return task
        multiline = earlier.types if earlier.multiline is None else earlier.multiline
        return replace(
            task,
            cuts=tuple(dict.fromkeys((*earlier.cuts, *task.cuts))),
            multiline=tuple(sorted({*multiline, *(task.multiline or ())})),
            long_spans=earlier.long_spans or task.long_spans,
            inner_layers=0 if recipe.nested is False else max(earlier.inner_layers, task.inner_layers),
            inner_threshold=earlier.inner_threshold,
            inner_temperature=earlier.inner_temperature,
            stacks_types=earlier.stacks_types or task.stacks_types,
        )

    @property
    def labels(self) -> tuple[str, ...]:
        return self.types

    @property
    def types(self) -> tuple[str, ...]:
        return tuple(label for label in dict.fromkeys(self._span_labels) if label is not None)

    @property
    def calibration(self) -> tuple[float, Floats]:
        is_outside = np.array([label is None for label in self._span_labels], np.float32)
        return 1 / self.temperature, -self.outside_bias / self.temperature * is_outside

    def heads(self, crf: bool) -> tuple[HeadSpec, ...]:
        return (*super().heads(crf), *[HeadSpec("token", len(self.outputs), names=self.outputs)] * self.inner_layers)

    def without_temperature(self) -> Self:
        return replace(super().without_temperature(), outside_bias=self.outside_bias / self.temperature)

    def without_calibration(self) -> Self:
        return replace(super().without_calibration(), outside_bias=0.0)

    def calibrate(self, dev: Sequence[Example], windows: WordWindows, scores: Scores) -> Self:
        """The first head is fitted to the outer spans alone, as plain transformers will use it. Then the others."""

        def f1_of(task: Self, gold: Sequence[Example]) -> float:
            return span_f1(gold, task.decode(gold, windows, scores))

        outer = [replace(e, spans=tuple(span_layers(e.spans)[0])) if e.spans and self.inner_layers else e for e in dev]
        spans, outer_spans = (sum(len(example.spans or ()) for example in gold) for gold in (dev, outer))
        flat = replace(self, inner_layers=0, outside_bias=0.0)
        if outer_spans >= MIN_DEV_SIZE:
            flat = replace(flat, outside_bias=best_outside_bias(lambda x: f1_of(replace(flat, outside_bias=x), outer)))
        task = replace(Task.calibrate(flat, outer, windows, scores), inner_layers=self.inner_layers)
        if spans - outer_spans < MIN_ANSWERS:
            return task
        task = replace(task, inner_threshold=0.0).with_best_temperature("inner_temperature", dev, windows, scores)
        tried = (replace(task, inner_threshold=threshold) for threshold in INNER_THRESHOLDS)
        return max(tried, key=lambda nested: f1_of(nested, dev))

    def decided(self, example: Example, prediction: Prediction) -> Prediction:
        """A threshold only takes spans away. Where an intent has the name of a slot, it is the intent's."""
        if self.positive_threshold is None or self.positive in (prediction.probabilities or ()):
            return super().decided(example, prediction)
        spans = prediction.spans or ()
        kept = [span for span in spans if span.label != self.positive or (span.score or 0) >= self.positive_threshold]
        if len(kept) == len(spans):
            return prediction
        fewer = span_prediction(example, kept)
        return replace(prediction, spans=fewer.spans, tags=fewer.tags)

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
        self, examples: Sequence[Example], subwords: SubwordTokenizer, window_config: WindowConfig, alone: float = 0.0
    ) -> WordWindows:
        # After a cut at a sentence's end, nothing would show whether a span goes on. Windows that overlap do.
        if self.long_spans:
            return super().windows(examples, subwords, window_config._replace(passage=sys.maxsize // 4))
        return super().windows(examples, subwords, window_config, alone)

    def encode(self, examples: Sequence[Example], windows: WordWindows, recipe: Recipe) -> EncodedDataset:
        """The lowest layer also has the spans that are not nested. With so many to learn from, it finds more."""
        dataset = super().encode(examples, windows, recipe)
        heights = [spans_by_height(example.spans or ()) for example in examples] if self.inner_layers else []
        labels = [*dataset.labels]
        for height in range(self.inner_layers):
            tags = self._tag_ids(map(self._tags_of, (spans[height] for spans in heights), windows.words, strict=True))
            labels.append(self._aligned(self._targets(tags, examples, windows, recipe), windows, recipe))
        return replace(dataset, labels=tuple(labels))

    def _spans(self, examples: Sequence[Example], windows: WordWindows, scores: Scores) -> list[list[ScoredSpan]]:
        outer = super()._spans(examples, windows, scores)
        if not self.inner_layers:
            return outer
        layers = (self._spans_inside(outer, windows, logits) for logits in scores.extra_logits[: self.inner_layers])
        return [self._nested(chain(*own)) for own in zip(outer, *layers, strict=True)]

    def _nested(self, spans: Iterable[ScoredSpan]) -> list[ScoredSpan]:
        """In order, and without any that crosses another. Where heads differ on a type, the first one's stands."""
        firsts: dict[tuple[object, ...], ScoredSpan] = {}
        for span in spans:
            firsts.setdefault(span[:3] if self.stacks_types else span[:2], span)
        located = {Span(*span[:3]): span for span in firsts.values()}
        return sorted((located[span] for span in chain(*span_layers(located))), key=lambda span: (span[0], -span[1]))

    def _word_logits(self, windows: WordWindows, logits: NDArray[np.float32]) -> NDArray[np.float32]:
        """With context, a word's score for each type is drawn towards those of its repeats in the document."""
        logits, repeats = remap_to_words(windows, logits), windows.repeats
        if repeats is None:
            return logits
        for label in self.types:
            tags = [name == label for name in self._span_labels]
            leads = logits[:, tags].max(axis=1) - logits[:, self.outputs.index(OUTSIDE)]  # (words,)
            means, peaks = np.bincount(repeats, leads) / np.bincount(repeats), np.full_like(leads, -np.inf)
            np.maximum.at(peaks, repeats, leads)
            logits[:, tags] += (MEAN_PULL * (means[repeats] - leads) + PEAK_PULL * (peaks[repeats] - leads))[:, None]
        return logits

    def inner_probabilities(self, windows: WordWindows, scores: Scores) -> list[Floats]:
        """(words, tags) for each inner layer."""
        layers = (remap_to_words(windows, logits) for logits in scores.extra_logits[: self.inner_layers])
        lengths = np.array(list(map(len, windows.words)), np.int64)
        return [ForwardBackward(layer / self.inner_temperature, lengths, self.allowed).marginals for layer in layers]

    def _spans_inside(
        self, outer: list[list[ScoredSpan]], windows: WordWindows, logits: NDArray[np.float32]
    ) -> list[list[ScoredSpan]]:
        """Each outer span is decoded as a text of its own."""
        around = [(number, start, end) for number, spans in enumerate(outer) for start, end, _, _ in spans]
        texts, starts, ends = np.array(around, np.int64).reshape(-1, 3).T
        words = ranges(offsets_of(list(map(len, windows.words)))[texts] + starts, ends - starts)
        emissions = remap_to_words(windows, logits)[words] / self.inner_temperature
        decoded = self._spans_of_path(*decode(emissions, ends - starts, self.allowed), ends - starts)
        inner: list[list[ScoredSpan]] = [[] for _ in outer]
        for (number, start, _), spans in zip(around, decoded, strict=True):
            inner[number] += [(start + a, start + b, label, p) for a, b, label, p in spans if p >= self.inner_threshold]
        return inner

    def _ends_with_line(self, label: str) -> bool:
        return self.multiline is not None and label not in self.multiline

    def _gold_tags(self, example: Example, words: list[Bounds]) -> Sequence[str]:
        return self._tags_of(example.spans or (), words)

    def _tags_of(self, spans: Iterable[Span], words: list[Bounds]) -> Sequence[str]:
        return tags_from_spans(spans, words, self.scheme or "bio")

    def _inside(self, tag: str) -> str:
        return tag if tag == OUTSIDE else "I" + tag[1:]

    def _prediction(self, example: Example, words: list[Bounds], spans: list[PredictedSpan]) -> Prediction:
        return span_prediction(example, spans)


def among(names: Iterable[str], kept: Iterable[str]) -> list[str]:
    """The kept labels are spelled as the new data spells them."""
    spellings = {name.casefold() for name in kept}
    return [name for name in names if name.casefold() in spellings]


def _inner_layers(examples: Sequence[Example], recipe: Recipe) -> int:
    if recipe.nested is False or recipe.model in BASELINES:
        return 0
    counts: Counter[int] = Counter()
    for example in examples:
        counts.update({depth: len(spans) for depth, spans in enumerate(span_layers(example.spans or ()))})
    enough = max(MIN_CASES, MIN_NESTED * counts.total())
    layers = sum(count >= enough for depth, count in counts.items() if depth)
    if recipe.nested and not counts[1] and not recipe.partial:  # where an earlier run may have learned them
        raise UserError("No span of the training data lies inside another. Leave nested unset.")
    return max(layers, 1) if recipe.nested else layers


def span_prediction(example: Example, spans: Sequence[PredictedSpan]) -> Prediction:
    """The answer for spans that are in order. In input that came as words, they grow to cover words."""
    if example.tokens is None:
        return Prediction(example.text, spans=tuple(spans))
    tokens, layers = token_bounds(example.tokens), []
    widened: dict[Span, PredictedSpan] = {}
    for layer in span_layers(spans):
        layers.append(to_token_spans((Span(*span[:3]) for span in layer), tokens))
        for first, last, label in layers[-1]:
            start, end = tokens[first][0], tokens[last - 1][1]
            probability = layer[bisect_right(layer, start, key=lambda span: span.end)].score
            widened.setdefault(
                Span(start, end, label), PredictedSpan(start, end, label, example.text[start:end], probability)
            )
    tags = tuple(tags_from_token_spans(layers[0], len(tokens)))
    in_order = tuple(sorted(widened.values(), key=lambda span: (span.start, -span.end)))
    return Prediction(example.text, spans=in_order, tokens=example.tokens, tags=tags)
