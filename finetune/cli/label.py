"""finetune label select, rules, llm and review"""

import argparse
import json
from pathlib import Path
from typing import Any

from finetune.api.label import label_llm, label_review, label_rules, label_select
from finetune.cli.main import add_action, add_settings, keywords
from finetune.cli.predict import MODEL_HELP
from finetune.config import DataConfig, InferenceConfig, LLMConfig
from finetune.console import grid, log, one_line
from finetune.errors import UserError
from finetune.workflows.outputs import write_records


def configure_label(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    about = "Choose the texts that are most worth labelling next, by active learning."
    _configure_select(add_action(actions, "select", _run_select, about))
    about = "Label text by keywords, regular expressions and gazetteers."
    _configure_rules(add_action(actions, "rules", _run_rules, about))
    _configure_llm(add_action(actions, "llm", _run_llm, "Label text by prompting a language model."))
    about = "Send uncertain labels to a spreadsheet or Label Studio, and merge the corrections back."
    _configure_review(add_action(actions, "review", _run_review, about))


def run_label(arguments: argparse.Namespace) -> None:
    arguments.action(arguments)


def _configure_select(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pool", metavar="POOL", help="texts in any format that train reads; - for stdin")
    parser.add_argument("--count", type=int, required=True, metavar="N", help="how many items to choose")
    parser.add_argument("--model", help=f"{MODEL_HELP}; without one, the choice is by diversity alone")
    parser.add_argument(
        "--labelled", action="append", default=[], metavar="FILE", help="items not to choose again; may be repeated"
    )
    _add_out(parser)
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="the random seed. Default: 0.")
    add_settings(parser, DataConfig, InferenceConfig)


def _run_select(arguments: argparse.Namespace) -> None:
    _print_records(label_select(**keywords(arguments)), arguments)


def _configure_rules(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("rules", metavar="RULES.yaml", help="keywords, patterns and gazetteers, each with its label")
    _add_pool(parser)
    parser.add_argument("--gold", metavar="FILE", help="labelled texts that give each rule its precision and weight")
    parser.add_argument("--weighted", type=Path, metavar="NEW.yaml", help="write a copy of the rules with the weights")
    add_settings(parser, DataConfig)


def _run_rules(arguments: argparse.Namespace) -> None:
    labelled = label_rules(**keywords(arguments))
    if arguments.json:
        print(json.dumps(labelled.report, indent=2))
        return
    _print_records(labelled, arguments)
    (print if arguments.out else log)(_format_rules_report(labelled.report))


def _format_rules_report(report: dict[str, Any]) -> str:
    has_gold = "gold_examples" in report
    gold_titles = ["gold votes", "precision"] if has_gold else []
    header = ["rule", "label", "texts", "coverage", "conflicts", *gold_titles, "weight"]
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


def _configure_llm(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("prompt", metavar="PROMPT.yaml", help="the model, the guidelines, the labels and some examples")
    _add_pool(parser)
    add_settings(parser, LLMConfig, DataConfig)


def _run_llm(arguments: argparse.Namespace) -> None:
    if arguments.json and not arguments.out:
        raise UserError("--json prints the report, so the labels need a file. Give --out.")
    labelled = label_llm(**keywords(arguments))
    _print_records(labelled, arguments)
    if arguments.json:
        print(json.dumps(labelled.report, indent=2))


def _configure_review(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="FILE", help="items, with or without labels, in any format that train reads")
    _add_out(parser, "NAME.xlsx, NAME.csv or Label Studio's NAME.json; to merge, NAME.jsonl")
    parser.add_argument("--model", help="a model that suggests the missing labels and ranks the others")

    sending = parser.add_argument_group("sending items out")
    sending.add_argument("--count", type=int, metavar="N", help="only the N least certain")
    sending.add_argument("--below", type=float, metavar="P", help="only those with a certainty below P")
    sending.add_argument("--all", action="store_true", help="also those that a person has labelled")

    merging = parser.add_argument_group("merging corrections back")
    merging.add_argument("--merge", metavar="REVIEWED", help="the corrected sheet, or Label Studio's JSON export")
    merging.add_argument("--all-checked", action="store_true", help="a person read every row, marked or not")
    merging.add_argument("--new-labels", action="store_true", help="accept labels that were not known before")
    merging.add_argument("--reviewed-only", action="store_true", help="write only the items that a person labelled")
    merging.add_argument("--merge-encoding", metavar="NAME", help="the encoding of a corrected CSV, if not UTF-8")
    add_settings(parser, DataConfig, InferenceConfig)


def _run_review(arguments: argparse.Namespace) -> None:
    _print_records(label_review(**keywords(arguments)), arguments)


def _print_records(records: list[dict[str, Any]], arguments: argparse.Namespace) -> None:
    if not arguments.out:
        write_records(records, None)


def _add_out(parser: argparse.ArgumentParser, about: str = "write the JSON lines here, not to standard output") -> None:
    parser.add_argument("--out", type=Path, help=about)
    parser.add_argument("--overwrite", action="store_true", help="replace an output file that exists")


def _add_pool(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="FILE", help="texts in any format that train reads; - for stdin")
    _add_out(parser)
    parser.add_argument("--json", action="store_true", help="print the report as JSON; the labels then need --out")
    parser.add_argument("--relabel", action="store_true", help="also label the texts that have a label")
