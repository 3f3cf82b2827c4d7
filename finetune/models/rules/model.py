"""A rules file as a model."""

from collections.abc import Iterable, Iterator

from finetune.data.types import Example, Prediction
from finetune.labelling.phrases import with_spans
from finetune.models.base import Model
from finetune.models.rules.file import RulesFile
from finetune.models.rules.matching import Matcher
from finetune.models.rules.voting import Verdict, decide
from finetune.reading import TaskName


class RulesModel(Model):
    def __init__(self, file: RulesFile) -> None:
        self.file = file
        self.source = f"rules:{file.written.path.stem}"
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
            verdict = decide(self.task, self.matcher.votes(example), self.weights)
            certainty = min(verdict.scores.values(), default=_unvoted(self.file, verdict))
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
        return Prediction(example.text, label=labels[0], score=scores.get(labels[0], _unvoted(self.file, verdict)))


def _unvoted(file: RulesFile, verdict: Verdict) -> float:
    """The score of an answer with no vote: that of one unweighted rule where silence is a label, and else none."""
    return 0.5 if file.complete and not verdict.tie else 0.0
