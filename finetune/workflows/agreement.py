"""How well raters agree, which items they dispute, and what a model could hope to score."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from finetune.console import say
from finetune.data.matching import Item, item_id, matched_items
from finetune.data.rows import Notes
from finetune.data.types import Example
from finetune.labelling.raters import read_ratings
from finetune.reading import Reading, TaskName
from finetune.scoring.agreement import KAPPAS, Kappa, mean_kappa
from finetune.scoring.alignment import align
from finetune.scoring.scorers import score


@dataclass(frozen=True)
class Pair:
    raters: tuple[str, str]
    items: int  # that both labelled
    cohen_kappa: Kappa
    span_f1: float | None
    score: float  # of one against the other, in the task's own metric


@dataclass(frozen=True)
class Dispute:
    id: str | None
    where: str
    text: str
    answers: dict[str, Any]  # by rater; of spans and tags, those that not all gave


@dataclass(frozen=True)
class Skyline:
    metric: str
    value: float  # the mean over pairs, weighted by their items


@dataclass(frozen=True)
class Agreement:
    task: TaskName
    raters: list[str]
    items: int  # that two or more labelled
    cohen_kappa: Kappa  # the mean over pairs
    span_f1: float | None
    skyline: Skyline
    pairs: list[Pair]
    disputed: list[Dispute]  # the most disputed first


def agreement(files: Sequence[str], reading: Reading, columns: str | None = None) -> Agreement:
    task, by_rater, read = read_ratings(files, reading, columns)
    items = matched_items(by_rater, notes := Notes())
    for note in (*read, *notes.lines()):
        say(note)
    shared: dict[tuple[str, str], list[Item]] = defaultdict(list)
    for item in items:
        for raters in combinations(item, 2):
            shared[raters].append(item)
    order = {rater: position for position, rater in enumerate(by_rater)}
    scored = [
        _pair(task, raters, shared[raters]) for raters in sorted(shared, key=lambda r: (order[r[0]], order[r[1]]))
    ]
    pairs = [pair for pair, _ in scored]
    skyline = Skyline(scored[0][1], statistics.fmean([pair.score for pair in pairs], [pair.items for pair in pairs]))
    f1s = [pair.span_f1 for pair in pairs if pair.span_f1 is not None]
    kappa, f1 = mean_kappa([pair.cohen_kappa for pair in pairs]), statistics.fmean(f1s) if f1s else None
    disputes = sorted(filter(None, (_dispute(task, item) for item in items)), key=lambda found: -found[0])
    return Agreement(task, list(by_rater), len(items), kappa, f1, skyline, pairs, [dispute for _, dispute in disputes])


def _pair(task: TaskName, raters: tuple[str, str], items: list[Item]) -> tuple[Pair, str]:
    """And the name of its score, which is the same whichever rater is taken as gold."""
    first, second = ([item[rater] for item in items] for rater in raters)
    answers = align(first, second)[0]
    report = score(task, first, answers)
    metric, value = report.headline
    f1 = report.f1 if task == "ner" and report.per_label else None
    return Pair(raters, len(items), KAPPAS[task](first, answers), f1, value), metric


def _dispute(task: TaskName, item: Item) -> tuple[float, Dispute] | None:
    """And how far the raters are apart."""
    first = next(iter(item.values()))
    marks = {rater: _marks(task, first, example) for rater, example in item.items()}
    votes = Counter(mark for own in marks.values() for mark in own)
    if all(count == len(item) for count in votes.values()):
        return None
    answers: dict[str, Any] = {
        rater: [shown for mark, shown in own.items() if task == "multilabel" or votes[mark] < len(item)]
        for rater, own in marks.items()
    }
    if task in ("classification", "regression"):
        answers = {rater: answer for rater, [answer] in answers.items()}
    distance: float = sum(count * (len(item) - count) for count in votes.values()) / len(item) / (len(item) - 1)
    if task == "regression":
        distance = max(answers.values()) - min(answers.values())
    return distance, Dispute(item_id(first), first.where, first.text, answers)


def _marks(task: TaskName, first: Example, example: Example) -> dict[Hashable, Any]:
    """Each thing that a rater said of an item, and how to show it. Offsets count in the first rater's text."""
    if task == "ner":
        spans = align([first], [example])[0][0].spans or ()
        return {span: {name: getattr(span, name) for name in ("start", "end", "label", "text")} for span in spans}
    if task == "pos":
        tagged = enumerate(zip(example.tokens or (), example.tags or (), strict=True))
        return {(index, tag): {"word": index + 1, "label": tag, "text": word} for index, (word, tag) in tagged}
    answers = example.labels if example.labels is not None else [example.label or example.value]
    return {answer: answer for answer in answers}
