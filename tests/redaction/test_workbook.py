import io
import tracemalloc
import zipfile
from pathlib import Path

import pytest
from openpyxl import Workbook, load_workbook
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from openpyxl.comments import Comment
from openpyxl.formatting.rule import FormulaRule
from openpyxl.styles import Alignment, Font, NamedStyle
from openpyxl.workbook.defined_name import DefinedName
from openpyxl.worksheet.datavalidation import DataValidation
from openpyxl.worksheet.formula import ArrayFormula
from openpyxl.worksheet.table import Table

from finetune.errors import UserError
from tests.gazetteer import NAMES, Gazetteer

CASES = Path(__file__).parents[1] / "cases" / "redaction"


def unpacked(content):
    archive = zipfile.ZipFile(io.BytesIO(content))
    return b"".join(map(archive.read, archive.namelist())).decode()


def with_part(content, part, change):
    old, file = zipfile.ZipFile(io.BytesIO(content)), io.BytesIO()
    with zipfile.ZipFile(file, "w") as new:
        for name in dict.fromkeys([*old.namelist(), part]):
            text = old.read(name).decode() if name in old.namelist() else ""
            new.writestr(name, change(text) if name == part else text)
    return file.getvalue()


def workbook(change=lambda sheet: None):
    book, file = Workbook(), io.BytesIO()
    for row in (["id", "text", "twice"], [1, "Anna Karl left", "=A2*2"], [2, "we met", "=A3*2"]):
        book.active.append(row)
    book.active["B2"].hyperlink = "mailto:Anna Karl"
    book.properties.creator = "Anna Karl"
    hidden = book.create_sheet("old")
    hidden.append(["text"])
    hidden.append(["to Oslo"])
    hidden.sheet_state = "hidden"
    change(book.active)
    book.save(file)
    return file.getvalue()


def test_no_part_of_a_workbook_keeps_a_name(redacted):
    copy = io.BytesIO(redacted("a.xlsx", workbook())[0])
    sheets = [list(sheet.values) for sheet in load_workbook(copy)]
    assert sheets[0] == [("id", "text", "twice"), (1, "[PER] left", "=A2*2"), (2, "we met", "=A3*2")]
    assert sheets[1] == [("text",), ("to [LOC]",)]
    parts = b"".join(map(zipfile.ZipFile(copy).read, zipfile.ZipFile(copy).namelist()))
    assert b"Anna" not in parts and b"Oslo" not in parts


def test_a_cell_in_several_fonts_is_redacted(redacted):
    runs = CellRichText("to Anna ", TextBlock(InlineFont(b=True), "Karl"))
    copy, _ = redacted("a.xlsx", workbook(lambda sheet: setattr(sheet["B3"], "value", runs)))
    assert load_workbook(io.BytesIO(copy)).active["B3"].value == "to [PER]"


def test_a_sheet_without_the_named_column_is_redacted_whole(redacted):
    content = workbook(lambda sheet: sheet.parent.create_sheet("people").append(["Zoë", "Oslo", "=COUNTA(A1:B1)"]))
    copy, _ = redacted("a.xlsx", content, columns=["text"])
    assert list(load_workbook(io.BytesIO(copy))["people"].values) == [("[PER]", "[LOC]", "=COUNTA(A1:B1)")]


def test_a_sheets_name_and_its_footer_are_read(command, tmp_path):
    out = tmp_path / "out.xlsx"
    status, _, errors = command("redact", CASES / "names.yaml", CASES / "sheetname.xlsx", "--out", out)
    [sheet] = load_workbook(out)
    assert (status, sheet.title, sheet.oddFooter.left.text) == (0, "(PER_3)", "Prepared for [PER]")
    assert not any(name in unpacked(out.read_bytes()) + errors for name in ("Anna", "Boris", "Chen"))


def test_a_formatted_cell_far_away_costs_no_memory(command, tmp_path):
    tracemalloc.start()
    status = command("redact", CASES / "names.yaml", CASES / "lastrow.xlsx", "--out", tmp_path / "out.xlsx")[0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert status == 0 and peak < 100_000_000
    assert load_workbook(tmp_path / "out.xlsx").active["A2"].value == "Hello from [PER]"


def filtered(sheet):
    sheet.auto_filter.ref = "A1:C3"
    sheet.auto_filter.add_filter_column(1, ["Zoë", "we met"])


PLACES = {
    "header": lambda s: setattr(s.evenHeader.center, "text", "Zoë && Co, page &P"),
    "title": lambda s: setattr(s["D1"], "value", "Zoë"),
    "list": lambda s: s.add_data_validation(DataValidation("list", formula1='"Zoë,Oslo"', sqref="B2")),
    "prompt": lambda s: s.add_data_validation(DataValidation(promptTitle="Zoë", error='ask "Zoë" <', sqref="B2")),
    "filter": filtered,
    "rule": lambda s: s.conditional_formatting.add("B2", FormulaRule(['B2="Zoë"'], font=Font(b=True))),
    "link": lambda s: setattr(s["A3"], "hyperlink", "mailto:a@example.org?subject=Zo%C3%AB"),
    "formula": lambda s: setattr(s["C2"], "value", '=IF(A2>1,"Zoë","")'),
    "array": lambda s: setattr(s["C2"], "value", ArrayFormula("C2:C2", '=SUM(--(B2:B3="Zoë"))')),
    "format": lambda s: setattr(s["A2"], "number_format", '0 "for Zoë"'),
    "style": lambda s: setattr(s["A2"], "style", NamedStyle("Zoë")),
    "constant": lambda s: s.parent.defined_names.add(DefinedName("boss", attr_text='"Zoë"', comment="by Zoë")),
    "code name": lambda s: setattr(s.sheet_properties, "codeName", "Zoë"),
}


@pytest.mark.parametrize("place", PLACES)
def test_a_name_that_lies_only_outside_the_cells_goes(redacted, place):
    content = workbook(PLACES[place])
    copy, summary = redacted("a.xlsx", content)
    assert "Zo" in unpacked(content) and "Zo" not in unpacked(copy) + summary
    assert load_workbook(io.BytesIO(copy)).active["B3"].value == "we met"


def test_a_name_found_outside_the_cells_goes_from_them_and_the_reverse(redacted):
    def change(sheet):
        sheet.oddFooter.left.text, sheet.oddFooter.right.text = "to Anna Karl", "Oslo"

    sheet = load_workbook(io.BytesIO(redacted("a.xlsx", workbook(change), model=Gazetteer("to "))[0])).active
    assert (sheet["B2"].value, sheet.oddFooter.right.text) == ("[PER] left", "[LOC]")


def test_formulas_follow_the_sheets_ranges_and_columns_that_were_renamed(redacted):
    def change(sheet):
        sheet.title, sheet.print_area = "Anna Karl", "A1:C3"
        other = sheet.parent.create_sheet("Zoë")
        for row in (["Anna Karl", "Zoë"], [1, 2]):
            other.append(row)
        other.add_table(Table(displayName="Oslo", ref="A1:B2"))
        sheet.parent.defined_names.add(DefinedName("Anna_Karl", attr_text="'Anna Karl'!$A$2"))
        sheet["C2"] = "='Anna Karl'!A2+Zoë!A2+anna_karl+SUM(Oslo[Zoë])"

    copy, _ = redacted("a.xlsx", workbook(change))
    book = load_workbook(io.BytesIO(copy))
    first, _, other = book.worksheets
    [table], [defined] = other.tables.values(), book.defined_names.values()
    assert table.column_names == [other["A1"].value, other["B1"].value] and len(set(table.column_names)) == 2
    column = table.column_names[1].replace("[", "'[").replace("]", "']")
    assert first["C2"].value == f"='{first.title}'!A2+'{other.title}'!A2+{defined.name}+SUM({table.name}[{column}])"
    assert defined.attr_text == f"'{first.title}'!$A$2" and first.print_area
    assert not any(name in unpacked(copy) for name in ("Anna", "anna", "Zo", "Oslo"))


def test_long_names_of_sheets_stay_short_and_apart(redacted):
    def change(sheet):
        for end in "ab":
            sheet.parent.create_sheet(f"all of the calls made by Zoë, {end}")

    titles = load_workbook(io.BytesIO(redacted("a.xlsx", workbook(change))[0])).sheetnames
    assert len({title.lower() for title in titles}) == 4 and max(map(len, titles)) <= 31


def test_a_kept_column_keeps_its_cells_and_its_links(redacted):
    copy, _ = redacted("a.xlsx", workbook(lambda s: setattr(s["A3"], "value", "Anna Karl")), kept=["text"])
    sheet = load_workbook(io.BytesIO(copy)).active
    assert (sheet["A3"].value, sheet["B2"].value) == ("[PER]", "Anna Karl left")
    assert sheet["B2"].hyperlink.target == "mailto:Anna Karl"


def test_the_formats_own_words_are_no_cause_to_refuse(redacted, monkeypatch):
    words = ["Microsoft", "Office", "Georgia", "Normal", "2006", "center", "SUM", "General", "PER"]
    for word in words:
        monkeypatch.setitem(NAMES, word, "PER")

    def change(sheet):
        sheet["B3"], sheet["C3"] = ", ".join(words), "=SUM(A2:A2006,2006)"
        sheet["B3"].font, sheet["B3"].alignment = Font(name="Georgia"), Alignment(horizontal="center")

    content = with_part(workbook(change), "xl/drawings/drawing1.xml", lambda _: "<wsDr/>")
    assert load_workbook(io.BytesIO(redacted("a.xlsx", content)[0])).active["B3"].value == ", ".join(["[PER]"] * 9)


def test_a_formula_that_may_copy_an_unread_column_is_refused_until_all_are_read(redacted):
    content = workbook(lambda sheet: setattr(sheet["B3"], "value", "=A3"))
    with pytest.raises(UserError, match=r"cell B3.*Leave out --column"):
        redacted("a.xlsx", content, columns=["text"])
    assert load_workbook(io.BytesIO(redacted("a.xlsx", content)[0])).active["B3"].value == "=A3"


def merged(text):
    return text.replace("</sheetData>", '</sheetData><mergeCells><mergeCell ref="D1:Z1048576"/></mergeCells>')


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: workbook(lambda s: setattr(s["A2"], "comment", Comment("Anna Karl", ""))), "comments"),
        (lambda: workbook(lambda s: setattr(s["A2"], "font", Font(name="Anna Karl"))), "styles.xml, holds text"),
        (lambda: workbook(lambda s: setattr(s["C2"], "value", "=Oslo*2")), "cell C2, holds text"),
        (lambda: with_part(workbook(), "xl/Anna Karl.bin", lambda _: "x"), "more than cells"),
        (lambda: with_part(workbook(), "xl/theme/theme1.xml", lambda _: "<Anna Karl"), "damaged"),
        (lambda: with_part(workbook(), "xl/worksheets/sheet1.xml", merged), "merges"),
    ],
)
def test_a_part_that_cannot_be_read_or_rewritten_is_refused_without_quoting_it(redacted, content, message):
    with pytest.raises(UserError, match=message) as refusal:
        redacted("a.xlsx", content())
    assert "Anna" not in str(refusal.value) and "Oslo" not in str(refusal.value)
    assert redacted("a.csv", "id,text\n1,Anna Karl left\n")[0] == "id,text\n1,[PER] left\n"  # the remedy


@pytest.mark.parametrize("part", ["xl/metadata.xml", "[trash]/0000.dat", "xl/webextensions/webextension1.xml"])
def test_what_excel_adds_unasked_is_left_out_and_no_cause_to_refuse(redacted, part):
    copy, _ = redacted("a.xlsx", with_part(workbook(), part, lambda _: "<a>Anna Karl</a>"))
    assert "Anna" not in unpacked(copy)
