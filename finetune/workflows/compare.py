"""Score several models on the same data."""

import gc
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from finetune.data.text_files import STANDARD_INPUT
from finetune.errors import UserError
from finetune.messages import say
from finetune.models.loading import load_model
from finetune.running import Running
from finetune.scoring.comparison import Standing, rank
from finetune.scoring.report import Report


def compare(models: Sequence[str], data: str, reading: Mapping[str, Any], running: Running) -> list[Standing]:
    """The data is read anew for each model, since a model's own labels decide how the gold's are spelled."""
    if len(models) < 2 or len(set(models)) < len(models):
        raise UserError("Give two or more models, each once. To score one model, use `finetune evaluate`.")
    if data == STANDARD_INPUT or Path(data[:200]).is_fifo():
        raise UserError("The data is read once for each model, so it cannot come from a pipe. Give --data a file.")
    reports: dict[str, Report] = {}
    for name in models:
        say(f"Scoring {name}.")
        reports[name] = _evaluate(name, data, reading, running, reports)
        gc.collect()  # one model in memory at a time
    return rank(reports)


def _evaluate(
    name: str, data: str, reading: Mapping[str, Any], running: Running, earlier: Mapping[str, Report]
) -> Report:
    model = load_model(name, running)
    for other, report in earlier.items():
        if report.task != model.task:
            raise UserError(f"The task of {other} is {report.task}, but that of {name} is {model.task}. Give one task.")
    report = model.evaluate(data, **reading)
    for other, before in earlier.items():
        if before.examples != report.examples:
            raise UserError(
                f"{other} is scored on {before.examples:,} examples, but {name} on {report.examples:,}, so their "
                "scores do not pair up. Give data in which every text has a label."
            )
    return report
