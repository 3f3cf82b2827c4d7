"""Confusion matrices. A cell counts just the mistakes that choosing it lists."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import batched, chain
from typing import NamedTuple

from finetune.metrics.report import LabelScore
from finetune.publishing.report.error_analysis import MISSED, SPURIOUS, UNANSWERED, WRONG_BOUNDARY, Mistake

FEW_LABELS, MANY_LABELS = 20, 100
SHADES = 5
PRINTED_COLUMNS = 26


class Heading(NamedTuple):
    """A row or a column: a label, or a margin such as "missed"."""

    name: str
    is_label: bool = True


OTHERS = Heading("other labels", False)
Pair = tuple[Heading, Heading]  # gold and predicted


class Cell(NamedTuple):
    times: int
    is_right: bool = False
    shade: int = 0  # from 1 to SHADES for the mistakes of one pair


class Matrix(NamedTuple):
    rows: list[Heading]
    columns: list[Heading]
    cells: dict[Pair, Cell]

    @property
    def labels(self) -> int:
        """How many have a row of their own."""
        return sum(row.is_label for row in self.rows)

    def in_strips(self) -> Iterator[Matrix]:
        """Each narrow enough for paper, and without its empty rows."""
        for columns in batched(self.columns, PRINTED_COLUMNS, strict=False):
            rows = [row for row in self.rows if any((row, column) in self.cells for column in columns)]
            yield Matrix(rows, list(columns), self.cells)


def pairs_of(mistake: Mistake) -> list[Pair]:
    """The cells that count it. A text's missed label and its spurious one are counted once, by the missed one."""
    margin = Heading(mistake.kind, False)
    if mistake.kind == SPURIOUS and mistake.opposites:
        return []
    row = margin if mistake.gold is None else Heading(mistake.gold)
    if mistake.opposites:
        return [(row, Heading(label)) for label in mistake.opposites]
    has_own_column = mistake.kind in (MISSED, WRONG_BOUNDARY, UNANSWERED)
    return [(row, margin if has_own_column else Heading(mistake.predicted or ""))]


def confusions(mistakes: Iterable[Mistake]) -> Counter[Pair]:
    """Everything off the diagonal."""
    return Counter(chain.from_iterable(map(pairs_of, mistakes)))


def matrices(scores: Mapping[str, LabelScore], errors: Counter[Pair]) -> list[Matrix]:
    """One of all the labels if they are few; else one of the most confused, and a larger one."""
    right = {Heading(label): round(score.recall * score.support) for label, score in scores.items()}
    if len(right) <= FEW_LABELS:
        return [_matrix(list(right), right, errors)] if right else []
    commonest = [pair for pair, _ in errors.most_common()]
    between = [(gold, found) for gold, found in commonest if gold.is_label and found.is_label]
    ranked = [side for side in dict.fromkeys(chain(*between, *commonest, right)) if side.is_label]
    return [_matrix(_clustered(ranked[:size], between), right, errors) for size in (FEW_LABELS, MANY_LABELS)]


def _clustered(labels: list[Heading], commonest: list[Pair]) -> list[Heading]:
    """Labels that are often confused become neighbours, so that their mistakes gather by the diagonal."""
    groups: dict[Heading, tuple[Heading, ...]] = {label: (label,) for label in labels}
    for gold, found in commonest:
        if gold in groups and found in groups and groups[gold] != groups[found]:
            first, second = groups[gold], groups[found]
            first = first[::-1] if 2 * first.index(gold) < len(first) - 1 else first
            second = second[::-1] if 2 * second.index(found) > len(second) - 1 else second
            groups |= dict.fromkeys(first + second, first + second)
    return list(chain.from_iterable(dict.fromkeys(groups.values())))


def _matrix(labels: list[Heading], right: dict[Heading, int], errors: Counter[Pair]) -> Matrix:
    shown = set(labels)
    folded: Counter[Pair] = Counter()
    for pair, times in errors.items():
        gold, found = (OTHERS if side.is_label and side not in shown else side for side in pair)
        folded[gold, found] += times
    rows, columns = ([*labels, *sorted({pair[axis] for pair in folded} - shown)] for axis in (0, 1))
    largest = max((times for pair, times in folded.items() if OTHERS not in pair), default=1)
    cells = {(label, label): Cell(right[label], is_right=True) for label in labels if right[label]}
    for pair, times in folded.items():
        cells[pair] = Cell(times, shade=0 if OTHERS in pair else math.ceil(SHADES * times / largest))
    return Matrix(rows, columns, cells)
