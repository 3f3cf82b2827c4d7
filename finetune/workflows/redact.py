"""A file to its redacted copy, in its own format and encoding."""

import codecs
import io
import json
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO, cast

from finetune.config import DataConfig
from finetune.data.formats import conll, delimited
from finetune.data.formats.frames import is_frame
from finetune.data.formats.jsonl import JSON_SUFFIXES, is_json
from finetune.data.formats.tables import frame_rows, to_plain
from finetune.data.io import STANDARD_INPUT, TextFile, display_name, exact_encoding
from finetune.data.types import ReadContext
from finetune.errors import UserError
from finetune.labelling.llm.model import PromptedModel
from finetune.redaction import formats
from finetune.redaction.detect import Redactor
from finetune.redaction.json_records import json_records
from finetune.redaction.records import Record, rewrite_record
from finetune.redaction.word_rows import join_words
from finetune.redaction.workbook import redact_workbook
from finetune.workflows.outputs import json_lines, output_file

_PROSE = (".txt", ".text", ".md", ".rst", ".log")
_TAGGED = (".conll", ".conllu", ".bio", ".iob", ".iob2")
_REFUSED = r"\.(x?html?|xml|svg|rtf|eml|mbox|ann)"  # these spell text in ways that a tagger does not read
_MARKUP = r"(?i)\s*(<\?xml|<!doctype|<html|\{\\rtf)"
_MAIL = r"(?is)(from |[\w-]+:).*\n(mime-version|content-transfer-encoding):"
_BINARY = (b"%PDF", b"PAR1", b"\x1f\x8b", b"\xd0\xcf\x11\xe0")
_HEAD_LINES, _HEAD_CHARACTERS, _JSON_HEAD_LINES = 200, 100_000, 10


def redact(source: str, out: Path | None, redactor: Redactor, config: DataConfig) -> None:
    """Nothing is written until all of it has been redacted, and searched for what was."""
    with redacted_copy(source, redactor, config) as draft, output_file(out) as output:
        shutil.copyfileobj(draft, output)


def redact_items(data: object, redactor: Redactor) -> list[Any]:
    """Texts come back as texts, and the rows of a table as dicts."""
    if is_frame(data):
        data = [row.cells for row in frame_rows(data)]
    elif isinstance(data, Mapping | bytes) or not isinstance(data, Iterable):
        raise UserError(f"Cannot redact {type(data).__name__}. Give a path, a list of texts or dicts, or a DataFrame.")
    items = [to_plain(item) for item in data]
    if not items:
        return []
    records = (item if isinstance(item, dict) else {"text": item} for item in items)
    with redacted_copy(io.BytesIO(b"".join(json_lines(records))), redactor, DataConfig(task="ner")) as draft:
        pairs = zip(items, map(json.loads, draft), strict=True)
        return [record if isinstance(item, dict) else next(iter(record.values())) for item, record in pairs]


@contextmanager
def redacted_copy(source: str | io.BytesIO, redactor: Redactor, config: DataConfig) -> Iterator[BinaryIO]:
    """Of a file, or of JSON lines in memory."""
    name = display_name(source) if isinstance(source, str) else "the data.jsonl"
    context = ReadContext(config, needs_labels=False)
    if isinstance(redactor.finder.model, PromptedModel):
        redactor.finder.model.withhold_replies()
    with ExitStack() as stack:
        stream: Any = source
        if isinstance(source, str):
            stream = sys.stdin.buffer if source == STANDARD_INPUT else stack.enter_context(_open_file(source))
        stream = stream if hasattr(stream, "peek") else io.BufferedReader(stream)
        draft = cast(BinaryIO, stack.enter_context(tempfile.TemporaryFile()))
        if stream.peek(4).startswith(_BINARY):
            raise _format_error(name)
        if stream.peek(4).startswith(b"PK\x03\x04"):
            redact_workbook(stream.read(), name, redactor, context, draft)
        else:
            _redact_text(stream, name, redactor, context, draft)
        draft.seek(0)
        yield draft


def _open_file(source: str) -> BinaryIO:
    path = Path(source).expanduser()
    if path.is_dir():
        raise UserError(f"{source} is a folder. Redact its files one at a time.")
    if not path.exists():
        raise UserError(f"There is no file {display_name(source)}. Give one file on this machine, or - for a pipe.")
    return path.open("rb")


def _redact_text(stream: Any, name: str, redactor: Redactor, context: ReadContext, output: BinaryIO) -> None:
    encoding = exact_encoding(context.config.encoding, stream.peek(4))
    encode = codecs.getincrementalencoder(encoding)("replace").encode  # only a placeholder can be unencodable
    pieces = _pieces(stream, name, encoding)
    first = next(pieces, "")
    output.write(encode("\ufeff" if first.startswith("\ufeff") else ""))
    records = _records(chain([first.removeprefix("\ufeff")], pieces), name, redactor, context)
    for record, hidden in redactor.hide(join_words(records)):
        output.write(encode(rewrite_record(record, hidden)))
    output.write(encode("", True))


def _pieces(stream: Any, name: str, encoding: str) -> Iterator[str]:
    """Lines with their endings; a long one in parts."""
    text = io.TextIOWrapper(stream, encoding, newline="")
    try:
        while piece := text.readline(formats.BLOCK_CHARACTERS):
            if "\0" in piece:  # UTF-16 of ASCII is also valid UTF-8, in which no name would be found
                raise UnicodeError
            yield piece
    except UnicodeError:
        raise UserError(f"{name} is not {encoding} text. Name its encoding, as in --encoding utf-16.") from None
    finally:
        if not stream.closed:
            text.detach()


def _records(pieces: Iterator[str], name: str, redactor: Redactor, context: ReadContext) -> Iterator[Record]:
    head, chosen, kept = list(_head(pieces)), redactor.columns.chosen, redactor.columns.kept
    file = TextFile(name, Path(name).suffix.lower(), head, _whole_lines(chain(head, pieces)))
    if re.fullmatch(_REFUSED, file.suffix) or any(re.match(opening, "".join(head)) for opening in (_MARKUP, _MAIL)):
        raise _format_error(name)
    if file.suffix in JSON_SUFFIXES or is_json(file, context):
        head = list(islice(file.lines, _JSON_HEAD_LINES))
        return json_records(file._replace(head=head, lines=chain(head, file.lines)), [*chosen, *kept])
    is_table = file.suffix == ".csv" or bool(chosen)
    is_tagged = file.suffix in _TAGGED or (not is_table and conll.is_conll(file, context))
    if is_tagged and not formats.lists_names(file):
        return formats.conll_records(file, redactor)
    if is_table or (file.suffix not in _PROSE and delimited.is_delimited(file, context)):
        return formats.with_columns(formats.delimited_records(file, context), redactor, context)
    return formats.plain_records(chain(head, pieces))


def _head(pieces: Iterator[str]) -> Iterator[str]:
    size = 0
    for piece in islice(pieces, _HEAD_LINES):
        yield piece
        if (size := size + len(piece)) >= _HEAD_CHARACTERS:
            return


def _whole_lines(pieces: Iterator[str]) -> Iterator[str]:
    held = []
    for piece in pieces:
        held.append(piece)
        if piece.endswith(("\n", "\r")):
            yield "".join(held)
            held = []
    if held:
        yield "".join(held)


def _format_error(name: str) -> UserError:
    return UserError(
        f"{name} is in a format that cannot be redacted faithfully. Give plain text, CSV, TSV, JSON, JSON lines,"
        " CoNLL or .xlsx, uncompressed; `finetune data convert` turns brat and Parquet into JSON lines."
    )
