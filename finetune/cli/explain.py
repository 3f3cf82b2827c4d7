"""finetune explain"""

import argparse
import json

from finetune.cli.answering import MODEL_HELP
from finetune.cli.flags import add_settings, given_settings
from finetune.data.types import Example
from finetune.errors import UserError
from finetune.running import Running


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help=MODEL_HELP)
    add("--text", help="show the words that moved a classifier's answer for this text")
    add("--pair", help="the second text, for a model of pairs")
    add("--count", type=int, default=10, metavar="N", help="the length of each list (default: 10)")
    add("--json", action="store_true", help="print the lists as JSON")
    add_settings(parser, Running)


def run(arguments: argparse.Namespace) -> None:
    running = Running.parse(given_settings(arguments, Running))
    if arguments.count < 1:
        raise UserError("--count must be at least 1.")
    if arguments.pair is not None and arguments.text is None:
        raise UserError("--pair is the second text. Give the first with --text.")

    from finetune.metrics.score import render_weights
    from finetune.models.loading import load_model
    from finetune.workflows.explain import explain_answer, explain_model

    model = load_model(arguments.model, running)
    if arguments.text is None:
        lists = explain_model(model, arguments.count)
    else:
        lists = explain_answer(model, Example(arguments.text, arguments.pair, file="--text", line=1), arguments.count)
    as_json = {title: [item._asdict() for item in items] for title, items in lists.items()}
    print(json.dumps(as_json, indent=2) if arguments.json else render_weights(lists))
