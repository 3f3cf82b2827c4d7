"""What the labelling steps share: their flags, and the guards on their output."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from finetune.cli.answering import require_apart
from finetune.cli.flags import given_settings
from finetune.errors import UserError
from finetune.reading import Reading
from finetune.running import Running

if TYPE_CHECKING:
    from finetune.models.model import Model

_OTHER_FORMATS = (".xlsx", ".csv", ".tsv", ".parquet", ".gz", ".conll", ".bio", ".iob", ".iob2")


def add_pool(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="texts in any format that train reads; - for stdin")
    parser.add_argument("--out", type=Path, help="write the JSON lines here, not to standard output")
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
    """It is no input. In a step that has --overwrite, an earlier file may hold a person's work, and so needs that."""
    given = vars(arguments)
    require_apart(out, flag, [*inputs, *given.get("labels", ())], [given.get("model")])
    path = out and out.expanduser()
    if path and path.is_dir():
        raise UserError(f"{out} is a folder. Name a file to write.")
    if path and path.is_file() and path.stat().st_size and not given.get("overwrite", True):
        raise UserError(f"{out} exists already. Give another --out, or --overwrite.")


def require_json_lines(out: Path | None) -> None:
    if out and out.suffix.lower() in _OTHER_FORMATS:
        raise UserError(f"This step writes JSON lines, not {out.suffix}. Give --out {out.with_suffix('.jsonl')}.")
