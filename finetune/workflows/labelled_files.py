"""The files that the labelling steps write."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from finetune.data.writers import WRITERS
from finetune.errors import UserError
from finetune.workflows.outputs import output_file

_OTHER_FORMATS = (".xlsx", ".csv", ".tsv", ".parquet", ".gz", *WRITERS["conll"].suffixes)


def require_new(out: Path | None, overwrite: bool) -> None:
    """An earlier file may hold a person's work, or be what their work must be merged into."""
    path = out and out.expanduser()
    if path and path.is_dir():
        raise UserError(f"{out} is a folder. Name a file to write.")
    if path and path.is_file() and path.stat().st_size and not overwrite:
        raise UserError(f"{out} exists already. Give another --out, or --overwrite.")


def require_json_lines(out: Path | None) -> None:
    if out and out.suffix.lower() in _OTHER_FORMATS:
        raise UserError(f"This step writes JSON lines, not {out.suffix}. Give --out {out.with_suffix('.jsonl')}.")


def write_records(records: Iterable[Mapping[str, Any]], out: Path | None) -> None:
    with output_file(out) as file:
        for record in records:
            file.write(json.dumps(record, ensure_ascii=False, default=str).encode("utf-8", "backslashreplace") + b"\n")
