"""A model that reads each text whole, and leaves the answer to its task."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from finetune.data.records import Example, Prediction
from finetune.encoding.windows import WordWindows
from finetune.models.batches import batches
from finetune.models.model import Model
from finetune.reading import TaskName
from finetune.tasks.task import Scores, Task


@dataclass(repr=False, eq=False)
class WholeModel(Model):
    job: Task[Any]

    @abstractmethod
    def scores(self, examples: Sequence[Example], windows: Any) -> Scores:
        """A row for each text, or for a tagger each word."""

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write all but the facts."""

    @property
    def task(self) -> TaskName:
        return self.job.name

    @property
    def labels(self) -> tuple[str, ...]:
        return self.job.labels

    def __repr__(self) -> str:
        return f"<finetune model for {self.task}, {len(self.labels)} labels>"

    def tune(self, dev: Sequence[Example]) -> None:
        if dev:
            windows = self.job.whole(dev)
            self.job = self.job.tuned(dev, windows, self.scores(dev, windows))

    def stream(self, examples: Iterable[Example]) -> Iterator[Prediction]:
        for batch in batches(examples, lambda example: len(example.text) + len(example.pair or "")):
            windows = self.job.whole(batch)
            yield from self.job.answer(batch, windows, self.scores(batch, windows))


def spelled(examples: Sequence[Example], windows: WordWindows) -> list[str]:
    """The words of all the texts, end to end."""
    texts = zip(examples, windows.words, strict=True)
    return [example.text[start:end] for example, words in texts for start, end in words]
