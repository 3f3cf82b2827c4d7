"""Every string is read, what was redacted goes from the whole file, and what annotates a text stays usable."""

import ast
import csv
import io
import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from finetune.data.types import PredictedSpan, Prediction
from finetune.errors import UserError
from finetune.redaction import formats
from finetune.redaction.mentions import Mentions
from tests.gazetteer import NAMES, Gazetteer

CASES = Path(__file__).parents[1] / "cases" / "redaction"


class Eager(Gazetteer):
    """Takes every word with a capital or a digit for a name, as a model may where it sees no sentence."""

    def stream(self, examples):
        for example in examples:
            found = re.finditer(r"[\w-]*[A-Z\d][\w-]*", example.text)
            yield Prediction(example.text, spans=tuple(PredictedSpan(*m.span(), "PER", m[0]) for m in found))


@pytest.mark.parametrize("name", ["export.json", "tickets.csv", "keys.json", "ragged.txt"])
def test_no_name_stays_and_none_is_printed(command, name):
    status, output, errors = command("redact", CASES / "names.yaml", CASES / name)
    expected = re.sub("Anna Karl|Boris Lund|Chen Wei|Anna|Karl", "[PER]", (CASES / name).read_text())
    assert (status, re.sub(r"PER_\d", "PER", output)) == (0, expected)
    assert not re.search("Anna|Karl|Boris|Lund|Chen|Wei", errors)


def test_a_key_has_one_number_throughout_and_no_two_keys_become_one(redacted):
    rows = [{"Anna Karl": 1, "Zoë": 2, "[PER_1]": 3, "[PER_2]": 4}, {"Zoë": 5, "Anna Karl": 6, "anna_karl": 7}]
    copy, _ = redacted("a.jsonl", "\n".join(map(json.dumps, rows)))
    first, second = map(json.loads, copy.splitlines())
    assert "nna" not in copy and (len(first), len(second)) == (4, 3)
    assert [second[key] for key in first if key in second] == [6, 5]


def test_no_message_shows_a_key_that_the_model_missed(redacted):
    content = '{"text": "a", "Per Hansen": "b", "meta": {"hansen": "c"}}'
    assert "ansen" not in redacted("a.json", content)[1]
    with pytest.raises(UserError, match=r"Give one of: text, \*, meta") as refusal:
        redacted("a.json", content, kept=["metta"])
    assert "ansen" not in str(refusal.value)
    assert "left alone: Per Hansen" in redacted("a.json", content, kept=["Per Hansen"])[1]


def test_a_kept_column_keeps_its_keys_and_all_that_it_holds(redacted):
    row = {"text": "Zoë left", "meta": {"Zoë": ["Oslo"]}}
    assert json.loads(redacted("a.jsonl", json.dumps(row), kept=["meta"])[0]) == row | {"text": "[PER] left"}


@pytest.mark.parametrize(
    ("name", "head", "row"),
    [("a.txt", "", "{}.\n"), ("a.csv", "id,text\n", "1,{}\n"), ("a.jsonl", "", '{{"text": "{}"}}\n')],
)
def test_a_name_found_in_the_last_row_goes_from_the_first(redacted, monkeypatch, name, head, row):
    monkeypatch.setattr(formats, "BLOCK_CHARACTERS", 1000)
    content = head + "".join(map(row.format, ["Oslo won", *["we met"] * 5000, "back to Oslo"]))
    assert redacted(name, content, model=Gazetteer("to "))[0] == content.replace("Oslo", "[LOC]")


def test_short_names_are_not_looked_for(redacted, monkeypatch):
    for name in ("Li", "the", "123"):
        monkeypatch.setitem(NAMES, name, "PER")
    copy, _ = redacted("a.txt", "to Li, to the, to 123. Li, the, 123.", model=Gazetteer("to "))
    assert copy == "to [PER], to [PER], to [PER]. Li, the, 123."


def test_what_a_placeholder_leaves_of_a_word_is_searched_too(redacted):
    assert redacted("a.txt", "to Oslo. xZoëOslo", model=Gazetteer("[ x]"))[0] == "to [LOC]. x[PER][LOC]"


@pytest.mark.parametrize("gap", ["\n", "\r\n", " \n    ", "\n\n", "\n> "])
@pytest.mark.parametrize("first", ["A short line", "A line that is much longer than the others, " * 4])
def test_a_name_over_any_line_end_is_found(redacted, first, gap):
    text = f"{first}\nsigned by Anna{gap}Karl in May.\n"
    assert redacted("a.txt", text)[0] == text.replace("Anna", "[PER]").replace("Karl", "[PER]")


def test_names_that_share_a_beginning_or_are_long_are_found():
    mentions, long = Mentions(), " ".join(f"w{number}" for number in range(70))
    for name in ("Anna", "Anna Karl", long, "김철수", "half\ud83d pair"):
        mentions.add(name, "PER")
    assert {span[:2] for span in mentions.find("Anna\u200e Karl, Annas 김철수는")} == {(0, 4), (0, 10), (18, 21)}
    assert max(span.end for span in mentions.find(long)) == len(long) and not mentions.find("w0 w1")


ANNOTATED = [
    {"id": 7, "text": "by Anna", "label": [[3, 7, "NATIONALITY"], [1000, 10000, "PER"]]},
    {"text": "by Anna", "spans": [{"start": 3, "end": 12345, "label": "PER", "score": 0.98765}]},
    {"tokens": ["by", "Anna"], "tags": ["O", "B-creative-work"], "pos_tags": ["IN", "NNP"], "ner_tags": [0, 1]},
    {"text": "by Anna", "tags": "O B-PER"},
    {"text": "by Anna", "label": [[3, 7, "Full Name"]], "value": {"start": 3, "end": 7, "labels": ["Person"]}},
]


@pytest.mark.parametrize("row", ANNOTATED)
@pytest.mark.parametrize("spell", [None, json.dumps, repr])
def test_tags_and_offsets_stay(redacted, row, spell):
    file = io.StringIO()
    if spell:
        cells = {key: cell if isinstance(cell, str) else spell(cell) for key, cell in row.items() if key != "id"}
        csv.writer(file).writerows([cells, cells.values()])
    name, content = ("a.csv", file.getvalue()) if spell else ("a.jsonl", json.dumps(row))
    assert redacted(name, content, model=Eager())[0] == content.replace("Anna", "[PER]")


def test_what_only_looks_like_tags_is_read(redacted):
    row = {"customer": "E-Corp", "tags": ["IBM"], "spans": [{"start": 0, "end": 4, "label": "Anna"}]}
    assert not re.search("Corp|IBM|Anna", redacted("a.jsonl", json.dumps(row), model=Eager())[0])


def test_a_text_with_a_tag_for_each_word_keeps_its_length(redacted):
    copy, _ = redacted("a.csv", "text,tags\nAnna Karl left,B-PER I-PER O\n")
    assert copy == "text,tags\n[PER] [PER] left,B-PER I-PER O\n"


@settings(max_examples=60)
@given(
    st.lists(st.sampled_from(["Zoë", "Oslo", '"', "'", "\\", "😀", "\xa0", "a\\n", ",", "]"]), min_size=1),
    st.sampled_from([(json.dumps, json.loads), (repr, ast.literal_eval)]),
    st.booleans(),
)
def test_a_list_that_is_spelled_out_in_a_cell_stays_one(redacted, words, language, is_table):
    (spell, parse), file = language, io.StringIO()
    cell = spell({"words": [f"{word} {word}" for word in words], "n": 5551234})
    csv.writer(file).writerows([["id", "data"], [1, cell]])
    if is_table:
        copy = list(csv.reader(io.StringIO(redacted("a.csv", file.getvalue())[0])))[1][1]
    else:
        copy = json.loads(redacted("a.jsonl", json.dumps({"data": cell}))[0])["data"]
    hidden = [f"[{NAMES[word]}]" if word in NAMES else f"{word} {word}" for word in words]
    assert parse(copy) == {"words": hidden, "n": "[PHONE]"}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "Anna\tB-PER\nKarl\tI-PER\nleft\tO\n\t\n#Oslo\tB-location\n"),
        ("a.conll", "-DOCSTART- -X- O\n\nby IN O\nAnna NNP B-PER\nKarl NNP I-PER\n\nAnna Karl NNP B-PER\n"),
        (
            "a.conllu",
            "# text = by Oslo\n1\tby\tby\tADP\tIN\t_\t2\tcase\t_\t_\n"
            "2\tOslo\tOslo\tPROPN\tNNP\t_\t0\troot\t_\tSpaceAfter=No\n",
        ),
    ],
)
@pytest.mark.parametrize("model", [Gazetteer, Eager])
def test_tagged_words_keep_their_lines_and_their_tags(redacted, name, content, model):
    copy = redacted(name, content, model=model())[0].replace("[LOC]", "[PER]")
    assert copy == re.sub("Anna Karl|Anna|Karl|Oslo", "[PER]", content)
