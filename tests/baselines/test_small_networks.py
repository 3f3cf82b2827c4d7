"""What is particular to fasttext, cnn and bilstm. The contract suite covers what they share with other models."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer
from torch.nn import functional

import finetune
from finetune.baseline_models import vocabulary
from finetune.baseline_models.small_networks import DEFAULTS, BiLSTM, Filters, SmallSetup, Texts
from finetune.baseline_models.vocabulary import FEATURES, START, UNKNOWN, Vocabulary
from finetune.config import Recipe
from finetune.data.load import read_corpus
from finetune.data.words import words_of
from finetune.errors import UserError
from finetune.fast.fast_paths import FastPaths
from finetune.models.device import Hardware
from finetune.models.train_records import TrainInputs
from tests import toys
from tests.parity import CPU, distance, gradient

LENGTHS = [5, 1, 19, 2, 8, 1, 3]


def stock_lstm(body, words):
    """START, a text's first token, only parts it from the others."""
    return functional.pad(body.lstm(words[1:])[0], (0, 0, 1, 0)) if len(words) > 1 else words.new_zeros(1, 8)


def stock_filters(body, words):
    found = []
    for layer, order in zip(body.filters, ([1, 0, 2], [3, 1, 0, 2, 4]), strict=True):
        kernel = layer.weight.view(4, len(order), -1)[:, order].mT
        found.append(functional.conv1d(words.T, kernel, layer.bias, padding="same").T)
    return torch.cat(found, dim=1).relu()


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-3), (torch.bfloat16, 0.1)])
@pytest.mark.parametrize("lengths", [LENGTHS, [2], [64]])
@pytest.mark.parametrize(("kind", "stock"), [(BiLSTM, stock_lstm), (Filters, stock_filters)])
def test_a_pack_gives_what_stock_layers_give_each_text_alone(kind, stock, lengths, dtype, tolerance, device):
    torch.manual_seed(0)
    body, words = kind(6, 8).to(device), torch.randn(sum(lengths), 6, device=device)
    texts = Texts.of(np.concatenate([np.arange(length) == 0 for length in lengths]), torch.device(device))
    found, alone = body(words.to(dtype), texts).float(), [stock(body, text) for text in words.split(lengths)]
    expected = torch.cat(alone)
    assert distance(found.detach(), expected.detach()) < tolerance
    assert distance(body.pool(found, texts).detach(), torch.stack([a.amax(0) for a in alone]).detach()) < tolerance
    assert distance(gradient(found.square().sum(), body), gradient(expected.square().sum(), body)) < tolerance


@pytest.mark.parametrize(("model", "kind"), [("fasttext", "pairs"), ("cnn", "multilabel"), ("bilstm", "ner")])
def test_an_update_may_be_divided_between_passes_or_processes(model, kind):
    recipe = Recipe(model=model, task="classification" if kind == "pairs" else kind, dropout=0.0, max_length=8)
    setup = SmallSetup(
        TrainInputs(recipe, None, read_corpus(toys.rows(kind, 9), recipe), [], None),
        Hardware(CPU, "fp32", FastPaths(CPU)),
    )
    network, items = setup.network, np.arange(len(setup.dataset.loss_terms))
    whole, *parts = (
        gradient(network.loss(network.collate(setup.dataset.batch(share))), network)
        for share in (items, items[::2], items[1::2])
    )
    assert distance(sum(parts), whole) < 1e-5


def test_the_vocabulary_holds_any_script_and_no_text_is_a_special_token(tmp_path):
    odd = ["[START]", "[UNK]", "shape xx", "500 000", "\ud800", "\u200b", "", "x" * 10_000]
    learned = Vocabulary.learned(FEATURES, [words_of("Été 東京 Привет"), odd])
    learned.write(tmp_path / "tokenizer.json")
    assert {"été", "東", "京", "привет", "bigram 東 京"} <= set(
        Tokenizer.from_file(str(tmp_path / "tokenizer.json")).get_vocab()
    )
    ids = Vocabulary.read(FEATURES, tmp_path / "tokenizer.json").encode_words(odd, max_subwords=1).values
    assert ids.shape == (len(odd), len(FEATURES))
    assert not np.isin(ids, [START, UNKNOWN]).any()
    assert np.array_equal(ids, learned.encode_words(odd, max_subwords=1).values)


def test_an_unknown_word_keeps_its_affixes_and_shape_and_bigrams_stay_within_a_text():
    known = Vocabulary.learned(["word", "end3", "shape", "bigram"], [["Walking", "home"], ["home"]])
    names = list(known.ids)
    assert [[names[n] for n in row] for row in known.encode_texts(["Singing", "", "walking", "home", ""]).values] == [
        ["[UNK]", "end3 ing", "shape Xxx", "[UNK]"],
        ["walking", "end3 ing", "shape xx", "bigram [START] walking"],
        ["home", "end3 ome", "shape xx", "bigram [START] home"],
    ]


def test_a_full_vocabulary_keeps_the_most_frequent(monkeypatch):
    monkeypatch.setattr(vocabulary, "MAX_ENTRIES", 2)
    assert list(Vocabulary.learned(["word"], [["a", "b", "B", "c", "c", "c"]]).ids)[2:] == ["c", "b"]


@pytest.mark.parametrize("defaults", DEFAULTS.values())
def test_the_schedule_suits_any_size_of_data_and_the_users_settings_win(defaults):
    for items in (100, 1000, 10_000, 100_000):
        recipe = defaults.fill(Recipe(), items)
        assert 150 <= recipe.epochs * items / recipe.batch_size <= 2500
    given = Recipe(epochs=2, batch_size=5, learning_rate=0.0, patience=4, dropout=0.0)
    assert defaults.fill(given, 1000) == given


def test_an_encoders_settings_are_named_and_stay_off_the_card(tmp_path, capsys):
    usual = {"model": "cnn", "train": toys.rows("classification", 20), "out": tmp_path / "run", "epochs": 1}
    with pytest.raises(UserError, match="crf"):
        finetune.train(**usual, crf=True)
    finetune.train(**usual, frozen_layers=1, gradient_checkpointing=True, smoothing=2)
    assert "ignored: smoothing, frozen_layers, gradient_checkpointing." in capsys.readouterr().err
    assert "frozen_layers" not in (tmp_path / "run" / "model" / "README.md").read_text(encoding="utf-8")


def test_the_saved_vocabulary_is_the_same_for_any_order_of_words(tmp_path):
    def saved(text):
        rows = [{"text": f"dear {text} thanks", "label": "a"}, {"text": "hello", "label": "b"}]
        finetune.train(model="cnn", train=rows, out=tmp_path / text, epochs=1)
        return (tmp_path / text / "model" / "tokenizer.json").read_bytes()

    assert saved("Anna owes Boris") == saved("Boris owes Anna")


@pytest.fixture(scope="module")
def tagger(tmp_path_factory):
    out = tmp_path_factory.mktemp("small") / "run"
    finetune.train(model="bilstm", task="ner", train=toys.rows("ner", 100), dev=toys.rows("ner", 9), epochs=4, out=out)
    return out / "model"


def test_the_learned_chain_is_saved_and_long_or_empty_text_is_tagged(tagger):
    model = finetune.load(tagger)
    windows = model.task_spec.windows([], model.subwords, model.window_config)
    transitions = model.backend(windows)().chain.transitions
    assert transitions[np.isfinite(transitions)].std() > 0.01
    empty, long = model.predict(["", "the of Boris Karl in Oslo . " * 300])
    assert not empty.spans
    assert [span.text for span in long.spans] == ["Boris Karl", "Oslo"] * 300


@pytest.mark.parametrize("name", ["model.safetensors", "tokenizer.json", "config.json"])
def test_a_damaged_file_is_named(tagger, tmp_path, name):
    folder = shutil.copytree(tagger, tmp_path / "model")
    config = json.loads((folder / "config.json").read_bytes())
    (folder / name).write_text(json.dumps(config | {"width": 3}))
    with pytest.raises(UserError, match=name):
        finetune.load(folder)


def test_transformers_is_not_imported():
    script = "import sys, finetune.baseline_models.small_networks; sys.exit('transformers' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
