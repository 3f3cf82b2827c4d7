"""finetune predict"""

import argparse
import os
import sys
from pathlib import Path

from finetune.cli.answering import MODEL_HELP, add_fallback, check_fallback, require_apart, require_json_lines
from finetune.cli.flags import add_settings, given_settings
from finetune.console import printable
from finetune.errors import UserError
from finetune.reading import Reading
from finetune.running import Running
from finetune.workflows.outputs import output_file


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("file", metavar="FILE", nargs="?", help="texts in any format that train reads; - for stdin")
    parser.add_argument("--text", action="append", help="a text to label, in place of a file; may be repeated")
    parser.add_argument("--pair", action="append", help="the second text of each --text, for a model of pairs")
    parser.add_argument("--out", type=Path, help="write the JSON lines here, not to standard output")
    parser.add_argument("--top-k", type=int, metavar="K", help="add the K likeliest classes")
    add_fallback(parser)
    add_settings(parser, Reading, Running)


def run(arguments: argparse.Namespace) -> None:
    running, reading = Running.parse(given_settings(arguments, Running)), given_settings(arguments, Reading)
    _check(arguments)
    source = _source(arguments)
    inputs = [source if isinstance(source, str) else None, *reading.get("labels", ())]
    require_apart(arguments.out, "--out", inputs, [arguments.model, arguments.fallback])
    require_json_lines(arguments.out)

    from finetune.cli.colours import coloured
    from finetune.workflows.opening import load_cascade, load_named
    from finetune.workflows.predict import bursts, with_origins, write_predictions

    model = load_named(arguments.model, running, arguments.out)
    if arguments.top_k and model.task not in ("classification", "multilabel"):
        raise UserError("--top-k ranks classes, and this model has none. Leave it out.")
    if arguments.fallback:
        model = load_cascade(model, arguments.fallback, arguments.below, running, arguments.out)
    examples = model.inputs(source, **reading)
    if arguments.text and model.task in ("ner", "pos") and not arguments.out and sys.stdout.isatty():
        has_colour = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        for prediction, origin in with_origins(model, examples):
            author = printable(f"  ({origin['label_source']})") if arguments.fallback else ""
            print(coloured(prediction, model.labels, has_colour) + author)
        return
    with output_file(arguments.out) as output:
        for part in bursts(examples) if source == "-" else [examples]:
            write_predictions(model, part, output, arguments.top_k)


def _check(arguments: argparse.Namespace) -> None:
    check_fallback(arguments)
    if arguments.fallback and arguments.below is None:
        raise UserError(
            "Say when to hand an item on, as in --below 0.8. `finetune evaluate --fallback` helps to choose."
        )
    if arguments.top_k is not None and arguments.top_k < 1:
        raise UserError("--top-k must be at least 1.")
    if arguments.pair and len(arguments.pair) != len(arguments.text or ()):
        raise UserError("Give one --pair for each --text.")
    if arguments.text and arguments.file:
        raise UserError("Give a FILE or --text, not both.")


def _source(arguments: argparse.Namespace) -> object:
    if arguments.text:
        return list(zip(arguments.text, arguments.pair, strict=True)) if arguments.pair else arguments.text
    if arguments.file is None and sys.stdin.isatty():
        raise UserError("There is nothing to label. Give a FILE, - for standard input, or --text.")
    return arguments.file or "-"
