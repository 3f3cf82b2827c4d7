"""Fills the page's template."""

import base64
import hashlib
import re
from collections import Counter
from collections.abc import Mapping
from importlib.resources import files
from pathlib import PurePath
from typing import Any

import jinja2
from markupsafe import Markup

from finetune.console import printable
from finetune.metrics.report import Report
from finetune.metrics.score import figure_text, figure_title
from finetune.publishing.report import charts
from finetune.publishing.report.answers import Evaluation
from finetune.publishing.report.errors import find_mistakes, to_show
from finetune.publishing.report.excerpts import excerpt
from finetune.publishing.report.matrix import confusions, matrices
from finetune.reading import TaskName

MOST_LABELS, MOST_CONFUSIONS = 500, 10


def render_page(name: str, task: TaskName, parts: Mapping[str, Evaluation], history: Mapping[str, Any]) -> bytes:
    """Every part's scores are given, and the last one is shown in detail. `history` is a run's, or empty."""
    style, script, template = (_resource(file) for file in ("style.css", "filters.js", "page.html"))
    environment = jinja2.Environment(
        autoescape=True, finalize=_harmless, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"number": "{:,}".format, "tick": "{:,.10g}".format, "digest": _digest}
    environment.filters["lookup"] = lambda key, table: table[key]
    environment.globals |= {"title": figure_title, "figure": figure_text, "figures": _figures, "excerpt": excerpt}
    environment.globals |= {"path": PurePath, "WIDTH": charts.WIDTH, "HEIGHT": charts.HEIGHT}
    last = [*parts.values()][-1] if parts else None
    curves = charts.learning_curves(history, figure_title(last.report.headline[0]) if last else "score")
    details = _details(last) if last else {"calibration": []}
    page = environment.from_string(template).render(
        name=name, task=task, parts=parts, curves=curves, style=Markup(style), script=Markup(script), **details
    )
    return page.encode()


def _details(evaluation: Evaluation) -> dict[str, Any]:
    mistakes = find_mistakes(evaluation)
    shown = to_show(mistakes)
    errors = confusions(evaluation, mistakes) if evaluation.report.per_label else Counter()
    scores = sorted((evaluation.report.per_label or {}).items(), key=lambda item: (item[1].f1, -item[1].support))
    kinds_by_label: dict[str, Counter[str]] = {label: Counter() for mistake in shown for label in mistake.labels}
    for mistake in mistakes:
        for label in mistake.labels & kinds_by_label.keys():
            kinds_by_label[label][mistake.kind] += 1
    return {
        "calibration": charts.calibration(evaluation),
        "label_scores": scores[:MOST_LABELS],
        "label_count": len(scores),
        "matrices": matrices(evaluation, errors),
        "commonest": errors.most_common(MOST_CONFUSIONS),
        "mistakes": shown,
        "kinds": Counter(mistake.kind for mistake in mistakes),
        "kinds_by_label": dict(sorted(kinds_by_label.items())),
        "numbers": {label: number for number, label in enumerate(sorted(kinds_by_label))},
    }


def _figures(report: Report) -> dict[str, float]:
    """The headline first. With one label for each item, the micro figures would only repeat the accuracy."""
    repeats = ("precision", "recall", "f1") if report.confusions is not None else ()
    return dict([report.headline]) | {name: value for name, value in report.figures.items() if name not in repeats}


def _harmless(value: Any) -> Any:
    """Beyond escaping: control characters are spelled out, so that none reorders or hides what is near it."""
    return printable(re.sub(r"[\t\r]", " ", value)) if isinstance(value, str) and type(value) is not Markup else value


def _resource(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _digest(source: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}"
