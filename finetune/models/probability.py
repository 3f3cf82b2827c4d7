"""Labelled data for a model whose one output is a probability."""

from dataclasses import replace

from finetune.console import say
from finetune.data.cells import as_number
from finetune.data.labels import folded
from finetune.data.load import read
from finetune.data.types import Example
from finetune.errors import UserError
from finetune.reading import Reading
from finetune.tasks.sequence_classification import NO_YES

_NO, _YES = {"0", "false", "no", "label_0"}, {"1", "true", "yes", "label_1"}


def read_for_probability(data: object, reading: Reading, output: str) -> list[Example]:
    """Two classes, as 0 and 1; or else numbers on a scale."""
    corpus = read(data, reading, "test")
    examples, names = corpus.examples, {folded(example.label or "") for example in corpus.examples}
    own = {folded(output)} - _NO  # an output called toxic is the probability of toxic
    if names <= _NO | _YES or (names & own and len(names) <= 2):
        yes = names & own or _YES
        examples = [replace(example, label=NO_YES[folded(example.label or "") in yes]) for example in examples]
    elif not reading.task and None not in map(as_number, names):
        return [replace(example, label=None, value=as_number(example.label)) for example in examples]
    elif corpus.task != "regression":
        raise UserError(
            f"The model gives one probability, which the labels of {examples[0].file} do not fit. "
            "Give 1 and 0, yes and no, or true and false; or numbers, with --task regression."
        )
    for note in corpus.notes:
        say(note)
    return examples
