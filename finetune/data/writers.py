"""Examples as files that read back the same."""

from typing import Any

from finetune.data.records import Example


def as_record(example: Example) -> dict[str, Any]:
    spans = example.spans and [{**s._asdict(), "text": example.text[s.start : s.end]} for s in example.spans]
    fields = {
        "text": example.text,
        "pair": example.pair,
        "tokens": example.tokens,
        "label": example.value if example.label is None else example.label,
        "labels": example.labels,
        "tags": example.tags,
        "spans": spans,
    }
    own = {name: value for name, value in fields.items() if value is not None}
    return own | {name: value for name, value in (example.extra or {}).items() if name not in own}
