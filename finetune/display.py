"""Results as DataFrames, and as tables in a notebook."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    import pandas

MAX_ROWS = 60  # that a notebook shows


class Tabular:
    """A result that is best read as a table."""

    _index: Any = None

    def to_frame(self) -> pandas.DataFrame:
        """The result as a DataFrame."""
        import pandas

        records = self._records()
        frame = pandas.DataFrame(
            records, index=self._index if self._index is not None and len(self._index) == len(records) else None
        )
        for name in frame.select_dtypes(float):  # a gap must not turn whole numbers into floats
            values = [record.get(str(name)) for record in records]
            if {*map(type, values)} == {int, type(None)}:
                frame[name] = pandas.array(values)
        return frame

    def _records(self) -> list[Mapping[str, Any]]:
        """One for each row."""
        raise NotImplementedError

    def _repr_html_(self) -> str:
        return html_table(self.to_frame())


class Table[T](list[T], Tabular):
    """A list of records."""

    def indexed_like(self, data: Any) -> Self:
        """With a record for each row of a pandas DataFrame or Series, `to_frame()` lines up with it."""
        self._index = data.index if hasattr(data, "iloc") else None
        return self

    def _records(self) -> list[Mapping[str, Any]]:
        return list(map(as_record, self))


def as_record(item: Any) -> Mapping[str, Any]:
    if dataclasses.is_dataclass(item):
        return {field.name: getattr(item, field.name) for field in dataclasses.fields(item)}
    record: Mapping[str, Any] = item._asdict() if isinstance(item, tuple) else item  # type: ignore[attr-defined]
    return record


def html_table(frame: pandas.DataFrame) -> str:
    return as_plain_html(frame.to_html(index=False, max_rows=MAX_ROWS, na_rep="", float_format="{:.4g}".format))


def as_plain_html(html: str) -> str:
    """A notebook would typeset what lies between two dollar signs of a user's text."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'
