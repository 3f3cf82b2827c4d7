import json

import pytest

from finetune.config import DataConfig
from finetune.data.dev_split import split_off_dev
from finetune.data.load import read_corpus, stream_examples
from finetune.data.types import Example, Unlabelled, machine_source
from tests.data.views import classes, entities, noted

SOURCES = ["rules:shop", "llm:small", "llm:small", "person", ""]
ROWS = [
    {"id": f"item-{n}", "text": f"note number {n}", "label": "ab"[n % 2], "score": 0.5, "label_source": SOURCES[n % 5]}
    for n in range(10)
]
SPANS = [
    {"text": "Ann left", "spans": [[0, 3, "PER"]], "label_source": "rules:names"},
    {"text": "Nobody came", "spans": [], "label_source": "llm:small"},
    {"text": "Bob stayed"},
    {"text": "Eve ran", "spans": [[0, 3, "PER"]]},
]


def test_labels_from_machines_are_counted_by_source(load):
    corpus = load("a.jsonl", ROWS)
    assert classes(corpus) == [(row["text"], row["label"]) for row in ROWS]
    assert "6 of 10 examples are model-labelled or rule-labelled (llm:small 4, rules:shop 2)" in noted(corpus, "of 10")
    assert not load("b.jsonl", ROWS[3:5]).notes


@pytest.mark.parametrize(
    "others",
    [["label_source"], ["id", "certainty"], ["id", "score", "certainty"], ["score", "label_source"], ["id"]],
)
def test_bookkeeping_is_neither_text_nor_label(save, others):
    rows = [row | {"certainty": n / 20, "label_source": f"llm:a very large model {n}"} for n, row in enumerate(ROWS)]
    path = save("a.jsonl", [{name: row[name] for name in others} | {"line": "hi"} for row in rows])
    with pytest.raises(Unlabelled):
        read_corpus(path, DataConfig())
    assert {(e.text, e.pair, e.is_labelled) for e in stream_examples(path, DataConfig())} == {("hi", None, False)}


def test_a_score_is_still_a_scale_in_other_files(load):
    assert load("a.csv", "text,score\ngood day,4.5\nbad day,1.5\n").task == "regression"


def test_a_row_without_spans_is_unlabelled_and_one_with_none_is_not(load):
    corpus = load("a.jsonl", SPANS)
    assert entities(corpus) == [[("Ann", "PER")], [], [("Eve", "PER")]]
    assert "set aside: 1 " in noted(corpus, "without a label")
    assert noted(corpus, "2 of 3 examples")


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv", "out.json", "out.conll"])
def test_sources_survive_conversion(save, command, tmp_path, name):
    assert command("data", "convert", save("a.jsonl", SPANS[:2] + SPANS[3:]), tmp_path / name)[0] == 0
    examples = read_corpus(tmp_path / name, DataConfig()).examples
    assert list(map(machine_source, examples)) == ["rules:names", "llm:small", None]


@pytest.mark.parametrize("own", [{}, {"label_source": "model:run"}])
def test_predictions_are_model_labelled_and_the_gold_beside_them_is_not(load, own):
    rows = [{"text": f"note {n}", "label": "a", "score": 0.9, "gold_label": "ab"[n % 2], **own} for n in range(4)]
    assert noted(load("a.jsonl", rows), "4 of 4 examples are model-labelled")
    assert not load("a.jsonl", rows, label_column="gold_label").notes


def test_score_says_whose_the_gold_is(save, command):
    row = {"text": "a note", "label": "a", "gold_label": "a", "label_source": "model:run"}
    rows = [row | {"gold_label_source": "rules:shop"}, row]
    status, out, err = command("score", save("a.jsonl", rows), "--json")
    assert (status, json.loads(out)["examples"]) == (0, 2)
    assert "gold: 1 of 2 examples are rule-labelled (rules:shop 1)" in err


@pytest.mark.parametrize(("people", "from_people", "size"), [(1000, 300, 300), (150, 150, 150), (40, 40, 300)])
def test_a_dev_split_prefers_labels_from_people(people, from_people, size):
    made = {"label_source": "llm:small"}
    examples = [Example(f"text {n}", label="abc"[n % 3], extra=made if n >= people else None) for n in range(3000)]
    rest, dev = split_off_dev(examples, seed=0)
    assert (sum(not machine_source(example) for example in dev), len(dev)) == (from_people, size)
    assert len(rest) + len(dev) == 3000
