"""The page that `evaluate --report` writes."""

from pathlib import Path
from typing import Any

from finetune.data.sources import source_name
from finetune.messages import say
from finetune.models.fetch import fetch
from finetune.publishing.report.answers import Evaluation
from finetune.publishing.report.page import render_page
from finetune.workflows.opening import short_name
from finetune.workflows.outputs import output_file
from finetune.workflows.runs import Run


def write_report(out: Path, model: str, data: str, evaluation: Evaluation) -> None:
    parts = {Path(source_name(data)).name: evaluation}
    page = render_page(short_name(model), evaluation.report.task, parts, _history(model))
    with output_file(out) as file:
        file.write(page)
    say(f"Report: {out}")


def _history(model: str) -> dict[str, Any]:
    """Of its training, where the model lies in a finished run."""
    if not Path(model).expanduser().is_dir():
        return {}
    folder = fetch(model).folder
    run = Run(folder.parent)
    return run.metrics.get("training", {}) if folder == run.folders.model and run.is_finished else {}
