"""Training on from a model that has a head: which labels stay, and how a tagger gains types from partial labels."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from finetune.config import InferenceConfig, Recipe
from finetune.console import log
from finetune.data.labels import count_labels
from finetune.data.tag_schemes import OUTSIDE
from finetune.data.types import Corpus, Example, Prediction, Span, listing
from finetune.errors import UserError
from finetune.models.loading import load_model
from finetune.models.metadata import ModelMetadata, read_metadata
from finetune.models.pretrained import matching_places
from finetune.registry import SPAN_TASKS, TaskName
from finetune.tasks.base import Task, ordered_labels
from finetune.tasks.ner import Ner

NEW_TYPE_HANDICAP = 3.0  # in logits
FULL_RATE_EXAMPLES, MIN_LR_SCALE = 1200, 1 / 30


def earlier_head(folder: Path, task: TaskName) -> ModelMetadata | None:
    """Of a model whose head serves the task. Spans and slots have the same one."""
    earlier = read_metadata(folder)
    is_alike = earlier and (earlier.task.name == task or {earlier.task.name, task} == {*SPAN_TASKS})
    return earlier if is_alike else None


def kept_labels(folder: Path, earlier: Task[Any], corpus: Corpus, recipe: Recipe) -> list[str]:
    """Every update teaches that a label which the data lacks is wrong, however rare it was."""
    if earlier.name == "joint" and corpus.task != "joint" and not recipe.drop_labels:
        raise UserError(
            f"The model in {folder} has intents too. Give --task joint and data with intents, or --drop-labels."
        )
    taught, names = set(count_labels(corpus.examples)), ordered_labels(count_labels(corpus.examples), earlier.labels)
    span_types = earlier.types if isinstance(earlier, Ner) else ()
    taught.update(span_types if recipe.partial and not recipe.drop_labels else ())  # by the earlier run's own answers
    lacking = [name for name in names if name not in taught]
    if lacking and recipe.drop_labels is None:
        unmarked = " If the data only leaves those types unmarked, give --partial, and the model keeps them."
        raise UserError(
            f"The model in {folder} has labels that no training example has, and training would make it forget them: "
            f"{listing(lacking, max_items=20)}. Add rows of the old data that have them to --train (dev and test "
            "rows are not learned from), or give --drop-labels to remove them. --no-drop-labels keeps them and lets "
            f"them fade.{'' if set(span_types).isdisjoint(lacking) else unmarked}"
        )
    if lacking:
        fate = "are removed" if recipe.drop_labels else "are kept, but will fade"
        log(f"The earlier run's labels that the training data lacks {fate}: {listing(lacking, max_items=20)}.")
    return [name for name in names if name in taught or not recipe.drop_labels]


def lr_scale(examples: int) -> float:
    """The earlier run's answers on a few rows cannot hold all that it knows in place, so the steps are small."""
    return min(max(examples / FULL_RATE_EXAMPLES, MIN_LR_SCALE), 1.0)


@torch.no_grad()
def start_from_outside(layer: nn.Linear, tags: Sequence[str], known: Sequence[str]) -> None:
    """A new type starts as a rare kind of O, which it was so far. It then takes few words from the old types."""
    kept = matching_places(tags, known)[0].tolist()
    new, outside = [number for number in range(len(tags)) if number not in kept], tags.index(OUTSIDE)
    if layer.bias is not None:
        layer.weight[new], layer.bias[new] = layer.weight[outside].clone(), layer.bias[outside] - NEW_TYPE_HANDICAP


def with_earlier_answers(corpus: Corpus, folder: Path, recipe: Recipe) -> Corpus:
    """The training data, also marked with the span types that the run in `folder` knows and that no file marks."""
    earlier = earlier_head(folder, corpus.task)
    if not earlier or not isinstance(earlier.task, Ner):
        return corpus
    marked = {span.label.casefold() for example in corpus.examples for span in example.spans or ()}
    lacking = [name for name in earlier.task.types if name.casefold() not in marked]
    if not lacking or recipe.drop_labels:
        return corpus
    log(f"The earlier run's own answers stand in for the types that no file marks: {listing(lacking, max_items=20)}.")
    answers = load_model(folder, InferenceConfig.after(recipe)).stream(corpus.examples)
    pairs = zip(corpus.examples, answers, strict=True)
    return replace(corpus, examples=[_merged(example, answer, frozenset(lacking)) for example, answer in pairs])


def _merged(example: Example, answer: Prediction, types: frozenset[str]) -> Example:
    """The gold wins wherever the two overlap."""
    gold = example.spans or ()
    is_marked = bytearray(len(example.text))
    for start, end, _ in gold:
        is_marked[start:end] = b"\1" * (end - start)
    found = (Span(*span[:3]) for span in answer.spans or () if span.label in types)
    spans = sorted([*gold, *(span for span in found if is_marked.find(1, span.start, span.end) < 0)])
    return replace(example, spans=tuple(spans), types=None if example.types is None else example.types | types)
