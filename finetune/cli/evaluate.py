"""finetune evaluate"""

import argparse
import json

from finetune.cli.flags import add_settings, given_settings
from finetune.reading import Reading
from finetune.running import Running


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run, a model's folder or a hub id")
    parser.add_argument("data", metavar="DATA", help="labelled data; of a folder or a hub data set, the test part")
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")
    parser.add_argument(
        "--metric", action="append", default=[], metavar="NAME", help="add a metric of the evaluate library"
    )
    add_settings(parser, Reading, Running)


def run(arguments: argparse.Namespace) -> None:
    running = Running.parse(given_settings(arguments, Running))

    from finetune.models.loading import load_model
    from finetune.scoring.table import render

    model = load_model(arguments.model, running)
    report = model.evaluate(arguments.data, metrics=arguments.metric, **given_settings(arguments, Reading))
    print(json.dumps(report.to_json(), indent=2) if arguments.json else render(report))
