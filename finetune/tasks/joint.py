"""An intent for the whole text and slots within it, from one encoder."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from finetune.config import Recipe
from finetune.data.labels import count_classes
from finetune.data.types import Example, Prediction
from finetune.tasks.base import HeadSpec, Scores, Task, ordered_labels
from finetune.tasks.ner import Ner, among
from finetune.tasks.sequence_classification import Classification
from finetune.tokenization.alignment import WordWindows, mean_by_text
from finetune.tokenization.packing import EncodedDataset, Labels


@dataclass(frozen=True)
class Joint(Ner):
    """The stock head tags the slots, and the last head gives the intent."""

    name = "joint"
    takes_context = False  # a window has one intent
    calibrated_fields = (*Ner.calibrated_fields, "intent_temperature")

    intents: Sequence[str] = field(default=(), kw_only=True)
    intent_temperature: float = field(default=1.0, kw_only=True)

    @classmethod
    def from_examples(cls, examples: Sequence[Example], known: Iterable[str], recipe: Recipe) -> Self:
        return replace(super().from_examples(examples, known, recipe), intents=_intents(examples, ()))

    @classmethod
    def from_earlier(cls, earlier: Task[Any], examples: Sequence[Example], kept: Sequence[str], recipe: Recipe) -> Self:
        known = among(earlier.intents, kept) if isinstance(earlier, Joint) else ()
        return replace(super().from_earlier(earlier, examples, kept, recipe), intents=_intents(examples, known))

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.types, *self.intents)))

    @property
    def _classifier(self) -> Classification:
        return Classification(tuple(self.intents), temperature=self.intent_temperature)

    def heads(self, crf: bool) -> tuple[HeadSpec, ...]:
        return (*super().heads(crf), HeadSpec("intent", len(self.intents), names=self.intents))

    def calibrate(self, dev: Sequence[Example], windows: WordWindows, scores: Scores) -> Self:
        classifier = self._classifier.calibrate(dev, self._classifier.whole_texts(dev), _by_text(windows, scores))
        slots = super().calibrate([replace(example, label=None) for example in dev], windows, scores)
        return replace(slots, intent_temperature=classifier.temperature)

    def encode(self, examples: Sequence[Example], windows: WordWindows, recipe: Recipe) -> EncodedDataset:
        dataset = super().encode(examples, windows, recipe)
        intents = Labels(np.repeat(self._classifier.labels_of(examples), windows.counts), per_token=False)
        return replace(dataset, labels=(*dataset.labels, intents))

    def default_answers(self, examples: Sequence[Example], windows: WordWindows, scores: Scores) -> list[Prediction]:
        classes = self._classifier.decode(examples, self._classifier.whole_texts(examples), _by_text(windows, scores))
        return [
            Prediction(a.text, a.label, None, None, a.score, a.probabilities, b.spans, b.tokens, b.tags)
            for a, b in zip(classes, super().default_answers(examples, windows, scores), strict=True)
        ]


def _intents(examples: Sequence[Example], known: Iterable[str]) -> tuple[str, ...]:
    return ordered_labels(count_classes(examples), known)


def _by_text(windows: WordWindows, scores: Scores) -> Scores:
    return Scores(mean_by_text(windows, scores.extra_logits[-1]))
