"""finetune predict and redact, and the checks that the commands which run a model share."""

import argparse
import os
import sys
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

from finetune.api.predict import THRESHOLD, load_redactor, prediction_job
from finetune.cli.main import add_settings, given_settings
from finetune.config import DataConfig, InferenceConfig
from finetune.console import log, printable
from finetune.data.types import Prediction
from finetune.errors import UserError
from finetune.registry import SEQUENCE_TASKS

if TYPE_CHECKING:
    from finetune.workflows.prediction_job import PredictionJob

MODEL_HELP = "a run, a model's folder, a hub id, or a YAML file of rules or of a prompt"
_COLOURS = (36, 33, 35, 32, 34, 31, 96, 93, 95, 92, 94, 91)


def add_fallback(parser: argparse.ArgumentParser, otherwise: str = "") -> None:
    parser.add_argument("--fallback", metavar="MODEL", help="a second model, for the items that the first is unsure of")
    about = f"send an item to the fallback if its certainty is below P, 0 to 1{otherwise}"
    parser.add_argument("--below", type=float, metavar="P", help=about)


def configure_predict(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("file", metavar="FILE", nargs="?", help="texts in any format that train reads; - for stdin")
    parser.add_argument("--text", action="append", help="a text to label, in place of a file; may be repeated")
    parser.add_argument("--pair", action="append", help="the second text of each --text, for a model of pairs")
    about = "write here: JSON lines, or by the name's ending .csv, .tsv, .xlsx, .parquet or .conll"
    parser.add_argument("--out", type=Path, help=about)
    parser.add_argument("--overwrite", action="store_true", help="start again, and do not resume a stopped command")
    parser.add_argument("--processes", type=int, default=1, metavar="N", help="use N GPUs or cores. Default: 1.")
    parser.add_argument("--top-k", type=int, metavar="K", help="add the K likeliest classes")
    add_fallback(parser, "; with no --fallback, abstain")
    add_settings(parser, DataConfig, InferenceConfig)


def run_predict(arguments: argparse.Namespace) -> None:
    data = arguments.file
    if data is None and not arguments.text and not arguments.pair:
        if sys.stdin.isatty():
            raise UserError("There is nothing to label. Give a FILE, - for standard input, or --text.")
        data = "-"
    flags = {name: getattr(arguments, name) for name in ("text", "pair", "top_k", "fallback", "below", "processes")}
    settings = given_settings(arguments, DataConfig) | given_settings(arguments, InferenceConfig)
    job = prediction_job(arguments.model, data, out=arguments.out, settings=settings, **flags)
    if arguments.text and job.model.task not in SEQUENCE_TASKS and not arguments.out and sys.stdout.isatty():
        _print_spans(job)
    else:
        job.write(arguments.out, arguments.overwrite)


def _print_spans(job: PredictionJob) -> None:
    from finetune.workflows.predict import with_origins

    has_colour = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    for answer, origin in with_origins(job.model, job.examples(), job.below):
        shown = _highlight_spans(answer, job.model.labels, has_colour)
        if "fallback" in origin:
            shown += printable(f"  ({origin['label_source']})")
        print(shown + "  (abstained)" * origin.get("abstained", False))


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
    about = f"redact a word whose probability of being in a span passes P. Default: {THRESHOLD}."
    add("--threshold", type=float, default=THRESHOLD, metavar="P", help=about)
    about = "a column for the model to read, by name or number from 1; may be repeated. Default: all."
    add("--column", "--text-column", action="append", default=[], help=about)
    about = "a column to leave as it is, even where it repeats redacted words; may be repeated"
    add("--keep", action="append", default=[], metavar="COLUMN", help=about)
    add("--encoding", default=DataConfig.encoding, help="of the input and the output. Default: utf-8.")
    add("--header", action=argparse.BooleanOptionalAction, help="whether a table's first row names its columns")
    add_settings(parser, InferenceConfig)


def run_redact(arguments: argparse.Namespace) -> None:
    flags = {name: getattr(arguments, name) for name in ("out", "type", "threshold", "column", "keep")}
    settings = given_settings(arguments, InferenceConfig)
    redactor = load_redactor(arguments.model, arguments.file, settings=settings, **flags)

    from finetune.workflows.redact import redact

    data_config = DataConfig(task="ner", encoding=arguments.encoding, header=arguments.header)
    redact(arguments.file, arguments.out, redactor, data_config)
    for line in redactor.summary():
        log(line)
