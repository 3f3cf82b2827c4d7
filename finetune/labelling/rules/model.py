"""A rules file as a model: votes, their weights from gold, and what each rule did."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import fsum, isclose
from typing import Any, NamedTuple

from finetune.console import log
from finetune.data.labels import origin_note
from finetune.data.types import Example, Prediction, Span
from finetune.labelling.phrases import with_spans
from finetune.labelling.rules.parse import Matcher, RulesFile, Vote
from finetune.metrics.report import share
from finetune.models.base import Model
from finetune.registry import TaskName

_CLEARLY_WRONG = 3  # more wrong votes than right ones; one or two may be chance


class Verdict(NamedTuple):
    scores: dict[Span, float]  # of the winners
    contested: set[Span]  # what another vote excludes
    tie: bool  # whether a conflict has no winner


class RulesModel(Model):
    def __init__(self, file: RulesFile) -> None:
        self.file = file
        self.source = f"rules:{file.node.path.stem}"
        self.matcher = Matcher(file.rules, marks_spans=file.task == "ner")
        self.weights = [1.0 if rule.weight is None else rule.weight for rule in file.rules]

    @property
    def task(self) -> TaskName:
        return self.file.task

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(sorted(filter(None, {self.file.default, *(rule.label for rule in self.file.rules)})))

    def stream(self, examples: Iterable[Example]) -> Iterator[Prediction]:
        return (prediction for prediction, _ in self.with_certainty(examples))

    def with_certainty(self, examples: Iterable[Example]) -> Iterator[tuple[Prediction, float]]:
        for example in examples:
            verdict = _weighted_vote(self.task, self.matcher.votes(example), self.weights)
            certainty = min(verdict.scores.values(), default=_default_score(self.file, verdict))
            yield self.answer(example, verdict), 0.0 if verdict.tie else certainty

    def answer(self, example: Example, verdict: Verdict) -> Prediction:
        """The winners; where there are none, the default class, no labels or no spans."""
        if self.task == "ner":
            return with_spans(example, verdict.scores.items())
        scores = {span.label: score for span, score in verdict.scores.items()}
        labels = sorted(scores) or ([self.file.default] if self.file.default else [])
        if self.task == "multilabel":
            return Prediction(example.text, labels=tuple(labels), score=min(scores.values(), default=None))
        if not labels:
            return Prediction(example.text)
        score = scores.get(labels[0], _default_score(self.file, verdict))
        return Prediction(example.text, label=labels[0], score=score)


@dataclass
class _RuleStats:
    texts: int = 0  # that it matched
    conflicts: int = 0  # texts in which another rule contradicts it
    gold_votes: int = 0
    gold_right: int = 0
    gold_inside: int = 0  # wrong spans that lie inside a right one, to which they give way

    @property
    def weight(self) -> float:
        """The odds of being right, smoothed so that a rule which the gold never tried has 1."""
        wrong = self.gold_votes - self.gold_right - self.gold_inside
        return 0.0 if wrong - self.gold_right >= _CLEARLY_WRONG else round((self.gold_right + 1) / (wrong + 1), 3)


class RuleLabeller:
    def __init__(self, model: RulesModel) -> None:
        self.model = model
        self._stats = [_RuleStats() for _ in model.file.rules]
        self._counts = Counter(dict.fromkeys(("examples", "matched", "labelled", "conflicts", "ties"), 0))
        self._labels: Counter[str] = Counter()
        self._gold_examples = 0

    def weigh(self, gold: Sequence[Example]) -> None:
        """Give a weight to each rule that has none in the file."""
        self._gold_examples += len(gold)
        if note := origin_note(gold):
            log(f"In the gold, {note}")
        for example in gold:
            votes = self.model.matcher.votes(example)
            wanted = set(example.spans or (Span(0, 0, label) for label in example.label_names))
            right = [vote.span for vote in votes if vote.span in wanted]
            for rule, span in votes:
                stats = self._stats[rule]
                stats.gold_votes += 1
                stats.gold_right += span in wanted
                stats.gold_inside += span not in wanted and any(_is_inside(span, other) for other in right)
        pairs = zip(self.model.file.rules, self._stats, strict=True)
        self.model.weights = [stats.weight if rule.weight is None else rule.weight for rule, stats in pairs]

    def label(self, examples: Iterable[Example]) -> Iterator[Prediction]:
        """Unlike the model, it leaves a text alone after a tie, and where no rule speaks unless they are complete."""
        for example in examples:
            votes = self.model.matcher.votes(example)
            verdict = _weighted_vote(self.model.task, votes, self.model.weights)
            is_labelled = not verdict.tie and (bool(verdict.scores) or self.model.file.complete)
            answer = self.model.answer(example, verdict) if is_labelled else Prediction(example.text)
            contradicted = self._contradicted(votes)
            self._counts.update(
                examples=1, matched=bool(votes), labelled=is_labelled, conflicts=bool(contradicted), ties=verdict.tie
            )
            self._labels.update(filter(None, (answer.label, *(answer.labels or ()))))
            self._labels.update(span.label for span in answer.spans or ())
            for rule in {vote.rule for vote in votes}:
                self._stats[rule].texts += 1
                self._stats[rule].conflicts += rule in contradicted
            yield answer

    def report(self) -> dict[str, Any]:
        total = self._counts["examples"]
        rules = [
            {"name": rule.name, "label": rule.label, "texts": stats.texts, "coverage": share(stats.texts, total)}
            | {"conflicts": stats.conflicts, "weight": weight, **self._against_gold(stats)}
            for rule, stats, weight in zip(self.model.file.rules, self._stats, self.model.weights, strict=True)
        ]
        return {
            "task": self.model.task,
            **self._counts,
            "coverage": share(self._counts["labelled"], total),
            "labels": dict(self._labels.most_common()),
            **({"gold_examples": self._gold_examples} if self._gold_examples else {}),
            "rules": rules,
        }

    def _contradicted(self, votes: set[Vote]) -> set[int]:
        """The rules in a conflict, whatever their weights."""
        if len(votes) < 2:
            return set()
        contested = _weighted_vote(self.model.task, votes, [1.0] * len(self._stats)).contested
        return {rule for rule, span in votes if span in contested}

    def _against_gold(self, stats: _RuleStats) -> dict[str, Any]:
        if not self._gold_examples:
            return {}
        precision = stats.gold_right / stats.gold_votes if stats.gold_votes else None
        return {"gold_votes": stats.gold_votes, "gold_right": stats.gold_right, "precision": precision}


def _is_inside(span: Span, other: Span) -> bool:
    return other.start <= span.start and span.end <= other.end and span[:2] != other[:2]


def _weighted_vote(task: TaskName, votes: Iterable[Vote], weights: Sequence[float]) -> Verdict:
    cast = defaultdict(list)
    for rule, span in votes:
        if weights[rule]:
            cast[span].append(weights[rule])
    totals = {span: fsum(each) for span, each in sorted(cast.items())}
    if task == "classification":
        rivals = {span: [other for other in totals if other != span] for span in totals}
    elif task == "ner":
        rivals = _overlaps(list(_outermost(totals)))
    else:
        rivals = {span: [] for span in totals}
    return _resolve_conflicts(totals, rivals)


def _resolve_conflicts(totals: Mapping[Span, float], rivals: Mapping[Span, list[Span]]) -> Verdict:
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


def _default_score(file: RulesFile, verdict: Verdict) -> float:
    """The score of an answer with no vote: that of one unweighted rule where silence is a label, and else none."""
    return 0.5 if file.complete and not verdict.tie else 0.0
