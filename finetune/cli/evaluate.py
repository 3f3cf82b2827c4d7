"""finetune evaluate, score, compare and explain"""

import argparse
import json
from pathlib import Path

from finetune.cli.main import add_settings, given_settings, parse_settings
from finetune.cli.predict import MODEL_HELP, add_fallback, check_fallback
from finetune.config import DataConfig, InferenceConfig
from finetune.data.types import Example
from finetune.errors import UserError
from finetune.workflows.outputs import require_apart

_DATA_HELP = "labelled data; of a folder or a hub data set, the test part"
_METRIC_HELP = "add a metric of the evaluate library"


def configure_evaluate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("data", metavar="DATA", help=_DATA_HELP)
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")
    parser.add_argument("--report", type=Path, metavar="F.html", help="also write a page of the scores and mistakes")
    parser.add_argument("--metric", action="append", default=[], metavar="NAME", help=_METRIC_HELP)
    add_fallback(parser)
    add_settings(parser, DataConfig, InferenceConfig)


def run_evaluate(arguments: argparse.Namespace) -> None:
    inference_config = parse_settings(arguments, InferenceConfig)
    data_config = given_settings(arguments, DataConfig)
    check_fallback(arguments)
    inputs = [arguments.data, *arguments.metric, *data_config.get("labels", ())]
    require_apart(arguments.report, "--report", inputs, [arguments.model, arguments.fallback])

    from finetune.metrics.comparison import render_steps
    from finetune.metrics.hf_evaluate import check_metrics
    from finetune.metrics.score import render
    from finetune.publishing.report.error_analysis import evaluate_model
    from finetune.workflows.evaluate import evaluate_cascade, write_report
    from finetune.workflows.predict import load_cascade, load_named

    check_metrics(arguments.metric)
    model = load_named(arguments.model, inference_config, arguments.report)
    cascade = arguments.fallback and load_cascade(
        model, arguments.fallback, arguments.below, inference_config, arguments.report
    )
    examples = model.labelled(arguments.data, **data_config)
    if cascade:
        evaluation, steps = evaluate_cascade(cascade, examples, arguments.metric)
    else:
        evaluation, steps = evaluate_model(model, examples, arguments.metric), []
    if arguments.report:  # first, since a reader of the scores such as `head` may end the command
        write_report(arguments.report, arguments.model, arguments.data, evaluation)
    report = evaluation.report
    if arguments.json:
        curve = {"cascade": [step._asdict() for step in steps]} if steps else {}
        print(json.dumps(report.to_json() | curve, indent=2))
    else:
        print(render(report) + (f"\n\n{render_steps(steps, report.headline[0])}" if steps else ""))


def configure_score(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("gold", metavar="GOLD", help="labelled data; alone, it holds the predictions too, as conlleval's input does")
    add("predicted", metavar="PREDICTED", nargs="?", help="the same examples, in order, with predicted labels")
    add("--predicted-column", metavar="COLUMN", type=_score_column, help="the predictions: a name, or a number from 1")
    add("--json", action="store_true", help="print the scores as JSON")
    add("--metric", action="append", default=[], metavar="NAME", help=_METRIC_HELP)
    add_settings(parser, DataConfig)


def run_score(arguments: argparse.Namespace) -> None:
    from finetune.metrics.score import render
    from finetune.workflows.score import score_files

    config = parse_settings(arguments, DataConfig)
    report = score_files(arguments.gold, arguments.predicted, config, arguments.predicted_column, arguments.metric)
    print(json.dumps(report.to_json(), indent=2) if arguments.json else render(report))


def _score_column(word: str) -> int | str:
    return int(word) if word.isdecimal() and int(word) else word


def configure_compare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("models", metavar="MODEL", nargs="+", help=f"two or more for one task, each {MODEL_HELP}")
    add("--data", required=True, help=_DATA_HELP)
    add("--json", action="store_true", help="print the scores as JSON")
    add_settings(parser, DataConfig, InferenceConfig)


def run_compare(arguments: argparse.Namespace) -> None:
    config = parse_settings(arguments, InferenceConfig)

    from finetune.metrics.comparison import render_ranking
    from finetune.workflows.compare import compare

    ranking = compare(arguments.models, arguments.data, given_settings(arguments, DataConfig), config)
    rows = [ranked.to_json() for ranked in ranking]
    print(json.dumps(rows, indent=2) if arguments.json else render_ranking(ranking))


def configure_explain(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help=MODEL_HELP)
    add("--text", help="show the words that moved a classifier's answer for this text")
    add("--pair", help="the second text, for a model of pairs")
    add("--count", type=int, default=10, metavar="N", help="the length of each list (default: 10)")
    add("--json", action="store_true", help="print the lists as JSON")
    add_settings(parser, InferenceConfig)


def run_explain(arguments: argparse.Namespace) -> None:
    config = parse_settings(arguments, InferenceConfig)
    if arguments.count < 1:
        raise UserError("--count must be at least 1.")
    if arguments.pair is not None and arguments.text is None:
        raise UserError("--pair is the second text. Give the first with --text.")

    from finetune.metrics.score import render_weights
    from finetune.models.loading import load_model
    from finetune.workflows.explain import explain_answer, explain_model

    model = load_model(arguments.model, config)
    if arguments.text is None:
        lists = explain_model(model, arguments.count)
    else:
        lists = explain_answer(model, Example(arguments.text, arguments.pair, file="--text", line=1), arguments.count)
    as_json = {title: [item._asdict() for item in items] for title, items in lists.items()}
    print(json.dumps(as_json, indent=2) if arguments.json else render_weights(lists))
