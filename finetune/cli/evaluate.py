"""finetune evaluate, score, compare and explain"""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING

from finetune.api.evaluate import compare, evaluate, explain, score
from finetune.cli.main import add_settings, given_settings, interrupted_by_sigterm
from finetune.cli.predict import MODEL_HELP, add_fallback
from finetune.config import DataConfig, InferenceConfig

if TYPE_CHECKING:
    from finetune.metrics.report import Report

_DATA_HELP = "labelled data; of a folder or a hub data set, the test split"
_METRIC_HELP = "add a metric of the evaluate library"


def configure_evaluate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("data", metavar="DATA", help=_DATA_HELP)
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")
    parser.add_argument("--report", type=Path, metavar="F.html", help="also write a report of scores and mistakes")
    parser.add_argument("--metric", action="append", default=[], metavar="NAME", help=_METRIC_HELP)
    parser.add_argument("--by", metavar="COLUMN", help="also score each slice by this column, by `label` or by `file`")
    add_fallback(parser, "; with no --fallback, leave it out of the score")
    add_settings(parser, DataConfig, InferenceConfig)


@interrupted_by_sigterm()  # large data lies in a temporary folder
def run_evaluate(arguments: argparse.Namespace) -> None:
    flags = {name: getattr(arguments, name) for name in ("by", "below", "fallback", "metric", "report")}
    settings = given_settings(arguments, DataConfig) | given_settings(arguments, InferenceConfig)
    _print_report(evaluate(arguments.model, arguments.data, **flags, **settings), arguments.json)


def _print_report(report: Report, as_json: bool) -> None:
    from finetune.metrics.render import render

    print(json.dumps(report.to_json(), indent=2) if as_json else render(report))


def configure_score(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("gold", metavar="GOLD", help="labelled data; alone, it holds the predictions too, as conlleval's input does")
    add("predicted", metavar="PREDICTED", nargs="?", help="the same examples, in order, with predicted labels")
    add("--predicted-column", metavar="COLUMN", type=_score_column, help="the predictions: a name, or a number from 1")
    add("--json", action="store_true", help="print the scores as JSON")
    add("--metric", action="append", default=[], metavar="NAME", help=_METRIC_HELP)
    add_settings(parser, DataConfig)


def run_score(arguments: argparse.Namespace) -> None:
    flags = {name: getattr(arguments, name) for name in ("predicted_column", "metric")}
    report = score(arguments.gold, arguments.predicted, **flags, **given_settings(arguments, DataConfig))
    _print_report(report, arguments.json)


def _score_column(word: str) -> int | str:
    return int(word) if word.isdecimal() and int(word) else word


def configure_compare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("models", metavar="MODEL", nargs="+", help=f"two or more for one task, each {MODEL_HELP}")
    add("--data", required=True, help=_DATA_HELP)
    add("--json", action="store_true", help="print the scores as JSON")
    add_settings(parser, DataConfig, InferenceConfig)


def run_compare(arguments: argparse.Namespace) -> None:
    settings = given_settings(arguments, DataConfig) | given_settings(arguments, InferenceConfig)
    ranking = compare(arguments.models, arguments.data, **settings)

    from finetune.metrics.comparison import render_ranking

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
    settings = given_settings(arguments, InferenceConfig)
    lists = explain(arguments.model, arguments.text, pair=arguments.pair, count=arguments.count, **settings)

    from finetune.metrics.render import render_weights

    as_json = {title: [item._asdict() for item in items] for title, items in lists.items()}
    print(json.dumps(as_json, indent=2) if arguments.json else render_weights(lists))
