"""finetune score GOLD [PREDICTED]"""

import argparse
import json

from finetune.cli.flags import add_settings, given_settings
from finetune.reading import Reading


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("gold", metavar="GOLD", help="labelled data; alone, it holds the predictions too, as conlleval's input does")
    add("predicted", metavar="PREDICTED", nargs="?", help="the same examples, in order, with predicted labels")
    add("--predicted-column", metavar="COLUMN", type=_column, help="the predictions: a name, or a number from 1")
    add("--json", action="store_true", help="print the scores as JSON")
    add("--metric", action="append", default=[], metavar="NAME", help="add a metric of the evaluate library")
    add_settings(parser, Reading)


def run(arguments: argparse.Namespace) -> None:
    from finetune.metrics.score import render
    from finetune.workflows.score import score_files

    reading = Reading.parse(given_settings(arguments, Reading))
    report = score_files(arguments.gold, arguments.predicted, reading, arguments.predicted_column, arguments.metric)
    print(json.dumps(report.to_json(), indent=2) if arguments.json else render(report))


def _column(word: str) -> int | str:
    return int(word) if word.isdecimal() and int(word) else word
