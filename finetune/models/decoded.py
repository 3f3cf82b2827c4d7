"""A model whose back end only makes scores, and leaves the answer to its task."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from finetune.crf.forward_backward import Posterior
from finetune.data.types import Example, Prediction
from finetune.decoding.chain import Chain, Floats, Integers
from finetune.encoding.ragged import bounds_of
from finetune.models.base import Model
from finetune.models.batches import example_batches
from finetune.models.certainty import Marginals
from finetune.reading import TaskName
from finetune.tasks.base import Scores, Task
from finetune.tasks.sequence_classification import Multilabel


class Scored(NamedTuple):
    examples: Sequence[Example]
    windows: Any  # the task's own kind
    scores: Scores


@dataclass(repr=False, eq=False)
class DecodedModel(Model):
    job: Task[Any]

    @abstractmethod
    def scored_batches(self, batches: Iterable[Sequence[Example]]) -> Iterator[Scored]: ...

    @property
    def task(self) -> TaskName:
        return self.job.name

    @property
    def labels(self) -> tuple[str, ...]:
        return self.job.labels

    @property
    def thresholds(self) -> Mapping[str, float]:
        tuned = self.job.thresholds if isinstance(self.job, Multilabel) else None
        return dict(zip(self.labels, tuned, strict=True)) if tuned else {}

    def tune(self, dev: Sequence[Example]) -> None:
        for scored in self.scored_batches([dev] if dev else []):
            self.job = self.job.tuned(*scored)

    def stream(self, examples: Iterable[Example]) -> Iterator[Prediction]:
        for scored in self.scored_batches(example_batches(examples)):
            yield from self.job.answer(*scored)

    def with_marginals(self, examples: Iterable[Example]) -> Iterator[tuple[Prediction, Marginals | None]]:
        if not self.job.by_token:
            return super().with_marginals(examples)
        return (pair for scored in self.scored_batches(example_batches(examples)) for pair in self._tagged(scored))

    def _tagged(self, scored: Scored) -> Iterator[tuple[Prediction, Marginals]]:
        examples, windows, scores = scored
        marginals: list[Marginals] = []

        def decode(emissions: Floats, lengths: Integers, chain: Chain) -> tuple[Integers, Posterior]:
            """The task's one decoding, with its marginals kept."""
            path, posterior = scores.decode(emissions, lengths, chain)
            chosen = posterior.marginals[np.arange(len(path)), path]
            for words, (first, end) in zip(windows.words, pairwise(bounds_of(lengths).tolist()), strict=True):
                marginals.append(Marginals(words, self.job.outputs, posterior.marginals[first:end], chosen[first:end]))
            return path, posterior

        return zip(self.job.answer(examples, windows, scores._replace(decode=decode)), marginals, strict=True)

    def learned_chain(self) -> Chain | None:
        """A tagger's transitions, with its scheme's constraints. None where it learned none."""
        if not self.job.by_token:
            return None
        [(_, _, scores)] = self.scored_batches([[Example("word")]])
        chain = scores.chain
        return chain if chain and chain.transitions[np.isfinite(chain.transitions)].any() else None
