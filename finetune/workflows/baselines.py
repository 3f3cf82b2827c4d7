"""Train every simpler model on the same parts, and say which of them is enough."""

import dataclasses
import itertools
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from finetune.config import InferenceConfig, Recipe, nearest
from finetune.console import launched_processes, log
from finetune.data.types import Corpus
from finetune.errors import UserError
from finetune.metrics.comparison import Cost, RankedModel, rank
from finetune.metrics.report import Report
from finetune.models.loading import baselines_for, load_model
from finetune.registry import BASELINES
from finetune.workflows.compare import measure
from finetune.workflows.train import is_trained, read_splits, train_on


class BaselineResults(NamedTuple):
    part: str  # that the standings are scored on
    ranking: list[RankedModel]
    cheapest: str | None  # None without dev data
    runs: dict[str, Path]
    left_out: dict[str, str]  # with the reason


def baselines(recipe: Recipe, encoders: Sequence[str] = (), skip: Collection[str] = ()) -> BaselineResults:
    _check(skip)
    parts = read_splits(recipe)
    scored = [part for part in ("dev", "test") if part in parts]
    if not scored:
        raise UserError("There is nothing to score the models on. Give --test FILE.")
    names = dict.fromkeys([*(name for name in baselines_for(parts["train"].task) if name not in skip), *encoders])
    runs, left_out = _train_all(list(names), parts, recipe)
    reports: dict[str, dict[str, Report]] = {part: {} for part in scored}
    costs: dict[str, Cost] = {}
    for name, folder in runs.items():
        model = load_model(folder, InferenceConfig.after(recipe))
        for part in scored:
            reports[part][name], costs[name] = measure(model, folder, parts[part].examples)
    cheapest = _cheapest(rank(reports["dev"], costs), len(parts["train"].examples)) if "dev" in parts else None
    return BaselineResults(scored[-1], rank(reports[scored[-1]], costs), cheapest, runs, left_out)


def _check(skip: Collection[str]) -> None:
    if (launched_processes() or 1) > 1:
        raise UserError("The baselines train in one process. Give the command without a launcher.")
    for name in skip:
        if name not in BASELINES:
            raise UserError(
                f"There is no model named {name}.{nearest(name, BASELINES)} There are: {', '.join(BASELINES)}."
            )


def _train_all(
    names: Sequence[str], parts: dict[str, Corpus], recipe: Recipe
) -> tuple[dict[str, Path], dict[str, str]]:
    """A model that cannot be trained, as with no network, does not cost the others their table."""
    out = Path(recipe.out).expanduser() if recipe.out else _new_folder()
    runs, left_out = {}, {}
    for name in names:
        folder = out / name.strip("./").replace("/", "--")
        own = dataclasses.replace(recipe, model=name, out=str(folder))
        try:
            if recipe.overwrite or not is_trained(parts, own):
                train_on(parts, own)
            runs[name] = folder
        except UserError as error:
            log(f"{name} is left out: {error}")
            left_out[name] = str(error)
    if not runs:
        raise UserError(next(iter(left_out.values()), "Every model is skipped. Leave out a --skip."))
    return runs, left_out


def _new_folder() -> Path:
    return next(path for number in itertools.count(1) if not (path := Path("runs", f"baselines-{number}")).exists())


def _cheapest(on_dev: Sequence[RankedModel], examples: int) -> str:
    """By the time to train, and then to label as much again."""

    def seconds(row: RankedModel) -> float:
        return (row.cost.training_seconds or 0) + examples / (row.cost.examples_per_second or 1)

    return min((row for row in on_dev if not (row.difference and row.difference.is_significant)), key=seconds).model
