"""finetune redact"""

import argparse
from pathlib import Path

from finetune.cli.answering import MODEL_HELP, require_apart
from finetune.cli.flags import add_settings, given_settings
from finetune.console import say
from finetune.errors import UserError
from finetune.reading import Reading
from finetune.running import Running

THRESHOLD = 0.05  # below this, dev data lost other text much faster than it gained spans


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help=f"a tagger of spans: {MODEL_HELP}")
    add("file", metavar="FILE", help="plain text, CSV, TSV, JSON, JSON lines or .xlsx; - for stdin")
    add("--out", type=Path, help="write the redacted copy here, not to standard output")
    add("--type", "--types", action="append", default=[], help="a span type to redact; may be repeated. Default: all.")
    add(
        "--threshold",
        type=float,
        default=THRESHOLD,
        metavar="P",
        help=f"redact a word that has this probability of lying in a span. Default: {THRESHOLD}.",
    )
    add(
        "--column",
        "--text-column",
        action="append",
        default=[],
        help="a column to redact, by name or number from 1; may be repeated. Default: the text columns, or else all.",
    )
    add("--keep", action="append", default=[], metavar="COLUMN", help="leave it, even where it repeats redacted words")
    add("--encoding", default=Reading.encoding, help="of the file, and of its copy. Default: utf-8.")
    add("--header", action=argparse.BooleanOptionalAction, help="whether a table's first row names its columns")
    add_settings(parser, Running)


def run(arguments: argparse.Namespace) -> None:
    running = Running.parse(given_settings(arguments, Running))
    if not 0 < arguments.threshold <= 1:
        raise UserError(f"--threshold is a probability above 0 and up to 1, not {arguments.threshold:g}.")
    if both := set(arguments.column) & set(arguments.keep):
        raise UserError(f"{both.pop()} is given to both --column and --keep. Leave one out.")
    require_apart(arguments.out, "--out", [arguments.file], [arguments.model])

    from finetune.redaction.detect import Redactor
    from finetune.workflows.opening import load_named
    from finetune.workflows.redact import redact
    from finetune.workflows.redaction.finder import Finder

    model = load_named(arguments.model, running, arguments.out)
    types = [name for given in arguments.type for name in ([given] if given in model.labels else given.split(","))]
    finder = Finder(model, types, arguments.threshold)
    redactor = Redactor(finder, arguments.column, arguments.keep, model.columns.text if model.columns else None)
    reading = Reading(task="ner", encoding=arguments.encoding, header=arguments.header)
    redact(arguments.file, arguments.out, redactor, reading)
    for line in redactor.summary():
        say(line)
