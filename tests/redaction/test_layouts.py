"""Names that a file's layout cuts into pieces, and classes, which must stay usable."""

import csv
import io
import json
import re

import pytest
from openpyxl import Workbook, load_workbook

from finetune.errors import UserError
from tests.gazetteer import NAMES, Gazetteer
from tests.redaction.test_whole_file import Eager


def by_word(content):
    return re.sub("Anna|Karl", "[PER]", content)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'Sentence #,Word,POS,Tag\nSentence: 1,by,IN,O\n,Anna,NNP,B-per\n,Karl,NNP,I-per\n,",",",",O\n'),
        ("a.csv", "sentence_id,words,labels\n0,Anna,B-PER\n0,Karl,I-PER\n0,left,O\n"),
        ("a.csv", "by,O\nAnna,B-PER\nKarl,I-PER\nleft,O\n"),
        ("a.csv", "id,token\n" + "1,by\n2,Anna\n3,Karl\n" * 3000),
        ("a.jsonl", '{"word": "Anna", "tag": "B-PER"}\n{"word": "Karl", "tag": "I-PER"}\n'),
        ("a.json", '{"tokens": [{"text": "Anna", "id": 0}, {"text": "Karl", "id": 1}]}'),
        ("a.json", '{"segments": [{"words": [{"word": " Anna", "start": 0.5}, {"word": " Karl", "start": 1.5}]}]}'),
        ("a.json", '[[["by", "O"], ["Anna", "B-PER"], ["Karl", "I-PER"]], [["x", "O"]]]'),
        ("a.csv", "id,sentence\n1,\"[('Anna', 'B-PER'), ('Karl', 'I-PER')]\"\n"),
        ("a.txt", "by/O Anna/B-PER Karl/I-PER left/O\n"),
        ("a.csv", "first_name,last_name,city\nAnna,Karl,Rome\nPer,Hansen,Rome\n"),
        ("a.csv", "Surname,age,Name\nKarl,40,Anna\n"),
        ("a.json", '{"people": [{"firstName": "Anna", "lastName": "Karl"}, {"firstName": "Per", "lastName": "Li"}]}'),
        ("a.md", "by **Anna** **Karl**"),
        ("a.jsonl", '{"body": "<p>by Anna<br>Karl</p>"}'),
        ("a.py", "# written by Anna\n# Karl in May\n"),
        ("a.txt", "/*\n * by Anna\n * Karl\n */\n"),
    ],
    ids=lambda value: value[:30],
)
def test_the_model_reads_a_name_whole_however_the_file_parts_its_words(redacted, name, content):
    assert redacted(name, content)[0] == by_word(content)


def test_parts_of_speech_beside_their_words_stay(redacted):
    copy, _ = redacted("a.csv", "Word,POS\nAnna,NNP\nleft,VBD\n", model=Eager())
    assert copy == "Word,POS\n[PER],NNP\nleft,VBD\n"


def test_a_sheet_with_a_word_on_each_row_is_read_as_a_text(redacted):
    book, file = Workbook(), io.BytesIO()
    rows = [("n", "word", "tag"), (1, "Anna", "B-PER"), (2, "Karl", "I-PER"), (3, "left", "O")]
    for sheet in (book.active, book.create_sheet()):
        for row in rows:
            sheet.append(row)
    book.save(file)
    copy = load_workbook(io.BytesIO(redacted("a.xlsx", file.getvalue(), kept=["tag"])[0]))
    expected = [rows[0], (1, "[PER]", "B-PER"), (2, "[PER]", "I-PER"), rows[3]]
    assert [list(sheet.values) for sheet in copy] == [expected, expected]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "Anna Karl O\nPer Hansen A\n\nEva Berg O\nAnna Karl AB\n"),
        ("a.conll", "Anna Karl B-PER\nleft O\nPer Hansen B-PER\n"),
        ("a.conll", "1 Anna Karl B-PER\n2 left O\n3 us O\n"),
        ("a.log", '{"message": "Anna Karl"}\nTraceback: Anna Karl\n{"message": "x"}\n'),
        ("a.json", '{\n "a": 1\n}\n{\n "a": "Anna Karl"\n}\n'),
        ("a.jsonl", '{"a": 1}{"a": "Anna Karl"}\n'),
    ],
)
def test_lines_that_only_resemble_a_format_are_redacted(redacted, name, content):
    assert redacted(name, content)[0] == content.replace("Anna Karl", "[PER]")


def test_words_after_a_json_document_are_refused(redacted):
    with pytest.raises(UserError, match="line 4 is not valid JSON"):
        redacted("a.json", '{\n"a": 1\n}\nAnna Karl\n')


def test_a_full_name_goes_reversed_numbered_and_over_two_cells(redacted):
    table = 'a,b,text\nx,y,to Anna Karl\nAnna,Karl,"Karl, Anna; anna.karl92@x.org; Anna Karl 92"\nAnna,Berg,Karl\n'
    copy, _ = redacted("a.csv", table, model=Gazetteer("to "))
    assert copy == 'a,b,text\nx,y,to [PER]\n[PER],[PER],"[PER]; [PER]@x.org; [PER] 92"\nAnna,Berg,Karl\n'


def test_classes_stay_apart_and_the_summary_says_how_to_keep_them(redacted, monkeypatch):
    for name in ("visa", "amex", "lost it"):
        monkeypatch.setitem(NAMES, name, "PER")
    rows = [("my visa", "visa_lost"), ("my amex", "amex_lost"), ("visa lost it", "visa_lost"), ("a", "pin")]
    table = "text,category\n" + "".join(f"{text},{label}\n" for text, label in rows)
    copy, summary = redacted("a.csv", table)
    visa, amex, again, pin = (row["category"] for row in csv.DictReader(io.StringIO(copy)))
    assert visa == again != amex and re.fullmatch(r"\[PER_\d+\]_lost", amex) and pin == "pin"
    copy, summary = redacted("a.csv", table, kept=re.findall(r"run again with --keep (\w+)\.", summary))
    assert [row["category"] for row in csv.DictReader(io.StringIO(copy))] == [label for _, label in rows]
    assert "--keep" not in summary


def test_a_name_in_an_identifier_goes(redacted, monkeypatch):
    monkeypatch.setitem(NAMES, "anna karl", "PER")
    copy, summary = redacted("a.jsonl", json.dumps({"anna_karl": 1, "hansen_label": "for_anna_karl"}))
    assert json.loads(copy) == {"[PER_1]": 1, "hansen_label": "for_[PER_1]"}
    assert "--keep with the column's name" in summary and "hansen" not in summary
