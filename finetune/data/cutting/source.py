"""A file or a folder as a file or a folder for each part."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from finetune.data.formats.detect import are_classes, entries, parallel_files
from finetune.data.parts import PARTS, part_named
from finetune.data.rows import Context, Row
from finetune.data.split_files import RowFile


class Block(NamedTuple):
    """Rows that were read from one file, or from several side by side."""

    paths: list[Path]
    rows: slice
    files: list[RowFile]  # none where the files are one row


class Source:
    def __init__(self, path: Path, rows: Sequence[Row], context: Context) -> None:
        self._path, self._rows, self._context = path, rows, context

    @property
    def has_sentences(self) -> bool:
        return any(file.has_sentences for block in self._blocks for file in block.files)

    def marks(self) -> list[dict[str, str]]:
        """What each row's comments say of it, and the name of its file."""
        return [
            {"file": str(block.paths[0])} | _in_file(mark, block.paths[0])
            for block in self._blocks
            for mark in (block.files[0].marks() if block.files else [{}])
        ]

    def cut(self, parts: Sequence[int]) -> Iterator[tuple[Path, bytes | None]]:
        """The name and content of each file to write. A folder has no content."""
        for block in self._blocks:
            own = parts[block.rows]
            if block.files:
                for path, file in zip(block.paths, block.files, strict=True):
                    yield from ((self._name(path, part), content) for part, content in file.cut(own))
            else:
                yield from ((self._name(path, own[0]), path.read_bytes()) for path in block.paths)
        # Without its empty classes, a part that has only one would not be read as folders of classes.
        for folder in self._classes:
            yield from ((self._name(folder, part), None) for part in set(parts))

    def _name(self, path: Path, part: int) -> Path:
        if self._path.is_dir():
            return PARTS[part] / path.relative_to(self._path)
        packing = path.suffix if path.suffix.lower() == ".gz" else ""
        suffix = Path(path.name.removesuffix(packing)).suffix
        return Path(PARTS[part] + (".txt" if part_named(suffix) else suffix) + packing)

    @cached_property
    def _classes(self) -> set[Path]:
        above = {folder.parent for folder in self._folders - {self._path}}
        siblings = ([path for path in entries(folder) if path.is_dir()] for folder in above)
        return {path for paths in siblings if are_classes(paths, self._context.reading) for path in paths}

    @cached_property
    def _folders(self) -> set[Path]:
        """Those that rows were read from."""
        return {Path(file).parent for file in {row.file for row in self._rows}} if self._path.is_dir() else set()

    @cached_property
    def _blocks(self) -> list[Block]:
        runs = [(Path(file), [row.line for row in rows]) for file, rows in groupby(self._rows, lambda row: row.file)]
        listed = [entries(folder) for folder in self._folders - self._classes]
        beside = {group["text"]: [*group.values()] for paths in listed for group in parallel_files(paths)}
        whole = self._classes | {path.parent for paths in listed for path in paths if path.suffix == ".ann"}
        blocks, start = [], 0
        for path, lines in runs:
            rows, start = slice(start, start + len(lines)), start + len(lines)
            if path.parent in whole:
                blocks.append(Block([p for p in (path, path.with_suffix(".ann")) if p.is_file()], rows, []))
            else:
                paths = beside.get(path, [path])
                blocks.append(Block(paths, rows, [RowFile(p, lines, self._context, path in beside) for p in paths]))
        return blocks


def _in_file(mark: dict[str, str], path: Path) -> dict[str, str]:
    return mark | {"document": f"{path} {mark['document']}"} if "document" in mark else mark
