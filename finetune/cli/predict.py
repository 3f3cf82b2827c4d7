"""finetune predict"""

import argparse
import os
import sys
from pathlib import Path

from finetune.cli.flags import add_settings, given_settings
from finetune.errors import UserError
from finetune.reading import Reading
from finetune.running import Running
from finetune.workflows.outputs import lies_in, output_file


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run, a model's folder or a hub id")
    parser.add_argument("file", metavar="FILE", nargs="?", help="texts in any format that train reads; - for stdin")
    parser.add_argument("--text", action="append", help="a text to label, in place of a file; may be repeated")
    parser.add_argument("--pair", action="append", help="the second text of each --text, for a model of pairs")
    parser.add_argument("--out", type=Path, help="write the JSON lines here, not to standard output")
    parser.add_argument("--top-k", type=int, metavar="K", help="add the K likeliest classes")
    add_settings(parser, Reading, Running)


def run(arguments: argparse.Namespace) -> None:
    source = _source(arguments)
    running = Running.parse(given_settings(arguments, Running))

    from finetune.models.loading import load_model
    from finetune.workflows.predict import bursts, write_predictions

    model = load_model(arguments.model, running)
    examples = model.inputs(source, **given_settings(arguments, Reading))
    with output_file(arguments.out) as output:
        for part in bursts(examples) if source == "-" else [examples]:
            write_predictions(model, part, output, arguments.top_k)


def _source(arguments: argparse.Namespace) -> object:
    if arguments.top_k is not None and arguments.top_k < 1:
        raise UserError("--top-k must be at least 1.")
    if arguments.pair and len(arguments.pair) != len(arguments.text or ()):
        raise UserError("Give one --pair for each --text.")
    if arguments.text and arguments.file:
        raise UserError("Give a FILE or --text, not both.")
    if arguments.text:
        return list(zip(arguments.text, arguments.pair, strict=True)) if arguments.pair else arguments.text
    if arguments.file is None and sys.stdin.isatty():
        raise UserError("There is nothing to label. Give a FILE, - for standard input, or --text.")
    source: str = arguments.file or "-"
    if arguments.out and _is_input(arguments.out, source):
        raise UserError(f"{arguments.out} is the input, or lies in it. Give another --out.")
    model = Path(arguments.model)
    if arguments.out and lies_in(arguments.out, model / "model" if (model / "model").is_dir() else model):
        raise UserError(f"{arguments.out} is in the model's folder. Give another --out.")
    return source


def _is_input(out: Path, source: str) -> bool:
    if source == "-":
        return out.exists() and os.path.samestat(out.stat(), os.fstat(sys.stdin.fileno()))
    return lies_in(out, source)
