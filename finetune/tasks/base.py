"""What every task provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from finetune.config import Recipe
from finetune.crf.forward_backward import Decoder, decode
from finetune.crf.viterbi import Transitions
from finetune.data.types import Example, Prediction
from finetune.errors import UserError
from finetune.metrics.report import Outcome
from finetune.metrics.score import SCORERS
from finetune.registry import TaskName
from finetune.tasks.calibration import (
    best_temperature,
)
from finetune.tasks.thresholds import with_threshold
from finetune.tokenization.alignment import WindowConfig
from finetune.tokenization.packing import EncodedDataset, Floats, Ints, Windows
from finetune.tokenization.tokenizer import SubwordTokenizer

POOLING_SHARPNESS = 2.0  # of a soft maximum over windows: near 0 it is their mean, and far above 1 their maximum


class Scores(NamedTuple):
    """What a back end makes of windows, or of whole texts."""

    logits: NDArray[np.float32]  # (first subwords, outputs)
    chain: Transitions | None = None  # a CRF's transitions, with the constraints
    decode: Decoder = decode  # or the back end's stand-in for it
    extra_logits: Sequence[NDArray[np.float32]] = ()  # of the heads after the first


class HeadSpec(NamedTuple):
    kind: str  # a row of HEADS in models/heads.py
    num_labels: int
    is_stock: bool = False  # whether its layers are the transformers model's own
    allowed: Transitions | None = None  # for a CRF
    any_window: bool = False  # whether one window of a long text is enough for a label
    background: int | None = None  # the class that a text has where no window shows another
    names: Sequence[str] = ()  # of the outputs of a head after the first, by which a later run keeps their weights

    @property
    def outputs(self) -> Sequence[str]:
        return self.names or list(map(str, range(self.num_labels)))


@dataclass(frozen=True)
class Task[W: Windows](ABC):
    name: ClassVar[TaskName]
    per_token: ClassVar[bool]  # whether the head scores words or whole texts
    takes_context: ClassVar[bool] = False  # whether the texts of one document may share a window
    problem_type: ClassVar[str | None] = None  # transformers' name for the loss of a head on whole texts
    default_max_length: ClassVar[int]
    default_epochs: ClassVar[int] = 4
    narrow_epochs: ClassVar[int] = 0  # up to which a narrow encoder still gains, where that is more
    default_dropout: ClassVar[float | None] = None  # for an encoder; None keeps its own
    default_crf: ClassVar[bool] = False
    calibrated_fields: ClassVar[tuple[str, ...]] = ("temperature",)  # those that `calibrate` fits

    outputs: tuple[str, ...]  # a name for each column of the logits
    temperature: float = field(default=1.0, kw_only=True)
    # These three are chosen for the finished model, on held-out answers. A later run does not inherit them.
    positive: str | None = field(default=None, kw_only=True)  # the label that matters most
    positive_threshold: float | None = field(default=None, kw_only=True)  # the probability from which it is given
    certainty_scale: Sequence[float] | None = field(default=None, kw_only=True)  # Platt's slope and intercept

    @classmethod
    @abstractmethod
    def from_examples(cls, examples: Sequence[Example], known: Iterable[str], recipe: Recipe) -> Self:
        """The task that these examples teach, on top of the labels that an earlier run knows."""

    @classmethod
    def from_earlier(cls, earlier: Task[Any], examples: Sequence[Example], kept: Sequence[str], recipe: Recipe) -> Self:
        """The task of a run that starts from another, and keeps those of its labels."""
        return cls.from_examples(examples, kept, recipe)

    @property
    def labels(self) -> tuple[str, ...]:
        """The classes, span types or tags that the model can answer with."""
        return self.outputs

    @property
    def allowed(self) -> Transitions | None:
        """For taggers, which tags may follow which."""
        return None

    def heads(self, crf: bool) -> tuple[HeadSpec, ...]:
        """The stock head, and then any others. `encode` gives labels for each."""
        kind = self.problem_type or ("crf" if crf else "token")
        return (HeadSpec(kind, len(self.outputs), is_stock=True, allowed=self.allowed),)

    @property
    def calibration(self) -> tuple[float, Floats | float]:
        """The factor and the offset that turn the head's output into what `decode` reads."""
        return 1 / self.temperature, 0.0

    def without_temperature(self) -> Self:
        """The same task for a head that has the factor of `calibration` in its weights."""
        return replace(self, temperature=1.0)

    def without_calibration(self) -> Self:
        """The same task for a head that has the offset in its bias as well."""
        return self.without_temperature()

    def calibrate(self, dev: Sequence[Example], windows: W, scores: Scores) -> Self:
        """The task with its answers fitted to dev data: by default, with scores that mean what they say."""
        return self.with_best_temperature("temperature", dev, windows, scores)

    def calibrated_as(self, other: Self | None) -> Self:
        return replace(self, **{name: getattr(other, name) for name in self.calibrated_fields}) if other else self

    def with_best_temperature(self, name: str, dev: Sequence[Example], windows: W, scores: Scores) -> Self:
        """With the field of that name fitted."""

        def outcomes_at(temperature: Any) -> list[Outcome]:
            answers = zip(dev, replace(self, **{name: temperature}).decode(dev, windows, scores), strict=True)
            return [outcome for pair in answers for outcome in SCORERS[self.name].outcomes(*pair)]

        best: Any = best_temperature(outcomes_at)
        return replace(self, **{name: best})

    def class_weights(self, labels: NDArray[Any]) -> NDArray[np.float64]:
        """(outputs,) weights in the loss that make rare and frequent labels count alike."""
        raise UserError(f"class_weights is for classification and multilabel, not {self.name}. Leave it unset.")

    def inference_windows(self, lengths: Ints, window_config: WindowConfig) -> WindowConfig:
        """How a model that was trained on windows of these lengths should cut its input."""
        return window_config

    @abstractmethod
    def windows(self, examples: Sequence[Example], subwords: SubwordTokenizer, window_config: WindowConfig) -> W: ...

    def training_windows(
        self, examples: Sequence[Example], subwords: SubwordTokenizer, window_config: WindowConfig
    ) -> W:
        return self.windows(examples, subwords, window_config)

    def training_dataset(
        self, subwords: SubwordTokenizer, window_config: WindowConfig, recipe: Recipe, examples: Sequence[Example]
    ) -> EncodedDataset:
        return self.encode(examples, self.training_windows(examples, subwords, window_config), recipe)

    @abstractmethod
    def whole_texts(self, examples: Sequence[Example]) -> W:
        """Each text as one window with no subwords, for a back end that reads the text itself."""

    @abstractmethod
    def whole_scores(self, windows: W, scores: Scores) -> Scores:
        """Of a task that is not calibrated, the scores that give the same answers from `whole_texts`."""

    @abstractmethod
    def encode(self, examples: Sequence[Example], windows: W, recipe: Recipe) -> EncodedDataset: ...

    @abstractmethod
    def default_answers(self, examples: Sequence[Example], windows: W, scores: Scores) -> list[Prediction]:
        """Those that no threshold of `positive` has changed."""

    def decode(self, examples: Sequence[Example], windows: W, scores: Scores) -> list[Prediction]:
        return list(map(self.decided, examples, self.default_answers(examples, windows, scores), strict=True))

    def decided(self, example: Example, prediction: Prediction) -> Prediction:
        """A default answer, with the threshold of `positive` applied."""
        if self.positive is None or self.positive_threshold is None:
            return prediction
        return with_threshold(prediction, self.positive, self.positive_threshold)


def ordered_labels(found: Iterable[str], known: Iterable[str]) -> tuple[str, ...]:
    """The known labels in their order, spelled as the data spells them, and then the new ones."""
    found = sorted(found)
    spelling = {name.casefold(): name for name in found}
    respelled = (name if name in found else spelling.get(name.casefold(), name) for name in known)
    return tuple(dict.fromkeys([*respelled, *found]))
