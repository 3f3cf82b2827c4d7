"""Several reports on the same examples, each set against the best."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from finetune.metrics.report import Report
from finetune.scoring.bootstrap import percentile_interval
from finetune.scoring.costs import Cost


class Difference(NamedTuple):
    """A headline figure minus the best one, with its paired 95% interval."""

    value: float
    low: float
    high: float

    @property
    def is_significant(self) -> bool:
        return not self.low <= 0 <= self.high


class Standing(NamedTuple):
    model: str
    report: Report
    difference: Difference | None  # None for the best
    cost: Cost

    def to_json(self) -> dict[str, Any]:
        gap = self.difference
        difference = None if gap is None else {**gap._asdict(), "significant": gap.is_significant}
        return {"model": self.model, **self.report.to_json(), "difference": difference, **self.cost._asdict()}


class Step(NamedTuple):
    """A cascade at one threshold."""

    below: float | None  # None hands on every item
    share: float  # of the items, that are handed on
    score: float  # the task's headline figure


def rank(reports: Mapping[str, Report], costs: Mapping[str, Cost]) -> list[Standing]:
    """The best first, and ties in the order given. The reports have intervals, and are of the same examples."""
    (winner, best), *others = sorted(reports.items(), key=lambda item: -item[1].headline[1])
    behind = (Standing(name, other, _minus(other, best), costs[name]) for name, other in others)
    return [Standing(winner, best, None, costs[winner]), *behind]


def _minus(report: Report, best: Report) -> Difference:
    name, figure = report.headline
    _, low, high = percentile_interval(name, np.subtract(report.resampled, best.resampled))
    return Difference(figure - best.headline[1], low, high)
