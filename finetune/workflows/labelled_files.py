"""The files that `label select` and `label review` write."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from finetune.data.writers import WRITERS
from finetune.errors import UserError
from finetune.workflows.outputs import lies_in, output_file

_OTHER_FORMATS = (".xlsx", ".csv", ".tsv", ".parquet", ".gz", *WRITERS["conll"].suffixes)


def require_free(out: Path | None, inputs: Iterable[str | None], overwrite: bool) -> None:
    """An earlier file may hold a person's work, or be what their work must be merged into."""
    if out is None:
        return
    for source in filter(None, inputs):
        if lies_in(out, source):
            raise UserError(f"{out} is the input {source}, or lies in it. Give another --out.")
    if out.expanduser().is_dir():
        raise UserError(f"{out} is a folder. Name a file to write.")
    if out.expanduser().is_file() and out.expanduser().stat().st_size and not overwrite:
        raise UserError(f"{out} exists already. Give another --out, or --overwrite.")


def require_json_lines(out: Path | None) -> None:
    if out and out.suffix.lower() in _OTHER_FORMATS:
        raise UserError(f"This step writes JSON lines, not {out.suffix}. Give --out {out.with_suffix('.jsonl')}.")


def model_folder(name: str | None) -> str | None:
    """The part of a run that no output may land in."""
    return f"{name}/model" if name and (Path(name).expanduser() / "model").is_dir() else name


def write_records(records: Iterable[Mapping[str, Any]], out: Path | None) -> None:
    with output_file(out) as file:
        for record in records:
            file.write(json.dumps(record, ensure_ascii=False, default=str).encode("utf-8", "backslashreplace") + b"\n")
