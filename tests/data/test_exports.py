"""What Label Studio and Prodigy export."""

import csv
import io
import json
from pathlib import Path

import pytest

from finetune.config import DataConfig
from finetune.data.labels import count_labels
from finetune.data.load import read_corpus
from finetune.errors import UserError
from tests.data.views import classes, entities, noted

CASES = Path(__file__).parents[1] / "cases" / "formats"
TEXT = "Mira left Tartu today"
MIRA, LEFT, TARTU = ({"start": s, "end": e, "label": x} for s, e, x in [(0, 4, "PER"), (5, 9, "PER"), (10, 15, "LOC")])


def flat(number, text, **answers):
    about = {"annotator": number % 2 + 1, "annotation_id": number + 1, "lead_time": number + 0.37}
    return {"text": text, "id": number, **answers, **about}


def as_csv(records):
    writer = csv.DictWriter(table := io.StringIO(), sorted({name for record in records for name in record}))
    writer.writeheader()
    writer.writerows({k: v if isinstance(v, str) else json.dumps(v) for k, v in one.items()} for one in records)
    return table.getvalue()


def test_an_export_of_file_addresses_is_refused_until_it_has_texts(load):
    tasks = json.loads((CASES / "studio_url.json").read_text())
    with pytest.raises(UserError, match="line 1: the export has no texts"):
        load("a.json", json.dumps(tasks))
    with pytest.raises(UserError, match="line 1: the export has no texts"):
        load("a.json", json.dumps([flat(0, "s3://bucket/a.txt", mood="up")]))
    filled = [task | {"data": {"text": "Mira Holt left Tartu"}} for task in tasks]
    assert entities(load("a.json", json.dumps(filled)))[0] == [("Mira Holt", "PER"), ("Tartu", "LOC")]


def test_web_addresses_may_be_the_texts(load):
    task = {"data": {"text": "https://example.org/a"}, "annotations": [{"result": [{"value": {"choices": ["ok"]}}]}]}
    assert classes(load("a.json", json.dumps([task]))) == [("https://example.org/a", "ok")]


def test_several_choices_in_json_min():
    corpus = read_corpus(CASES / "studio_min.json", DataConfig())
    assert (corpus.task, count_labels(corpus.examples)) == ("multilabel", {"delivery": 20, "billing": 20, "staff": 15})


def test_a_taxonomy_gives_its_paths_as_classes():
    corpus = read_corpus(CASES / "studio_taxonomy.json", DataConfig())
    assert (corpus.task, count_labels(corpus.examples)) == (
        "classification",
        {"Delivery / Late": 2, "Delivery / Lost": 1},
    )


@pytest.mark.parametrize(("name", "write"), [("a.json", json.dumps), ("a.csv", as_csv)])
@pytest.mark.parametrize(
    ("answers", "labels"),
    [
        (["up", "down"], {"up": 4, "down": 4}),
        (["food, drink", {"choices": ["food, drink", "rent"]}], {"food, drink": 8, "rent": 4}),
        ([[{"rating": 1}], [{"rating": 2}]], {"1": 4, "2": 4}),
        ([[{"taxonomy": [["a", "b"]]}], [{"taxonomy": [["c"]]}]], {"a / b": 4, "c": 4}),
    ],
)
def test_flat_exports_under_any_name(load, name, write, answers, labels):
    records = [flat(number, f"the text number {number}", mood=answers[number // 4]) for number in range(8)]
    assert count_labels(load(name, write(records)).examples) == labels


def test_lead_time_is_never_a_label_of_an_export_but_may_be_of_other_data(load):
    with pytest.raises(UserError, match="no labels"):
        load("a.json", json.dumps([flat(number, f"the text number {number}") for number in range(8)]))
    assert (
        load("a.jsonl", [{"text": f"order of {n} chairs", "lead_time": n + 0.5} for n in range(8)]).task == "regression"
    )


def test_an_empty_region_is_set_aside(load):
    regions = [{"start": 0, "end": 4, "text": "Mira", "labels": ["PER"]}, {"start": 5, "end": 9, "labels": []}]
    whole = [{"data": {"text": TEXT}, "annotations": [{"result": [{"value": value} for value in regions]}]}]
    for records in (whole, [flat(0, TEXT, label=regions)]):
        corpus = load("a.json", json.dumps(records))
        assert entities(corpus) == [[("Mira", "PER")]]
        assert ": 1 (first:" in noted(corpus, "Regions without a label")


def test_a_flat_annotation_with_no_regions_is_an_example_with_no_spans(load):
    records = [flat(0, TEXT, label=[{"start": 0, "end": 4, "labels": ["PER"]}]), flat(1, "nobody came")]
    assert entities(load("a.json", json.dumps(records))) == [[("Mira", "PER")], []]


def test_a_rejected_class_is_a_negative(load):
    answers = {"buy now": "accept", "see you": "reject", "hm": "ignore"}
    corpus = load("a.jsonl", [{"text": text, "label": "SPAM", "answer": answer} for text, answer in answers.items()])
    assert classes(corpus) == [("buy now", "SPAM"), ("see you", "not SPAM")]


def test_questions_about_several_classes_are_gathered_by_text(load):
    asked = [("one", "A", "accept"), ("two", "A", "reject"), ("one", "B", "accept"), ("two", "B", "reject")]
    corpus = load("a.jsonl", [{"text": t, "label": x, "answer": a, "_view_id": "classification"} for t, x, a in asked])
    assert [(example.text, example.labels) for example in corpus.examples] == [("one", ("A", "B")), ("two", ())]


@pytest.mark.parametrize("view", [{"_view_id": "ner"}, {}])
@pytest.mark.parametrize(
    ("asked", "names", "unknown"),
    [
        ([(MIRA, "accept"), (TARTU, "accept")], ["Mira", "Tartu"], ["left", "today"]),
        ([(MIRA, "accept"), (LEFT, "reject")], ["Mira"], ["Tartu today"]),
        ([(TARTU, "accept"), (LEFT, "reject"), (MIRA, "ignore")], ["Tartu"], ["Mira left", "today"]),
    ],
)
def test_a_judged_span_says_nothing_about_the_other_words(save, view, asked, names, unknown):
    path = save("a.jsonl", [{"text": TEXT, "spans": [span], "answer": answer} | view for span, answer in asked])
    assert [[name for name, _ in spans] for spans in entities(read_corpus(path, DataConfig()))] == [names]
    [example] = read_corpus(path, DataConfig()).examples
    assert [TEXT[start:end] for start, end in example.unknown] == unknown
