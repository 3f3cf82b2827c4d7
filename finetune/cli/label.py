"""finetune label select, rules, llm and review"""

import argparse
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from finetune.cli.main import add_action, add_settings, given_settings, parse_settings
from finetune.cli.predict import MODEL_HELP
from finetune.config import DataConfig, InferenceConfig, LLMConfig
from finetune.console import grid, log, one_line
from finetune.data.columns import NO_LABELS
from finetune.data.types import Example, Prediction
from finetune.errors import UserError
from finetune.workflows.outputs import (
    output_file,
    require_apart,
    require_json_lines,
    require_kept,
    require_replaceable,
    write_records,
)

if TYPE_CHECKING:
    from finetune.models.base import Model

_EXPORT_FLAGS = ("count", "below", "all")  # of review
_MERGE_FLAGS = ("all_checked", "new_labels", "reviewed_only", "merge_encoding")


def configure_label(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    about = "Choose the items of a pool that are most worth labelling next."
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
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="decides samples and ties. Default: 0.")
    add_settings(parser, DataConfig, InferenceConfig)


def _run_select(arguments: argparse.Namespace) -> None:
    from finetune.workflows.label import select

    if arguments.count < 1 or arguments.seed < 0:
        raise UserError("--count must be at least 1, and --seed at least 0.")
    _require_free(arguments.out, arguments, arguments.pool, *arguments.labelled)
    require_json_lines(arguments.out)
    model, config = _model_and_config(arguments)
    select(arguments.pool, arguments.count, arguments.labelled, model, config, arguments.seed, arguments.out)


def _configure_rules(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("rules", metavar="RULES.yaml", help="keywords, patterns and gazetteers, each with its label")
    _add_pool(parser)
    parser.add_argument("--gold", metavar="FILE", help="labelled texts that give each rule its precision and weight")
    parser.add_argument("--weighted", type=Path, metavar="NEW.yaml", help="write a copy of the rules with the weights")
    add_settings(parser, DataConfig)


def _run_rules(arguments: argparse.Namespace) -> None:
    from finetune.labelling.rules.model import RuleLabeller, RulesModel
    from finetune.labelling.rules.parse import read_rules
    from finetune.labelling.yaml_file import read_yaml
    from finetune.workflows.label import read_pool

    file = read_rules(read_yaml(arguments.rules))
    _check_rules_outputs(arguments, [*map(str, file.paths), arguments.file, arguments.gold])
    model, config = RulesModel(file), given_settings(arguments, DataConfig)
    labeller = RuleLabeller(model)
    if arguments.gold:
        # --label-column is then the gold's: texts that are still to be labelled have no such column.
        bare = config | {"label_column": None}
        ignores_labels = config.get("label_column") == NO_LABELS
        labeller.weigh(model.labelled(arguments.gold, **(bare if ignores_labels else config)))
        config = config if ignores_labels or arguments.relabel or arguments.gold == arguments.file else bare
    pool = read_pool(arguments.file, model, config, arguments.relabel)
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
    elif arguments.out:
        print(_format_rules_report(labeller.report()))
    else:
        log(_format_rules_report(labeller.report()))


def _check_rules_outputs(arguments: argparse.Namespace, inputs: list[str | None]) -> None:
    out, weighted = arguments.out, arguments.weighted
    require_json_lines(out)
    _require_free(out, arguments, *inputs)
    _require_free(weighted, arguments, *inputs, flag="--weighted")
    if weighted and not arguments.gold:
        raise UserError("--weighted writes the weights that gold gives. Give --gold FILE.")
    if weighted and (weighted.suffix.lower() not in (".yaml", ".yml") or weighted == out):
        raise UserError("--weighted writes a rules file. Give it a name of its own that ends in .yaml.")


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
    from tqdm import tqdm

    from finetune.labelling.llm.model import PromptedModel
    from finetune.labelling.llm.prompt import read_prompt
    from finetune.labelling.yaml_file import read_yaml
    from finetune.workflows.label import read_pool

    settings = parse_settings(arguments, LLMConfig)
    require_json_lines(arguments.out)
    require_apart(arguments.out, "--out", [arguments.prompt, arguments.file, *vars(arguments).get("labels", ())], [])
    if arguments.json and not arguments.out:
        raise UserError("--json prints the report, so the labels need a file. Give --out.")
    model = PromptedModel(read_prompt(read_yaml(arguments.prompt), settings.llm_model), settings)
    if arguments.out:  # where there are answers already, it may be the file of a run that is being resumed
        require_replaceable(arguments.out, arguments.overwrite or bool(model.cache.answers))
    pool = read_pool(arguments.file, model, given_settings(arguments, DataConfig), arguments.relabel)

    def label(examples: Sequence[Example]) -> Iterator[Prediction]:
        with closing(model.stream_until_cap(examples)) as answers:
            yield from tqdm(answers, total=len(examples), unit="text", leave=False, disable=None)

    records: Iterable[dict[str, Any]] = pool.labelled(label)
    if arguments.out and not arguments.overwrite and arguments.out.expanduser().is_file():
        records = list(records)
        require_kept(arguments.out.expanduser(), records)
    write_records(records, arguments.out)
    log(model.usage.summary(model.endpoint.requests))
    if model.usage.outcomes["not_asked"] or model.usage.outcomes["failed"]:
        log("The same command again asks only for what is missing.")
    if arguments.json:
        print(json.dumps(model.usage.to_json(model.endpoint.requests), indent=2))


def _configure_review(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="items, with or without labels, in any format that train reads")
    _add_out(parser, "NAME.xlsx, NAME.csv or Label Studio's NAME.json; to merge, NAME.jsonl")
    parser.add_argument("--model", help="a model that suggests the missing labels and ranks the others")

    sending = parser.add_argument_group("sending items out")
    sending.add_argument("--count", type=int, metavar="N", help="only the N least sure")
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
    from finetune.workflows import review

    _check_review_flags(arguments)
    _check_review_out(arguments)
    model, config = _model_and_config(arguments)
    if arguments.merge:
        encoding = arguments.merge_encoding or "utf-8"
        corrections = review.Corrections(arguments.merge, encoding, arguments.all_checked, arguments.new_labels)
        review.merge_corrections(arguments.file, corrections, arguments.out, config, model, arguments.reviewed_only)
    else:
        if model:
            from finetune.workflows.out_of_fold import OutOfFoldModel

            model = OutOfFoldModel(model, arguments.model, parse_settings(arguments, InferenceConfig))
        limits = review.ReviewFilter(arguments.count, arguments.below, arguments.all)
        review.export_items(arguments.file, arguments.out, config, model, limits)


def _check_review_flags(arguments: argparse.Namespace) -> None:
    for name in _EXPORT_FLAGS if arguments.merge else _MERGE_FLAGS:
        if getattr(arguments, name):
            remedy = "does not go with --merge. Leave it out" if arguments.merge else "needs --merge REVIEWED"
            raise UserError(f"--{name.replace('_', '-')} {remedy}.")
    if arguments.count is not None and arguments.count < 1:
        raise UserError("--count must be at least 1.")
    if arguments.below is not None and not 0 < arguments.below <= 1:
        raise UserError("--below is a probability. Give one above 0 and at most 1, such as 0.8.")


def _check_review_out(arguments: argparse.Namespace) -> None:
    from finetune.workflows import review

    out = arguments.out
    if not arguments.merge and (out is None or out.suffix.lower() not in review.WRITERS):
        raise UserError("Give --out NAME.xlsx or NAME.csv for a spreadsheet, or NAME.json for Label Studio.")
    for path in [out] if arguments.merge else [out, review.config_beside(out)]:
        _require_free(path, arguments, arguments.file, arguments.merge)
    if arguments.merge:
        require_json_lines(out)


def _add_out(parser: argparse.ArgumentParser, about: str = "write the JSON lines here, not to standard output") -> None:
    parser.add_argument("--out", type=Path, help=about)
    parser.add_argument("--overwrite", action="store_true", help="replace an output file that exists")


def _add_pool(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="texts in any format that train reads; - for stdin")
    _add_out(parser)
    parser.add_argument("--json", action="store_true", help="print the report as JSON; the labels then need --out")
    parser.add_argument("--relabel", action="store_true", help="also label the texts that have a label")


def _model_and_config(arguments: argparse.Namespace) -> tuple[Model | None, DataConfig]:
    """For a step that can do without --model."""
    from finetune.workflows.predict import load_named

    settings = given_settings(arguments, DataConfig)
    config = parse_settings(arguments, InferenceConfig)
    if not arguments.model:
        return None, DataConfig.parse(settings)
    model = load_named(arguments.model, config, arguments.out)
    return model, model.data_config(**settings)


def _require_free(out: Path | None, arguments: argparse.Namespace, *inputs: str | None, flag: str = "--out") -> None:
    """It is no input, and replaces an earlier file only with --overwrite."""
    given = vars(arguments)
    require_apart(out, flag, [*inputs, *given.get("labels", ())], [given.get("model")])
    if out:
        require_replaceable(out, arguments.overwrite)
