"""A model that reads each text whole."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from finetune.data.types import Example
from finetune.data.words import words_at
from finetune.models.decoded import DecodedModel, Scored
from finetune.tasks.base import Scores
from finetune.tokenization.alignment import WordWindows


@dataclass(repr=False, eq=False)
class WholeModel(DecodedModel):
    @abstractmethod
    def scores(self, examples: Sequence[Example], windows: Any) -> Scores:
        """A row for each text, or for a tagger each word."""

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write all but the facts."""

    def scored_batches(self, batches: Iterable[Sequence[Example]]) -> Iterator[Scored]:
        for batch in batches:
            windows = self.job.whole(batch)
            yield Scored(batch, windows, self.scores(batch, windows))


def spelled(examples: Sequence[Example], windows: WordWindows) -> list[str]:
    """The words of all the texts, end to end."""
    texts = zip(examples, windows.words, strict=True)
    return [word for example, words in texts for word in words_at(example.text, words)]
