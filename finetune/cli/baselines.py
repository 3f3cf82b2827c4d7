"""finetune baselines"""

import argparse
import dataclasses
import json
from typing import TYPE_CHECKING

from finetune.cli.flags import add_settings, given_settings
from finetune.config import PARTS, Recipe, built_in, load_recipe
from finetune.console import printable
from finetune.reading import Reading

if TYPE_CHECKING:
    from finetune.workflows.baselines import Ladder

# A recipe's other settings were chosen for its own model, and its `out` is that model's run.
SHARED = (*PARTS, "sample", "seed", *(field.name for field in dataclasses.fields(Reading)))


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("recipe", metavar="RECIPE", nargs="?", help=f"its data is used: a YAML file, or {', '.join(built_in())}")
    add("--model", dest="encoders", action="append", default=[], metavar="M", help="also fine-tune this encoder")
    add("--skip", action="append", default=[], metavar="NAME", help="leave this model out; may be repeated")
    add("--json", action="store_true", help="print the table as JSON")
    add_settings(parser, Recipe, only=(*SHARED, "out", "overwrite", "device", "fast_paths", "disable_fast_path"))


def run(arguments: argparse.Namespace) -> None:
    given = given_settings(arguments, Recipe)
    whole = load_recipe(arguments.recipe, given)
    recipe = Recipe(**{name: getattr(whole, name) for name in {*SHARED, *given}})

    from finetune.metrics.score import render_standings
    from finetune.workflows.baselines import baselines

    ladder = baselines(recipe, arguments.encoders, arguments.skip)
    if arguments.json:
        rows = [
            row.to_json() | {"run": str(ladder.runs[row.model]), "cheapest": row.model == ladder.cheapest}
            for row in ladder.standings
        ]
        print(json.dumps(rows, indent=2))
    else:
        print(f"{ladder.part.capitalize()} scores\n{render_standings(ladder.standings)}\n\n{_advice(ladder, recipe)}")


def _advice(ladder: "Ladder", recipe: Recipe) -> str:
    lines = [f"{name} is left out: {reason}" for name, reason in ladder.left_out.items()]
    if recipe.sample:
        lines.append("The sample is small and model-labelled: these scores are no benchmark.")
    if ladder.cheapest:
        run = ladder.runs[ladder.cheapest]
        lines.append(f"The cheapest that is not significantly worse than the best on dev: {ladder.cheapest}, in {run}.")
    else:
        folder = next(iter(ladder.runs.values())).parent
        lines.append(f"No model is named, since a choice needs dev data: give --dev FILE. The runs are in {folder}.")
    return printable("\n".join(lines))
