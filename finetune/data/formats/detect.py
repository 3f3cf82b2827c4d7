"""How a file's format and a folder's structure are recognised, and what reads each."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice, zip_longest
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from finetune.config import SPLITS, DataConfig, Split
from finetune.data.formats import conll, delimited, rasa, tables
from finetune.data.formats.brat import brat_row
from finetune.data.formats.docbin import read_docbin
from finetune.data.formats.exports import ordinary_rows
from finetune.data.formats.jsonl import JSON_SUFFIXES, is_json, read_json
from finetune.data.formats.pubtator import read_pubtator
from finetune.data.formats.text import (
    is_fasttext,
    is_label_first,
    is_label_last,
    is_slash_tagged,
    read_fasttext,
    read_label_first,
    read_label_last,
    read_plain,
    read_slash_tagged,
)
from finetune.data.formats.unread import refuse_unread_layout
from finetune.data.formats.webanno import read_webanno
from finetune.data.io import (
    MAX_JSON_FILE_CHARACTERS,
    MAX_LINE_CHARACTERS,
    STANDARD_INPUT,
    TextFile,
    display_name,
    open_bytes,
    read_lines,
    read_text,
)
from finetune.data.types import ReadContext, Row, listing, place
from finetune.errors import UserError

_SPLIT_PATTERNS: dict[Split, str] = {
    "train": "train|training",
    "dev": "dev|devel|development|val|valid|validation|testa",
    "test": "test|testb",
}
PLAIN_TEXT = "plain text"
_HEAD_LINES, _HEAD_CHARACTERS = 2_000, 1_000_000
_HIDDEN = r"[.~].*|__\w+__|__MACOSX"
_NOT_DATA = (
    r"(readme|licen[cs]e|copying|notice|manifest|citation)(\..*)?|thumbs\.db|desktop\.ini"
    r"|(?!nlu[\w-]*\.(ya?ml|md)$).*\.(md|conf|py|sh|ipynb|ya?ml|pdf|png|jpe?g|bak)|dataset_infos?\.json"
)
_LABEL_LIST = r"((intent|slot)_)?(labels?|classes|categories|tags|mapping)\.(txt|json)"
_ROLES = {
    **dict.fromkeys(("in", "src", "text", "texts", "words", "tokens", "sentences"), "text"),
    **dict.fromkeys(("out", "tags", "slots"), "tags"),
    **dict.fromkeys(("label", "labels", "tgt", "intents"), "label"),
}


Reader = Callable[..., Iterator[Row]]


class Format(NamedTuple):
    name: str
    read: Callable[[TextFile, ReadContext], Iterator[Row]]
    suffixes: tuple[str, ...]
    matches: Callable[[TextFile, ReadContext], bool]


def _opens_with(pattern: str, file: TextFile, context: ReadContext) -> bool:
    return bool(re.match(pattern, next((line for line in file.head if line.strip()), "")))


def _has_line(pattern: str, file: TextFile, context: ReadContext) -> bool:
    return any(map(re.compile(pattern).match, file.head))


# A suffix decides, and of formats that share one the last is the default. Under any other name the first format that
# matches the content does; that goes for .tsv too, which is as often a word on each line as an example on each line.
TEXT_FORMATS = (
    Format("JSON", read_json, JSON_SUFFIXES, is_json),
    Format("WebAnno TSV", read_webanno, (), partial(_opens_with, "#FORMAT=WebAnno")),
    Format("PubTator", read_pubtator, (), partial(_opens_with, r"[^\s|]+\|t\|")),
    Format("Rasa YAML", rasa.read_rasa, (".yml", ".yaml"), partial(_has_line, r"nlu:\s*$")),
    Format("Rasa Markdown", rasa.read_rasa_markdown, (), partial(_has_line, r"##\s*intent:\S")),
    Format("fastText", read_fasttext, (), is_fasttext),
    Format("slash-tagged", read_slash_tagged, (), is_slash_tagged),
    Format("OntoNotes", conll.read_ontonotes, (".conll",), conll.is_ontonotes),
    Format(
        "column file", conll.read_conll, (".conll", ".conllu", ".conllup", ".cupt", ".iob", ".iob2"), conll.is_conll
    ),
    Format("a label last", read_label_last, (), is_label_last),
    Format("CSV", delimited.read_delimited, (".csv",), delimited.is_delimited),
    Format("a label first", read_label_first, (), is_label_first),
)

BINARY_FORMATS: dict[bytes, tuple[str, Reader]] = {
    b"PAR1": ("Parquet", tables.read_parquet),
    b"PK\x03\x04": ("Excel", tables.read_excel),
    b"x\x9c": ("spaCy DocBin", read_docbin),
}
# Their records may be in any tool's layout, with offsets that count in any way.
_RECORD_READERS = (read_json, read_pubtator, delimited.read_delimited, tables.read_parquet, tables.read_excel)
# Their rows are not runs of lines that make sense alone.
_UNCUT_READERS = (rasa.read_rasa, rasa.read_rasa_markdown, read_docbin)


def file_rows(source: str, context: ReadContext) -> Iterator[Row]:
    is_live = source == STANDARD_INPUT and not context.needs_labels  # answer a line before the next comes
    with open_bytes(source) as stream:
        read, arguments = _choose_reader(stream, display_name(source), context, is_live)
        rows = read(*arguments, context)
        if read in _RECORD_READERS:
            yield from ordinary_rows(rows, context, is_live)
        else:  # gathered here, running out of memory is still this file's fault
            yield from list(rows) if context.needs_labels and not context.is_large else rows


def is_plain_text(source: str, context: ReadContext) -> bool:
    with open_bytes(source) as stream:
        return _choose_reader(stream, source, context)[0] is read_plain


def reader_of(source: str, context: ReadContext) -> Reader:
    """The reader of a file that is to be cut into its rows."""
    with open_bytes(source) as stream:
        read = _choose_reader(stream, source, context)[0]
    if read in _UNCUT_READERS:
        raise UserError(f"The examples of {source} cannot be taken apart. Run `finetune data convert` to JSONL first.")
    return read


def split_named(name: str) -> Split | None:
    """The last such word decides, as in train_dev.csv."""
    words = re.findall("[a-z]+", re.sub(r"testing(?=$|\.|.?(set|data))", "test", name.lower()))
    return next(
        (split for word in reversed(words) for split in SPLITS if re.fullmatch(_SPLIT_PATTERNS[split], word)), None
    )


def splits_of_dataset(names: Iterable[str]) -> dict[Split, str]:
    """Of several names for one split, as validation_matched and validation_mismatched, the shortest name."""
    longest_first = sorted(names, key=lambda name: (len(name), name), reverse=True)
    return {split: name for name in longest_first if (split := split_named(name))}


def splits_of_folder(paths: list[Path]) -> dict[Split, list[Path]]:
    """Nothing, where a name only happens to hold such a word: one document among many, or the class "train"."""
    named = {split: [path for path in paths if split_named(path.name) == split] for split in SPLITS}
    splits = {split: found for split, found in named.items() if found}
    members = [path for found in splits.values() for path in found]
    if len(members) == len(paths):
        return splits
    if any(path.suffix == ".ann" for path in paths):
        return {}
    return splits if len(splits) > 1 or (len(paths) <= 5 and not any(path.is_dir() for path in members)) else {}


def data_paths(folder: Path) -> list[Path]:
    """What may be data in a folder. A folder that only wraps another stands for it."""
    found = sorted(path for path in folder.iterdir() if not re.fullmatch(_HIDDEN, path.name, re.IGNORECASE))
    # A folder named notice or license may well be a class.
    found = [path for path in found if not re.fullmatch(_NOT_DATA, path.name, re.IGNORECASE) or path.is_dir()]
    if not parallel_files(found):
        found = [path for path in found if not re.fullmatch(_LABEL_LIST, path.name, re.IGNORECASE)]
    return data_paths(found[0]) if len(found) == 1 and found[0].is_dir() and not splits_of_folder(found) else found


def data_sets(folder: Path, config: DataConfig) -> list[Path]:
    """The folder itself, or the data sets in a folder that only gathers others."""
    paths = data_paths(folder)
    if not paths or not all(map(Path.is_dir, paths)) or splits_of_folder(paths) or are_classes(paths, config):
        return [folder]
    return [data_set for path in paths for data_set in data_sets(path, config)]


def path_rows(paths: list[Path], context: ReadContext) -> Iterator[Row]:
    """The rows of files and folders that make up one data set."""
    if len(paths) == 1 and paths[0].is_dir():
        paths = data_paths(paths[0])
    folders = [path for path in paths if path.is_dir()]
    files = [path for path in paths if not path.is_dir()]
    if are_classes(folders, context.config):
        if files:
            context.notes.add(f"Files beside the class folders are not read: {listing([f.name for f in files])}.")
        yield from _class_rows(folders, context)
        return
    yield from _rows_of_files(files, context)
    for folder in folders:
        if splits_of_folder(data_paths(folder)):
            raise UserError(f"{folder.parent} holds several data sets. Name one of them, such as {folder}.")
        yield from path_rows([folder], context)


def are_classes(folders: list[Path], config: DataConfig) -> bool:
    contents = [data_paths(folder) for folder in folders]
    firsts = [paths[0] for paths in contents if paths]
    if len(folders) < 2 or not firsts or any(parallel_files(paths) for paths in contents):
        return False
    if any(path.suffix == ".ann" or path.is_dir() for paths in contents for path in paths):
        return False
    as_prose = ReadContext(DataConfig(encoding=config.encoding), needs_labels=False)
    return 2 * sum(is_plain_text(str(first), as_prose) for first in firsts) >= len(firsts)


def parallel_files(paths: list[Path]) -> list[dict[str, Path]]:
    """Files whose names differ only in their role, as seq.in and seq.out, or train_text.txt and train_labels.txt."""
    groups: dict[tuple[str, ...], dict[str, Path]] = defaultdict(dict)
    for path in paths:
        words = [word for word in re.split(r"[._-]", path.name.lower()) if word not in ("seq", "txt", "gz")]
        if words and words[-1] in _ROLES and path.is_file():
            groups[tuple(words[:-1])][_ROLES[words[-1]]] = path
    return [group for group in groups.values() if "text" in group and len(group) > 1]


def _choose_reader(
    stream: Any, name: str, context: ReadContext, is_live: bool = False
) -> tuple[Reader, tuple[Any, ...]]:
    """A reader, and what it takes before the context."""
    opening = stream.peek(4)[:4]
    for magic, (title, read) in BINARY_FORMATS.items():
        if opening.startswith(magic):
            context.formats[name] = title
            return read, (stream, name)
    if opening == b"\xd0\xcf\x11\xe0":
        raise UserError(f"{name} is an old or a locked Office file. Save it as .xlsx or CSV, with no password.")
    file = _text_file(stream, name, context, head_lines=1 if is_live else _HEAD_LINES)
    if context.needs_labels:
        refuse_unread_layout(file)
    found = _find_format(file.unfenced(), context, TEXT_FORMATS[:1] if is_live else TEXT_FORMATS)
    context.formats[name] = found.name if found else PLAIN_TEXT
    return (found.read, (file.unfenced(),)) if found else (read_plain, (file,))


def _text_file(stream: object, name: str, context: ReadContext, head_lines: int) -> TextFile:
    suffix = PurePath(name.lower().removesuffix(".gz")).suffix
    longest = MAX_JSON_FILE_CHARACTERS if suffix == ".json" else MAX_LINE_CHARACTERS
    rest = read_lines(stream, name, context.config.encoding, longest)
    head, size = [], 0
    for line in islice(rest, head_lines):
        head.append(line)
        if (size := size + len(line)) > _HEAD_CHARACTERS:
            break
    return TextFile(name, suffix, head, chain(head, rest))


def _find_format(file: TextFile, context: ReadContext, formats: Sequence[Format]) -> Format | None:
    by_suffix = [known for known in formats if file.suffix in known.suffixes]
    matching = (known for known in by_suffix or formats if known.matches(file, context))
    return next(matching, by_suffix[-1] if by_suffix else None)


def _rows_of_files(files: list[Path], context: ReadContext) -> Iterator[Row]:
    if any(file.suffix == ".ann" for file in files):
        for text in sorted({file.with_suffix(".txt") for file in files if file.suffix in (".txt", ".ann")}):
            yield brat_row(text, context)
        return
    groups = parallel_files(files)
    for group in groups:
        yield from _parallel_rows(group, context)
    if groups:
        if others := [file.name for file in files if not any(file in group.values() for group in groups)]:
            context.notes.add(f"Files beside the parallel text and label files are not read: {listing(others)}.")
        return
    for file in files:
        yield from file_rows(str(file), context)


def _class_rows(folders: list[Path], context: ReadContext) -> Iterator[Row]:
    context.notes.add("Each folder is read as a class, and each file in it as one text.")
    for folder in folders:
        label = None if re.fullmatch("unsup|unlabell?ed", folder.name, re.IGNORECASE) else folder.name
        for file in data_paths(folder):
            text = read_text(str(file), context.config.encoding).replace("\r\n", "\n").strip()
            context.formats[str(file)] = "a folder for each class"
            yield Row({"text": text, "label": label}, str(file), 1)


def _parallel_rows(files: dict[str, Path], context: ReadContext) -> Iterator[Row]:
    def lines(path: Path) -> Iterator[str]:
        with open_bytes(str(path)) as stream:
            yield from (line.strip() for line in read_lines(stream, str(path), context.config.encoding))

    context.formats[str(files["text"])] = "parallel files"
    roles = sorted(files, reverse=True)  # the text first
    for number, cells in enumerate(zip_longest(*(lines(files[role]) for role in roles)), 1):
        if any(cells) and None in cells:
            short, long = files[roles[cells.index(None)]], files[roles[[bool(cell) for cell in cells].index(True)]]
            raise UserError(f"{place(str(long), number)} has no partner: {short} ends before it. Match their lines.")
        if any(cells):
            yield Row(dict(zip(roles, cells, strict=True)), str(files["text"]), number)
