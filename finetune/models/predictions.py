"""Lists of answers that turn into a DataFrame, and show their spans in a notebook."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from html import escape
from itertools import pairwise
from typing import Any
from zlib import crc32

from finetune.console import printable
from finetune.data.types import SOURCE, PredictedSpan, Prediction
from finetune.display import MAX_ROWS, Table, as_plain_html

_COLUMNS = ("text", "label", "labels", "value", "score", "spans", "tokens", "tags")


class Predictions(Table[Prediction]):
    def _records(self) -> list[Mapping[str, Any]]:
        names = [name for name in _COLUMNS if any(getattr(answer, name) is not None for answer in self)]
        return [{name: getattr(answer, name) for name in names} for answer in self]

    def _repr_html_(self) -> str:
        if all(answer.spans is None for answer in self):
            return super()._repr_html_()
        return _page(self[:MAX_ROWS], len(self))


class Records(Table[dict[str, Any]]):
    """The JSON lines of `predict`, as dicts."""

    def _repr_html_(self) -> str:
        if not any(SOURCE in record and isinstance(record.get("spans"), list) for record in self):
            return super()._repr_html_()
        try:
            return _page([_as_prediction(record) for record in self[:MAX_ROWS]], len(self))
        except TypeError:  # the spans are a column of the input
            return super()._repr_html_()


def _as_prediction(record: Mapping[str, Any]) -> Prediction:
    spans = tuple(PredictedSpan(**span) for span in record.get("spans") or ())
    return Prediction(record["text"], "(abstained)" if record.get("abstained") else record.get("label"), spans=spans)


def _page(shown: Sequence[Prediction], total: int) -> str:
    more = f"<p>{total - len(shown):,} more are not shown.</p>" if total > len(shown) else ""
    return as_plain_html("".join(map(_highlighted, shown)) + more)


def _highlighted(answer: Prediction) -> str:
    marks: defaultdict[int, str] = defaultdict(str)
    for span in sorted(answer.spans or (), key=lambda span: (span.start, -span.end)):
        hue = crc32(span.label.encode(errors="replace")) % 360
        marks[span.start] += f'<mark style="background: hsl({hue} 80% 85%); color: black; padding: 0 0.2em">'
        marks[span.end] = f" <small><b>{_text(span.label)}</b></small></mark>" + marks[span.end]
    edges = sorted({0, *marks, len(answer.text)})
    text = "".join(marks[start] + _text(answer.text[start:end]) for start, end in pairwise([*edges, edges[-1]]))
    intent = "" if answer.label is None else f" <b>{_text(str(answer.label))}</b>"
    return f'<p style="white-space: pre-wrap; line-height: 1.8">{text}{intent}</p>'


def _text(text: str) -> str:
    return escape(printable(text))
