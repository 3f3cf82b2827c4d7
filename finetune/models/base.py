"""What every model promises, and the pipeline from examples through a back end's scores to answers."""

import re
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import chain, groupby, pairwise, tee
from pathlib import Path
from typing import Any, NamedTuple, Self, SupportsIndex, Unpack

import numpy as np

from finetune.config import DataConfig, Precision, Recipe
from finetune.console import log, reporting_to
from finetune.crf.forward_backward import ForwardBackward
from finetune.crf.viterbi import Transitions
from finetune.data.columns import as_number
from finetune.data.labels import count_labels, normalize_label
from finetune.data.large import store_corpus
from finetune.data.load import read_corpus, stream_examples
from finetune.data.sources import is_large
from finetune.data.tag_schemes import OUTSIDE
from finetune.data.types import Columns, Corpus, Example, Prediction, Span
from finetune.data.words import Bounds, word_range
from finetune.errors import UserError
from finetune.keywords import DataKeywords
from finetune.metrics.hf_evaluate import check_metrics
from finetune.metrics.report import Report
from finetune.metrics.score import Scoresheet
from finetune.metrics.slices import Slicing, slicing_by
from finetune.models.certainty import scaled
from finetune.models.metadata import ModelMetadata, kind_of
from finetune.models.predictions import Predictions
from finetune.models.saved import SavedModel, unpickle
from finetune.registry import TaskName
from finetune.tasks.base import Scores, Task
from finetune.tasks.ner import Ner
from finetune.tasks.sequence_classification import NO_YES, Multilabel
from finetune.tokenization.alignment import WindowConfig
from finetune.tokenization.packing import Floats, Integers, Windows, offsets_of
from finetune.tokenization.tokenizer import SubwordTokenizer

_NO, _YES = {"0", "false", "no", "label_0"}, {"1", "true", "yes", "label_1"}
MAX_ITEMS = 4096
MAX_CHARACTERS = 1_000_000

# Starts the work and returns a way to wait for it, so that a GPU can run while the host tokenizes and decodes.
Backend = Callable[[Windows], Callable[[], Scores]]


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


def decided(
    task: Task[Any], example: Example, default: Prediction, marginals: Marginals | None
) -> tuple[Prediction, Marginals | None]:
    """With the threshold of the task's positive label applied. The words of a span that it drops are outside."""
    answer = task.decided(example, default)
    if marginals is None or answer.spans == default.spans or OUTSIDE not in marginals.tags:
        return answer, marginals
    chosen, kept = marginals.chosen.copy(), answer.spans or ()
    for span in set(default.spans or ()).difference(kept):
        if not any(outer.start <= span.start and span.end <= outer.end for outer in kept):
            first, end = word_range(Span(*span[:3]), marginals.words)
            chosen[first:end] = marginals.probabilities[first:end, marginals.tags.index(OUTSIDE)]
    return answer, marginals._replace(chosen=chosen)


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


class Model(ABC):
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
            return Predictions(map(self.typed, self.stream(examples)))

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


class ScoredBatch(NamedTuple):
    examples: Sequence[Example]
    windows: Any  # the task's own kind
    scores: Scores

    def default_answers(self, task: Task[Any]) -> list[tuple[Prediction, Marginals | None]]:
        """With each word's marginals, where the task is a tagger's."""
        examples, windows, scores = self
        if not task.per_token:
            return [(answer, None) for answer in task.default_answers(*self)]
        marginals: list[Marginals] = []
        inner = task.inner_probabilities(windows, scores) if isinstance(task, Ner) else []

        def decode(emissions: Floats, lengths: Integers, chain: Transitions) -> tuple[Integers, ForwardBackward]:
            """The task's one decoding, with its marginals kept."""
            path, posterior = scores.decode(emissions, lengths, chain)
            chosen = posterior.marginals[np.arange(len(path)), path]
            for words, (first, end) in zip(windows.words, pairwise(offsets_of(lengths).tolist()), strict=True):
                own, *layers = (layer[first:end] for layer in (posterior.marginals, *inner))
                marginals.append(Marginals(words, task.outputs, own, chosen[first:end], layers))
            return path, posterior

        answers = task.default_answers(examples, windows, scores._replace(decode=decode))
        return list(zip(answers, marginals, strict=True))


@dataclass(repr=False, eq=False)
class Pipeline(Model):
    task_spec: Task[Any]

    @abstractmethod
    def scored_batches(self, batches: Iterable[Sequence[Example]]) -> Iterator[ScoredBatch]: ...

    @property
    def task(self) -> TaskName:
        return self.task_spec.name

    @property
    def labels(self) -> tuple[str, ...]:
        return self.task_spec.labels

    @property
    def types(self) -> tuple[str, ...]:
        return self.task_spec.types if isinstance(self.task_spec, Ner) else self.labels

    @property
    def thresholds(self) -> Mapping[str, float]:
        task = self.task_spec
        if not isinstance(task, Multilabel):
            return {}
        thresholds = dict(zip(self.labels, task.thresholds, strict=True)) if task.thresholds else {}
        if task.positive is not None and task.positive_threshold is not None:
            thresholds[task.positive] = task.positive_threshold
        return thresholds

    @property
    def positive(self) -> str | None:
        return self.task_spec.positive

    def certainty_of(self, prediction: Prediction, marginals: Marginals | None) -> float:
        return scaled(super().certainty_of(prediction, marginals), self.task_spec.certainty_scale)

    def judged(self, examples: Iterable[Example]) -> Iterator[Judged]:
        return (Judged(*pair, self.certainty_of(*pair)) for pair in self.with_marginals(examples))

    def calibrate(self, dev: Sequence[Example]) -> None:
        for scored in self.scored_batches([dev] if dev else []):
            self.task_spec = self.task_spec.calibrate(*scored)

    def stream(self, examples: Iterable[Example]) -> Iterator[Prediction]:
        for scored in self.scored_batches(example_batches(examples)):
            yield from self.task_spec.decode(*scored)

    def with_marginals(self, examples: Iterable[Example]) -> Iterator[tuple[Prediction, Marginals | None]]:
        if not self.task_spec.per_token:
            return super().with_marginals(examples)
        return (
            decided(self.task_spec, example, *answer)
            for scored in self.scored_batches(example_batches(examples))
            for example, answer in zip(scored.examples, scored.default_answers(self.task_spec), strict=True)
        )

    def learned_chain(self) -> Transitions | None:
        """A tagger's transitions, with its scheme's constraints. None where it learned none."""
        if not self.task_spec.per_token:
            return None
        [(_, _, scores)] = self.scored_batches([[Example("word")]])
        chain = scores.chain
        return chain if chain and chain.transitions[np.isfinite(chain.transitions)].any() else None


@dataclass(repr=False, eq=False)
class WindowedPipeline(Pipeline):
    subwords: SubwordTokenizer
    window_config: WindowConfig
    backend: Backend

    def scored_batches(self, batches: Iterable[Sequence[Example]]) -> Iterator[ScoredBatch]:
        pending = None
        for batch in batches:
            windows = self.task_spec.windows(batch, self.subwords, self.window_config)
            finished = pending and ScoredBatch(pending[0], pending[1], pending[2]())
            pending = batch, windows, self.backend(windows)
            if finished:
                yield finished
        if pending:
            yield ScoredBatch(pending[0], pending[1], pending[2]())


class RunFolders(NamedTuple):
    model: Path
    checkpoint: Path
    logs: Path
    adapter: Path


@dataclass(frozen=True)
class TrainInputs:
    recipe: Recipe  # without its data, which has been read
    encoder: Path | None  # None for a model that starts from nothing
    train: Corpus
    dev: Sequence[Example]
    folders: RunFolders | None  # only the main process writes
    calibrated: Task[Any] | None = field(default=None, kw_only=True)  # on out-of-fold answers, for want of dev data

    def metadata(
        self, task: Task[Any], window_config: WindowConfig | None = None, *, crf: bool = False
    ) -> ModelMetadata:
        """What is saved with the model that these inputs have trained."""
        precision: Precision = "fp32" if self.recipe.precision == "fp32" else "auto"
        return ModelMetadata(task, window_config, crf, precision, self.train.columns, kind_of(self.recipe))


class OutOfFold(NamedTuple):
    """Each example's answer from a model that was not trained on it."""

    task: Task[Any]  # calibrated on them
    examples: Sequence[Example]
    predictions: Sequence[Prediction]
    method: str  # how they were made, in a sentence
    learning_curve: Sequence[tuple[int, float]] = ()  # the number of training examples, and the headline score
    error_ratio: float = 1.0  # the saved model may make as few as this share of their errors
    marginals: Sequence[Marginals | None] = ()  # where the folds' models are taggers

    def judged_by(self, model: Pipeline) -> list[Judged]:
        """With the threshold and the certainty of the saved model."""
        rows = zip(self.examples, self.predictions, self.marginals or [None] * len(self.examples), strict=True)
        answers = (decided(model.task_spec, *row) for row in rows)
        return [Judged(*answer, model.certainty_of(*answer)) for answer in answers]


class TrainResult(NamedTuple):
    chosen: dict[str, Any]  # the values of the settings that a recipe may leave unset
    history: dict[str, Any]  # for metrics.json
    model: Model | None  # only in a process that has no folder to load it from
    out_of_fold: OutOfFold | None = None  # from a model that makes them as it is fitted
