"""spaCy's DocBin, read by spaCy itself. Each Doc is an example."""

import zlib
from collections.abc import Iterator
from typing import Any

from finetune.data.io import require_plausible_size
from finetune.data.types import UNKNOWN, ReadContext, Row
from finetune.errors import UserError, needing_extra


def read_docbin(stream: Any, name: str, context: ReadContext) -> Iterator[Row]:
    with needing_extra("spacy", f"Reading {name} as a spaCy DocBin"):
        from spacy.tokens import DocBin
        from spacy.vocab import Vocab
    try:
        _require_plausible(content := stream.read(), name)
        yield from _rows(list(DocBin().from_bytes(content).get_docs(Vocab())), name, context)
    except UserError, MemoryError:
        raise
    except Exception as error:  # a damaged file gives errors of every type
        raise UserError(f"{name} cannot be read as a spaCy DocBin: {error}. Save it again.") from None


def _rows(docs: list[Any], name: str, context: ReadContext) -> Iterator[Row]:
    has_entities = any(doc.ents for doc in docs)
    has_groups = any(len(group) for doc in docs for group in doc.spans.values())
    has_one_class = all(sum(map(bool, doc.cats.values())) == 1 for doc in docs if doc.cats)
    tags = {"upos": "POS", "xpos": "TAG"}
    tags = {column: key for column, key in tags.items() if any(doc.has_annotation(key) for doc in docs if len(doc))}
    for number, doc in enumerate(docs, 1):
        cells: dict[str, Any] = {"text": doc.text}
        if tags:
            words = [word for word in doc if not word.is_space]
            cells["tokens"] = [word.text for word in words]
            cells |= {name: [getattr(word, f"{key.lower()}_") or "_" for word in words] for name, key in tags.items()}
        if has_groups and not has_entities:  # a span categorizer's data
            cells["spans"] = _offsets(doc.spans["sc"]) if "sc" in doc.spans else _all_groups(doc)
        elif doc.has_annotation("ENT_IOB"):
            cells["spans"] = _offsets(doc.ents)
            if unknown := [[word.idx, word.idx + len(word)] for word in doc if not word.ent_iob]:
                cells[UNKNOWN] = unknown
        if has_groups and has_entities:
            cells["span_groups"] = {key: _offsets(group) for key, group in doc.spans.items()}
            context.notes.add("The entities of each Doc are read, and its span groups are not.")
        if doc.cats and all(value in (0, 1) for value in doc.cats.values()):
            cells["label" if has_one_class else "labels"] = [label for label, is_set in doc.cats.items() if is_set]
        elif doc.cats:
            context.notes.count("Docs with scores other than 0 and 1, left without a class", f"{name}, Doc {number}")
        yield Row(cells, name, number)


def _require_plausible(content: bytes, name: str) -> None:
    """spaCy unpacks the whole file at once."""
    unpacker, size = zlib.decompressobj(), 0
    for start in range(0, len(content), 4096):
        size += len(unpacker.decompress(content[start : start + 4096]))
        require_plausible_size(size, len(content), name, "Save its Docs in several smaller files.")


def _all_groups(doc: Any) -> list[list[Any]] | None:
    return [span for group in doc.spans.values() for span in _offsets(group)] if doc.spans else None


def _offsets(spans: Any) -> list[list[Any]]:
    return [[span.start_char, span.end_char, span.label_] for span in spans]
