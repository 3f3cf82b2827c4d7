"""finetune label. Each action is a module here with `configure(parser)` and `run(arguments)`."""

import argparse

from finetune.cli.label import llm, review, rules, select

ACTIONS = {
    "select": (select, "Choose the items of a pool that are most worth labelling next."),
    "rules": (rules, "Label text by keywords, regular expressions and gazetteers."),
    "llm": (llm, "Label text by prompting a language model."),
    "review": (review, "Send doubtful labels to a spreadsheet or Label Studio, and merge the corrections back."),
}


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    for name, (command, about) in ACTIONS.items():
        action = actions.add_parser(name, help=about, description=about, allow_abbrev=False)
        command.configure(action)
        action.set_defaults(action=command.run)


def run(arguments: argparse.Namespace) -> None:
    arguments.action(arguments)
