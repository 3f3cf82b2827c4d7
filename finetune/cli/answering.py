"""What the commands that run a model share: the cascade's flags, and where their output may go."""

import argparse
from collections.abc import Iterable
from pathlib import Path

from finetune.errors import UserError
from finetune.workflows.outputs import is_input, lies_in

MODEL_HELP = "a run, a model's folder, a hub id, or a YAML file of rules or of a prompt"
_OTHER_FORMATS = (".xlsx", ".csv", ".tsv", ".parquet", ".gz", ".conll", ".bio", ".iob", ".iob2")


def add_fallback(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--fallback", metavar="MODEL", help="a second model, for the items that the first is unsure of")
    parser.add_argument("--below", type=float, metavar="P", help="hand on an item whose certainty is below P, 0 to 1")


def check_fallback(arguments: argparse.Namespace) -> None:
    if arguments.below is not None and not arguments.fallback:
        raise UserError("--below needs a model to hand items to. Give --fallback MODEL.")
    if arguments.below is not None and not 0 <= arguments.below <= 1:
        raise UserError(f"--below is a certainty from 0 to 1, not {arguments.below:g}.")


def require_apart(out: Path | None, flag: str, inputs: Iterable[str | None], models: Iterable[str | None]) -> None:
    """An output replaces no input, and no part of a model or of the run that holds it."""
    if out is None:
        return
    if any(is_input(out.expanduser(), source) for source in inputs if source):
        raise UserError(f"{out} is the input, or lies in it. Give another {flag}.")
    for path in (Path(model).expanduser() for model in models if model):
        run = path if (path / "model").is_dir() else path.parent
        own = [run / "model" if run == path else path, run / "metrics.json", run / "recipe.yaml"]
        if any(lies_in(out, part) for part in own):
            raise UserError(f"{out} is in the model's folder. Give another {flag}.")


def require_json_lines(out: Path | None) -> None:
    if out and out.suffix.lower() in _OTHER_FORMATS:
        raise UserError(
            f"This step writes JSON lines, not {out.suffix}. Give --out {out.with_suffix('.jsonl')}; "
            "`finetune data convert` turns that into CSV, TSV or CoNLL."
        )
