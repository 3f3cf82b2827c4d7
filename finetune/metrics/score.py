"""Reports as text for a terminal."""

import json
from collections.abc import Callable, Mapping, Sequence

from finetune.metrics.comparison import Standing, Step
from finetune.metrics.report import Report
from finetune.scoring.grid import grid, one_line

Column = Callable[[Standing], str]

_MOST_LABELS = 20
_WEAKEST_LABELS = 10
_MOST_CONFUSIONS = 5
_TITLES = {"f1": "F1", "macro_f1": "macro F1", "pearson": "Pearson", "spearman": "Spearman", "rmse": "RMSE"}
_COSTS: dict[str, Column] = {
    "training s": lambda row: _amount(row.cost.training_seconds, ",.1f"),
    "examples/s": lambda row: _amount(row.cost.examples_per_second, ",.0f"),
    "MB": lambda row: _amount(row.cost.bytes and row.cost.bytes / 1e6, ",.2f"),
    "tokens": lambda row: _amount(row.cost.tokens, ","),
}


def render(report: Report) -> str:
    metrics = [f"{name}: {json.dumps(result, ensure_ascii=False)}" for name, result in report.metrics.items()]
    blocks = [_overall(report), _labels(report), _confusions(report), metrics, report.notes]
    return _paragraphs(blocks)


def render_standings(standings: Sequence[Standing]) -> str:
    """A row for each model, with the costs that any of them has."""
    best = standings[0]
    name = best.report.headline[0]
    columns: dict[str, Column] = {
        "model": lambda row: row.model,
        figure_title(name): lambda row: figure_text(name, row.report.headline[1]),
        "95% interval": lambda row: _range(*row.report.interval) if row.report.interval else "",
        "difference": lambda row: figure_text(name, row.difference.value) if row.difference else "best",
        "paired 95% interval": lambda row: _range(name, *row.difference[1:]) if row.difference else "",
    }
    columns |= {title: cell for title, cell in _COSTS.items() if any(map(cell, standings))}
    rows = grid(list(columns), [[cell(row) for cell in columns.values()] for row in standings], names=1)
    worse = [row.model for row in standings if row.difference and row.difference.is_significant]
    verdicts = [
        f"The difference between {row.model} and {best.model} is not significant: it may be chance."
        for row in standings[1:]
        if row.model not in worse
    ]
    if worse:
        verb = "is" if len(worse) == 1 else "are"
        verdicts.append(f"{', '.join(worse)} {verb} significantly worse than {best.model}.")
    notes = [f"{row.model}: {note}" for row in standings for note in row.report.notes]
    return _paragraphs([[*map(str.rstrip, rows)], [f"Examples: {best.report.examples:,}.", *verdicts], notes])


def render_steps(steps: Sequence[Step], name: str) -> str:
    """`name` is that of the figure."""
    rows = [
        ["(all)" if step.below is None else repr(step.below), f"{step.share:.1%}", figure_text(name, step.score)]
        for step in steps
    ]
    return "\n".join(grid(["--below", "handed on", figure_title(name)], rows, names=1))


def render_weights(lists: Mapping[str, Sequence[tuple[str, float]]]) -> str:
    return _paragraphs(
        [[title, *(f"{weight:+11.4g}  {name}" for name, weight in items)] for title, items in lists.items()]
    )


def _paragraphs(blocks: Sequence[Sequence[str]]) -> str:
    return "\n\n".join("\n".join(map(one_line, lines)) for lines in blocks if lines)


def _overall(report: Report) -> list[str]:
    figures = dict([report.headline]) | report.figures
    if report.confusions is not None and report.precision == report.accuracy:  # these three only repeat the accuracy
        figures = {name: value for name, value in figures.items() if name not in ("precision", "recall", "f1")}
    parts = [f"{figure_title(name)} {figure_text(name, value)}" for name, value in figures.items()]
    trust = (
        [f"95% interval of {figure_title(report.interval.name)}: {_range(*report.interval)}"] if report.interval else []
    )
    trust += [] if report.calibration_error is None else [f"calibration error {report.calibration_error:.4f}"]
    return ["   ".join(line) for line in ([*parts, f"examples {report.examples:,}"], trust) if line]


def figure_title(name: str) -> str:
    return _TITLES.get(name, name)


def _range(name: str, low: float, high: float) -> str:
    return f"{figure_text(name, low)} to {figure_text(name, high)}"


def figure_text(name: str, value: float) -> str:
    if name == "rmse":
        return f"{value:.4g}"
    return f"{value:.4f}" if name in ("pearson", "spearman") else _percent(value)


def _amount(value: float | None, spelling: str) -> str:
    return "" if value is None else format(value, ".2g" if 0 < value < 1 else spelling)


def _percent(fraction: float) -> str:
    return f"{100 * fraction:.2f}"


def _labels(report: Report) -> list[str]:
    scores, footer = list((report.per_label or {}).items()), []
    if len(scores) > _MOST_LABELS:
        footer = [f"These are the weakest {_WEAKEST_LABELS} of {len(scores):,} labels; --json gives them all."]
        scores = sorted(scores, key=lambda item: (item[1].f1, -item[1].support))[:_WEAKEST_LABELS]
    rows = [[label, *map(_percent, score[:3]), f"{score.support:,}"] for label, score in scores]
    return grid(["label", "precision", "recall", "F1", "support"], rows, names=1) + footer


def _confusions(report: Report) -> list[str]:
    commonest = (report.confusions or ())[:_MOST_CONFUSIONS]
    rows = [[gold, "(missing)" if found is None else found, f"{times:,}"] for gold, found, times in commonest]
    return grid(["gold", "mistaken for", "times"], rows, names=2)
