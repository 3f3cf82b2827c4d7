"""Early dev scores, by which a search ends the trials that lag behind."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from finetune.models.train_records import TrainInputs

STAGES = (1 / 8, 3 / 8)  # shares of a run, so that runs of different lengths can be compared


@dataclass(frozen=True, kw_only=True)
class PrunableInputs(TrainInputs):
    report: Callable[[float, int], None]  # takes a dev score and its stage, and raises to end the run

    def watched(self, updates: Iterator[None], steps: int, score_dev: Callable[[], float]) -> Iterator[None]:
        """These scores choose no weights, so the run ends as it would without them."""
        stages = {math.ceil(share * steps): stage for stage, share in enumerate(STAGES)}
        for step, _ in enumerate(updates, 1):
            if step in stages:
                self.report(score_dev(), stages[step])
            yield
