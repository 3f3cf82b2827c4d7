"""What every task provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from finetune.config import Recipe
from finetune.data.types import Example, Prediction
from finetune.decoding.chain import Chain, Floats
from finetune.decoding.decoder import Decoder, decode
from finetune.decoding.tuning import best_temperature
from finetune.encoding.subwords import Subwords
from finetune.errors import UserError
from finetune.reading import TaskName
from finetune.scoring.calibration import Outcome
from finetune.scoring.scorers import SCORERS
from finetune.tokenization.alignment import Sizes, Windows
from finetune.tokenization.packing import Lessons

W = TypeVar("W", bound=Windows)


class Scores(NamedTuple):
    """What a back end makes of windows, or of whole texts."""

    logits: NDArray[np.float32]  # (picks, outputs)
    chain: Chain | None = None  # a CRF's transitions, with the constraints
    decode: Decoder = decode  # or the back end's stand-in for it


@dataclass(frozen=True)
class Task(ABC, Generic[W]):
    name: ClassVar[TaskName]
    by_token: ClassVar[bool]  # whether the head scores words or whole texts
    problem_type: ClassVar[str | None] = None  # transformers' name for the loss of a head on whole texts
    usual_window: ClassVar[int]
    usual_epochs: ClassVar[int] = 4
    narrow_epochs: ClassVar[int] = 0  # up to which a narrow encoder still gains, where that is more
    usual_dropout: ClassVar[float | None] = None  # for an encoder; None keeps its own
    usually_has_crf: ClassVar[bool] = False

    outputs: tuple[str, ...]  # a name for each column of the logits
    temperature: float = field(default=1.0, kw_only=True)

    @classmethod
    @abstractmethod
    def learning(cls, examples: Sequence[Example], known: Iterable[str], recipe: Recipe) -> Self:
        """The task that these examples teach, on top of the labels that an earlier run knows."""

    @property
    def labels(self) -> tuple[str, ...]:
        """The classes, span types or tags that the model can answer with."""
        return self.outputs

    @property
    def allowed(self) -> Chain | None:
        """For taggers, which tags may follow which."""
        return None

    @property
    def affine(self) -> tuple[float, Floats | float]:
        """The factor and the offset that turn the head's output into what `answer` reads."""
        return 1 / self.temperature, 0.0

    def scaled(self) -> Self:
        """The same task for a head that has the factor of `affine` in its weights."""
        return replace(self, temperature=1.0)

    def folded(self) -> Self:
        """The same task for a head that has the offset in its bias as well."""
        return self.scaled()

    def tuned(self, dev: Sequence[Example], windows: W, scores: Scores) -> Self:
        """The task with its answers fitted to dev data: by default, with scores that mean what they say."""

        def outcomes_at(temperature: float) -> list[Outcome]:
            answers = zip(dev, replace(self, temperature=temperature).answer(dev, windows, scores), strict=True)
            return [outcome for pair in answers for outcome in SCORERS[self.name].outcomes(*pair)]

        return replace(self, temperature=best_temperature(outcomes_at))

    def class_weights(self, targets: NDArray[Any]) -> NDArray[np.float64]:
        """(outputs,) weights in the loss that make rare and frequent labels count alike."""
        raise UserError(f"class_weights is for classification and multilabel, not {self.name}. Leave it unset.")

    def sizes_after(self, lessons: Lessons, sizes: Sizes) -> Sizes:
        """How a model that was trained on these lessons should cut its input."""
        return sizes

    @abstractmethod
    def windows(self, examples: Sequence[Example], subwords: Subwords, sizes: Sizes) -> W: ...

    @abstractmethod
    def whole(self, examples: Sequence[Example]) -> W:
        """Each text as one window with no subwords, for a back end that reads the text itself."""

    @abstractmethod
    def lessons(self, examples: Sequence[Example], windows: W, recipe: Recipe) -> Lessons: ...

    @abstractmethod
    def answer(self, examples: Sequence[Example], windows: W, scores: Scores) -> list[Prediction]: ...


def label_names(examples: Iterable[Example], known: Iterable[str]) -> tuple[str, ...]:
    """The known labels in their order, spelled as the data spells them, and then the new ones."""
    found = sorted({name for example in examples for name in example.label_names})
    spelling = {name.casefold(): name for name in found}
    respelled = (name if name in found else spelling.get(name.casefold(), name) for name in known)
    return tuple(dict.fromkeys([*respelled, *found]))
