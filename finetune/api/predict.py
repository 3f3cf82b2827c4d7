"""`predict` and `redact`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack, overload

from finetune.api.command import as_names, as_path, as_source, command, partition_settings
from finetune.config import DataConfig, InferenceConfig
from finetune.console import log
from finetune.display import Tabular
from finetune.errors import UserError
from finetune.keywords import InferenceKeywords, PathLike, RunKeywords
from finetune.registry import CLASS_TASKS, SEQUENCE_TASKS

if TYPE_CHECKING:
    from finetune.models.base import Model
    from finetune.models.predictions import Records
    from finetune.redaction.detect import Redactor
    from finetune.workflows.prediction_job import PredictionJob

THRESHOLD = 0.05  # below this, dev data lost other text much faster than it gained spans


@dataclass(frozen=True)
class Written(Tabular):
    """The file that `predict` wrote."""

    out: Path
    rows: int

    def _records(self) -> list[Mapping[str, Any]]:
        return [{"out": str(self.out), "rows": self.rows}]


@dataclass(frozen=True)
class Redaction(Tabular):
    """What `redact` did. As a table, it is the redacted items, or else the counts."""

    data: list[Any] | str | bytes | None  # the copy: texts or dicts, a file's text or a workbook; None if in `out`
    out: Path | None
    counts: Mapping[str, int]  # of placeholders, by type
    notes: tuple[str, ...]  # which columns were changed

    def _records(self) -> list[Mapping[str, Any]]:
        if isinstance(self.data, list):
            return [item if isinstance(item, dict) else {"text": item} for item in self.data]
        return [{"type": name, "placeholders": count} for name, count in self.counts.items()]


@overload
def predict(
    model: Model | PathLike, data: object = None, *, text: str | Sequence[str] | None = None,
    pair: str | Sequence[str] | None = None, out: None = None, top_k: int | None = None,
    fallback: Model | PathLike | None = None, below: float | None = None, processes: int = 1, overwrite: bool = False,
    **settings: Unpack[RunKeywords],
) -> Records: ...  # fmt: skip
@overload
def predict(
    model: Model | PathLike, data: object = None, *, text: str | Sequence[str] | None = None,
    pair: str | Sequence[str] | None = None, out: PathLike, top_k: int | None = None,
    fallback: Model | PathLike | None = None, below: float | None = None, processes: int = 1, overwrite: bool = False,
    **settings: Unpack[RunKeywords],
) -> Written: ...  # fmt: skip
@command
def predict(
    model: Model | PathLike,
    data: object = None,
    *,
    text: str | Sequence[str] | None = None,
    pair: str | Sequence[str] | None = None,
    out: PathLike | None = None,
    top_k: int | None = None,
    fallback: Model | PathLike | None = None,
    below: float | None = None,
    processes: int = 1,
    overwrite: bool = False,
    **settings: Unpack[RunKeywords],
) -> Records | Written:
    """Label data with a model.

    Args:
        model: A loaded model, a run, a model's folder, a hub id, or a YAML file of rules or of a prompt.
        data: A path, a list of texts or dicts, a DataFrame or a Dataset. A `str` is a path.
        text: One text or several, in place of `data`.
        pair: The second text of each `text`, for a model of pairs.
        out: A file to write: JSON lines, or by its ending .csv, .tsv, .xlsx, .parquet or .conll.
        top_k: Add this many of the likeliest classes.
        fallback: A second model, for the items that the first is unsure of.
        below: Hand on an item whose certainty is lower. With no `fallback`, abstain.
        processes: How many GPUs or cores to use.
        overwrite: Start again, and drop what a stopped call wrote.

    Returns:
        A dict for each item, in a list that has `to_frame()`. With `out`, the file's path and its number of rows.
    """
    path = as_path(out)
    data = _with_named_index(data) if path else data
    job = prediction_job(
        model, data, text=text, pair=pair, out=path, top_k=top_k, fallback=fallback, below=below, processes=processes,
        settings=settings,
    )  # fmt: skip
    return job.records().indexed_like(data) if path is None else Written(path, job.write(path, overwrite))


def prediction_job(
    model: Model | PathLike,
    data: object,
    *,
    text: str | Sequence[str] | None,
    pair: str | Sequence[str] | None,
    out: Path | None,
    top_k: int | None,
    fallback: Model | PathLike | None,
    below: float | None,
    processes: int,
    settings: Mapping[str, Any],
) -> PredictionJob:
    """The arguments of `predict`, checked, with the models loaded."""
    from finetune.workflows.outputs import CONLL, require_apart

    reading, running = partition_settings(settings, DataConfig, InferenceConfig)
    source, suffix = _source(data, text, pair), out.suffix.lower() if out else ""
    _require_count(processes, "--processes")
    if suffix in (".xls", ".xlsm", ".ods"):
        raise UserError(f"{suffix} cannot be written. Give --out a name that ends in .xlsx.")
    if suffix == ".gz":
        raise UserError("This step writes JSON lines, not .gz. Write to standard output, and pipe that to gzip.")
    if suffix in CONLL and (processes > 1 or (below is not None and fallback is None)):
        flag = "--processes" if processes > 1 else "--below with no --fallback"
        raise UserError(f"CoNLL cannot be written with {flag}. Give --out a .jsonl file.")
    inputs = [as_source(data), *DataConfig.parse(reading).labels]
    require_apart(out, "--out", inputs, map(folder_of, filter(None, (model, fallback))))
    loaded = checked_model(model, running, top_k=top_k, below=below, fallback=fallback, out=out, lazily=processes > 1)
    if suffix in CONLL and loaded.task in SEQUENCE_TASKS:
        raise UserError(
            f"CoNLL holds a tag for each word, and the model's task is {loaded.task}. Give --out a .jsonl file."
        )

    from finetune.workflows.prediction_job import PredictionJob

    config = loaded.data_config(**reading)
    return PredictionJob(loaded, source, config, top_k, below if fallback is None else None, processes)


def checked_model(
    model: Model | PathLike,
    settings: Mapping[str, Any],
    *,
    top_k: int | None = None,
    below: float | None = None,
    fallback: Model | PathLike | None = None,
    out: Path | None = None,
    lazily: bool = False,
    needs_below: bool = True,
) -> Model:
    """The model, or the cascade, once it is known to do what is asked."""
    if needs_below and fallback is not None and below is None:
        raise UserError(
            "Say when to hand an item on, as in --below 0.8. `finetune evaluate --fallback` helps to choose."
        )
    if top_k is not None:
        _require_count(top_k, "--top-k")

    from finetune.models.base import Model
    from finetune.workflows.predict import load_cascade, load_named

    config = InferenceConfig.parse(settings)
    given = [as_source(one) for one in (model, fallback) if one is not None]
    if not given or not all(isinstance(one, str | Model) for one in given):
        raise UserError("The model comes first: a loaded one, a run's folder or a hub id. Give the data after it.")
    if settings and all(isinstance(one, Model) for one in given):
        raise UserError(f"The model is loaded already. Give {next(iter(settings))} to finetune.load.")
    first, *second = (one if isinstance(one, Model) else os.fspath(one) for one in given)
    loaded = load_named(first, config, out, lazily=lazily)
    if top_k and loaded.task not in CLASS_TASKS:
        raise UserError("--top-k ranks classes, and this model has none. Leave it out.")
    if second:
        loaded = load_cascade(loaded, second[0], below, config, out)
    loaded.check_below(below)
    return loaded


def _require_count(count: int, flag: str) -> None:
    if not isinstance(count, int) or count < 1:
        raise UserError(f"{flag} must be at least 1." if isinstance(count, int) else f"{flag} takes a whole number.")


def _with_named_index(data: Any) -> object:
    """A DataFrame's ids belong in the file, as a column."""
    names = [name for name in data.index.names if name is not None] if hasattr(data, "itertuples") else []
    return data.reset_index(names) if names and {*names}.isdisjoint(data.columns) else data


def _source(data: object, text: str | Sequence[str] | None, pair: str | Sequence[str] | None) -> object:
    texts, pairs = ([one] if isinstance(one, str) else [] if one is None else list(one) for one in (text, pair))
    if pairs and len(pairs) != len(texts):
        raise UserError("Give one --pair for each --text.")
    if text is not None and data is not None:
        raise UserError("Give a FILE or --text, not both.")
    if text is None and data is None:
        raise UserError("There is nothing to label. Give data, or text.")
    if text is None:
        return as_source(data)
    return list(zip(texts, pairs, strict=True)) if pairs else texts


def folder_of(model: Model | PathLike) -> str | None:
    if isinstance(model, str | os.PathLike):
        return os.fspath(model)
    saved = getattr(model, "saved", None)
    return str(saved.folder) if saved else None


@command
def redact(
    model: Model | PathLike,
    data: object,
    *,
    out: PathLike | None = None,
    type: str | Iterable[str] = (),
    threshold: float = THRESHOLD,
    column: str | Iterable[str] = (),
    keep: str | Iterable[str] = (),
    encoding: str = DataConfig.encoding,
    header: bool | None = None,
    **settings: Unpack[InferenceKeywords],
) -> Redaction:
    """Replace the spans that a tagger finds, and their repeats, with placeholders.

    Args:
        model: A tagger of spans: loaded, or by any name that `predict` takes.
        data: A file's path, a list of texts or dicts, or a DataFrame. A `str` is a path.
        out: Write the copy here: in the file's own format, or for Python data as JSON lines.
        type: The span types to redact. Left out, all.
        threshold: Redact a word that has this probability of lying in a span.
        column: The columns for the model to read. Left out, all.
        keep: Columns to leave as they are, even where they repeat redacted words.
        encoding: Of the file, and of its copy.
        header: Whether a table's first row names its columns.

    Returns:
        The counts of placeholders, and without `out` the copy, as `data`.
    """
    from finetune.workflows.outputs import require_json_lines, write_records

    source, path = as_source(data), as_path(out)
    if not isinstance(source, str):
        require_json_lines(path)
    redactor = load_redactor(
        model, source, out=path, type=type, threshold=threshold, column=column, keep=keep, settings=settings
    )

    from finetune.workflows import redact as workflow

    config = DataConfig(task="ner", encoding=encoding, header=header)
    copy: list[Any] | str | bytes | None = None
    if not isinstance(source, str):
        copy = workflow.redact_items(source, redactor)
        if path:
            write_records((item if isinstance(item, dict) else {"text": item} for item in copy), path)
    elif path:
        workflow.redact(source, path, redactor, config)
    else:
        with workflow.redacted_copy(source, redactor, config) as draft:
            content = draft.read()
        copy = content if content.startswith(b"PK\x03\x04") else content.decode(encoding)
    notes = tuple(redactor.summary())
    for line in notes:
        log(line)
    return Redaction(None if path else copy, path, dict(redactor.counts), notes)


def load_redactor(
    model: Model | PathLike,
    source: object,
    *,
    out: Path | None,
    type: str | Iterable[str],
    threshold: float,
    column: str | Iterable[str],
    keep: str | Iterable[str],
    settings: Mapping[str, Any],
) -> Redactor:
    """The arguments of `redact`, checked, with the model loaded."""
    from finetune.workflows.outputs import require_apart

    [running] = partition_settings(settings, InferenceConfig)
    columns, kept = as_names(column), as_names(keep)
    if not 0 < threshold <= 1:
        raise UserError(f"--threshold is a probability above 0 and up to 1, not {threshold:g}.")
    if both := set(columns) & set(kept):
        raise UserError(f"{both.pop()} is given to both --column and --keep. Leave one out.")
    require_apart(out, "--out", [source], [folder_of(model)])

    from finetune.redaction.detect import Finder, Redactor

    loaded = checked_model(model, running, out=out)
    types = [name for given in as_names(type) for name in ([given] if given in loaded.labels else given.split(","))]
    return Redactor(Finder(loaded, types, threshold), columns, kept, loaded.columns.text if loaded.columns else None)
