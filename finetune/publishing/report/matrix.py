"""The confusion matrix, for a few labels or thousands."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, product
from typing import NamedTuple

from finetune.publishing.report.answers import Evaluation
from finetune.publishing.report.errors import MISSED, SPURIOUS, UNANSWERED, WRONG_BOUNDARY, Mistake

FEW_LABELS, MANY_LABELS = 20, 100
OTHERS = "other labels"


class Side(NamedTuple):
    """A row or a column: a label, or a margin such as "missed"."""

    name: str
    is_label: bool = True


Counts = Counter[tuple[Side, Side]]  # by gold and predicted


class Cell(NamedTuple):
    row: int
    column: int
    times: int
    is_right: bool
    shade: float  # from 0 to 1


class Matrix(NamedTuple):
    rows: list[Side]
    columns: list[Side]
    cells: list[Cell]
    labels: int  # how many have a row of their own


def confusions(evaluation: Evaluation, mistakes: Sequence[Mistake]) -> Counts:
    """Everything off the diagonal."""
    if evaluation.report.task != "multilabel":
        return Counter(map(_place, mistakes))
    # A label that is missed was confused with each spurious one of the same text.
    texts: dict[int, tuple[list[Side], list[Side]]] = {}
    for mistake in mistakes:
        texts.setdefault(id(mistake.answer), ([], []))[mistake.kind == SPURIOUS].extend(map(Side, mistake.labels))
    margins = [Side(SPURIOUS, False)], [Side(MISSED, False)]
    return Counter(pair for gold, found in texts.values() for pair in product(gold or margins[0], found or margins[1]))


def _place(mistake: Mistake) -> tuple[Side, Side]:
    margin = Side(mistake.kind, False)
    has_own_column = mistake.kind in (MISSED, WRONG_BOUNDARY, UNANSWERED)
    row = margin if mistake.gold is None else Side(mistake.gold)
    return row, margin if has_own_column else Side(mistake.predicted or "")


def matrices(evaluation: Evaluation, errors: Counts) -> list[Matrix]:
    """One of all the labels if they are few; else one of the most confused, and a larger one."""
    scores = evaluation.report.per_label or {}
    right = {Side(label): round(score.recall * score.support) for label, score in scores.items()}
    if len(right) <= FEW_LABELS:
        return [_matrix(list(right), right, errors)] if right else []
    commonest = [pair for pair, _ in errors.most_common()]
    between = [(gold, found) for gold, found in commonest if gold.is_label and found.is_label]
    ranked = [side for side in dict.fromkeys(chain(*between, *commonest, right)) if side.is_label]
    return [_matrix(_clustered(ranked[:most], between), right, errors) for most in (FEW_LABELS, MANY_LABELS)]


def _clustered(labels: list[Side], commonest: list[tuple[Side, Side]]) -> list[Side]:
    """Labels that are often confused become neighbours, so that their mistakes gather by the diagonal."""
    groups: dict[Side, tuple[Side, ...]] = {label: (label,) for label in labels}
    for gold, found in commonest:
        if gold in groups and found in groups and groups[gold] != groups[found]:
            first, second = groups[gold], groups[found]
            first = first[::-1] if 2 * first.index(gold) < len(first) - 1 else first
            second = second[::-1] if 2 * second.index(found) > len(second) - 1 else second
            groups |= dict.fromkeys(first + second, first + second)
    return list(chain.from_iterable(dict.fromkeys(groups.values())))


def _matrix(labels: list[Side], right: dict[Side, int], errors: Counts) -> Matrix:
    shown, others = set(labels), Side(OTHERS, False)
    folded: Counts = Counter()
    for pair, times in errors.items():
        gold, found = (others if side.is_label and side not in shown else side for side in pair)
        folded[gold, found] += times
    rows, columns = ([*labels, *sorted({pair[axis] for pair in folded} - shown)] for axis in (0, 1))
    largest = max((times for pair, times in folded.items() if others not in pair), default=1)
    cells = [
        Cell(rows.index(gold), columns.index(found), times, False, 0 if others in (gold, found) else times / largest)
        for (gold, found), times in folded.items()
    ]
    diagonal = [Cell(place, place, right[label], True, 0) for place, label in enumerate(labels) if right[label]]
    return Matrix(rows, columns, diagonal + cells, len(labels))
