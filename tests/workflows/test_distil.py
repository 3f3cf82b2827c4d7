"""A student of a teacher's answers."""

import json

import numpy as np
import pytest
import torch
import yaml
from seqeval.metrics import f1_score

import finetune
from finetune.config import Recipe
from finetune.data.types import Example, SoftLabels, Span
from finetune.fast.fast_paths import FastPaths
from finetune.models.heads import build_heads
from finetune.tasks.ner import Ner
from finetune.tasks.sequence_classification import Classification
from finetune.tasks.soft_labels import TEACHER_SHARE, soft_tags
from tests import tiny, toys
from tests.chat_server import ChatServer

QUICK = "--epochs", 12, "--learning-rate", 3e-3


def texts(kind, count, seed=7):
    gold = ("tags", "label", "labels", "spans", "intent")
    return [{key: cell for key, cell in row.items() if key not in gold} for row in toys.rows(kind, count, seed)]


@pytest.mark.parametrize("kind", ["ner", "pos", "joint", "classification", "pairs", "multilabel", "regression"])
def test_a_student_with_another_tokenizer_learns_from_texts_alone(toy_run, encoder, command, tmp_path, kind):
    teacher, pool = toy_run(kind), toys.write(tmp_path / "pool.jsonl", texts(kind, 320))
    words = "--data", pool, "--test", teacher.parent / "test.jsonl", "--model", encoder("roberta"), "--json"
    slower = ("--epochs", 25, "--learning-rate", 2e-3) if kind == "multilabel" else QUICK
    status, out, _ = command("distil", teacher, *words, *slower, "--patience", 0, "--out", tmp_path / "run")
    found = json.loads(out)
    headlines = {"ner": "f1", "joint": "exact_match", "multilabel": "macro_f1", "regression": "pearson"}
    figure = headlines.get(kind, "accuracy")
    assert status == 0
    assert found["teacher"][figure] == pytest.approx(tiny.metrics_of(teacher)["test"][figure])
    assert found["student"][figure] == pytest.approx(tiny.metrics_of(tmp_path / "run")["test"][figure])
    assert min(found["student"][figure], found["agreement"][figure]) > 0.8


def test_agreement_is_seqevals_f1_between_the_two(toy_run, command, tmp_path):
    teacher, test = toy_run("ner"), toys.rows("ner", 60, 3)
    pool, gold = toys.write(tmp_path / "pool.jsonl", texts("ner", 2)), toys.write(tmp_path / "test.jsonl", test)
    _, out, _ = command(
        "distil", teacher, "--data", pool, "--test", gold, "--model", "majority", "--out", tmp_path / "r"
    )
    answers = [[list(p.tags) for p in finetune.load(run).predict(test)] for run in (teacher, tmp_path / "r")]
    assert 0 < f1_score(*answers) < 1
    assert f"on the teacher's answers: {100 * f1_score(*answers):.2f}." in out
    assert all(word in out for word in ("teacher", "student", "examples/s", "MB"))


def test_a_prompt_teaches_and_is_asked_once_for_each_text(command, tmp_path):
    (tmp_path / "prompt.yaml").write_text("task: classification\nmodel: any\nlabels: [good, bad, other]\n")
    pool, test = toys.write(tmp_path / "pool.jsonl", texts("classification", 40)), toys.rows("classification", 20, 1)
    with ChatServer(lambda text: {"label": next(k for k, cue in toys.CUES.items() if cue in text.split())}) as server:
        words = "--endpoint", server.url, "--cache", tmp_path / "cache", "--out", tmp_path / "run"
        status, _, err = command("distil", tmp_path / "prompt.yaml", "--data", pool, "--model", "logistic", *words)
        assert status == 0, err
        assert len(server.texts) == len({row["text"] for row in texts("classification", 40)})
    assert finetune.load(tmp_path / "run").evaluate(test).accuracy == 1


def test_gold_wins_over_the_teacher_and_other_labels_are_only_texts(toy_run, command, tmp_path):
    swapped = {"good": "bad", "bad": "good", "other": "other"}
    gold = [row | {"label": swapped[row["label"]]} for row in toys.rows("classification", 200, 1)]
    other = [row | {"label": "spam" * (n % 2) or "ham"} for n, row in enumerate(toys.rows("classification", 10, 2))]
    data = [word for rows in (gold, other) for word in ("--data", toys.write(tmp_path / f"{len(rows)}.jsonl", rows))]
    _, _, err = command("distil", toy_run("classification"), *data, "--model", "logistic", "--out", tmp_path / "run")
    student = finetune.load(tmp_path / "run")
    assert "10.jsonl only the texts are used" in err
    assert set(student.labels) == set(swapped)
    assert student.evaluate(gold).accuracy == 1


def test_labels_that_the_teacher_partly_lacks_are_refused(toy_run, command, tmp_path):
    data = toys.write(tmp_path / "data.jsonl", [{"text": "won", "label": "good"}, {"text": "x", "label": "spam"}])
    status, _, err = command("distil", toy_run("classification"), "--data", data, "--out", tmp_path / "run")
    assert status == 2
    assert "also spam" in err


@pytest.mark.parametrize(
    ("kind", "rows", "cause"),
    [
        (
            "classification",
            [*toys.rows("classification", 9), {"text": "a", "label": ["good", "bad"]}],
            "line 10",
        ),
        ("ner", [{"text": "in Oslo", "spans": [[3, end, "LOC"]]} for end in (7, 7, 999)], "line 3"),
        ("regression", [{"text": f"it was won {n}", "score": n % 3} for n in range(9)], "column score"),
    ],
)
def test_doubtful_gold_is_refused_and_not_dropped_or_learned(toy_run, command, tmp_path, kind, rows, cause):
    words = "distil", toy_run(kind), "--model", "majority", "--out", tmp_path / "run"
    status, _, err = command(*words, "--data", data := toys.write(tmp_path / "data.jsonl", rows))
    assert (status, cause in err, "--unlabelled" in err) == (2, True, True), err
    assert command(*words, "--unlabelled", data)[0] == 0


def test_the_card_calls_the_teachers_labels_what_they_are(toy_run, command, tmp_path):
    pool = toys.write(tmp_path / "pool.jsonl", texts("classification", 60))
    command("distil", toy_run("classification"), "--data", pool, "--model", "logistic", "--out", tmp_path / "run")
    card = (tmp_path / "run/model/README.md").read_text()
    assert "name: Held-out data, with labels from rules or models" in card
    assert "Of the 60 cross_validation examples, 60 are rule-labelled or model-labelled." in card


def test_a_tagger_takes_the_texts_of_a_file_of_classes(toy_run, command, tmp_path):
    pool = toys.write(
        tmp_path / "pool.jsonl", [{"text": "Anna was in Oslo", "label": "a"}, {"text": "b", "label": "c"}]
    )
    status, _, err = command("distil", toy_run("ner"), "--data", pool, "--model", "hmm", "--out", tmp_path / "run")
    assert (status, "only the texts are used" in err) == (0, True)


def test_the_recipe_repeats_the_student_and_the_model_names_no_path(toy_run, command, tmp_path):
    pool, teacher = toys.write(tmp_path / "pool.jsonl", texts("ner", 60)), toy_run("ner")
    command("distil", teacher, "--data", pool, "--model", "hmm", "--out", tmp_path / "a")
    finetune.train(tmp_path / "a/recipe.yaml", out=tmp_path / "b")
    assert yaml.safe_load((tmp_path / "a/recipe.yaml").read_text())["teacher"] == str(teacher)
    assert len({(tmp_path / run / "model/model.safetensors").read_bytes() for run in "ab"}) == 1
    assert not any(str(teacher).encode() in path.read_bytes() for path in (tmp_path / "a/model").iterdir())


def test_no_scored_text_is_learned_and_the_teacher_is_not_replaced(toy_run, command, tmp_path):
    teacher, test = toy_run("classification"), toys.rows("classification", 30, 4)
    pool = toys.write(tmp_path / "pool.jsonl", [{"text": row["text"]} for row in test])
    words = "distil", teacher, "--data", pool, "--model", "logistic"
    assert "answered for no text" in command(*words, "--test", toys.write(tmp_path / "test.jsonl", test))[2]
    assert "its own input" in command(*words, "--out", teacher, "--overwrite")[2]
    assert "The teacher answers" not in command(*words, "--out", teacher)[2]


def test_soft_tags_follow_characters_and_types_and_leave_the_edges_to_the_label():
    # The teacher reads "New-York" as one word, opens spans with I, and has a type that the student lacks.
    soft = SoftLabels(("O", "I-LOC", "I-PER", "I-ORG"), np.array([[0.7, 0.3, 0, 0], [0.1, 0.6, 0.2, 0.1]]), [0, 3])
    example = Example("in New-York", spans=(Span(3, 11, "LOC"),), soft_labels=soft)
    names, types = ["O", "B-LOC", "I-LOC", "B-PER", "I-PER"], [None, "LOC", "LOC", "PER", "PER"]
    found = soft_tags(np.array([0, 1, 2]), names, types, [example], [[(0, 2), (3, 6), (7, 11)]])
    taught = np.array([[0.7, 0, 0.3, 0, 0], [0.1, 0.7, 0, 0, 0.2], [0.1, 0, 0.7, 0, 0.2]])
    assert found == pytest.approx(TEACHER_SHARE * taught + (1 - TEACHER_SHARE) * np.eye(5)[:3])


def test_a_classifier_learns_the_teachers_probabilities_by_name():
    soft = SoftLabels(("b", "a"), np.array([[0.25, 0.75]]))
    examples, task = [Example("x", label="a", soft_labels=soft), Example("y", label="b")], Classification(("a", "b"))
    [labels] = task.encode(examples, task.whole_texts(examples), Recipe()).labels
    assert labels.values == pytest.approx(np.array([[1 - TEACHER_SHARE / 4, TEACHER_SHARE / 4], [0, 1]]))


def test_a_sure_teacher_gives_the_loss_of_hard_labels(encoder):
    from finetune.models.pretrained import load_tokenizer, subword_tokenizer
    from finetune.tokenization.alignment import WindowConfig

    plain = Example("in New York", spans=(Span(3, 11, "LOC"),))
    task, recipe = Ner.from_examples([plain], (), Recipe()), Recipe(label_all_subwords=True)
    sure = SoftLabels(("O", "B-LOC", "I-LOC"), np.eye(3), [0, 3, 7])
    [head], losses = build_heads(task, True, 8, FastPaths(torch.device("cpu"))), []
    for example in (plain, Example(plain.text, spans=plain.spans, soft_labels=sure)):
        windows = task.windows([example], subword_tokenizer(load_tokenizer(encoder())), WindowConfig(32, 32))
        batch = task.encode([example], windows, recipe).batch(np.array([0])).filled(32, 2).to_tensors()
        losses.append(head.loss(torch.arange(96.0).view(32, 3).cos(), batch.labels[0], batch).item())
    assert losses[0] == pytest.approx(losses[1])
