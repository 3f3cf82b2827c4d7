"""From votes to answers. A weight is the odds that its rule is right, and the odds of a label's votes add up."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import fsum, isclose
from typing import NamedTuple

from finetune.data.types import Span
from finetune.models.rules.matching import Vote
from finetune.reading import TaskName


class Verdict(NamedTuple):
    scores: dict[Span, float]  # of the winners
    contested: set[Span]  # what another vote excludes
    tie: bool  # whether a conflict has no winner


def decide(task: TaskName, votes: Iterable[Vote], weights: Sequence[float]) -> Verdict:
    cast = defaultdict(list)
    for rule, span in votes:
        if weights[rule]:
            cast[span].append(weights[rule])
    totals = {span: fsum(each) for span, each in sorted(cast.items())}
    if task == "classification":
        return _contest(totals, {span: [other for other in totals if other != span] for span in totals})
    return _contest(totals, _overlaps(list(_outermost(totals))) if task == "ner" else {span: [] for span in totals})


def _contest(totals: Mapping[Span, float], rivals: Mapping[Span, list[Span]]) -> Verdict:
    """The heaviest goes first and puts its rivals out. So does one that ties, without winning."""
    scores, tie = {}, False
    out: set[Span] = set()
    for span in sorted(rivals, key=lambda span: -totals[span]):
        if span in out:
            continue
        if equals := [other for other in rivals[span] if other not in out and isclose(totals[other], totals[span])]:
            tie = True
            out.update(*(rivals[other] for other in equals))
        else:
            # The 1 stands for all of them being wrong, so that a lone rule scores its precision.
            scores[span] = totals[span] / (1 + totals[span] + fsum(totals[other] for other in rivals[span]))
        out.update(rivals[span])
    return Verdict(scores, {span for span, others in rivals.items() if others}, tie)


def _outermost(spans: Iterable[Span]) -> Iterator[Span]:
    widest = (0, 0)
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        if span.end > widest[1] or span[:2] == widest:
            widest = span[:2]
            yield span


def _overlaps(spans: Sequence[Span]) -> dict[Span, list[Span]]:
    """Of spans in order of their starts."""
    rivals: dict[Span, list[Span]] = {}
    reaching: list[Span] = []
    for span in spans:
        reaching = [other for other in reaching if other.end > span.start]
        rivals[span] = reaching.copy()
        for other in reaching:
            rivals[other].append(span)
        reaching.append(span)
    return rivals
