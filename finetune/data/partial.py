"""Files that mark only some of the span types."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NoReturn

from finetune.data.attributes import class_of, file_of, label_occurrences
from finetune.data.io import lies_in
from finetune.data.store import values_of
from finetune.data.types import Example, Notes, listing
from finetune.errors import UserError
from finetune.registry import SPAN_TASKS, TaskName

MIN_SPANS = 10  # A folder may hold a file for each document, and short ones differ in their types by chance.


def with_marked_types(examples: Sequence[Example], task: TaskName, notes: Notes) -> list[Example]:
    """Each example says nothing of the types that its file lacks."""
    if task not in SPAN_TASKS:
        raise UserError(f"--partial is for spans, and the task is {task}. Leave it out.")
    types = {file: frozenset(counts) for file, counts in _types_by_file(examples).items()}
    if not types:
        raise UserError(f"{examples[0].file} marks no span, so with --partial it says nothing. Leave that out.")
    for example in examples:
        notes.count("Examples of files that mark no span, which say nothing", example.where, example.file not in types)
    return [replace(example, types=types.get(example.file, frozenset())) for example in examples]


def require_shared_type(examples: Sequence[Example], sources: Sequence[str]) -> None:
    """Read as wholly labelled, each of such files would teach that the others' spans are wrong."""
    files = _types_by_file(examples)
    given: dict[str, Counter[str]] = defaultdict(Counter)
    for file, counts in files.items() if len(sources) > 1 else ():
        given[next((source for source in sources if lies_in(file, source)), file)] += counts
    large = {file: counts for file, counts in files.items() if counts.total() >= MIN_SPANS}
    if len(given) > 1 and not set.intersection(*map(set, given.values())):
        _refuse(given)
    if len(large) > 1 and sum(map(len, large.values())) == len(set().union(*large.values())) and not given:
        _refuse(large)


def _refuse(types: dict[str, Counter[str]]) -> NoReturn:
    found = "; ".join(f"{file} has {listing(sorted(counts))}" for file, counts in [*types.items()][:4])
    raise UserError(
        f"The training files have no span type in common: {found}. If each marks only its own types, give"
        " --partial. If their texts hold no others, give --no-partial."
    )


def _types_by_file(examples: Sequence[Example]) -> dict[str, Counter[str]]:
    found: dict[str, Counter[str]] = defaultdict(Counter)
    columns = values_of(examples, file_of), values_of(examples, class_of), values_of(examples, label_occurrences)
    for file, intent, labels in zip(*columns, strict=True):
        for label in labels[intent is not None :]:
            found[file][label] += 1
    return found
