"""What can be told of a source without reading it: its files, whether it is large, and a digest of its bytes."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from xxhash import xxh3_128

from finetune.config import DataConfig, Sources, Split, named_sources
from finetune.data.formats.detect import data_paths, splits_of_folder
from finetune.data.formats.frames import is_dataset, is_frame
from finetune.data.formats.tables import frame_rows
from finetune.data.io import STANDARD_INPUT
from finetune.data.load import dataset_splits, open_source

LARGE_BYTES, LARGE_ROWS = 10_000_000, 150_000  # from here on, reading to disk is no slower
_COMPRESSED, _EXPANSION = (".gz", ".parquet"), 3


def is_large(source: object, config: DataConfig, split: Split) -> bool:
    """Never for a list, which is in memory already, or for a pipe or a URL, whose size is unknown."""
    parts = _parts(source, config, split)
    if not all(isinstance(part, Path) or _length(part) for part in parts):
        return False
    files = [part for part in parts if isinstance(part, Path)]
    size = sum(path.stat().st_size * (_EXPANSION if path.suffix in _COMPRESSED else 1) for path in files)
    rows = sum(_length(part) for part in parts)
    return size > LARGE_BYTES or rows > LARGE_ROWS


def is_read_once(source: object) -> bool:
    """As a pipe or a generator is."""
    names = named_sources(source) if isinstance(source, str | Sources) else []
    return isinstance(source, Iterator) or any(name == STANDARD_INPUT or Path(name[:200]).is_fifo() for name in names)


def source_digest(source: object, config: DataConfig, split: Split) -> str | None:
    """None where some of it cannot be read twice, or is a list."""
    digest = xxh3_128()
    for part in _parts(source, config, split):
        if isinstance(part, Path):
            digest.update(files_digest([part]).encode() + os.fsencode(part.parent.name + part.name))
        elif fingerprint := getattr(part, "_fingerprint", None):  # of a datasets.Dataset
            digest.update(fingerprint.encode())
        elif is_frame(part):
            for row in frame_rows(part):
                digest.update(ascii(row.cells).encode())
        else:
            return None
    return digest.hexdigest()


def files_digest(paths: Iterable[Path]) -> str:
    digest = xxh3_128()
    for path in paths:
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
        digest.update(b"\0")
    return digest.hexdigest()


def _parts(source: object, config: DataConfig, split: Split) -> list[object]:
    """The files and the tables that the split is read from. The other splits of a folder are left alone."""
    if isinstance(source, Sources):
        return [part for one in source for part in _parts(one, config, split)]
    opened = open_source(source, config)
    if isinstance(opened, Mapping) and split in (names := dataset_splits(opened)):
        return _parts(opened[names[split]], config, split)
    if not isinstance(opened, Path):
        return [opened]
    if not opened.is_dir():
        beside = [opened.with_suffix(suffix) for suffix in (".txt", ".ann") if opened.suffix in (".txt", ".ann")]
        return [*filter(Path.is_file, beside or [opened])] or [os.fspath(opened)]
    paths = data_paths(opened)
    paths = splits_of_folder(paths).get(split, paths)
    found = (file for path in paths for file in (path, *sorted(path.rglob("*", recurse_symlinks=True))))
    return [*filter(Path.is_file, found)]


def _length(part: object) -> int:
    return len(part) if (is_dataset(part) or is_frame(part)) and hasattr(part, "__len__") else 0
