"""The page that `evaluate --report` writes."""

from pathlib import Path

from finetune.data.sources import source_name
from finetune.messages import say
from finetune.publishing.report.answers import Evaluation
from finetune.publishing.report.page import render_page
from finetune.workflows.cascade import model_folder, short_name
from finetune.workflows.outputs import output_file
from finetune.workflows.runs import Run


def write_report(out: Path, model: str, data: str, evaluation: Evaluation) -> None:
    folder = model_folder(model)
    run = Run(folder.parent)
    history = run.metrics.get("training", {}) if folder == run.folders.model and run.is_finished else {}
    page = render_page(short_name(model), evaluation.report.task, {Path(source_name(data)).name: evaluation}, history)
    with output_file(out) as file:
        file.write(page)
    say(f"Report: {out}")
