"""What every model promises."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from finetune.console import say
from finetune.data.load import read, stream
from finetune.data.types import Columns, Example, Prediction
from finetune.errors import UserError
from finetune.metrics.hf_evaluate import check_metrics
from finetune.metrics.report import Report
from finetune.models.certainty import Marginals, certainty
from finetune.models.probability import read_for_probability
from finetune.reading import Reading, TaskName
from finetune.scoring.scorers import score
from finetune.tasks.sequence_classification import NO_YES


class Model(ABC):
    columns: Columns | None = None  # that it was trained on; a file that has them is read from them
    source: str | None = None  # the label_source of its answers, where that is not model:NAME
    probability_of: str | None = None  # the name of its one output, where its value is a probability

    @property
    @abstractmethod
    def task(self) -> TaskName: ...

    @property
    @abstractmethod
    def labels(self) -> tuple[str, ...]:
        """The classes, span types or tags that the model can answer with."""

    @property
    def thresholds(self) -> Mapping[str, float]:
        """Of several labels, those that are chosen at another probability than a half."""
        return {}

    def __repr__(self) -> str:
        return f"<finetune model for {self.task}, {len(self.labels)} labels>"

    @abstractmethod
    def stream(self, examples: Iterable[Example]) -> Iterator[Prediction]:
        """One prediction for each example, in order, in bounded memory."""

    def with_certainty(self, examples: Iterable[Example]) -> Iterator[tuple[Prediction, float]]:
        """`stream`, with how sure the model is of each item, from 0 to 1.

        That is the probability of the class, or of the tag of the least sure word; for several labels, how far the
        nearest one is from its threshold.
        """
        if self.task == "regression":
            raise UserError("A regression model cannot say how sure it is. Use a model of classes, tags or spans.")
        thresholds = self.thresholds
        return ((answer, certainty(answer, words, thresholds)) for answer, words in self.with_marginals(examples))

    def with_marginals(self, examples: Iterable[Example]) -> Iterator[tuple[Prediction, Marginals | None]]:
        """`stream`, with each word's marginals where the model is a tagger that has them."""
        return ((prediction, None) for prediction in self.stream(examples))

    def predict(self, data: Any, **reading: Any) -> list[Prediction]:
        """Label a list of texts, pairs, word lists or dicts, a DataFrame, a Dataset or a `Path`. A str is one text."""
        if isinstance(data, str) and re.fullmatch(r"\S{1,200}\.(csv|tsv|xlsx|jsonl?|parquet|conllu?|txt)", data):
            say(f"{data} is labelled as a text. For the file of that name, give a pathlib.Path.")
        return list(self.stream(self.inputs([data] if isinstance(data, str) else data, **reading)))

    def inputs(self, data: Any, **reading: Any) -> Iterator[Example]:
        settings = self.reading(**reading)
        return stream(data, settings, like=None if settings.names_a_column else self.columns)

    def evaluate(self, data: Any, *, metrics: Sequence[str] = (), **reading: Any) -> Report:
        """Score the model on labelled data; of a folder or a hub data set, on the test part."""
        check_metrics(metrics)
        return self.report(self.labelled(data, **reading), metrics)

    def labelled(self, data: Any, **reading: Any) -> list[Example]:
        """The examples that `evaluate` scores."""
        if self.probability_of and reading.get("task") != self.task:
            return read_for_probability(data, Reading.parse(reading), self.probability_of)
        settings = self.reading(**reading)
        like = None if settings.names_a_column else self.columns
        corpus = read(data, settings, "test", known_labels=self.labels, like=like)
        for note in corpus.notes:
            say(note)
        require_shared_labels(corpus.examples, self.labels, "the model's")
        return corpus.examples

    def report(self, examples: Sequence[Example], metrics: Sequence[str] = ()) -> Report:
        return self.scored(examples, list(self.stream(examples)), metrics)

    def scored(self, examples: Sequence[Example], predictions: Sequence[Prediction], metrics: Sequence[str]) -> Report:
        task = self.scored_as(examples)
        labels = self.labels if task == self.task else NO_YES
        return score(task, examples, predictions, known_labels=labels, metrics=metrics, interval=True)

    def scored_as(self, examples: Sequence[Example]) -> TaskName:
        """Against two classes, a probability is scored as a classifier."""
        return "classification" if self.probability_of and examples and examples[0].label else self.task

    def reading(self, **settings: Any) -> Reading:
        """The settings for reading this model's input."""
        reading = Reading.parse({"task": self.task, **settings})
        if reading.task != self.task:
            raise UserError(f"The model's task is {self.task}, not {reading.task}. Leave the task out.")
        return reading


def require_shared_labels(examples: Sequence[Example], known: Collection[str], whose: str) -> None:
    """A score of 0 that comes of other names for the labels would say nothing of the model."""
    found = {name for example in examples for name in example.label_names}
    if found and known and found.isdisjoint(known):
        are_numbers = all(map(str.isdecimal, found))
        naming = " Numbers can be named, from 0 upward, with --labels NAME,NAME." if are_numbers else ""
        raise UserError(
            f"No label in {examples[0].file} ({_some(found)}) is one of {whose} ({_some(known)}). "
            f"Labels are matched by name: rename them in the data, or name another --label-column.{naming}"
        )


def _some(names: Iterable[str]) -> str:
    ordered = sorted(names)
    return ", ".join(ordered[:8]) + (", ..." if len(ordered) > 8 else "")
