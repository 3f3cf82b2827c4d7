"""The files that a model was loaded from, through which it reaches another process."""

import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Self

from xxhash import xxh3_128_digest, xxh3_128_hexdigest

from finetune.config import InferenceConfig
from finetune.data.sources import files_digest
from finetune.errors import UserError
from finetune.registry import SENTENCE_FILES, SMALL_FILES, WEIGHT_FILES

if TYPE_CHECKING:
    from finetune.models.base import Model

Stamp = tuple[tuple[str, int, int], ...]  # each file's name, size and time


@dataclass(frozen=True)
class SavedModel:
    folder: Path
    stamp: Stamp  # as the files were when they were loaded
    config: InferenceConfig
    load: Callable[[Path, InferenceConfig], Model] = field(compare=False)
    by_reference: bool = field(default=False, compare=False)
    files: Mapping[str, bytes] | None = field(default=None, compare=False, repr=False)  # in place of the folder

    @classmethod
    def of(cls, folder: Path, config: InferenceConfig, load: Callable[[Path, InferenceConfig], Model]) -> Self:
        return cls(folder.absolute(), _stamp(folder), config, load)

    def with_files(self) -> Self:
        """A copy that no longer needs the folder."""
        if self.files is not None:
            return self
        self.require_unchanged()
        return replace(self, files={name: (self.folder / name).read_bytes() for name, _, _ in self.stamp})

    def write(self, folder: Path) -> None:
        for name, content in (self.with_files().files or {}).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)

    def open(self) -> Model:
        if self.files is None:
            self.require_unchanged()
            return self.load(self.folder, self.config)
        with tempfile.TemporaryDirectory() as folder:
            self.write(Path(folder))
            return self.load(Path(folder), self.config)

    def digest(self) -> str:
        if self.files is not None:
            return xxh3_128_hexdigest(b"".join(map(xxh3_128_digest, self.files.values())))
        self.require_unchanged()
        return files_digest(self.folder / name for name, _, _ in self.stamp)

    def require_unchanged(self) -> None:
        if _stamp(self.folder) != self.stamp:
            raise UserError(f"The model in {self.folder} has changed or gone since it was loaded. Load it again.")


def unpickle(saved: SavedModel, source: str | None) -> Model:
    return _loaded(saved).with_attributes(saved=saved, source=source)


@lru_cache(maxsize=2)  # a pool sends the model again with each task, and a cascade has two
def _loaded(saved: SavedModel) -> Model:
    return saved.open()


def _stamp(folder: Path) -> Stamp:
    weights = next((patterns for patterns in WEIGHT_FILES if any(folder.glob(patterns[0]))), [])
    paths = {path for pattern in (*SMALL_FILES, *weights, *SENTENCE_FILES) for path in folder.glob(pattern)}
    stats = {path.relative_to(folder).as_posix(): path.stat() for path in paths if path.name != "README.md"}
    return tuple(sorted((name, stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()))
