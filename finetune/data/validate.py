"""What labelled data holds, and what is wrong with it, within a split and between splits."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from finetune.config import SPLITS, DataConfig, Split
from finetune.data.attributes import gold_hash, has_unknown, input_hash, normalized_hash, value_of
from finetune.data.columns import is_unnamed, plain_name
from finetune.data.formats.detect import data_sets, split_named
from finetune.data.labels import count_labels
from finetune.data.load import has_split, read_corpus, source_name
from finetune.data.store import Hashes, are_in, hashes_of, subset, values_of
from finetune.data.types import Choice, Corpus, Unlabelled, listing
from finetune.registry import TaskName

_MIN_EXAMPLES = 5  # a label with fewer examples than this is hard to learn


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


class _SplitSource(NamedTuple):
    """One of the splits that are compared with each other."""

    name: str
    source: object
    split: Split | None


def findings(splits: Mapping[str, Corpus]) -> list[str]:
    """The lines that matter before training. The split learned from is "train", or else the first."""
    # Dev and test data mostly follow the training data, which is then said once.
    schemas = {line: name for name, corpus in reversed([*splits.items()]) for line in corpus.schemas}
    shown = [f"{name}: {line}" for name, corpus in splits.items() for line in corpus.schemas if schemas[line] == name]
    return [*shown, *(line for lines in _findings_by_split(splits).values() for line in lines)]


def check(given: Sequence[object], config: DataConfig) -> Iterator[Summary]:
    """The splits of a folder or a hub data set are compared with each other, and so are all the files given."""
    loose = []
    for source in given:
        found: Sequence[object] = [source]
        if isinstance(source, str) and Path(source).is_dir():
            found = list(map(str, data_sets(Path(source), config)))
        for one in found:
            name = source_name(one)
            if splits := [split for split in SPLITS if has_split(one, config, split)]:
                yield from _compare([_SplitSource(f"{name} ({split})", one, split) for split in splits], config)
            elif len(found) > 1:
                yield from _compare([_SplitSource(name, one, None)], config)
            else:
                loose.append(_SplitSource(name, one, split_named(Path(name).name)))
    yield from _compare(loose, config)


def _findings_by_split(splits: Mapping[str, Corpus]) -> dict[str, list[str]]:
    names = sorted(splits, key=lambda name: name != "train")
    inputs = {name: hashes_of(splits[name].examples, normalized_hash) for name in names if len(names) > 1}
    counts = {name: count_labels(splits[name].examples) for name in names}
    found: dict[str, list[str]] = {}
    for position, name in enumerate(names):
        corpus, first = splits[name], names[0]
        lines = found[name] = list(_conflicts(name, corpus, hashes_of(corpus.examples, input_hash)))
        if name == first:
            lines += _scarce_labels(name, corpus, counts[name])
        elif corpus.task != splits[first].task:
            lines.append(f"The task of {name} is {corpus.task}, but that of {first} is {splits[first].task}.")
        elif unseen := [label for label, _ in counts[name].most_common() if label not in counts[first]]:
            lines.append(f"Labels in {name} but not in {first}, which a model can only miss: {listing(unseen)}.")
        lines += _other_columns(name, corpus, first, splits[first])
        for earlier in names[:position]:
            lines += _leakage(name, corpus, inputs[name], earlier, inputs[earlier])
    return found


def _conflicts(name: str, corpus: Corpus, inputs: Hashes) -> Iterator[str]:
    examples = corpus.examples
    known = np.flatnonzero(~np.fromiter(values_of(examples, has_unknown), bool))  # judgements of other spans may differ
    _, firsts, texts, counts = np.unique(inputs[known], return_index=True, return_inverse=True, return_counts=True)
    is_repeated = counts[texts] > 1
    repeated, firsts = known[is_repeated], known[firsts[texts[is_repeated]]]
    golds = hashes_of(subset(examples, repeated), gold_hash)
    differs = golds != golds[repeated.searchsorted(firsts)]
    if differs.any():
        at = firsts[differs].argmin()
        one, other = (examples[int(rows[differs][at])] for rows in (firsts, repeated))
        yield (
            f"Texts that {name} repeats with different labels: {len(np.unique(firsts[differs])):,}"
            f" (first: {one.where} and {f'line {other.line}' if one.file == other.file else other.where})."
        )


def _scarce_labels(name: str, corpus: Corpus, counts: Counter[str]) -> Iterator[str]:
    if corpus.task == "regression":
        if len(list(islice(groupby(values_of(corpus.examples, value_of)), 2))) == 1:
            yield f"Every example of {name} has the same value, so there is nothing to learn."
    elif not counts:
        yield f"No example of {name} has any label, so there is nothing to learn."
    elif len(counts) == 1 and corpus.task in ("classification", "pos"):
        yield f"Every example of {name} has the label {next(iter(counts))}, so there is nothing to learn."
    elif rare := [f"{label} ({count})" for label, count in counts.most_common()[::-1] if count < _MIN_EXAMPLES]:
        yield f"Labels with fewer than {_MIN_EXAMPLES} examples in {name}: {listing(rare)}."


def _other_columns(name: str, corpus: Corpus, first: str, trained: Corpus) -> Iterator[str]:
    if corpus.columns is None or trained.columns is None:
        return
    own, expected = ([plain_name(column) for column in split.names] for split in (corpus.columns, trained.columns))
    unread = {plain_name(column) for split in (corpus, trained) for column in split.examples[0].extra or ()}
    passed_over = ({*own} ^ {*expected}) & unread  # read from one split, and there but not read in the other
    if any(not is_unnamed(key) or corpus.columns.width == trained.columns.width for key in passed_over):
        yield (
            f"The columns read from {name} are {listing(own)}, but those of {first} are {listing(expected)}."
            " Name them with --text-column and --label-column."
        )


def _leakage(name: str, corpus: Corpus, inputs: Hashes, earlier: str, seen: Hashes) -> Iterator[str]:
    if len(leaked := np.flatnonzero(are_in(inputs, seen))):
        yield (
            f"{len(leaked):,} of the {len(inputs):,} examples in {name} are also in {earlier}, which flatters their"
            f" score (first: {corpus.examples[int(leaked[0])].where})."
        )


def _compare(members: list[_SplitSource], config: DataConfig) -> Iterator[Summary]:
    corpora: dict[str, Corpus] = {}
    unlabelled: dict[str, Summary] = {}
    train: Corpus | None = None
    known: set[str] = set()
    for name, source, split in sorted(members, key=lambda member: member.split != "train"):
        like = train if split else None
        try:
            settings = replace(config, task=like.task) if like else config
            corpora[name] = read_corpus(
                source, settings, split, known_labels=known, like=like.columns if like else None
            )
        except Unlabelled as error:
            if not corpora:
                raise
            unlabelled[name] = Summary(name, findings=(str(error),))
        if split == "train" and name in corpora:
            train, known = corpora[name], set(count_labels(corpora[name].examples))
    findings = _findings_by_split(corpora)
    for name, _, _ in members:
        yield unlabelled.get(name) or _summary(name, corpora[name], findings[name])


def _summary(name: str, corpus: Corpus, findings: list[str]) -> Summary:
    examples = corpus.examples
    return Summary(
        file=name,
        examples=len(examples),
        task=corpus.task,
        labels=dict(count_labels(examples).most_common()),
        characters=_quantiles([example.characters for example in examples]),
        values=_quantiles([example.value for example in examples if example.value is not None]),
        choices=(*corpus.schemas, *(note for note in corpus.notes if isinstance(note, Choice))),
        findings=(*(note for note in corpus.notes if not isinstance(note, Choice)), *findings),
    )


def _quantiles(numbers: list[float]) -> dict[str, float]:
    numbers.sort()
    shares = {"min": 0, "median": 0.5, "p95": 0.95, "max": 1} if numbers else {}
    return {name: numbers[round(share * (len(numbers) - 1))] for name, share in shares.items()}
