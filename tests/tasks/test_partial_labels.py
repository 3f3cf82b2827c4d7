"""Gold that leaves a choice of tags is learned from, and scored, for just what it says."""

import json
from dataclasses import replace
from itertools import pairwise, product

import numpy as np
import pytest
import torch
import transformers

import finetune
from finetune import UserError
from finetune.config import Recipe
from finetune.data.types import Example, Span
from finetune.fast.fast_paths import FastPaths
from finetune.models.heads import CRF_SHARPNESS, CRF_WEIGHT, build_heads
from tests import tiny, toys
from tests.tasks.test_unknown_tags import PARTIAL, WHOLE, encoded

TWO_TYPES = Example("Al in Oz", spans=(Span(0, 2, "PER"), Span(6, 8, "LOC")))
QUICK = {"epochs": 12, "learning_rate": 3e-3, "patience": 0}


def candidates(example, **settings):
    """Of each word, or ? for all tags."""
    task, dataset = encoded([example, TWO_TYPES], **settings)
    batch = dataset.batch(np.array([0]))
    rows = batch.labels[0].values[batch.first_subwords, 1:] != 0
    return " ".join("?" if row.all() else "|".join(np.array(task.outputs)[row]) for row in rows)


def test_a_word_that_a_file_leaves_unmarked_may_be_of_any_type_that_it_does_not_mark():
    assert candidates(replace(WHOLE, types=frozenset({"PER"}))) == "B-PER O|B-LOC|I-LOC B-PER"


def test_a_span_that_is_given_by_offsets_ends_there():
    judged = Example("so Al met Ng", spans=(Span(3, 5, "PER"),), unknown=((0, 2), (6, 12)))
    assert candidates(judged) == "? B-PER O|B-LOC|I-LOC|B-PER ?"


@pytest.mark.parametrize(("scheme", "tags"), [("bio", "B-PER|I-PER"), ("bioes", "B-PER|I-PER|E-PER|S-PER")])
def test_a_span_that_is_given_by_tags_may_go_on_among_unknown_words(scheme, tags):
    words = Example("so Al met", tokens=("so", "Al", "met"), spans=(Span(3, 5, "PER"),), unknown=((0, 2), (6, 9)))
    assert candidates(words, scheme=scheme) == f"? {tags} ?"


def test_later_subwords_take_the_inside_tags_of_the_candidates():
    task, dataset = encoded([replace(PARTIAL, types=frozenset({"PER"})), TWO_TYPES], label_all_subwords=True)
    rows = dataset.batch(np.array([0])).labels[0].values[:, 1:] != 0
    found = ["?" if row.all() else "|".join(np.array(task.outputs)[row]) for row in rows]
    assert found == ["?", "B-PER", "I-PER", "O|B-LOC|I-LOC", "O|I-LOC", "?", "?", "?"]


@pytest.mark.parametrize("is_filled", [False, True])
def test_the_heads_loss_is_that_of_every_path_that_agrees_with_the_gold(is_filled):
    task, dataset = encoded([PARTIAL, WHOLE])
    [head] = build_heads(task, True, 4, FastPaths(torch.device("cpu")))
    head.label_smoothing, packed = Recipe.label_smoothing, dataset.batch(np.arange(2))
    batch = (packed.filled(40, 6) if is_filled else packed).to_tensors()
    logits = torch.randn(len(batch.input_ids), 3, generator=torch.Generator().manual_seed(0))

    known = torch.tensor([1, 3, 9, 11, 13]), torch.tensor([1, 0, 1, 0, 1])
    expected = torch.nn.functional.cross_entropy(logits[known[0]], known[1], reduction="sum", label_smoothing=0.1)
    paths = [path for path in product(range(3), repeat=3) if (0, 2) not in pairwise((0, *path))]  # no I after O
    for words, gold in (([1, 3, 5], (1, 0)), ([9, 11, 13], (1, 0, 1))):
        scores = CRF_SHARPNESS * torch.stack([logits[words, list(path)].sum() for path in paths])
        expected -= CRF_WEIGHT * scores.log_softmax(0)[[path[: len(gold)] == gold for path in paths]].logsumexp(0)
    assert head.loss(logits, batch.labels[0], batch).item() == pytest.approx(expected.item() / 2, rel=1e-5)


def only(label, rows):
    return [row | {"tags": [tag if tag.endswith(label) else "O" for tag in row["tags"]]} for row in rows]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("partial")
    parts = {"people": only("PER", toys.rows("ner", 100, 1)), "places": only("LOC", toys.rows("ner", 100, 2))}
    parts["whole"] = toys.rows("ner", 40, 3)
    return {name: toys.write(folder / f"{name}.jsonl", rows) for name, rows in parts.items()}


@pytest.mark.parametrize("settings", [{}, {"crf": False}, {"model": "bilstm", "learning_rate": 2e-2}], ids=str)
def test_two_files_that_each_mark_one_type_teach_both(files, encoder, tmp_path, device, settings):
    sources = {"train": [files["people"], files["places"]], "dev": files["people"], "test": files["whole"]}
    finetune.train(partial=True, out=tmp_path, device=device, **{"model": encoder()} | sources | QUICK | settings)
    metrics = tiny.metrics_of(tmp_path)
    assert min(metrics["test"]["per_label"][label]["f1"] for label in ("PER", "LOC")) > 0.9
    assert metrics["dev"]["precision"] > 0.9  # its places are neither right nor wrong
    assert list(metrics["dev"]["per_label"]) == ["PER"]


def test_files_with_no_type_in_common_are_refused_until_the_user_says_how_to_read_them(files, command, tmp_path):
    words = "train", "--model", "majority", "--train", files["people"], "--train", files["places"], "--out", tmp_path
    status, _, err = command(*words)
    assert status == 2
    assert "--partial" in err
    assert "--no-partial" in err
    assert "majority cannot learn from partial labels" in command(*words, "--partial")[2]
    assert command(*words, "--no-partial")[0] == 0


def test_so_is_a_folder_of_them(files, tmp_path):
    for name in ("people", "places"):
        (tmp_path / f"{name}.jsonl").write_bytes(files[name].read_bytes())
    with pytest.raises(UserError, match="--partial"):
        finetune.train(model="majority", train=tmp_path, out=tmp_path.with_suffix(".run"))


def test_and_so_are_two_folders_that_each_mark_one_type(files, tmp_path):
    for name, copy in product(("people", "places"), "ab"):
        (tmp_path / name).mkdir(exist_ok=True)
        (tmp_path / name / f"{copy}.jsonl").write_bytes(files[name].read_bytes())
    with pytest.raises(UserError, match="--partial"):
        finetune.train(model="majority", train=[tmp_path / "people", tmp_path / "places"], out=tmp_path / "run")


def test_a_file_that_marks_nothing_says_nothing(toy_run):
    with pytest.raises(UserError, match="marks no span"):
        finetune.load(toy_run("ner")).evaluate(only("DATE", toys.rows("ner", 5)), partial=True)


def test_files_that_share_a_type_count_as_wholly_labelled(files, tmp_path):
    model = finetune.train(model="majority", train=[files["people"], files["whole"]], out=tmp_path)
    assert sorted(model.labels) == ["LOC", "PER"]


def test_evaluate_judges_only_the_types_of_a_partial_file(files, toy_run):
    model = finetune.load(toy_run("ner"))
    assert model.evaluate(files["people"]).precision < 0.7
    assert model.evaluate(files["people"], partial=True).precision > 0.9


def test_only_spans_can_be_partial(tmp_path):
    with pytest.raises(UserError, match="--partial is for spans"):
        finetune.train(model="majority", train=toys.rows("classification", 9), partial=True, out=tmp_path)


def test_an_earlier_run_learns_a_new_type_and_keeps_the_old_ones(files, toy_run, tmp_path):
    rows = [
        {"tokens": [*row["tokens"], "on", day], "tags": ["O"] * (len(row["tags"]) + 1) + ["B-DATE"]}
        for row, day in zip(toys.rows("ner", 40, 4), ["May", "June"] * 20, strict=True)
    ]
    settings = {"model": toy_run("ner"), "train": toys.write(tmp_path / "dates.jsonl", rows), "out": tmp_path / "run"}
    with pytest.raises(UserError, match="give --partial"):
        finetune.train(**settings)
    model = finetune.train(**settings, **QUICK, partial=True)
    assert model.evaluate(files["whole"]).f1 > 0.9
    [answer] = model.predict("the Clara of Lima . on May")
    assert [(span.text, span.label) for span in answer.spans] == [("Clara", "PER"), ("Lima", "LOC"), ("May", "DATE")]
    assert json.loads((tmp_path / "run/model/config.json").read_text())["id2label"]["5"] == "B-DATE"


DATES = [{"text": "on May", "spans": [[3, 6, "DATE"]], "intent": "good"}] * 4
STILL = {"partial": True, "learning_rate": 0, "epochs": 1}


def test_a_few_flat_rows_leave_nesting_context_and_windows_as_they_were(encoder, command, tmp_path):
    rows = toys.with_documents_and_gaps(toys.rows("nested", 30))
    earlier = finetune.train(model=encoder(), train=rows, document_column="part", epochs=1, out=tmp_path / "old")
    new, old = toys.write(tmp_path / "new.jsonl", DATES), toys.write(tmp_path / "old.jsonl", rows)
    words = (
        "--model",
        tmp_path / "old",
        "--train",
        new,
        "--test",
        old,
        "--partial",
        "--epochs",
        1,
        "--out",
        tmp_path / "new",
    )
    status, output, _ = command("train", *words)
    assert status == 0
    model = finetune.load(tmp_path / "new")
    assert (model.task_spec.inner_layers, model.window_config) == (2, earlier.window_config)
    [step] = [line.partition(" evaluate ")[2] for line in output.splitlines() if " evaluate " in line]
    assert command("evaluate", *step.split())[0] == 0
    assert command("train", tmp_path / "new/recipe.yaml", "--out", tmp_path / "again")[0] == 0


def test_any_tagger_keeps_its_types(toy_run, tmp_path):
    names = dict(enumerate(["O", "B-LOC", "I-LOC", "B-PER", "I-PER"]))
    theirs = tiny.save_encoder(
        tmp_path / "theirs", "bert", transformers.AutoModelForTokenClassification, id2label=names
    )
    for number, (model, task) in enumerate([(theirs, "ner"), (toy_run("ner"), "joint")]):
        trained = finetune.train(model=model, train=DATES, task=task, out=tmp_path / str(number), **STILL)
        assert trained.types == ("LOC", "PER", "DATE")


def test_a_joint_run_keeps_its_intents_or_is_told_to_drop_them(toy_run, tmp_path):
    settings = {"model": toy_run("joint"), "train": DATES, **STILL}
    with pytest.raises(UserError, match="--task joint"):
        finetune.train(**settings, out=tmp_path / "refused")
    assert finetune.train(**settings, drop_labels=True, out=tmp_path / "dropped").labels == ("DATE",)
    kept = finetune.train(**settings, task="joint", drop_labels=False, out=tmp_path / "kept")
    assert kept.labels == ("LOC", "PER", "DATE", "bad", "good", "other")
