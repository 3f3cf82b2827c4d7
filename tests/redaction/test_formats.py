import csv
import gzip
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from finetune.errors import UserError
from finetune.redaction import formats
from tests.gazetteer import NAMES, Gazetteer

TEXTS = st.lists(st.sampled_from([*NAMES, "we", "met", '"', ",", "\\", "\n", "😀", "'", "é"]), min_size=2).map(
    " - ".join
)


def by_hand(text):
    for name, label in NAMES.items():
        text = text.replace(name, f"[{label}]")
    return text


@pytest.mark.parametrize(
    ("stored", "named"),
    [("utf-8", "utf-8"), ("utf-8", "utf-8-sig"), ("utf-16-be", "utf-16"), ("utf-16-le", "utf-16"), ("gb18030",) * 2],
)
def test_every_other_byte_of_a_text_stays(redacted, stored, named):
    text = "\ufeffZoë  left\tOslo.\r\n\r\n  \x0c😀 Anna Karl,\r张伟说\n\nno end"
    assert redacted("a.txt", text.encode(stored), encoding=named)[0] == by_hand(text).encode(stored)


def test_only_chosen_types_go(redacted):
    assert redacted("a.txt", "Zoë in Oslo", types=["LOC"])[0] == "Zoë in [LOC]"


def test_a_name_that_is_wrapped_over_two_lines_is_found_and_the_line_end_stays(redacted):
    text = "The court heard the witness Anna\r\nKarl, who had come a long way to\r\nspeak.\r\n"
    assert redacted("a.txt", text)[0] == text.replace("Anna", "[PER]").replace("Karl", "[PER]")


def test_a_name_found_once_goes_wherever_it_is_a_whole_word(redacted):
    copy, _ = redacted("a.txt", "Oslo won.\n\nWe went to Oslo, not Oslomarka (@Oslo_city).", model=Gazetteer("to "))
    assert copy == "[LOC] won.\n\nWe went to [LOC], not Oslomarka (@[LOC]_city)."


def test_a_full_name_goes_from_addresses_and_in_either_case(redacted):
    text = "to Anna Karl\n\nanna.karl@example.org, example.org/Anna%20Karl, Anna_Karl.pdf, ANNA KARL, anna"
    copy, _ = redacted("a.txt", text, model=Gazetteer("to "))
    assert copy == "to [PER]\n\n[PER]@example.org, example.org/[PER], [PER].pdf, [PER], anna"


@pytest.mark.parametrize("code", [r"\n", "\x1b[1;31m"])
def test_a_code_that_ends_in_a_letter_does_not_hide_the_name_after_it(redacted, code):
    assert redacted("a.log", f"by{code}Zoë", model=Gazetteer(r"\s"))[0] == f"by{code}[PER]"
    assert redacted("a.log", f"to Zoë, by{code}Zoë", model=Gazetteer("to "))[0] == f"to [PER], by{code}[PER]"


def test_a_name_goes_however_its_characters_are_spelled(redacted):
    text = "to Zo&euml; &amp; to Anna&nbsp;Karl &foo; x\n\nZoë, Zoe\u0308, Zo&#xEB;, Zo&amp;euml;, Anna Karl&lt;"
    copy, _ = redacted("a.txt", text, model=Gazetteer("to "))
    assert copy == "to [PER] &amp; to [PER] &foo; x\n\n[PER], [PER], [PER], [PER], [PER]&lt;"


def test_utf_16_without_its_mark_is_not_read_in_the_wrong_order(redacted):
    content = "Anna Karl".encode("utf-16-be")
    with pytest.raises(UserError, match="utf-16-be"):
        redacted("a.txt", content, encoding="utf-16")
    assert redacted("a.txt", content, encoding="utf-16-be")[0] == "[PER]".encode("utf-16-be")


@pytest.mark.parametrize("unit", ["Then Anna Karl spoke.\n", "and then Anna Karl spoke and ", "张伟说。"])
def test_a_long_text_reaches_the_model_in_blocks_that_cut_no_name(redacted, monkeypatch, unit):
    monkeypatch.setattr(formats, "BLOCK_CHARACTERS", 101)
    model = Gazetteer()
    assert redacted("a.txt", unit * 300, model=model)[0] == by_hand(unit) * 300
    assert model.longest < 300


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.jsonl"])
@pytest.mark.parametrize("content", ["", "\n \n"])
def test_an_empty_file_stays(redacted, name, content):
    assert redacted(name, content)[0] == content


@settings(max_examples=40)
@given(st.lists(TEXTS, min_size=1, max_size=4), st.sampled_from(",;\t"), st.sampled_from(["\n", "\r\n"]))
def test_a_table_is_what_the_csv_module_writes_of_the_redacted_texts(redacted, texts, delimiter, end):
    def table(change):
        file = io.StringIO()
        rows = [["id", "text", "note"], *([f"00{n}", change(text), 'a "b"'] for n, text in enumerate(texts))]
        csv.writer(file, delimiter=delimiter, lineterminator=end, quoting=csv.QUOTE_ALL).writerows(rows)
        return file.getvalue()

    assert redacted("a.csv", table(str))[0] == table(by_hand)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", '\ufeffid,text,n\r\n1,Zoë left,"7"\r\n\r\n2,"to Oslo,\nwith Zoë",\r\n3,\'=Zoë\r\n,,\r\n4,,NA'),
        ("a.csv", "id, text\n1, Zoë left\n2, we met Zoë\n"),
        ("a.csv", "Calls of Anna Karl,\nid,text\n1,Zoë left\n2,we met Zoë\n"),
        ("a.csv", "Zoë left us,bad\nwe met Zoë,good\nwe met in Oslo,good\n"),
        ("a.csv", "Zoë left\nwe met Zoë\n"),
        ("a.tsv", 'id\ttext\n1\t"Zoë said\n2\the is 5" in Oslo\n'),
        ("piped", "id,text\n1,Zoë left\n2,we met Zoë\n"),
        ("a.csv", "Name,Notes\nAnna Karl,we met Zoë\nAnna Karl,to Oslo\n"),
        ("a.csv", "Zoë,text,hello from Oslo\nZoë,call,we met\nAnna Karl,text,we met in Oslo\n"),
        ("a.csv", "Zoë,text,hello from Oslo\nAnna Karl,call,we met\n"),
        ("a.csv", "7,question,where is it\n8,praise,thanks to Zoë\n"),
        ("a.csv", "text,please send it all back to us\ncall,we met Zoë\n"),
        ("a.csv", "id,text,n\n1,a b,1\n2,c d,2\n3,we met,3\nAnna Karl there,4\nSaved by Zoë\n"),
        ("a.csv", "id,text\n1,Zoë left\ntext,id\nto Oslo,2\n"),
        ("a.csv", "premise,hypothesis,body\nZoë left,to Oslo,by Anna Karl\n"),
        ("a.csv", "id,text,\n" + "1,a b,\n" * 200 + "2,to Oslo,Zoë\n"),
    ],
)
def test_a_tables_quirks_stay(redacted, name, content):
    assert redacted(name, content)[0] == by_hand(content)


def test_a_header_is_read_but_for_usual_titles(redacted, monkeypatch):
    monkeypatch.setitem(NAMES, "City", "LOC")
    assert redacted("a.csv", "Text,City\nZoë left,Oslo\n")[0] == "Text,City\n[PER] left,[LOC]\n"
    assert redacted("a.csv", "Text,Oslo\nZoë left,x\n")[0] == "Text,[LOC]\n[PER] left,x\n"


def test_titles_that_would_become_the_same_stay_apart(redacted):
    copy, summary = redacted("a.csv", "text,Anna Karl,Zoë,Per Hansen\nwe met,1,2,3\n")
    assert copy == "text,[PER_1],[PER_2],Per Hansen\nwe met,1,2,3\n"
    assert "nothing was found: text, 2, 3, 4." in summary


def test_named_columns_are_redacted_and_the_others_are_listed(redacted):
    table = "id,subject,body,city\n1,Zoë,from Anna Karl,Oslo\n"
    copy, summary = redacted("a.csv", table, columns=["Subject", "3"])
    assert copy == "id,subject,body,city\n1,[PER],from [PER],Oslo\n"
    assert "Redacted columns: subject (1), body (1)." in summary and "left alone: id, city." in summary
    with pytest.raises(UserError, match=r"no column bdy.*id, subject, body, city"):
        redacted("a.csv", table, columns=["bdy"])


@pytest.mark.parametrize("columns", [[], ["text"]])
def test_columns_that_repeat_the_text_lose_the_same_words_unless_kept(redacted, columns):
    choices = {"columns": columns, "kept": ["city"]}
    table = "text,tokens,lower,note,city\nAnna Karl in Oslo,\"['Anna', 'Karl', 'in', 'Oslo']\",anna karl in oslo,"
    copy, summary = redacted("a.csv", table + "ring Anna Karl today please,Oslo\n", **choices)
    expected = "[PER] in [LOC],\"['[PER]', '[PER]', 'in', '[LOC]']\",[PER] in [LOC],ring [PER] today please,Oslo"
    assert copy.splitlines()[1] == expected
    assert "tokens (2), 3 (2), note (1)" in summary and "left alone: city." in summary


@settings(max_examples=40)
@given(
    st.lists(TEXTS, min_size=1, max_size=3),
    st.booleans(),
    st.sampled_from(["lines", "list", "wrapped", "by id", "nested"]),
)
def test_json_is_what_the_json_module_writes_of_the_redacted_texts(redacted, texts, escapes, shape):
    def document(change):
        rows = [{"id": n, "text": change(text), "x": [1.50, None, {"y": []}]} for n, text in enumerate(texts)]
        whole = {
            "list": rows,
            "wrapped": {"version": "1", "data": rows},
            "by id": {f"r{row['id']}": row for row in rows},
            "nested": [{"data": row} for row in rows],
        }
        if shape == "lines":
            return "".join(json.dumps(row, ensure_ascii=escapes) + "\r\n" for row in rows)
        return json.dumps(whole[shape], ensure_ascii=escapes, indent=1)

    assert redacted("a.json", document(str))[0] == document(by_hand)


def test_predictions_lose_their_tokens_and_their_spans_texts(redacted):
    span = {"start": 0, "end": 9, "label": "PER", "text": "Anna Karl"}
    row = {"text": "Anna Karl left", "tokens": ["Anna", "Karl", "left"], "tags": ["B-PER", "I-PER", "O"]}
    copy, _ = redacted("a.jsonl", json.dumps(row | {"spans": [span]}))
    changes = {"text": "[PER] left", "tokens": ["[PER]", "[PER]", "left"], "spans": [span | {"text": "[PER]"}]}
    assert json.loads(copy) == row | changes


def test_keys_that_repeat_a_name_lose_it_and_stay_apart(redacted):
    row = {"text": "Anna Karl met Zoë", "Found": {"Anna Karl": 1, "Zoë": 2}}
    copy, summary = redacted("a.jsonl", json.dumps(row))
    assert json.loads(copy) == {"text": "[PER] met [PER]", "Found": {"[PER_3]": 1, "[PER_4]": 2}}
    assert "Anna" not in summary and "Zoë" not in summary


def test_words_are_read_together_and_a_number_becomes_a_string(redacted):
    assert redacted("a.jsonl", '{"tokens": ["Anna","Karl","left"]}')[0] == '{"tokens": ["[PER]","[PER]","left"]}'
    assert redacted("a.jsonl", '{"a": {"b": 5551234}}', columns=["a"])[0] == '{"a": {"b": "[PHONE]"}}'


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("piped", lambda: "To: a\nContent-Transfer-Encoding: base64\n\nQW5uYSBLYXJs\n", "faithfully"),
        ("a.docx", lambda: b"PK\x03\x04Anna Karl", "no Excel workbook"),
        ("a.txt.gz", lambda: gzip.compress(b"Anna Karl"), "faithfully"),
        ("a.html", lambda: "<p>Anna&nbsp;Karl</p>", "faithfully"),
        ("a.txt", lambda: "Anna Karl".encode("utf-16-le"), "not utf-8"),
        ("a.txt", lambda: "Anna Karl, Zoë".encode("cp1252"), "not utf-8"),
        ("a.csv", lambda: "text,n\na b,1\nc d,2\ne f,3\nhello, Anna Karl,4\n", "line 5"),
        ("a.jsonl", lambda: '{"text": "a"}\n{"text": "Anna Karl\n', "line 2"),
        ("a.csv", lambda: "Anna Karl,Anna Karl left\nZoë,we met\n", None),
    ],
)
def test_what_cannot_be_redacted_is_refused_without_quoting_it(redacted, name, content, message):
    with pytest.raises(UserError, match=message) as refusal:
        redacted(name, content(), columns=[] if message else ["body"])
    assert "Anna" not in str(refusal.value)
