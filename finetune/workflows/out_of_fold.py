"""A run's model, as it would answer had it not been trained on the text in question."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence

from finetune.console import log
from finetune.data.types import Example, Prediction
from finetune.errors import UserError
from finetune.models.base import Judged, Model
from finetune.models.loading import fetch_encoder
from finetune.models.pipeline import Pipeline
from finetune.recipe_files import load_recipe
from finetune.registry import TaskName
from finetune.workflows.cross_validation import cross_validate, fold_count
from finetune.workflows.runs import RECIPE, Run
from finetune.workflows.splits import read_splits
from finetune.workflows.train import train_inputs


class OutOfFoldModel(Model):
    """A model repeats the wrong labels that it was trained on, and so cannot show them."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.columns, self.source = model.columns, model.source

    @property
    def task(self) -> TaskName:
        return self._model.task

    @property
    def labels(self) -> tuple[str, ...]:
        return self._model.labels

    def stream(self, examples: Iterable[Example]) -> Iterator[Prediction]:
        return (prediction for prediction, _ in self.with_certainty(examples))

    def with_certainty(self, examples: Iterable[Example]) -> Iterator[tuple[Prediction, float]]:
        examples = list(examples)
        held_out = self._out_of_fold([example for example in examples if example.is_labelled])
        for example, own in zip(examples, self._model.with_certainty(examples), strict=True):
            answer = held_out.get((example.text, example.pair))
            yield own if answer is None else (answer.prediction, answer.certainty)

    def _out_of_fold(self, labelled: Sequence[Example]) -> dict[tuple[str, str | None], Judged]:
        saved = self._model.saved
        run = Run.of_model(saved.folder) if labelled and saved else None
        if not saved or not run or not (run.path / RECIPE).is_file() or not isinstance(self._model, Pipeline):
            return {}
        try:
            recipe = load_recipe(run.path / RECIPE, {"device": saved.config.device})
            if recipe.train is None:  # it learned from the labels' names alone
                return {}
            if recipe.teacher:  # which is not asked again
                recipe = dataclasses.replace(recipe, teacher=None, unlabelled=None)
            recipe = dataclasses.replace(recipe, test=None)
            train, encoder = read_splits(recipe)["train"], fetch_encoder(recipe)
        except UserError:
            log(
                "The run's data or encoder cannot be read here. If it was trained on these labels, it will repeat them."
            )
            return {}
        if {example.text for example in train.examples}.isdisjoint(example.text for example in labelled):
            return {}
        log(
            "The model was trained on some of these labels, so models that were not are asked in its place. "
            "To ask the model itself, give a copy of its model/ folder."
        )
        gold = [dataclasses.replace(example, extra=None) for example in train.examples]  # machines' labels too
        count = fold_count(dataclasses.replace(recipe, folds=None))
        found = cross_validate(train_inputs(recipe, encoder, {"train": train}, None), gold, count, count)
        pairs = zip(found.examples, found.judged_by(self._model), strict=True) if found else ()
        answers = {(example.text, example.pair): answer for example, answer in pairs}
        if left := sum((example.text, example.pair) not in answers for example in gold):
            log(f"Training examples that no fold can spare, which the model itself judges: {left:,}.")
        return answers
