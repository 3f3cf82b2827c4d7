"""finetune predict and redact, and the checks that the commands which run a model share."""

import argparse
import os
import sys
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from finetune.cli.main import add_settings, given_settings, parse_settings
from finetune.config import DataConfig, InferenceConfig
from finetune.console import log, printable
from finetune.data.types import Prediction
from finetune.errors import UserError
from finetune.registry import SEQUENCE_TASKS
from finetune.workflows.outputs import CONLL, output_file, require_apart, require_json_lines

MODEL_HELP = "a run, a model's folder, a hub id, or a YAML file of rules or of a prompt"
_COLOURS = (36, 33, 35, 32, 34, 31, 96, 93, 95, 92, 94, 91)
THRESHOLD = 0.05  # below this, dev data lost other text much faster than it gained spans


def add_fallback(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--fallback", metavar="MODEL", help="a second model, for the items that the first is unsure of")
    parser.add_argument("--below", type=float, metavar="P", help="hand on an item whose certainty is below P, 0 to 1")


def check_fallback(arguments: argparse.Namespace) -> None:
    if arguments.below is not None and not arguments.fallback:
        raise UserError("--below needs a model to hand items to. Give --fallback MODEL.")
    if arguments.below is not None and not 0 <= arguments.below <= 1:
        raise UserError(f"--below is a certainty from 0 to 1, not {arguments.below:g}.")


def configure_predict(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("file", metavar="FILE", nargs="?", help="texts in any format that train reads; - for stdin")
    parser.add_argument("--text", action="append", help="a text to label, in place of a file; may be repeated")
    parser.add_argument("--pair", action="append", help="the second text of each --text, for a model of pairs")
    parser.add_argument("--out", type=Path, help="write JSON lines here; to a .conll file, word, gold and prediction")
    parser.add_argument("--top-k", type=int, metavar="K", help="add the K likeliest classes")
    add_fallback(parser)
    add_settings(parser, DataConfig, InferenceConfig)


def run_predict(arguments: argparse.Namespace) -> None:
    inference_config = parse_settings(arguments, InferenceConfig)
    data_config = given_settings(arguments, DataConfig)
    _check_predict_flags(arguments)
    source = _predict_source(arguments)
    inputs = [source if isinstance(source, str) else None, *data_config.get("labels", ())]
    require_apart(arguments.out, "--out", inputs, [arguments.model, arguments.fallback])
    is_conll = arguments.out is not None and arguments.out.suffix.lower() in CONLL
    if not is_conll:
        require_json_lines(arguments.out)

    from finetune.workflows.conlleval import write_conlleval
    from finetune.workflows.predict import bursts, load_cascade, load_named, with_origins, write_predictions

    model = load_named(arguments.model, inference_config, arguments.out)
    if arguments.top_k and model.task not in ("classification", "multilabel", "joint"):
        raise UserError("--top-k ranks classes, and this model has none. Leave it out.")
    if is_conll and model.task in SEQUENCE_TASKS:
        raise UserError(
            f"CoNLL holds a tag for each word, and the model's task is {model.task}. Give --out a .jsonl file."
        )
    if arguments.fallback:
        model = load_cascade(model, arguments.fallback, arguments.below, inference_config, arguments.out)
    examples = model.inputs(source, **data_config)
    if arguments.text and model.task not in SEQUENCE_TASKS and not arguments.out and sys.stdout.isatty():
        has_colour = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        for prediction, origin in with_origins(model, examples):
            author = printable(f"  ({origin['label_source']})") if arguments.fallback else ""
            print(_highlight_spans(prediction, model.labels, has_colour) + author)
        return
    with output_file(arguments.out) as output:
        if is_conll:
            write_conlleval(model, examples, output)
        else:
            for burst in bursts(examples) if source == "-" else [examples]:
                write_predictions(model, burst, output, arguments.top_k)


def _check_predict_flags(arguments: argparse.Namespace) -> None:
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


def _predict_source(arguments: argparse.Namespace) -> object:
    if arguments.text:
        return list(zip(arguments.text, arguments.pair, strict=True)) if arguments.pair else arguments.text
    if arguments.file is None and sys.stdin.isatty():
        raise UserError("There is nothing to label. Give a FILE, - for standard input, or --text.")
    return arguments.file or "-"


def _highlight_spans(prediction: Prediction, labels: Sequence[str], has_colour: bool) -> str:
    """The text, with each span as [words LABEL score], and then any intent."""
    marks: defaultdict[int, str] = defaultdict(str)
    around: list[tuple[int, str]] = []  # the end of each open span, and the style of its words
    for span in sorted(prediction.spans or (), key=lambda span: (span.start, -span.end)):
        around = [outer for outer in around if outer[0] >= span.end]
        about = printable(span.label) + ("" if span.score is None else f" {span.score:.2f}")
        colour = _COLOURS[labels.index(span.label) % len(_COLOURS)] if span.label in labels else 39
        after = "\x1b[0m" + (around[-1][1] if around else "")
        marks[span.start] += f"\x1b[{colour}m[\x1b[1m" if has_colour else "["
        marks[span.end] = (f"\x1b[22m {about}]{after}" if has_colour else f" {about}]") + marks[span.end]
        around.append((span.end, f"\x1b[{colour};1m"))
    edges = sorted({0, *marks, len(prediction.text)})
    shown = "".join(
        marks[start] + printable(prediction.text[start:end]) for start, end in pairwise([*edges, edges[-1]])
    )
    return shown if prediction.label is None else f"{shown}  {printable(prediction.label)} {prediction.score:.2f}"


def configure_redact(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help=f"a tagger of spans: {MODEL_HELP}")
    add("file", metavar="FILE", help="plain text, CSV, TSV, JSON, JSON lines, CoNLL or .xlsx; - for stdin")
    add("--out", type=Path, help="write the redacted copy here, not to standard output")
    add("--type", "--types", action="append", default=[], help="a span type to redact; may be repeated. Default: all.")
    about = f"redact a word that has this probability of lying in a span. Default: {THRESHOLD}."
    add("--threshold", type=float, default=THRESHOLD, metavar="P", help=about)
    about = "a column for the model to read, by name or number from 1; may be repeated. Default: all."
    add("--column", "--text-column", action="append", default=[], help=about)
    about = "a column to leave as it is, even where it repeats redacted words; may be repeated"
    add("--keep", action="append", default=[], metavar="COLUMN", help=about)
    add("--encoding", default=DataConfig.encoding, help="of the file, and of its copy. Default: utf-8.")
    add("--header", action=argparse.BooleanOptionalAction, help="whether a table's first row names its columns")
    add_settings(parser, InferenceConfig)


def run_redact(arguments: argparse.Namespace) -> None:
    inference_config = parse_settings(arguments, InferenceConfig)
    if not 0 < arguments.threshold <= 1:
        raise UserError(f"--threshold is a probability above 0 and up to 1, not {arguments.threshold:g}.")
    if both := set(arguments.column) & set(arguments.keep):
        raise UserError(f"{both.pop()} is given to both --column and --keep. Leave one out.")
    require_apart(arguments.out, "--out", [arguments.file], [arguments.model])

    from finetune.redaction.detect import Finder, Redactor
    from finetune.workflows.predict import load_named
    from finetune.workflows.redact import redact

    model = load_named(arguments.model, inference_config, arguments.out)
    types = [name for given in arguments.type for name in ([given] if given in model.labels else given.split(","))]
    finder = Finder(model, types, arguments.threshold)
    redactor = Redactor(finder, arguments.column, arguments.keep, model.columns.text if model.columns else None)
    data_config = DataConfig(task="ner", encoding=arguments.encoding, header=arguments.header)
    redact(arguments.file, arguments.out, redactor, data_config)
    for line in redactor.summary():
        log(line)
