"""The page that `evaluate --report` writes."""

from pathlib import Path

from finetune.console import say
from finetune.data.load import source_name
from finetune.models.fetch import fetch
from finetune.publishing.report.answers import Evaluation
from finetune.publishing.report.page import render_page
from finetune.workflows.opening import short_name
from finetune.workflows.outputs import output_file
from finetune.workflows.runs import training_history


def write_report(out: Path, model: str, data: str, evaluation: Evaluation) -> None:
    parts = {Path(source_name(data)).name: evaluation}
    history = training_history(fetch(model).folder) if Path(model).expanduser().is_dir() else {}
    page = render_page(short_name(model), evaluation.report.task, parts, history)
    with output_file(out) as file:
        file.write(page)
    say(f"Report: {out}")
