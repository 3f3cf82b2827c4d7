"""Where a label came from."""

from finetune.data.records import Example

SOURCE = "label_source"  # the column: rules:NAME, llm:MODEL, model:NAME or person
PERSON = "person"
_MACHINES = ("rules:", "llm:", "model:")


def machine_source(example: Example) -> str | None:
    """The rules or the model that made the example's label. None for a person's."""
    source = str((example.extra or {}).get(SOURCE) or "")
    return source if source.startswith(_MACHINES) else None
