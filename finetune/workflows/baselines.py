"""Train every baseline on the same splits, and say which of them is enough."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from finetune.config import InferenceConfig, Recipe, did_you_mean
from finetune.console import launched_processes, log
from finetune.data.types import Corpus
from finetune.display import Tabular
from finetune.errors import UserError
from finetune.metrics.comparison import Cost, RankedModel, Ranking, rank
from finetune.metrics.report import Report
from finetune.models.loading import baselines_for, load_model
from finetune.registry import BASELINES
from finetune.workflows.compare import timed_predictions
from finetune.workflows.runs import Run, next_numbered_folder
from finetune.workflows.splits import read_splits
from finetune.workflows.train import TrainedRun, is_trained, train_on


@dataclasses.dataclass(frozen=True)
class BaselineResults(Tabular):
    split: str  # that the ranking is scored on
    ranking: list[RankedModel]
    cheapest: str | None  # None without dev data
    runs: dict[str, Path]
    left_out: dict[str, str]  # with the reason
    unseen: dict[str, tuple[str, float]]  # the headline on texts that were not trained on, where the split has others
    is_sample: bool  # whether the data is a demonstration

    def _records(self) -> list[Mapping[str, Any]]:
        return Ranking(self.ranking)._records()


def baselines(recipe: Recipe, encoders: Sequence[str] = (), skip: Collection[str] = ()) -> BaselineResults:
    _check(skip)
    splits = read_splits(recipe)
    scored = [split for split in ("dev", "test") if split in splits]
    if not scored:
        raise UserError("There is nothing to score the models on. Give --test FILE.")
    names = dict.fromkeys([*(name for name in baselines_for(splits["train"].task) if name not in skip), *encoders])
    if not baselines_for(splits["train"].task) and not encoders:
        raise UserError("No simpler model learns both intents and slots. Give --task ner, or --task classification.")
    out = Path(recipe.out).expanduser() if recipe.out else next_numbered_folder("baselines")
    runs, left_out = {}, {}
    reports: dict[str, dict[str, Report]] = {split: {} for split in scored}
    costs: dict[str, Cost] = {}
    for name in names:
        folder = out / name.strip("./").replace("/", "--")
        own = dataclasses.replace(recipe, model=name, out=str(folder))
        try:
            trained = train_on(splits, own) if recipe.overwrite or not is_trained(splits, own) else None
        except UserError as error:  # as with no network, which must not cost the others their table
            log(f"{name} is left out: {error}")
            left_out[name] = str(error)
            continue
        runs[name] = folder
        scores, costs[name] = _scores_and_cost(trained, folder, {split: splits[split] for split in scored}, recipe)
        for split in scored:
            reports[split][name] = scores[split]
        del trained  # one model in memory at a time
    if not runs:
        raise UserError(next(iter(left_out.values()), "Every model is skipped. Leave out a --skip."))
    cheapest = _cheapest(rank(reports["dev"], costs), len(splits["train"].examples)) if "dev" in splits else None
    ranking, unseen = rank(reports[scored[-1]], costs), {}
    for row in ranking:
        if figures := Run(runs[row.model]).metrics.get("unseen", {}).get(scored[-1]):
            unseen[row.model] = row.report.headline[0], figures[row.report.headline[0]]
    return BaselineResults(scored[-1], ranking, cheapest, runs, left_out, unseen, recipe.sample)


def _check(skip: Collection[str]) -> None:
    if (launched_processes() or 1) > 1:
        raise UserError("The baselines train in one process. Give the command without a launcher.")
    for name in skip:
        if name not in BASELINES:
            raise UserError(
                f"There is no model named {name}.{did_you_mean(name, BASELINES)} There are: {', '.join(BASELINES)}."
            )


def _scores_and_cost(
    trained: TrainedRun | None, folder: Path, held_out: dict[str, Corpus], recipe: Recipe
) -> tuple[dict[str, Report], Cost]:
    """The last split is timed. A new run has its reports already, unless they are to lead with another figure."""
    *others, last = held_out
    model = trained.model if trained else load_model(folder, InferenceConfig.after(recipe))
    predictions, cost = timed_predictions(model, folder, held_out[last].examples)
    if trained and not recipe.select_by:
        return trained.scores, cost
    scores = {split: model.report(held_out[split].examples, headline=recipe.select_by) for split in others}
    return scores | {last: model.scored(held_out[last].examples, predictions, headline=recipe.select_by)}, cost


def _cheapest(on_dev: Sequence[RankedModel], examples: int) -> str:
    """By the time to train, and then to label as much again."""

    def seconds(row: RankedModel) -> float:
        return (row.cost.training_seconds or 0) + examples / (row.cost.examples_per_second or 1)

    return min((row for row in on_dev if not (row.difference and row.difference.is_significant)), key=seconds).model
