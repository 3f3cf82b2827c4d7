"""Text for a terminal: logging from the main process, tables, and broken pipes."""

import os
import re
import sys
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stderr, redirect_stdout
from contextvars import ContextVar
from typing import IO, Any, NamedTuple

_CONTROLS = r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"


def printable(text: str) -> str:
    """Spell out control characters, so that text from a file cannot drive the terminal."""
    return re.sub(_CONTROLS, lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def launched_processes() -> int | None:
    """How many processes a launcher such as torchrun has started, if one has. Known before torch is imported."""
    return int(os.environ.get("WORLD_SIZE", 1)) if "LOCAL_RANK" in os.environ else None


def is_main_process() -> bool:
    return (launched_processes() or 1) == 1 or os.environ.get("RANK", "0") == "0"


def is_first_on_machine() -> bool:
    return os.environ.get("LOCAL_RANK", "0") == "0"


class Progress(NamedTuple):
    """A message; or, with none, how far some work has come."""

    message: str | None = None
    step: int | None = None
    total: int | None = None


_LISTENER: ContextVar[Callable[[Progress], object] | None] = ContextVar("listener", default=None)


@contextmanager
def reporting_to(progress: bool | Callable[[Progress], object]) -> Iterator[None]:
    """Within it, progress goes to the function, or with False nowhere. True leaves it as it is."""
    with nullcontext() if progress is True else _LISTENER.set(progress or (lambda _: None)):
        yield


def has_listener() -> bool:
    """Whether progress is kept off standard error, so that no bar may be drawn there."""
    return _LISTENER.get() is not None


def log(message: str) -> None:
    """Report progress on standard error, once however many processes run."""
    if not is_main_process():
        return
    if listener := _LISTENER.get():
        listener(Progress(message))
    else:
        print(printable(message), file=sys.stderr, flush=True)


def log_step(step: int, total: int) -> None:
    """For a listener, in place of a bar."""
    if is_main_process() and (listener := _LISTENER.get()):
        listener(Progress(None, step, total))


def grid(header: Sequence[str], rows: Sequence[Sequence[str]], names: int) -> list[str]:
    """The first `names` columns are set to the left, and the numbers after them to the right."""
    if not rows:
        return []
    columns = []
    for index, column in enumerate(zip(header, *rows, strict=True)):
        cells = [one_line(cell) for cell in column]
        width = max(map(_width, cells))
        pad = str.ljust if index < names else str.rjust
        columns.append([pad(cell, width + len(cell) - _width(cell)) for cell in cells])
    return ["  ".join(row) for row in zip(*columns, strict=True)]


def _width(text: str) -> int:
    spacing = (char for char in text if not unicodedata.combining(char))
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in spacing)


@contextmanager
def ignore_broken_pipes() -> Iterator[None]:
    """Let the work go on when the reader of what is printed, such as `head`, has left. For a process of our own."""
    out, errors = (_LossyStream(stream) if stream else None for stream in (sys.stdout, sys.stderr))
    with redirect_stdout(out), redirect_stderr(errors):
        yield


@contextmanager
def until_reader_leaves(stream: IO[Any]) -> Iterator[None]:
    """End the block quietly at a broken pipe. Later writes are dropped, such as Python's own flush at exit."""
    try:
        yield
    except BrokenPipeError:
        null = os.open(os.devnull, os.O_WRONLY)
        os.dup2(null, stream.fileno())
        os.close(null)


class _LossyStream:
    def __init__(self, stream: IO[str]) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with until_reader_leaves(self._stream):
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with until_reader_leaves(self._stream):
            self._stream.flush()
