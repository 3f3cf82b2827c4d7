"""Open the models that answer, and measure what handing items on gains."""

import math
from bisect import bisect_left
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from finetune.data.records import Example, Prediction
from finetune.errors import UserError
from finetune.messages import say
from finetune.models.cascade import Cascade
from finetune.models.facts import read_facts
from finetune.models.loading import load_model
from finetune.models.model import Model
from finetune.models.rules.model import RulesModel
from finetune.publishing.report.answers import Answer, Evaluation
from finetune.reading import TaskName
from finetune.running import Running
from finetune.scoring.grid import grid
from finetune.scoring.scorers import score
from finetune.scoring.table import figure_text, figure_title
from finetune.workflows.outputs import lies_in

SHARES = (0, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1)


class Step(NamedTuple):
    below: float | None  # None hands on every item
    share: float  # of the items, that are handed on
    score: float  # the task's headline figure


def model_folder(name: str) -> Path:
    """Where a MODEL on this machine lies: a run keeps it in model/."""
    path = Path(name).expanduser()
    return path / "model" if (path / "model").is_dir() else path


def short_name(name: str) -> str:
    """A hub id, or a folder's name without the path that leads to it."""
    path = Path(name).expanduser().resolve()
    if not path.exists():
        return name
    return path.parent.name if path.name == "model" else path.name


def load_named(name: str, running: Running, out: Path | None) -> Model:
    """A model that has a `source`, for a command that writes `out`."""
    model = load_model(name, running)
    if out and isinstance(model, RulesModel) and any(lies_in(out, path) for path in model.file.paths):
        raise UserError(f"{out} is a gazetteer that {name} reads. Write to another file.")
    model.source = model.source or f"model:{short_name(name)}"
    return model


def load_cascade(first: Model, fallback: str, below: float | None, running: Running, out: Path | None) -> Cascade:
    """A fallback that cannot serve fails now. One whose folder shows that it can is loaded when it is first needed."""
    if first.task == "regression":
        raise UserError("A regression model cannot say how sure it is, so it has no use for --fallback. Leave it out.")
    cascade = Cascade(first, lambda: load_named(fallback, running, out), math.inf if below is None else below)
    folder = model_folder(fallback)
    if (folder / "config.json").is_file() and (facts := read_facts(folder)):
        _require_alike(first, fallback, facts.task.name, facts.task.labels)
    else:
        _require_alike(first, fallback, cascade.second().task, cascade.second().labels)
    return cascade


def _require_alike(first: Model, fallback: str, task: TaskName, labels: Collection[str]) -> None:
    if task != first.task:
        raise UserError(f"The task of {fallback} is {task}, not {first.task}. Give a --fallback for the same task.")
    if set(labels).isdisjoint(first.labels):
        raise UserError(f"{fallback} shares no label with the first model. Give a --fallback with the same labels.")
    if others := sorted(set(labels) ^ set(first.labels)):
        say(f"Labels that only one of the two models knows: {len(others):,}, such as {', '.join(others[:5])}.")


def evaluate_cascade(
    cascade: Cascade, examples: Sequence[Example], metrics: Sequence[str]
) -> tuple[Evaluation, list[Step]]:
    """The cascade's answers, or without a threshold the first model's own, and the score at each share handed on."""
    has_threshold = math.isfinite(cascade.below)
    if not has_threshold:
        say(
            f"All {len(examples):,} examples go to the fallback, to score every share. --below P sends only the unsure."
        )
    answers = list(cascade.with_both(examples))
    certainties = sorted(certainty for _, certainty, _, _ in answers)

    def answers_at(below: float) -> list[Prediction]:
        return [handed if handed and certainty < below else own for _, certainty, own, handed in answers]

    thresholds = [below for share in SHARES if (below := _threshold(certainties, share)) < cascade.below]
    by_count = {bisect_left(certainties, below): below for below in [*reversed(thresholds), cascade.below]}
    steps = [
        Step(below if math.isfinite(below) else None, count / len(examples), figure)
        for count, below in sorted(by_count.items())
        for figure in [score(cascade.task, examples, answers_at(below)).headline[1]]
    ]
    predictions = answers_at(cascade.below if has_threshold else 0)
    report = cascade.scored(examples, predictions, metrics)
    asked = [handed for _, certainty, _, handed in answers if certainty < cascade.below]
    notes = [
        f"These scores are the cascade's: {len(asked):,} of {len(examples):,} examples were handed on."
        if has_threshold
        else "These scores are the first model's alone."
    ]
    if unanswered := asked.count(None):
        notes.append(f"Examples that the fallback left unanswered, which keep the first answer: {unanswered:,}.")
    return Evaluation(replace(report, notes=(*report.notes, *notes)), list(map(Answer, examples, predictions))), steps


def _threshold(certainties: Sequence[float], share: float) -> float:
    """The shortest decimal with that share of the sorted certainties below it; with fewer, where several are equal."""
    count = round(share * len(certainties))
    if count == len(certainties):
        return math.inf
    count = bisect_left(certainties, certainties[count])
    floors = (math.floor(certainties[count] * 10**digits) / 10**digits for digits in range(17))
    return (
        next((below for below in floors if bisect_left(certainties, below) == count), certainties[count])
        if count
        else 0
    )


def render_steps(steps: Sequence[Step], name: str) -> str:
    """`name` is that of the figure."""
    rows = [
        ["(all)" if step.below is None else repr(step.below), f"{step.share:.1%}", figure_text(name, step.score)]
        for step in steps
    ]
    return "\n".join(grid(["--below", "handed on", figure_title(name)], rows, names=1))
