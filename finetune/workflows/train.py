"""A recipe to a finished run: read, fit, score, write, push."""

import shutil
import statistics
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

from finetune.config import (
    AUTO,
    ENGLISH_ENCODER,
    SCHEDULE,
    InferenceConfig,
    Recipe,
)
from finetune.console import is_main_process, launched_processes, log
from finetune.data.attributes import normalized_hash
from finetune.data.store import StoredExamples, are_in, hashes_of
from finetune.data.types import Corpus
from finetune.errors import UserError
from finetune.metrics.decision import Decision
from finetune.metrics.report import Report
from finetune.models.base import Model, RunResult
from finetune.models.loading import Fetched, fetch_encoder, fit_model, load_model, require_supported
from finetune.models.metadata import METADATA_FILE, has_learned_labels, kind_of
from finetune.models.pipeline import Pipeline
from finetune.models.train_records import OutOfFold, RunFolders, TrainInputs, TrainResult
from finetune.publishing import hub
from finetune.publishing.model_card import write_card
from finetune.publishing.report.error_analysis import Evaluation, evaluate_model
from finetune.publishing.report.page import render_page
from finetune.registry import (
    ENCODER,
    MODELS,
    MULTILINGUAL_SENTENCE_ENCODER,
    SENTENCE_ENCODER,
    SEQUENCE_TASKS,
    TaskName,
)
from finetune.training import trackers
from finetune.workflows.card import card_data
from finetune.workflows.cross_validation import CROSS_VALIDATION, cross_validate, default_folds, evaluation_of
from finetune.workflows.decisions import (
    calibrate_certainty,
    check_decisions,
    save_decisions,
    set_threshold,
    spelled_positive,
)
from finetune.workflows.method import with_method
from finetune.workflows.predict import short_name
from finetune.workflows.runs import Run, claim_run, provenance, recorded_settings
from finetune.workflows.self_training import SelfTraining, can_self_train, self_train, texts_to_learn
from finetune.workflows.settings import check_settings, public_settings, require_outside
from finetune.workflows.splits import needs_disk, read_splits
from finetune.workflows.work_folder import work_folder

Fit = Callable[[TrainInputs], TrainResult]


class Spread(NamedTuple):
    figure: str
    mean: float
    deviation: float  # the sample's standard deviation
    values: list[float]  # by seed


class TrainedRun(NamedTuple):
    model: Model
    splits: dict[str, Corpus]  # of training data that was on disk, a sample
    scores: dict[str, Report]
    unseen: dict[str, Report]  # of the texts that were not trained on, for each split that also has others
    over_seeds: dict[str, Spread]
    folder: Path | None  # None in a launched process other than the main one
    decision: Decision | None = None  # what the threshold of `positive` buys


def train(recipe: Recipe, name: str | None = None) -> TrainedRun:
    """`name` is for the run's folder, where the recipe gives none."""
    if not needs_disk(recipe):
        return _train_as_asked(read_splits(recipe), recipe, name)
    with work_folder(recipe, name, "data") as (recipe, folder):
        return _train_as_asked(read_splits(recipe, folder=folder), recipe, name)


def _train_as_asked(splits: dict[str, Corpus], recipe: Recipe, name: str | None) -> TrainedRun:
    is_chosen, recipe = recipe.model == AUTO, _resolved(recipe, splits)
    if is_chosen and kind_of(recipe) == ENCODER and not recipe.teacher:
        _suggest_faster_models(splits["train"].task, recipe)
    return train_on(splits, recipe, name)


def checked_recipe(splits: dict[str, Corpus], recipe: Recipe) -> tuple[Recipe, Fetched | None]:
    """The recipe with its task, model and method settled, and its encoder. What could not work is refused."""
    require_supported(recipe.model, splits["train"].task)
    if recipe.seeds > 1 and (len(splits) == 1 or launched_processes()):
        raise UserError("Several seeds need dev or test data to score, and --processes in place of a launcher.")
    if recipe.push_to and is_main_process():
        hub.check_access(recipe.push_to, public=recipe.public)
    recipe = _resolved(recipe, splits)
    encoder = fetch_encoder(recipe)
    check_settings(recipe, encoder)
    check_decisions(recipe, splits, encoder.folder if encoder else None)
    require_outside(recipe, encoder)
    return recipe, encoder


def train_on(
    splits: dict[str, Corpus], recipe: Recipe, name: str | None = None, own_fit: Fit | None = None
) -> TrainedRun:
    recipe, encoder = checked_recipe(splits, recipe)
    if not is_main_process():
        model = fit_model(train_inputs(recipe, encoder, splits, None)).model
        assert model
        return TrainedRun(model, splits, {}, {}, {}, None)
    return _run(recipe, name or splits["train"].task, encoder, splits, own_fit or fit)


def is_trained(splits: dict[str, Corpus], recipe: Recipe) -> bool:
    """Whether the recipe's `out` holds the finished run of just these settings and data."""
    run, recipe = Run(Path(recipe.out or "")), _resolved(recipe, splits)
    return run.is_finished and run.identity == provenance(recipe, fetch_encoder(recipe), splits)["identity"]


def publish(trained: TrainedRun, recipe: Recipe) -> None:
    """The run is finished by now, so a failed upload leaves it whole."""
    if recipe.push_to and trained.folder:
        log(f"Pushed to {hub.push(trained.folder, recipe.push_to, public=recipe.public).url}")


def _resolved(recipe: Recipe, splits: dict[str, Corpus]) -> Recipe:
    recipe = replace(recipe, task=splits["train"].task, processes=_processes(recipe))
    recipe = replace(recipe, positive=spelled_positive(recipe, splits["train"]))
    return with_method(recipe, splits["train"])


def _run(recipe: Recipe, name: str, encoder: Fetched | None, splits: dict[str, Corpus], own_fit: Fit) -> TrainedRun:
    origin = provenance(recipe, encoder, splits)
    with claim_run(recipe.out, name, origin["identity"], recipe.overwrite) as run, ExitStack() as stack:
        run.write_recipe(recorded_settings(recipe, encoder), origin)
        others = [_other_seed(run, recipe, encoder, splits, recipe.seed + step) for step in range(1, recipe.seeds)]
        log(f"Run: {run.path}. Model: {recipe.model}.")
        inputs = as_given = train_inputs(recipe, encoder, splits, run.folders)
        examples, out_of_fold, self_training = _held_out_first(inputs, splits)
        calibrated = out_of_fold.task if out_of_fold and not inputs.dev else None
        inputs = replace(inputs, train=replace(inputs.train, examples=examples), calibrated=calibrated)
        if recipe.trackers:
            named = {"task": recipe.task, "model": (encoder and encoder.hub_path) or kind_of(recipe)}
            started = trackers.started(recipe.trackers, run.folders.logs, named | public_settings(recipe))
            inputs = trackers.TrackedInputs(**vars(inputs), track=stack.enter_context(started).track)
        result = own_fit(inputs)
        for path in (*run.folders.model.rglob("*.safetensors"), *run.folders.adapter.glob("*.safetensors")):
            shutil.copymode(run.folders.model / METADATA_FILE, path)  # that library writes for the owner alone
        result.history.update(self_training)
        result.history.update({"select_by": recipe.select_by} if recipe.select_by else {})
        # Self-training's models each choose their own schedule, and must do so again when the run is repeated.
        unset = {name: getattr(recipe, name) for name in (*SCHEDULE, "patience", "augment") if self_training}
        recipe = replace(recipe, **result.chosen)
        run.write_recipe(recorded_settings(replace(recipe, **unset), encoder), origin)
        # The scores are those of the saved files, so `evaluate` repeats them.
        failed = result.history.get("failed_fast_paths", ())
        model = load_model(run.folders.model, InferenceConfig.after(recipe, failed))
        assert isinstance(model, Pipeline)
        out_of_fold = _claimed(out_of_fold or result.out_of_fold, inputs)
        # The folds' models need not search for the penalty again.
        for_folds = replace(as_given, recipe=replace(as_given.recipe, regularisation=recipe.regularisation))
        decision = set_threshold(model, for_folds, splits["train"].examples, out_of_fold)
        on_dev = calibrate_certainty(model, inputs.dev, out_of_fold)
        save_decisions(model, run.folders.model)
        evaluations = {"dev": on_dev} if on_dev else {}
        if "test" in splits:
            evaluations["test"] = evaluate_model(model, splits["test"].examples)
        of_unseen = _of_unseen_texts(model, evaluations, splits["train"])
        if out_of_fold:
            evaluations = {CROSS_VALIDATION: evaluation_of(out_of_fold, model)} | evaluations
            result.history["learning_curve"] = [{"examples": n, "score": x} for n, x in out_of_fold.learning_curve]
        scores = {split: evaluation.report for split, evaluation in evaluations.items()}
        unseen = {split: evaluation.report for split, evaluation in of_unseen.items()}
        shown = {f"{split}, unseen texts": evaluation for split, evaluation in of_unseen.items()} | evaluations
        trained = short_name(origin["identity"]["model"])
        run.report.write_bytes(render_page(run.path.resolve().name, model.task, shown, result.history, trained))
        card = card_data(run.folders.model, recipe, encoder, splits["train"], evaluations, unseen)
        card = replace(card, unlabelled=result.history.get("unlabelled_texts", 0), decision=decision)
        write_card(card, run.folders.model)
        metrics: dict[str, Any] = {"task": recipe.task} | {split: report.to_json() for split, report in scores.items()}
        if decision:
            metrics["decision"] = decision._asdict()
        if unseen:
            metrics["unseen"] = {split: report.to_json() for split, report in unseen.items()}
        spreads = {
            split: _spread(split, report, others) for split, report in scores.items() if others and split in splits
        }
        if spreads:
            metrics["seeds"] = {split: spread._asdict() for split, spread in spreads.items()}
        splits = splits | {"train": _in_memory(splits["train"])}
        run.finish(metrics | {"training": result.history})
        if isinstance(inputs, trackers.TrackedInputs):
            _track_result(inputs.track, result, scores | {f"{split}_unseen": unseen[split] for split in unseen})
    model.run = RunResult(run.path, scores, decision)
    return TrainedRun(model, splits, scores, unseen, spreads, run.path, decision)


def _in_memory(train: Corpus) -> Corpus:
    """Data on disk goes when the run is finished, so a sample stands for it."""
    examples, unlabelled = (
        own[:: 1 + len(own) // 100] if isinstance(own, StoredExamples) else own
        for own in (train.examples, train.unlabelled)
    )
    return replace(train, examples=examples, unlabelled=unlabelled)


def _held_out_first(inputs: TrainInputs, splits: dict[str, Corpus]) -> SelfTraining:
    """What other models must show before the run's own is trained: whether to self-train, and how to calibrate."""
    recipe, train = inputs.recipe, splits["train"]
    texts = texts_to_learn(recipe, train)
    found = self_train(inputs, texts) if texts else SelfTraining(inputs.train.examples)
    if train.unlabelled and can_self_train(recipe) and not texts:
        log(f"The {len(train.unlabelled):,} unlabelled texts are not used, since there is more labelled text.")
    if found.out_of_fold and recipe.folds is None and not recipe.positive:
        return found
    count, turns = default_folds(recipe, splits, inputs.encoder)
    return found._replace(out_of_fold=cross_validate(inputs, train.examples, count, turns) if count else None)


def _claimed(out_of_fold: OutOfFold | None, inputs: TrainInputs) -> OutOfFold | None:
    """No fold is held out from what the encoder has learned already."""
    if inputs.dev or not has_learned_labels(inputs.encoder):
        return out_of_fold
    if inputs.recipe.folds is None:
        log("The earlier run may have learned these examples, so none is scored. If they are new, give --folds 5.")
        return None
    caveat = "That flatters where the earlier run was trained on the same examples."
    return out_of_fold and out_of_fold._replace(method=f"{out_of_fold.method} {caveat}")


def fit(inputs: TrainInputs) -> TrainResult:
    if inputs.recipe.processes > 1 and not launched_processes():
        from finetune.training.distributed import fit_in_processes

        return fit_in_processes(inputs)
    return fit_model(inputs)


def _of_unseen_texts(model: Model, evaluations: dict[str, Evaluation], train: Corpus) -> dict[str, Evaluation]:
    """A model may know a text that it was trained on by heart, so the others show what it has learned."""
    seen, found = hashes_of(train.examples if evaluations else (), normalized_hash), {}
    for split, evaluation in evaluations.items():
        are_seen = are_in(hashes_of([answer.example for answer in evaluation.answers], normalized_hash), seen)
        answers = list(compress(evaluation.answers, ~are_seen))
        if 0 < len(answers) < len(evaluation.answers):
            sure = list(compress(evaluation.certainties, ~are_seen))
            report = model.scored([a.example for a in answers], [a.prediction for a in answers], certainties=sure)
            found[split] = Evaluation(report, answers, sure)
    return found


def _track_result(track: trackers.Track, result: TrainResult, reports: dict[str, Report]) -> None:
    track(result.chosen, None)
    figures = {f"{split}/{name}": value for split in reports for name, value in reports[split].shown_figures.items()}
    track(figures, result.history.get("updates", 0))


def _other_seed(
    run: Run, recipe: Recipe, encoder: Fetched | None, splits: dict[str, Corpus], seed: int
) -> dict[str, Any]:
    """The metrics of a run of its own, inside this one, so that it is resumed like any other."""
    other = Run(run.seeds / str(seed))
    if not other.is_finished:
        _run(replace(recipe, seed=seed, seeds=1, out=str(other.path)), "", encoder, splits, fit)
    shutil.rmtree(other.folders.model, ignore_errors=True)
    return other.metrics


def _spread(split: str, report: Report, others: list[dict[str, Any]]) -> Spread:
    figure, first = report.headline
    values = [first, *(metrics[split][figure] for metrics in others)]
    return Spread(figure, statistics.fmean(values), statistics.stdev(values), values)


def train_inputs(
    recipe: Recipe, encoder: Fetched | None, splits: dict[str, Corpus], folders: RunFolders | None
) -> TrainInputs:
    dev = splits["dev"].examples if "dev" in splits else []
    settings = replace(recipe, train=None, dev=None, test=None, unlabelled=None)
    train = splits["train"]
    if encoder and recipe.partial:
        from finetune.training.earlier_run import with_earlier_answers  # it imports torch

        train = with_earlier_answers(train, encoder.folder, recipe)
    return TrainInputs(settings, encoder.folder if encoder else None, train, dev, folders)


def _suggest_faster_models(task: TaskName, recipe: Recipe) -> None:
    """Before the default encoder is downloaded."""
    from finetune.models.device import choose_device

    if choose_device(recipe.device).type == "cpu":
        linear = "logistic" if task in SEQUENCE_TASKS else "feature-crf"
        quicker = f", and --model {linear} is quicker still" * (task in MODELS[linear].tasks and not recipe.partial)
        small, share = (
            (SENTENCE_ENCODER, "an eighth")
            if recipe.model == ENGLISH_ENCODER
            else (MULTILINGUAL_SENTENCE_ENCODER, "a quarter")
        )
        log(
            f"No GPU is in use, and {recipe.model} is slow on a CPU. --model {small} has {share} of "
            f"its arithmetic{quicker}."
        )


def _processes(recipe: Recipe) -> int:
    launched = launched_processes()
    if launched and recipe.processes not in (1, launched):
        raise UserError(
            f"The launcher started {launched} processes, but processes is {recipe.processes}. Leave it unset."
        )
    return launched or recipe.processes
