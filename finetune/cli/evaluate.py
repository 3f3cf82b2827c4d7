"""finetune evaluate"""

import argparse
import json
from pathlib import Path

from finetune.cli.answering import MODEL_HELP, add_fallback, check_fallback, require_apart
from finetune.cli.flags import add_settings, given_settings
from finetune.reading import Reading
from finetune.running import Running


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("data", metavar="DATA", help="labelled data; of a folder or a hub data set, the test part")
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")
    parser.add_argument("--report", type=Path, metavar="F.html", help="also write a page of the scores and mistakes")
    parser.add_argument(
        "--metric", action="append", default=[], metavar="NAME", help="add a metric of the evaluate library"
    )
    add_fallback(parser)
    add_settings(parser, Reading, Running)


def run(arguments: argparse.Namespace) -> None:
    running, reading = Running.parse(given_settings(arguments, Running)), given_settings(arguments, Reading)
    check_fallback(arguments)
    inputs = [arguments.data, *arguments.metric, *reading.get("labels", ())]
    require_apart(arguments.report, "--report", inputs, [arguments.model, arguments.fallback])

    from finetune.metrics.hf_evaluate import check_metrics
    from finetune.metrics.score import render, render_steps
    from finetune.publishing.report.answers import evaluation_of
    from finetune.workflows.evaluate import evaluate_cascade
    from finetune.workflows.opening import load_cascade, load_named
    from finetune.workflows.report import write_report

    check_metrics(arguments.metric)
    model = load_named(arguments.model, running, arguments.report)
    cascade = arguments.fallback and load_cascade(model, arguments.fallback, arguments.below, running, arguments.report)
    examples = model.labelled(arguments.data, **reading)
    if cascade:
        evaluation, steps = evaluate_cascade(cascade, examples, arguments.metric)
    else:
        evaluation, steps = evaluation_of(model, examples, arguments.metric), []
    if arguments.report:  # first, since a reader of the scores such as `head` may end the command
        write_report(arguments.report, arguments.model, arguments.data, evaluation)
    report = evaluation.report
    if arguments.json:
        curve = {"cascade": [step._asdict() for step in steps]} if steps else {}
        print(json.dumps(report.to_json() | curve, indent=2))
    else:
        print(render(report) + (f"\n\n{render_steps(steps, report.headline[0])}" if steps else ""))
