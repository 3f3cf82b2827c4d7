"""All that differs between training a pretrained encoder and a small network, before the loop and after it."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from finetune.baselines.vocabulary import Vocabulary
from finetune.config import Recipe
from finetune.data.words import words_at, words_of
from finetune.encoding.subwords import Subwords
from finetune.models.device import Hardware
from finetune.models.encoder import Network
from finetune.models.job import Job
from finetune.models.metadata import Facts
from finetune.models.neural.base_network import BaseNetwork
from finetune.models.neural.heads import last_layer
from finetune.models.neural.small.defaults import DEFAULTS
from finetune.models.neural.small.network import SmallNetwork
from finetune.models.neural.small.storage import save_small_model, small_for_prediction
from finetune.models.neural.storage import for_prediction, save_encoder_model
from finetune.models.neural.training.plan import EncoderSize
from finetune.models.neural.training.seen_rows import only_seen_rows
from finetune.models.neural.training.start import has_crf, starting_point
from finetune.models.neural.training.trainable import (
    Treatment,
    frozen_in_bf16,
    small_treatments,
    treatments,
)
from finetune.models.pretrained import load_tokenizer, subwords_of
from finetune.models.windowed import WindowedModel
from finetune.tasks.base import Task
from finetune.tasks.catalogue import TASKS
from finetune.tasks.token_classification import Tagging
from finetune.tokenization.alignment import Sizes
from finetune.tokenization.packing import Lessons
from finetune.tokenization.tokenizer import warn_of_unknown_text


class Trainee(ABC):
    network: BaseNetwork[Any]
    head: nn.Linear  # the network's last layer
    size: EncoderSize
    task: Task[Any]
    subwords: Subwords
    sizes: Sizes
    lessons: Lessons
    recipe: Recipe  # with the defaults that are this network's own

    def _lessons(self, job: Job) -> Lessons:
        examples = job.train.examples
        return self.task.lessons(examples, self.task.windows(examples, self.subwords, self.sizes), job.recipe)

    def training(self) -> AbstractContextManager[None]:
        """Within it, the network is in its form for training."""
        return nullcontext()

    @abstractmethod
    def treatments(self, rate: float) -> dict[Treatment, list[nn.Parameter]]: ...

    @abstractmethod
    def for_prediction(self, task: Task[Any], sizes: Sizes) -> WindowedModel: ...

    @abstractmethod
    def save(self, folder: Path, facts: Facts) -> None: ...


class Pretrained(Trainee):
    network: Network

    def __init__(self, job: Job, hardware: Hardware) -> None:
        assert job.encoder
        dropout = TASKS[job.train.task].usual_dropout if job.recipe.dropout is None else job.recipe.dropout
        self.recipe = dataclasses.replace(job.recipe, dropout=dropout)
        self.network, self.task, self.sizes = starting_point(job.encoder, job.train, self.recipe, hardware)
        transformer = self.network.transformer
        self.head = last_layer(transformer)
        self.size = EncoderSize(transformer.config.hidden_size, transformer.config.num_hidden_layers)
        self._tokenizer = load_tokenizer(job.encoder, transformer)
        self.subwords = subwords_of(self._tokenizer)
        self.lessons = self._lessons(job)
        warn_of_unknown_text(job.train.examples, self.subwords)

    @contextmanager
    def training(self) -> Iterator[None]:
        with only_seen_rows(self.network, self.lessons.windows.ids.values), frozen_in_bf16(self.network):
            yield

    def treatments(self, rate: float) -> dict[Treatment, list[nn.Parameter]]:
        return treatments(self.network, rate, self.recipe.weight_decay, self.recipe.lowest_rate)

    def for_prediction(self, task: Task[Any], sizes: Sizes) -> WindowedModel:
        return for_prediction(self.network, task, self._tokenizer, sizes)

    def save(self, folder: Path, facts: Facts) -> None:
        save_encoder_model(folder, self.network, self._tokenizer, facts)


class Small(Trainee):
    network: SmallNetwork
    subwords: Vocabulary

    def __init__(self, job: Job, hardware: Hardware) -> None:
        recipe, examples = job.recipe, job.train.examples
        self.task = task = TASKS[job.train.task].learning(examples, (), recipe)
        crf, defaults = has_crf(task, recipe), DEFAULTS[recipe.model, task.by_token]
        design = defaults.design if recipe.dropout is None else defaults.design._replace(dropout=recipe.dropout)
        self.subwords = Vocabulary.learned(design.features, _words(task, job))
        window = recipe.max_length or task.usual_window
        self.sizes, self.size = Sizes(window, window), EncoderSize(design.size, 1)
        self.lessons = self._lessons(job)
        self.recipe = defaults.filling(recipe, len(self.lessons.tokens))

        torch.default_generator.manual_seed(recipe.seed)
        self.network = SmallNetwork(recipe.model, design, len(self.subwords.ids), task, crf, hardware)
        self.network.label_smoothing, self.head = recipe.label_smoothing, self.network.head
        counts = np.bincount(self.lessons.windows.ids.values.ravel(), minlength=len(self.subwords.ids))
        self.network.counts = torch.tensor(counts, dtype=torch.float32)

    def treatments(self, rate: float) -> dict[Treatment, list[nn.Parameter]]:
        return small_treatments(self.network, rate, self.recipe.weight_decay)

    def for_prediction(self, task: Task[Any], sizes: Sizes) -> WindowedModel:
        self.network.hardware.precision = "fp32"
        return small_for_prediction(self.network, task, self.subwords, sizes)

    def save(self, folder: Path, facts: Facts) -> None:
        # Prediction is quick in any case, and in fp32 it does not depend on the machine or the batch.
        save_small_model(folder, self.network, self.subwords, facts._replace(precision="fp32"))


def _words(task: Task[Any], job: Job) -> list[list[str]]:
    """Of each training text, as the task will split it."""
    if isinstance(task, Tagging):
        return [words_at(example.text, task.words(example)) for example in job.train.examples]
    sides = (side for example in job.train.examples for side in (example.text, example.pair) if side)
    return list(map(words_of, sides))
