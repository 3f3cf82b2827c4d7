"""The JSON keys that commands print or write. A new one breaks nothing here; a lost or renamed one does."""

import csv
import json

import pytest

from tests import toys
from tests.chat_server import ChatServer
from tests.interface.keys import EXAMPLES, FIGURES, SAMPLES, assert_keys, assert_report, read_json, read_lines

MODELS = {"classification": "logistic", "multilabel": "logistic", "regression": "logistic", "ner": "hmm", "pos": "hmm"}
PREDICTED = {
    "classification": "label score gold_label",
    "multilabel": "labels gold_labels",
    "regression": "label gold_label",
    "ner": "spans tokens tags gold_spans gold_tags",
    "pos": "spans tokens tags gold_tags",
}
STANDING = "model difference training_seconds examples_per_second bytes tokens"
TICKETS = SAMPLES / "classifier" / "test.csv"


@pytest.fixture
def run(quick_run):
    return quick_run("logistic", "classification")


@pytest.fixture
def data(run):
    return run.parent / "test.jsonl"


@pytest.mark.parametrize("task", FIGURES)
def test_evaluate_predict_and_score(quick_run, as_json, output, tmp_path, task):
    run, out = quick_run(MODELS[task], task), tmp_path / "predicted.jsonl"
    data = run.parent / "test.jsonl"
    assert_report(as_json("evaluate", run, data), task)
    output("predict", run, data, "--out", out)
    rows = read_lines(out)
    assert_keys(rows, f"text label_source {PREDICTED[task]}")
    assert rows[0]["label_source"] == "model:run"
    if task in ("ner", "pos"):
        assert_keys(rows[0]["spans"], "start end label text score")
    if task == "ner":
        assert_keys(rows[0]["gold_spans"], "start end label text")
    assert_keys(as_json("score", data, out), "task examples interval metrics notes")


def test_confusions(quick_run, as_json, data):
    confusions = as_json("evaluate", quick_run("majority", "classification"), data)["confusions"]
    assert_keys(confusions, "gold predicted times")


@pytest.mark.parametrize("task", ["classification", "multilabel"])
def test_predict_top_k(quick_run, as_lines, task):
    (row,) = as_lines("predict", quick_run("logistic", task), "--text", "won", "--top-k", 2)
    assert_keys(row["top_k"], "label score")


def test_predict_on_pairs_and_the_inputs_own_columns(quick_run, as_lines, tmp_path):
    row = {"text": "a", "pair": "won", "label": "good", "label_source": "person", "score": 3, "certainty": 1, "by": "x"}
    rows = as_lines("predict", quick_run("logistic", "pairs"), toys.write(tmp_path / "pairs.jsonl", [row]))
    assert_keys(rows, "text pair label score gold_label gold_label_source input_score input_certainty by")


def test_cascade(quick_run, run, data, as_json, as_lines):
    small = quick_run("majority", "classification")
    assert_keys(as_json("evaluate", small, data, "--fallback", run)["cascade"], "below share score")
    assert_keys(as_lines("predict", small, data, "--fallback", run, "--below", 0.9), "label label_source fallback")


def test_compare(quick_run, run, data, as_json):
    rows = as_json("compare", run, quick_run("majority", "classification"), "--data", data)
    assert_keys(rows, STANDING)
    assert_report(rows[0], "classification")
    assert_keys(rows[1]["difference"], "value low high significant")


def test_baselines(data, as_json, tmp_path):
    skipped = [f"--skip={name}" for name in ("fasttext", "cnn", "bilstm", "embeddings")]
    rows = as_json("baselines", "--train", data, "--dev", data, "--out", tmp_path / "runs", *skipped)
    assert_keys(rows, f"{STANDING} run cheapest")
    assert_report(rows[0], "classification")
    assert_keys(rows[1]["difference"], "value low high significant")


def test_explain(quick_run, run, as_json):
    by_label, tagger = as_json("explain", run), as_json("explain", quick_run("hmm", "ner"))
    assert_keys(by_label, "good bad other")
    assert {"likeliest transitions", "least likely transitions"} <= tagger.keys()
    for lists in (by_label, tagger, as_json("explain", run, "--text", "the won")):
        assert_keys([item for items in lists.values() for item in items], "name weight")


def test_redact_keeps_a_records_keys_and_names_the_type(as_lines, tmp_path):
    file = toys.write(tmp_path / "notes.jsonl", [{"id": 7, "text": "We met in Paris."}])
    assert as_lines("redact", EXAMPLES / "span-rules.yaml", file) == [{"id": 7, "text": "We met in [LOC]."}]


def test_data_check(as_json):
    (summary,) = as_json("data", "check", SAMPLES / "regression" / "test.csv")
    assert_keys(summary, "file examples task labels characters values choices findings")
    assert_keys([summary["characters"], summary["values"]], "min median p95 max")


def test_data_split(as_json, tmp_path):
    split = as_json("data", "split", TICKETS, "--out", tmp_path)
    assert_keys(split, "task parts notes")
    assert_keys(split["parts"], "train dev test")
    assert_keys(list(split["parts"].values()), "file examples unlabelled labels mean period")


@pytest.mark.parametrize(
    ("task", "other", "mark"), [("ner", "O", "start end label text"), ("pos", "X", "word label text")]
)
def test_data_agreement(as_json, tmp_path, task, other, mark):
    rows = toys.rows(task, 5)
    changed = [rows[0] | {"tags": [other] * len(rows[0]["tags"])}, *rows[1:]]
    files = toys.write(tmp_path / "ann.jsonl", rows), toys.write(tmp_path / "bob.jsonl", changed)
    found = as_json("data", "agreement", *files, "--task", task)
    assert_keys(found, "task raters items cohen_kappa span_f1 skyline pairs disputed")
    assert_keys(found["skyline"], "metric value")
    assert_keys(found["pairs"], "raters items cohen_kappa span_f1 score")
    assert_keys(found["disputed"], "id where text answers")
    assert_keys([one for marks in found["disputed"][0]["answers"].values() for one in marks], mark)


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("pairs", "text pair label"),
        ("multilabel", "text labels"),
        ("regression", "text label"),
        ("ner", "text tokens tags"),
        ("pos", "tokens tags"),
    ],
)
def test_data_convert(output, tmp_path, kind, keys):
    source = toys.write(tmp_path / "in.jsonl", toys.rows(kind, 9))
    output("data", "convert", source, tmp_path / "out.jsonl", "--task", "classification" if kind == "pairs" else kind)
    assert_keys(read_lines(tmp_path / "out.jsonl"), keys)


def test_data_convert_of_spans(output, tmp_path):
    source = toys.write(tmp_path / "in.jsonl", [{"text": "in Oslo", "spans": [[3, 7, "LOC"]]}])
    output("data", "convert", source, tmp_path / "out.jsonl")
    assert_keys(read_lines(tmp_path / "out.jsonl")[0]["spans"], "start end label text")


def test_label_select(run, as_lines, tmp_path):
    pool = toys.write(tmp_path / "pool.jsonl", [{"text": row["text"]} for row in toys.rows("classification", 9)])
    assert_keys(as_lines("label", "select", pool, "--count", 2), "text id")
    assert_keys(as_lines("label", "select", pool, "--count", 2, "--model", run), "text id label label_source certainty")


def test_label_rules(as_json, tmp_path):
    out, words = tmp_path / "out.jsonl", ["label", "rules", EXAMPLES / "rules.yaml", TICKETS]
    report = as_json(*words, "--gold", TICKETS, "--relabel", "--out", out)
    assert_keys(report, "examples labelled coverage matched conflicts ties labels rules gold_examples")
    assert_keys(report["rules"], "name label texts coverage conflicts gold_votes precision weight")
    rows = [row for row in read_lines(out) if row.get("label_source") == "rules:rules"]
    assert_keys(rows, "text id label score gold_label")


def test_label_llm(as_json, tmp_path):
    pool, out = toys.write(tmp_path / "pool.jsonl", [{"text": "Pay me"}]), tmp_path / "out.jsonl"
    with ChatServer(lambda text: {"label": "refund"}) as server:
        words = ["--endpoint", server.url, "--cache", tmp_path / "cache", "--llm-model", "tiny", "--out", out]
        report = as_json("label", "llm", EXAMPLES / "prompt.yaml", pool, *words)
    assert_keys(report, "examples labelled requests cached tokens new_tokens")
    assert_keys(report, "invalid refused cut_off not_found ambiguous rejected failed not_asked empty")
    assert_keys([report["tokens"], report["new_tokens"]], "prompt completion")
    (row,) = read_lines(out)
    assert {"text": "Pay me", "id": 1, "label": "refund", "label_source": "llm:tiny"}.items() <= row.items()
    (journal,) = (tmp_path / "cache").iterdir()
    entry = json.loads(journal.read_bytes())
    assert_keys(entry, "request answer")
    assert_keys(entry["answer"], "outcome value tokens seconds")


def test_label_review(output, as_lines, tmp_path):
    rows = [{"text": name, "label": name, "label_source": "rules:x", "score": 0.5} for name in ("good", "bad")]
    review, sheet = ["label", "review", toys.write(tmp_path / "items.jsonl", rows)], tmp_path / "todo.csv"
    output(*review, "--out", tmp_path / "tasks.json")
    task, _ = read_json(tmp_path / "tasks.json")
    assert_keys(task["data"], "text id certainty finetune_task")
    assert_keys(task["predictions"], "model_version result score")
    assert_keys(task["predictions"][0]["result"], "id from_name to_name type value")
    assert (tmp_path / "tasks.xml").is_file()

    output(*review, "--out", sheet)
    sent, _ = csv.DictReader(sheet.read_text(encoding="utf-8-sig").splitlines())
    assert_keys(sent, "text label checked note certainty id as_sent")
    corrected = sent | {"label": "bad", "note": "sure"}
    sheet.write_text(f"{','.join(corrected)}\n{','.join(corrected.values())}\n")
    merged, _ = as_lines(*review, "--merge", sheet)
    assert_keys(merged, "text id label label_source review_log")
    assert merged["label_source"] == "person"
    assert_keys(merged["review_log"], "note was")
