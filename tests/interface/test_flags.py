"""The flags and recipe keys that users script against. A new one breaks nothing here; a lost or renamed one does."""

import re

import pytest
import yaml

import finetune
from finetune.cli.main import main
from tests import toys

READING = "task text-column pair-column label-column encoding header no-header labels data-config data-revision"
PROMPTING = "endpoint key-env llm-model concurrency max-requests retries request-timeout cache"
RUNNING = f"precision {PROMPTING}"
FLAGS = {
    "": "version",
    "train": f"""{READING} precision train dev test sample no-sample model out overwrite no-overwrite epochs batch-size
        learning-rate lowest-rate warmup weight-decay max-grad-norm dropout label-smoothing class-weights
        no-class-weights frozen-layers patience seed seeds max-length crf no-crf scheme label-all-subwords
        no-label-all-subwords features word-ngrams character-ngrams min-count smoothing regularisation sentence-encoder
        processes accumulation gradient-checkpointing no-gradient-checkpointing checkpoint-seconds trackers push-to
        public no-public""",
    "baselines": f"model skip json train dev test sample no-sample out overwrite no-overwrite seed {READING}",
    "evaluate": f"json report metric fallback below {READING} {RUNNING}",
    "score": f"predicted-column json metric {READING}",
    "compare": f"data json {READING} {RUNNING}",
    "predict": f"text pair out top-k fallback below {READING} {RUNNING}",
    "explain": f"text pair count json {RUNNING}",
    "redact": f"out type types threshold column text-column keep encoding header no-header {RUNNING}",
    "export": f"int8 data {READING}",
    "push": "public dry-run",
    "data check": f"json {READING}",
    "data convert": f"format scheme part overwrite {READING}",
    "data split": f"out json dev test group time date-order duplicates seed {READING}",
    "data agreement": f"raters json {READING}",
    "label select": f"count model labelled out overwrite seed {READING} {RUNNING}",
    "label rules": f"out overwrite json relabel gold weighted {READING}",
    "label llm": f"out overwrite json relabel {READING} {PROMPTING}",
    "label review": f"""out overwrite model count below all merge all-checked new-labels reviewed-only merge-encoding
        {READING} {RUNNING}""",
}
CHOICES = {
    ("train", "task"): "classification multilabel regression ner pos",
    ("train", "precision"): "auto fp32 bf16 fp16",
    ("train", "scheme"): "bio bioes",
    ("train", "features"): "binary count tfidf",
    ("data convert", "format"): "conll jsonl csv tsv label-studio",
    ("data convert", "scheme"): "io iob1 bio ioe1 ioe2 bioes bilou bmes",
    ("data convert", "part"): "train dev test",
    ("data split", "date-order"): "dmy mdy ymd",
    ("data split", "duplicates"): "near exact ignore",
}
RECIPES = """banking77 classifier conll2000 conll2003 goemotions multilabel ncbi-disease ner pii pos regression
    snips-slots sst2 stsb ud-pos wnut17"""
EVERY_SETTING = """{
    task: classification, text_column: text, pair_column: pair, label_column: label, encoding: utf-8, header: true,
    labels: [], data_config: null, data_revision: null, precision: fp32, train: data.jsonl, dev: data.jsonl,
    test: data.jsonl, sample: false, model: majority, out: run, overwrite: true, epochs: 1, batch_size: 8,
    learning_rate: 0.1, lowest_rate: 0.5, warmup: 0.2, weight_decay: 0.1, max_grad_norm: 2.0, dropout: 0.1,
    label_smoothing: 0.0, class_weights: true, frozen_layers: 1, patience: 1, seed: 1, seeds: 1, max_length: 64,
    crf: false, scheme: bio, label_all_subwords: true, features: count, word_ngrams: 1, character_ngrams: 0,
    min_count: 1, smoothing: 1.0, regularisation: 1.0, sentence_encoder: null, processes: 1, accumulation: 1,
    gradient_checkpointing: false, checkpoint_seconds: 60.0, trackers: [], push_to: null, public: false
}"""


@pytest.fixture
def help_of(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")

    def read(command):
        with pytest.raises(SystemExit):
            main([*command.split(), "--help"])
        return capsys.readouterr().out

    return read


@pytest.mark.parametrize("name", FLAGS)
def test_every_flag_is_still_offered(help_of, name):
    # Only where a flag is declared: another flag's description may still mention one that is gone.
    declared = " ".join(re.findall(r"^  (-\S+(?: \S+)*)", help_of(name), re.MULTILINE))
    assert set(FLAGS[name].split()) <= set(re.findall(r"--([\w-]+)", declared))


@pytest.mark.parametrize(("name", "flag"), CHOICES)
def test_every_choice_is_still_offered(help_of, name, flag):
    offered = re.search(rf"--{flag} {{(.*?)}}", help_of(name))[1]
    assert set(CHOICES[name, flag].split()) <= set(offered.split(","))


def test_every_built_in_recipe_is_still_offered(help_of):
    assert set(RECIPES.split()) <= set(re.findall(r"[\w-]+", help_of("baselines")))


def test_every_setting_is_a_recipe_key_and_a_keyword(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    toys.write(tmp_path / "data.jsonl", toys.rows("pairs", 20))
    (tmp_path / "every.yaml").write_text(EVERY_SETTING)
    status, _, errors = command("train", "every.yaml")
    assert status == 0, errors
    assert finetune.train(**yaml.safe_load(EVERY_SETTING)).task == "classification"


def test_a_key_that_is_not_a_setting_is_refused_even_when_unset(command, tmp_path):
    """Otherwise the null values above would pin nothing."""
    (tmp_path / "recipe.yaml").write_text("pushed_to: null")
    status, _, errors = command("train", tmp_path / "recipe.yaml")
    assert (status, "pushed_to" in errors) == (2, True)
