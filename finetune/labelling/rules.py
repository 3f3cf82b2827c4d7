"""Labelling by rules: their weights from gold, and the account of what each one did."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from finetune.console import say
from finetune.data.origins import origin_note
from finetune.data.types import Example, Prediction, Span
from finetune.models.rules.matching import Vote
from finetune.models.rules.model import RulesModel
from finetune.models.rules.voting import decide
from finetune.scoring.counts import share

_CLEARLY_WRONG = 3  # more wrong votes than right ones; one or two may be chance


@dataclass
class RuleRecord:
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
        self._records = [RuleRecord() for _ in model.file.rules]
        self._counts = Counter(dict.fromkeys(("examples", "matched", "labelled", "conflicts", "ties"), 0))
        self._labels: Counter[str] = Counter()
        self._gold_examples = 0

    def weigh(self, gold: Sequence[Example]) -> None:
        """Give a weight to each rule that has none in the file."""
        self._gold_examples += len(gold)
        if note := origin_note(gold):
            say(f"In the gold, {note}")
        for example in gold:
            votes = self.model.matcher.votes(example)
            wanted = set(example.spans or (Span(0, 0, label) for label in example.label_names))
            right = [vote.span for vote in votes if vote.span in wanted]
            for rule, span in votes:
                record = self._records[rule]
                record.gold_votes += 1
                record.gold_right += span in wanted
                record.gold_inside += span not in wanted and any(_is_inside(span, other) for other in right)
        pairs = zip(self.model.file.rules, self._records, strict=True)
        self.model.weights = [record.weight if rule.weight is None else rule.weight for rule, record in pairs]

    def label(self, examples: Iterable[Example]) -> Iterator[Prediction]:
        """Unlike the model, it leaves a text alone after a tie, and where no rule speaks unless they are complete."""
        for example in examples:
            votes = self.model.matcher.votes(example)
            verdict = decide(self.model.task, votes, self.model.weights)
            is_labelled = not verdict.tie and (bool(verdict.scores) or self.model.file.complete)
            answer = self.model.answer(example, verdict) if is_labelled else Prediction(example.text)
            contradicted = self._contradicted(votes)
            self._counts.update(
                examples=1, matched=bool(votes), labelled=is_labelled, conflicts=bool(contradicted), ties=verdict.tie
            )
            self._labels.update(filter(None, (answer.label, *(answer.labels or ()))))
            self._labels.update(span.label for span in answer.spans or ())
            for rule in {vote.rule for vote in votes}:
                self._records[rule].texts += 1
                self._records[rule].conflicts += rule in contradicted
            yield answer

    def report(self) -> dict[str, Any]:
        total = self._counts["examples"]
        rules = [
            {"name": rule.name, "label": rule.label, "texts": record.texts, "coverage": share(record.texts, total)}
            | {"conflicts": record.conflicts, "weight": weight, **self._against_gold(record)}
            for rule, record, weight in zip(self.model.file.rules, self._records, self.model.weights, strict=True)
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
        contested = decide(self.model.task, votes, [1.0] * len(self._records)).contested if len(votes) > 1 else ()
        return {rule for rule, span in votes if span in contested}

    def _against_gold(self, record: RuleRecord) -> dict[str, Any]:
        if not self._gold_examples:
            return {}
        precision = record.gold_right / record.gold_votes if record.gold_votes else None
        return {"gold_votes": record.gold_votes, "gold_right": record.gold_right, "precision": precision}


def _is_inside(span: Span, other: Span) -> bool:
    return other.start <= span.start and span.end <= other.end and span[:2] != other[:2]
