"""Reports as text for a terminal."""

import json
import unicodedata
from collections.abc import Callable, Mapping, Sequence

from finetune.messages import printable
from finetune.scoring.comparison import Standing
from finetune.scoring.report import Report

Column = Callable[[Standing], str]

_MOST_LABELS = 20
_WEAKEST_LABELS = 10
_MOST_CONFUSIONS = 5
_TITLES = {"f1": "F1", "macro_f1": "macro F1", "pearson": "Pearson", "spearman": "Spearman", "rmse": "RMSE"}


def render(report: Report) -> str:
    metrics = [f"{name}: {json.dumps(result, ensure_ascii=False)}" for name, result in report.metrics.items()]
    blocks = [_overall(report), _labels(report), _confusions(report), metrics, report.notes]
    return _paragraphs(blocks)


def render_standings(standings: Sequence[Standing], more: Mapping[str, Column] | None = None) -> str:
    """A row for each model. `more` adds columns, by their titles."""
    best = standings[0]
    name = best.report.headline[0]
    columns: dict[str, Column] = {
        "model": lambda row: row.model,
        _title(name): lambda row: _figure(name, row.report.headline[1]),
        "95% interval": lambda row: _range(*row.report.interval) if row.report.interval else "",
        "difference": lambda row: _figure(name, row.difference.value) if row.difference else "best",
        "paired 95% interval": lambda row: _range(name, *row.difference[1:]) if row.difference else "",
        **(more or {}),
    }
    grid = _grid(list(columns), [[cell(row) for cell in columns.values()] for row in standings], names=1)
    verdicts = [
        f"{row.model} is significantly worse than {best.model}."
        if row.difference.is_significant
        else f"The difference between {row.model} and {best.model} is not significant: it may be chance."
        for row in standings
        if row.difference
    ]
    notes = [f"{row.model}: {note}" for row in standings for note in row.report.notes]
    return _paragraphs([[*map(str.rstrip, grid)], [f"Examples: {best.report.examples:,}.", *verdicts], notes])


def _paragraphs(blocks: Sequence[Sequence[str]]) -> str:
    return "\n\n".join("\n".join(map(_one_line, lines)) for lines in blocks if lines)


def _overall(report: Report) -> list[str]:
    figures = dict([report.headline]) | report.figures
    if report.confusions is not None and report.precision == report.accuracy:  # these three only repeat the accuracy
        figures = {name: value for name, value in figures.items() if name not in ("precision", "recall", "f1")}
    parts = [f"{_title(name)} {_figure(name, value)}" for name, value in figures.items()]
    trust = [f"95% interval of {_title(report.interval.name)}: {_range(*report.interval)}"] if report.interval else []
    trust += [] if report.calibration_error is None else [f"calibration error {report.calibration_error:.4f}"]
    return ["   ".join(line) for line in ([*parts, f"examples {report.examples:,}"], trust) if line]


def _title(name: str) -> str:
    return _TITLES.get(name, name)


def _range(name: str, low: float, high: float) -> str:
    return f"{_figure(name, low)} to {_figure(name, high)}"


def _figure(name: str, value: float) -> str:
    if name == "rmse":
        return f"{value:.4g}"
    return f"{value:.4f}" if name in ("pearson", "spearman") else _percent(value)


def _percent(fraction: float) -> str:
    return f"{100 * fraction:.2f}"


def _labels(report: Report) -> list[str]:
    scores, footer = list((report.per_label or {}).items()), []
    if len(scores) > _MOST_LABELS:
        footer = [f"These are the weakest {_WEAKEST_LABELS} of {len(scores):,} labels; --json gives them all."]
        scores = sorted(scores, key=lambda item: (item[1].f1, -item[1].support))[:_WEAKEST_LABELS]
    rows = [[label, *map(_percent, score[:3]), f"{score.support:,}"] for label, score in scores]
    return _grid(["label", "precision", "recall", "F1", "support"], rows, names=1) + footer


def _confusions(report: Report) -> list[str]:
    commonest = (report.confusions or ())[:_MOST_CONFUSIONS]
    rows = [[gold, "(missing)" if found is None else found, f"{times:,}"] for gold, found, times in commonest]
    return _grid(["gold", "mistaken for", "times"], rows, names=2)


def _grid(header: Sequence[str], rows: Sequence[Sequence[str]], names: int) -> list[str]:
    """The first `names` columns are set to the left, and the numbers after them to the right."""
    if not rows:
        return []
    columns = []
    for index, column in enumerate(zip(header, *rows, strict=True)):
        cells = [_one_line(cell) for cell in column]
        width = max(map(_width, cells))
        pad = str.ljust if index < names else str.rjust
        columns.append([pad(cell, width + len(cell) - _width(cell)) for cell in cells])
    return ["  ".join(row) for row in zip(*columns, strict=True)]


def _width(text: str) -> int:
    return sum(0 if unicodedata.combining(char) else 1 + (unicodedata.east_asian_width(char) in "WF") for char in text)


def _one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")
