"""Folders: of brat documents, of parallel text and label files, of one folder for each class, or just of files."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

from finetune.data.formats.brat import brat_row
from finetune.data.formats.files import file_rows, is_plain_text
from finetune.data.io import open_bytes, read_lines, read_text
from finetune.data.parts import parts_of_folder
from finetune.data.rows import Context, Row, listing, place
from finetune.errors import UserError
from finetune.reading import Reading

_NOT_DATA = (
    r"[.~].*|__\w+__|__MACOSX|(readme|licen[cs]e|copying|notice|manifest|citation)(\..*)?|thumbs\.db|desktop\.ini"
    r"|.*\.(md|conf|py|sh|ipynb|ya?ml|pdf|png|jpe?g|bak)|dataset_infos?\.json"
)
_LABEL_LIST = r"((intent|slot)_)?(labels?|classes|categories|tags|mapping)\.(txt|json)"
_ROLES = {
    **dict.fromkeys(("in", "src", "text", "texts", "words", "tokens", "sentences"), "text"),
    **dict.fromkeys(("out", "tags", "slots"), "tags"),
    **dict.fromkeys(("label", "labels", "tgt", "intents"), "label"),
}


def entries(folder: Path) -> list[Path]:
    """What may be data in a folder. A folder that only wraps another stands for it."""
    found = sorted(path for path in folder.iterdir() if not re.fullmatch(_NOT_DATA, path.name, re.IGNORECASE))
    if not parallel_files(found):
        found = [path for path in found if not re.fullmatch(_LABEL_LIST, path.name, re.IGNORECASE)]
    return entries(found[0]) if len(found) == 1 and found[0].is_dir() and not parts_of_folder(found) else found


def data_sets(folder: Path, reading: Reading) -> list[Path]:
    """The folder itself, or the data sets in a folder that only gathers others."""
    paths = entries(folder)
    if not paths or not all(map(Path.is_dir, paths)) or parts_of_folder(paths) or are_classes(paths, reading):
        return [folder]
    return [data_set for path in paths for data_set in data_sets(path, reading)]


def path_rows(paths: list[Path], context: Context) -> Iterator[Row]:
    """The rows of files and folders that make up one data set."""
    if len(paths) == 1 and paths[0].is_dir():
        paths = entries(paths[0])
    folders = [path for path in paths if path.is_dir()]
    files = [path for path in paths if not path.is_dir()]
    if are_classes(folders, context.reading):
        if files:
            context.notes.add(f"Files beside the class folders are not read: {listing([f.name for f in files])}.")
        yield from _class_rows(folders, context)
        return
    yield from _file_rows(files, context)
    for folder in folders:
        if parts_of_folder(entries(folder)):
            raise UserError(f"{folder.parent} holds several data sets. Name one of them, such as {folder}.")
        yield from path_rows([folder], context)


def _file_rows(files: list[Path], context: Context) -> Iterator[Row]:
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


def are_classes(folders: list[Path], reading: Reading) -> bool:
    contents = [entries(folder) for folder in folders]
    firsts = [paths[0] for paths in contents if paths]
    if len(folders) < 2 or not firsts or any(parallel_files(paths) for paths in contents):
        return False
    if any(path.suffix == ".ann" or path.is_dir() for paths in contents for path in paths):
        return False
    as_prose = Context(Reading(encoding=reading.encoding), needs_labels=False)
    return 2 * sum(is_plain_text(str(first), as_prose) for first in firsts) >= len(firsts)


def _class_rows(folders: list[Path], context: Context) -> Iterator[Row]:
    context.notes.add("Each folder is read as a class, and each file in it as one text.")
    for folder in folders:
        label = None if re.fullmatch("unsup|unlabell?ed", folder.name, re.IGNORECASE) else folder.name
        for file in entries(folder):
            text = read_text(str(file), context.reading.encoding).replace("\r\n", "\n").strip()
            yield Row({"text": text, "label": label}, str(file), 1)


def parallel_files(paths: list[Path]) -> list[dict[str, Path]]:
    """Files whose names differ only in their role, as seq.in and seq.out, or train_text.txt and train_labels.txt."""
    groups: dict[tuple[str, ...], dict[str, Path]] = defaultdict(dict)
    for path in paths:
        words = [word for word in re.split(r"[._-]", path.name.lower()) if word not in ("seq", "txt", "gz")]
        if words and words[-1] in _ROLES and path.is_file():
            groups[tuple(words[:-1])][_ROLES[words[-1]]] = path
    return [group for group in groups.values() if "text" in group and len(group) > 1]


def _parallel_rows(files: dict[str, Path], context: Context) -> Iterator[Row]:
    def lines(path: Path) -> Iterator[str]:
        with open_bytes(str(path)) as stream:
            yield from (line.strip() for line in read_lines(stream, str(path), context.reading.encoding))

    roles = sorted(files, reverse=True)  # the text first
    for number, cells in enumerate(zip_longest(*(lines(files[role]) for role in roles)), 1):
        if any(cells) and None in cells:
            short, long = files[roles[cells.index(None)]], files[roles[[bool(cell) for cell in cells].index(True)]]
            raise UserError(f"{place(str(long), number)} has no partner: {short} ends before it. Match their lines.")
        if any(cells):
            yield Row(dict(zip(roles, cells, strict=True)), str(files["text"]), number)
