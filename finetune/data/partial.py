"""Files that mark only some of the span types."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from finetune.data.types import Example, listing
from finetune.errors import UserError
from finetune.registry import SPAN_TASKS, TaskName

MIN_SPANS = 10  # A folder may hold a file for each document, and short ones differ in their types by chance.


def with_marked_types(examples: Sequence[Example], task: TaskName) -> list[Example]:
    """Each example says nothing of the types that its file lacks."""
    if task not in SPAN_TASKS:
        raise UserError(f"--partial is for spans, and the task is {task}. Leave it out.")
    types = {file: frozenset(counts) for file, counts in _types_by_file(examples).items()}
    return [replace(example, types=types.get(example.file, frozenset())) for example in examples]


def require_shared_type(examples: Sequence[Example], sources: int) -> None:
    """Read as wholly labelled, each of such files would teach that the others' spans are wrong."""
    files = _types_by_file(examples)
    if len(files) > sources:
        files = {file: counts for file, counts in files.items() if counts.total() >= MIN_SPANS}
        are_apart = sum(map(len, files.values())) == len(set().union(*files.values()))
    else:
        are_apart = not any(all(name in counts for counts in files.values()) for name in next(iter(files.values()), ()))
    if len(files) > 1 and are_apart:
        found = "; ".join(f"{file} has {listing(sorted(counts))}" for file, counts in [*files.items()][:4])
        raise UserError(
            f"The training files have no span type in common: {found}. If each marks only its own types, give"
            " --partial. If their texts hold no others, give --no-partial."
        )


def _types_by_file(examples: Sequence[Example]) -> dict[str, Counter[str]]:
    found: dict[str, Counter[str]] = defaultdict(Counter)
    for example in examples:
        for span in example.spans or ():
            found[example.file][span.label] += 1
    return found
