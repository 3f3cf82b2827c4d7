import csv
import json
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import load_workbook

from finetune.config import DataConfig
from finetune.data.load import read_corpus
from finetune.data.types import Span, machine_source
from finetune.labelling.review.answers import mark, stable_text, unmark
from tests import toys


def suggested(id, text, label, score, **more):
    return {"id": id, "text": text, "label": label, "score": score, "label_source": "model:m", **more}


TICKETS = [
    suggested("007", "where is my card", "delivery", 0.9, desk="north"),
    suggested("7", "=1+1 is what I was charged", "delivery", 0.4),
    suggested("12345678901234567890", '- my money\r\nback; "now"\x0b_x000D_ café', "refund", 0.6),
    {"id": "d", "text": "@you hello there"},
    {"id": "e", "text": "thanks a lot", "label": "other"},
]
TAGGED = [
    {
        "id": 1,
        "text": "😀 Anna [sic] left  New York\\",
        "spans": [{"start": 2, "end": 6, "label": "LOC", "text": "Anna", "score": 0.3}],
        "label_source": "model:m",
    },
    {
        "id": 2,
        "text": "Boris said so",
        "spans": [{"start": 0, "end": 5, "label": "PER", "text": "Boris", "score": 0.8}],
        "label_source": "model:m",
    },
]


class Desk:
    """A file under review, and a person who edits what went out."""

    def __init__(self, command, folder, records):
        self.command, self.folder = command, folder
        self.file = toys.write(folder / "items.jsonl", records)

    def send(self, name, *flags):
        self.sent = self.folder / name
        status, _, self.said = self.command("label", "review", self.file, "--out", self.sent, *flags)
        assert status == 0, self.said
        return self

    def rows(self):
        if self.sent.suffix == ".xlsx":
            header, *rows = load_workbook(self.sent).active.values
            return [dict(zip(header, row, strict=True)) for row in rows]
        with self.sent.open(encoding="utf-8-sig", newline="") as file:
            return json.load(file) if self.sent.suffix == ".json" else list(csv.DictReader(file))

    def save(self, rows, encoding="utf-8", delimiter=","):
        if self.sent.suffix == ".json":
            self.sent.write_text(json.dumps(rows))
        elif self.sent.suffix == ".xlsx":
            book = load_workbook(self.sent)
            book.active.delete_rows(1, book.active.max_row)
            for number, row in enumerate([list(rows[0]), *(row.values() for row in rows)], 1):
                for column, value in enumerate(row, 1):
                    cell = book.active.cell(number, column, value)
                    cell.data_type = "s" if isinstance(value, str) else cell.data_type
            book.save(self.sent)
        else:
            with self.sent.open("w", encoding=encoding, newline="") as file:
                writer = csv.DictWriter(file, list(rows[0]), delimiter=delimiter)
                writer.writeheader()
                writer.writerows(rows)

    def edit(self, *changes):
        rows = self.rows()
        for row, change in zip(rows, changes, strict=False):
            row.update(change)
        self.save(rows)
        return self

    def merge(self, *flags):
        status, out, self.said = self.command("label", "review", self.file, "--merge", self.sent, *flags)
        assert status == 0, self.said
        return [json.loads(line) for line in out.split("\n") if line]

    def refusal(self, *flags):
        out = self.folder / "refused.jsonl"
        status, _, said = self.command("label", "review", self.file, "--merge", self.sent, "--out", out, *flags)
        assert status == 2 and not out.exists()
        return said


@pytest.fixture
def desk(command, tmp_path):
    return lambda records: Desk(command, tmp_path, records)


def answers(records, column="label"):
    return [(record.get(column), record.get("label_source")) for record in records]


sheets = pytest.mark.parametrize("name", ["todo.xlsx", "todo.csv"])


@sheets
def test_the_least_certain_go_first_and_verified_labels_are_left_out(desk, name):
    rows = desk(TICKETS).send(name).rows()
    assert [(row["id"], row["label"] or None) for row in rows] == [
        ("d", None),
        ("7", "delivery"),
        ("12345678901234567890", "refund"),
        ("007", "delivery"),
    ]


@pytest.mark.parametrize(("flags", "count"), [(["--count", 2], 2), (["--below", 0.7], 3), (["--all"], 5)])
def test_how_many_go_out(desk, flags, count):
    assert len(desk(TICKETS).send("todo.csv", *flags).rows()) == count


def test_no_text_becomes_a_formula(desk):
    sheet = load_workbook(desk(TICKETS).send("todo.xlsx").sent).active
    assert sheet["A3"].value == TICKETS[1]["text"]
    assert all(cell.data_type != "f" for row in sheet for cell in row)
    assert [row["text"][:2] for row in desk(TICKETS).send("todo.csv").rows()[:3]] == ["'@", "'=", "'-"]


@sheets
def test_only_what_was_marked_or_changed_becomes_a_persons_label(desk, name):
    review = desk(TICKETS).send(name)
    _, charged, money, card = review.rows()
    review.save([card, money | {"checked": "X"}, charged | {"label": " Refund", "note": "twice"}])
    merged = review.merge()
    assert answers(merged) == [
        ("delivery", "model:m"),
        ("refund", "person"),
        ("refund", "person"),
        (None, None),
        ("other", None),
    ]
    assert [merged[at] for at in (0, 3, 4)] == [TICKETS[at] for at in (0, 3, 4)]
    assert [(record["id"], record["text"]) for record in merged] == [(old["id"], old["text"]) for old in TICKETS]
    was = {"label": "delivery", "label_source": "model:m", "score": 0.4}
    assert merged[1]["review_log"] == [{"note": "twice", "was": was}] and "score" not in merged[1]
    assert [record["id"] for record in review.merge("--reviewed-only")] == [old["id"] for old in TICKETS[1:3]] + ["e"]


def test_an_untouched_sheet_needs_the_word_that_it_was_read(desk):
    review = desk(TICKETS).send("todo.csv")
    assert "--all-checked" in review.refusal()
    merged = review.edit({}, {"checked": "no"}).merge("--all-checked")
    assert answers(merged)[:4] == [("delivery", "person"), ("delivery", "model:m"), ("refund", "person"), (None, None)]


def test_an_emptied_cell_takes_a_label_away_only_where_it_is_marked(desk):
    merged = desk(TICKETS).send("todo.csv").edit({}, {"label": "", "checked": "x"}, {"label": ""}).merge()
    assert answers(merged)[1:3] == [(None, "person"), ("refund", "model:m")]
    assert "7" not in [row["id"] for row in desk(merged).send("again.csv").rows()]


def test_a_csv_as_a_spreadsheet_saves_it(desk):
    review = desk(TICKETS).send("todo.csv")
    _, charged, money, card = review.rows()
    rows = [card | {"id": "7", "label": "other"}, money | {"id": "1,23457E+19", "checked": "VRAI"}, charged]
    review.save(rows, "cp1252", ";")
    assert "--merge-encoding cp1252" in review.refusal()
    merged = review.merge("--merge-encoding", "cp1252")
    assert answers(merged)[:3] == [("other", "person"), ("delivery", "model:m"), ("refund", "person")]


def test_labels_that_a_spreadsheet_made_numbers_of(desk):
    review = desk([suggested(1, "a b", "01", 0.1), suggested(2, "c d", "02", 0.2)]).send("todo.csv")
    merged = review.edit({"label": "1", "as_sent": "1"}, {"label": "1", "as_sent": "2"}).merge()
    assert answers(merged) == [("01", "model:m"), ("01", "person")]


def test_every_typo_is_named_at_once(desk):
    review = desk(TICKETS).send("todo.xlsx").edit({"label": "refnud"}, {"label": "fraud"})
    said = review.refusal()
    assert "line 2: 'refnud' is not a known label. Did you mean refund?" in said and "line 3: 'fraud'" in said
    assert review.edit({"label": "Fraud"}).merge("--new-labels")[1]["label"] == "Fraud"
    assert "New labels: Fraud 2." in review.said


def test_a_workbook_remembers_the_labels_that_it_offered(desk):
    review = desk(TICKETS).send("todo.xlsx", "--labels", "fraud,refund,a,b,c,d").edit({"label": "fraud"})
    assert review.merge()[3]["label"] == "fraud"


def test_an_unclear_mark_is_no_review(desk):
    assert (
        "line 3: column checked holds 'maybe'" in desk(TICKETS).send("t.csv").edit({}, {"checked": "maybe"}).refusal()
    )


def test_a_file_with_no_labels_and_no_ids(desk):
    review = desk([{"text": "one thing"}, {"text": "another thing"}, {"text": "one thing"}]).send("todo.xlsx")
    merged = review.edit({}, {"label": "b"}, {"label": "a"}).merge()
    assert [(record["id"], record.get("label")) for record in merged] == [(1, None), (2, "b"), (3, "a")]


def test_repeated_and_lost_ids_go_by_the_text(desk):
    review = desk([suggested(1, "a b", "x", 0.1), suggested(1, "c d", "y", 0.2), suggested(2, "e f", "y", 0.3)])
    merged = review.send("todo.csv").edit({}, {"label": "x"}, {"id": "", "label": "x"}).merge()
    assert answers(merged) == [("x", "model:m"), ("x", "person"), ("x", "person")]


def test_two_answers_for_one_item(desk):
    review = desk(TICKETS).send("todo.csv")
    row = review.rows()[0]
    review.save([row | {"label": "refund"}, row | {"label": "other"}])
    assert "line 2 gives the same item another answer" in review.refusal()


def test_an_edited_text_and_the_wrong_file_are_refused(desk):
    review = desk(TICKETS).send("todo.csv").edit({"text": "hello", "label": "other"})
    assert "id 'd' has another text: '@you hello there'" in review.refusal()
    assert review.edit({"text": ""}).merge()[3]["label"] == "other"
    review.edit({"label": ""}, {"checked": "x"})
    toys.write(review.file, [suggested("7", "something else", "delivery", 0.5)])
    assert "id '7' has another text" in review.refusal()


def test_a_column_that_was_sorted_alone_is_refused(desk):
    review = desk(TICKETS).send("todo.csv")
    texts = [row["text"] for row in review.rows()]
    assert "has another text" in review.edit(*({"text": text, "checked": "x"} for text in texts[::-1])).refusal()


def test_an_old_sheet_does_not_undo_a_later_round(desk):
    first = desk(TICKETS).send("first.csv").edit({"label": "other"})
    second = desk(first.merge()).send("second.csv")
    assert [row["id"] for row in second.rows()] == ["7", "12345678901234567890", "007"]
    merged = second.edit({"label": "refund"}).merge()
    toys.write(first.file, merged)
    assert first.merge() == merged
    examples = read_corpus(first.file, DataConfig()).examples
    assert [machine_source(example) for example in examples] == ["model:m", None, "model:m", None, None]


def test_several_labels_in_a_cell(desk):
    records = [
        {"text": f"text {number}", "labels": labels, "label_source": "llm:m"}
        for number, labels in enumerate([["food, drink", "rent"], ["a;b"], ["rent"], ["rent"]])
    ]
    review = desk(records).send("todo.xlsx")
    review.edit({"checked": "x"}, {"checked": "x"}, {"labels": "Rent, fun;food, drink"}, {"labels": "", "checked": 1})
    expected = [["food, drink", "rent"], ["a;b"], ["rent", "fun", "food, drink"], []]
    assert answers(review.merge("--new-labels"), "labels") == [(labels, "person") for labels in expected]


def test_pairs_are_told_apart_by_their_second_text(desk):
    review = desk([suggested(1, "same", "x", 0.1, pair="one"), suggested(1, "same", "y", 0.2, pair="two")])
    assert answers(review.send("todo.xlsx").edit({}, {"label": "x"}).merge()) == [("x", "model:m"), ("x", "person")]


@sheets
def test_spans_are_corrected_in_their_text(desk, name):
    review = desk(TAGGED).send(name)
    assert review.rows()[0]["spans"] == r"😀 [Anna](LOC) \[sic\] left  New York" + "\\\\"
    merged = review.edit({"spans": r"😀 [Anna ] (per) \[sic\] left [New York](LOC)" + "\\\\"}).merge()
    assert [tuple(span.values()) for span in merged[0]["spans"]] == [(2, 6, "PER", "Anna"), (19, 27, "LOC", "New York")]
    assert merged[1] == TAGGED[1]


@pytest.mark.parametrize(
    ("cell", "said"),
    [
        ("[Boris said so", "marks no span"),
        ("[Boris] said so", "marks no span"),
        ("[Boris]() said so", "lacks its words or its label"),
        ("[Borris](PER) said so", "not the item's"),
        ("Boris (PER) said so", "not the item's"),
    ],
)
def test_faulty_marks(desk, cell, said):
    assert said in desk(TAGGED).send("todo.csv").edit({}, {"spans": cell}).refusal()


@given(st.text("ab []()\\\n😀", min_size=1, max_size=12), st.data())
def test_marks_read_back(text, data):
    places = [at for at, character in enumerate(text) if stable_text(character)]
    edges = sorted(data.draw(st.lists(st.sampled_from(places), min_size=4, max_size=4))) if places else []
    spans = {Span(edges[0], edges[3] + 1, "a (b)"), Span(edges[1], edges[2] + 1, "c\\")} if edges else set()
    assert unmark(mark(text, sorted(spans)), text) == tuple(sorted(spans))


def test_no_tags_outlive_the_spans_that_they_repeat(desk):
    review = desk([TAGGED[1] | {"tokens": ["Boris", "said", "so"], "tags": ["B-PER", "O", "O"]}]).send("todo.csv")
    [row] = review.edit({"spans": "Boris [said so](PER)"}).merge()
    assert [span["text"] for span in row["spans"]] == ["said so"] and "tags" not in row


def test_a_text_longer_than_a_cell(desk):
    long = "😀 word " * 5000
    review = desk([suggested(1, long, "x", 0.1)]).send("todo.xlsx")
    assert len(review.rows()[0]["text"].encode("utf-16-le")) / 2 <= 32_767
    assert review.edit({"checked": "x"}).merge()[0]["text"] == long
    review = desk([{"id": 3, "text": long}, *TAGGED]).send("spans.xlsx")
    assert [row["id"] for row in review.rows()] == ["1", "2"] and "too long for a cell" in review.said


def annotated(task, *results, **more):
    return task | {"id": 900, "annotations": [{"result": list(results), **more}]}


def test_classes_through_label_studio(desk):
    review = desk([*TICKETS, {"text": "x", "label": '<b> & "c"'}]).send("tasks.json")
    config = ElementTree.parse(review.sent.with_suffix(".xml"))
    assert [choice.get("value") for choice in config.iter("Choice")] == ['<b> & "c"', "delivery", "other", "refund"]
    assert "Nothing in" in review.refusal()
    unlabelled, charged, money, card = review.rows()
    result = charged["predictions"][0]["result"][0]
    assert (result["from_name"], result["value"]) == (config.find("Choices").get("name"), {"choices": ["delivery"]})
    review.save(
        [
            annotated(unlabelled, result | {"value": {"choices": ["other"]}}),
            annotated(charged, result, was_cancelled=True),
            money | {"annotations": []},
            annotated(card, result),
        ]
    )
    assert [source for _, source in answers(review.merge())[:4]] == ["person", "model:m", "model:m", "person"]
    assert "Tasks skipped in Label Studio" in review.said
    review.save([card["data"] | {"id": 900, "label": "other", "annotation_id": 1}])
    assert "not JSON-MIN" in review.refusal()


@pytest.mark.parametrize("start", [2, 3], ids=["code points", "UTF-16"])
def test_spans_through_label_studio(desk, start):
    review = desk(TAGGED).send("tasks.json")
    first, second = review.rows()
    result = first["predictions"][0]["result"][0]
    assert result["value"] == {"start": 2, "end": 6, "text": "Anna", "labels": ["LOC"]}
    value = {"start": start, "end": start + 4, "text": "Anna", "labels": ["PER"]}
    review.save([annotated(first, result | {"value": value}), annotated(second)])
    expected = [[{"start": 2, "end": 6, "label": "PER", "text": "Anna"}], []]
    assert answers(review.merge(), "spans") == [(spans, "person") for spans in expected]


def test_nothing_is_written_over(desk, command):
    review = desk(TICKETS).send("todo.csv").edit({"label": "other"})
    before = review.file.read_bytes(), review.sent.read_bytes()
    for flags in (["--merge", review.sent, "--out", review.file], ["--merge", review.sent, "--out", review.sent]):
        assert "is the input" in command("label", "review", review.file, *flags, "--overwrite")[2]
    assert "exists already" in command("label", "review", review.file, "--out", review.sent)[2]
    assert (review.file.read_bytes(), review.sent.read_bytes()) == before


def test_an_empty_text_does_not_go_out_and_is_not_lost(desk):
    review = desk([{"text": " "}, TICKETS[0]]).send("todo.csv", "--count", "1")
    assert [row["id"] for row in review.rows()] == ["007"]
    assert [row["text"] for row in review.merge("--all-checked")] == [" ", "where is my card"]


def test_a_sheet_that_is_read_as_data_does_not_pass_for_a_persons_work(desk):
    review = desk(TICKETS[:2]).send("todo.csv").edit({"label": "refund"})
    assert list(map(machine_source, read_corpus(review.sent, DataConfig()).examples)) == [
        None,
        "model:unmerged",
    ]


def test_an_inputs_own_score_does_not_order_a_taggers_answers(command, tmp_path):
    def row(text, own, found):
        span = {"start": 0, "end": len(text), "label": "LOC", "text": text, "score": found}
        return json.dumps({"text": text, "spans": [span], "label_source": "model:any", "score": own}) + "\n"

    (tmp_path / "found.jsonl").write_text(row("Oslo", 0.1, 0.9) + row("Lima", 0.9, 0.3))
    assert command("label", "review", tmp_path / "found.jsonl", "--count", 1, "--out", tmp_path / "todo.csv")[0] == 0
    assert "Lima" in (tmp_path / "todo.csv").read_text(encoding="utf-8")
