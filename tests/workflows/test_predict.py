import json
import re
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

import finetune
from finetune import UserError
from finetune.data.tag_schemes import tags_from_token_spans, token_spans_from_tags
from tests import tiny, toys


@pytest.fixture(scope="module")
def tagger(toy_run):
    return finetune.load(toy_run("ner"))


def rows_of(output):
    return [json.loads(line) for line in output.split("\n") if line]


def test_the_end_of_a_long_text_is_tagged(tagger):
    rows = toys.rows("ner", 400)
    for text in (
        " ".join(word for row in rows for word in row["tokens"]),
        " ".join(w for row in rows for w in row["tokens"][:-1]),
    ):
        spans = tagger.predict(text + " in New York")[0].spans
        assert len(text.split()) > 3000
        assert spans[-1][:4] == (len(text) + 4, len(text) + 12, "LOC", "New York")
        assert len(spans) == pytest.approx(sum(tag[0] == "B" for row in rows for tag in row["tags"]), rel=0.05)


def test_a_long_document_is_classed_by_all_of_its_windows(toy_run, encoder, tmp_path):
    rows = [row | {"text": "the of in " * 12 + row["text"]} for row in toys.rows("classification", 150)]
    model = finetune.train(
        model=encoder(), train=rows[:120], max_length=24, epochs=25, learning_rate=3e-3, out=tmp_path
    )
    assert model.evaluate(rows[120:]).accuracy > 0.9


def test_a_documents_logits_are_the_mean_of_its_windows(toy_run):
    folder = toy_run("classification") / "model"
    tokenizer, plain = (
        transformers.AutoTokenizer.from_pretrained(folder),
        transformers.AutoModelForSequenceClassification.from_pretrained(folder),
    )
    words = ["won", *["the"] * 178, "lost"]
    logits = plain(**tokenizer([" ".join(words[:126]), " ".join(words[-126:])], return_tensors="pt")).logits
    found = finetune.load(folder, precision="fp32").predict(" ".join(words))[0].probabilities
    assert list(found.values()) == pytest.approx(logits.mean(0).softmax(0).tolist(), abs=1e-4)


@settings(max_examples=40)
@given(
    st.lists(
        st.text() | st.sampled_from(["Anna", " New York ", "\u200b", "[SEP]", "e\u0301", "👩‍👩‍👦", "\r\n"]), max_size=8
    )
)
def test_offsets_slice_the_callers_own_string(tagger, parts):
    text = "".join(parts)
    (prediction,) = tagger.predict([text])
    assert prediction.text == text
    assert all(text[span.start : span.end] == span.text != "" and 0 <= span.score <= 1 for span in prediction.spans)


@pytest.mark.parametrize("kind", ["ner", "pos"])
@pytest.mark.parametrize("family", ["bert", "xlm-roberta"])
def test_words_without_subwords_shift_no_tag(toy_run, kind, family):
    tokens = ["in", "\u200b", "\u00ad", "\ufe0f", "\ufffd", "\x07", "the", "of", "Oslo", "."]
    (prediction,) = finetune.load(toy_run(kind, family)).predict([tokens])
    assert len(prediction.tags) == len(tokens)
    assert prediction.tags[-3:] == {"ner": ("O", "B-LOC", "O"), "pos": ("ADP", "PROPN", "PUNCT")}[kind]


@pytest.mark.parametrize("family", ["bert", "roberta", "xlm-roberta", "modernbert"])
def test_raw_text_gets_the_answers_of_its_words(toy_run, family):
    model, rows = finetune.load(toy_run("ner", family)), toys.rows("ner", 30, seed=9)
    as_words = model.predict([row["tokens"] for row in rows])
    as_text = model.predict([" ".join(row["tokens"]).replace(" .", ".") for row in rows])
    assert [p.spans for p in as_text] == [p.spans for p in as_words]


@pytest.mark.parametrize("scheme", ["bio", "bioes"])
def test_even_an_untrained_model_without_a_crf_gives_valid_tags(encoder, tmp_path, scheme):
    rows = toys.rows("ner", 40)
    model = finetune.train(
        model=encoder(), train=rows, crf=False, scheme=scheme, learning_rate=0, epochs=1, out=tmp_path
    )
    examples = list(finetune.data.load.stream_examples(rows, model.data_config()))
    windows = model.task_spec.windows(examples, model.subwords, model.window_config)
    scores = model.backend(windows)()
    lengths = np.array([len(row["tokens"]) for row in rows])

    def is_valid(path):
        sentences = [[model.task_spec.outputs[tag] for tag in part] for part in np.split(path, lengths.cumsum()[:-1])]
        return all(tags == tags_from_token_spans(token_spans_from_tags(tags), len(tags), scheme) for tags in sentences)

    assert not is_valid(scores.logits[windows.best_pick].argmax(1))
    path, _ = scores.decode(scores.logits[windows.best_pick], lengths, model.task_spec.allowed)
    assert is_valid(path)
    expected = [
        token_spans_from_tags([model.task_spec.outputs[tag] for tag in part])
        for part in np.split(path, lengths.cumsum()[:-1])
    ]
    assert [token_spans_from_tags(prediction.tags) for prediction in model.predict(rows)] == expected


@pytest.mark.parametrize("kind", ["ner", "classification"])
def test_an_answer_is_the_same_alone_and_in_a_batch(toy_run, kind):
    model, rows = finetune.load(toy_run(kind), precision="fp32"), toys.rows(kind, 12, seed=4)
    for row, together in zip(rows, model.predict(rows), strict=True):
        (alone,) = model.predict([row])
        assert (alone.label, alone.tags) == (together.label, together.tags)
        assert alone.score == pytest.approx(together.score, abs=1e-5)


@pytest.fixture
def pipeline(caplog):
    """Plain transformers, which must have nothing to warn of."""

    def load(task, folder, **options):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            transformers.utils.logging.enable_propagation()
            loaded = transformers.pipeline(task, str(folder), device="cpu", **options)
        assert not caplog.records
        return loaded

    return load


@pytest.mark.parametrize(
    ("kind", "family"),
    [("classification", "bert"), ("classification", "roberta"), ("classification", "modernbert"), ("pairs", "bert")],
)
def test_plain_transformers_gives_our_classes(toy_run, pipeline, kind, family):
    folder, rows = toy_run(kind, family) / "model", toys.rows(kind, 20, seed=5)
    inputs = [{"text": row["text"], "text_pair": row["pair"]} if "pair" in row else row["text"] for row in rows]
    ours = finetune.load(folder, precision="fp32").predict(rows)
    assert pipeline("text-classification", folder)(inputs) == [
        {"label": p.label, "score": pytest.approx(p.score, abs=1e-4)} for p in ours
    ]


def test_plain_transformers_answers_in_the_users_scale(toy_run, pipeline):
    folder = toy_run("regression") / "model"
    ours = finetune.load(folder, precision="fp32").predict("the won of")[0].value
    assert pipeline("text-classification", folder)("the won of")[0]["score"] == pytest.approx(ours, rel=1e-5)


def test_a_crf_tagger_is_a_good_model_in_plain_transformers(toy_run, pipeline, tagger):
    texts = [" ".join(row["tokens"]) for row in toys.rows("ner", 30, seed=6)]
    found = pipeline("token-classification", toy_run("ner") / "model", aggregation_strategy="first")(texts)
    theirs = [[(span["start"], span["end"], span["entity_group"]) for span in spans] for spans in found]
    assert (
        sum(spans == [span[:3] for span in p.spans] for spans, p in zip(theirs, tagger.predict(texts), strict=True))
        >= 28
    )


@pytest.mark.parametrize("kind", toys.KINDS)
def test_the_cards_usage_runs(toy_run, kind, monkeypatch, capsys):
    monkeypatch.chdir(toy_run(kind) / "model")
    blocks = re.findall(r"```python\n(.*?)```", Path("README.md").read_text(), re.DOTALL)
    assert len(blocks) == 2
    for block in blocks:
        exec(block, {})


@pytest.mark.parametrize(
    ("name", "message"),
    [("crf.safetensors", "has a CRF"), ("model.safetensors", "cannot load"), ("tokenizer.json", "tokenizer")],
)
def test_a_missing_file_is_an_error(toy_run, tmp_path, name, message):
    folder = shutil.copytree(toy_run("ner") / "model", tmp_path / "model")
    (folder / name).unlink()
    with pytest.raises(UserError, match=message):
        finetune.load(folder)


def test_an_encoder_with_no_head_and_a_newer_format_are_refused(toy_run, encoder, tmp_path):
    with pytest.raises(UserError, match="no head"):
        finetune.load(encoder())
    folder = shutil.copytree(toy_run("ner") / "model", tmp_path / "model")
    (folder / "finetune.json").write_text('{"format_version": 99}')
    with pytest.raises(UserError, match="newer finetune"):
        finetune.load(folder)


def test_someone_elses_iob1_tagger_is_not_constrained(tmp_path):
    auto = transformers.AutoModelForTokenClassification
    folder = tiny.save_encoder(tmp_path, "bert", auto, id2label={0: "O", 1: "B-PER", 2: "I-PER"})
    theirs = auto.from_pretrained(folder)
    theirs.classifier.bias.data = torch.tensor([0.0, -9.0, 9.0])
    theirs.save_pretrained(tmp_path / "biased")
    shutil.copytree(tmp_path / "biased", folder, dirs_exist_ok=True)
    model = finetune.load(folder)
    assert model.predict([["Anna", "Karl"]])[0].tags == ("B-PER", "I-PER")
    assert model.evaluate([{"tokens": ["Anna", "Karl"], "tags": ["I-per", "I-per"]}]).f1 == 1
    with pytest.raises(UserError, match="matched by name"):
        model.evaluate([{"tokens": ["Anna"], "tags": ["B-person"]}])


def test_labels_unseen_in_training_count_as_errors(toy_run):
    rows = [{"text": "the won of", "label": "good"}, {"text": "the won in", "label": "novel"}]
    report = finetune.load(toy_run("classification")).evaluate(rows)
    assert report.accuracy == 0.5
    assert any("novel" in note for note in report.notes)


def test_predict_writes_a_line_for_each_input_with_its_other_columns(toy_run, command, tmp_path):
    (tmp_path / "in.csv").write_text("id,text,label,score\n007,the won of,bad,x\n8,,,y\n")
    status, output, _ = command("predict", toy_run("classification"), tmp_path / "in.csv", "--top-k", 2)
    first, empty = rows_of(output)
    assert status == 0
    assert first.items() >= {"id": "007", "label": "good", "gold_label": "bad", "input_score": "x"}.items()
    assert first["top_k"][0] == {"label": "good", "score": first["score"]}
    assert len(first["top_k"]) == 2
    assert (empty["text"], empty["id"], "gold_label" in empty) == ("", "8", False)


@pytest.mark.parametrize("kind", toys.KINDS)
def test_predictions_are_valid_input_for_score_and_train(toy_run, encoder, command, tmp_path, kind):
    run, out = toy_run(kind), tmp_path / "predicted.jsonl"
    assert command("predict", run, run.parent / "test.jsonl", "--out", out)[0] == 0
    expected = tiny.metrics_of(run)["test"]
    task = ["--task", expected["task"]]
    for files in ([run.parent / "test.jsonl", out], [out]):
        scores = json.loads(command("score", *files, "--json", *task)[1])
        assert all(scores.get(name) == pytest.approx(expected.get(name)) for name in ("f1", "accuracy", "rmse"))
    asked = "joint" if kind == "joint" else None
    model = finetune.train(model=encoder(), train=out, task=asked, epochs=1, out=tmp_path / "run")
    assert model.task == expected["task"]


def test_predict_never_writes_over_its_input_or_leaves_half_a_file(toy_run, command, tmp_path):
    source, older = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    source.write_text('{"text": "the won of"}\n{"text": \n')
    older.write_text("kept")
    assert command("predict", toy_run("ner"), source, "--out", source)[0] == 2
    assert command("predict", toy_run("ner"), source, "--out", older)[0] == 2
    assert (source.read_text().count("text"), older.read_text()) == (2, "kept")
    assert sorted(tmp_path.iterdir()) == [source, older]


def test_a_pipe_is_answered_before_it_closes(toy_run):
    words = [sys.executable, "-m", "finetune", "predict", toy_run("classification"), "-"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        for text, label in [("the won of", "good"), ("in lost at", "bad")]:
            print(text, file=process.stdin, flush=True)
            assert json.loads(process.stdout.readline())["label"] == label
    assert process.returncode == 0


def test_a_stream_is_read_only_as_far_as_needed(tagger):
    def endless():
        while True:
            yield finetune.data.types.Example("in Oslo .")

    assert next(tagger.stream(endless())).spans[0].text == "Oslo"


@pytest.mark.parametrize("family", ["roberta", "modernbert"])
def test_a_saved_byte_level_tokenizer_marks_words_as_training_did(toy_run, family):
    folder, words = toy_run("ner", family) / "model", ["Anna", "was", "in", "Oslo"]
    plain = transformers.AutoTokenizer.from_pretrained(folder)
    trained_on = finetune.load(folder).subwords.encode_words(words, 50).values.tolist()
    assert (
        plain(words, is_split_into_words=True)["input_ids"][1:-1]
        == plain(" ".join(words))["input_ids"][1:-1]
        == trained_on
    )


def test_columns_that_were_named_in_training_are_remembered(encoder, command, tmp_path):
    rows = [
        {"text": "see the body", "body": row["text"], "label": "x", "queue": row["label"]}
        for row in toys.rows("classification", 160)
    ]
    settings = {"text_column": "body", "label_column": "queue", "epochs": 20, "learning_rate": 3e-3}
    model = finetune.train(model=encoder(), train=rows, out=tmp_path / "run", **settings)
    assert model.evaluate(rows).accuracy > 0.9
    (tmp_path / "new.csv").write_text("text,body\nsee the body,the won of\nsee the body,in lost at\n")
    output = command("predict", tmp_path / "run", "--top-k", 1, tmp_path / "new.csv")[1]
    assert [(row["label"], row["input_text"]) for row in rows_of(output)] == [
        ("good", "see the body"),
        ("bad", "see the body"),
    ]


def test_out_is_never_the_input_or_the_model_however_it_is_spelled(toy_run, command, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    run, source = shutil.copytree(toy_run("ner"), tmp_path / "run"), toys.write(tmp_path / "in.jsonl", [{"text": "a"}])
    assert command("predict", run, "~/in.jsonl", "--out", source)[0] == 2
    assert command("predict", run, source, "--out", run / "model" / "model.safetensors")[0] == 2
    assert command("predict", run, source, "--out", run / "predictions.jsonl")[0] == 0


def test_out_keeps_its_link_and_its_permissions(toy_run, command, tmp_path):
    (tmp_path / "private").touch(0o600)
    (tmp_path / "link").symlink_to("private")
    command("predict", toy_run("ner"), "--text", "in Oslo", "--out", tmp_path / "link")
    assert "Oslo" in (tmp_path / "private").read_text()
    assert (tmp_path / "private").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("family", ["albert", "fnet"])
def test_other_encoders_answer_the_same_alone_and_in_a_batch(tmp_path, family):
    folder = tiny.save_encoder(tmp_path / "encoder", family, initializer_range=0.2)
    model = finetune.train(
        model=folder, train=toys.rows("classification", 9), epochs=1, precision="fp32", out=tmp_path / "run"
    )
    texts = ["", "the won of", "the " * 40]
    assert [p.score for p in model.predict(texts)] == pytest.approx(
        [model.predict(text)[0].score for text in texts], abs=1e-5
    )
