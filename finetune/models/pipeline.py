"""The models that go from examples through a back end's scores to answers."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from finetune.crf.forward_backward import ForwardBackward
from finetune.crf.viterbi import Transitions
from finetune.data.tag_schemes import OUTSIDE
from finetune.data.types import Example, Prediction, Span
from finetune.data.words import word_range
from finetune.models.base import Judged, Marginals, Model, example_batches
from finetune.models.certainty import scaled
from finetune.registry import TaskName
from finetune.tasks.base import Scores, Task
from finetune.tasks.ner import Ner
from finetune.tasks.sequence_classification import Multilabel
from finetune.tokenization.alignment import WindowConfig
from finetune.tokenization.packing import Floats, Integers, Windows, offsets_of
from finetune.tokenization.tokenizer import SubwordTokenizer

# Starts the work and returns a way to wait for it, so that a GPU can run while the host tokenizes and decodes.
Backend = Callable[[Windows], Callable[[], Scores]]


def decided(
    task: Task[Any], example: Example, default: Prediction, marginals: Marginals | None
) -> tuple[Prediction, Marginals | None]:
    """With the threshold of the task's positive label applied. The words of a span that it drops are outside."""
    answer = task.decided(example, default)
    if marginals is None or answer.spans == default.spans or OUTSIDE not in marginals.tags:
        return answer, marginals
    chosen, kept = marginals.chosen.copy(), answer.spans or ()
    for span in set(default.spans or ()).difference(kept):
        if not any(outer.start <= span.start and span.end <= outer.end for outer in kept):
            first, end = word_range(Span(*span[:3]), marginals.words)
            chosen[first:end] = marginals.probabilities[first:end, marginals.tags.index(OUTSIDE)]
    return answer, marginals._replace(chosen=chosen)


class ScoredBatch(NamedTuple):
    examples: Sequence[Example]
    windows: Any  # the task's own kind
    scores: Scores

    def default_answers(self, task: Task[Any]) -> list[tuple[Prediction, Marginals | None]]:
        """With each word's marginals, where the task is a tagger's."""
        examples, windows, scores = self
        if not task.per_token:
            return [(answer, None) for answer in task.default_answers(*self)]
        marginals: list[Marginals] = []
        inner = task.inner_probabilities(windows, scores) if isinstance(task, Ner) else []

        def decode(emissions: Floats, lengths: Integers, chain: Transitions) -> tuple[Integers, ForwardBackward]:
            """The task's one decoding, with its marginals kept."""
            path, posterior = scores.decode(emissions, lengths, chain)
            chosen = posterior.marginals[np.arange(len(path)), path]
            for words, (first, end) in zip(windows.words, pairwise(offsets_of(lengths).tolist()), strict=True):
                own, *layers = (layer[first:end] for layer in (posterior.marginals, *inner))
                marginals.append(Marginals(words, task.outputs, own, chosen[first:end], layers))
            return path, posterior

        answers = task.default_answers(examples, windows, scores._replace(decode=decode))
        return list(zip(answers, marginals, strict=True))


@dataclass(repr=False, eq=False)
class Pipeline(Model):
    task_spec: Task[Any]

    @abstractmethod
    def scored_batches(self, batches: Iterable[Sequence[Example]]) -> Iterator[ScoredBatch]: ...

    @property
    def task(self) -> TaskName:
        return self.task_spec.name

    @property
    def labels(self) -> tuple[str, ...]:
        return self.task_spec.labels

    @property
    def types(self) -> tuple[str, ...]:
        return self.task_spec.types if isinstance(self.task_spec, Ner) else self.labels

    @property
    def thresholds(self) -> Mapping[str, float]:
        task = self.task_spec
        if not isinstance(task, Multilabel):
            return {}
        thresholds = dict(zip(self.labels, task.thresholds, strict=True)) if task.thresholds else {}
        if task.positive is not None and task.positive_threshold is not None:
            thresholds[task.positive] = task.positive_threshold
        return thresholds

    @property
    def positive(self) -> str | None:
        return self.task_spec.positive

    def certainty_of(self, prediction: Prediction, marginals: Marginals | None) -> float:
        return scaled(super().certainty_of(prediction, marginals), self.task_spec.certainty_scale)

    def judged(self, examples: Iterable[Example]) -> Iterator[Judged]:
        return (Judged(*pair, self.certainty_of(*pair)) for pair in self.with_marginals(examples))

    def calibrate(self, dev: Sequence[Example]) -> None:
        for scored in self.scored_batches([dev] if dev else []):
            self.task_spec = self.task_spec.calibrate(*scored)

    def stream(self, examples: Iterable[Example]) -> Iterator[Prediction]:
        for scored in self.scored_batches(example_batches(examples)):
            yield from self.task_spec.decode(*scored)

    def with_marginals(self, examples: Iterable[Example]) -> Iterator[tuple[Prediction, Marginals | None]]:
        if not self.task_spec.per_token:
            return super().with_marginals(examples)
        return (
            decided(self.task_spec, example, *answer)
            for scored in self.scored_batches(example_batches(examples))
            for example, answer in zip(scored.examples, scored.default_answers(self.task_spec), strict=True)
        )

    def learned_chain(self) -> Transitions | None:
        """A tagger's transitions, with its scheme's constraints. None where it learned none."""
        if not self.task_spec.per_token:
            return None
        [(_, _, scores)] = self.scored_batches([[Example("word")]])
        chain = scores.chain
        return chain if chain and chain.transitions[np.isfinite(chain.transitions)].any() else None


@dataclass(repr=False, eq=False)
class WindowedPipeline(Pipeline):
    subwords: SubwordTokenizer
    window_config: WindowConfig
    backend: Backend

    def scored_batches(self, batches: Iterable[Sequence[Example]]) -> Iterator[ScoredBatch]:
        pending = None
        for batch in batches:
            windows = self.task_spec.windows(batch, self.subwords, self.window_config)
            finished = pending and ScoredBatch(pending[0], pending[1], pending[2]())
            pending = batch, windows, self.backend(windows)
            if finished:
                yield finished
        if pending:
            yield ScoredBatch(pending[0], pending[1], pending[2]())
