"""Search for settings on dev data, and make the best trial a run."""

import json
import shutil
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from finetune.config import Recipe, named_sources
from finetune.console import launched_processes, reporting_to
from finetune.data.attributes import text_hash
from finetune.data.load import open_source
from finetune.data.sources import is_read_once
from finetune.data.store import fingerprint
from finetune.data.types import Corpus
from finetune.display import Tabular
from finetune.errors import UserError, needing_extra
from finetune.metrics.comparison import Difference
from finetune.metrics.report import percentile_interval
from finetune.models.base import Model
from finetune.models.train_records import RunFolders, TrainInputs, TrainResult
from finetune.tuning.results import Trial, draw, verdict
from finetune.tuning.space import searched_settings
from finetune.workflows.runs import Run, provenance
from finetune.workflows.settings import unused_settings
from finetune.workflows.splits import needs_disk, read_splits
from finetune.workflows.train import TrainedRun, checked_recipe, fit, train_inputs, train_on
from finetune.workflows.work_folder import work_folder


@dataclass(frozen=True, repr=False)
class Tuned(Tabular):
    run: TrainedRun
    trials: list[Trial]
    best: Trial
    metric: str
    gain: Difference  # on dev, over the default settings

    @property
    def model(self) -> Model:
        return self.run.model

    @property
    def verdict(self) -> str:
        return verdict(self.best, self.metric, self.gain)

    def __repr__(self) -> str:
        return self.verdict

    def _records(self) -> list[Mapping[str, Any]]:
        return [{"trial": trial.number, **trial.settings, self.metric: trial.score} for trial in self.trials]


def tune(recipe: Recipe, name: str | None, count: int, asked: Collection[str]) -> Tuned:
    """`processes` is here the number of trials that run at one time."""
    processes, recipe = recipe.processes, replace(recipe, processes=1)
    asked = [setting.replace("-", "_") for setting in asked]
    _check(recipe, count)
    with needing_extra("tune", "finetune tune"):
        import matplotlib  # noqa: F401  (so that its lack shows before the trials)

        from finetune.tuning.search import Search, best_of

    with work_folder(recipe, name, "-".join(["tune", *asked])) as (recipe, folder), _locked(folder):
        data = folder if needs_disk(recipe) else None
        splits = read_splits(recipe, folder=data, with_test=False)
        if "dev" not in splits:
            raise UserError("Settings are compared on dev data, and there is too little to split off. Give --dev FILE.")
        resolved, encoder = checked_recipe(splits, recipe)
        names = searched_settings(resolved, asked, unused_settings(resolved))
        # Trials count only for the dev data and the encoder that they had.
        identity = json.dumps(provenance(resolved, encoder, splits)["identity"], sort_keys=True)
        search = Search(
            train_inputs(resolved, encoder, splits, None), names, folder / f"search-{text_hash(identity):016x}"
        )
        found = search.run(count, processes)
        first, winner = found[0].user_attrs, best_of(found).user_attrs
        trials = [
            Trial(trial.number + 1, trial.params, trial.user_attrs.get("metric", (None, None))[1]) for trial in found
        ]
        best, metric = trials[found.index(best_of(found))], first["metric"][0]
        _, low, high = percentile_interval(metric, np.subtract(winner["resampled"], first["resampled"]))
        gain = Difference(winner["metric"][1] - first["metric"][1], low, high)
        history = {"tuning": {"trials": [own._asdict() for own in trials], "best": best.number, "gain": gain._asdict()}}

        with reporting_to(False):  # it has all been said
            final = read_splits(recipe, folder=data)
        trained = TrainResult(winner["chosen"], winner["history"], None) if _learns_alike(splits, final) else None
        adopt = partial(_adopt, trained, search.folders(best.number - 1), history)
        run = train_on(final, replace(resolved, **winner["settings"]), name, adopt)
        assert run.folder
        draw(trials, best, metric, Run(run.folder).trials)
    return Tuned(run, trials, best, metric, gain)


def _check(recipe: Recipe, count: int) -> None:
    if count < 2:
        raise UserError("The first trial has the default settings. Give --trials 2 or more.")
    if launched_processes():
        raise UserError("tune starts its own processes. Give --processes N in place of a launcher.")
    if is_read_once(recipe.train) or is_read_once(recipe.dev):
        raise UserError("The data is read again after the search, so it cannot come from a pipe. Give a file.")
    for source in named_sources(recipe.test):  # a mistyped name must not wait until the end
        open_source(source, recipe)


def _locked(folder: Path) -> Any:
    try:
        return FileLock(folder / "search.lock").acquire(blocking=False)
    except Timeout:
        raise UserError("Another process runs this search. Wait for it, or give another --out.") from None


def _learns_alike(searched: dict[str, Corpus], final: dict[str, Corpus]) -> bool:
    """Unlabelled texts are learned only once those of the test are known, and left out."""
    is_same = all(
        fingerprint(corpus.examples) == fingerprint(final[name].examples) for name, corpus in searched.items()
    )
    return is_same and not searched["train"].unlabelled


def _adopt(
    trained: TrainResult | None, trial: RunFolders, history: Mapping[str, Any], inputs: TrainInputs
) -> TrainResult:
    """The trial's model in place of another training, where that would only repeat it."""
    assert inputs.folders
    if trained is None:
        trained = fit(inputs)
    else:
        for source, target in zip(trial, inputs.folders, strict=True):
            if source.is_dir():
                shutil.copytree(source, target, dirs_exist_ok=True)
    return trained._replace(history={**trained.history, **history})
