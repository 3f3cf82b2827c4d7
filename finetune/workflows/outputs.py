"""Writing a command's output without harming its input."""

import json
import os
import secrets
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from finetune.config import Sources, as_sources, named_sources
from finetune.console import until_reader_leaves
from finetune.data.io import lies_in
from finetune.errors import UserError

CONLL = (".conll", ".bio", ".iob", ".iob2")
TABLES = (".xlsx", ".csv", ".tsv", ".parquet")
_OTHER_FORMATS = (*TABLES, ".gz", *CONLL)


def is_input(out: Path, source: str) -> bool:
    """Whether writing `out` would harm what `source` is read from."""
    if source == "-":
        return out.exists() and os.path.samestat(out.stat(), os.fstat(sys.stdin.fileno()))
    stem, suffix = os.path.splitext(source)  # noqa: PTH122  (it may be no path)
    is_brat = suffix in (".ann", ".txt") and os.path.isfile(os.path.expanduser(f"{stem}.ann"))  # noqa: PTH111, PTH113
    return any(lies_in(out, path) for path in ([f"{stem}.ann", f"{stem}.txt"] if is_brat else [source]))


def require_apart(out: Path | None, flag: str, inputs: Iterable[object], models: Iterable[str | None]) -> None:
    """An output replaces no input, and no part of a model or of the run that holds it."""
    if out is None:
        return
    paths = (data for data in map(as_sources, inputs) if isinstance(data, str | Sources))  # a list of texts names none
    if any(is_input(out.expanduser(), source) for data in paths for source in named_sources(data)):
        raise UserError(f"{out} is the input, or lies in it. Give another {flag}.")
    for path in (Path(model).expanduser() for model in models if model):
        run = path if (path / "model").is_dir() else path.parent
        own = [run / "model" if run == path else path, run / "metrics.json", run / "recipe.yaml"]
        if any(lies_in(out, kept) for kept in own):
            raise UserError(f"{out} is in the model's folder. Give another {flag}.")


def require_json_lines(out: Path | None) -> None:
    if out and out.suffix.lower() in _OTHER_FORMATS:
        raise UserError(
            f"This step writes JSON lines, not {out.suffix}. Give --out {out.with_suffix('.jsonl')}; "
            "`finetune data convert` turns that into CSV, TSV or CoNLL."
        )


def require_replaceable(out: Path, overwrite: bool) -> None:
    """An earlier file may hold a person's work."""
    path = out.expanduser()
    if path.is_dir():
        raise UserError(f"{out} is a folder. Name a file to write.")
    if path.is_file() and path.stat().st_size and not overwrite:
        raise UserError(f"{out} exists already. Write somewhere else, or give --overwrite.")


def require_kept(out: Path, records: Sequence[Mapping[str, Any]]) -> None:
    """Records that only add to those of an earlier file may replace it unasked."""
    with suppress(OSError, ValueError, AttributeError):
        earlier = [json.loads(line) for line in out.read_bytes().splitlines()]
        later = [json.loads(line) for line in json_lines(records)]
        if all(old.items() <= new.items() for old, new in zip(earlier, later, strict=True)):
            return
    require_replaceable(out, overwrite=False)


def write_records(records: Iterable[Mapping[str, Any]], out: Path | None) -> None:
    with output_file(out) as file:
        file.writelines(json_lines(records))


def json_lines(records: Iterable[Mapping[str, Any]]) -> Iterator[bytes]:
    encode = json.JSONEncoder(ensure_ascii=False, default=str).encode
    # Half a surrogate pair has no UTF-8, and its escape is valid JSON.
    return (encode(record).encode("utf-8", "backslashreplace") + b"\n" for record in records)


@contextmanager
def output_file(out: Path | None) -> Iterator[BinaryIO]:
    """Standard output, or a file that takes the place of an older one only when it is complete.

    A pipe's reader that leaves, as `head` does, has what it wants: the block ends, and the command goes on after it.
    """
    if out is None:
        with until_reader_leaves(sys.stdout):
            yield sys.stdout.buffer
        return
    out = out.expanduser()
    if out.exists() and not out.is_file():  # a device or a pipe
        with out.open("wb") as file, until_reader_leaves(file):
            yield file
            file.flush()
        return
    out = out.resolve()  # a link stays a link
    out.parent.mkdir(parents=True, exist_ok=True)
    partial = out.with_name(f".{out.name[:50]}.{secrets.token_hex(8)}.partial")  # another command may write `out` too
    try:
        with partial.open("wb") as file:
            if out.exists():
                shutil.copymode(out, partial)
            yield file
        partial.replace(out)
    finally:
        partial.unlink(missing_ok=True)
