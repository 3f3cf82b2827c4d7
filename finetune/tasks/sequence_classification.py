"""Tasks with one answer for a whole text or pair."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from finetune.config import Recipe
from finetune.data.attributes import value_of
from finetune.data.labels import count_classes, count_labels
from finetune.data.store import values_of
from finetune.data.types import Example, Prediction
from finetune.errors import UserError
from finetune.tasks.base import POOLING_SHARPNESS, HeadSpec, Scores, Task, ordered_labels
from finetune.tasks.calibration import best_thresholds
from finetune.tasks.soft_labels import soft_classes
from finetune.tokenization.alignment import WindowConfig, text_windows
from finetune.tokenization.packing import EncodedDataset, Ints, Labels, Ragged, Windows, offsets_of, ranges
from finetune.tokenization.tokenizer import SubwordTokenizer

POOLED_WINDOWS = 8  # A longer document is learned in parts of this many windows, which bounds the memory of a pass.
BACKGROUND_RATIO = 3  # a class that is this many times as frequent as any other is what a text has by default
NO_YES = ("0", "1")  # the classes of a model whose one output is a probability


@dataclass(frozen=True)
class SequenceClassification(Task[Windows]):
    per_token = False
    default_max_length = 512

    pairs: bool | None = None  # whether it was trained on pairs; unknown for someone else's model

    @abstractmethod
    def labels_of(self, examples: Sequence[Example]) -> NDArray[Any]: ...

    @abstractmethod
    def _predictions(self, examples: Sequence[Example], logits: NDArray[np.float64]) -> list[Prediction]: ...

    def windows(self, examples: Sequence[Example], subwords: SubwordTokenizer, window_config: WindowConfig) -> Windows:
        seconds = [example.pair or "" for example in examples] if self._is_paired(examples) else None
        return text_windows([example.text for example in examples], seconds, subwords, window_config)

    def whole_texts(self, examples: Sequence[Example]) -> Windows:
        self._is_paired(examples)
        ids, first_subwords = Ragged.repeated([], len(examples)), Ragged.repeated([0], len(examples))
        return Windows(ids, first_subwords, first_subwords.lengths, ids.lengths)

    def whole_scores(self, windows: Windows, scores: Scores) -> Scores:
        return Scores(self.pooled(windows, scores).astype(np.float32))

    def _is_paired(self, examples: Sequence[Example]) -> bool:
        """Refuses input of the other shape."""
        paired = any(example.pair is not None for example in examples) if self.pairs is None else self.pairs
        for example in examples:
            if (example.pair is not None) != paired:
                takes = (
                    "pairs: give a second text by --pair or --pair-column" if paired else "one text, and this is a pair"
                )
                raise UserError(f"{example.where}: the model takes {takes}.")
        return paired

    def encode(self, examples: Sequence[Example], windows: Windows, recipe: Recipe) -> EncodedDataset:
        parts = -(-windows.counts // POOLED_WINDOWS)
        firsts = offsets_of(windows.counts)
        starts = np.repeat(firsts[:-1], parts) + POOLED_WINDOWS * ranges(np.zeros_like(parts), parts)
        labels = Labels(np.repeat(self._targets(examples), parts, axis=0), per_token=False)
        return EncodedDataset(windows, np.append(starts, firsts[-1]), (labels,))

    def _targets(self, examples: Sequence[Example]) -> NDArray[Any]:
        labels = self.labels_of(examples)
        if not any(example.soft_labels for example in examples):
            return labels
        return soft_classes(np.eye(len(self.outputs))[labels] if labels.ndim == 1 else labels, self.outputs, examples)

    def default_answers(self, examples: Sequence[Example], windows: Windows, scores: Scores) -> list[Prediction]:
        return self._predictions(examples, self.pooled(windows, scores))

    def pooled(self, windows: Windows, scores: Scores) -> NDArray[np.float64]:
        """(texts, outputs): the logits that the answers come from, or for regression the values."""
        sums = np.add.reduceat(scores.logits, offsets_of(windows.counts)[:-1], dtype=np.float64)
        factor, offset = self.calibration
        pooled: NDArray[np.float64] = sums / windows.counts[:, None] * factor + offset
        return pooled


def _soft_maximum(logits: NDArray[np.float64], counts: Ints, sharpness: float) -> NDArray[np.float64]:
    """(texts, outputs), from (windows, outputs): the log of a mean of exponentials.

    One sure window is enough. But unlike a maximum, it does not creep up as more windows of the same kind are added.
    """
    starts = offsets_of(counts)[:-1]
    peaks = np.maximum.reduceat(logits, starts)
    sums = np.add.reduceat(np.exp(sharpness * (logits - peaks.repeat(counts, axis=0))), starts)
    pooled: NDArray[np.float64] = peaks + np.log(sums / counts[:, None]) / sharpness
    return pooled


@dataclass(frozen=True)
class Classification(SequenceClassification):
    name = "classification"
    problem_type = "single_label_classification"
    default_epochs = 6

    background: str | None = None  # the class that gives way to one which any window shows; None averages the windows
    folded_temperature: float = 1.0  # in the head's weights. Pooling undoes it, so that calibration changes no answer

    @classmethod
    def from_examples(cls, examples: Sequence[Example], known: Iterable[str], recipe: Recipe) -> Self:
        counts = count_classes(examples)
        names = ordered_labels(counts, known)
        if len(names) < 2:
            raise UserError(f"Every training example has the label {names[0]!r}. A classifier needs two or more.")
        (commonest, most), *others = counts.most_common(2)
        is_default = all(most >= BACKGROUND_RATIO * count for _, count in others)
        return cls(names, pairs=examples[0].pair is not None, background=commonest if is_default else None)

    def heads(self, crf: bool) -> tuple[HeadSpec, ...]:
        [head] = super().heads(crf)
        return (head if self.background is None else head._replace(background=self.outputs.index(self.background)),)

    def without_temperature(self) -> Self:
        folded = 1.0 if self.background is None else self.folded_temperature * self.temperature
        return replace(super().without_temperature(), folded_temperature=folded)

    def calibrate(self, dev: Sequence[Example], windows: Windows, scores: Scores) -> Self:
        """A frequent class need not be a default, as in reviews that are mostly good. Long dev texts can show that."""

        def right(task: Self) -> int:
            return sum(a.label == b.label for a, b in zip(dev, task.decode(dev, windows, scores), strict=True))

        averaging = replace(self, background=None)
        is_worse = self.background is not None and windows.counts.max() > 1 and right(self) < right(averaging)
        return Task.calibrate(averaging if is_worse else self, dev, windows, scores)

    def pooled(self, windows: Windows, scores: Scores) -> NDArray[np.float64]:
        if self.background is None:
            return super().pooled(windows, scores)
        logits = scores.logits.astype(np.float64)
        margins = logits - logits[:, [self.outputs.index(self.background)]]
        return _soft_maximum(margins, windows.counts, POOLING_SHARPNESS * self.folded_temperature) / self.temperature

    def class_weights(self, labels: NDArray[Any]) -> NDArray[np.float64]:
        counts = np.bincount(labels if labels.ndim == 1 else labels.argmax(axis=1), minlength=len(self.outputs))
        return len(labels) / np.count_nonzero(counts) / np.maximum(counts, 1)

    def labels_of(self, examples: Sequence[Example]) -> NDArray[Any]:
        numbers: dict[str | None, int] = {name: number for number, name in enumerate(self.outputs)}
        return np.array([numbers[example.label] for example in examples], np.int64)

    def _predictions(self, examples: Sequence[Example], logits: NDArray[np.float64]) -> list[Prediction]:
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        rows = (odds / odds.sum(axis=1, keepdims=True)).tolist()
        return [
            Prediction(
                example.text,
                label=self.outputs[best],
                score=row[best],
                probabilities=dict(zip(self.outputs, row, strict=True)),
            )
            for example, row, best in zip(examples, rows, logits.argmax(axis=1).tolist(), strict=True)
        ]


@dataclass(frozen=True)
class Multilabel(SequenceClassification):
    name = "multilabel"
    problem_type = "multi_label_classification"
    calibrated_fields = ("thresholds",)

    thresholds: Sequence[float] | None = None  # (outputs,); a half for each where unset
    any_window: bool = False  # whether one window of a long text is enough for a label; if not, they are averaged

    @classmethod
    def from_examples(cls, examples: Sequence[Example], known: Iterable[str], recipe: Recipe) -> Self:
        names = ordered_labels(count_labels(examples), known)
        if not names:
            raise UserError("No training example has a label. Name the column of labels with --label-column.")
        return cls(names, pairs=examples[0].pair is not None, any_window=True)

    def heads(self, crf: bool) -> tuple[HeadSpec, ...]:
        [head] = super().heads(crf)
        return (head._replace(any_window=self.any_window),)

    def pooled(self, windows: Windows, scores: Scores) -> NDArray[np.float64]:
        if not self.any_window:
            return super().pooled(windows, scores)
        return _soft_maximum(scores.logits.astype(np.float64), windows.counts, POOLING_SHARPNESS) / self.temperature

    def calibrate(self, dev: Sequence[Example], windows: Windows, scores: Scores) -> Self:
        return replace(
            self, thresholds=best_thresholds(_sigmoid(self.pooled(windows, scores)), self.labels_of(dev) > 0)
        )

    def class_weights(self, labels: NDArray[Any]) -> NDArray[np.float64]:
        """Of each label's positive examples."""
        positives = labels.sum(axis=0)
        weights: NDArray[np.float64] = np.maximum(len(labels) - positives, 1) / np.maximum(positives, 1)
        return weights

    def labels_of(self, examples: Sequence[Example]) -> NDArray[Any]:
        golds = (example.label_names for example in examples)
        return np.array([[name in gold for name in self.outputs] for gold in golds], np.int8)

    def _predictions(self, examples: Sequence[Example], logits: NDArray[np.float64]) -> list[Prediction]:
        probabilities = _sigmoid(logits)
        chosen = probabilities >= np.asarray(self.thresholds or 0.5)
        return [
            Prediction(
                example.text,
                labels=tuple(name for name, is_on in zip(self.outputs, flags, strict=True) if is_on),
                probabilities=dict(zip(self.outputs, row, strict=True)),
            )
            for example, row, flags in zip(examples, probabilities.tolist(), chosen.tolist(), strict=True)
        ]


def _sigmoid(logits: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.exp(-np.logaddexp(0, -logits))


@dataclass(frozen=True)
class Regression(SequenceClassification):
    """The head learns standard scores, so that one learning rate serves every scale."""

    name = "regression"
    problem_type = "regression"
    calibrated_fields = ()
    default_dropout = 0.0  # a scale that is learned under dropout is off once it is gone

    spread: float = 1.0
    mean: float = 0.0
    sigmoid: bool = False  # someone else's model, whose one output is the logit of a probability

    @classmethod
    def from_examples(cls, examples: Sequence[Example], known: Iterable[str], recipe: Recipe) -> Self:
        values = np.fromiter(values_of(examples, value_of), np.float64)
        if values.min() == values.max():
            raise UserError(f"Every training example has the value {values[0]:g}, so there is nothing to learn.")
        return cls(("value",), examples[0].pair is not None, float(values.std()), float(values.mean()))

    @property
    def labels(self) -> tuple[str, ...]:
        return ()

    @property
    def calibration(self) -> tuple[float, float]:
        return self.spread, self.mean

    def without_temperature(self) -> Self:
        return replace(self, spread=1.0)

    def without_calibration(self) -> Self:
        # Beside a mean this large, a bias in fp32 would round the answers' differences away.
        return replace(self, spread=1.0, mean=self.mean if abs(self.mean) > 1e4 * self.spread else 0.0)

    def labels_of(self, examples: Sequence[Example]) -> NDArray[Any]:
        values = np.array([[example.value] for example in examples], np.float64)
        return ((values - self.mean) / self.spread).astype(np.float32)

    def _predictions(self, examples: Sequence[Example], logits: NDArray[np.float64]) -> list[Prediction]:
        if self.sigmoid and examples and examples[0].label:  # it is being scored as a classifier
            return Classification(NO_YES)._predictions(examples, np.hstack([np.zeros_like(logits), logits]))
        values = (_sigmoid(logits) if self.sigmoid else logits)[:, 0].tolist()
        return [Prediction(example.text, value=value) for example, value in zip(examples, values, strict=True)]
