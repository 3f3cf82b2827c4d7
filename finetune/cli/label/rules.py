"""finetune label rules"""

import argparse
import json
from pathlib import Path
from typing import Any

from finetune.cli.answering import require_json_lines
from finetune.cli.flags import add_settings, given_settings
from finetune.cli.label.shared import add_pool, require_free
from finetune.console import say
from finetune.data.names import NO_LABELS
from finetune.errors import UserError
from finetune.reading import Reading
from finetune.scoring.grid import grid, one_line


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("rules", metavar="RULES.yaml", help="keywords, patterns and gazetteers, each with its label")
    add_pool(parser)
    parser.add_argument("--gold", metavar="FILE", help="labelled texts that give each rule its precision and weight")
    parser.add_argument("--weighted", type=Path, metavar="NEW.yaml", help="write a copy of the rules with the weights")
    add_settings(parser, Reading)


def run(arguments: argparse.Namespace) -> None:
    from finetune.labelling.rules import RuleLabeller
    from finetune.labelling.yaml_file import read_written
    from finetune.models.rules.file import read_rules
    from finetune.models.rules.model import RulesModel
    from finetune.workflows.machine_labels import read_pool
    from finetune.workflows.outputs import output_file, write_records

    file = read_rules(read_written(arguments.rules))
    _check_outputs(arguments, [*map(str, file.paths), arguments.file, arguments.gold])
    model, reading = RulesModel(file), given_settings(arguments, Reading)
    labeller = RuleLabeller(model)
    if arguments.gold:
        # --label-column is then the gold's: texts that are still to be labelled have no such column.
        bare = reading | {"label_column": None}
        is_pools = reading.get("label_column") == NO_LABELS
        labeller.weigh(model.labelled(arguments.gold, **(bare if is_pools else reading)))
        reading = reading if is_pools or arguments.relabel or arguments.gold == arguments.file else bare
    pool = read_pool(arguments.file, model, reading, arguments.relabel)
    rows = pool.labelled(labeller.label)
    if arguments.json and not arguments.out:
        list(rows)  # for the report alone
    else:
        write_records(rows, arguments.out)
    if arguments.weighted:
        with output_file(arguments.weighted) as output:
            output.write(file.with_weights(model.weights, arguments.weighted.expanduser().parent).encode())
    if arguments.json:
        print(json.dumps(labeller.report(), indent=2))
    else:
        (print if arguments.out else say)(_rendered(labeller.report()))


def _check_outputs(arguments: argparse.Namespace, inputs: list[str | None]) -> None:
    out, weighted = arguments.out, arguments.weighted
    require_json_lines(out)
    require_free(out, arguments, *inputs)
    require_free(weighted, arguments, *inputs, flag="--weighted")
    if weighted and not arguments.gold:
        raise UserError("--weighted writes the weights that gold gives. Give --gold FILE.")
    if weighted and (weighted.suffix.lower() not in (".yaml", ".yml") or weighted == out):
        raise UserError("--weighted writes a rules file. Give it a name of its own that ends in .yaml.")


def _rendered(report: dict[str, Any]) -> str:
    has_gold = "gold_examples" in report
    header = ["rule", "label", "texts", "coverage", "conflicts", *(["gold votes", "precision"] * has_gold), "weight"]
    rows = [
        [rule["name"], rule["label"], f"{rule['texts']:,}", _percent(rule["coverage"]), f"{rule['conflicts']:,}"]
        + ([f"{rule['gold_votes']:,}", _percent(rule["precision"])] if has_gold else [])
        + [f"{rule['weight']:g}"]
        for rule in report["rules"]
    ]
    lines = [
        f"Labelled {report['labelled']:,} of {report['examples']:,} texts (coverage {_percent(report['coverage'])}).",
        f"Matched by a rule: {report['matched']:,}. Conflicts: {report['conflicts']:,}. "
        f"Ties, left unlabelled: {report['ties']:,}.",
    ]
    if report["labels"]:
        lines.append(f"Labels: {', '.join(f'{label} {count:,}' for label, count in report['labels'].items())}.")
    if muted := [rule["name"] for rule in report["rules"] if not rule["weight"]]:
        lines.append(f"These have no vote: {', '.join(muted)}. Gold gives weight 0 to a rule that is mostly wrong.")
    return "\n".join([*grid(header, rows, names=2), "", *map(one_line, lines)])


def _percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.1%}"
