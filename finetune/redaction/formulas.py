"""A spreadsheet's formulas: the strings that they spell, and the sheets, ranges and columns that they name."""

import re
from dataclasses import dataclass, field

from finetune.redaction.records import Value

_TOKEN = r"""(?x)
    "(?P<string>(?:[^"]|"")*+)"
  | '(?P<sheets>(?:[^']|'')++)'!
  | \[(?P<column>(?:'.|[^\[\]'])*+)\]
  | (?P<bare_sheets>[\w.]++(?::[\w.]++)?)!
  | (?P<function>[\w.]++\()
  | (?P<name>[\w.\\$]++)
"""
_PLAIN_NAME = r"\$?[A-Z]{1,3}\$?\d*|\$\d+|[\d.]{1,4}|TRUE|FALSE|_xl.*"  # a place, a small number, or Excel's own
_MAX_SHEET_NAME = 31


def strings_of(formula: str, offset: int = 0) -> list[Value]:
    """`offset` is where the formula lies in its record."""
    return [
        Value(token["string"].replace('""', '"'), offset + token.start() + 1, offset + token.end() - 1, '""')
        for token in re.finditer(_TOKEN, formula)
        if token["string"]
    ]


def texts_of(formula: str) -> list[str]:
    """All that a person may have put in it."""
    tokens = [(token.lastgroup, token[token.lastgroup or 0]) for token in re.finditer(_TOKEN, formula)]
    return [
        text.replace("''", "'").replace('""', '"')
        for kind, text in tokens
        if kind != "function" and not (kind == "name" and re.fullmatch(_PLAIN_NAME, text))
    ]


@dataclass
class Renames:
    """New names by the old ones in lower case, since a formula may spell them in any."""

    sheets: dict[str, str] = field(default_factory=dict)
    ranges: dict[str, str] = field(default_factory=dict)  # tables too
    columns: dict[str, str] = field(default_factory=dict)  # of tables

    def add_sheet(self, old: str, redacted: str, others: list[str]) -> str:
        """A sheet's name is short, has no square brackets, and is like no other."""
        taken = {name.lower() for name in (*others, *self.sheets.values())}
        stem = redacted.replace("[", "(").replace("]", ")")
        name, number = stem[:_MAX_SHEET_NAME].rstrip("'"), 1
        while name.lower() in taken:
            number += 1
            name = f"{stem[: _MAX_SHEET_NAME - 6]} {number}"
        self.sheets[old.lower()] = name
        return name

    def add_range(self, old: str, redacted: str) -> str:
        return self.ranges.setdefault(old.lower(), re.sub(r"[^\w.]", "_", redacted))

    def apply(self, formula: str) -> str:
        return re.sub(_TOKEN, self._renamed, formula)

    def _renamed(self, token: re.Match[str]) -> str:
        if sheets := token["sheets"] or token["bare_sheets"]:
            old = sheets.replace("''", "'").split(":")
            new = [self.sheets.get(name.lower(), name) for name in old]
            return token[0] if new == old else "'" + ":".join(new).replace("'", "''") + "'!"
        if token["column"] and (column := self.columns.get(re.sub("'(.)", r"\1", token["column"]).lower())):
            return "[" + re.sub(r"[\[\]#']", r"'\g<0>", column) + "]"
        return self.ranges.get(token[0].lower(), token[0]) if token["name"] else token[0]
