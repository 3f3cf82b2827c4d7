"""WebAnno TSV 3, which INCEpTION also writes: a sentence's text, and a line for each word with its layers' values."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

from finetune.data.columns import plain_name
from finetune.data.formats.offsets import locate_words
from finetune.data.io import TextFile
from finetune.data.types import ReadContext, Row, Span, excerpt, listing, place
from finetune.data.words import Bounds, token_bounds
from finetune.errors import UserError

_WORD = r"\d+-\d+(\.\d+)?\t(\d{1,11})-(\d{1,11})\t([^\t]*)\t?(.*)"
_VALUE = r"((?:\\.|[^\\|\[])+)(?:\[(\d+)\])?"  # stacked with bars; an id joins the words of one span
_ESCAPES = {"t": "\t", "n": "\n", "r": "\r", "f": "\f", "b": "\b"}
_LABEL_FEATURES = ("value", "label", "type", "PosValue")
_GRAMMAR = ("POS", "Lemma", "Stem", "MorphologicalFeatures", "SurfaceForm", "Token", "Sentence", "Chunk", "PdfPage")


class Feature(NamedTuple):
    layer: str
    name: str  # empty for a layer that only marks
    column: int

    def __str__(self) -> str:
        return f"{self.layer}.{self.name}" if self.name else self.layer


class Piece(NamedTuple):
    """A word, or a part of one that has annotations of its own."""

    word: int
    part: Bounds
    cells: list[str]


def read_webanno(file: TextFile, context: ReadContext) -> Iterator[Row]:
    features, width = _features(file, context)
    columns = _label_columns(features, file.name, context)
    tags = [feature for feature in features if feature.layer == "POS"]
    tags = sorted(tags, key=lambda feature: feature.name != "PosValue")[:1]
    numbered = ((number, line.rstrip("\r\n")) for number, line in enumerate(file.lines, 1))
    body = ((number, line) for number, line in numbered if not line.startswith(("#FORMAT=", "#T_")))
    for is_sentence, group in groupby(body, key=lambda pair: bool(pair[1].strip())):
        lines = list(group)
        words, pieces = _words(lines, width, file.name) if is_sentence else ([], [])
        if not words:
            continue
        text = "\n".join(_unescaped(line.removeprefix("#Text=")) for _, line in lines if line.startswith("#Text="))
        if (bounds := locate_words(words, text)) is None:
            text, bounds = " ".join(words), token_bounds(words)
        row = Row({"text": text}, file.name, lines[0][0], file.name)
        for tag in tags:
            own = (piece.cells[tag.column] for piece in pieces if piece.part == (0, len(words[piece.word])))
            row.cells.update(tokens=words, pos=[_unescaped(cell) for cell in own])
        for name, chosen in columns.items():
            row.cells[name] = [list(span) for one in chosen for span in _spans(one, pieces, bounds, row, context)]
        yield row


def _features(file: TextFile, context: ReadContext) -> tuple[list[Feature], int]:
    """Those of the span layers, and how many columns all the layers have."""
    features: list[Feature] = []
    width = 0
    for number, line in enumerate(file.head, 1):
        if line.startswith("#FORMAT=") and not line.startswith("#FORMAT=WebAnno TSV 3"):
            raise UserError(f"{file.name} is in {excerpt(line.strip())}. Export it as WebAnno TSV 3.")
        if layer := re.match(r"#T_(SP|CH|RL)=([^|\s]*)\|?(.*)", line.strip()):
            names = layer[3].split("|")
            if layer[1] == "SP":  # a slot takes two columns: its role, and the layer that fills it
                plain = ((n, name) for n, name in enumerate(names) if "." not in name and not name.startswith("ROLE_"))
                features += [Feature(layer[2].rpartition(".")[2], name, width + n) for n, name in plain]
            else:
                context.notes.count("Layers of relations and chains, set aside", place(file.name, number))
            width += len(names)
    return features, width


def _label_columns(features: list[Feature], file: str, context: ReadContext) -> dict[str, list[Feature]]:
    """By default `spans` has every layer but those of grammar, each by the feature that holds its labels."""
    setting = str(context.config.label_column)
    if named := [feature for feature in features if plain_name(str(feature)) == plain_name(setting)]:
        return {setting: named[:1]}
    chosen = []
    for layer, group in groupby(features, key=lambda feature: feature.layer):
        own = [feature for feature in group if feature.name != "identifier"]
        own = [feature for feature in own if feature.name in (*_LABEL_FEATURES, layer)][:1] or own
        if layer not in _GRAMMAR and len(own) > 1 and context.needs_labels:
            raise UserError(
                f"The labels of {file} could be in {listing(list(map(str, own)))}. Name one with --label-column."
            )
        chosen += own[:1] if layer not in _GRAMMAR else []
    if len(chosen) > 1:
        context.notes.add(f"The spans are those of {listing(list(map(str, chosen)))}; --label-column takes one alone.")
    return {"spans": chosen} if chosen or all(feature.layer != "POS" for feature in features) else {}


def _words(lines: list[tuple[int, str]], width: int, file: str) -> tuple[list[str], list[Piece]]:
    words: list[str] = []
    pieces, start = [], 0
    for number, line in lines:
        if line.startswith("#"):
            continue
        match = re.match(_WORD, line)
        cells = match[5].rstrip("\t").split("\t") if match else []
        if not match or len(cells) < width or (match[1] and not words):
            raise UserError(
                f"{place(file, number)}: {excerpt(line)} is not a word with the {width + 3} columns that the header"
                " gives it. Export the file again."
            )
        if match[1]:  # offsets count UTF-16 units from the start of the document
            units = words[-1].encode("utf-16-le")
            first, last = (len(units[: 2 * (int(n) - start)].decode("utf-16-le", "ignore")) for n in match.group(2, 3))
        else:
            words.append(_unescaped(match[4]))
            start, first, last = int(match[2]), 0, len(words[-1])
        pieces.append(Piece(len(words) - 1, (first, last), cells))
    return words, pieces


def _spans(feature: Feature, pieces: list[Piece], words: list[Bounds], row: Row, context: ReadContext) -> list[Span]:
    found: dict[Any, Span] = {}
    for index, (word, (first, last), cells) in enumerate(pieces):
        start, end = words[word][0] + first, words[word][0] + last
        for value, key in re.findall(_VALUE, cells[feature.column]):
            if value != "_":
                label = _unescaped(value) if value != "*" else "" if feature.name else feature.layer
                begun = found.get(key) or Span(start, end, label)
                found[key or (index, value)] = Span(min(begun.start, start), max(begun.end, end), label)
    spans = [span for span in found.values() if span.label]
    context.notes.count("Spans without a label, set aside", row.where, len(found) - len(spans))
    return spans


def _unescaped(text: str) -> str:
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), text)
