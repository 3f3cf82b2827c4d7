"""Examples as files that read back the same. What a format cannot hold is counted in the notes."""

import csv
import io
import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, pairwise
from typing import Any, NamedTuple

from finetune.data.columns import as_number
from finetune.data.formats.delimited import FORMULA
from finetune.data.tag_schemes import IGNORED_TAG, OUTSIDE, Scheme, token_spans_from_tags
from finetune.data.types import SOURCE, UNKNOWN, Columns, Corpus, Example, Notes, Span, excerpt, listing, machine_source
from finetune.data.words import Bounds, split_words, tags_from_spans, to_char_spans, token_bounds, word_range
from finetune.errors import UserError


def as_record(example: Example, columns: Columns | None = None) -> dict[str, Any]:
    """With `columns`, labels are of the type that they were read as."""
    gold = _gold(example)
    if columns and columns.label_type:
        gold |= {name: columns.typed(gold[name]) for name in ("label", "labels") if name in gold}
    return _with_extra(_input(example) | gold | _unknown(example), example)


def marked_tags(example: Example, tags: Sequence[str], words: Sequence[Bounds], mark: str) -> list[str]:
    """The tags, with the mark on each word whose tag is unknown."""
    marked = list(tags)
    for first, end in (word_range(Span(*characters, ""), words) for characters in example.unknown):
        marked[first:end] = [mark] * (end - first)
    return marked


def word_tags(example: Example) -> Sequence[str] | None:
    """Those of the task pos, as they are written."""
    if not example.tags or not example.unknown:
        return example.tags
    return marked_tags(example, example.tags, token_bounds(example.tokens or ()), IGNORED_TAG)


def _unknown(example: Example) -> dict[str, Any]:
    return {UNKNOWN: example.unknown} if example.unknown and example.spans is not None else {}


def _input(example: Example) -> dict[str, Any]:
    fields = {"text": example.text, "pair": example.pair, "tokens": example.tokens}
    return {name: value for name, value in fields.items() if value is not None}


def _gold(example: Example) -> dict[str, Any]:
    fields = {
        "label": example.value if example.label is None else example.label,
        "labels": example.labels,
        "tags": word_tags(example),
        "spans": example.spans and [_quoted(span, example.text) for span in example.spans],
    }
    return {name: value for name, value in fields.items() if value is not None}


def _quoted(span: Span, text: str) -> dict[str, Any]:
    return span._asdict() | {"text": text[span.start : span.end]}


def _with_extra(record: dict[str, Any], example: Example) -> dict[str, Any]:
    for name, value in (example.extra or {}).items():
        while name in record:
            name = f"input_{name}"
        record[name] = value
    return record


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _records(corpus: Corpus, scheme: Scheme) -> Iterator[dict[str, Any]]:
    """Spans over words are written as tags, if tags can hold them all."""
    if corpus.task != "ner" or not all(_fits_tags(example, scheme) for example in corpus.examples):
        return (as_record(example, corpus.columns) for example in corpus.examples)
    return (
        _with_extra(_input(e) | {"tags": _tags(e, token_bounds(e.tokens or ()), scheme)} | _unknown(e), e)
        for e in corpus.examples
    )


def _tags(example: Example, words: list[Bounds], scheme: Scheme) -> list[str]:
    return tags_from_spans(example.spans or (), words, scheme)


def _fits_tags(example: Example, scheme: Scheme) -> bool:
    words = token_bounds(example.tokens or ())
    return bool(words) and to_char_spans(token_spans_from_tags(_tags(example, words, scheme)), words) == example.spans


def _write_jsonl(corpus: Corpus, scheme: Scheme, notes: Notes) -> Iterator[str]:
    return (_json(record) + "\n" for record in _records(corpus, scheme))


def _write_table(corpus: Corpus, scheme: Scheme, notes: Notes, delimiter: str) -> Iterator[str]:
    records = list(_records(corpus, scheme))
    header = list(dict.fromkeys(chain.from_iterable(records)))
    for record in chain([{name: name for name in header}], records):
        line = io.StringIO()
        csv.writer(line, delimiter=delimiter).writerow(csv_cell(record.get(name)) for name in header)
        yield line.getvalue()


def csv_cell(value: object) -> str:
    """A text that starts like a formula gets the apostrophe that keeps it a text in a spreadsheet."""
    cell = spelled(value)
    return "'" + cell if re.match(FORMULA, cell) and as_number(cell) is None else cell


def spelled(value: object) -> str:
    """A value as the text of a cell: a list is JSON."""
    return value if isinstance(value, str) else "" if value is None else _json(value)


def _write_conll(corpus: Corpus, scheme: Scheme, notes: Notes) -> Iterator[str]:
    if corpus.task not in ("ner", "pos"):
        raise UserError(f"CoNLL holds a tag for each word, and this data is for {corpus.task}. Write JSONL or CSV.")
    columns = list(dict.fromkeys(name for example in corpus.examples for name in example.extra or () if name != SOURCE))
    if columns:
        notes.warn(f"Only words and tags are written, not the columns {listing(columns)}; JSONL keeps them.")
    has_outside = has_unknown = False
    document, has_documents = None, any(example.document is not None for example in corpus.examples)
    for example in corpus.examples:
        words = column_words(example)
        tokens = [example.text[start:end] for start, end in words]
        tags = word_tags(example) or (["_"] * len(words) if example.spans is None else _tags(example, words, scheme))
        if example.spans:
            lost = set(example.spans) - set(to_char_spans(token_spans_from_tags(tags), words))
            what = f"Spans that {scheme} tags cannot hold, lost or merged; JSONL keeps them"
            notes.count(what, example.where, len(lost))
        if example.unknown and example.spans is not None:
            tags, has_unknown = marked_tags(example, tags, words, "?"), True
        has_outside = has_outside or OUTSIDE in tags
        for cell in (*tokens, *tags):
            if re.search(r"[\t\r\n]|^ | $|^$|^-DOCSTART-|^#.* = ", cell):
                raise UserError(f"{example.where}: a column file cannot hold {excerpt(cell)}. Write JSONL.")
        if example.document != document or (has_documents and example.document is None):
            document = example.document
            yield f"-DOCSTART-\t{OUTSIDE}\n\n"
        if source := machine_source(example):
            yield f"# {SOURCE} = {' '.join(source.split())}\n"
        yield "".join(f"{token}\t{tag}\n" for token, tag in zip(tokens, tags, strict=True)) + "\n"
    if has_unknown and not has_outside:
        raise UserError("No word is known to lie outside a span, so unknown tags would be read back as O. Write JSONL.")


def column_words(example: Example) -> list[Bounds]:
    """The example's own words, or else those of its text, cut again wherever a span starts or ends."""
    if example.tokens is not None:
        return token_bounds(example.tokens)
    edges = sorted({edge for span in example.spans or () for edge in span[:2]})
    return [
        piece
        for start, end in split_words(example.text)
        for piece in pairwise([start, *edges[bisect_right(edges, start) : bisect_left(edges, end)], end])
    ]


def _write_label_studio(corpus: Corpus, scheme: Scheme, notes: Notes) -> Iterator[str]:
    if corpus.task == "pos":
        notes.add("Each word is written as a span; --task pos reads them back as tags.")
    yield "["
    for position, example in enumerate(corpus.examples):
        annotations = [{"result": list(_results(example))}] if _gold(example) else []
        task = {"data": _with_extra(_input(example) | _unknown(example), example), "annotations": annotations}
        yield ("," if position else "") + "\n" + _json(task)
    yield "\n]\n"


def _results(example: Example) -> Iterator[dict[str, Any]]:
    def result(name: str, result_type: str, value: dict[str, Any]) -> dict[str, Any]:
        return {"from_name": name, "to_name": "text", "type": result_type, "value": value}

    if example.label is not None:
        yield result("label", "choices", {"choices": [example.label]})
    if example.labels is not None:
        yield result("labels", "choices", {"choices": example.labels})
    if example.value is not None:
        yield result("label", "number", {"number": example.value})
    tagged = zip(token_bounds(example.tokens or ()), word_tags(example) or (), strict=False)
    for start, end, label in example.spans or [Span(*word, tag) for word, tag in tagged]:
        value = {"start": start, "end": end, "text": example.text[start:end], "labels": [label]}
        yield result("label", "labels", value)


class Writer(NamedTuple):
    write: Callable[[Corpus, Scheme, Notes], Iterable[str]]
    suffixes: tuple[str, ...]


WRITERS = {
    "conll": Writer(_write_conll, (".conll", ".bio", ".iob", ".iob2")),
    "jsonl": Writer(_write_jsonl, (".jsonl", ".ndjson")),
    "csv": Writer(partial(_write_table, delimiter=","), (".csv",)),
    "tsv": Writer(partial(_write_table, delimiter="\t"), (".tsv",)),
    "label-studio": Writer(_write_label_studio, (".json",)),
}
