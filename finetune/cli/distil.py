"""finetune distil"""

import argparse
import dataclasses
import json

from finetune.cli.main import add_settings, parse_settings
from finetune.config import LLMConfig, Recipe
from finetune.console import printable


def configure_distil(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("teacher", metavar="MODEL", help="the teacher: a run, a folder, a hub id, or a file of rules or of a prompt")
    add("--data", action="append", default=[], metavar="F", help="texts, with or without labels; may be repeated")
    add("--json", action="store_true", help="print the comparison as JSON")
    names = {field.name for field in dataclasses.fields(Recipe)} - {"train", "teacher", "sample", "method"}
    add_settings(parser, Recipe, only=names)
    add_settings(parser, LLMConfig)


def run_distil(arguments: argparse.Namespace) -> None:
    from finetune.metrics.comparison import render_ranking
    from finetune.metrics.render import figure_text, figure_title
    from finetune.workflows.distil import distil
    from finetune.workflows.train import publish

    recipe = parse_settings(arguments, Recipe)
    distilled = distil(recipe, arguments.data, parse_settings(arguments, LLMConfig))
    run, split, ranking, agreement = distilled.run, distilled.split, distilled.ranking, distilled.agreement
    if not run.folder:
        return
    if arguments.json:
        found = {"run": str(run.folder), "split": split, "agreement": agreement and agreement.to_json()}
        print(json.dumps(found | {row.model: row.to_json() for row in ranking}, indent=2), flush=True)
    elif split and agreement:
        name, value = agreement.headline
        print(f"{split.capitalize()} scores\n{render_ranking(ranking)}\n")
        line = f"Agreement, as the student's {figure_title(name)} on the teacher's answers: {figure_text(name, value)}."
        print(printable("\n".join([line, *distilled.notes, f"The student is in {run.folder}."])), flush=True)
    else:
        print(printable(f"The student is in {run.folder}. To set it beside the teacher, give --test FILE."), flush=True)
    publish(run, recipe)
