import json

import pytest

from finetune.config import DataConfig
from finetune.data.load import read_corpus
from finetune.errors import UserError
from tests.data.views import classes, entities, noted

TEXT = "Bank of Rome hired Annika"


@pytest.mark.parametrize(
    "cells",
    [
        {"label": [[8, 12, "LOC"]]},
        {"spans": [{"start": 8, "end": 12, "label": "LOC", "text": "Rome"}]},
        {"entities": [{"id": 1, "start_offset": 8, "end_offset": 12, "label": "LOC"}], "relations": []},
        {"label": [{"start": 8, "end": 12, "labels": ["LOC"]}]},
    ],
)
def test_the_shapes_of_a_span(load, cells):
    empty = {"text": "none here"} | {name: [] for name in cells}
    assert entities(load("a.jsonl", [empty, {"text": TEXT} | cells])) == [[], [("Rome", "LOC")]]


def test_every_repair_is_counted(load):
    spans = [[0, 13, "ORG"], [8, 12, "LOC"], [8, 12, "LOC"], [19, 22, "PER"], [4, 5, "PER"]]
    corpus = load("a.jsonl", [{"text": TEXT, "label": spans}])
    assert entities(corpus) == [[("Bank of Rome", "ORG"), ("Rome", "LOC"), ("Ann", "PER")]]
    for case in ("space at the edge", "cover no text", "given twice", "inside a word", "nested"):
        assert ": 1 (first:" in noted(corpus, case)


def test_chinese_spans_are_not_inside_a_word(load):
    assert load("a.jsonl", [{"text": "我在北京住", "label": [[2, 4, "LOC"]]}]).notes == ()


@pytest.mark.parametrize(
    "span",
    [
        [20, 26, "X"],
        [5, 2, "X"],
        [-1, 3, "X"],
        [0, 4.5, "X"],
        [0, 4, None],
        {"start": 0, "end": 4, "label": "X", "text": "Rome"},
    ],
)
def test_offsets_that_do_not_fit_name_the_line(load, span):
    with pytest.raises(UserError, match=r"a\.jsonl, line 2"):
        load("a.jsonl", [{"text": TEXT, "spans": [[0, 4, "X"]]}, {"text": TEXT, "spans": [span]}])


@pytest.mark.parametrize("tail", ["", " is lovely"])
@pytest.mark.parametrize(("start", "is_moved"), [(3, False), (5, True)])
@pytest.mark.parametrize("quote", [{}, {"text": "Rome"}])
def test_utf16_offsets_after_emoji(load, tail, start, is_moved, quote):
    corpus = load(
        "a.jsonl", [{"text": "😀😀 Rome" + tail, "spans": [{"start": start, "end": start + 4, "label": "LOC"} | quote]}]
    )
    assert entities(corpus) == [[("Rome", "LOC")]]
    assert any("UTF-16" in note for note in corpus.notes) == is_moved


def test_prodigy_sets_rejected_items_aside(load):
    item = {"text": TEXT, "_task_hash": 1, "tokens": [{"text": "Bank", "start": 0, "end": 4}]}
    marked = item | {"spans": [{"start": 8, "end": 12, "label": "LOC"}]}
    corpus = load(
        "a.jsonl", [marked | {"answer": a} for a in ("accept", "reject", "ignore")] + [item | {"answer": "accept"}]
    )
    assert entities(corpus) == [[("Rome", "LOC")], []]
    assert ": 2 (first:" in noted(corpus, "Prodigy")


def test_prodigy_choices(load):
    corpus = load("a.jsonl", [{"text": "one", "accept": ["A"], "answer": "accept", "options": [{"id": "A"}]}])
    assert classes(corpus) == [("one", "A")]


def test_label_studio_counts_what_it_leaves(load):
    span = {"type": "labels", "value": {"start": 8, "end": 12, "text": "Rome", "labels": ["LOC"]}}
    annotations = [
        [{"result": []}, {"result": [span, {"type": "relation", "from_id": "a"}]}],
        [{"result": []}],
        [{"result": [], "was_cancelled": True}],
        [],
    ]
    tasks = [{"data": {"text": TEXT}, "annotations": a, "predictions": [{"result": [span]}]} for a in annotations]
    corpus = load("a.json", json.dumps(tasks))
    assert entities(corpus) == [[("Rome", "LOC")], []]
    for case, count in {"skipped": 1, "several": 1, "Relations": 1, "Rows without a label": 2}.items():
        assert f": {count} (first:" in noted(corpus, case)


def test_label_studio_choices_under_any_name(load):
    def task(text, choice):
        result = {"from_name": "mood", "type": "choices", "value": {"choices": [choice]}}
        return {"data": {"text": text, "source": choice * 2}, "annotations": [{"result": [result]}]}

    rows = [("one", "up"), ("two", "down"), ("three", "up"), ("four", "down")]
    assert classes(load("a.json", json.dumps([task(*row) for row in rows]))) == rows


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_brat(save, tmp_path, line_end):
    save("one.txt", f"Hello{line_end}Ann and Bo Lee")
    save(
        "one.ann", "T1\tPER 6 9\tAnn\nT2\tPER 14 16;17 20\tBo Lee\nR1\tKnows Arg1:T1 Arg2:T2\n".replace("\n", line_end)
    )
    save("the_test.txt", "Nobody")
    save("the_test.ann", "")
    save("undone.txt", "Not yet")
    save("annotation.conf", "[entities]")
    corpus = read_corpus(tmp_path, DataConfig(), "train")
    assert entities(corpus) == [[("Ann", "PER"), ("Bo", "PER"), ("Lee", "PER")], []]
    for case in ("Discontinuous", "Relations", "without a label"):
        assert ": 1 (first:" in noted(corpus, case)


def test_brat_offsets_that_do_not_fit_name_the_line(save):
    save("one.txt", "Hello Ann")
    with pytest.raises(UserError, match=r"one\.ann, line 2"):
        read_corpus(save("one.ann", "T1\tX 0 5\tHello\nT2\tPER 5 8\tAnn\n"), DataConfig())


def test_invisible_marks_at_a_spans_edges_are_trimmed():
    rows = [{"text": "to \u200eAnna\u200e now", "spans": [{"start": 3, "end": 9, "label": "PER"}]}]
    assert read_corpus(rows, DataConfig()).examples[0].spans == ((4, 8, "PER"),)
