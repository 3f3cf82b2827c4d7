"""A model that reads text through windows of subwords, whatever computes its scores."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from finetune.data.types import Example
from finetune.encoding.subwords import Subwords
from finetune.models.decoded import DecodedModel, Scored
from finetune.tasks.base import Scores
from finetune.tokenization.alignment import Sizes, Windows

# Starts the work and returns a way to wait for it, so that a GPU can run while the host tokenizes and decodes.
Backend = Callable[[Windows], Callable[[], Scores]]


@dataclass(repr=False, eq=False)
class WindowedModel(DecodedModel):
    subwords: Subwords
    sizes: Sizes
    backend: Backend

    def scored_batches(self, batches: Iterable[Sequence[Example]]) -> Iterator[Scored]:
        running = None
        for batch in batches:
            windows = self.job.windows(batch, self.subwords, self.sizes)
            finished = running and Scored(running[0], running[1], running[2]())
            running = batch, windows, self.backend(windows)
            if finished:
                yield finished
        if running:
            yield Scored(running[0], running[1], running[2]())
