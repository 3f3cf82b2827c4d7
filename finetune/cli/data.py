"""finetune data check, convert, split and agreement"""

import argparse
import dataclasses
import json
import typing
from collections import Counter
from pathlib import Path
from typing import Any

from finetune.api.data import data_agreement, data_check, data_convert, data_split
from finetune.cli.main import add_action, add_settings, keywords
from finetune.config import SPLITS, DataConfig, Sources, SplitConfig
from finetune.console import grid, one_line
from finetune.data.tag_schemes import Scheme

if typing.TYPE_CHECKING:
    from finetune.data.validate import Summary
    from finetune.workflows.agreement import Agreement
    from finetune.workflows.data import SplitSummary

_MAX_LABELS, _MAX_PAIRS, _MAX_DISPUTES = 30, 30, 10  # shown without --json


def configure_data(parser: argparse.ArgumentParser) -> None:
    from finetune.data.write import WRITERS

    actions = parser.add_subparsers(required=True, metavar="ACTION")

    check = add_action(actions, "check", _run_check, "Summarise labelled data, and report its problems.")
    check.add_argument("files", metavar="FILE", nargs="+", help="a file, a folder, a URL or a hub data set")
    check.add_argument("--json", action="store_true", help="print a list with an object for each file")

    convert = add_action(actions, "convert", _run_convert, "Write labelled data in another format.")
    convert.add_argument("data", metavar="IN", help="a file, a folder, a URL or a hub data set")
    convert.add_argument("out", metavar="OUT", type=Path, help="the file to write; its suffix picks the format")
    convert.add_argument("--format", choices=list(WRITERS), help="the format, whatever the suffix")
    convert.add_argument(
        "--scheme", choices=typing.get_args(Scheme), type=_scheme_name, default="bio", help="tag scheme"
    )
    convert.add_argument("--part", choices=SPLITS, help="which split of a folder or a hub data set")
    convert.add_argument("--overwrite", action="store_true", help="replace OUT if it exists")

    about = "Write train, dev and test splits, with the rows unchanged and duplicates kept together."
    split = add_action(actions, "split", _run_split, about)
    split.add_argument("data", metavar="FILE", help="a file or a folder")
    split.add_argument("--out", metavar="DIR", type=Path, required=True, help="the folder to write the splits in")
    split.add_argument("--json", action="store_true", help="print the splits' sizes and labels as JSON")
    add_settings(split, SplitConfig, DataConfig)

    about = "Measure how well raters agree, and list the items where they differ."
    agreement = add_action(actions, "agreement", _run_agreement, about)
    agreement.add_argument("files", metavar="FILE", nargs="+", help="a file for each rater, or one that has them all")
    agreement.add_argument(
        "--raters", default=(), metavar="COLUMNS", help="in one file, the raters' columns, with commas"
    )
    agreement.add_argument("--json", action="store_true", help="print the figures and every disputed item as JSON")

    for action in (check, convert, agreement):
        add_settings(action, DataConfig)


def run_data(arguments: argparse.Namespace) -> None:
    arguments.action(arguments)


def _scheme_name(name: str) -> str:
    return {"iob2": "bio", "iobes": "bioes", "biluo": "bilou", "ioe": "ioe2"}.get(name.lower(), name.lower())


def _run_check(arguments: argparse.Namespace) -> None:
    summaries = data_check(Sources(arguments.files), **keywords(arguments, "files"))
    if arguments.json:
        print(json.dumps([dataclasses.asdict(summary) for summary in summaries], indent=2))
        return
    for position, summary in enumerate(summaries):
        if position:
            print()
        print(_shown(_check_lines(summary)))


def _run_convert(arguments: argparse.Namespace) -> None:
    data_convert(**keywords(arguments))


def _run_split(arguments: argparse.Namespace) -> None:
    result = data_split(**keywords(arguments))
    print(json.dumps(dataclasses.asdict(result), indent=2) if arguments.json else _shown(_split_lines(result)))


def _run_agreement(arguments: argparse.Namespace) -> None:
    result = data_agreement(**keywords(arguments))
    print(json.dumps(dataclasses.asdict(result), indent=2) if arguments.json else _shown(_agreement_lines(result)))


def _shown(lines: list[str]) -> str:
    return "\n".join(map(one_line, lines))


def _check_lines(summary: Summary) -> list[str]:
    labels = [f"{label} {count:,}" for label, count in summary.labels.items()]
    if len(labels) > _MAX_LABELS:
        labels[_MAX_LABELS // 2 : -_MAX_LABELS // 2] = ["..."]
    sections = {
        f"{'Span types' if summary.task == 'ner' else 'Labels'} ({len(summary.labels):,})": labels,
        "Values": [f"{name} {value:g}" for name, value in summary.values.items()],
        "Characters": [f"{name} {value:,}" for name, value in summary.characters.items()],
    }
    return [
        f"{summary.file}: {summary.examples:,} examples" + (f", task {summary.task}" if summary.task else ""),
        *(f"  {title}: {', '.join(items)}" for title, items in sections.items() if items),
        *(f"  {choice}" for choice in summary.choices),
        *([f"  ! {finding}" for finding in summary.findings] or ["  Nothing wrong was found."]),
    ]


def _split_lines(summary: SplitSummary) -> list[str]:
    splits = list(summary.parts.values())
    totals = sum((Counter(split.labels) for split in splits), Counter[str]())
    labels = [label for label, _ in totals.most_common()]
    footer = []
    if len(labels) > _MAX_LABELS:
        footer.append(f"These are {_MAX_LABELS} of {len(labels):,} labels; --json gives them all.")
        del labels[_MAX_LABELS // 2 : -_MAX_LABELS // 2]
    examples = sum(split.examples for split in splits)
    rows = [["rows", *(_format_share(split.examples, examples) for split in splits)]]
    if summary.task and any(split.unlabelled for split in splits):
        rows.append(["without a label", *(_format_share(split.unlabelled, split.examples) for split in splits)])
    for label in labels:
        shares = [_format_share(split.labels.get(label, 0), sum(split.labels.values())) for split in splits]
        rows.append([f"  {label}", *shares])
    if summary.task == "regression":
        rows.append(["mean value", *("" if split.mean is None else f"{split.mean:.4g}" for split in splits)])
    if any(split.period for split in splits):
        rows.append(["from", *(split.period[0] if split.period else "" for split in splits)])
        rows.append(["to", *(split.period[1] if split.period else "" for split in splits)])
    files = f"Wrote {', '.join(split.file for split in splits)}."
    return [*grid(["", *summary.parts], rows, names=1), *footer, "", *summary.notes, files]


def _format_share(count: int, total: int) -> str:
    return f"{count:,} {count / max(total, 1):6.1%}"


def _agreement_lines(result: Agreement) -> list[str]:
    from finetune.metrics.render import figure_text, figure_title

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
    if len(result.pairs) > _MAX_PAIRS or len(result.disputed) > _MAX_DISPUTES:
        lines += ["", "--json gives every pair and disputed item."]
    return lines


def _format_kappa(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.4f}"


def _format_rating(answer: Any) -> str:
    if isinstance(answer, list):
        return ", ".join(map(_format_rating, answer)) or "-"
    return f"{answer['text']} ({answer['label']})" if isinstance(answer, dict) else str(answer)


def _truncate(text: str) -> str:
    return text if len(text) <= 100 else text[:97] + "..."
