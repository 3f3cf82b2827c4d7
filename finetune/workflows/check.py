"""What labelled data holds, and what is wrong with it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from finetune.data import load as sources
from finetune.data.formats.detect import data_sets
from finetune.data.labels import count_labels
from finetune.data.load import has_split, read, source_name
from finetune.data.parts import PARTS, Part, part_named
from finetune.data.rows import Choice
from finetune.data.types import Corpus
from finetune.data.validate import findings_by_part
from finetune.reading import Reading, TaskName


@dataclass(frozen=True)
class Summary:
    file: str
    examples: int = 0
    task: TaskName | None = None
    labels: dict[str, int] = field(default_factory=dict)  # spans by type
    characters: dict[str, float] = field(default_factory=dict)  # the spread of the examples' lengths
    values: dict[str, float] = field(default_factory=dict)  # the spread of a regression's targets
    choices: tuple[str, ...] = ()
    findings: tuple[str, ...] = ()


class Member(NamedTuple):
    """One of the parts that are compared with each other."""

    name: str
    source: str
    part: Part | None


def check(given: Sequence[str], reading: Reading) -> Iterator[Summary]:
    """The parts of a folder or a hub data set are compared with each other, and so are all the files given."""
    loose = []
    for source in given:
        found = list(map(str, data_sets(Path(source), reading))) if Path(source).is_dir() else [source]
        for one in found:
            name = source_name(one)
            if parts := [part for part in PARTS if has_split(one, reading, part)]:
                yield from _compare([Member(f"{name} ({part})", one, part) for part in parts], reading)
            elif len(found) > 1:
                yield from _compare([Member(name, one, None)], reading)
            else:
                loose.append(Member(name, one, part_named(Path(name).name)))
    yield from _compare(loose, reading)


def _compare(members: list[Member], reading: Reading) -> Iterator[Summary]:
    corpora: dict[str, Corpus] = {}
    unlabelled: dict[str, Summary] = {}
    train: Corpus | None = None
    known: set[str] = set()
    for name, source, part in sorted(members, key=lambda member: member.part != "train"):
        like = train if part else None
        try:
            settings = replace(reading, task=like.task) if like else reading
            corpora[name] = read(source, settings, part, known_labels=known, like=like.columns if like else None)
        except sources.Unlabelled as error:
            if not corpora:
                raise
            unlabelled[name] = Summary(name, findings=(str(error),))
        if part == "train" and name in corpora:
            train, known = corpora[name], set(count_labels(corpora[name].examples))
    findings = findings_by_part(corpora)
    for name, _, _ in members:
        yield unlabelled.get(name) or _summary(name, corpora[name], findings[name])


def _summary(name: str, corpus: Corpus, findings: list[str]) -> Summary:
    examples = corpus.examples
    return Summary(
        file=name,
        examples=len(examples),
        task=corpus.task,
        labels=dict(count_labels(examples).most_common()),
        characters=_spread([example.characters for example in examples]),
        values=_spread([example.value for example in examples if example.value is not None]),
        choices=tuple(note for note in corpus.notes if isinstance(note, Choice)),
        findings=(*(note for note in corpus.notes if not isinstance(note, Choice)), *findings),
    )


def _spread(numbers: list[float]) -> dict[str, float]:
    numbers.sort()
    shares = {"min": 0, "median": 0.5, "p95": 0.95, "max": 1} if numbers else {}
    return {name: numbers[round(share * (len(numbers) - 1))] for name, share in shares.items()}
