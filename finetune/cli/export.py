"""finetune export MODEL DIR"""

import argparse
from pathlib import Path

from finetune.cli.flags import add_settings, given_settings
from finetune.config import Inference
from finetune.console import printable
from finetune.reading import Reading
from finetune.running import Running


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run, a model's folder or a hub id")
    parser.add_argument("out", metavar="DIR", type=Path, help="a new or empty folder for the export")
    parser.add_argument("--int8", action="store_true", help="a quarter of the size, and faster on a CPU")
    parser.add_argument("--data", metavar="FILE", help="texts to check the export on; unset, a run's dev data")
    add_settings(parser, Reading, Inference, only=(vars(Reading()) | vars(Inference())).keys() - {"precision"})


def run(arguments: argparse.Namespace) -> None:
    from finetune.workflows.export import export

    reading, running = given_settings(arguments, Reading), Running.parse(given_settings(arguments, Inference))
    checked = export(arguments.model, arguments.out, running, int8=arguments.int8, data=arguments.data, reading=reading)
    print(printable("\n".join([*checked, f"The export is in {arguments.out}."])))
