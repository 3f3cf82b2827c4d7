"""What the labelling steps share: their flags, and the guards on their output."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from finetune.cli.answering import require_apart
from finetune.cli.flags import given_settings
from finetune.reading import Reading
from finetune.running import Running
from finetune.workflows.outputs import require_replaceable

if TYPE_CHECKING:
    from finetune.models.base import Model


def add_out(parser: argparse.ArgumentParser, about: str = "write the JSON lines here, not to standard output") -> None:
    parser.add_argument("--out", type=Path, help=about)
    parser.add_argument("--overwrite", action="store_true", help="replace an output file that exists")


def add_pool(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="texts in any format that train reads; - for stdin")
    add_out(parser)
    parser.add_argument("--json", action="store_true", help="print the report as JSON; the labels then need --out")
    parser.add_argument("--relabel", action="store_true", help="also label the texts that have a label")


def model_and_reading(arguments: argparse.Namespace) -> tuple["Model | None", Reading]:
    """For a step that can do without --model."""
    from finetune.workflows.opening import load_named

    settings, running = given_settings(arguments, Reading), Running.parse(given_settings(arguments, Running))
    if not arguments.model:
        return None, Reading.parse(settings)
    model = load_named(arguments.model, running, arguments.out)
    return model, model.reading(**settings)


def require_free(out: Path | None, arguments: argparse.Namespace, *inputs: str | None, flag: str = "--out") -> None:
    """It is no input, and replaces an earlier file only with --overwrite."""
    given = vars(arguments)
    require_apart(out, flag, [*inputs, *given.get("labels", ())], [given.get("model")])
    if out:
        require_replaceable(out, arguments.overwrite)
