"""Labelled data, written again: in another format, or as its training, dev and test splits."""

import gzip
import statistics
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from finetune.config import SPLITS, DataConfig, Sources, Split, SplitConfig, as_sources, named_sources
from finetune.console import log
from finetune.data.columns import LABELS, plain_name
from finetune.data.documents import BY_FILE
from finetune.data.formats.detect import is_plain_text, split_named
from finetune.data.io import lies_in
from finetune.data.labels import count_labels
from finetune.data.load import corpus_of, examples_of, has_split, read_corpus, read_rows, source_name, stream_examples
from finetune.data.split_files import SourceFiles
from finetune.data.split_rows import RowSplitter
from finetune.data.tag_schemes import Scheme
from finetune.data.types import Corpus, Example, Notes, ReadContext, Row, Unlabelled, listing
from finetune.data.write import WRITERS
from finetune.display import Tabular, as_record
from finetune.errors import UserError
from finetune.registry import TaskName
from finetune.workflows.outputs import is_input, output_file, require_replaceable

_DOCUMENT_COLUMN = "document_id"


@dataclass(frozen=True)
class Balance:
    """What one split holds."""

    file: str
    examples: int
    unlabelled: int
    labels: dict[str, int]  # spans by type
    mean: float | None  # of a regression's values
    period: tuple[str, str] | None  # the first and last time, as written


@dataclass(frozen=True)
class SplitSummary(Tabular):
    task: TaskName | None  # None without labels
    parts: dict[str, Balance]
    notes: list[str]

    def _records(self) -> list[Mapping[str, Any]]:
        return [{"part": name, **as_record(part)} for name, part in self.parts.items()]


def convert(
    source: object,
    out: Path,
    config: DataConfig,
    form: str | None = None,
    scheme: Scheme = "bio",
    split_name: Split | None = None,
    overwrite: bool = False,
) -> None:
    """Rows without a label are kept, so that texts can go to an annotation tool and come back."""
    form, out = form or _format_of(out), out.expanduser()
    paths = named_sources(data) if isinstance(data := as_sources(source), str | Sources) else []
    if any(is_input(out, name) for name in (*paths, *config.labels[:1])):
        raise UserError(f"{out} is the input, or lies in it. Write somewhere else.")
    require_replaceable(out, overwrite)
    corpus = _read_with_unlabelled(source, config, split_name)
    notes = Notes()
    if form != "conll" and config.document_column in (None, BY_FILE):  # any other column is written as it is
        corpus = _with_document_column(corpus, notes)
    with output_file(out) as raw, gzip.open(raw, "wb") if out.suffix == ".gz" else nullcontext(raw) as file:
        for text in WRITERS[form].write(corpus, scheme, notes):
            file.write(text.encode())
    for note in (*corpus.notes, *notes.lines()):
        log(note)
    log(f"Wrote {len(corpus.examples):,} examples to {out}, as {form}.")


def _with_document_column(corpus: Corpus, notes: Notes) -> Corpus:
    """Documents that the format marked, or that were files, would otherwise be lost."""
    files = {example.document: example.file for example in corpus.examples if example.document is not None}
    if len(files) == sum(example.document is not None for example in corpus.examples):
        return corpus
    column, taken = _DOCUMENT_COLUMN, {name for example in corpus.examples for name in example.extra or ()}
    while column in taken:
        column = f"source_{column}"
    # With the file's name, so that the documents of two converted files stay apart.
    names = {document: f"{Path(file).name}#{n}" for n, (document, file) in enumerate(files.items(), 1)}
    examples = [
        e if e.document is None else replace(e, extra={**(e.extra or {}), column: names[e.document]})
        for e in corpus.examples
    ]
    notes.add(f"Each row's document is in a column. To keep documents whole, read it with --document-column {column}.")
    return replace(corpus, examples=examples)


def _format_of(out: Path) -> str:
    suffix = Path(out.name.lower().removesuffix(".gz")).suffix
    for form, writer in WRITERS.items():
        if suffix in writer.suffixes:
            return form
    raise UserError(f"The name {out} does not say which format to write. Give --format: {', '.join(WRITERS)}.")


def _read_with_unlabelled(source: object, config: DataConfig, split_name: Split | None) -> Corpus:
    try:
        return read_corpus(source, config, split_name, keep_unlabelled=True)
    except Unlabelled:
        if isinstance(source, str) and source == "-":  # it cannot be read a second time
            raise
        examples = list(stream_examples(source, config, split_name))
        return Corpus(examples, config.task or "classification", ("Found no labels, so only the texts are written.",))


def split(given: str, out: Path, config: DataConfig, split_config: SplitConfig) -> SplitSummary:
    path, out = Path(given).expanduser(), out.expanduser()
    _require_unsplit(path, given, config)
    _require_free(out, path)
    column = split_config.group or split_config.time
    rows, context, corpus = _read_for_split(path, config, plain_name(column) if column else None)
    for note in corpus.notes:
        log(note)
    source = SourceFiles(path, rows, context)
    division = RowSplitter(rows, corpus.examples, source, split_config, config.document_column is not None).divide()
    files = _write_splits(source, division.splits, out)
    members: list[list[Example]] = [[] for _ in SPLITS]
    for example, index in zip(corpus.examples, division.splits, strict=True):
        members[index].append(example)
    splits: dict[str, Balance] = {
        name: _balance(files[name], members[index], division.periods.get(index))
        for index, name in enumerate(SPLITS)
        if members[index]
    }
    is_labelled = any(balance.unlabelled < balance.examples for balance in splits.values())
    return SplitSummary(corpus.task if is_labelled else None, splits, [*division.notes, *_unseen_label_notes(splits)])


def _require_unsplit(path: Path, given: str, config: DataConfig) -> None:
    if not path.is_file() and not path.is_dir():
        raise UserError(
            f"There is no file or folder {source_name(given)[:300]}. To split what comes from an address, a hub"
            " or a pipe, save it first, as `finetune data convert` does."
        )
    if path.is_dir() and any(has_split(path, config, name) for name in SPLITS):
        raise UserError(f"{path} is split already. Name the one file or folder in it to split.")
    if path.is_dir() and (path / "state.json").is_file():
        raise UserError(f"{path} was saved by the datasets library. Run `finetune data convert` to JSONL first.")


def _require_free(out: Path, path: Path) -> None:
    if lies_in(out, path):
        raise UserError(f"{out} is the input, or lies in it. Give another --out.")
    if out.exists() and not out.is_dir():
        raise UserError(f"{out} is a file. Give --out a folder.")
    _require_no_splits(out)


def _require_no_splits(out: Path) -> None:
    present = [p for p in sorted(out.iterdir()) if not p.name.startswith(".")] if out.is_dir() else []
    if taken := [other.name for other in present if split_named(other.name)]:
        raise UserError(f"{out} holds {listing(taken)} already, which would be read as a split. Give another --out.")


def _read_for_split(path: Path, config: DataConfig, split_by: str | None) -> tuple[list[Row], ReadContext, Corpus]:
    """Every row, with or without a label. Data that has no labels at all is split too."""
    context, bare = ReadContext(config, True, split_by=split_by), ReadContext(config, False, split_by=split_by)
    rows: list[Row] = []
    try:
        rows = read_rows(path, None, context)
        return rows, context, corpus_of(rows, context, keep_unlabelled=True)
    except UserError as error:
        has_labels = not rows or any(plain_name(name) in LABELS for name in rows[0].cells)
        is_prose = path.is_file() and is_plain_text(str(path), bare)
        is_expected = config.label_column or config.task or (has_labels and not is_prose)
        if is_expected and (config.label_column or not isinstance(error, Unlabelled)):
            raise
        reason = "" if is_prose or isinstance(error, Unlabelled) else f" {error}"
    rows = read_rows(path, None, bare)
    texts = [Example(e.text, e.pair, document=e.document) for e in examples_of(iter(rows), bare, len(rows))]
    return rows, bare, Corpus(texts, "classification", (f"Found no labels, so the split is not stratified.{reason}",))


def _write_splits(source: SourceFiles, split_ids: Sequence[int], out: Path) -> dict[str, str]:
    """Each split's file or folder. They appear only once all are complete."""
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=out) as partial:
        for name, content in source.cut(split_ids):
            (partial / (name if content is None else name.parent)).mkdir(parents=True, exist_ok=True)
            if content is not None:
                (partial / name).write_bytes(content)
        with FileLock(out / ".lock"):  # the files of two commands would share rows
            try:
                _require_no_splits(out)
                moved = [path.rename(out / path.name) for path in list(Path(partial).iterdir())]
            finally:
                (out / ".lock").unlink(missing_ok=True)
    return {path.name.partition(".")[0]: str(path) for path in moved}


def _balance(file: str, examples: list[Example], period: tuple[str, str] | None) -> Balance:
    values = [example.value for example in examples if example.value is not None]
    unlabelled = sum(not example.is_labelled for example in examples)
    labels = dict(count_labels(examples).most_common())
    return Balance(file, len(examples), unlabelled, labels, statistics.fmean(values) if values else None, period)


def _unseen_label_notes(splits: dict[str, Balance]) -> list[str]:
    unseen = {
        name: [label for label in balance.labels if label not in splits["train"].labels]
        for name, balance in splits.items()
    }
    return [f"Labels in {name} but not in train: {listing(labels)}." for name, labels in unseen.items() if labels]
