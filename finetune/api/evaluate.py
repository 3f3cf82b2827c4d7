"""`evaluate`, `score`, `compare` and `explain`."""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Unpack

from finetune.api.command import as_names, as_path, as_source, command, partition_settings
from finetune.api.predict import checked_model, folder_of
from finetune.config import DataConfig, InferenceConfig
from finetune.errors import UserError
from finetune.keywords import DataKeywords, InferenceKeywords, PathLike, RunKeywords

if TYPE_CHECKING:
    from finetune.metrics.comparison import Ranking
    from finetune.metrics.report import Report
    from finetune.models.base import Model
    from finetune.workflows.explain import Explanation


@command
def evaluate(
    model: Model | PathLike,
    data: object,
    *,
    by: str | None = None,
    below: float | None = None,
    fallback: Model | PathLike | None = None,
    metric: PathLike | Iterable[PathLike] = (),
    report: PathLike | None = None,
    **settings: Unpack[RunKeywords],
) -> Report:
    """Score a model on labelled data.

    Args:
        model: A loaded model, a run, a model's folder, a hub id, or a YAML file of rules or of a prompt.
        data: A path, a list of dicts, a DataFrame or a Dataset. Of a folder or a hub data set, the test part.
        by: Also score each value of this column apart. It may be the label's, or `file`.
        below: Hand on an item whose certainty is lower. With no `fallback`, score only the other items.
        fallback: A second model, for the items that the first is unsure of.
        metric: Metrics of the evaluate library to add.
        report: Also write a page of the scores and the mistakes to this file.

    Returns:
        The scores. `to_frame()` gives a row for each label, or with `by` for each slice.
    """
    from finetune.workflows.outputs import require_apart

    reading, running = partition_settings(settings, DataConfig, InferenceConfig)
    source, page, metrics = as_source(data), as_path(report), as_names(metric)
    inputs = [source, *metrics, *DataConfig.parse(reading).labels]
    require_apart(page, "--report", inputs, map(folder_of, filter(None, (model, fallback))))

    from finetune.metrics.hf_evaluate import check_metrics
    from finetune.workflows import evaluate as workflow

    check_metrics(metrics)
    loaded = checked_model(model, running, below=below, fallback=fallback, out=page, needs_below=False)
    if page is None and fallback is None:
        scores = loaded.evaluate(source, metrics=metrics, by=by, below=below, **reading)
        return workflow.with_training_note(scores, loaded, source)
    evaluation = workflow.evaluate_in_memory(loaded, source, reading, metrics, by, below)
    evaluation = evaluation._replace(report=workflow.with_training_note(evaluation.report, loaded, source))
    if page:
        workflow.write_report(page, folder_of(model) or "model", source, evaluation)
    return evaluation.report


@command
def score(
    gold: object,
    predicted: object = None,
    *,
    predicted_column: int | str | None = None,
    metric: PathLike | Iterable[PathLike] = (),
    **settings: Unpack[DataKeywords],
) -> Report:
    """Score predictions that have been made already.

    Args:
        gold: Labelled data: a path, a list of dicts, a DataFrame or a Dataset. Alone, it holds the predictions too.
        predicted: The same examples, in order, with predicted labels; or what `predict` gave for them.
        predicted_column: The column of the predictions: a name, or a number from 1.
        metric: Metrics of the evaluate library to add.

    Returns:
        The scores, as `evaluate` gives them.
    """
    [reading] = partition_settings(settings, DataConfig)

    from finetune.workflows.score import score_files

    config = DataConfig.parse(reading)
    return score_files(as_source(gold), as_source(predicted), config, predicted_column, as_names(metric))


@command
def compare(
    models: Iterable[Model | PathLike] | Mapping[str, Model | PathLike], data: object, **settings: Unpack[RunKeywords]
) -> Ranking:
    """Score several models of one task on the same data, with what each costs.

    Args:
        models: Two or more, loaded or by name. A dict gives them the names to show.
        data: Labelled data, as for `evaluate`. It is read once for each model, so it cannot be a pipe.

    Returns:
        A row for each model, the best first, with its `report`, its `difference` from the best, and its `cost`.
    """
    reading, running = partition_settings(settings, DataConfig, InferenceConfig)
    if isinstance(models, Mapping):
        named = list(models.items())
    else:
        given = models if isinstance(models, Iterable) and not isinstance(models, str | os.PathLike) else []
        named = [(folder_of(model) or f"model {number}", model) for number, model in enumerate(given, 1)]
    if len(named) < 2 or len(dict(named)) < len(named):
        raise UserError("Give two or more models, each once. To score one model, use `finetune evaluate`.")

    from finetune.workflows import compare as workflow

    def load(name: str) -> tuple[Model, str | None]:
        model = dict(named)[name]
        return checked_model(model, running), folder_of(model)

    return workflow.compare([name for name, _ in named], load, as_source(data), reading)


@command
def explain(
    model: Model | PathLike,
    text: str | None = None,
    *,
    pair: str | None = None,
    count: int = 10,
    **settings: Unpack[InferenceKeywords],
) -> Explanation:
    """Show what a model has learned, or why a classifier gives its answer to one text.

    Args:
        model: A loaded model, or any name that `evaluate` takes.
        text: Show the words that moved the answer for this text. Left out, a linear model's strongest features, or a
            tagger's likeliest and least likely transitions.
        pair: The second text, for a model of pairs.
        count: The length of each list.

    Returns:
        A dict of lists of `(name, weight)` by their titles, the strongest first. It has `to_frame()`.
    """
    [running] = partition_settings(settings, InferenceConfig)
    if count < 1:
        raise UserError("--count must be at least 1.")
    if pair is not None and text is None:
        raise UserError("--pair is the second text. Give the first with --text.")
    if not isinstance(text, str | None) or not isinstance(pair, str | None):
        raise UserError("One text is explained at a time. Give it as a string.")

    from finetune.data.types import Example
    from finetune.workflows.explain import explain_answer, explain_model

    loaded = checked_model(model, running)
    if text is None:
        return explain_model(loaded, count)
    return explain_answer(loaded, Example(text, pair, file="--text", line=1), count)
