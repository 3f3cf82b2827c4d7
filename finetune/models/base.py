"""What every model promises."""

import re
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain, groupby, tee
from pathlib import Path
from typing import Any, NamedTuple, Self, SupportsIndex, Unpack

from finetune.config import DataConfig
from finetune.console import log, reporting_to
from finetune.data.columns import as_number
from finetune.data.labels import count_labels, normalize_label
from finetune.data.large import store_corpus
from finetune.data.load import read_corpus, stream_examples
from finetune.data.sources import is_large
from finetune.data.types import Columns, Corpus, Example, Prediction
from finetune.data.words import Bounds
from finetune.errors import UserError
from finetune.keywords import DataKeywords
from finetune.metrics.decision import Decision
from finetune.metrics.hf_evaluate import check_metrics
from finetune.metrics.report import Report
from finetune.metrics.score import Scoresheet
from finetune.metrics.slices import Slicing, slicing_by
from finetune.models.predictions import Predictions
from finetune.models.saved import SavedModel, unpickle
from finetune.registry import TaskName
from finetune.tasks.sequence_classification import NO_YES
from finetune.tokenization.packing import Floats

_NO, _YES = {"0", "false", "no", "label_0"}, {"1", "true", "yes", "label_1"}
MAX_ITEMS = 4096
MAX_CHARACTERS = 1_000_000


class Marginals(NamedTuple):
    """What a tagger believes of each word of one text."""

    words: Sequence[Bounds]
    tags: Sequence[str]
    probabilities: Floats  # (words, tags)
    chosen: Floats  # (words,) the probability of the tag that the answer gives
    inner: Sequence[Floats] = ()  # more `probabilities`, for each layer of nested spans


class Judged(NamedTuple):
    """An answer, with all that the model can say of it."""

    prediction: Prediction
    marginals: Marginals | None = None  # of a tagger
    certainty: float = 1.0


def is_answered(prediction: Prediction) -> bool:
    answers = prediction.label, prediction.labels, prediction.value, prediction.spans, prediction.tags
    return any(answer is not None for answer in answers)


def certainty(prediction: Prediction, marginals: Marginals | None, thresholds: Mapping[str, float]) -> float:
    """That of the weakest part of the answer. No answer gives 0, and an answer without scores 1."""
    if not is_answered(prediction):
        return 0.0
    if marginals is not None:
        return float(marginals.chosen.min(initial=1 if prediction.score is None else prediction.score))
    if prediction.labels is not None:
        probabilities = (prediction.probabilities or {}).items()
        return min((_clearance(p, thresholds.get(label, 0.5)) for label, p in probabilities), default=1.0)
    scores = [prediction.score, *(span.score for span in prediction.spans or ())]
    return min((score for score in scores if score is not None), default=1.0)


def _clearance(probability: float, threshold: float) -> float:
    """A half at the threshold and 1 at either end: with a threshold of a half, the probability of the side taken."""
    room = 1 - threshold if probability >= threshold else threshold
    return 0.5 + 0.5 * abs(probability - threshold) / room if room else 0.5


def read_for_probability(corpus: Corpus, config: DataConfig, output: str) -> list[Example]:
    """Two classes, as 0 and 1; or else numbers on a scale."""
    examples, names = corpus.examples, {normalize_label(example.label or "") for example in corpus.examples}
    own = {normalize_label(output)} - _NO  # an output called toxic is the probability of toxic
    if names <= _NO | _YES or (names & own and len(names) <= 2):
        yes = names & own or _YES
        examples = [replace(example, label=NO_YES[normalize_label(example.label or "") in yes]) for example in examples]
    elif not config.task and None not in map(as_number, names):
        return [replace(example, label=None, value=as_number(example.label)) for example in examples]
    elif corpus.task != "regression":
        raise UserError(
            f"The model gives one probability, which the labels of {examples[0].file} do not fit. "
            "Give 1 and 0, yes and no, or true and false; or numbers, with --task regression."
        )
    for note in corpus.notes:
        log(note)
    return list(examples)


class RunResult(NamedTuple):
    folder: Path
    scores: Mapping[str, Report]  # by split
    decision: Decision | None  # what the threshold of `positive` buys


class Model(ABC):
    run: RunResult | None = None  # where this process has just trained it
    columns: Columns | None = None  # that it was trained on; a file that has them is read from them
    source: str | None = None  # the label_source of its answers, where that is not model:NAME
    saved: SavedModel | None = None  # the files that it was loaded from
    probability_of: str | None = None  # the name of its one output, where its value is a probability

    @property
    @abstractmethod
    def task(self) -> TaskName: ...

    @property
    @abstractmethod
    def labels(self) -> tuple[str, ...]:
        """The classes, span types or tags that the model can answer with."""

    @property
    def types(self) -> tuple[str, ...]:
        """The labels of its spans, which leave out a joint model's intents."""
        return self.labels

    @property
    def thresholds(self) -> Mapping[str, float]:
        """Of several labels, those that are chosen at another probability than a half."""
        return {}

    @property
    def positive(self) -> str | None:
        """The label that it was trained to catch, if any."""
        return None

    def __repr__(self) -> str:
        return f"<finetune model for {self.task}, {len(self.labels)} labels>"

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """A pickle holds the model's files, and not its objects, which belong to one process and device."""
        if self.saved is None:
            return super().__reduce_ex__(protocol)
        return unpickle, (self.saved if self.saved.by_reference else self.saved.with_files(), self.source)

    def by_reference(self) -> Self:
        """The same model, whose pickle only names its folder. That suits workers that share this disk."""
        return self.with_attributes(saved=self.saved and replace(self.saved, by_reference=True))

    def with_attributes(self, **changes: object) -> Self:
        """A shallow copy."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self) | changes)
        return copy

    @abstractmethod
    def stream(self, examples: Iterable[Example]) -> Iterator[Prediction]:
        """One prediction for each example, in order, in bounded memory."""

    def with_certainty(self, examples: Iterable[Example]) -> Iterator[tuple[Prediction, float]]:
        """`stream`, with how sure the model is of each item, from 0 to 1.

        That is the probability of the class, or of the tag of the least sure word; for several labels, how far the
        nearest one is from its threshold. Training scales the last two to the probability that all the answer is right.
        """
        if self.task == "regression":
            raise UserError("A regression model cannot say how sure it is. Use a model of classes, tags or spans.")
        return ((answer, self.certainty_of(answer, words)) for answer, words in self.with_marginals(examples))

    def certainty_of(self, prediction: Prediction, marginals: Marginals | None) -> float:
        return certainty(prediction, marginals, self.thresholds)

    def judged(self, examples: Iterable[Example]) -> Iterator[Judged]:
        """`with_marginals` and `with_certainty` in one pass, for any task."""
        if self.task == "regression":
            return map(Judged, self.stream(examples))
        return (Judged(answer, None, sure) for answer, sure in self.with_certainty(examples))

    def with_marginals(self, examples: Iterable[Example]) -> Iterator[tuple[Prediction, Marginals | None]]:
        """`stream`, with each word's marginals where the model is a tagger that has them."""
        return ((prediction, None) for prediction in self.stream(examples))

    def predict(self, data: Any, **config: Unpack[DataKeywords]) -> Predictions:
        """Label a list of texts, pairs, word lists or dicts, a DataFrame, a Dataset or a `Path`. A str is one text."""
        if isinstance(data, str) and re.fullmatch(r"\S{1,200}\.(csv|tsv|xlsx|jsonl?|parquet|conllu?|txt)", data):
            log(f"{data} is labelled as a text. For the file of that name, give a pathlib.Path.")
        with reporting_to(config.pop("progress", True)):
            examples = self.inputs([data] if isinstance(data, str) else data, **config)
            return Predictions(map(self.typed, self.stream(examples))).indexed_like(data)

    def typed(self, prediction: Prediction) -> Prediction:
        """The answer for a caller: its labels are numbers or booleans where those of the training data were."""
        if not self.columns or not self.columns.label_type:
            return prediction
        typed, probabilities = self.columns.typed, prediction.probabilities
        probabilities = probabilities and {typed(label): value for label, value in probabilities.items()}
        return replace(
            prediction, label=typed(prediction.label), labels=typed(prediction.labels), probabilities=probabilities
        )

    def inputs(self, data: Any, **config: Any) -> Iterator[Example]:
        settings = self.data_config(**config)
        return stream_examples(data, settings, like=self.columns and self.columns.unless_named(settings))

    def evaluate(
        self,
        data: Any,
        *,
        metrics: Sequence[str] = (),
        by: str | None = None,
        below: float | None = None,
        **config: Unpack[DataKeywords],
    ) -> Report:
        """Score the model on labelled data; of a folder or a hub data set, on the test part.

        `by` names a column whose values are also scored apart. With `below`, less certain items are not scored.
        """
        check_metrics(metrics)
        self.check_below(below)
        with reporting_to(config.pop("progress", True)), ExitStack() as stack:
            corpus = self.test_corpus(data, config, scratch=stack)
            slicing = None if by is None else slicing_by(by, corpus.examples, corpus.columns)
            return self.report(corpus.examples, metrics, slicing=slicing, below=below)

    def check_below(self, below: float | None) -> None:
        if below is not None and not 0 <= below <= 1:
            raise UserError(f"--below is a certainty from 0 to 1, not {below:g}.")
        if below is not None and self.task == "regression":
            raise UserError("A regression model cannot say how sure it is, so it has no use for --below. Leave it out.")

    def labelled(self, data: Any, **config: Any) -> list[Example]:
        """The examples that `evaluate` scores."""
        return list(self.test_corpus(data, config).examples)

    def test_corpus(self, data: Any, config: Mapping[str, Any], scratch: ExitStack | None = None) -> Corpus:
        """With `scratch`, a large source stays on disk, until that is closed."""
        if self.probability_of and config.get("task") != self.task:
            settings = DataConfig.parse(config)
            corpus = read_corpus(data, settings, "test")
            return replace(corpus, examples=read_for_probability(corpus, settings, self.probability_of))
        settings = self.data_config(**config)
        like = self.columns and self.columns.unless_named(settings)
        if scratch and is_large(data, settings, "test"):
            folder = Path(scratch.enter_context(tempfile.TemporaryDirectory(prefix="finetune-")), "test")
            corpus = store_corpus(folder, data, settings, "test", known_labels=self.labels, like=like)
        else:
            corpus = read_corpus(data, settings, "test", known_labels=self.labels, like=like)
        for note in (*(corpus.schemas if isinstance(data, str | Path) else ()), *corpus.notes):
            log(note)
        require_shared_labels(corpus.examples, self.labels, "the model's")
        return corpus

    def report(
        self,
        examples: Sequence[Example],
        metrics: Sequence[str] = (),
        *,
        headline: str | None = None,
        slicing: Slicing | None = None,
        below: float | None = None,
    ) -> Report:
        """Predict and score, a batch at a time."""
        sheet = self._scoresheet(examples, metrics, headline, slicing, below)
        inputs, copies = tee(examples)
        answers = zip(copies, self.judged(inputs), strict=True)
        for batch in batches(((e, own.prediction, own.certainty) for e, own in answers), lambda row: row[0].characters):
            gold, predictions, certainties = zip(*batch, strict=True)
            sheet.add(gold, predictions, None if self.task == "regression" else certainties)
        return sheet.report()

    def scored(
        self,
        examples: Sequence[Example],
        predictions: Sequence[Prediction],
        metrics: Sequence[str] = (),
        *,
        certainties: Sequence[float] | None = None,
        headline: str | None = None,
        slicing: Slicing | None = None,
        below: float | None = None,
    ) -> Report:
        """`report`, for answers that are at hand. Without their certainties it has no coverage."""
        sheet = self._scoresheet(examples, metrics, headline, slicing, below)
        sheet.add(examples, predictions, None if self.task == "regression" else certainties)
        return sheet.report()

    def _scoresheet(
        self,
        examples: Sequence[Example],
        metrics: Sequence[str],
        headline: str | None,
        slicing: Slicing | None,
        below: float | None,
    ) -> Scoresheet:
        task = self.scored_as(examples)
        labels = self.labels if task == self.task else NO_YES
        return Scoresheet(task, labels, metrics, True, headline, self.positive, slicing, below)

    def scored_as(self, examples: Sequence[Example]) -> TaskName:
        """Against two classes, a probability is scored as a classifier."""
        return "classification" if self.probability_of and examples and examples[0].label else self.task

    def data_config(self, **settings: Any) -> DataConfig:
        """The settings for reading this model's input."""
        config = DataConfig.parse({"task": self.task, **settings})
        if config.task != self.task:
            raise UserError(f"The model's task is {self.task}, not {config.task}. Leave the task out.")
        return config


def require_shared_labels(examples: Sequence[Example], known: Collection[str], whose: str) -> None:
    """A score of 0 that comes of other names for the labels would say nothing of the model."""
    found = count_labels(examples).keys()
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


def batches[T](
    items: Iterable[T], characters: Callable[[T], int], texts: Callable[[T], int] = lambda _: 1
) -> Iterator[list[T]]:
    batch, size, count = [], 0, 0
    for item in items:
        batch.append(item)
        size, count = size + characters(item), count + texts(item)
        if count >= MAX_ITEMS or size >= MAX_CHARACTERS:
            yield batch
            batch, size, count = [], 0, 0
    if batch:
        yield batch


def example_batches(examples: Iterable[Example]) -> Iterator[list[Example]]:
    """A document that fits a batch stays whole, so that no answer depends on what else is in the file."""
    for batch in batches(_documents(examples), lambda own: sum(example.characters for example in own), len):
        yield list(chain.from_iterable(batch))


def _documents(examples: Iterable[Example]) -> Iterator[list[Example]]:
    for key, own in groupby(examples, key=lambda example: example.document_key):
        parts = batches(own, lambda example: example.characters)
        yield from parts if key else ([example] for part in parts for example in part)
