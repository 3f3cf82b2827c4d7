"""What a schema makes of vectors, further texts and files in several layouts, and how it is shown."""

import shlex
from pathlib import Path

import pytest

from finetune.config import DataConfig
from finetune.data.labels import count_labels
from finetune.data.load import read_corpus, stream_examples
from finetune.data.types import Choice
from finetune.errors import UserError
from finetune.labelling.items import read_items
from tests.data.views import classes, entities, noted

CASES = Path(__file__).parents[1] / "cases" / "reading"


def case(name, **settings):
    return read_corpus(CASES / name, DataConfig(**settings))


def labelled(*cells):
    return [{"text": f"text number {n}", "label": cell} for n, cell in enumerate(cells)]


def test_a_vector_has_a_label_in_each_place():
    assert count_labels(case("multi_hot.jsonl").examples) == {"0": 20, "1": 20, "2": 15}
    named = case("multi_hot.jsonl", labels=("delivery,billing,staff",))
    assert (named.task, count_labels(named.examples)) == ("multilabel", {"delivery": 20, "billing": 20, "staff": 15})
    with pytest.raises(UserError, match="3 places, but --labels has 2"):
        case("multi_hot.jsonl", labels=("delivery,billing",))


@pytest.mark.parametrize(
    "cells",
    [
        ([1.0, 0.0, 1.0], [0.0, 0.0, 0.0]),
        ([True, False, True], [False, False, False]),
        ("[1. 0. 1.]", "[0. 0. 0.]"),
        ("1,0,1", "0,0,0"),
        ("1 0 1", "0 0 0"),
    ],
)
def test_vectors_in_other_spellings(load, cells):
    assert [example.labels for example in load("a.jsonl", labelled(*cells)).examples] == [("0", "2"), ()]


@pytest.mark.parametrize("cells", [([0, 1], [1, 0]), ([0, 1, 0], [1, 0, 0])])
def test_one_hot_vectors_are_classes(load, cells):
    assert [example.label for example in load("a.jsonl", labelled(*cells)).examples] == ["1", "0"]


@pytest.mark.parametrize("cells", [([0], [0, 1], [1]), ([3, 7], [0, 1], [1, 2])])
def test_lists_of_numbered_labels_are_no_vectors(load, cells):
    assert load("a.jsonl", labelled(*cells)).examples[1].labels == ("0", "1")


def test_shares_could_be_either_task(load):
    records = labelled([0.6, 0.9, 0.1], [0.2, 0.1, 0.7])
    with pytest.raises(UserError, match=r"--task classification .* --task multilabel"):
        load("a.jsonl", records)
    assert [e.label for e in load("a.jsonl", records, task="classification").examples] == ["1", "2"]
    assert [e.labels for e in load("a.jsonl", records, task="multilabel").examples] == [("0", "1"), ("2",)]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [(([1, 0, 0], [0, 1, 0, 1]), "3 places, unlike that of line 2"), (([3, 0, 0], [1, 1, 4]), "counts or scales")],
)
def test_other_vectors_are_refused(load, cells, cause):
    with pytest.raises(UserError, match=cause):
        load("a.jsonl", labelled(*cells))


def test_lists_without_quotes(load):
    assert count_labels(case("bracket_unquoted.csv").examples) == {"delivery": 20, "billing": 20, "staff": 15}
    for cells in (("[a, b c]", "[a]", "[]"), ("{a,b c}", "{a}", "{}"), ("('a', 'b c')", "('a',)", "()")):
        assert [example.labels for example in load("a.jsonl", labelled(*cells)).examples] == [("a", "b c"), ("a",), ()]
    assert [example.label for example in load("a.jsonl", labelled("[UP]", "[DOWN]")).examples] == ["[UP]", "[DOWN]"]


@pytest.mark.parametrize("task", [None, "regression"])
def test_a_run_takes_one_scale(task):
    with pytest.raises(UserError, match=r"one number.* --label-column clarity, .* --label-column warmth"):
        case("two_scales.csv", task=task, label_column="clarity,warmth")
    assert case("two_scales.csv", task=task, label_column="warmth").examples[0].value == 2.3


def test_another_column_of_text_is_named_with_how_to_join_it(command, tmp_path):
    note = noted(case("subject_body.csv"), "There is text in column Subject")
    assert not isinstance(note, Choice)
    flags = shlex.split(note.partition("text, give ")[2].partition(". ")[0])
    assert command("data", "convert", CASES / "subject_body.csv", tmp_path / "a.jsonl", *flags)[0] == 0
    text = read_corpus(tmp_path / "a.jsonl", DataConfig()).examples[0].text
    assert text == "Ticket from web form 0\nI want my money back for this order and I have waited 0 days"
    assert case("subject_body.csv", pair_column="Subject").examples[0].pair == "Ticket from web form 0"


def test_spans_belong_to_one_text(load):
    records = [{"title": "News", "text": "in Rome", "spans": [[3, 7, "LOC"]]}]
    with pytest.raises(UserError, match="Give one --text-column"):
        load("a.jsonl", records, text_column=("title", "text"))
    assert entities(load("a.jsonl", records, text_column="text")) == [[("Rome", "LOC")]]


def test_a_left_over_column_of_classes_is_named(load):
    rows = "".join(f"text number {n},{'AB'[n % 2]},{'xyz'[n % 3]}\n" for n in range(12))
    assert noted(load("a.csv", "text,airline,airline_sentiment\n" + rows), "picks another: airline")


@pytest.mark.parametrize(
    ("name", "found"),
    [("gold_plus_rules", [("Anna", "PER"), ("Anna Karl", "PER")]), ("mix", [("Anna", "PER"), ("Bonn", "LOC")])],
)
def test_each_file_is_read_by_its_own_schema(name, found):
    corpus, config = case(name), DataConfig(task="ner")
    assert (entities(corpus), len(corpus.schemas)) == ([[span] for span in found], 2)
    spans = [example.spans for example in corpus.examples]
    assert [example.spans for example in stream_examples(CASES / name, config)] == spans
    assert [item.example.spans for item in read_items(CASES / name, config)[0]] == spans


def test_records_of_joined_files_keep_their_labels(load):
    content = "".join(path.read_text() for path in sorted((CASES / "gold_plus_rules").iterdir()))
    assert entities(load("all.jsonl", content)) == entities(case("gold_plus_rules"))


def test_files_without_headers_may_order_their_columns_differently(save, tmp_path):
    save("a.csv", "my card is lost,card\nmy parcel is late,post\nmy card is old,card\n")
    save("b.csv", "post,the box is wet\ncard,the pin is wrong\npost,the box is open\n")
    assert [example.label for example in read_corpus(tmp_path, DataConfig()).examples][2:4] == ["card", "post"]


def test_a_file_with_one_label_in_each_row_has_the_task_of_the_others(save, tmp_path):
    save("a.csv", "body,category\nmy card is lost,card\n")
    save("b.jsonl", [{"text": "lost and late", "labels": ["card", "post"]}])
    save("c.txt", "still to label\n")
    corpus = read_corpus(tmp_path, DataConfig())
    assert [example.labels for example in corpus.examples] == [("card",), ("card", "post")]
    assert ": 1 (" in noted(corpus, "without a label")


def test_a_table_of_something_else_is_not_read_as_more_data(save, tmp_path):
    save("a.csv", "text,label\nmy card is lost,card\nmy parcel is late,post\n")
    rows = "Ann van Lee,north\nBo de Wit,south\nCy du Pre,north\n"
    save("b.csv", "author,region\n" + rows)
    with pytest.raises(UserError, match=r"region of .*b\.csv shares no label .* one name"):
        read_corpus(tmp_path, DataConfig())
    save("b.csv", "author,label\n" + rows)
    assert len(read_corpus(tmp_path, DataConfig()).examples) == 5


def test_files_for_different_tasks_are_refused(save, tmp_path):
    first = save("a.csv", "text,label\nmy card is lost,card\n")
    save("b.conll", "Ann B-PER\nsang O\n")
    with pytest.raises(UserError, match=r"tasks differ: .*a\.csv \(classification\), .*b\.conll \(ner\)"):
        read_corpus(tmp_path, DataConfig())
    assert classes(read_corpus([first, first], DataConfig())) == [("my card is lost", "card")] * 2


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("zero_outside.conll", "Schema: words in column 1; tags in column 2 (BIO, outside is 0). Format: column file."),
        ("multi_hot.jsonl", "Schema: text in column text; labels in column label (3 places). Format: JSON."),
        ("bracket_unquoted.csv", "Schema: text in column text; labels in column label. Format: CSV."),
    ],
)
def test_the_schema_is_printed_in_one_line(command, name, line):
    assert f"\n  {line}\n" in command("data", "check", CASES / name)[1]


@pytest.mark.parametrize(
    ("record", "ending"),
    [
        ({"text": "Ann met Bob", "spans": [[0, 3, "PER"], [8, 11, "PER"]]}, "(offsets in characters). Format: JSON."),
        ({"text": "Ann met Bob", "spans": [[0, 2, "PER"], [8, 10, "PER"]]}, "(inclusive ends). Format: JSON."),
        (
            {"tokenized_text": ["Ann", "sang"], "ner": [[0, 0, "PER"]]},
            "(offsets in words and inclusive ends). Format: GLiNER.",
        ),
    ],
)
def test_the_schema_says_how_offsets_count(load, record, ending):
    assert load("a.jsonl", [record] * 2).schemas == (f"Schema: text in column text; spans in column spans {ending}",)
