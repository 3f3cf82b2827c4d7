"""finetune train and baselines"""

import argparse
import dataclasses
import json
import shlex
import shutil
import sys
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

from finetune.api.train import baselines
from finetune.cli.main import add_settings, given_settings, keywords
from finetune.config import BASELINE_SETTINGS, DataConfig, Recipe
from finetune.console import grid, printable
from finetune.data.types import Example, Prediction
from finetune.errors import UserError
from finetune.recipe_files import built_in_recipes, load_recipe

if TYPE_CHECKING:
    from finetune.workflows.baselines import BaselineResults
    from finetune.workflows.train import TrainedRun
    from finetune.workflows.tune import Tuned

_SAMPLE_PREDICTIONS = 3
_SAMPLE_CAVEAT = "The sample is small and model-labelled: these scores are no benchmark."


def configure_train(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "recipe", metavar="RECIPE", nargs="?", help=f"a YAML file, or one of: {', '.join(built_in_recipes())}"
    )
    parser.add_argument("stray", nargs="?", help=argparse.SUPPRESS)
    add_settings(parser, Recipe)


def run_train(arguments: argparse.Namespace) -> None:
    recipe = _recipe(arguments)

    from finetune.workflows.train import publish, train

    trained = train(recipe, arguments.recipe and Path(arguments.recipe).stem)
    if trained.folder:
        _print(*_train_scores(trained, recipe), _sample_predictions(trained), _next_steps(trained, recipe))
    publish(trained, recipe)


def configure_tune(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--trials", type=int, default=12, metavar="N", help="how many sets of settings to try. Default: 12.")
    about = (
        "a setting to vary; may be repeated. By default, those that suit the model. --processes trials run at a time."
    )
    add("--search", action="append", default=[], metavar="NAME", help=about)
    configure_train(parser)


def run_tune(arguments: argparse.Namespace) -> None:
    recipe = _recipe(arguments)

    from finetune.workflows.train import publish
    from finetune.workflows.tune import tune

    tuned = tune(recipe, arguments.recipe and Path(arguments.recipe).stem, arguments.trials, arguments.search)
    assert tuned.run.folder
    repeat = f"To repeat it: finetune train {shlex.quote(str(tuned.run.folder / 'recipe.yaml'))}"
    verdict = printable(f"{tuned.verdict}\n{repeat}")
    _print(_trials_table(tuned), verdict, *_train_scores(tuned.run, recipe), _next_steps(tuned.run, recipe))
    publish(tuned.run, recipe)


def _recipe(arguments: argparse.Namespace) -> Recipe:
    if arguments.stray is not None:
        raise UserError(f"Only the recipe comes without a flag. For data, give --train {shlex.quote(arguments.stray)}.")
    return load_recipe(arguments.recipe, given_settings(arguments, Recipe))


def _print(*sections: str) -> None:
    print("\n\n".join(filter(None, sections)), flush=True)


def _trials_table(tuned: Tuned) -> str:
    from finetune.metrics.render import figure_text, figure_title

    rows = [
        [
            str(trial.number),
            *(f"{trial.settings[name]:.3g}" for name in tuned.best.settings),
            "stopped early" if trial.score is None else figure_text(tuned.metric, trial.score),
        ]
        for trial in tuned.trials
    ]
    return "\n".join(grid(["trial", *tuned.best.settings, f"dev {figure_title(tuned.metric)}"], rows, names=1))


def _train_scores(trained: TrainedRun, recipe: Recipe) -> list[str]:
    from finetune.metrics.render import figure_text, figure_title, render

    if not trained.scores and recipe.train is None:
        return ["There are no scores, since no text has a label. `finetune label select` chooses some to label."]
    if not trained.scores:
        return [
            "There are no scores, since there was no dev or test data. Give --test FILE, or set some aside:\n"
            "`finetune data split FILE --out parts`, and then `--train parts`."
        ]
    *earlier, (split, report) = trained.scores.items()
    lines = [
        f"{name.capitalize().replace('_', '-')} {scores.headline[0]}: {figure_text(*scores.headline)}"
        for name, scores in earlier
    ]
    caveat = [_SAMPLE_CAVEAT] if recipe.sample else []
    decision = [printable(trained.decision.describe())] if trained.decision else []
    spreads = [
        f"Over {len(spread.values)} seeds, {name} {spread.figure} is {figure_text(spread.figure, spread.mean)} with a"
        f" standard deviation of {figure_text(spread.figure, spread.deviation)}."
        f" The saved model is that of seed {recipe.seed}."
        for name, spread in trained.over_seeds.items()
    ]
    unseen = [
        f"{name.capitalize()} {figure_title(scores.headline[0])} on the {scores.examples:,} unseen texts alone: "
        f"{figure_text(*scores.headline)}. The other {trained.scores[name].examples - scores.examples:,} are also in "
        "the training data."
        for name, scores in trained.unseen.items()
    ]
    return [
        *lines,
        f"{split.capitalize().replace('_', '-')} scores\n{render(report)}",
        *unseen,
        *spreads,
        *decision,
        *caveat,
    ]


def _sample_predictions(trained: TrainedRun) -> str:
    examples = _sample_examples(trained)
    lines = ["Predictions"]
    for example, prediction in zip(examples, trained.model.stream(examples), strict=True):
        text = example.text if example.pair is None else f"{example.text} | {example.pair}"
        lines += [f"  {_truncate(text)}", f"    -> {_truncate(_format_prediction(prediction))}"]
    return printable("\n".join(lines)) if examples else ""


def _sample_examples(trained: TrainedRun) -> list[Example]:
    corpus = next(trained.splits[name] for name in ("test", "dev", "train") if name in trained.splits)
    examples = corpus.examples or list(corpus.unlabelled)
    spread = examples[:: max(1, len(examples) // 12)]  # a file may be sorted by label
    return sorted(spread, key=lambda example: example.spans == ())[:_SAMPLE_PREDICTIONS]


def _format_prediction(prediction: Prediction) -> str:
    if prediction.spans is not None:
        spans = ", ".join(f"{span.text} [{span.label}]" for span in prediction.spans) or "no spans"
        return spans if prediction.label is None else f"{prediction.label}: {spans}"
    if prediction.labels is not None:
        return ", ".join(prediction.labels) or "no labels"
    return f"{prediction.value:.4g}" if prediction.label is None else f"{prediction.label} ({prediction.score:.2f})"


def _truncate(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= 110 else line[:107] + "..."


def _next_steps(trained: TrainedRun, recipe: Recipe) -> str:
    from finetune.config import named_sources
    from finetune.data.load import has_split
    from finetune.workflows.runs import Run

    assert trained.folder
    tests = named_sources(recipe.test or (recipe.train if "test" in trained.splits else "YOUR_TEST_FILE"))
    if not recipe.test and len(tests) > 1:  # the others are all training data
        tests = [source for source in tests if has_split(source, recipe, "test")]
    program = "finetune" if shutil.which("finetune") else shlex.quote(sys.argv[0])
    program = program if sys.argv[0].endswith("finetune") else f"{shlex.quote(sys.executable)} -m finetune"
    pair = ["--pair", "The second text"] if any(e.pair is not None for e in _sample_examples(trained)) else []
    data_flags = []
    for field in dataclasses.fields(DataConfig):
        value = getattr(recipe, field.name)
        if isinstance(value, bool):
            data_flags.append(f"--{'' if value else 'no-'}{field.name}")
        elif field.name != "task" and value != field.default:
            for item in value if isinstance(value, tuple) else [value]:
                data_flags += ["--" + field.name.replace("_", "-"), str(item)]
    commands = [
        ["predict", str(trained.folder), "--text", "Your own text", *pair],
        *(["evaluate", str(trained.folder), source, *data_flags] for source in tests),
        ["push", str(trained.folder), "YOUR_NAME/YOUR_MODEL"],
    ]
    steps = [f"Open {Run(trained.folder).report} in a browser."] if trained.scores else []
    steps += [f"{program} {shlex.join(words)}" for words in commands]
    return printable("Next\n" + textwrap.indent("\n".join(steps), "  "))


def configure_baselines(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "recipe", metavar="RECIPE", nargs="?", help=f"its data is used: a YAML file, or {', '.join(built_in_recipes())}"
    )
    add("--model", action="append", default=[], metavar="M", help="also fine-tune this encoder")
    add("--skip", action="append", default=[], metavar="NAME", help="leave this model out; may be repeated")
    add("--json", action="store_true", help="print the table as JSON")
    add_settings(parser, Recipe, only=BASELINE_SETTINGS)


def run_baselines(arguments: argparse.Namespace) -> None:
    from finetune.metrics.comparison import render_ranking

    results = baselines(**keywords(arguments))
    if arguments.json:
        rows = [
            row.to_json() | {"run": str(results.runs[row.model]), "cheapest": row.model == results.cheapest}
            for row in results.ranking
        ]
        print(json.dumps(rows, indent=2))
    else:
        print(f"{results.split.capitalize()} scores\n{render_ranking(results.ranking)}\n")
        print(_baselines_advice(results))


def _baselines_advice(results: BaselineResults) -> str:
    from finetune.metrics.render import figure_text

    lines = [f"{name} is left out: {reason}" for name, reason in results.left_out.items()]
    if unseen := results.unseen:
        figures = ", ".join(f"{name} {figure_text(*headline)}" for name, headline in unseen.items())
        lines.append(f"Some {results.split} texts are also in the training data. On the unseen ones alone: {figures}.")
    if results.is_sample:
        lines.append(_SAMPLE_CAVEAT)
    if name := results.cheapest:
        run = results.runs[name]
        lines.append(f"The cheapest that is not significantly worse than the best on dev: {name}, in {run}.")
    else:
        folder = next(iter(results.runs.values())).parent
        lines.append(f"No model is named, since a choice needs dev data: give --dev FILE. The runs are in {folder}.")
    return printable("\n".join(lines))
