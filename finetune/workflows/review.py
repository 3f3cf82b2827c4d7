"""A review: send uncertain items out, and merge what comes back."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from finetune.config import DataConfig
from finetune.console import log
from finetune.data.dedup import whole_text
from finetune.data.labels import count_labels, label_names
from finetune.data.load import read_rows, source_name
from finetune.data.types import ReadContext, listing, machine_source
from finetune.data.write import as_record
from finetune.errors import UserError
from finetune.labelling.items import CERTAINTY, Item, read_items
from finetune.labelling.review import label_studio, spreadsheet
from finetune.labelling.review.answers import CELL_FORMATS, LabelNormalizer, ReviewItem, rank_by_uncertainty
from finetune.labelling.review.merge import Merge, ReviewResult, merge
from finetune.labelling.review.spreadsheet import CHECKED
from finetune.models.base import Model
from finetune.registry import TaskName
from finetune.workflows.outputs import output_file

WRITERS = {".xlsx": spreadsheet.write_workbook, ".csv": spreadsheet.write_csv, ".json": label_studio.write_tasks}
_MAX_ROWS = 1_048_575  # under a spreadsheet's header


class ReviewFilter(NamedTuple):
    max_items: int | None = None
    below: float | None = None
    include_verified: bool = False


class Corrections(NamedTuple):
    source: str
    encoding: str = "utf-8"
    all_checked: bool = False
    new_labels: bool = False


def config_beside(out: Path) -> Path | None:
    """Where Label Studio's labelling configuration goes."""
    return out.with_suffix(".xml") if out.suffix.lower() == ".json" else None


def export_items(
    source: object, out: Path, data_config: DataConfig, model: Model | None, limits: ReviewFilter
) -> list[dict[str, Any]]:
    items, found = _read(source, data_config, model)
    task, labels, config = found or "classification", _labels(items, data_config, model), config_beside(out)
    if config and not labels:
        raise UserError(
            f"Label Studio needs the labels, and {source_name(source)} has none. Give --labels A,B,C or --model."
        )
    chosen = _least_certain(items, model, limits)
    if config:
        chosen = chosen[: limits.max_items]
    else:
        chosen = _for_sheet(chosen, task, min(limits.max_items or _MAX_ROWS, _MAX_ROWS))
    if not chosen:
        log(f"There is nothing to review, so {out} is not written.")
        return []
    with output_file(out) as file:
        WRITERS[out.suffix.lower()](chosen, task, labels, file)
    log(f"Wrote {len(chosen):,} of {len(items):,} items to {out}.")
    if config:
        with output_file(config) as file:
            has_pairs = any(item.example.pair is not None for item in items)
            file.write(label_studio.labelling_config(task, labels, has_pairs))
        log(f"Import it into a Label Studio project whose labelling interface is {config}, and export as JSON.")
    else:
        log(f"{CELL_FORMATS[task].advice} Put an x under {CHECKED} in each row that you have read.")
    return [as_record(entry.suggestion) | {CERTAINTY: entry.certainty} for entry in chosen]


def _read(source: object, config: DataConfig, model: Model | None) -> tuple[list[Item], TaskName | None]:
    items, task = read_items(source, config, model.columns if model else None)
    if task is not None and task not in CELL_FORMATS:
        raise UserError(f"A review is of classes or spans, and the task is {task}. Give --task if that is wrong.")
    if any(machine_source(item.example) and {"label", "score", "spans"} <= item.cells.keys() for item in items):
        raise UserError(
            f"{source_name(source)} holds both intents and slots from a model, and a review of one would pass the"
            " other as checked. Label the texts with a classifier or with a tagger."
        )
    return items, task


def _labels(items: Sequence[Item], config: DataConfig, model: Model | None) -> list[str]:
    used = count_labels(item.example for item in items)
    return list(dict.fromkeys([*label_names(config).values(), *(model.labels if model else ()), *sorted(used)]))


def _least_certain(items: Sequence[Item], model: Model | None, limits: ReviewFilter) -> list[ReviewItem]:
    pending = [item for item in items if limits.include_verified or not item.is_verified]
    if len(pending) < len(items):
        log(f"Items that a person has labelled, left out unless you give --all: {len(items) - len(pending):,}.")
    ranked = rank_by_uncertainty([item for item in pending if whole_text(item.example).strip()], model)
    if unknown := sum(entry.certainty is None for entry in ranked):
        log(f"Labels with no score, which count as uncertain and go last; --model ranks them: {unknown:,}.")
    return [entry for entry in ranked if limits.below is None or (entry.certainty or 0) < limits.below]


def _for_sheet(ranked: Iterable[ReviewItem], task: TaskName, count: int) -> list[ReviewItem]:
    fitting: list[ReviewItem] = []
    unfit: list[ReviewItem] = []
    for entry in ranked:
        (fitting if spreadsheet.fits_in_cell(entry, task) else unfit).append(entry)
        if len(fitting) == count:
            break
    if unfit:
        log(
            f"Items that are too long for a cell, or whose spans cross, left out: {len(unfit):,}"
            f" (first: {unfit[0].item.example.where}). Label Studio takes them: --out NAME.json."
        )
    return fitting


def merge_corrections(
    source: object,
    corrections: Corrections,
    config: DataConfig,
    model: Model | None,
    verified_only: bool,
) -> list[dict[str, Any]]:
    context = ReadContext(DataConfig(encoding=corrections.encoding, header=True), needs_labels=False)
    result = _read_corrections(corrections, context)
    items, task = _read(source, config, model)
    if task not in (None, result.task):
        raise UserError(
            f"{corrections.source} is a review for {result.task}, and the task of {source_name(source)} is {task}."
            " Name the file that it was made from, with the same --task."
        )
    if not any(reply.answer for reply in result.replies):
        raise UserError(
            f"Nothing in {corrections.source} has been reviewed. In a sheet, put an x under {CHECKED} in the rows"
            " that were read, or give --all-checked if all were. In Label Studio, submit the tasks and export as JSON."
        )
    normalizer = LabelNormalizer(_labels(items, config, model), dict.fromkeys(result.labels))
    merged = merge(items, result, normalizer, corrections.new_labels or not normalizer.known)
    is_kept = (not verified_only or item.is_verified or item.position in merged.answers for item in items)
    for line in (*context.notes.lines(), *_summary(merged, result, normalizer, verified_only)):
        log(line)
    return [record for record, kept in zip(merged.records(), is_kept, strict=True) if kept]


def _read_corrections(corrections: Corrections, context: ReadContext) -> ReviewResult:
    try:
        rows = read_rows(corrections.source, None, context)
    except UserError as error:
        raise UserError(str(error).replace("--encoding", "--merge-encoding")) from None
    if label_studio.is_label_studio_export(rows):
        return label_studio.read_tasks(rows, context.notes)
    is_workbook = corrections.source.lower().endswith((".xlsx", ".xlsm"))
    labels = spreadsheet.offered_labels(corrections.source) if is_workbook else []
    return spreadsheet.read_sheet(rows, labels, corrections.all_checked)


def _summary(merged: Merge, result: ReviewResult, normalizer: LabelNormalizer, verified_only: bool) -> Iterable[str]:
    outcomes = ", ".join(f"{count:,} {outcome}" for outcome, count in merged.outcomes().most_common())
    yield f"Merged {len(merged.answers):,} reviewed items: {outcomes}."
    if unread := [reply for reply in result.replies if not reply.answer]:
        yield f"Sent but not reviewed, and so not merged: {len(unread):,} (first: {unread[0].where})."
    if normalizer.new:
        counts = count_labels(merged.answers.values())
        new = [f"{label} {counts[label]:,}" for label in sorted(normalizer.new.values())]
        yield f"New labels: {listing(new, 100)}."
    pending = [item for item in merged.items if not item.is_verified and item.position not in merged.answers]
    if pending and verified_only:
        yield f"Items without a person's label, left out: {len(pending):,}."
    elif suggested := sum(item.example.is_labelled for item in pending):
        yield f"Labels that are still a machine's, which --reviewed-only leaves out: {suggested:,}."
