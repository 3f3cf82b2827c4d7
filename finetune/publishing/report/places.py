"""Where each mistake is in the user's files."""

import os
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from finetune.data.types import place
from finetune.data.words import own_words
from finetune.publishing.report.error_analysis import Answer, Mistake


def places(mistakes: Iterable[Mistake], answers: Sequence[Answer]) -> Iterator[str]:
    """The file, and the line of the first word at fault. `answers` are all those of the data."""
    paths = _relative_paths({answer.example.file for answer in answers})
    word_ends: dict[int, list[int]] = {}  # a long document has many mistakes, and is split once
    for mistake in mistakes:
        example, span = mistake.answer.example, mistake.gold_span or mistake.predicted_span
        line = example.line
        if span and example.word_lines:
            if id(example) not in word_ends:
                word_ends[id(example)] = [end for _, end in own_words(example)]
            ends = word_ends[id(example)]
            if len(ends) == len(example.word_lines):  # else the text is not made of those words
                line = example.word_lines[bisect_right(ends, span.start, hi=len(ends) - 1)]
        yield place(paths[example.file], line) if example.file else ""


def _relative_paths(files: set[str]) -> dict[str, str]:
    """From the folder that holds them all, which tells them apart and shows no more of the user's disk."""
    paths = {file: Path(file).absolute() for file in files}
    top = os.path.commonpath([path.parent for path in paths.values()]) if paths else ""
    return {file: path.relative_to(top).as_posix() for file, path in paths.items()}
