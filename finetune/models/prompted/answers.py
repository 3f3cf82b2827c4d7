"""What a server said, held to the schema and found in the text."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from finetune.data.types import Span
from finetune.data.words import Bounds
from finetune.labelling.phrases import Phrases, Words
from finetune.reading import TaskName

LABELLED = "labelled"
FIELDS: dict[TaskName, str] = {"classification": "label", "multilabel": "labels", "ner": "spans"}
# Why a text stays unlabelled, and how a summary says it.
FAULTS = {
    "invalid": "invalid",
    "refused": "refused",
    "cut_off": "cut off",
    "not_found": "with a span that is not in the text",
    "ambiguous": "with a span that could be in several places",
    "rejected": "rejected by the server",
    "failed": "failed after every retry",
    "not_asked": "not asked, for the cap on requests",
    "empty": "with no text",
}

Quote = tuple[str, str]  # a span's text and its label


class Fault(Exception):
    def __init__(self, outcome: str, detail: str = "") -> None:
        self.outcome, self.detail = outcome, detail


class Answer(NamedTuple):
    """The end of one request. It holds labels and offsets, and nothing else of the text or of the reply."""

    outcome: str  # LABELLED, or one of FAULTS
    value: Any = None  # a label, a list of labels, or a list of [start, end, label]
    tokens: Sequence[int] | None = (0, 0)  # of the prompt and of the completion; None if the server did not say
    seconds: float = 0.0  # its share of the time spent waiting for the server


def schema(task: TaskName, labels: Collection[str]) -> dict[str, Any]:
    label = {"type": "string", "enum": list(labels)}
    item = _object(text={"type": "string"}, label=label) if task == "ner" else label
    return _object(**{FIELDS[task]: label if task == "classification" else {"type": "array", "items": item}})


def _object(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def read_answer(content: str, wanted: dict[str, Any], text: str) -> Any:
    """The value of an `Answer`. A server that ignores the schema may put reasoning or a code fence around it."""
    bare = re.sub(r"(?s)\A\s*<think>.*?</think>", "", content).strip()
    if bare.startswith("```") and bare.endswith("```"):
        bare = bare[3:-3].removeprefix("json")
    try:
        found = json.loads(bare, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError):
        raise Fault("invalid") from None
    if not _fits(found, wanted):
        raise Fault("invalid")
    if "spans" in found:
        return locate([(span["text"], span["label"]) for span in found["spans"]], text)
    return sorted(set(found["labels"])) if "labels" in found else found["label"]


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError
    return found


def _fits(value: Any, wanted: dict[str, Any]) -> bool:
    """Whether a value meets what `schema` builds."""
    if wanted["type"] == "object":
        parts = wanted["properties"]
        return (
            isinstance(value, dict) and value.keys() == parts.keys() and all(_fits(value[k], parts[k]) for k in parts)
        )
    if wanted["type"] == "array":
        return isinstance(value, list) and all(_fits(item, wanted["items"]) for item in value)
    return isinstance(value, str) and value in wanted.get("enum", [value])


def locate(quotes: Sequence[Quote], text: str) -> list[Span]:
    """Each quote wherever it stands as whole words, the longest first. One with several labels takes them in order."""
    labels = defaultdict(list)
    for quote, label in quotes:
        labels[" ".join(quote.split())].append(label)
    words, taken, spans = Words(text), bytearray(len(text)), []
    for quote in sorted(labels, key=len, reverse=True):
        if not (places := _places(quote, words, case_sensitive=True) or _places(quote, words, case_sensitive=False)):
            raise Fault("not_found")
        free = [(start, end) for start, end in places if not any(taken[start:end])]
        given = labels[quote] if len(set(labels[quote])) > 1 else labels[quote][:1] * len(free)
        if len(given) != len(free):
            raise Fault("ambiguous")
        for (start, end), label in zip(free, given, strict=True):
            taken[start:end] = b"\1" * (end - start)
            spans.append(Span(start, end, label))
    return sorted(spans)


def _places(quote: str, words: Words, case_sensitive: bool) -> list[Bounds]:
    phrases = Phrases[str](case_sensitive)
    phrases.add(quote, quote)
    return [bounds for _, bounds in phrases.find(words)]
