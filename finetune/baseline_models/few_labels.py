"""A classifier from few labels, or from their names alone: a sentence encoder, tuned or not, and a linear head."""

import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from finetune.baseline_models.few_shot import (
    MAX_UNLABELLED,
    NEIGHBOURS,
    FewShotFit,
    Labelled,
    LinearHead,
    fit_few_shot,
    name_texts,
)
from finetune.baseline_models.sentence_embeddings import SentenceVectors, unit_length
from finetune.config import SCHEDULE, InferenceConfig, Recipe
from finetune.console import log
from finetune.data.folds import NO_FOLD, can_hold_out, scored_folds, trained_share
from finetune.data.labels import count_labels, described_labels, normalize_label
from finetune.data.types import Example, Prediction, listing
from finetune.errors import UserError
from finetune.metrics.learning_curve import error_ratio, learning_curve
from finetune.models.device import Hardware
from finetune.models.metadata import read_metadata
from finetune.models.pretrained import load_tokenizer, load_transformer, max_input_length
from finetune.models.sentence import Pooling, load, save_encoder, save_head
from finetune.models.train_records import OutOfFold, RunFolders, TrainInputs, TrainResult
from finetune.registry import SENTENCE
from finetune.tasks.base import Scores, ordered_labels
from finetune.tasks.sequence_classification import Classification
from finetune.tokenization.alignment import WindowConfig
from finetune.tokenization.packing import Floats, Ints, offsets_of
from finetune.tokenization.tokenizer import warn_of_unknown_text

HEAD_FOLDS = 10  # a head is fitted in a moment
TUNED_ERROR_RATIO = 0.9  # contrastive tuning removes up to about a tenth of the errors


class WindowMeans(SentenceVectors):
    """The saved model averages its windows' logits, which is its head on the mean of their vectors."""

    def _pooled(self, vectors: Floats, counts: Ints) -> Floats:
        means: Floats = np.add.reduceat(unit_length(vectors), offsets_of(counts)[:-1]) / counts[:, None]
        return means.astype(np.float32)


class Embedded(NamedTuple):
    examples: Labelled
    names: Labelled
    unlabelled: Floats


def fit(inputs: TrainInputs) -> TrainResult:
    if inputs.folders:
        return _fit(inputs, inputs.folders)
    with tempfile.TemporaryDirectory() as scratch:
        folders = RunFolders(*(Path(scratch, name) for name in RunFolders._fields))
        result = _fit(inputs, folders)
        metadata = read_metadata(folders.model)
        assert metadata
        return result._replace(model=load(folders.model, metadata, InferenceConfig.after(inputs.recipe)))


def _fit(inputs: TrainInputs, folders: RunFolders) -> TrainResult:
    assert inputs.encoder
    started, recipe, examples = time.perf_counter(), inputs.recipe, inputs.train.examples
    task, names = _task_and_names(examples, recipe, inputs.encoder)
    unlabelled = _sampled(inputs.train.unlabelled, len(task.outputs), recipe.seed)
    transformer, _ = load_transformer(inputs.encoder, per_token=True)
    pooling, hardware = (
        Pooling.of(inputs.encoder, max_input_length(transformer), recipe.max_length),
        Hardware.choose(recipe),
    )
    if recipe.method == "frozen":
        save_encoder(folders.model, transformer, load_tokenizer(inputs.encoder), pooling, task.outputs)
    vectors = WindowMeans(inputs.encoder, transformer, pooling, hardware)
    warn_of_unknown_text([*examples, *names, *unlabelled], vectors.subwords)

    data = _embedded(vectors, task, examples, names, unlabelled)
    is_scored = recipe.folds is None  # by these folds. They also check the unlabelled texts, whatever that setting is
    folds = _folds(examples, recipe.seed) if unlabelled or is_scored else None
    fitted = fit_few_shot(len(task.outputs), *data, folds, recipe.seed)
    _log_choices(fitted, names, unlabelled)
    out_of_fold = None if folds is None or not is_scored else _out_of_fold(task, examples, data, folds, fitted, recipe)
    chosen: dict[str, Any] = {"max_length": pooling.window, "precision": hardware.precision}
    history, head = hardware.summary(), fitted.head
    if recipe.method == "contrastive":
        taught = {example.label for example in examples}
        names = [name for name in names if fitted.uses_names or name.label not in taught]
        tuned = _tune(replace(inputs, folders=folders), task, names, fitted.from_labels, pooling)
        chosen |= {name: tuned.chosen[name] for name in SCHEDULE}
        history |= tuned.history
        vectors = WindowMeans(folders.model, load_transformer(folders.model, True)[0], pooling, Hardware.choose(recipe))
        data = _embedded(vectors, task, examples, names, unlabelled if fitted.uses_unlabelled else [])
        head = fit_few_shot(len(task.outputs), *data, seed=recipe.seed).head

    task = task.calibrated_as(inputs.calibrated or (out_of_fold and out_of_fold.task))  # type: ignore[arg-type]
    if dev := [example for example in inputs.dev if example.label in task.outputs]:
        task = task.calibrate(dev, task.whole_texts(dev), _scores(head, vectors([example.text for example in dev])))
    weight, bias = (torch.tensor(part.T / task.temperature, dtype=torch.float32).contiguous() for part in head)
    metadata = inputs.metadata(task.without_temperature(), WindowConfig(pooling.window, pooling.window))
    save_head(folders.model, weight, bias, pooling, metadata)
    history |= {"uses_names": fitted.uses_names, "unlabelled_texts": len(unlabelled) * fitted.uses_unlabelled}
    return TrainResult(chosen, history | {"seconds": round(time.perf_counter() - started, 1)}, None, out_of_fold)


def _folds(examples: Sequence[Example], seed: int) -> Ints | None:
    folds = scored_folds(examples, HEAD_FOLDS, seed) if can_hold_out(examples) else None
    return None if folds is None or (folds == NO_FOLD).all() else folds


def _task_and_names(examples: Sequence[Example], recipe: Recipe, encoder: Path) -> tuple[Classification, list[Example]]:
    """The classes of the examples, of `labels` and of an earlier run, and what their names and descriptions say."""
    described, earlier = described_labels(recipe), read_metadata(encoder)
    kept = earlier.task.outputs if earlier and earlier.kind == SENTENCE and not recipe.drop_labels else ()
    listed = {normalize_label(name): name for name in (*(name for name, _ in described if name), *kept)}
    labels = ordered_labels(count_labels(examples), listed.values())
    if len(labels) < 2:
        raise UserError(f"There is only the label {listing(list(labels))}. A classifier needs two or more.")
    names = [Example(text, label=labels[number]) for number, text in name_texts(labels).items()]
    descriptions = {normalize_label(name): text for name, text in described if text}
    names += [Example(text, label=label) for label in labels if (text := descriptions.get(normalize_label(label)))]
    if unknown := sorted(set(labels) - {example.label or "" for example in (*examples, *names)}):
        raise UserError(
            f"These labels have no example, and their names say nothing: {listing(unknown)}. Give each an example, or a"
            " description after a tab in a --labels file."
        )
    return Classification(labels, pairs=False), names


def _sampled(unlabelled: Sequence[Example], classes: int, seed: int) -> list[Example]:
    """Copies would be each other's only neighbours."""
    distinct = list({example.text.strip(): example for example in unlabelled if example.text.strip()}.values())
    if 0 < len(distinct) < NEIGHBOURS * classes:
        log(f"The {len(distinct):,} unlabelled texts are too few to learn from: it takes {NEIGHBOURS} a class.")
        return []
    return [distinct[number] for number in np.random.default_rng(seed).permutation(len(distinct))[:MAX_UNLABELLED]]


def _embedded(vectors: WindowMeans, task: Classification, *groups: Sequence[Example]) -> Embedded:
    """Of the examples, the names and the unlabelled texts."""
    every = vectors([example.text for group in groups for example in group])
    examples, names, unlabelled = np.split(every, offsets_of(list(map(len, groups)))[1:-1])
    return Embedded(
        Labelled(examples, task.labels_of(groups[0])), Labelled(names, task.labels_of(groups[1])), unlabelled
    )


def _log_choices(fitted: FewShotFit, names: Sequence[Example], unlabelled: Sequence[Example]) -> None:
    if names:
        unused = "are not used, since the examples do not bear them out"
        log(f"The labels' names {'are learned from' if fitted.uses_names else unused}.")
    if unlabelled:
        unused = "are not used, since they did not help"
        log(f"The {len(unlabelled):,} unlabelled texts {'are learned from' if fitted.uses_unlabelled else unused}.")


def _scores(head: LinearHead, vectors: Floats) -> Scores:
    return Scores(head.logits(vectors).astype(np.float32))


def _out_of_fold(
    task: Classification, examples: Sequence[Example], data: Embedded, folds: Ints, fitted: FewShotFit, recipe: Recipe
) -> OutOfFold:
    def predict(trained: Ints, held: Ints) -> list[Prediction]:
        kept = data.examples.where(np.isin(np.arange(len(examples)), trained))
        head = fit_few_shot(len(task.outputs), kept, data.names, data.unlabelled[:0]).head
        own = [examples[number] for number in held]
        return task.decode(own, task.whole_texts(own), _scores(head, data.examples.vectors[held]))

    assert fitted.held_out is not None
    held = [example for example, fold in zip(examples, folds, strict=True) if fold != NO_FOLD]
    scored = held, task.whole_texts(held), Scores(fitted.held_out[folds != NO_FOLD].astype(np.float32))
    calibrated, method = task.calibrate(*scored), f"Cross-validated in {folds.max() + 1} folds"
    ratio = error_ratio(trained_share(examples, int(folds.max()) + 1))
    if recipe.method == "contrastive":
        method += ", on the encoder before it was tuned; --folds 5 measures that too"
        ratio *= TUNED_ERROR_RATIO
    answers = calibrated.decode(*scored)
    curve = learning_curve(task.name, examples, folds, predict)
    return OutOfFold(calibrated, held, answers, f"{method}.", curve, ratio)


def _tune(
    inputs: TrainInputs, task: Classification, names: list[Example], head: LinearHead, pooling: Pooling
) -> TrainResult:
    from finetune.baseline_models.contrastive import ContrastiveSetup
    from finetune.training import trainer  # it imports Accelerate, which a frozen encoder does without

    train = replace(inputs.train, examples=[*inputs.train.examples, *names])
    setup = partial(ContrastiveSetup, task, unit_length(head.weights.T).astype(np.float32), pooling)
    return trainer.fit(replace(inputs, train=train, dev=[], calibrated=None), setup)
