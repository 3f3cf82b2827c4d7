"""Fills the page's template."""

import base64
import hashlib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.resources import files
from typing import Any
from urllib.parse import quote

import jinja2
from markupsafe import Markup

from finetune.console import printable
from finetune.metrics.render import ABSENT_LABELS, figure_title, macro_rule
from finetune.metrics.report import Report
from finetune.publishing.report.charts import HEIGHT, WIDTH, answer_charts, training_charts
from finetune.publishing.report.error_analysis import Evaluation, Mistake, as_intent, find_mistakes, to_show
from finetune.publishing.report.excerpts import excerpt
from finetune.publishing.report.formatting import figure, number, percent, rounded
from finetune.publishing.report.matrix import Pair, confusions, matrices, pairs_of
from finetune.publishing.report.places import places
from finetune.registry import TaskName

MAX_ROWS, MAX_CONFUSIONS = 500, 10


def render_page(
    name: str, task: TaskName, splits: Mapping[str, Evaluation], history: Mapping[str, Any], model: str = ""
) -> bytes:
    """Every split's scores are given, and the last one is shown in detail.

    `history` is a run's, or empty. `model` is the encoder or the simpler model that the run trained.
    """
    splits = {split.replace("cross_validation", "cross-validation"): own for split, own in splits.items()}
    values: dict[str, Any] = {"name": name, "task": task, "model": model, "splits": splits, "history": history}
    if splits:
        split, last = [*splits.items()][-1]
        values |= {"split": split, "charts": answer_charts(last), **_details(last)}
        values["curves"] = training_charts(history, last.report.headline[0])
    else:
        values |= {"charts": [], "curves": training_charts(history, "score")}
    values |= {"style": Markup(_resource("style.css")), "script": Markup(_resource("filters.js"))}
    return _environment().get_template("page.html").render(values).encode()


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_resource),
        autoescape=True,
        finalize=_printable,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": number, "percent": percent, "rounded": rounded, "digest": _digest}
    environment.filters |= {"key": _key, "cell_key": _cell_key, "breakable": _breakable}
    environment.globals |= {"title": figure_title, "figure": figure, "figures": _figures, "excerpt": excerpt}
    environment.globals |= {"WIDTH": WIDTH, "HEIGHT": HEIGHT, "ABSENT_LABELS": ABSENT_LABELS, "MAX_ROWS": MAX_ROWS}
    return environment


def _details(evaluation: Evaluation) -> dict[str, Any]:
    report = _with_intents(evaluation.report)
    mistakes = find_mistakes(evaluation)
    shown = to_show(mistakes)
    errors = confusions(mistakes) if report.per_label else Counter()
    grids, commonest = matrices(report.per_label or {}, errors), errors.most_common(MAX_CONFUSIONS)
    drawn = {pair for grid in grids for pair in grid.cells} | dict(commonest).keys()
    cells = ([pair for pair in pairs_of(mistake) if pair in drawn] for mistake in shown)
    return {
        "report": report,
        "slices": report.slices,
        "sliced_by": report.sliced_by,
        "label_scores": sorted(report.present_labels.items(), key=lambda item: (item[1].f1, -item[1].support)),
        "macro_rule": macro_rule(evaluation.report),
        "matrices": grids,
        "commonest": commonest,
        "mistakes": list(zip(shown, cells, places(shown, evaluation.answers), strict=True)),
        "kinds": Counter(mistake.kind for mistake in mistakes),
        "kinds_by_label": _kinds_by_label(mistakes, shown),
    }


def _with_intents(report: Report) -> Report:
    """A joint model's intents share the table and the matrix with its slots."""
    if not (intents := report.parts.get("intents")):
        return report
    per_label = {as_intent(label): score for label, score in (intents.per_label or {}).items()}
    return replace(report, per_label=per_label | dict(report.per_label or {}))


def _kinds_by_label(mistakes: Sequence[Mistake], shown: Sequence[Mistake]) -> dict[str, Counter[str]]:
    """Counts of all the mistakes, for each label that a shown one has."""
    counts: dict[str, Counter[str]] = {label: Counter() for mistake in shown for label in mistake.labels}
    for mistake in mistakes:
        for label in mistake.labels & counts.keys():
            counts[label][mistake.kind] += 1
    return dict(sorted(counts.items()))


def _figures(report: Report) -> dict[str, float]:
    """The headline first. With one label for each item, the micro figures would only repeat the accuracy."""
    repeat = report.confusions is not None and report.precision == report.accuracy
    figures = dict([report.headline]) | report.shown_figures
    return {name: value for name, value in figures.items() if not (repeat and name in ("precision", "recall", "f1"))}


def _key(name: str) -> str:
    """A label or a kind, as the page's address has it."""
    return quote(name, safe="", errors="surrogatepass")


def _cell_key(pair: Pair) -> str:
    """A margin is in brackets, which no label's key has."""
    return ":".join(_key(side.name) if side.is_label else f"({_key(side.name)})" for side in pair)


def _breakable(label: str) -> Markup:
    """Browsers do not wrap at an underscore of their own accord."""
    return Markup("_<wbr>").join(_printable(label).split("_"))


def _printable(value: Any) -> Any:
    """Beyond escaping: control characters are spelled out, so that none reorders or hides what is near it."""
    return printable(re.sub(r"[\t\r]", " ", value)) if isinstance(value, str) and type(value) is not Markup else value


def _resource(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _digest(source: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}"
