"""Each rater's labels, from a file for each, a column for each, or a row for each rating, matched by item."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import PurePath
from typing import NamedTuple

from finetune.config import DataConfig
from finetune.data.columns import (
    TEXTS,
    WORDS,
    Column,
    Shape,
    as_number,
    as_string,
    is_blank,
    is_identifier,
    is_unnamed,
    plain_name,
    sample_columns,
)
from finetune.data.formats.jsonl import TASK
from finetune.data.labels import count_labels, label_names, normalize_label
from finetune.data.load import corpus_of, read_rows, source_name
from finetune.data.schema import infer_schema, resolve_columns, without_bookkeeping
from finetune.data.tag_schemes import parse_tag
from finetune.data.types import Corpus, Example, Notes, ReadContext, Row, excerpt, listing
from finetune.errors import UserError
from finetune.registry import TaskName

_RATER = r"(rater|annotator|worker|coder|judge|labell?er|reviewer)"
Item = dict[str, Example]  # by rater


class Ratings(NamedTuple):
    task: TaskName
    by_rater: dict[str, list[Example]]  # with the unlabelled; `id` is among an example's other columns, if it has one
    notes: list[str]


class Sheet(NamedTuple):
    """Rows that are read alike, and the rater of each."""

    rows: list[Row]
    raters: list[str]
    context: ReadContext

    def read(self, task: TaskName | None, known: Sequence[str] = ()) -> Corpus:
        context = replace(self.context, config=replace(self.context.config, task=task))
        return corpus_of(self.rows, context, known, keep_unlabelled=True)


def read_ratings(files: Sequence[str], config: DataConfig, columns: str | None = None) -> Ratings:
    if columns and len(files) > 1:
        raise UserError("--raters names columns of one file. With a file for each rater, give --label-column.")
    if config.task == "joint":
        raise UserError("Agreement is measured on one kind of label. Give --task ner, and then --task classification.")
    names, is_alone = _rater_names(files), len(files) == 1
    sheets = [_read_sheet(file, name, config, columns, is_alone) for file, name in zip(files, names, strict=True)]
    corpora = _read_alike(sheets, config.task)
    by_rater: dict[str, list[Example]] = defaultdict(list)
    for sheet, examples in zip(sheets, _with_tags_as_written(sheets, corpora), strict=True):
        for rater, example in zip(sheet.raters, examples, strict=True):
            by_rater[rater].append(example)
    if len(by_rater) < 2:
        raise UserError(f"{sheets[0].rows[0].file} has the labels of only one rater. Give a second rater's file too.")
    notes = dict.fromkeys(note for corpus in corpora for note in corpus.notes)
    return Ratings(corpora[0].task, dict(by_rater), list(notes))


def matched_items(by_rater: Mapping[str, Sequence[Example]], notes: Notes) -> list[Item]:
    """The items that at least two raters labelled."""
    texts = [[_text(example) for example in examples] for examples in by_rater.values()]
    ids = [list(map(item_id, examples)) for examples in by_rater.values()]
    has_ids = all(map(all, ids))
    # The one case where a position is safe.
    is_parallel = all(own == texts[0] for own in texts) and (not has_ids or all(own == ids[0] for own in ids))
    if not has_ids and not is_parallel:
        notes.add("Not every row has an id, so items are matched by their text.")
    found: dict[Hashable, dict[str, list[Example]]] = defaultdict(lambda: defaultdict(list))
    for (rater, examples), own in zip(by_rater.items(), texts, strict=True):
        for position, (example, text) in enumerate(zip(examples, own, strict=True)):
            if example.is_labelled:
                found[position if is_parallel else item_id(example) if has_ids else text][rater].append(example)
    items = []
    for versions in found.values():
        first, *others = (example for examples in versions.values() for example in examples)
        _require_same_text(first, others)
        item = {rater: examples[0] for rater, examples in versions.items() if _is_consistent(examples, notes)}
        notes.count("Items that only one rater labelled, left out", first.where, len(versions) == 1)
        if len(item) > 1:
            items.append(item)
    if not items:
        raise UserError(
            f"No item has labels from two raters, matched by {'id' if has_ids else 'text'}."
            " Give the raters some of the same items, under the same ids."
        )
    return items


def item_id(example: Example) -> str | None:
    cell = (example.extra or {}).get("id")
    return None if is_blank(cell) else str(cell).strip().removesuffix(".0")


def _rater_names(files: Sequence[str]) -> list[str]:
    whole = [source_name(file) for file in files]
    if len(set(map(PurePath, whole))) < len(whole):
        raise UserError("One file is given twice. Give each rater's file once.")
    short = [PurePath(name).stem for name in whole]
    return short if len(set(short)) == len(short) else whole


def _read_alike(sheets: list[Sheet], task: TaskName | None) -> list[Corpus]:
    """A rater who gave only whole numbers, or one label at a time, has the task of the others."""
    corpora = [sheet.read(task) for sheet in sheets]
    if len(sheets) == 1:
        return corpora
    tasks = {corpus.task for corpus in corpora}
    if len(wider := tasks - {"classification"} or tasks) > 1 or (len(tasks) > 1 and wider & {"ner", "pos"}):
        found = listing([f"{corpus.examples[0].file} ({corpus.task})" for corpus in corpora])
        raise UserError(f"The raters' tasks differ: {found}. Give --task, or --label-column.")
    task, known = wider.pop(), list[str]()
    for index, sheet in enumerate(sheets):
        if corpora[index].task != task or known:
            corpora[index] = sheet.read(task, known)
        known += count_labels(corpora[index].examples)
    return corpora


def _with_tags_as_written(sheets: list[Sheet], corpora: list[Corpus]) -> list[list[Example]]:
    """Spans keep the tags that they were read from, where all raters use one scheme and one spelling."""
    plain = [list(corpus.examples) for corpus in corpora]
    if corpora[0].task != "ner" or any(getattr(c.columns, "shape", None) is not Shape.ENTITY_TAGS for c in corpora):
        return plain
    tagged = [
        sheet._replace(context=ReadContext(sheet.context.config, trained_on=corpus.columns)).read("pos").examples
        for sheet, corpus in zip(sheets, corpora, strict=True)
    ]
    used: dict[str, set[str]] = defaultdict(set)
    for rater, example in zip(chain.from_iterable(s.raters for s in sheets), chain(*tagged), strict=True):
        used[rater].update(example.tags or ())
    parsed = {tag: parse_tag(tag) for tag in chain(*used.values())}
    roles = {frozenset(parsed[tag][0] for tag in tags) for tags in used.values()}
    if len(roles) > 1 or len({(role, normalize_label(label)) for role, label in parsed.values()}) < len(parsed):
        return plain
    return [[replace(a, tags=b.tags) for a, b in zip(*both, strict=True)] for both in zip(plain, tagged, strict=True)]


def _read_sheet(file: str, name: str, config: DataConfig, columns: str | None, is_alone: bool) -> Sheet:
    context = ReadContext(config, by_rater=True)
    rows = _with_id_and_text(read_rows(file, None, context), config, is_alone)
    titles = dict.fromkeys(chain.from_iterable(row.cells for row in rows))
    who = [title for title in titles if re.fullmatch(rf"{_RATER}(_?(id|name))?", plain_name(title))]
    if len(who) == 1 and not columns:
        raters = [as_string(row.cells.get(who[0])).strip() or name for row in rows]
        rows = [row._replace(cells={key: cell for key, cell in row.cells.items() if key != who[0]}) for row in rows]
        if is_alone:
            return Sheet(rows, raters, context)
        return Sheet(rows, [f"{name} ({r})" for r in raters] if len(set(raters)) > 1 else [name] * len(rows), context)
    return _wide_to_long(rows, context, columns) if is_alone else Sheet(rows, [name] * len(rows), context)


def _with_id_and_text(rows: list[Row], config: DataConfig, is_alone: bool) -> list[Row]:
    """The items' own numbers go under `id`. A table of only ids and labels has them as its texts too."""
    columns = sample_columns(rows)
    # Label Studio numbers the tasks of each project anew, and pandas the rows of each file.
    fitting = [c for c in columns if re.fullmatch(r"((item|text|example|sample|tweet)_?)?(id|uuid)", c.key)]
    own = [c for c in columns if c.name == TASK and is_alone] or sorted(fitting, key=lambda c: c.key != "id")
    key = next((column.name for column in own if not column.is_listed), None)
    has_text = config.text_column is not None or any(
        c.key in (*TEXTS, *WORDS) or c.is_prose or c.is_listed or is_unnamed(c.name) for c in columns
    )
    if key is None and not has_text and not is_alone:
        raise UserError(f"{rows[0].file} has neither texts nor a column id, so its rows cannot be matched. Add one.")
    for number, row in enumerate(rows, 1):
        identifier = None if key is None else row.cells.pop(key, None)
        if key or "id" in row.cells:
            row.cells["id"] = identifier
        if not has_text:
            row.cells["text"] = f"item {number if is_blank(identifier) else identifier}"
    return rows


def _wide_to_long(rows: list[Row], context: ReadContext, given: str | None) -> Sheet:
    """A table with a column for each rater, as one with a row for each rating."""
    config, file, columns = context.config, rows[0].file, sample_columns(rows)
    chosen = (
        resolve_columns(int(given) if given.isdecimal() else given, "label", columns, file, "raters") if given else []
    )
    inputs = replace(config, label_column=given)
    schema = infer_schema(rows, ReadContext(inputs, needs_labels=False), label_names(config))
    texts = [name for name in (schema.text, schema.words, schema.pair) if name]
    if not chosen:
        [words] = (column for column in columns if column.name == (schema.words or schema.text))
        free = [c for c in without_bookkeeping(columns, None) if c.name not in texts and not is_identifier(c.name)]
        chosen = _rater_columns({c: c.shape(words, label_names(config)) for c in free if c.cells})
        context.notes.add(f"The raters are columns {listing([*map(str, chosen)], 20)}; --raters picks others.")
    if len(set(chosen)) < 2:
        raise UserError(
            f"Found no two raters in {file}. Give a file for each rater, or name their columns with --raters:"
            f" {listing([str(column) for column in columns], 20)}."
        )
    kept = [name for name in (*texts, "id") if any(column.name == name for column in columns)]
    stacked = [
        row._replace(cells={name: row.cells.get(name) for name in kept} | {"label": row.cells.get(c.name)})
        for c in chosen
        for row in rows
    ]
    same = replace(config, text_column=schema.text, pair_column=schema.pair, label_column="label")
    titles = [f"column {column}" if is_unnamed(column.name) else column.name for column in chosen]
    return Sheet(stacked, [title for title in titles for _ in rows], replace(context, config=same))


def _rater_columns(shapes: dict[Column, Shape]) -> list[Column]:
    """Those named for raters, or else the most that hold the same kind of thing."""
    named = [column for column in shapes if re.fullmatch(rf"(label_)?{_RATER}_?(\d+|[a-z])(_label)?", column.key)]
    if len(named) > 1:
        return named
    profiles = {column: _column_profile(column, shape) for column, shape in shapes.items() if shape is not Shape.NESTED}
    alike = [[other for other in profiles if _overlap(profiles[one], profiles[other])] for one in profiles]
    return max(alike, key=len, default=[])


def _column_profile(column: Column, shape: Shape) -> Counter[str]:
    """What a column has in common with another rater's."""
    if shape in (Shape.SPANS, Shape.ENTITY_TAGS):
        return Counter([shape.name])
    if (shape is Shape.VALUE and column.is_prose) or (shape is Shape.WORD_TAGS and column.is_filler):
        return Counter()
    if shape is Shape.VALUE and column.variety > 0.5 and None not in map(as_number, column.strings):
        return Counter(str(round(as_number(string) or 0)) for string in column.strings)
    return Counter(
        normalize_label(word) for piece in column.piece_counts.elements() for word in re.split("[,;|]", piece)
    )


def _overlap(one: Counter[str], other: Counter[str]) -> bool:
    shared = one.keys() & other.keys()
    return all(2 * sum(counts[key] for key in shared) > counts.total() for counts in (one, other))


def _text(example: Example) -> tuple[str, ...]:
    return tuple("".join(normalize_label(text).split()) for text in (example.text, example.pair or ""))


def _require_same_text(first: Example, others: list[Example]) -> None:
    for other in others:
        if (other.text, other.pair) != (first.text, first.pair) and _text(other) != _text(first):
            raise UserError(
                f"The id {item_id(first)} is {excerpt(first.text)} at {first.where}, but {excerpt(other.text)} at"
                f" {other.where}. Give each text one id, or remove the ids to match by text."
            )


def _is_consistent(examples: list[Example], notes: Notes) -> bool:
    """Where a rater gave one item two answers, nothing says which to compare."""
    bare = (replace(e, text="", pair=None, extra=None, file="", line=0, document=None) for e in examples)
    answers = set(bare) if examples[1:] else ()
    notes.count("Items that a rater labelled twice and differently, left out", examples[-1].where, len(answers) > 1)
    return len(answers) < 2
