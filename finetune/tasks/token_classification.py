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
from finetune.crf.viterbi import Booleans, Chain, Floats, constraints, continuations
from finetune.data.split import SMALLEST_DEV
from finetune.data.tag_schemes import OUTSIDE, parse_tag, runs_from_tags, tag_set, tags_from_runs
from finetune.data.types import Example, PredictedSpan, Prediction, Span
from finetune.data.words import Bounds, own_words, runs_from_spans, split_words, tags_from_spans, token_bounds
from finetune.errors import UserError
from finetune.metrics.score import score
from finetune.tasks.base import Scores, Task, best_leaning, label_names
from finetune.tokenization.alignment import Sizes, WordWindows, word_windows
from finetune.tokenization.packing import IGNORED, Ints, Lessons, Ragged, bounds_of, ranges
from finetune.tokenization.tokenizer import Subwords

SHORTEST_WINDOW = 64


@dataclass(frozen=True)
class Tagging(Task[WordWindows]):
    by_token = True
    usual_window = 256

    scheme: Literal["bio", "bioes"] | None = None  # None constrains nothing: pos, or someone else's model

    @property
    @abstractmethod
    def _run_labels(self) -> list[str | None]:
        """For each tag, the label of the run that it is part of."""

    @property
    @abstractmethod
    def _continues(self) -> Booleans:
        """(from, to): whether two neighbouring tags are part of one run."""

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
    def allowed(self) -> Chain:
        return constraints(self.outputs, self.scheme)

    def windows(self, examples: Sequence[Example], subwords: Subwords, sizes: Sizes) -> WordWindows:
        return word_windows([example.text for example in examples], list(map(self.words, examples)), subwords, sizes)

    def whole(self, examples: Sequence[Example]) -> WordWindows:
        words = list(map(self.words, examples))
        ids, picks = Ragged.repeated([], len(words)), Ragged.of([range(len(bounds)) for bounds in words])
        each = np.arange(len(picks.values))
        return WordWindows(ids, picks, np.ones_like(ids.lengths), ids.lengths, words, each, np.zeros_like(each), each)

    def sizes_after(self, lessons: Lessons, sizes: Sizes) -> Sizes:
        """A tagger does worse on input much longer than what it has seen."""
        lengths = lessons.windows.ids.lengths
        window = min(sizes.window, max(int(lengths.max()), SHORTEST_WINDOW))
        return Sizes(window, int(np.quantile(lengths, 0.75)))

    def targets(self, examples: Sequence[Example], windows: WordWindows) -> Ints:
        """(picks,) the number of each word's tag."""
        numbers = {tag: number for number, tag in enumerate(self.outputs)}
        gold = [tag for pair in zip(examples, windows.words, strict=True) for tag in self._gold_tags(*pair)]
        seen = [gold[word] for word in windows.word_numbers.tolist()]
        cut = (self._as_window(seen[start:end]) for start, end in pairwise(windows.picks.bounds.tolist()))
        return np.array([numbers[tag] for window in cut for tag in window], np.int64)

    def lessons(self, examples: Sequence[Example], windows: WordWindows, recipe: Recipe) -> Lessons:
        tags = self.targets(examples, windows)
        firsts = windows.picks.values + np.repeat(windows.ids.bounds[:-1], windows.picks.lengths)
        targets = np.full(len(windows.ids.values), IGNORED)
        if recipe.label_all_subwords:
            inside = np.array([self.outputs.index(self._inside(tag)) for tag in self.outputs])
            targets[ranges(firsts, windows.widths)] = np.repeat(inside[tags], windows.widths)
        targets[firsts] = tags
        return Lessons(windows, np.arange(len(windows.ids.bounds)), targets, by_token=True)

    def answer(self, examples: Sequence[Example], windows: WordWindows, scores: Scores) -> list[Prediction]:
        found = zip(examples, windows.words, self._runs(windows, scores), strict=True)
        predictions = []
        for example, words, runs in found:
            located = [(words[first][0], words[end - 1][1], label, p) for first, end, label, p in runs]
            spans = [PredictedSpan(start, end, label, example.text[start:end], p) for start, end, label, p in located]
            predictions.append(self._prediction(example, words, spans))
        return predictions

    def _runs(self, windows: WordWindows, scores: Scores) -> Iterator[list[tuple[int, int, str, float]]]:
        """For each text, decoded whole however many windows it took: first word, end, label and probability."""
        lengths = np.array(list(map(len, windows.words)), np.int64)
        factor, offset = self.affine
        emissions, chain = scores.logits[windows.kept] * factor + offset, (scores.chain or self.allowed) * factor
        path, posterior = scores.decode(emissions, lengths, chain)
        firsts = bounds_of(lengths)
        is_joined = np.zeros(len(path) + 1, bool)  # to the word before
        is_joined[1:-1] = self._continues[path[:-1], path[1:]]
        is_joined[firsts] = False
        is_labelled = np.array([label is not None for label in self._run_labels])[path]
        starts, ends = np.flatnonzero(is_labelled & ~is_joined[:-1]), np.flatnonzero(is_labelled & ~is_joined[1:]) + 1
        probabilities = posterior.run_probabilities(path, starts, ends, self._continues)
        cuts = starts.searchsorted(firsts)
        offsets = np.repeat(firsts[:-1], np.diff(cuts))
        labels = [self._run_labels[tag] for tag in path[starts].tolist()]
        runs = list(
            zip((starts - offsets).tolist(), (ends - offsets).tolist(), labels, probabilities.tolist(), strict=True)
        )
        return (runs[start:end] for start, end in pairwise(cuts.tolist()))


@dataclass(frozen=True)
class Ner(Tagging):
    name = "ner"
    narrow_epochs = 6
    usually_has_crf = True

    leaning: float = 0.0  # taken from the score of O: a tagger that is unsure of names misses too many of them

    @classmethod
    def learning(cls, examples: Sequence[Example], known: Iterable[str], recipe: Recipe) -> Self:
        if not any(example.spans for example in examples):
            raise UserError("The training data holds no span. Name the column of tags or spans with --label-column.")
        return cls(tuple(tag_set(label_names(examples, known), recipe.scheme)), recipe.scheme)

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(label for label in dict.fromkeys(self._run_labels) if label is not None)

    @property
    def affine(self) -> tuple[float, Floats]:
        is_outside = np.array([label is None for label in self._run_labels], np.float32)
        return 1 / self.temperature, -self.leaning / self.temperature * is_outside

    def scaled(self) -> Self:
        return replace(super().scaled(), leaning=self.leaning / self.temperature)

    def folded(self) -> Self:
        return replace(super().folded(), leaning=0.0)

    def tuned(self, dev: Sequence[Example], windows: WordWindows, scores: Scores) -> Self:
        def f1_at(leaning: float) -> float:
            return score(self.name, dev, replace(self, leaning=leaning).answer(dev, windows, scores)).headline[1]

        has_enough = sum(len(example.spans or ()) for example in dev) >= SMALLEST_DEV
        return Task.tuned(replace(self, leaning=best_leaning(f1_at) if has_enough else 0.0), dev, windows, scores)

    @cached_property
    def _run_labels(self) -> list[str | None]:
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
        return tags_from_runs(runs_from_tags(tags), len(tags), self.scheme or "bio")

    def _inside(self, tag: str) -> str:
        return tag if tag == OUTSIDE else "I" + tag[1:]

    def _prediction(self, example: Example, words: list[Bounds], spans: list[PredictedSpan]) -> Prediction:
        return span_prediction(example, spans)


def span_prediction(example: Example, spans: Sequence[PredictedSpan]) -> Prediction:
    """The answer for spans that are in order and apart. In input that came as words, they grow to cover words."""
    if example.tokens is None:
        return Prediction(example.text, spans=tuple(spans))
    tokens = token_bounds(example.tokens)
    runs = runs_from_spans((Span(*span[:3]) for span in spans), tokens)
    widened = []
    for first, last, label in runs:
        start, end = tokens[first][0], tokens[last - 1][1]
        probability = spans[bisect_right(spans, start, key=lambda span: span.end)].score
        widened.append(PredictedSpan(start, end, label, example.text[start:end], probability))
    tags = tuple(tags_from_runs(runs, len(tokens)))
    return Prediction(example.text, spans=tuple(widened), tokens=example.tokens, tags=tags)


@dataclass(frozen=True)
class Pos(Tagging):
    name = "pos"

    @classmethod
    def learning(cls, examples: Sequence[Example], known: Iterable[str], recipe: Recipe) -> Self:
        return cls(label_names(examples, known))

    @cached_property
    def _run_labels(self) -> list[str | None]:
        return list(self.outputs)

    @cached_property
    def _continues(self) -> Booleans:
        return np.zeros((len(self.outputs),) * 2, bool)

    def _gold_tags(self, example: Example, words: list[Bounds]) -> Sequence[str]:
        return example.tags or ()

    def _prediction(self, example: Example, words: list[Bounds], spans: list[PredictedSpan]) -> Prediction:
        tokens, tags = tuple(span.text for span in spans), tuple(span.label for span in spans)
        return Prediction(example.text, spans=tuple(spans), tokens=tokens, tags=tags)
