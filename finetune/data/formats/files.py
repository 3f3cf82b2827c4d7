"""The table of file formats: how each is recognised, and what reads it."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from pathlib import PurePath
from typing import NamedTuple

from finetune.data.formats import conll, delimited, ontonotes, tables
from finetune.data.formats.jsonl import SUFFIXES, matches, read
from finetune.data.formats.text import TextFile, is_fasttext, read_fasttext, read_plain
from finetune.data.io import STANDARD_INPUT, display_name, open_bytes, read_lines
from finetune.data.limits import MAX_JSON_FILE_CHARACTERS, MAX_LINE_CHARACTERS
from finetune.data.rows import Context, Row
from finetune.errors import UserError

_HEAD_LINES, _HEAD_CHARACTERS = 2_000, 1_000_000


class Format(NamedTuple):
    read: Callable[[TextFile, Context], Iterator[Row]]
    suffixes: tuple[str, ...]
    matches: Callable[[TextFile, Context], bool]


# A suffix decides, and of formats that share one the last is the usual. Under any other name the first format that
# matches the content does; that goes for .tsv too, which is as often a word on each line as an example on each line.
TEXT_FORMATS = (
    Format(read, SUFFIXES, matches),
    Format(read_fasttext, (), is_fasttext),
    Format(ontonotes.read, (".conll",), ontonotes.matches),
    Format(conll.read, (".conll", ".conllu", ".iob", ".iob2"), conll.matches),
    Format(delimited.read, (".csv",), delimited.matches),
)
BINARY_FORMATS = {b"PAR1": tables.read_parquet, b"PK\x03\x04": tables.read_excel}


def file_rows(source: str, context: Context) -> Iterator[Row]:
    name = display_name(source)
    with open_bytes(source) as stream:
        magic = stream.peek(4)[:4]
        if magic in BINARY_FORMATS:
            yield from BINARY_FORMATS[magic](stream, name, context)
        elif magic == b"\xd0\xcf\x11\xe0":
            raise UserError(f"{name} is an old or a locked Office file. Save it as .xlsx or CSV, with no password.")
        else:
            is_live = source == STANDARD_INPUT and not context.needs_labels  # answer a line before the next comes
            file = _text_file(stream, name, context, head_lines=1 if is_live else _HEAD_LINES)
            found = _find_format(file.unfenced(), context, TEXT_FORMATS[:1] if is_live else TEXT_FORMATS)
            yield from found.read(file.unfenced(), context) if found else read_plain(file, context)


def is_plain_text(source: str, context: Context) -> bool:
    return reader_of(source, context) is read_plain


def reader_of(source: str, context: Context) -> Callable[..., Iterator[Row]]:
    with open_bytes(source) as stream:
        if (magic := stream.peek(4)[:4]) in BINARY_FORMATS:
            return BINARY_FORMATS[magic]
        found = _find_format(_text_file(stream, source, context, _HEAD_LINES).unfenced(), context, TEXT_FORMATS)
        return found.read if found else read_plain


def _text_file(stream: object, name: str, context: Context, head_lines: int) -> TextFile:
    suffix = PurePath(name.lower().removesuffix(".gz")).suffix
    longest = MAX_JSON_FILE_CHARACTERS if suffix == ".json" else MAX_LINE_CHARACTERS
    rest = read_lines(stream, name, context.reading.encoding, longest)
    head, size = [], 0
    for line in islice(rest, head_lines):
        head.append(line)
        if (size := size + len(line)) > _HEAD_CHARACTERS:
            break
    return TextFile(name, suffix, head, chain(head, rest))


def _find_format(file: TextFile, context: Context, formats: Sequence[Format]) -> Format | None:
    by_suffix = [known for known in formats if file.suffix in known.suffixes]
    matching = (known for known in by_suffix or formats if known.matches(file, context))
    return next(matching, by_suffix[-1] if by_suffix else None)
