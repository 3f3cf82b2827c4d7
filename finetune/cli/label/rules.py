"""finetune label rules"""

import argparse
import json
from pathlib import Path
from typing import Any

from finetune.cli.flags import add_settings, given_settings
from finetune.errors import UserError
from finetune.messages import say
from finetune.reading import Reading


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("rules", metavar="RULES.yaml", help="keywords, patterns and gazetteers, each with its label")
    add_pool(parser)
    parser.add_argument("--gold", metavar="FILE", help="labelled texts that give each rule its precision and weight")
    parser.add_argument("--weighted", type=Path, metavar="NEW.yaml", help="write a copy of the rules with the weights")
    add_settings(parser, Reading)


def add_pool(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="texts in any format that train reads; - for stdin")
    parser.add_argument("--out", type=Path, help="write the JSON lines here, not to standard output")
    parser.add_argument("--json", action="store_true", help="print the report as JSON; the labels then need --out")
    parser.add_argument("--relabel", action="store_true", help="also label the texts that have a label")


def run(arguments: argparse.Namespace) -> None:
    from finetune.labelling.rules import RuleLabeller, render
    from finetune.models.rules.file import read_rules
    from finetune.models.rules.model import RulesModel
    from finetune.models.written import read_written
    from finetune.workflows.labelled_files import write_records
    from finetune.workflows.machine_labels import read_pool
    from finetune.workflows.outputs import output_file

    file = read_rules(read_written(arguments.rules))
    _check_outputs(arguments, [*map(str, file.paths), arguments.file, arguments.gold])
    model, reading = RulesModel(file), given_settings(arguments, Reading)
    labeller = RuleLabeller(model)
    if arguments.gold:
        labeller.weigh(model.labelled(arguments.gold, **reading))
    pool = read_pool(arguments.file, model, _of_pool(arguments, reading), arguments.relabel)
    rows = pool.labelled(labeller.label, model.source)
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
        (print if arguments.out else say)(render(labeller.report()))


def _of_pool(arguments: argparse.Namespace, reading: dict[str, Any]) -> dict[str, Any]:
    """Beside gold, --label-column is the gold's: texts that are still to be labelled have no such column."""
    is_golds_alone = arguments.gold and arguments.gold != arguments.file and not arguments.relabel
    return reading | {"label_column": None} if is_golds_alone else reading


def _check_outputs(arguments: argparse.Namespace, inputs: list[str | None]) -> None:
    from finetune.cli.answering import require_apart
    from finetune.workflows.labelled_files import require_json_lines

    out, weighted = arguments.out, arguments.weighted
    require_json_lines(out)
    require_apart(out, "--out", inputs, ())
    require_apart(weighted, "--weighted", inputs, ())
    if weighted and not arguments.gold:
        raise UserError("--weighted writes the weights that gold gives. Give --gold FILE.")
    if weighted and (weighted.suffix.lower() not in (".yaml", ".yml") or weighted == out):
        raise UserError("--weighted writes a rules file. Give it a name of its own that ends in .yaml.")
