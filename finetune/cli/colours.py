"""A tagger's answer for a terminal."""

from collections.abc import Sequence

from finetune.console import printable
from finetune.data.types import Prediction

_COLOURS = (36, 33, 35, 32, 34, 31, 96, 93, 95, 92, 94, 91)


def coloured(prediction: Prediction, labels: Sequence[str], has_colour: bool) -> str:
    """The text, with each span as [words LABEL score]."""
    parts, position = [], 0
    for span in sorted(prediction.spans or (), key=lambda span: span.start):
        words, label = printable(prediction.text[span.start : span.end]), printable(span.label)
        about = label if span.score is None else f"{label} {span.score:.2f}"
        colour = _COLOURS[labels.index(span.label) % len(_COLOURS)] if span.label in labels else 39
        shown = f"\x1b[{colour}m[\x1b[1m{words}\x1b[22m {about}]\x1b[0m" if has_colour else f"[{words} {about}]"
        parts += [printable(prediction.text[position : span.start]), shown]
        position = max(position, span.end)
    return "".join([*parts, printable(prediction.text[position:])])
