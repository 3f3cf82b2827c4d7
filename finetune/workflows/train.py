"""A recipe to a finished run: read, fit, score, write, push."""

import dataclasses
import hashlib
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from finetune.data.records import Corpus
from finetune.errors import UserError
from finetune.messages import is_main_process, say
from finetune.models.facts import read_facts
from finetune.models.fetch import Fetched, fetch
from finetune.models.job import Job, Outcome
from finetune.models.loading import load_model
from finetune.models.model import Model
from finetune.publishing import hub
from finetune.publishing.card import CardFacts, write_card
from finetune.reading import Reading
from finetune.recipe import PARTS, Recipe
from finetune.scoring.report import Report
from finetune.workflows.parts import fingerprint, read_parts
from finetune.workflows.processes import fit_in_processes, launched_processes
from finetune.workflows.runs import Run, claim

# These change nothing in the weights, so they may differ when a run is resumed.
_INCIDENTAL = ("out", "overwrite", "checkpoint_seconds", "trackers", "push_to", "public", "sample")
_LIBRARIES = ("finetune-encoders", "torch", "transformers", "accelerate", "tokenizers")


class Trained(NamedTuple):
    model: Model
    parts: dict[str, Corpus]
    scores: dict[str, Report]
    folder: Path | None  # None in a launched process other than the main one


def train(recipe: Recipe, name: str | None = None) -> Trained:
    """`name` is for the run's folder, where the recipe gives none."""
    parts = read_parts(recipe)
    if recipe.push_to and is_main_process():
        hub.check_access(recipe.push_to, public=recipe.public)
    encoder = fetch(recipe.model)
    recipe = dataclasses.replace(recipe, task=parts["train"].task, processes=_processes(recipe))
    dev = parts["dev"].examples if "dev" in parts else []
    job = Job(dataclasses.replace(recipe, train=None, dev=None, test=None), encoder.folder, parts["train"], dev, None)
    if not is_main_process():
        return Trained(_fit(job)[0], parts, {}, None)

    _require_outside(recipe, encoder)
    provenance = {
        "identity": _identity(recipe, encoder, parts),
        "versions": {name: version(name) for name in _LIBRARIES},
    }
    with claim(recipe.out, name or parts["train"].task, provenance["identity"], recipe.overwrite) as run:
        say(f"Run: {run.path}. Encoder: {recipe.model}.")
        run.write_recipe(_recorded(recipe, encoder), provenance)
        job = dataclasses.replace(job, folders=run.folders)
        outcome = fit_in_processes(job) if recipe.processes > 1 and not launched_processes() else _fit(job)[1]
        recipe = dataclasses.replace(recipe, **outcome.chosen)
        run.write_recipe(_recorded(recipe, encoder), provenance)
        # The scores are those of the saved files, so `evaluate` repeats them.
        model = load_model(run.folders.model, recipe.precision)
        scores = {part: model.report(corpus.examples) for part, corpus in parts.items() if part != "train"}
        write_card(_card_facts(run, recipe, encoder, parts["train"], scores), run.folders.model)
        reports = {part: report.to_json() for part, report in scores.items()}
        run.finish({"task": recipe.task, **reports, "training": outcome.history})
    return Trained(model, parts, scores, run.path)


def publish(trained: Trained, recipe: Recipe) -> None:
    """The run is finished by now, so a failed upload leaves it whole."""
    if recipe.push_to and trained.folder:
        say(f"Pushed to {hub.push(trained.folder, recipe.push_to, public=recipe.public)}")


def _fit(job: Job) -> tuple[Model, Outcome]:
    from finetune.models.neural.training.fit import fit

    return fit(job)


def _processes(recipe: Recipe) -> int:
    launched = launched_processes()
    if launched and recipe.processes not in (1, launched):
        raise UserError(
            f"The launcher started {launched} processes, but processes is {recipe.processes}. Leave it unset."
        )
    return launched or recipe.processes


def _require_outside(recipe: Recipe, encoder: Fetched) -> None:
    """A run never writes over its own input."""
    inputs = [encoder.folder, *(Path(source) for part in PARTS if isinstance(source := getattr(recipe, part), str))]
    for folder in Run(Path(recipe.out).expanduser()).folders if recipe.out else ():
        for path in inputs:
            if path.resolve().is_relative_to(folder.resolve()):
                raise UserError(f"The run would write over its own input, {path}. Give another --out.")


def _identity(recipe: Recipe, encoder: Fetched, parts: dict[str, Corpus]) -> dict[str, Any]:
    settings = {key: value for key, value in _recorded(recipe, encoder).items() if key not in (*_INCIDENTAL, *PARTS)}
    hashes = {f"{name} data": fingerprint(corpus) for name, corpus in parts.items()}
    return settings | {"model revision": encoder.revision or _digest(encoder.folder)} | hashes


def _digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted([*folder.glob("*.safetensors"), *folder.glob("pytorch_model*.bin")]):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _recorded(recipe: Recipe, encoder: Fetched) -> dict[str, Any]:
    """A recipe that trains the same model again, from any folder, and neither replaces nor pushes anything."""
    settings = {
        key: value for key, value in vars(recipe).items() if key not in ("out", "overwrite", "push_to", "public")
    }
    for part in PARTS:
        source = settings[part] if isinstance(settings[part], str) else None  # data from Python has only its hash
        settings[part] = str(Path(source).resolve()) if source and Path(source).exists() else source
    settings["model"] = encoder.hub_id or str(encoder.folder.resolve())
    return {
        key: list(value) if isinstance(value, tuple) else value for key, value in settings.items() if value is not None
    }


def _card_facts(run: Run, recipe: Recipe, encoder: Fetched, corpus: Corpus, scores: dict[str, Report]) -> CardFacts:
    facts = read_facts(run.folders.model)
    assert facts and facts.sizes
    private = {*_INCIDENTAL, *PARTS, "model", *(field.name for field in dataclasses.fields(Reading))}
    return CardFacts(
        task=corpus.task,
        labels=facts.task.labels,
        base_model=encoder.hub_id,
        pairs=corpus.examples[0].pair is not None,
        crf=facts.crf,
        scheme=getattr(facts.task, "scheme", None),
        window=facts.sizes.window,
        examples=len(corpus.examples),
        settings={key: value for key, value in vars(recipe).items() if key not in private and value is not None},
        scores=scores,
        on_sample=recipe.sample,
    )
