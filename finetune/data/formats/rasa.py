"""Rasa's NLU data, in YAML or Markdown: examples under their intent, with entities marked in the text."""

import json
import re
from collections.abc import Iterator
from typing import Any

from finetune.data.io import MAX_LINE_CHARACTERS, TextFile, join_lines
from finetune.data.types import ReadContext, Row, excerpt, place
from finetune.errors import UserError

# [words](type), [words](type:value), [words]{"entity": "type"}, or a list of those objects.
_ENTITY = r"\[([^\[\]]+)\](?:\(([^:()\[]+)(?::[^()\[]*)?\)|(\{[^{}]*\}|\[\s*\{[^\[\]]*\]))"
_SET_ASIDE = "Synonyms, patterns and lookup tables, set aside"


def read_rasa(file: TextFile, context: ReadContext) -> Iterator[Row]:
    for entry in _entries(file):
        fields = _fields(entry)
        if "intent" not in fields:
            context.notes.count(_SET_ASIDE, place(file.name, entry.start_mark.line + 1))
        elif "examples" in fields:
            intent = _scalar(fields["intent"], file.name).strip()
            yield from (_row(text, intent, file.name, line) for line, text in _examples(fields["examples"], file.name))


def read_rasa_markdown(file: TextFile, context: ReadContext) -> Iterator[Row]:
    intent = None
    for number, line in enumerate(file.lines, 1):
        line = re.sub(r"<!--[^<>]*-->", "", line).strip()
        if heading := re.match(r"##\s*(\w+):(.*)", line):
            intent = heading[2].strip() if heading[1] == "intent" else None
            context.notes.count(_SET_ASIDE, place(file.name, number), intent is None)
        elif intent and line.startswith(("-", "*", "+")):
            yield _row(line[1:].strip(), intent, file.name, number)


def _entries(file: TextFile) -> list[Any]:
    """As nodes, which know their lines, and keep an intent named yes or no a string."""
    import yaml

    content = join_lines(file.lines, file.name, MAX_LINE_CHARACTERS, "Split it into parts.")
    try:
        nlu = _fields(yaml.compose(content, yaml.BaseLoader)).get("nlu")
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or "it cannot be parsed"
        where = place(file.name, mark.line + 1) if mark else file.name
        raise UserError(f"{where} is not valid YAML: {problem}. Correct it.") from None
    if nlu is None or nlu.id != "sequence":
        raise UserError(
            f"{file.name} has no list of intents under nlu. Give Rasa's NLU data, or a table or JSON lines."
        )
    return list(dict.fromkeys(nlu.value))  # an alias repeats a node


def _fields(node: Any) -> dict[str, Any]:
    pairs = node.value if node is not None and node.id == "mapping" else ()
    return {key.value: value for key, value in pairs if key.id == "scalar"}


def _scalar(node: Any, file: str) -> str:
    if node.id != "scalar":
        raise UserError(f"{place(file, node.start_mark.line + 1)}: expected a text here. Put it in quotes.")
    return str(node.value)


def _examples(node: Any, file: str) -> Iterator[tuple[int, str]]:
    if node.id == "sequence":  # each with its own metadata
        for item in node.value:
            yield item.start_mark.line + 1, _scalar(_fields(item).get("text", item), file).strip()
        return
    first = node.start_mark.line + 1 + (getattr(node, "style", None) == "|")
    for number, line in enumerate(map(str.strip, _scalar(node, file).split("\n")), first):
        if line.startswith("-"):
            yield number, line[1:].strip()
        elif line and not line.startswith("#"):
            raise UserError(f"{place(file, number)}: {excerpt(line)} is not an example. Start it with a dash.")


def _row(marked: str, intent: str, file: str, line: int) -> Row:
    text, spans, reach = "", [], 0
    for match in re.finditer(_ENTITY, marked):
        text += marked[reach : match.start()] + match[1]
        labels = [match[2]] if match[2] else _types(match[3], place(file, line))
        spans += [[len(text) - len(match[1]), len(text), label] for label in labels]
        reach = match.end()
    return Row({"text": text + marked[reach:], "intent": intent, "spans": spans}, file, line)


def _types(attributes: str, where: str) -> list[Any]:
    try:
        parsed = json.loads(attributes)
        return [entity["entity"] for entity in (parsed if isinstance(parsed, list) else [parsed])]
    except ValueError, KeyError, TypeError, RecursionError:
        raise UserError(f'{where}: {excerpt(attributes)} names no entity. Write it as {{"entity": "NAME"}}.') from None
