"""finetune data check, convert, split and agreement"""

import argparse
import dataclasses
import json
import typing
from collections import Counter
from pathlib import Path
from typing import Any

from finetune.cli.main import add_settings, given_settings
from finetune.config import DataConfig
from finetune.console import grid, printable
from finetune.data.formats.detect import PARTS
from finetune.data.tag_schemes import Scheme
from finetune.metrics.score import figure_text, figure_title
from finetune.workflows.agreement import Agreement
from finetune.workflows.data import SplitSummary

_MOST_TABLE_LABELS, _MAX_PAIRS, _MAX_DISPUTES = 30, 30, 10


if typing.TYPE_CHECKING:
    from finetune.data.validate import Summary

_MAX_LABELS = 30


def configure_data(parser: argparse.ArgumentParser) -> None:
    from finetune.config import SplitConfig
    from finetune.data.write import WRITERS

    actions = parser.add_subparsers(required=True, metavar="ACTION")

    about = "Count what labelled data holds, and say what is wrong with it."
    check = actions.add_parser("check", help=about, description=about, allow_abbrev=False)
    check.add_argument("files", metavar="FILE", nargs="+", help="a file, a folder, a URL or a hub data set")
    check.add_argument("--json", action="store_true", help="print a list with an object for each file")
    check.set_defaults(action=_run_check)

    about = "Write labelled data in another format."
    convert = actions.add_parser("convert", help=about, description=about, allow_abbrev=False)
    convert.add_argument("source", metavar="IN", help="a file, a folder, a URL or a hub data set")
    convert.add_argument("out", metavar="OUT", type=Path, help="the file to write; its suffix picks the format")
    convert.add_argument("--format", choices=list(WRITERS), help="the format, whatever the suffix")
    convert.add_argument("--scheme", choices=typing.get_args(Scheme), type=_scheme_name, default="bio", help="for tags")
    convert.add_argument("--part", choices=PARTS, help="which part of a folder or a hub data set")
    convert.add_argument("--overwrite", action="store_true", help="replace OUT if it exists")
    convert.set_defaults(action=_run_convert)

    about = "Write train, dev and test parts, with the rows unchanged and duplicates on one side."
    split = actions.add_parser("split", help=about, description=about, allow_abbrev=False)
    split.add_argument("source", metavar="FILE", help="a file or a folder")
    split.add_argument("--out", metavar="DIR", type=Path, required=True, help="the folder to write the parts in")
    split.add_argument("--json", action="store_true", help="print the parts' sizes and labels as JSON")
    split.set_defaults(action=_run_split)
    add_settings(split, SplitConfig, DataConfig)

    about = "Measure how well raters agree, and list the items that they dispute."
    agreement = actions.add_parser("agreement", help=about, description=about, allow_abbrev=False)
    agreement.add_argument("files", metavar="FILE", nargs="+", help="a file for each rater, or one that has them all")
    agreement.add_argument("--raters", metavar="COLUMNS", help="in one file, the raters' columns, with commas")
    agreement.add_argument("--json", action="store_true", help="print the figures and every disputed item as JSON")
    agreement.set_defaults(action=_run_agreement)

    for action in (check, convert, agreement):
        add_settings(action, DataConfig)


def run_data(arguments: argparse.Namespace) -> None:
    arguments.action(arguments, DataConfig.parse(given_settings(arguments, DataConfig)))


def _scheme_name(name: str) -> str:
    return {"iob2": "bio", "iobes": "bioes", "biluo": "bilou", "ioe": "ioe2"}.get(name.lower(), name.lower())


def _run_convert(arguments: argparse.Namespace, config: DataConfig) -> None:
    from finetune.workflows.data import convert

    choices = arguments.format, arguments.scheme, arguments.part, arguments.overwrite
    convert(arguments.source, arguments.out, config, *choices)


def _run_split(arguments: argparse.Namespace, config: DataConfig) -> None:
    from finetune.config import SplitConfig
    from finetune.workflows.data import split

    result = split(arguments.source, arguments.out, config, SplitConfig.parse(given_settings(arguments, SplitConfig)))
    print(json.dumps(dataclasses.asdict(result), indent=2) if arguments.json else _shown(_split_lines(result)))


def _run_agreement(arguments: argparse.Namespace, config: DataConfig) -> None:
    from finetune.workflows.agreement import agreement

    result = agreement(arguments.files, config, arguments.raters)
    print(json.dumps(dataclasses.asdict(result), indent=2) if arguments.json else _shown(_agreement_lines(result)))


def _shown(lines: list[str]) -> str:
    return "\n".join(printable(line).replace("\n", "\\n") for line in lines)


def _run_check(arguments: argparse.Namespace, config: DataConfig) -> None:
    from finetune.data.validate import check

    summaries = check(arguments.files, config)
    if arguments.json:
        print(json.dumps([dataclasses.asdict(summary) for summary in summaries], indent=2))
        return
    for position, summary in enumerate(summaries):
        print("\n" * bool(position) + _shown(_check_lines(summary)))


def _check_lines(summary: "Summary") -> list[str]:
    labels = [f"{label} {count:,}" for label, count in summary.labels.items()]
    if len(labels) > _MAX_LABELS:
        labels[_MAX_LABELS // 2 : -_MAX_LABELS // 2] = ["..."]
    metadata = {
        f"{'Span types' if summary.task == 'ner' else 'Labels'} ({len(summary.labels):,})": labels,
        "Values": [f"{name} {value:g}" for name, value in summary.values.items()],
        "Characters": [f"{name} {value:,}" for name, value in summary.characters.items()],
    }
    return [
        f"{summary.file}: {summary.examples:,} examples" + (f", task {summary.task}" if summary.task else ""),
        *(f"  {title}: {', '.join(items)}" for title, items in metadata.items() if items),
        *(f"  {choice}" for choice in summary.choices),
        *([f"  ! {finding}" for finding in summary.findings] or ["  Nothing wrong was found."]),
    ]


def _split_lines(split: SplitSummary) -> list[str]:
    parts = list(split.parts.values())
    totals = sum((Counter(part.labels) for part in parts), Counter[str]())
    labels = [label for label, _ in totals.most_common()]
    footer = [f"These are {_MOST_TABLE_LABELS} of {len(labels):,} labels; --json gives them all."] * (
        len(labels) > _MOST_TABLE_LABELS
    )
    del labels[_MOST_TABLE_LABELS // 2 : -_MOST_TABLE_LABELS // 2]
    sums = [sum(part.labels.values()) for part in parts]
    rows = [["rows", *(_format_share(part.examples, sum(other.examples for other in parts)) for part in parts)]]
    if split.task and any(part.unlabelled for part in parts):
        rows += [["without a label", *(_format_share(part.unlabelled, part.examples) for part in parts)]]
    rows += [
        [f"  {label}", *(_format_share(p.labels.get(label, 0), n) for p, n in zip(parts, sums, strict=True))]
        for label in labels
    ]
    if split.task == "regression":
        rows += [["mean value", *("" if part.mean is None else f"{part.mean:.4g}" for part in parts)]]
    if any(part.period for part in parts):
        rows += [
            [title, *(part.period[end] if part.period else "" for part in parts)]
            for end, title in enumerate(("from", "to"))
        ]
    files = f"Wrote {', '.join(part.file for part in parts)}."
    return [*grid(["", *split.parts], rows, names=1), *footer, "", *split.notes, files]


def _format_share(count: int, total: int) -> str:
    return f"{count:,} {count / max(total, 1):6.1%}"


def _agreement_lines(result: Agreement) -> list[str]:
    metric = result.skyline.metric
    title = "span F1" if result.task == "ner" else figure_title(metric)
    pairs = sorted(result.pairs, key=lambda pair: -pair.items)[:_MAX_PAIRS]
    rows = [
        [*pair.raters, f"{pair.items:,}", _format_kappa(pair.cohen_kappa), figure_text(metric, pair.score)]
        for pair in pairs
    ]
    lines = [
        f"Cohen's kappa {_format_kappa(result.cohen_kappa)}   raters {len(result.raters):,}   items {result.items:,}",
        f"Skyline: {title} {figure_text(metric, result.skyline.value)}, scoring one rater against another.",
        "",
        *grid(["rater", "rater", "items", "kappa", title], rows, names=2),
        "",
        f"Disputed items: {len(result.disputed):,}",
    ]
    for dispute in result.disputed[:_MAX_DISPUTES]:
        lines += [f"{dispute.where}: {_truncate(dispute.text)}"]
        lines += [f"  {rater}: {_truncate(_format_rating(answer))}" for rater, answer in dispute.answers.items()]
    is_cut = len(result.pairs) > _MAX_PAIRS or len(result.disputed) > _MAX_DISPUTES
    return lines + ["", "--json gives every pair and disputed item."] * is_cut


def _format_kappa(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.4f}"


def _format_rating(answer: Any) -> str:
    if isinstance(answer, list):
        return ", ".join(map(_format_rating, answer)) or "-"
    return f"{answer['text']} ({answer['label']})" if isinstance(answer, dict) else str(answer)


def _truncate(text: str) -> str:
    return text if len(text) <= 100 else text[:97] + "..."
