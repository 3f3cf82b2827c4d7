"""finetune compare MODEL MODEL... --data F"""

import argparse
import json

from finetune.cli.answering import MODEL_HELP
from finetune.cli.flags import add_settings, given_settings
from finetune.reading import Reading
from finetune.running import Running


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("models", metavar="MODEL", nargs="+", help=f"two or more for one task, each {MODEL_HELP}")
    add("--data", required=True, help="labelled data; of a folder or a hub data set, the test part")
    add("--json", action="store_true", help="print the scores as JSON")
    add_settings(parser, Reading, Running)


def run(arguments: argparse.Namespace) -> None:
    running = Running.parse(given_settings(arguments, Running))

    from finetune.metrics.score import render_standings
    from finetune.workflows.compare import compare

    standings = compare(arguments.models, arguments.data, given_settings(arguments, Reading), running)
    rows = [standing.to_json() for standing in standings]
    print(json.dumps(rows, indent=2) if arguments.json else render_standings(standings))
