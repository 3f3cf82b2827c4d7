"""A recipe to a finished run: read, fit, score, write, push."""

import dataclasses
import shutil
import statistics
from pathlib import Path
from typing import Any, NamedTuple

from finetune.config import AUTO, ENGLISH_ENCODER, PARTS, Recipe
from finetune.console import is_main_process, launched_processes, say
from finetune.data.types import Corpus
from finetune.errors import UserError
from finetune.metrics.report import Report
from finetune.models.base import Model
from finetune.models.default_encoder import default_encoder
from finetune.models.fetch import Fetched, fetch_encoder
from finetune.models.job import Folders, Job, Outcome
from finetune.models.loading import load_model
from finetune.models.metadata import FACTS_FILE
from finetune.models.relevance import check_settings
from finetune.publishing import hub
from finetune.publishing.model_card import write_card
from finetune.publishing.report.answers import evaluation_of
from finetune.publishing.report.page import render_page
from finetune.reading import TaskName
from finetune.registry import KINDS, SENTENCE_ENCODER, TEXTS, function, kind_of, require_fitting
from finetune.running import Running
from finetune.training.distributed import fit_in_processes
from finetune.workflows.cards import card_facts
from finetune.workflows.outputs import lies_in
from finetune.workflows.parts import read_parts
from finetune.workflows.provenance import provenance, recorded
from finetune.workflows.runs import Run, claim

_MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


class Spread(NamedTuple):
    figure: str
    mean: float
    deviation: float  # the sample's standard deviation
    values: list[float]  # by seed


class Trained(NamedTuple):
    model: Model
    parts: dict[str, Corpus]
    scores: dict[str, Report]
    over_seeds: dict[str, Spread]
    folder: Path | None  # None in a launched process other than the main one


def train(recipe: Recipe, name: str | None = None) -> Trained:
    """`name` is for the run's folder, where the recipe gives none."""
    parts = read_parts(recipe)
    if recipe.model == AUTO:
        recipe = _resolved(recipe, parts)
        _offer_quicker(parts["train"].task, recipe)
    return train_on(parts, recipe, name)


def _offer_quicker(task: TaskName, recipe: Recipe) -> None:
    """Before the default encoder is downloaded."""
    from finetune.models.device import choose_device

    if choose_device(recipe.device).type == "cpu":
        linear = "logistic" if task in TEXTS else "feature-crf"
        small, share = (SENTENCE_ENCODER, "an eighth") if recipe.model == ENGLISH_ENCODER else (_MINILM, "a quarter")
        say(
            f"No GPU is in use, and {recipe.model} is slow on a CPU. --model {small} has {share} of "
            f"its arithmetic, and --model {linear} is quicker still."
        )


def train_on(parts: dict[str, Corpus], recipe: Recipe, name: str | None = None) -> Trained:
    require_fitting(recipe.model, parts["train"].task)
    if recipe.seeds > 1 and (len(parts) == 1 or launched_processes()):
        raise UserError("Several seeds need dev or test data to score, and --processes in place of a launcher.")
    if recipe.push_to and is_main_process():
        hub.check_access(recipe.push_to, public=recipe.public)
    recipe = _resolved(recipe, parts)
    encoder = fetch_encoder(recipe)
    check_settings(recipe, encoder)
    if not is_main_process():
        model = _fit(_job(recipe, encoder, parts, None)).model
        assert model
        return Trained(model, parts, {}, {}, None)
    _require_outside(recipe, encoder)
    return _run(recipe, name or parts["train"].task, encoder, parts)


def is_trained(parts: dict[str, Corpus], recipe: Recipe) -> bool:
    """Whether the recipe's `out` holds the finished run of just these settings and data."""
    run, recipe = Run(Path(recipe.out or "")), _resolved(recipe, parts)
    return run.is_finished and run.identity == provenance(recipe, fetch_encoder(recipe), parts)["identity"]


def _resolved(recipe: Recipe, parts: dict[str, Corpus]) -> Recipe:
    model = default_encoder(parts["train"].examples) if recipe.model == AUTO else recipe.model
    return dataclasses.replace(recipe, model=model, task=parts["train"].task, processes=_processes(recipe))


def _run(recipe: Recipe, name: str, encoder: Fetched | None, parts: dict[str, Corpus]) -> Trained:
    origin = provenance(recipe, encoder, parts)
    with claim(recipe.out, name, origin["identity"], recipe.overwrite) as run:
        run.write_recipe(recorded(recipe, encoder), origin)
        others = [_other_seed(run, recipe, encoder, parts, recipe.seed + step) for step in range(1, recipe.seeds)]
        say(f"Run: {run.path}. Model: {recipe.model}.")
        job = _job(recipe, encoder, parts, run.folders)
        outcome = fit_in_processes(job) if recipe.processes > 1 and not launched_processes() else _fit(job)
        for path in run.folders.model.glob("*.safetensors"):  # that library writes for the owner alone, past the umask
            shutil.copymode(run.folders.model / FACTS_FILE, path)
        recipe = dataclasses.replace(recipe, **outcome.chosen)
        run.write_recipe(recorded(recipe, encoder), origin)
        # The scores are those of the saved files, so `evaluate` repeats them.
        model = load_model(run.folders.model, Running.after(recipe, outcome.history.get("failed_fast_paths", ())))
        evaluations = {part: evaluation_of(model, corpus.examples) for part, corpus in parts.items() if part != "train"}
        scores = {part: evaluation.report for part, evaluation in evaluations.items()}
        run.report.write_bytes(render_page(run.path.resolve().name, model.task, evaluations, outcome.history))
        write_card(card_facts(run.folders.model, recipe, encoder, parts["train"], scores), run.folders.model)
        metrics: dict[str, Any] = {"task": recipe.task} | {part: report.to_json() for part, report in scores.items()}
        spreads = {part: _spread(part, report, others) for part, report in scores.items() if others}
        if spreads:
            metrics["seeds"] = {part: spread._asdict() for part, spread in spreads.items()}
        run.finish(metrics | {"training": outcome.history})
    return Trained(model, parts, scores, spreads, run.path)


def _other_seed(
    run: Run, recipe: Recipe, encoder: Fetched | None, parts: dict[str, Corpus], seed: int
) -> dict[str, Any]:
    """The metrics of a run of its own, inside this one, so that it is resumed like any other."""
    other = Run(run.seeds / str(seed))
    if not other.is_finished:
        _run(dataclasses.replace(recipe, seed=seed, seeds=1, out=str(other.path)), "", encoder, parts)
    shutil.rmtree(other.folders.model, ignore_errors=True)
    return other.metrics


def _spread(part: str, report: Report, others: list[dict[str, Any]]) -> Spread:
    figure, first = report.headline
    values = [first, *(metrics[part][figure] for metrics in others)]
    return Spread(figure, statistics.fmean(values), statistics.stdev(values), values)


def _job(recipe: Recipe, encoder: Fetched | None, parts: dict[str, Corpus], folders: Folders | None) -> Job:
    dev = parts["dev"].examples if "dev" in parts else []
    settings = dataclasses.replace(recipe, train=None, dev=None, test=None)
    return Job(settings, encoder.folder if encoder else None, parts["train"], dev, folders)


def publish(trained: Trained, recipe: Recipe) -> None:
    """The run is finished by now, so a failed upload leaves it whole."""
    if recipe.push_to and trained.folder:
        say(f"Pushed to {hub.push(trained.folder, recipe.push_to, public=recipe.public)}")


def _fit(job: Job) -> Outcome:
    fit = KINDS[kind_of(job.recipe.model)].fit
    assert fit
    outcome: Outcome = function(fit)(job)
    return outcome


def _processes(recipe: Recipe) -> int:
    launched = launched_processes()
    if launched and recipe.processes not in (1, launched):
        raise UserError(
            f"The launcher started {launched} processes, but processes is {recipe.processes}. Leave it unset."
        )
    return launched or recipe.processes


def _require_outside(recipe: Recipe, encoder: Fetched | None) -> None:
    """A run never writes over its own input."""
    run = Run(Path(recipe.out or "runs"))
    sources = [source for part in PARTS if isinstance(source := getattr(recipe, part), str)]
    for source in [str(encoder.folder), *sources] if encoder else sources:
        is_replaced = recipe.out and any(lies_in(source, folder) for folder in run.contents)
        if is_replaced or (source in sources and lies_in(run.path, source)):
            raise UserError(f"The run would write over or into its own input, {source}. Give another --out.")
