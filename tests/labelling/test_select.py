import csv
import json
import random
import string
import subprocess
import sys

import numpy as np
import pytest
from sklearn.feature_extraction.text import CountVectorizer

import finetune
from finetune.labelling import active_learning
from finetune.labelling.active_learning import facility_location, tfidf_vectors
from tests import toys


def made_up(draw, count):
    return ["".join(draw.choices(string.ascii_lowercase, k=7)) for _ in range(count)]


def unlike(count, seed=0):
    draw = random.Random(seed)
    return [" ".join(made_up(draw, 6)) for _ in range(count)]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    def run(kind):
        folder, model = tmp_path_factory.mktemp(kind), "feature-crf" if kind in ("ner", "pos") else "logistic"
        finetune.train(task=kind, model=model, train=toys.rows(kind, 120), regularisation=0.1, out=folder / "run")
        return folder / "run"

    return run


@pytest.fixture
def select(command, tmp_path):
    def run(pool, count, *flags):
        file = toys.write(tmp_path / "pool.jsonl", [{"text": one} if isinstance(one, str) else one for one in pool])
        status, out, said = command("label", "select", file, "--count", count, *flags)
        assert status == 0, said
        return [json.loads(line) for line in out.splitlines()]

    return run


def test_the_lazy_choice_is_the_greedy_one():
    draw = np.random.default_rng(0)
    texts = [" ".join(draw.choice(list(string.ascii_lowercase), 6)) for _ in range(45)]
    vectors, weights = tfidf_vectors(texts), draw.random(40)
    counts = CountVectorizer(token_pattern=r"\w").fit_transform(texts).toarray()
    dense = np.log(np.maximum(counts, 1)) + (counts > 0)
    dense *= np.log(46 / (counts > 0).sum(axis=0))
    dense /= np.linalg.norm(dense, axis=1, keepdims=True)
    likeness, expected = (dense @ dense[:40].T) ** 2, []
    for _ in range(10):
        expected.append(max(range(40), key=lambda at: likeness[[*range(40, 45), *expected, at]].max(axis=0) @ weights))
    assert facility_location(vectors[:40], weights, vectors[40:], 10) == expected


def test_with_no_model_each_crowd_is_represented_and_no_outlier(select, tmp_path):
    draw = random.Random(0)
    topics = [made_up(draw, 14) for _ in range(4)]
    pool = [
        {"text": " ".join(draw.sample(words, 4)), "topic_id": at} for at, words in enumerate(topics) for _ in range(25)
    ]
    assert sorted(row.get("topic_id", -1) for row in select([*unlike(30, 1), *pool], 4)) == [0, 1, 2, 3]
    done = toys.write(tmp_path / "done.jsonl", [row | {"label": "a"} for row in pool[:50:2]])
    assert sorted(row["topic_id"] for row in select(pool, 2, "--labelled", done)) == [2, 3]


def test_no_duplicate_and_nothing_labelled_is_chosen(select, tmp_path):
    copied, done, settled, suggested, open_ = unlike(5)
    pool = [copied, copied.upper() + "!", *(f"{copied} {letter}" for letter in string.ascii_lowercase), "", done + " x"]
    pool += [
        {"text": settled, "label": "a"},
        settled,
        {"text": suggested, "label": "a", "label_source": "rules:r"},
        open_,
    ]
    labelled = toys.write(tmp_path / "done.jsonl", [{"text": done, "label": "a"}, {"text": open_}])
    chosen = select(pool, 20, "--labelled", labelled)
    assert sorted(row["text"][:20].lower() for row in chosen) == sorted(
        text[:20] for text in (copied, suggested, open_)
    )


def test_a_batch_that_is_still_out_is_not_chosen_again(command, tmp_path):
    texts, pool, first = unlike(10), tmp_path / "pool.csv", tmp_path / "first.jsonl"
    pool.write_text(
        "id,words said,desk\n" + "".join(f"00{at},{text} é,north\n" for at, text in enumerate(texts)), "cp1252"
    )
    words = "label", "select", pool, "--text-column", "words said", "--encoding", "cp1252", "--count", 6
    assert command(*words, "--out", first)[0] == 0
    _, out, said = command(*words, "--labelled", first)
    rows = [json.loads(line) for line in first.read_text().splitlines() + out.splitlines()]
    expected = [{"text": f"{text} é", "id": f"00{at}", "desk": "north"} for at, text in enumerate(texts)]
    assert sorted(rows, key=lambda row: row["id"]) == expected and "fewer than 6" in said


@pytest.mark.parametrize("count", [25, 70, 200])
def test_more_than_can_be_compared_at_once(monkeypatch, count):
    monkeypatch.setattr(active_learning, "MAX_COMPARED", 16)
    assert len(set(active_learning.select_indices(unlike(70), None, [], count, 0))) == min(count, 70)


@pytest.mark.parametrize("kind", ["classification", "multilabel", "ner", "pos"])
def test_a_model_asks_for_what_it_does_not_know(select, trained, kind):
    easy = [row.get("text") or " ".join(row["tokens"]) for row in toys.rows(kind, 120)]
    hard = [f"at {text.title()} ." for text in unlike(8)]
    if kind == "classification":
        hard = [f"won lost {text}" for text in unlike(8)]
    if kind == "multilabel":
        hard = [f"wonderful {text}" for text in unlike(8)]
    run = trained(kind)
    chosen, pool = select(easy + hard, 3, "--model", run), easy + hard
    model = finetune.load(run)
    certainties = [certainty for _, certainty in model.with_certainty(model.inputs(pool))]
    assert len(chosen) == 3
    for row in chosen:
        assert pool[row["id"] - 1] == row["text"] and row["label_source"] == "model:run"
        assert row["certainty"] == pytest.approx(certainties[row["id"] - 1], abs=1e-5)
        assert row["certainty"] <= np.quantile(certainties, 0.15)


@pytest.mark.parametrize(("kind", "column"), [("classification", "label"), ("multilabel", "labels"), ("ner", "spans")])
def test_a_choice_is_reviewed_and_merged(command, trained, tmp_path, kind, column):
    pool = tmp_path / "pool.txt"
    pool.write_text("".join(f"Anna won in Oslo {text}\n" for text in unlike(20)))
    batch, sheet, done, run = tmp_path / "batch.jsonl", tmp_path / "todo.csv", tmp_path / "done.jsonl", trained(kind)
    assert command("label", "select", pool, "--count", 5, "--model", run, "--out", batch)[0] == 0
    assert command("label", "review", batch, "--out", sheet)[0] == 0
    assert command("label", "review", batch, "--merge", sheet, "--all-checked", "--out", done)[0] == 0
    before, after = ([json.loads(line) for line in file.read_text().splitlines()] for file in (batch, done))
    assert [len(row[column]) for row in before] == [len(row[column]) for row in after]
    assert {row["label_source"] for row in after} == {"person"}
    _, out, _ = command("label", "select", pool, "--count", 20, "--model", run, "--labelled", done)
    assert sorted(row["id"] for row in [*after, *map(json.loads, out.splitlines())]) == list(range(1, 21))


def test_a_model_finds_the_mistake_in_the_gold_and_fills_the_gap(command, trained, tmp_path):
    rows = [*toys.rows("classification", 10), {"text": "the won of", "label": "bad"}, {"text": "in lost at"}]
    file, sheet = toys.write(tmp_path / "gold.jsonl", rows), tmp_path / "todo.csv"
    assert command("label", "review", file, "--all", "--model", trained("classification"), "--out", sheet)[0] == 0
    sent = list(csv.DictReader(sheet.read_text("utf-8-sig").splitlines()))
    assert sent[0]["id"] == "11" and {row["id"]: row["label"] for row in sent}["12"] == "bad"


def test_refusals(command, tmp_path):
    pool = toys.write(tmp_path / "pool.jsonl", toys.rows("classification", 5))
    for flags, said in [
        ([], "lacks a person's label"),
        (["--count", 0], "at least 1"),
        (["--out", pool, "--overwrite"], "is the input"),
        (["--out", tmp_path / "next.xlsx"], "JSON lines"),
    ]:
        status, _, error = command("label", "select", pool, *([] if "--count" in flags else ["--count", 2]), *flags)
        assert status == 2 and said in error


def test_a_classical_model_needs_no_torch(trained, tmp_path):
    pool = toys.write(tmp_path / "pool.jsonl", [{"text": text} for text in unlike(5)])
    code = "import sys; from finetune.cli.main import main; sys.exit(main() or 'torch' in sys.modules)"
    words = ["label", "select", pool, "--count", "2", "--model", trained("ner")]
    assert subprocess.run([sys.executable, "-c", code, *words], capture_output=True).returncode == 0


def test_a_templated_pool_gives_as_many_as_are_distinct(select):
    words = made_up(random.Random(0), 300)
    assert len(select([" ".join(words[start : start + 20]) for start in range(280)], 30)) == 30


def test_a_machines_label_that_is_replaced_is_not_called_gold(select, trained):
    pool = [{"text": "zz yy", "label": "old", "score": 0.5, "label_source": "rules:r", "input_score": 7, "tags": "own"}]
    [row] = select(pool, 1, "--model", trained("classification"))
    assert (row["label_source"], row["input_score"], row["tags"]) == ("model:run", 7, "own")
    assert row["review_log"] == [{"was": {"label": "old", "score": 0.5, "label_source": "rules:r"}}]
    assert not any(name.startswith("gold") for name in row)
