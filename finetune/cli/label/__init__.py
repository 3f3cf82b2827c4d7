"""finetune label. Each action is a module here with `configure(parser)` and `run(arguments)`."""

import argparse
import importlib
import pkgutil

ACTIONS = {
    "select": "Choose the items of a pool that are most worth labelling next.",
    "rules": "Label text by keywords, regular expressions and gazetteers.",
    "llm": "Label text by prompting a language model.",
    "review": "Send doubtful labels to a spreadsheet or Label Studio, and merge the corrections back.",
}


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    for name in sorted((module.name for module in pkgutil.iter_modules(__path__)), key=list(ACTIONS).index):
        command = importlib.import_module(f"{__name__}.{name}")
        action = actions.add_parser(name, help=ACTIONS[name], description=ACTIONS[name], allow_abbrev=False)
        command.configure(action)
        action.set_defaults(action=command.run)


def run(arguments: argparse.Namespace) -> None:
    arguments.action(arguments)
