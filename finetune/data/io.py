"""Paths, URLs and standard input as bytes, and bytes as lines."""

import codecs
import gzip
import io
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from finetune.data.limits import MAX_LINE_CHARACTERS
from finetune.data.rows import place
from finetune.errors import UserError

STANDARD_INPUT = "-"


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
            yield stack.enter_context(gzip.open(stream)) if stream.peek(2).startswith(b"\x1f\x8b") else stream
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise UserError(f"{display_name(source)} is a damaged gzip file ({error}). Fetch it again.") from None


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


def read_lines(stream: Any, name: str, encoding: str, longest: int = MAX_LINE_CHARACTERS) -> Iterator[str]:
    """Lines with their endings as they are in the file."""
    text = io.TextIOWrapper(stream, "utf-8-sig" if _codec(encoding) == "utf-8" else encoding, newline="")
    number = 1
    try:
        while line := text.readline(longest):
            if len(line) == longest:
                raise UserError(f"{place(name, number)} is longer than {longest:,} characters. Split it into rows.")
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
        return joined(read_lines(stream, path, encoding), path, MAX_LINE_CHARACTERS, "Split it into parts.")


def joined(lines: Iterator[str], name: str, longest: int, remedy: str) -> str:
    kept, size = [], 0
    for line in lines:
        kept.append(line)
        if (size := size + len(line)) > longest:
            raise UserError(f"{name} is longer than {longest:,} characters. {remedy}")
    return "".join(kept)
