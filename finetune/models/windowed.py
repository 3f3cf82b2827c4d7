"""A model that reads text through windows of subwords, whatever computes its scores."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from finetune.data.records import Example, Prediction
from finetune.encoding.subwords import Subwords
from finetune.encoding.windows import Sizes, Windows
from finetune.models.model import Model
from finetune.reading import TaskName
from finetune.tasks.task import Scores, Task

CHUNK_EXAMPLES = 4096
CHUNK_CHARACTERS = 1_000_000

# Starts the work and returns a way to wait for it, so that a GPU can run while the host tokenizes and decodes.
Backend = Callable[[Windows], Callable[[], Scores]]


@dataclass(repr=False, eq=False)
class WindowedModel(Model):
    job: Task[Any]
    subwords: Subwords
    sizes: Sizes
    backend: Backend

    @property
    def task(self) -> TaskName:
        return self.job.name

    @property
    def labels(self) -> tuple[str, ...]:
        return self.job.labels

    def __repr__(self) -> str:
        return f"<finetune model for {self.task}, {len(self.labels)} labels>"

    def tune(self, dev: Sequence[Example]) -> None:
        windows = self.job.windows(dev, self.subwords, self.sizes)
        self.job = self.job.tuned(dev, windows, self.backend(windows)())

    def stream(self, examples: Iterable[Example]) -> Iterator[Prediction]:
        running = None
        for chunk in _chunks(examples):
            windows = self.job.windows(chunk, self.subwords, self.sizes)
            finished = running and (running[0], running[1], running[2]())
            running = chunk, windows, self.backend(windows)
            if finished:
                yield from self.job.answer(*finished)
        if running:
            yield from self.job.answer(running[0], running[1], running[2]())


def _chunks(examples: Iterable[Example]) -> Iterator[list[Example]]:
    chunk, characters = [], 0
    for example in examples:
        chunk.append(example)
        characters += len(example.text) + len(example.pair or "")
        if len(chunk) == CHUNK_EXAMPLES or characters >= CHUNK_CHARACTERS:
            yield chunk
            chunk, characters = [], 0
    if chunk:
        yield chunk
