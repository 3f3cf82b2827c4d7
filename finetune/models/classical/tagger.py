"""A tagger that is a table with a named row of scores for the tags, and a chain."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from finetune.baselines.base import Saved, names_in, opened, shaped, write
from finetune.data.types import Example
from finetune.decoding.chain import Chain, Floats
from finetune.models.classical.counting import Vocabulary
from finetune.models.classical.whole import WholeModel
from finetune.models.metadata import Facts
from finetune.tasks.base import Scores
from finetune.tokenization.alignment import WordWindows


@dataclass(repr=False, eq=False)
class ChainTagger(WholeModel):
    vocabulary: Vocabulary
    table: Floats  # (vocabulary, tags)
    chain: Chain  # as learned, without the scheme's constraints

    @abstractmethod
    def emissions(self, examples: Sequence[Example], windows: WordWindows) -> Floats:
        """(words, tags)"""

    def scores(self, examples: Sequence[Example], windows: WordWindows) -> Scores:
        assert self.job.allowed
        return Scores(self.emissions(examples, windows).astype(np.float32), self.chain + self.job.allowed)

    def save(self, folder: Path) -> None:
        saved = Saved({"table": self.table, **vars(self.chain)}, {"rows": self.vocabulary.names})
        write(folder, self.job.outputs, saved)

    @classmethod
    def load(cls, folder: Path, facts: Facts) -> Self:
        with opened(folder) as saved:
            rows, tags = Vocabulary(names_in(saved, "rows")), len(facts.task.outputs)
            shapes = {"table": (len(rows), tags), "start": (tags,), "transitions": (tags, tags), "end": (tags,)}
            table, *links = (shaped(saved.arrays[name], *shape) for name, shape in shapes.items())
            return cls(facts.task, rows, table, Chain(*links))
