"""A recipe's data: read, checked, and with dev split off."""

import dataclasses
import os
from collections.abc import Collection

from finetune.config import InferenceConfig, Recipe, Sources, Split, as_sources
from finetune.console import log
from finetune.data.columns import NO_LABELS
from finetune.data.dedup import duplicates_for
from finetune.data.labels import label_names
from finetune.data.load import has_split, read_corpus, stream_examples
from finetune.data.partial import require_shared_type
from finetune.data.split import normalized, split_off_dev, texts_of
from finetune.data.types import Corpus, Example, Unlabelled, listing, machine_source, origin_note
from finetune.data.validate import findings
from finetune.errors import UserError
from finetune.models.base import Model, require_shared_labels
from finetune.models.loading import load_model
from finetune.models.teacher import taught_by
from finetune.registry import SPAN_TASKS
from finetune.workflows.runs import named_sources


def read_splits(recipe: Recipe, teacher: Model | None = None) -> dict[str, Corpus]:
    """The splits that there are, checked against each other, so that no mistake waits until after training.

    With a teacher, its answers are among the training data. It need not be given loaded.
    """
    if not recipe.teacher:
        train = _no_examples(recipe) if recipe.train is None else read_corpus(recipe.train, recipe, "train")
        return _read(recipe, train)
    teacher = teacher or load_model(recipe.teacher, InferenceConfig.after(recipe))
    recipe = dataclasses.replace(recipe, task=teacher.data_config(task=recipe.task or teacher.task).task)
    train = Corpus([], teacher.task, columns=teacher.columns)
    if recipe.train is not None:
        train = read_corpus(recipe.train, recipe, "train", known_labels=teacher.labels, like=teacher.columns)
    return _taught(_read(recipe, train, teacher.labels), teacher, recipe.seed)


def _taught(splits: dict[str, Corpus], teacher: Model, seed: int) -> dict[str, Corpus]:
    train = splits.pop("train")
    texts = [*train.examples, *(example for example in train.unlabelled if example.text.strip())]
    log(f"The teacher answers for {len(texts):,} texts, of which {len(train.examples):,} have labels.")
    examples = taught_by(teacher, texts, teacher.source or "model:teacher")
    if not examples:
        raise UserError("The teacher has answered for no text. Give texts that are not also in dev or test.")
    if lost := sorted(set(teacher.labels) - {name for example in examples for name in example.label_names}):
        log(f"No text has these labels of the teacher's, so the student lacks them: {listing(lost, max_items=20)}.")
    train = dataclasses.replace(train, examples=examples, unlabelled=())
    return ({"train": train} if "dev" in splits else _with_dev(train, seed)) | splits


def _read(recipe: Recipe, train: Corpus, known: Collection[str] = ()) -> dict[str, Corpus]:
    """`known` are labels that training will have, besides those of `train`."""
    if recipe.partial is None and train.task in SPAN_TASKS:
        require_shared_type(train.examples, named_sources(recipe.train))
    splits, config = {"train": train}, dataclasses.replace(recipe, task=train.task)
    labels = {name for example in train.examples for name in example.label_names}
    labels = {*known, *(labels if train.examples or known else label_names(recipe).values())}
    for name in ("dev", "test"):
        source = getattr(recipe, name)
        if source is not None:
            splits[name] = read_corpus(source, config, name, known_labels=labels, like=train.columns)
        elif train.examples and has_split(recipe.train, config, name):
            try:
                splits[name] = read_corpus(recipe.train, config, name, known_labels=labels, like=train.columns)
            except Unlabelled:  # as the test split of a benchmark often is
                log(f"The {name} split has no labels, so it is not used.")

    sizes = ", ".join(f"{len(corpus.examples):,} {name}" for name, corpus in splits.items())
    log(f"Task: {train.task}. Examples: {sizes}." + (f" Labels: {len(labels)}." if labels else ""))
    for name, corpus in splits.items():
        for note in corpus.notes:
            log(f"{name}: {note}")
        if not recipe.partial:  # where the other types may be an earlier run's
            require_shared_labels(corpus.examples, labels, "the training data's")
        if train.examples or not recipe.teacher:
            _require_same_shape(corpus, train)
    for finding in findings(splits) if train.examples else ():
        log(finding)
    if "dev" not in splits and train.examples:
        splits = _with_dev(splits.pop("train"), recipe.seed) | splits
    return splits | {"train": dataclasses.replace(splits["train"], unlabelled=_unlabelled(recipe, train, splits))}


def _no_examples(recipe: Recipe) -> Corpus:
    if recipe.task not in (None, "classification"):
        raise UserError(f"Only a classifier learns from the labels' names alone. For {recipe.task}, give --train FILE.")
    return Corpus([], "classification")


def _unlabelled(recipe: Recipe, train: Corpus, splits: dict[str, Corpus]) -> list[Example]:
    """The training file's own and those of `unlabelled`, less any text that has a label or is scored."""
    found = list(train.unlabelled)
    if recipe.unlabelled is not None:
        if {*map(os.path.realpath, named_sources(recipe.unlabelled))} & {
            *map(os.path.realpath, named_sources(recipe.test))
        }:
            raise UserError("A model must not learn from its test texts. Give --unlabelled another file.")
        config = dataclasses.replace(recipe, task=train.task, label_column=NO_LABELS, labels=())
        like = train.columns and dataclasses.replace(train.columns, labels=())
        sources = as_sources(recipe.unlabelled)
        for source in sources if isinstance(sources, Sources) else [sources]:
            split: Split | None = "train" if has_split(source, config, "train") else None
            if not split and has_split(source, config, "test"):
                raise UserError("--unlabelled has a test split and no training one. Name the file to learn from.")
            found += stream_examples(source, config, split, like=like)
    known = set(normalized(texts_of(e for corpus in splits.values() for e in corpus.examples))) if found else set()
    return [example for example, key in zip(found, normalized(texts_of(found)), strict=True) if key not in known]


def _require_same_shape(corpus: Corpus, train: Corpus) -> None:
    first = train.examples[0] if train.examples else Example("", file="--labels", line=1)
    for example in corpus.examples:
        if (example.pair is None) != (first.pair is None):
            raise UserError(f"One of {example.where} and {first.where} is a pair of texts, and the other is not.")


def _with_dev(train: Corpus, seed: int) -> dict[str, Corpus]:
    rest, dev = split_off_dev(train.examples, seed, duplicates_for(train.examples))
    if not dev:
        return {"train": train}
    if origins := origin_note(dev):
        log(f"dev: {origins}")
    elif any(map(machine_source, rest)):
        log("dev: Only labels from people were taken.")
    return {"train": Corpus(rest, train.task, columns=train.columns), "dev": Corpus(dev, train.task)}
