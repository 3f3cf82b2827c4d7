"""A recipe's data: read, checked, and with dev split off."""

import dataclasses
import os
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from finetune.config import SPLITS, InferenceConfig, Recipe, Sources, Split, as_sources, named_sources
from finetune.console import log
from finetune.data.attributes import has_pair, normalized_hash
from finetune.data.columns import NO_LABELS
from finetune.data.dedup import duplicates_for
from finetune.data.dev_split import split_off_dev
from finetune.data.labels import count_labels, label_names, origin_note
from finetune.data.large import store_corpus
from finetune.data.load import has_split, read_corpus, stream_examples
from finetune.data.partial import require_shared_type
from finetune.data.sources import is_large
from finetune.data.store import are_in, hashes_of, subset, values_of
from finetune.data.types import Corpus, Example, Unlabelled, listing, machine_source
from finetune.data.validate import findings
from finetune.errors import UserError
from finetune.models.base import Model, require_shared_labels
from finetune.models.loading import load_model
from finetune.models.metadata import kind_of
from finetune.models.teacher import taught_by
from finetune.registry import ENCODER, SPAN_TASKS

MIN_STORED = 2_000  # examples


def needs_disk(recipe: Recipe) -> bool:
    """Whether the training data is large, and of a run that can learn from the disk."""
    can_stream = kind_of(recipe) == ENCODER and not (recipe.teacher or recipe.partial)
    return can_stream and recipe.train is not None and is_large(recipe.train, recipe, "train")


def read_splits(
    recipe: Recipe, teacher: Model | None = None, *, folder: Path | None = None, with_test: bool = True
) -> dict[str, Corpus]:
    """The splits that there are, checked against each other, so that no mistake waits until after training.

    With a teacher, its answers are among the training data. It need not be given loaded.
    With a folder, the training data is kept there and not in memory.
    """
    if not recipe.teacher:
        return _read(recipe, _read_train(recipe, folder), with_test=with_test)
    teacher = teacher or load_model(recipe.teacher, InferenceConfig.after(recipe))
    recipe = dataclasses.replace(recipe, task=teacher.data_config(task=recipe.task or teacher.task).task)
    train = Corpus([], teacher.task, columns=teacher.columns)
    if recipe.train is not None:
        train = read_corpus(recipe.train, recipe, "train", known_labels=teacher.labels, like=teacher.columns)
    return _taught(_read(recipe, train, teacher.labels, with_test=with_test), teacher, recipe.seed)


def _read_train(recipe: Recipe, folder: Path | None) -> Corpus:
    if recipe.train is None:
        return _no_examples(recipe)
    if folder is None:
        return read_corpus(recipe.train, recipe, "train")
    corpus = store_corpus(folder / "train", recipe.train, recipe, "train")
    # A large file may hold few labels, and what serves few labels needs them in memory.
    return dataclasses.replace(corpus, examples=list(corpus.examples)) if len(corpus.examples) < MIN_STORED else corpus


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


def _read(recipe: Recipe, train: Corpus, known: Collection[str] = (), *, with_test: bool) -> dict[str, Corpus]:
    """`known` are labels that training will have, besides those of `train`."""
    if recipe.partial is None and train.task in SPAN_TASKS:
        require_shared_type(train.examples, named_sources(recipe.train))
    splits, config = {"train": train}, dataclasses.replace(recipe, task=train.task)
    labels = set(count_labels(train.examples))
    labels = {*known, *(labels if train.examples or known else label_names(recipe).values())}
    for name in SPLITS[1 : 3 if with_test else 2]:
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
    for split, corpus in splits.items():
        for note in corpus.notes:
            log(f"{split}: {note}")
        if not recipe.partial and corpus is not train:  # where the other types may be an earlier run's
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


def _unlabelled(recipe: Recipe, train: Corpus, splits: dict[str, Corpus]) -> Sequence[Example]:
    """The training file's own and those of `unlabelled`, less any text that has a label or is scored."""
    found = train.unlabelled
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
            found = [*found, *stream_examples(source, config, split, like=like)]
    if not found:
        return []
    known = np.concatenate([hashes_of(corpus.examples, normalized_hash) for corpus in splits.values()])
    return subset(found, np.flatnonzero(~are_in(hashes_of(found, normalized_hash), known)))


def _require_same_shape(corpus: Corpus, train: Corpus) -> None:
    first = train.examples[0] if train.examples else Example("", file="--labels", line=1)
    others = np.flatnonzero(np.fromiter(values_of(corpus.examples, has_pair), bool) != has_pair(first))
    if len(others):
        other = corpus.examples[int(others[0])]
        raise UserError(f"One of {other.where} and {first.where} is a pair of texts, and the other is not.")


def _with_dev(train: Corpus, seed: int) -> dict[str, Corpus]:
    rest, dev = split_off_dev(train.examples, seed, duplicates_for(train.examples))
    if not dev:
        return {"train": train}
    if origins := origin_note(dev):
        log(f"dev: {origins}")
    elif any(values_of(rest, machine_source)):
        log("dev: Only labels from people were taken.")
    return {"train": Corpus(rest, train.task, columns=train.columns), "dev": Corpus(dev, train.task)}
