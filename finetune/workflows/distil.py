"""A small student from a teacher's answers, and the two side by side."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from finetune.config import DataConfig, InferenceConfig, LLMConfig, Recipe, Sources
from finetune.console import log
from finetune.data.columns import CLASSES, SCALES, as_number, is_unnamed
from finetune.data.load import Reader, read_corpus, read_rows, source_name
from finetune.data.sources import is_read_once
from finetune.data.types import ReadContext, Unlabelled, listing, machine_source
from finetune.display import Tabular
from finetune.errors import UserError
from finetune.labelling.llm.model import PromptedModel
from finetune.metrics.comparison import Cost, RankedModel, Ranking, rank
from finetune.metrics.report import Report
from finetune.metrics.score import score
from finetune.models.base import Model
from finetune.models.loading import load_model
from finetune.models.teacher import answered
from finetune.registry import SEQUENCE_TASKS
from finetune.workflows.compare import timed_predictions
from finetune.workflows.runs import Run, require_run
from finetune.workflows.splits import read_splits
from finetune.workflows.train import TrainedRun, train_on


@dataclass(frozen=True)
class Distilled(Tabular):
    run: TrainedRun
    split: str | None  # that the two are compared on; None where there is too little data to hold any out
    ranking: list[RankedModel]
    agreement: Report | None  # the student's answers, scored against the teacher's
    notes: tuple[str, ...] = ()

    @property
    def model(self) -> Model:
        """The student."""
        return self.run.model

    def _records(self) -> list[Mapping[str, Any]]:
        return Ranking(self.ranking)._records()


def distil(recipe: Recipe, data: Sequence[Any], llm_config: LLMConfig) -> Distilled:
    """Each source of `data` is learned with its labels where those are the teacher's, and else as texts alone."""
    assert recipe.teacher
    if recipe.out:
        require_run(Run.at(recipe.out), recipe.overwrite)
    if recipe.train is not None:
        raise UserError(
            "distil takes the labelled and the unlabelled texts as `data`. Give them there, and no `train`."
        )
    if any(map(is_read_once, data)):
        raise UserError("--data is read more than once, so it cannot come from a pipe. Give a file, or --unlabelled.")
    name = recipe.teacher
    teacher = load_model(name, replace(InferenceConfig.after(recipe), **vars(llm_config)))
    config = replace(recipe, task=recipe.task or teacher.task)
    has_labels = [_has_labels_of(teacher, source, config) for source in data]
    labelled = [source for source, flag in zip(data, has_labels, strict=True) if flag]
    unlabelled = [source for source, flag in zip(data, has_labels, strict=True) if not flag]
    if recipe.unlabelled is not None:
        unlabelled += recipe.unlabelled if isinstance(recipe.unlabelled, Sources) else [recipe.unlabelled]
    if not labelled and not unlabelled:
        raise UserError("The student needs texts to learn from. Give --data FILE.")
    recipe = replace(config, train=_as_one(labelled), unlabelled=_as_one(unlabelled))
    run = train_on(read_splits(recipe, teacher), recipe, "student")
    return _compared(run, teacher, name, is_dev_given=recipe.dev is not None)


def _has_labels_of(teacher: Model, source: Any, config: DataConfig) -> bool:
    name, instead = source_name(source), "To use its texts alone, give it as --unlabelled."
    corpus, columns = None, teacher.columns.labels if teacher.columns else (*CLASSES, *SCALES)
    try:
        if _may_hold_labels(source, config, columns):
            corpus = read_corpus(source, config, "train", known_labels=teacher.labels, like=teacher.columns)
    except Unlabelled:
        corpus = None
    except UserError as error:
        raise UserError(f"{error} {instead}" if Path(name).exists() else str(error)) from error
    found = {label for example in corpus.examples for label in example.label_names} if corpus else set()
    foreign = sorted(found - set(teacher.labels))
    if not corpus or (foreign and len(foreign) == len(found)):
        log(f"Of {name} only the texts are used, since it has none of the teacher's labels.")
        return False
    if foreign:
        raise UserError(f"{name} has some of the teacher's labels, and also {listing(foreign)}. {instead}")
    # Any column may hold numbers, so only its name shows that they are the teacher's.
    column = corpus.columns.labels[0] if corpus.columns else ""
    is_named = config.label_column is not None or column in columns
    if not is_named and config.task in SEQUENCE_TASKS and all(as_number(x) is not None for x in teacher.labels):
        raise UserError(f"If column {column} of {name} holds the teacher's labels, give --label-column. {instead}")
    return True


def _may_hold_labels(source: Any, config: DataConfig, columns: Collection[str]) -> bool:
    """False where it has none, or those of whole texts for a tagger, or those of words for a classifier."""
    context = ReadContext(replace(config, task=None), needs_labels=False)
    rows = read_rows(source, "train", context)
    is_of_texts = config.task in SEQUENCE_TASKS
    if is_of_texts and any(name in (*columns, *CLASSES, *SCALES) and not is_unnamed(name) for name in rows[0].cells):
        return True
    try:
        task = Reader(rows, context).task(context)
    except UserError:  # the teacher's task may settle it
        return True
    return task is not None and (task in SEQUENCE_TASKS) == is_of_texts


def _as_one(sources: list[Any]) -> object:
    return Sources(sources) if len(sources) > 1 else next(iter(sources), None)


def _compared(run: TrainedRun, teacher: Model, name: str, is_dev_given: bool) -> Distilled:
    split = next((split for split in ("test", "dev") if split in run.splits), None)
    if not split or not run.folder:
        return Distilled(run, None, [], None)
    examples, answers, costs = run.splits[split].examples, {}, dict[str, Cost]()
    answers["teacher"], costs["teacher"] = timed_predictions(teacher, name, examples)
    answers["student"], costs["student"] = timed_predictions(run.model, run.folder, examples)
    if isinstance(teacher, PromptedModel):  # its answers may have come from the cache
        costs["teacher"] = Cost()
    reports = {role: teacher.scored(examples, own, ()) for role, own in answers.items()}
    taught = [answered(*pair, teacher.task) for pair in zip(examples, answers["teacher"], strict=True)]
    own = [answer for example, answer in zip(taught, answers["student"], strict=True) if example.is_labelled]
    agreement = score(teacher.task, [example for example in taught if example.is_labelled], own) if own else None
    notes = []
    if split == "dev" and not is_dev_given and not all(map(machine_source, examples)):
        notes.append("If the teacher was trained on these examples, its score flatters it. Give --test FILE.")
    return Distilled(run, split, rank(reports, costs), agreement, tuple(notes))
