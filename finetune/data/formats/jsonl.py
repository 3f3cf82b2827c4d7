"""JSON lines and JSON files, with the exports of Label Studio, Prodigy and doccano."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

from finetune.data.formats import label_studio, prodigy
from finetune.data.formats.tables import records_of_columns
from finetune.data.io import MAX_JSON_DEPTH, MAX_JSON_FILE_CHARACTERS, TextFile, join_lines
from finetune.data.types import ReadContext, Row, excerpt, place
from finetune.errors import UserError

Record = tuple[int, Any]  # its first line, and its value
RATER, TASK = "rater", "task_id"
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_POSITIONS = {2: ("text", "label"), 3: ("text", "pair", "label")}
_TOO_DEEP = f"the JSON is nested more than {MAX_JSON_DEPTH} deep. Keep only the texts and their labels."


def is_json(file: TextFile, context: ReadContext) -> bool:
    start = "".join(line[:1000] for line in file.head[:20])
    return bool(re.match(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:', start))


def is_json_document(head: list[str], name: str) -> bool:
    """Whether the file is parsed whole, and not line by line."""
    filled = [line.strip() for line in head if line.strip()]
    is_whole = bool(filled) and filled[0][0] + filled[0][-1] in ("{}", "[]", '""')
    return not is_whole or (len(filled) == 1 and (name.endswith(".json") or bool(re.match(r"\[\s*[\[{]", filled[0]))))


def read_json(file: TextFile, context: ReadContext) -> Iterator[Row]:
    for number, value in _document_records(file) if is_json_document(file.head, file.suffix) else _line_records(file):
        try:
            for record in _each_annotation(value) if context.by_rater else (value,):
                yield Row(record_cells(record, place(file.name, number), context), file.name, number)
        except UserError as error:
            raise UserError(f"{place(file.name, number)}: {error}") from None


def record_cells(record: Any, where: str, context: ReadContext) -> dict[str, Any]:
    if isinstance(record, dict):
        if isinstance(record.get("data"), dict):
            return label_studio.task_cells(record, where, context)
        if "answer" in record and prodigy.is_task(record):
            return prodigy.task_cells(record)
        return _spacy_cells(record)
    if isinstance(record, str):
        return {"text": record}
    if isinstance(record, list | tuple) and len(record) in _POSITIONS:
        if isinstance(record[-1], dict):  # spaCy's (text, {"entities": [...]})
            return _spacy_cells({"text": record[0], **record[-1]})
        return dict(zip(_POSITIONS[len(record)], record, strict=True))
    raise UserError(f'{excerpt(record)} is not a record. Give one such as {{"text": "...", "label": "..."}}.')


def _each_annotation(record: Any) -> list[Any]:
    """A record for each rater's work on it, with the columns `rater` and `task_id` where a tool recorded them."""
    if not isinstance(record, dict):
        return [record]
    if not isinstance(record.get("data"), dict):
        rater = record.get("_annotator_id") or record.get("_session_id")  # Prodigy's
        return [record | {RATER: rater} if rater else record]
    copies = []
    for position, annotation in enumerate(label_studio.dicts(record.get("annotations", record.get("completions"))), 1):
        rater = annotation.get("completed_by", position)
        rater = rater.get("email") or rater.get("id") if isinstance(rater, dict) else rater
        ids = {RATER: rater, TASK: record.get("id", record["data"].get("id"))}
        copies.append({"data": record["data"] | ids, "annotations": [annotation]})
    return copies


def _spacy_cells(record: dict[str, Any]) -> dict[str, Any]:
    """Its classes are {"cats": {"spam": 1, "ham": 0}}."""
    cats = record.get("cats")
    if not isinstance(cats, dict) or not cats or "label" in record or any(v not in (0, 1) for v in cats.values()):
        return record
    others = {name: cell for name, cell in record.items() if name != "cats"}
    return others | {"label": [name for name, is_set in cats.items() if is_set]}


def _line_records(file: TextFile) -> Iterator[Record]:
    decoder = _decoder()
    for number, line in enumerate(file.lines, 1):
        line = line.strip().lstrip("\ufeff")  # joined files each bring their mark
        position = 0
        while position < len(line):
            value, position = _decode(decoder, line, position, file.name, number)
            position = _skip_gap(line, position) if position < len(line) else position
            yield number, value


def _document_records(file: TextFile) -> Iterator[Record]:
    """The items of a list, or values that follow one another, however they are indented."""
    text = join_lines(file.lines, file.name, MAX_JSON_FILE_CHARACTERS, "Save it as JSON lines.")
    decoder = _decoder()
    position = _skip_gap(text, 0)
    in_list = text.startswith("[", position)
    if in_list:
        position = _skip_gap(text, position + 1)
    number, counted = 1, 0
    while position < len(text) and not (in_list and text[position] == "]"):
        number, counted = number + text.count("\n", counted, position), position
        value, end = _decode(decoder, text, position, file.name, number)
        position = _skip_gap(text, end)
        yield from ((number, record) for record in ([value] if in_list else _unwrapped(value)))
    if in_list and text[position:].strip() != "]":
        where = place(file.name, number + text.count("\n", counted, position))
        raise UserError(f"{where}: the list of records does not end where the file does. Export the file again.")


def _skip_gap(text: str, position: int) -> int:
    gap = re.compile(r"[\s,]*").match(text, position)
    return gap.end() if gap else position


def _decoder() -> json.JSONDecoder:
    """NaN, which pandas and Python write for what is missing, becomes null."""
    return json.JSONDecoder(parse_constant=lambda _: None, parse_float=_finite, strict=False)


def _finite(spelled: str) -> float | str:
    return number if math.isfinite(number := float(spelled)) else spelled


def _decode(decoder: json.JSONDecoder, text: str, start: int, file: str, number: int) -> tuple[Any, int]:
    try:
        value, end = decoder.raw_decode(text, start)
        source = text[start:end]
        if source.count("[") + source.count("{") > MAX_JSON_DEPTH or "\\ud" in source or "\\uD" in source:
            value = _checked(value, MAX_JSON_DEPTH)
    except json.JSONDecodeError as error:
        where = place(file, number + text.count("\n", start, error.pos))
        raise UserError(f"{where} is not valid JSON: {error.msg} (column {error.colno}). Correct it.") from None
    except RecursionError:
        raise UserError(f"{place(file, number)}: {_TOO_DEEP}") from None
    except ValueError:
        raise UserError(f"{place(file, number)} holds a number with too many digits. Put it in quotes.") from None
    return value, end


def _checked(value: Any, depth: int) -> Any:
    """Bound the depth, and replace halves of emoji, which no tokenizer or file accepts."""
    if isinstance(value, str):
        return value if value.isascii() else re.sub("[\ud800-\udfff]", "\ufffd", value)
    if isinstance(value, list | dict) and not depth:
        raise RecursionError
    if isinstance(value, dict):
        return {_checked(key, depth): _checked(item, depth - 1) for key, item in value.items()}
    return [_checked(item, depth - 1) for item in value] if isinstance(value, list) else value


def _unwrapped(value: Any) -> list[Any]:
    """The records of {"data": [...]}, or of a table that pandas saved column by column."""
    if isinstance(value, dict) and value.keys() == {"classes", "annotations"} and type(value["annotations"]) is list:
        return [record for record in value["annotations"] if record]  # spaCy's pairs, from an annotator
    if isinstance(value, dict) and isinstance(value.get("rasa_nlu_data"), dict):
        return label_studio.dicts(value["rasa_nlu_data"].get("common_examples"))
    if not isinstance(value, dict) or not value or "annotations" in value or isinstance(value.get("text"), str):
        return [value]
    lists = [item for item in value.values() if isinstance(item, list) and item and isinstance(item[0], dict)]
    if len(lists) == 1:
        return lists[0]
    if all(isinstance(column, dict) for column in value.values()):
        keys = dict.fromkeys(key for column in value.values() for key in column)
        if all(key.isdecimal() for key in keys):
            return [{name: column.get(key) for name, column in value.items()} for key in keys]
        return list(value.values())  # records under their ids
    if isinstance(value.get("text"), list) and " " in "".join(map(str, value["text"])):
        return records_of_columns(value)
    return [value]
