"""Which of a folder's files, or of a data set's splits, are its train, dev and test parts."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

Part = Literal["train", "dev", "test"]

_WORDS: dict[Part, str] = {
    "train": "train|training",
    "dev": "dev|devel|development|val|valid|validation|testa",
    "test": "test|testb",
}
PARTS = tuple(_WORDS)


def part_named(name: str) -> Part | None:
    """The last such word decides, as in train_dev.csv."""
    words = re.findall("[a-z]+", re.sub(r"testing(?=$|\.|.?(set|data))", "test", name.lower()))
    return next((part for word in reversed(words) for part in PARTS if re.fullmatch(_WORDS[part], word)), None)


def parts_of_splits(names: Iterable[str]) -> dict[Part, str]:
    """Of several splits for one part, as validation_matched and validation_mismatched, the shortest name."""
    return {
        part: name for name in sorted(names, key=lambda name: (len(name), name))[::-1] if (part := part_named(name))
    }


def parts_of_folder(paths: list[Path]) -> dict[Part, list[Path]]:
    """Nothing, where a name only happens to hold such a word: one document among many, or the class "train"."""
    named = {part: [path for path in paths if part_named(path.name) == part] for part in PARTS}
    parts = {part: found for part, found in named.items() if found}
    members = [path for found in parts.values() for path in found]
    if len(members) == len(paths):
        return parts
    if any(path.suffix == ".ann" for path in paths):
        return {}
    return parts if len(parts) > 1 or (len(paths) <= 5 and not any(path.is_dir() for path in members)) else {}
