"""Dynamic batching: the model runs on one thread, and each batch is whatever was queued during the one before."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any

from finetune.data.types import Example
from finetune.errors import UserError
from finetune.serving.errors import HttpError, log_failure

MAX_QUEUED_REQUESTS = 256
MAX_QUEUED_CHARACTERS = 1_000_000
MIN_CHARACTERS = 32  # that a text counts for, since an empty one is work too

Job = Sequence[Example]  # the texts of one request


class Batcher[T]:
    """Only the event loop touches the queue, so it needs no lock."""

    def __init__(self, predict: Callable[[list[Example]], list[T]]) -> None:
        self._predict = predict
        self._queue: dict[asyncio.Future[list[T] | HttpError], Job] = {}
        self._characters = 0
        self._worker = ThreadPoolExecutor(1, "finetune-model")
        self._draining: asyncio.Task[None] | None = None

    @property
    def queued(self) -> int:
        return len(self._queue)

    async def answer(self, job: Job, gone: asyncio.Future[Any]) -> list[T]:
        """A job that is still queued when `gone` is done is never run."""
        is_full = self.queued >= MAX_QUEUED_REQUESTS or self._characters + _size(job) > MAX_QUEUED_CHARACTERS
        if self._queue and is_full:
            raise HttpError(429, "The queue is full. Try again in a moment.", {"Retry-After": "1"})
        result = asyncio.get_running_loop().create_future()
        self._queue[result] = job
        self._characters += _size(job)
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        await asyncio.wait([result, gone], return_when=asyncio.FIRST_COMPLETED)
        if not result.done():
            self._characters -= _size(self._queue.pop(result, ()))
            raise HttpError(499, "The client has gone.")
        outcome: list[T] | HttpError = result.result()
        if isinstance(outcome, HttpError):
            raise outcome
        return outcome

    def close(self) -> None:
        self._worker.shutdown()

    async def _drain(self) -> None:
        while self._queue:
            batch, self._queue, self._characters = self._queue, {}, 0
            outcomes = await asyncio.wrap_future(self._worker.submit(self._run, list(batch.values())))
            for result, outcome in zip(batch, outcomes, strict=True):
                result.set_result(outcome)

    def _run(self, jobs: list[Job]) -> list[list[T] | HttpError]:
        """A batch that fails is halved, until the job that is at fault fails alone."""
        try:
            answers = iter(self._predict([example for job in jobs for example in job]))
            return [list(islice(answers, len(job))) for job in jobs]
        except BaseException as error:  # a tokenizer's panic is no Exception
            if len(jobs) == 1:
                log_failure(error)
                reason = str(error) if isinstance(error, UserError) else f"The model failed: {type(error).__name__}."
                return [HttpError(500, reason)]
        middle = len(jobs) // 2
        return self._run(jobs[:middle]) + self._run(jobs[middle:])


def _size(job: Job) -> int:
    return sum(max(example.characters, MIN_CHARACTERS) for example in job)
