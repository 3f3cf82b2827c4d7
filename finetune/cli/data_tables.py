"""What `data split` and `data agreement` print."""

from collections import Counter
from typing import Any

from finetune.metrics.score import figure_text, figure_title
from finetune.scoring.grid import grid
from finetune.workflows.agreement import Agreement
from finetune.workflows.data import Split

_MOST_LABELS, _MOST_PAIRS, _MOST_DISPUTES = 30, 30, 10


def split_lines(split: Split) -> list[str]:
    parts = list(split.parts.values())
    totals = sum((Counter(part.labels) for part in parts), Counter[str]())
    labels = [label for label, _ in totals.most_common()]
    footer = [f"These are {_MOST_LABELS} of {len(labels):,} labels; --json gives them all."] * (
        len(labels) > _MOST_LABELS
    )
    del labels[_MOST_LABELS // 2 : -_MOST_LABELS // 2]
    sums = [sum(part.labels.values()) for part in parts]
    rows = [["rows", *(_share(part.examples, sum(other.examples for other in parts)) for part in parts)]]
    if split.task and any(part.unlabelled for part in parts):
        rows += [["without a label", *(_share(part.unlabelled, part.examples) for part in parts)]]
    rows += [
        [f"  {label}", *(_share(p.labels.get(label, 0), n) for p, n in zip(parts, sums, strict=True))]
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


def _share(count: int, total: int) -> str:
    return f"{count:,} {count / max(total, 1):6.1%}"


def agreement_lines(result: Agreement) -> list[str]:
    metric = result.skyline.metric
    title = "span F1" if result.task == "ner" else figure_title(metric)
    pairs = sorted(result.pairs, key=lambda pair: -pair.items)[:_MOST_PAIRS]
    rows = [
        [*pair.raters, f"{pair.items:,}", _kappa(pair.cohen_kappa), figure_text(metric, pair.score)] for pair in pairs
    ]
    lines = [
        f"Cohen's kappa {_kappa(result.cohen_kappa)}   raters {len(result.raters):,}   items {result.items:,}",
        f"Skyline: {title} {figure_text(metric, result.skyline.value)}, scoring one rater against another.",
        "",
        *grid(["rater", "rater", "items", "kappa", title], rows, names=2),
        "",
        f"Disputed items: {len(result.disputed):,}",
    ]
    for dispute in result.disputed[:_MOST_DISPUTES]:
        lines += [f"{dispute.where}: {_short(dispute.text)}"]
        lines += [f"  {rater}: {_short(_answer(answer))}" for rater, answer in dispute.answers.items()]
    is_cut = len(result.pairs) > _MOST_PAIRS or len(result.disputed) > _MOST_DISPUTES
    return lines + ["", "--json gives every pair and disputed item."] * is_cut


def _kappa(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.4f}"


def _answer(answer: Any) -> str:
    if isinstance(answer, list):
        return ", ".join(map(_answer, answer)) or "-"
    return f"{answer['text']} ({answer['label']})" if isinstance(answer, dict) else str(answer)


def _short(text: str) -> str:
    return text if len(text) <= 100 else text[:97] + "..."
