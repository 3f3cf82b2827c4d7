"""How well raters agree, which items they dispute, and what a model could hope to score."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, combinations
from typing import Any

import numpy as np

from finetune.config import DataConfig
from finetune.console import log
from finetune.data.types import Example, Notes, Prediction
from finetune.display import Tabular, as_record
from finetune.labelling.raters import Item, item_id, matched_items, read_ratings
from finetune.metrics.classification import class_answers, tag_answers
from finetune.metrics.regression import value_answers
from finetune.metrics.score import score
from finetune.metrics.spans import span_tag_answers
from finetune.registry import TaskName
from finetune.workflows.score import align

Kappa = float | None  # None where both raters always gave the same one answer, which chance explains fully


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
class Agreement(Tabular):
    task: TaskName
    raters: list[str]
    items: int  # that two or more labelled
    cohen_kappa: Kappa  # the mean over pairs
    span_f1: float | None
    skyline: Skyline
    pairs: list[Pair]
    disputed: list[Dispute]  # the most disputed first

    def _records(self) -> list[Mapping[str, Any]]:
        return list(map(as_record, self.pairs))


def agreement(files: Sequence[str], config: DataConfig, columns: str | None = None) -> Agreement:
    task, by_rater, read = read_ratings(files, config, columns)
    items = matched_items(by_rater, notes := Notes())
    for note in (*read, *notes.lines()):
        log(note)
    shared: dict[tuple[str, str], list[Item]] = defaultdict(list)
    for item in items:
        for raters in combinations(item, 2):
            shared[raters].append(item)
    order = {rater: position for position, rater in enumerate(by_rater)}
    ordered = sorted(shared, key=lambda raters: (order[raters[0]], order[raters[1]]))
    scored = [_pair(task, raters, shared[raters]) for raters in ordered]
    pairs = [pair for pair, _ in scored]
    skyline = Skyline(scored[0][1], statistics.fmean([pair.score for pair in pairs], [pair.items for pair in pairs]))
    f1s = [pair.span_f1 for pair in pairs if pair.span_f1 is not None]
    kappa, f1 = _mean_kappa([pair.cohen_kappa for pair in pairs]), statistics.fmean(f1s) if f1s else None
    disputes = sorted(filter(None, (_dispute(task, item) for item in items)), key=lambda found: -found[0])
    return Agreement(task, list(by_rater), len(items), kappa, f1, skyline, pairs, [dispute for _, dispute in disputes])


def _pair(task: TaskName, raters: tuple[str, str], items: list[Item]) -> tuple[Pair, str]:
    """And the name of its score, which is the same whichever rater is taken as gold."""
    first, second = ([item[rater] for item in items] for rater in raters)
    answers = align(first, second)[0]
    report = score(task, first, answers)
    metric, value = report.headline
    f1 = report.f1 if task == "ner" and report.per_label else None
    return Pair(raters, len(items), _KAPPAS[task](first, answers), f1, value), metric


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


def cohen_kappa(answers: Sequence[tuple[Hashable, Hashable]]) -> Kappa:
    first, second = (Counter(answer[side] for answer in answers) for side in (0, 1))
    agreed = sum(one == other for one, other in answers)
    return _kappa(len(answers), agreed, sum(count * second[label] for label, count in first.items()))


def _kappa(count: int, agreed: int, products: int) -> Kappa:
    """`products` sums, over labels, the one rater's count times the other's."""
    return (count * agreed - products) / (count**2 - products) if products < count**2 else None


def _mean_kappa(kappas: Sequence[Kappa]) -> Kappa:
    defined = [kappa for kappa in kappas if kappa is not None]
    return statistics.fmean(defined) if defined else None


def _multilabel_kappa(first: Sequence[Example], second: Sequence[Prediction]) -> Kappa:
    """The mean over labels, each taken as a question of yes or no."""
    sets = [(set(one.labels or ()), set(other.labels or ())) for one, other in zip(first, second, strict=True)]
    ones, others = (Counter(label for pair in sets for label in pair[side]) for side in (0, 1))
    differing, count = Counter(label for one, other in sets for label in one ^ other), len(sets)
    products = {k: ones[k] * others[k] + (count - ones[k]) * (count - others[k]) for k in sorted(ones | others)}
    return _mean_kappa([_kappa(count, count - differing[label], product) for label, product in products.items()])


def _quadratic_kappa(first: Sequence[Example], second: Sequence[Prediction]) -> Kappa:
    """Each disagreement weighs its square."""
    one, other = value_answers(first, second)
    if np.ptp([one, other]) == 0:
        return None
    return float(1 - np.mean((one - other) ** 2) / (one.var() + other.var() + (one.mean() - other.mean()) ** 2))


def _tag_kappa(first: Sequence[Example], second: Sequence[Prediction]) -> Kappa:
    return cohen_kappa(list(chain.from_iterable(tag_answers(first, second))))


def _span_kappa(first: Sequence[Example], second: Sequence[Prediction]) -> Kappa:
    """Over words: their tags as written where both raters wrote tags, and else in IOB2."""
    if all(one.tags and len(one.tags) == len(other.tags or ()) for one, other in zip(first, second, strict=True)):
        return _tag_kappa(first, second)
    return cohen_kappa(list(chain.from_iterable(span_tag_answers(first, second))))


_KAPPAS: dict[TaskName, Callable[[Sequence[Example], Sequence[Prediction]], Kappa]] = {
    "classification": lambda first, second: cohen_kappa(class_answers(first, second)),
    "multilabel": _multilabel_kappa,
    "regression": _quadratic_kappa,
    "ner": _span_kappa,
    "pos": _tag_kappa,
}
