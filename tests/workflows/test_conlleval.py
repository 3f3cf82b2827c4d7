"""`predict --out F.conll`."""

import json

import pytest
from seqeval.metrics import f1_score

from tests import toys


def sentences(path):
    return [[line.split(" ") for line in block.splitlines()] for block in path.read_text().split("\n\n") if block]


def test_seqeval_and_score_find_in_it_what_evaluate_does(toy_run, command, tmp_path):
    rows = toys.rows("ner", 20, 9)
    rows[:5] = [row | {"tags": ["O"] * len(row["tags"])} for row in rows[:5]]
    test, out = toys.write(tmp_path / "test.jsonl", rows), tmp_path / "out.conll"
    assert command("predict", toy_run("ner"), test, "--out", out)[0] == 0
    words, gold, found = ([[row[n] for row in sentence] for sentence in sentences(out)] for n in range(3))
    assert (words, gold) == ([row["tokens"] for row in rows], [row["tags"] for row in rows])
    expected = json.loads(command("evaluate", toy_run("ner"), test, "--json")[1])["f1"]
    assert 0.5 < expected < 1
    assert f1_score(gold, found) == pytest.approx(expected) == json.loads(command("score", out, "--json")[1])["f1"]


@pytest.mark.parametrize(("kind", "tags"), [("ner", "O B-PER O"), ("pos", "ADP PROPN PUNCT")])
def test_raw_text_gets_words_and_no_gold(toy_run, command, tmp_path, kind, tags):
    command("predict", toy_run(kind), "--text", "to Clara.", "--text", "", "--out", tmp_path / "out.conll")
    assert sentences(tmp_path / "out.conll") == [list(map(list, zip(["to", "Clara", "."], tags.split(), strict=True)))]


def test_a_word_with_a_space_stays_one_cell(toy_run, command, tmp_path):
    test = toys.write(tmp_path / "test.jsonl", [{"tokens": ["in", "New York", "."], "tags": ["O", "B-LOC", "O"]}])
    command("predict", toy_run("ner"), test, "--out", tmp_path / "out.conll")
    assert sentences(tmp_path / "out.conll")[0][1] == ["New_York", "B-LOC", "B-LOC"]


@pytest.mark.parametrize(("kind", "said"), [("nested", "Nested spans"), ("joint", "the slots alone")])
def test_what_tags_cannot_hold_is_named(toy_run, command, tmp_path, kind, said):
    run = toy_run(kind)
    assert said in command("predict", run, run.parent / "test.jsonl", "--out", tmp_path / "out.conll")[2]


def test_a_classifier_has_no_tags_to_write(toy_run, command, tmp_path):
    status, _, err = command("predict", toy_run("classification"), "--text", "a", "--out", tmp_path / "out.conll")
    assert (status, list(tmp_path.iterdir())) == (2, [])
    assert ".jsonl" in err
