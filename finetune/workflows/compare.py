"""Score several models on the same data, with what each costs."""

import gc
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from finetune.console import log
from finetune.data.sources import is_read_once
from finetune.data.types import Example, Prediction
from finetune.errors import UserError
from finetune.labelling.llm.model import PromptedModel
from finetune.metrics.comparison import Cost, Ranking, rank
from finetune.metrics.report import Report
from finetune.models.base import Model
from finetune.models.loading import fetch
from finetune.workflows.runs import training_history


def compare(
    names: Sequence[str], load: Callable[[str], tuple[Model, str | None]], data: object, data_config: Mapping[str, Any]
) -> Ranking:
    """`load` gives the model of a name, and where it is saved.

    The data is read anew for each model, since a model's own labels decide how the gold's are spelled.
    """
    if is_read_once(data):
        raise UserError("The data is read once for each model, so it cannot come from a pipe. Give --data a file.")
    reports: dict[str, Report] = {}
    costs: dict[str, Cost] = {}
    for name in names:
        log(f"Scoring {name}.")
        model, saved = load(name)
        reports[name], costs[name] = measure(model, saved, _paired_examples(model, name, data, data_config, reports))
        del model
        gc.collect()  # one model in memory at a time
    return rank(reports, costs)


def measure(model: Model, name: str | Path | None, examples: Sequence[Example]) -> tuple[Report, Cost]:
    if isinstance(model, PromptedModel):  # an answer from the cache counts at what it first cost
        report = model.report(examples)
        speed = len(examples) / model.seconds if model.seconds else None
        return report, Cost(examples_per_second=speed, tokens=sum(model.tokens) if model.tokens else None)
    predictions, cost = timed_predictions(model, name, examples)
    return model.scored(examples, predictions, ()), cost


def timed_predictions(
    model: Model, name: str | Path | None, examples: Sequence[Example]
) -> tuple[list[Prediction], Cost]:
    list(model.stream(examples[:1]))  # the first answer also pays for imports
    started = time.perf_counter()
    predictions = list(model.stream(examples))
    speed = len(examples) / (time.perf_counter() - started)
    if name is None or Path(name).expanduser().is_file():
        return predictions, Cost(examples_per_second=speed)
    folder = fetch(name).folder
    size = sum(path.stat().st_size for path in folder.iterdir() if path.is_file())
    return predictions, Cost(training_history(folder).get("seconds"), speed, size)


def _paired_examples(
    model: Model, name: str, data: object, config: Mapping[str, Any], earlier: Mapping[str, Report]
) -> list[Example]:
    # What a probability is scored as depends on the data. Any other task is known before a misreading can fail.
    examples = model.labelled(data, **config) if model.probability_of else []
    task = model.scored_as(examples)
    for other, report in earlier.items():
        if report.task != task:
            raise UserError(f"The task of {other} is {report.task}, but that of {name} is {task}. Give one task.")
    examples = examples or model.labelled(data, **config)
    for other, report in earlier.items():
        if report.examples != len(examples):
            raise UserError(
                f"{other} is scored on {report.examples:,} examples, but {name} on {len(examples):,}, so their "
                "scores do not pair up. Give data in which every text has a label."
            )
    return examples
