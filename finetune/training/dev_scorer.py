"""Scoring dev data during training, shared among the processes."""

import itertools
from collections.abc import Sequence
from typing import Any

from accelerate.utils import gather_object

from finetune.config import Recipe
from finetune.data.types import Example
from finetune.metrics.selection import dev_score
from finetune.models.pipeline import ScoredBatch, WindowedPipeline
from finetune.training.checkpoint import DevScore


class DevScorer:
    """It keeps the logits of the best score, so that calibrating needs no further pass over dev."""

    def __init__(self, model: WindowedPipeline, dev: Sequence[Example], accelerator: Any, recipe: Recipe) -> None:
        self._model, self._dev, self._accelerator, self._recipe = model, dev, accelerator, recipe
        # A document stays in one process, where its sentences are each other's context.
        keys = (example.document_key if model.window_config.context else None for example in dev)
        groups = itertools.groupby(enumerate(keys), key=lambda item: item[1] or item[0])
        shares = [[number for number, _ in group] for _, group in groups]
        self._numbers = list(itertools.chain(*shares[accelerator.process_index :: accelerator.num_processes]))
        self._best: tuple[DevScore, ScoredBatch] | None = None

    def score(self, step: int) -> DevScore:
        """Each process predicts a share. Gathered by their numbers, no example is lost or counted twice."""
        numbers = self._numbers
        batches = list(self._model.scored_batches([[self._dev[number] for number in numbers]] if numbers else []))
        predictions = [prediction for batch in batches for prediction in self._model.task_spec.decode(*batch)]
        found = dict(gather_object(list(zip(numbers, predictions, strict=True))))
        in_order = [found[number] for number in range(len(self._dev))]
        result = DevScore(step, dev_score(self._model.task, self._dev, in_order, self._recipe))
        if len(numbers) == len(self._dev) and (self._best is None or result.score >= self._best[0].score):
            self._best = result, batches[0]
        return result

    def calibrate(self, best: DevScore | None) -> None:
        """For the weights that scored `best`, which are in place."""
        if self._best and self._best[0] == best:
            self._model.task_spec = self._model.task_spec.calibrate(*self._best[1])
        else:  # they were scored before a resume, or by several processes
            self._model.calibrate(self._dev)
