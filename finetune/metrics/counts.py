"""The counts that scores are made from. They add up, so that data can be scored batch by batch."""

from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from finetune.metrics.report import LabelScore, Report, f1_of, share
from finetune.registry import TaskName

Answer = tuple[str, str | None]  # the gold, and the prediction if there is one


class Matches(NamedTuple):
    """One example's answer against its gold. Each list names a label once for every occurrence."""

    gold: Sequence[str]
    found: Sequence[str]
    correct: Sequence[str]
    is_right: bool  # wholly


@dataclass
class LabelCounts:
    gold: Counter[str] = field(default_factory=Counter)
    found: Counter[str] = field(default_factory=Counter)
    correct: Counter[str] = field(default_factory=Counter)

    def add(self, gold: Iterable[str], found: Iterable[str], correct: Iterable[str]) -> None:
        self.gold.update(gold)
        self.found.update(found)
        self.correct.update(correct)

    def __sub__(self, other: LabelCounts) -> LabelCounts:
        return LabelCounts(self.gold - other.gold, self.found - other.found, self.correct - other.correct)

    def report(self, task: TaskName, examples: int, accuracy: float | None) -> Report:
        sides = self.gold, self.found, self.correct
        per_label = {label: _score(*(side[label] for side in sides)) for label in sorted(self.gold | self.found)}
        precision, recall, f1, _ = _score(*(side.total() for side in sides))
        macro_f1 = share(sum(score.f1 for score in per_label.values()), len(per_label))
        return Report(task, examples, accuracy, precision, recall, f1, macro_f1, per_label)


@dataclass
class Counts:
    """Each task fills the fields that it needs."""

    examples: int = 0
    answers: Counter[Answer] = field(default_factory=Counter)  # classes, intents or words' tags
    labels: LabelCounts = field(default_factory=LabelCounts)  # in sets of labels, or of spans
    inner: LabelCounts = field(default_factory=LabelCounts)  # of the spans that lie in others
    totals: Counter[str] = field(default_factory=Counter)  # whatever else a task counts, by name
    gold_sets: set[frozenset[str]] = field(default_factory=set)  # enough to tell whether they vary
    found_sets: set[frozenset[str]] = field(default_factory=set)
    values: array[float] = field(default_factory=lambda: array("d"))  # gold and found in turn: ranks do not add up


def _score(gold: int, found: int, correct: int) -> LabelScore:
    f1 = f1_of(gold, found, correct) if gold + found else 0.0
    return LabelScore(share(correct, found), share(correct, gold), f1, gold)
