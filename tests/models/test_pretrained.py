"""Other people's checkpoints, in the shapes in which they are published."""

import json
import shutil

import pytest
import sentencepiece
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from transformers import AutoModelForSequenceClassification as ForTexts
from transformers import AutoModelForTokenClassification as ForWords

import finetune
from finetune import UserError
from finetune.models.pretrained import fold_calibration, load_tokenizer, subword_tokenizer
from finetune.tasks.ner import Ner
from tests import tiny, toys

TEXTS = ["the won of", "in lost at", "Anna said in New York"]
SIGMOID, IDENTITY = "torch.nn.modules.activation.Sigmoid", "torch.nn.modules.linear.Identity"


def configure(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    return folder


def add_weights(folder, *names):
    path = folder / "model.safetensors"
    save_file(load_file(path) | {name: torch.ones(4, 4) for name in names}, path)


def train(model, out, kind="classification", **settings):
    usual = {"train": toys.rows(kind, 24), "task": kind, "epochs": 1, "learning_rate": 1e-3, "precision": "fp32"}
    return finetune.train(model=model, out=out, **(usual | settings))


def plain_scores(folder, texts=TEXTS, **options):
    return [row["score"] for row in transformers.pipeline("text-classification", str(folder))(texts, **options)]


def test_a_sentencepiece_model_alone_trains_reloads_and_exports(command, tmp_path):
    folder = tiny.save_sentencepiece_encoder(tmp_path / "theirs")
    model = train(folder, tmp_path / "run")
    pieces = sentencepiece.SentencePieceProcessor(str(folder / "spm.model")).encode(TEXTS[2])
    assert model.subwords.encode_texts(TEXTS[2:]).values.tolist() == pieces
    scores = pytest.approx(plain_scores(tmp_path / "run/model"), abs=1e-4)
    assert [p.score for p in model.predict(TEXTS)] == scores
    assert command("export", tmp_path / "run", tmp_path / "onnx")[0] == 0
    assert [p.score for p in finetune.load(tmp_path / "onnx").predict(TEXTS)] == scores


@pytest.mark.slow
def test_a_published_sentencepiece_model_gives_the_ids_of_its_tokenizer_file(tmp_path):
    for name in ("config.json", "spiece.model"):
        shutil.copy(hf_hub_download("albert/albert-base-v2", name), tmp_path)
    theirs = transformers.AutoTokenizer.from_pretrained("albert/albert-base-v2")(TEXTS[2], add_special_tokens=False)
    assert subword_tokenizer(load_tokenizer(tmp_path)).encode_texts(TEXTS[2:]).values.tolist() == theirs["input_ids"]


@pytest.mark.parametrize("family", ["bert", "albert", "deberta-v2"])
def test_a_config_that_asks_for_other_outputs_trains_and_saves(tmp_path, family):
    flags = dict.fromkeys(["output_attentions", "output_hidden_states", "torchscript", "output_scores"], True)
    folder = configure(tiny.save_encoder(tmp_path / "theirs", family), return_dict=False, max_length=64, **flags)
    ours = train(folder, tmp_path / "run").predict(TEXTS)
    assert [p.score for p in ours] == pytest.approx(plain_scores(tmp_path / "run/model"), abs=1e-4)


def test_a_head_with_no_bias_gives_our_classes_in_plain_transformers(tmp_path):
    folder = tiny.save_encoder(tmp_path / "theirs", "gpt2")
    ours = train(folder, tmp_path / "run", dev=toys.rows("classification", 40, 1)).predict(TEXTS)
    assert "score.bias" not in load_file(tmp_path / "run/model/model.safetensors")
    assert [p.score for p in ours] == pytest.approx(plain_scores(tmp_path / "run/model"), abs=1e-4)


def test_a_head_with_no_bias_leaves_a_regressions_mean_in_the_facts(tmp_path):
    rows = toys.rows("regression", 24)
    ours = train(tiny.save_encoder(tmp_path / "theirs", "gpt2"), tmp_path / "run", "regression").predict(TEXTS)
    mean = sum(row["label"] for row in rows) / len(rows)
    assert [p.value - mean for p in ours] == pytest.approx(plain_scores(tmp_path / "run/model"), abs=0.01)


@pytest.mark.parametrize("bias", [True, False])
def test_folding_changes_no_score_of_a_tagger(bias):
    layer, hidden = torch.nn.Linear(4, 3, bias), torch.randn(5, 4)

    def scores(task):
        return layer(hidden).detach().numpy() * task.calibration[0] + task.calibration[1]

    task = Ner(("O", "B-X", "I-X"), "bio", outside_bias=1.5, temperature=2.0)
    before = scores(task)
    assert scores(fold_calibration(layer, None, task)) == pytest.approx(before, abs=1e-6)


def test_a_head_for_several_numbers_is_never_read_as_classes(tmp_path):
    folder = tiny.save_encoder(tmp_path / "theirs", "bert", ForTexts, num_labels=3, problem_type="regression")
    with pytest.raises(UserError, match="several numbers"):
        finetune.load(folder)
    assert train(folder, tmp_path / "run").labels == ("bad", "good", "other")


@pytest.mark.parametrize("auto", [transformers.AutoModel, ForTexts])
@pytest.mark.parametrize(
    "name", ["encoder.layer.0.attention.self.distance_embedding.weight", "encoder.layer.2.output.dense.weight"]
)
def test_an_encoder_that_would_lose_weights_is_refused(tmp_path, auto, name):
    folder = tiny.save_encoder(tmp_path / "theirs", "bert", auto)
    add_weights(folder, "bert." * (auto is ForTexts) + name)
    with pytest.raises(UserError, match=f"leave out, such as .*{name}"):
        finetune.load(folder) if auto is ForTexts else train(folder, tmp_path / "run")


@pytest.mark.parametrize(
    ("family", "names"),
    [
        ("bert", ["cls.predictions.decoder.weight", "bert.pooler.dense.weight", "bert.embeddings.position_ids"]),
        ("electra", ["electra.embeddings_project.weight", "discriminator_predictions.dense.weight"]),
        ("deberta-v2", ["deberta.embeddings.position_embeddings.weight", "deberta.embeddings.word_embeddings._weight"]),
    ],
)
def test_weights_that_change_no_answer_are_passed_over(tmp_path, family, names):
    sizes = {"position_biased_input": False, "embedding_size": 32}
    add_weights(tiny.save_encoder(tmp_path, family, ForWords, **sizes), *names)
    assert finetune.load(tmp_path).predict(TEXTS)


@pytest.mark.parametrize(
    ("tags", "task", "labels"),
    [
        *((f"{outside} B-PER I-PER", "ner", "PER") for outside in ["0", "o", "OUT", "Other", "LABEL_0"]),
        ("0 O B-PER I-PER", "ner", "PER"),
        ("0 PER LOC", "ner", "PER LOC"),
        ("O PER-B PER-I", "ner", "PER"),
        ("O B-PER I-PER DATE", "ner", "PER DATE"),
        ("0 1 2", "pos", "0 1 2"),
        ("0 . ,", "pos", "0 . ,"),
        ("NOUN VERB S_NOM", "pos", "NOUN VERB S_NOM"),
    ],
)
def test_an_outside_tag_is_never_a_span_type(tmp_path, tags, task, labels):
    theirs = ForWords.from_config(
        tiny.config_of("bert", tokenizer := tiny.tokenizer_of("bert"), id2label=dict(enumerate(tags.split())))
    )
    theirs.classifier.bias.data[0] = 9.0
    theirs.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    model = finetune.load(tmp_path)
    assert (model.task, model.labels) == (task, tuple(labels.split()))
    assert model.predict([["in", "Oslo"]])[0].tags == ("O" if task == "ner" else tags.split()[0],) * 2


def one_output(folder, **config):
    return configure(tiny.save_encoder(folder, "bert", ForTexts, num_labels=1, initializer_range=0.5), **config)


@pytest.mark.parametrize(
    ("config", "function"),
    [
        ({}, "sigmoid"),
        ({"sbert_ce_default_activation_function": SIGMOID}, "sigmoid"),
        ({"sentence_transformers": {"activation_fn": SIGMOID}, "problem_type": "regression"}, "sigmoid"),
        ({"sbert_ce_default_activation_function": IDENTITY}, "none"),
        ({"sentence_transformers": {"activation_fn": IDENTITY}}, "none"),
        ({"problem_type": "regression"}, "none"),
        ({"finetuning_task": "stsb"}, "none"),
    ],
    ids=str,
)
def test_one_output_gets_the_activation_that_its_config_asks_for(tmp_path, config, function):
    ours = finetune.load(one_output(tmp_path, **config), precision="fp32").predict(TEXTS)
    assert [p.value for p in ours] == pytest.approx(plain_scores(tmp_path, function_to_apply=function), abs=1e-4)


def test_the_settings_file_of_sentence_transformers_wins_and_an_unknown_activation_is_refused(tmp_path):
    path = one_output(tmp_path) / "config_sentence_transformers.json"
    path.write_text(json.dumps({"activation_fn": IDENTITY}))
    ours = finetune.load(tmp_path, precision="fp32").predict(TEXTS)
    assert [p.value for p in ours] == pytest.approx(plain_scores(tmp_path, function_to_apply="none"), abs=1e-4)
    path.write_text(json.dumps({"activation_fn": "torch.nn.modules.activation.Tanh"}))
    with pytest.raises(UserError, match="no head"):
        finetune.load(tmp_path)


@pytest.mark.parametrize("names", [(0, 1), (False, True), ("No", "Yes"), ("ham", "spam")], ids=str)
def test_a_probability_is_scored_as_a_classifier(command, tmp_path, names):
    folder = one_output(tmp_path / "theirs", id2label={"0": "spam"}, label2id={"spam": 0})
    texts = [row["text"] for row in toys.rows("classification", 20)]
    answers = [score > 0.5 for score in plain_scores(folder, texts)]
    gold = [not answer for answer in answers[:5]] + answers[5:]
    rows = [{"text": text, "label": names[is_yes]} for text, is_yes in zip(texts, gold, strict=True)]
    words = "evaluate", folder, toys.write(tmp_path / "test.jsonl", rows), "--json", "--precision", "fp32"
    for more in (["--task", "classification"], ["--report", tmp_path / "page.html"]):
        assert json.loads(command(*words, *more)[1])["accuracy"] == 0.75


def test_a_probability_is_still_scored_against_a_scale_and_exported(command, tmp_path):
    folder = one_output(tmp_path / "theirs")
    model, scores = finetune.load(folder, precision="fp32"), plain_scores(folder)

    def rows(labels):
        return [{"text": text, "label": label} for text, label in zip(TEXTS, labels, strict=True)]

    assert model.evaluate(rows(scores)).rmse == pytest.approx(0, abs=1e-4)
    assert model.evaluate(rows([1, 3, 5])).task == "regression"
    assert model.evaluate(rows([0, 1, 1]), task="regression").task == "regression"
    with pytest.raises(UserError, match="one probability"):
        model.evaluate(rows(["red", "green", "red"]))
    assert command("export", folder, tmp_path / "onnx")[0] == 0
    assert [p.value for p in finetune.load(tmp_path / "onnx").predict(TEXTS)] == pytest.approx(scores, abs=1e-4)


def with_added_token(folder, auto=transformers.AutoModel, family="bert"):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny.save_encoder(folder, family, auto))
    tokenizer.add_tokens(["Zorblat"])
    tokenizer.save_pretrained(folder)
    return folder


@pytest.mark.parametrize("family", ["bert", "deberta-v2"])
def test_an_added_token_gets_a_row_for_training(tmp_path, family):
    rows = [row | {"text": "Zorblat " + row["text"]} for row in toys.rows("classification", 9)]
    model = train(with_added_token(tmp_path / "theirs", family=family), tmp_path / "run", train=rows)
    scores = plain_scores(tmp_path / "run/model", ["Zorblat won"])
    assert [model.predict("Zorblat won")[0].score] == pytest.approx(scores, abs=1e-4)


def test_an_added_token_gets_the_same_row_at_every_load_and_in_an_export(command, tmp_path):
    folder = with_added_token(tmp_path / "theirs", ForTexts)
    plain, tokenizer = ForTexts.from_pretrained(folder), transformers.AutoTokenizer.from_pretrained(folder)
    table = plain.resize_token_embeddings(len(tokenizer)).weight.data
    table[-1] = table[:-1].mean(0)
    expected = pytest.approx(plain(**tokenizer("Zorblat", return_tensors="pt")).logits.softmax(1).max().item())
    state = torch.get_rng_state()
    assert finetune.load(folder, precision="fp32").predict("Zorblat")[0].score == expected
    assert torch.equal(torch.get_rng_state(), state)
    assert command("export", folder, tmp_path / "onnx")[0] == 0
    assert finetune.load(tmp_path / "onnx").predict("Zorblat")[0].score == expected


def test_an_added_token_gets_a_row_in_a_frozen_encoder(tmp_path):
    folder, rows = with_added_token(tmp_path / "theirs"), toys.rows("classification", 9)
    model = finetune.train(model="embeddings", sentence_encoder=folder, train=rows, out=tmp_path / "run")
    assert model.predict("Zorblat won")[0].label


def test_another_models_larger_tokenizer_is_not_taken_for_added_tokens(tmp_path):
    folder = with_added_token(tmp_path / "theirs", ForTexts)
    shutil.copy(tiny.save_encoder(tmp_path / "small", "bert", ForTexts, vocab_size=50) / "model.safetensors", folder)
    with pytest.raises(UserError, match="its model only 50"):
        finetune.load(configure(folder, vocab_size=50))


def test_someone_elses_tagger_passes_over_invisible_marks_and_ends_spans_at_blank_lines(tmp_path):
    auto = transformers.AutoModelForTokenClassification
    folder = tiny.save_encoder(tmp_path, "bert", auto, id2label={0: "I-PER"})
    [prediction] = finetune.load(folder).predict("\u200e Anna Karl\n\nBoris")
    assert [span.text for span in prediction.spans] == ["Anna Karl", "Boris"]
