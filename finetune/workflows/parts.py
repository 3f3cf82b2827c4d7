"""Reading a recipe's training, dev and test data."""

import dataclasses

from finetune.config import Recipe
from finetune.console import say
from finetune.data import load as sources
from finetune.data.load import has_split, read
from finetune.data.origins import machine_source, origin_note
from finetune.data.splits import split_off_dev
from finetune.data.types import Corpus
from finetune.data.validate import findings
from finetune.errors import UserError
from finetune.models.base import require_shared_labels


def read_parts(recipe: Recipe) -> dict[str, Corpus]:
    """The parts that there are, checked against each other, so that no mistake waits until after training."""
    train = read(recipe.train, recipe, "train")
    parts, reading = {"train": train}, dataclasses.replace(recipe, task=train.task)
    labels = {name for example in train.examples for name in example.label_names}
    for name in ("dev", "test"):
        source = getattr(recipe, name)
        if source is not None:
            parts[name] = read(source, reading, name, known_labels=labels, like=train.columns)
        elif has_split(recipe.train, reading, name):
            try:
                parts[name] = read(recipe.train, reading, name, known_labels=labels, like=train.columns)
            except sources.Unlabelled:  # as the test part of a benchmark often is
                say(f"The {name} part has no labels, so it is not used.")

    sizes = ", ".join(f"{len(corpus.examples):,} {name}" for name, corpus in parts.items())
    say(f"Task: {train.task}. Examples: {sizes}." + (f" Labels: {len(labels)}." if labels else ""))
    for name, corpus in parts.items():
        for note in corpus.notes:
            say(f"{name}: {note}")
        require_shared_labels(corpus.examples, labels, "the training data's")
        _require_same_shape(corpus, train)
    for finding in findings(parts):
        say(finding)
    return parts if "dev" in parts else _with_dev(parts.pop("train"), recipe.seed) | parts


def _require_same_shape(corpus: Corpus, train: Corpus) -> None:
    first = train.examples[0]
    for example in corpus.examples:
        if (example.pair is None) != (first.pair is None):
            raise UserError(f"One of {example.where} and {first.where} is a pair of texts, and the other is not.")


def _with_dev(train: Corpus, seed: int) -> dict[str, Corpus]:
    rest, dev = split_off_dev(train.examples, seed)
    if not dev:
        say("A dev split would be too small to choose anything by: training on everything, with a fixed schedule.")
        return {"train": train}
    say(f"No dev data was given, so {len(dev):,} examples are split off the training data, duplicates together.")
    if origins := origin_note(dev):
        say(f"dev: {origins}")
    elif any(map(machine_source, rest)):
        say("dev: Only labels from people were taken.")
    return {"train": Corpus(rest, train.task, columns=train.columns), "dev": Corpus(dev, train.task)}
