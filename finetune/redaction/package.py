"""A workbook's zip, as openpyxl writes it: the strings outside its cells, and the search of every part."""

import io
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from html import escape, unescape
from typing import BinaryIO, Literal, NamedTuple
from xml.etree import ElementTree

from finetune.redaction import formulas
from finetune.redaction.records import Cell, Record, Value

# A "title" must stay unlike the others. What is "unknown" cannot be rewritten.
Role = Literal["text", "title", "sheet", "range", "column", "formula", "format", "heading", "font", "unknown"]

_ROLES: dict[Role, str] = {  # each as element@attribute, or an element for its text
    "text": r"(filter|customFilter|inputCells)@val|dataValidation@(prompt|error)(Title)?|cfRule@text|scenario@user"
    r"|\w+@(comment|description|totalsRowLabel)",
    "title": r"(cellStyle|tableStyle|scenario)@name",
    "sheet": r"sheet@name",
    "range": r"(definedName|table)@name|table@displayName",
    "column": r"tableColumn@name",
    "formula": r"f|formula[12]?|definedName|\w+Formula|cfvo@val|hyperlink@location",
    "format": r"numFmt@formatCode",
    "heading": r"(odd|even|first)(Header|Footer)",
    "font": r"(name|rFont)@val|\w+@(typeface|script)",
}
# Settings, numbers, colours, ranges and the package's own addresses, none of which a person types.
_MACHINE = (
    r"[a-z][A-Za-z\d]*|[-+\d.eE:TZ]+|[\dA-F]{6,}|\{[\dA-F-]{36}\}|(\$?[A-Z]{1,3}\$?\d++[: ]?)++|_xlnm\.\w+"
    r"|http://schemas\.(openxmlformats\.org|microsoft\.com)/\S+|application/\S+|/(xl|docProps)/[\w/]+\.xml"
)
_ELEMENT = r'(?s)<sheetData>.*</sheetData>|<(?:\w+:)?(\w+)((?:\s+[\w:]+="[^"]*")*+)\s*/?>([^<]*)'
_HEADING_TEXT = r'&(?:"[^"]*"|K[\dA-Fa-f+-]{6}|\d+|[A-Za-z])|((?:[^&]|&&)+)'  # between codes such as &L and &12


class String(NamedTuple):
    role: Role
    text: str

    def record(self) -> Record:
        if self.role in ("formula", "format"):
            values = [value for value in formulas.strings_of(self.text) if any(map(str.isalnum, value.text))]
        elif self.role == "heading":
            texts = (match for match in re.finditer(_HEADING_TEXT, self.text) if match[1])
            values = [Value(match[1].replace("&&", "&"), *match.span(), "&&") for match in texts]
        else:
            values = [Value(self.text, 0, len(self.text))]
        return Record(self.text, [Cell(None, values, "key" if self.role in ("title", "sheet", "range") else "text")])


def outer_strings(package: bytes) -> list[String]:
    """Those that lie outside the cells."""
    found: dict[String, None] = {}

    def note(string: String) -> str:
        found[string] = None
        return string.text

    rewrite_package(package, note, io.BytesIO())
    return list(found)


def rewrite_package(package: bytes, change: Callable[[String], str], output: BinaryIO) -> None:
    def element(match: re.Match[str]) -> str:
        if not match[1]:
            return match[0]
        attributes = dict(re.findall(r'([\w:]+)="([^"]*)"', match[2]))

        def changed(attribute: str, spelled: str) -> str:
            text = unescape(spelled)
            role = _role(match[1], attribute, text, attributes)
            new = change(String(role, text)) if role else text
            return spelled if new == text else escape(new).replace("\n", "&#10;")

        inside = re.sub(r'([\w:]+)="([^"]*)"', lambda own: f'{own[1]}="{changed(own[1], own[2])}"', match[2])
        xml = match.string
        return xml[match.start() : match.start(2)] + inside + xml[match.end(2) : match.start(3)] + changed("", match[3])

    with zipfile.ZipFile(io.BytesIO(package)) as old, zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED) as new:
        for part in old.namelist():
            new.writestr(part, re.sub(_ELEMENT, element, old.read(part).decode()))


def all_strings(package: BinaryIO) -> Iterator[tuple[str, str | None, String]]:
    """Each string of each part, with the part and the cell that hold it. Another parser than the rewriter's."""
    with zipfile.ZipFile(package) as archive:
        for part in archive.namelist():
            cell = None
            for event, element in ElementTree.iterparse(io.BytesIO(archive.read(part)), ("start", "end")):
                tag = element.tag.rpartition("}")[2]
                if tag == "c":
                    cell = element.get("r") if event == "start" else None
                if event == "start" or (cell and tag in ("t", "v")):  # runs are joined below, and numbers are no text
                    continue
                if tag == "is":
                    yield part, cell, String("text", "".join(element.itertext()))
                for attribute, text in (("", element.text or ""), *element.items()):
                    if role := _role(tag, attribute, text, element.attrib):
                        yield part, cell, String(role, text)
                if tag == "row":
                    element.clear()


def searched_texts(string: String) -> list[str]:
    """The string without the codes of its own language."""
    if string.role == "formula":
        return formulas.texts_of(string.text)
    escaped = re.findall(r"\\(.)", string.text) if string.role == "format" else []  # as in 0\ \k\r
    return [string.record().cells[0].text, "".join(escaped)]


def _role(tag: str, attribute: str, text: str, attributes: Mapping[str, str]) -> Role | None:
    if not text.strip() or (tag in ("c", "row") and attribute) or "builtinId" in attributes:
        return None
    place = f"{tag}@{attribute}" if attribute else tag
    role = next((role for role, pattern in _ROLES.items() if re.fullmatch(pattern, place)), None)
    if role and not text.startswith("_xlnm."):
        return role
    return None if re.fullmatch(_MACHINE, text) else "unknown"
