"""Trials of settings on dev data. All that is known of them is in a folder, so a search can be killed and resumed."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import optuna
from filelock import FileLock
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from finetune.config import InferenceConfig, Recipe
from finetune.console import log, reporting_to
from finetune.errors import Diverged
from finetune.metrics.render import figure_text, figure_title
from finetune.metrics.score import score, selection_score
from finetune.models.loading import fit_model, load_model
from finetune.models.train_records import RunFolders, TrainInputs
from finetune.training.pruning import PrunableInputs
from finetune.tuning.space import default_of, distribution, is_set
from finetune.workers import imap

RANDOM_TRIALS = 5  # before the sampler goes by the earlier ones
_OVER = (TrialState.COMPLETE, TrialState.PRUNED)


@dataclass(frozen=True)
class Search:
    inputs: TrainInputs  # with no folders
    names: list[str]  # of the settings
    folder: Path

    def run(self, count: int, processes: int) -> list[FrozenTrial]:
        """The trials that are over, in order. The first has the default settings."""
        self.folder.mkdir(exist_ok=True)
        with _quiet_optuna():
            study = self._study()
            for trial in study.get_trials(states=[TrialState.RUNNING]):  # of a search that was killed
                study.tell(trial.number, state=TrialState.FAIL)
                study.enqueue_trial(trial.params)
            if not study.trials:
                log(self._try_defaults(study))
            left = range(count - len(study.get_trials(states=_OVER)))
            for line in map(self._try_next, left) if processes == 1 else imap(self._try_next, left, processes):
                log(line)
            return study.get_trials(states=_OVER)

    def folders(self, number: int) -> RunFolders:
        return RunFolders(*(self.folder / str(number) / name for name in RunFolders._fields))

    def _study(self) -> optuna.Study:
        lock: Any = FileLock(self.folder / "journal.lock")  # Optuna's own would outlive a killed process
        storage = JournalStorage(JournalFileBackend(str(self.folder / "journal"), lock))
        # A trial goes on only while it is among the best quarter of those that ran to their end.
        pruner = optuna.pruners.PercentilePruner(25, n_startup_trials=1)
        return optuna.create_study(
            storage=storage, study_name="tune", direction="maximize", pruner=pruner, load_if_exists=True
        )

    def _try_defaults(self, study: optuna.Study) -> str:
        """Only this trial shows what the defaults are, and so where to search. The user's own values come next."""
        recipe, early = self.inputs.recipe, dict[int, float]()
        unset = {name: getattr(Recipe, name) for name in self.names}
        value, found = self._fit(0, unset, lambda score, stage: early.update({stage: score}))
        defaults = {name: default_of(name, found["chosen"]) for name in self.names}
        given = {name: getattr(recipe, name) for name in self.names if is_set(recipe, name)}
        space = {name: distribution(name, default, given.get(name)) for name, default in defaults.items()}
        trial = optuna.trial.create_trial(
            value=value, params=defaults, distributions=space, intermediate_values=early, user_attrs=found
        )
        study.add_trial(trial)
        if defaults | given != defaults:
            study.enqueue_trial(defaults | given)
        return _described(study.trials[0])

    def _try_next(self, _: int) -> str:
        with _quiet_optuna():
            study = self._study()
            trial = study.ask()
            # Seeded by the trial's number, so that neither a resume nor another process draws the same again.
            seed = (self.inputs.recipe.seed + 1009 * trial.number) % 2**32
            study.sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed, multivariate=False)
            settings = {name: _suggest(trial, name, own) for name, own in study.trials[0].distributions.items()}

            def report(value: float, stage: int) -> None:
                trial.report(value, stage)
                if trial.should_prune():
                    raise optuna.TrialPruned

            try:
                value, found = self._fit(trial.number, settings, report)
            except (optuna.TrialPruned, Diverged) as error:
                trial.set_user_attr("error", str(error))
                over = study.tell(trial, state=TrialState.PRUNED)
            else:
                for key, own in found.items():
                    trial.set_user_attr(key, own)
                over = study.tell(trial, value)
            others = study.get_trials(states=_OVER)
            for other in others:
                if other.number != best_of(others).number:
                    shutil.rmtree(self.folders(other.number).model.parent, ignore_errors=True)
            return _described(over)

    def _fit(self, number: int, settings: dict[str, Any], report: Any) -> tuple[float, dict[str, Any]]:
        """The dev score, and what is kept of the trial."""
        folders, recipe = self.folders(number), replace(self.inputs.recipe, **settings)
        shutil.rmtree(folders.model.parent, ignore_errors=True)
        folders.model.parent.mkdir()
        inputs = PrunableInputs(**vars(replace(self.inputs, recipe=recipe, folders=folders)), report=report)
        with reporting_to(number == 0):
            result = fit_model(inputs)
        model = load_model(folders.model, InferenceConfig.after(recipe, result.history.get("failed_fast_paths", ())))
        answers = list(model.stream(inputs.dev))
        scores = score(
            model.task, inputs.dev, answers, interval=True, headline=recipe.select_by, positive=recipe.positive
        )
        found: dict[str, Any] = {"settings": settings, "chosen": result.chosen, "history": result.history}
        found |= {"metric": scores.headline, "resampled": scores.resampled}
        return selection_score(scores, recipe.select_by), found


def best_of(trials: list[FrozenTrial]) -> FrozenTrial:
    """Of equals, the earliest."""
    return max((trial for trial in trials if trial.state == TrialState.COMPLETE), key=lambda trial: trial.value or 0)


def _suggest(trial: optuna.Trial, name: str, space: Any) -> float:
    if isinstance(space, optuna.distributions.IntDistribution):
        return trial.suggest_int(name, space.low, space.high, log=space.log)
    return trial.suggest_float(name, space.low, space.high, log=space.log)


def _described(trial: FrozenTrial) -> str:
    settings = ", ".join(f"{name} {value:.3g}" for name, value in trial.params.items())
    if trial.state == TrialState.COMPLETE:
        name, value = trial.user_attrs["metric"]
        return f"Trial {trial.number + 1} ({settings}): dev {figure_title(name)} {figure_text(name, value)}."
    return f"Trial {trial.number + 1} ({settings}): stopped early. {trial.user_attrs['error']}".strip()


@contextmanager
def _quiet_optuna() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)
