"""Paths, URLs and standard input as lines, within limits that lie well above real use."""

import codecs
import gzip
import io
import os
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from finetune.data.types import place
from finetune.errors import UserError

MAX_EXAMPLE_CHARACTERS = 5_000_000
MAX_LINE_CHARACTERS = 50_000_000  # an example with its annotations and escapes
MAX_JSON_FILE_CHARACTERS = 500_000_000  # a .json file is parsed whole; JSONL has no such limit
MAX_JSON_DEPTH = 100
MAX_EXPANSION = 200  # of a compressed file; real texts shrink to a third or a tenth
MAX_LABELS = 50_000
MAX_LABEL_CHARACTERS = 1_000
MAX_COLUMNS = 20_000
STANDARD_INPUT = "-"
_MAX_LINES_ABOVE_FENCE = 10
_HARMLESS_BYTES = 20_000_000


def require_few_columns(count: int, file: str) -> None:
    if count > MAX_COLUMNS:
        raise UserError(f"{file} has more than {MAX_COLUMNS:,} columns. Keep those of the texts and labels.")


def require_plausible_size(unpacked: int, packed: int, name: str, remedy: str) -> None:
    """Refuse a small file that would fill the memory, before it does."""
    if unpacked > _HARMLESS_BYTES + MAX_EXPANSION * packed:
        raise UserError(f"{name} expands to more than {MAX_EXPANSION} times its size, as no real texts do. {remedy}")


def is_url(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


def display_name(source: str) -> str:
    """A source's name for messages: a URL loses its password and its query, where tokens travel."""
    # A password that was not escaped may hold a slash; a port is followed by one.
    if url := re.match(r"(\w[\w+.-]*://)(?:[^/?#]*@|[^/?#:\[]*:(?!\d+/)[^@]*@)*([^?#]*)", source):
        return url[1] + url[2]
    return "standard input" if source == STANDARD_INPUT else source


@contextmanager
def open_bytes(source: str) -> Iterator[Any]:
    """A buffered binary stream, with gzip undone."""
    with ExitStack() as stack:
        stream: Any
        if source == STANDARD_INPUT:
            stream = sys.stdin.buffer if hasattr(sys.stdin.buffer, "peek") else io.BufferedReader(sys.stdin.buffer)
        elif is_url(source):
            stream = stack.enter_context(tempfile.TemporaryFile())
            _download(source, stream)
        else:
            stream = stack.enter_context(Path(source).open("rb"))
        try:
            yield _unpacked(stream, display_name(source)) if stream.peek(2).startswith(b"\x1f\x8b") else stream
        except MemoryError:
            raise UserError(f"{display_name(source)} does not fit in memory. Give a part of it.") from None
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise UserError(f"{display_name(source)} is a damaged gzip file ({error}). Fetch it again.") from None


class _Counted(io.RawIOBase):
    """A stream that knows how much it has given, even from a pipe."""

    def __init__(self, stream: Any, check: Callable[[int], None] = lambda count: None) -> None:
        self._stream, self._check, self.count = stream, check, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size: int = self._stream.readinto1(buffer)
        self.count += size
        self._check(self.count)
        return size


def _unpacked(stream: Any, name: str) -> io.BufferedReader:
    packed, remedy = _Counted(stream), "If it is what you meant, unpack it and give that file."
    unpacked = _Counted(
        gzip.GzipFile(fileobj=packed), lambda size: require_plausible_size(size, packed.count, name, remedy)
    )
    return io.BufferedReader(unpacked)


def _download(url: str, target: Any) -> None:
    from http.client import HTTPException
    from urllib.request import urlopen

    name = display_name(url)
    try:
        if urlsplit(url).password:
            raise UserError(f"Cannot log in to {name}. Download the file, and give its path.")
        with urlopen(url, timeout=60) as response:
            shutil.copyfileobj(response, target)
            if response.length:
                raise ConnectionError("the connection dropped")
    except (OSError, ValueError, HTTPException) as error:
        reason = error if isinstance(error, OSError) else type(error).__name__  # the others quote the query
        raise UserError(f"Could not download {name}: {reason}. Check the address and the connection.") from None
    target.seek(0)


def read_lines(stream: Any, name: str, encoding: str, max_length: int = MAX_LINE_CHARACTERS) -> Iterator[str]:
    """Lines with their endings as they are in the file."""
    text = io.TextIOWrapper(stream, "utf-8-sig" if _codec(encoding) == "utf-8" else encoding, newline="")
    number = 1
    try:
        while line := text.readline(max_length):
            if len(line) == max_length:
                raise UserError(f"{place(name, number)} is longer than {max_length:,} characters. Split it into rows.")
            if "\0" in line and line.count("\0") > len(line) // 4:  # UTF-16 of ASCII is also valid UTF-8
                raise UnicodeError
            yield line
            number += 1
    except UnicodeError as error:
        number += error.object.count(b"\n", 0, error.start) if isinstance(error, UnicodeDecodeError) else 0
        raise UserError(
            f"{place(name, number)} is not {encoding} text. Save the file as UTF-8, or name its encoding, as in"
            " --encoding cp1252 or --encoding utf-16."
        ) from None
    finally:
        if not stream.closed:
            text.detach()  # the stream is its opener's to close


def exact_encoding(name: str, opening: bytes) -> str:
    """One that takes a byte order mark for a character, and so writes back the bytes that it read."""
    name = _codec(name).removesuffix("-sig")
    if name in ("utf-16", "utf-32"):
        for ordered in (f"{name}-le", f"{name}-be"):
            if opening.startswith("\ufeff".encode(ordered)):
                return ordered
        # Most bytes decode in either order, to characters among which no name would be found.
        raise UserError(f"The file has no byte order mark of {name}. Give --encoding {name}-le, {name}-be or utf-8.")
    return name


def _codec(encoding: str) -> str:
    try:
        "".encode(encoding)  # unlike a lookup, this refuses codecs that are not for text
    except LookupError:
        raise UserError(f"There is no text encoding named {encoding}. Try --encoding utf-8 or cp1252.") from None
    return codecs.lookup(encoding).name


def read_text(path: str, encoding: str) -> str:
    """The whole of a file that is one example, or one list."""
    with open_bytes(path) as stream:
        return join_lines(read_lines(stream, path, encoding), path, MAX_LINE_CHARACTERS, "Split it into parts.")


def join_lines(lines: Iterator[str], name: str, max_length: int, remedy: str) -> str:
    kept, size = [], 0
    for line in lines:
        kept.append(line)
        if (size := size + len(line)) > max_length:
            raise UserError(f"{name} is longer than {max_length:,} characters. {remedy}")
    return "".join(kept)


class TextFile(NamedTuple):
    name: str
    suffix: str
    head: list[str]  # the first lines, to look at
    lines: Iterator[str]  # every line, from the first

    def unfenced(self) -> TextFile:
        if not is_fenced(self.head):
            return self
        return self._replace(head=list(without_fence(self.head)), lines=without_fence(self.lines))


def is_fenced(head: Sequence[str]) -> bool:
    """Whether the data was copied from a Markdown page or a chat, with the fence around it."""
    return any(line.startswith("```") for line in head[:_MAX_LINES_ABOVE_FENCE])


def without_fence(lines: Iterable[str]) -> Iterator[str]:
    """Only the first and the last filled line count, so that a quoted cell keeps its own. Lines keep their numbers."""
    held: list[str] = []
    is_first = True
    for line in lines:
        if line.strip():
            yield from held
            held = []
        if is_first and re.fullmatch(r"```[\w-]*\s*", line):
            yield line[len(line.rstrip("\r\n")) :]
        elif held or line.strip() == "```":
            held.append(line)
        else:
            yield line
        is_first = is_first and not line.strip()


def lies_in(path: str | Path, other: str | Path) -> bool:
    """Whether `path` is the file or folder `other`, or is inside it, however either is spelled."""
    inner, outer = (Path(os.path.realpath(os.path.expanduser(name))) for name in (path, other))  # noqa: PTH111
    present = (folder for folder in (inner, *inner.parents) if folder.exists())
    return outer.exists() and any(map(outer.samefile, present))
