"""Several reports on the same examples, each set against the best."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from finetune.console import grid
from finetune.display import Table
from finetune.metrics.render import figure_text, figure_title, interval_text, paragraphs
from finetune.metrics.report import Report, percentile_interval
from finetune.metrics.score import selection_score


class Cost(NamedTuple):
    """None where a figure is unknown, or is not one of this kind of model."""

    training_seconds: float | None = None
    examples_per_second: float | None = None
    bytes: int | None = None  # on disk
    tokens: int | None = None  # that a prompted model read and wrote


class Difference(NamedTuple):
    """A headline figure minus the best one, with its paired 95% interval."""

    value: float
    low: float
    high: float

    @property
    def is_significant(self) -> bool:
        return not self.low <= 0 <= self.high


class RankedModel(NamedTuple):
    model: str
    report: Report
    difference: Difference | None  # None for the best
    cost: Cost

    def to_json(self) -> dict[str, Any]:
        gap = self.difference
        difference = None if gap is None else {**gap._asdict(), "significant": gap.is_significant}
        return {"model": self.model, **self.report.to_json(), "difference": difference, **self.cost._asdict()}


class Ranking(Table[RankedModel]):
    """The best model first."""

    def _records(self) -> list[Mapping[str, Any]]:
        return [
            {"model": row.model, **row.report.summary()}
            | dict(zip(("difference", "difference_low", "difference_high"), row.difference or (None,) * 3, strict=True))
            | row.cost._asdict()
            for row in self
        ]


Column = Callable[[RankedModel], str]
_COSTS: dict[str, Column] = {
    "training s": lambda row: _amount(row.cost.training_seconds, ",.1f"),
    "examples/s": lambda row: _amount(row.cost.examples_per_second, ",.0f"),
    "MB": lambda row: _amount(row.cost.bytes and row.cost.bytes / 1e6, ",.2f"),
    "tokens": lambda row: _amount(row.cost.tokens, ","),
}


def rank(reports: Mapping[str, Report], costs: Mapping[str, Cost]) -> Ranking:
    """The best first, and ties in the order given. The reports have intervals, and are of the same examples."""
    (winner, best), *others = sorted(reports.items(), key=lambda item: -selection_score(item[1]))
    behind = (RankedModel(name, other, _minus(other, best), costs[name]) for name, other in others)
    return Ranking([RankedModel(winner, best, None, costs[winner]), *behind])


def render_ranking(ranking: Sequence[RankedModel]) -> str:
    """A row for each model, with the costs that any of them has."""
    best = ranking[0]
    name = best.report.headline[0]
    columns: dict[str, Column] = {
        "model": lambda row: row.model,
        figure_title(name): lambda row: figure_text(name, row.report.headline[1]),
        "95% interval": lambda row: interval_text(*row.report.interval) if row.report.interval else "",
        "difference": lambda row: figure_text(name, row.difference.value) if row.difference else "best",
        "paired 95% interval": lambda row: interval_text(name, *row.difference[1:]) if row.difference else "",
    }
    columns |= {title: cell for title, cell in _COSTS.items() if any(map(cell, ranking))}
    rows = grid(list(columns), [[cell(row) for cell in columns.values()] for row in ranking], names=1)
    worse = [row.model for row in ranking if row.difference and row.difference.is_significant]
    verdicts = [
        f"The difference between {row.model} and {best.model} is not significant: it may be chance."
        for row in ranking[1:]
        if row.model not in worse
    ]
    if worse:
        verb = "is" if len(worse) == 1 else "are"
        verdicts.append(f"{', '.join(worse)} {verb} significantly worse than {best.model}.")
    notes = [f"{row.model}: {note}" for row in ranking for note in row.report.notes]
    return paragraphs([[*map(str.rstrip, rows)], [f"Examples: {best.report.examples:,}.", *verdicts], notes])


def _minus(report: Report, best: Report) -> Difference:
    name, figure = report.headline
    _, low, high = percentile_interval(name, np.subtract(report.resampled, best.resampled))
    return Difference(figure - best.headline[1], low, high)


def _amount(value: float | None, spelling: str) -> str:
    return "" if value is None else format(value, ".2g" if 0 < value < 1 else spelling)
