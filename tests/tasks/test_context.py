"""A sentence is read with its neighbours in its own document, and with nothing else."""

import json
import random
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import finetune
from finetune import UserError
from finetune.data.types import Example
from finetune.data.words import split_words
from finetune.models.base import MAX_ITEMS, example_batches
from finetune.models.pretrained import subword_tokenizer
from finetune.tasks.base import Scores
from finetune.tasks.ner import Ner
from finetune.tokenization.alignment import WindowConfig, word_windows
from tests import tiny, toys

QUICK = {"epochs": 12, "learning_rate": 2e-3, "lowest_rate": 1, "dropout": 0, "patience": 0}
CUES = {"won": "PER", "lost": "LOC"}


def documents(count, seed):
    """Only the first sentence says what the name in the second is. The third needs no other."""
    rng, lines = random.Random(seed), []
    for _ in range(count):
        cue, fill = rng.choice(list(CUES)), lambda: "".join(f"{word} O\n" for word in rng.choices(toys.FILLER, k=2))
        lines += ["-DOCSTART- O\n", f"{fill()}{cue} O\n. O\n", f"{fill()}Lima B-{CUES[cue]}\n. O\n"]
        lines += [f"{fill()}Anna B-ORG\n. O\n"]
    return "\n".join(lines)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("documents")
    for split, count in {"train": 150, "dev": 20, "test": 30}.items():
        (folder / f"{split}.conll").write_text(documents(count, count))
    return folder


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    """With weights large enough for attention to matter."""
    return tiny.save_encoder(tmp_path_factory.mktemp("encoder"), "bert", initializer_range=0.1)


@pytest.fixture(scope="module")
def run(data, encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("context")
    finetune.train(model=encoder, train=data, out=folder, **QUICK)
    return folder


@pytest.fixture(scope="module")
def subwords():
    return subword_tokenizer(tiny.tokenizer_of("bert"))


@given(
    st.lists(st.tuples(st.integers(0, 30), st.sampled_from([None, "a", "b"])), max_size=12),
    st.integers(8, 24),
    st.sampled_from([0, 0.5]),
)
def test_a_window_holds_one_document_and_each_word_gets_its_own_subword(subwords, rows, window, alone):
    texts = [" ".join(toys.FILLER[(number + n) % 10] for n in range(size)) for number, (size, _) in enumerate(rows)]
    words, keys = list(map(split_words, texts)), [key for _, key in rows]
    windows = word_windows(texts, words, subwords, WindowConfig(window, window, True), keys, alone)
    owners = [number for number, own in enumerate(words) for _ in own]
    for start, end in pairwise(windows.first_subwords.offsets):
        first, last = owners[windows.word_ids[start]], owners[windows.word_ids[end - 1]]
        assert first == last or {*keys[first : last + 1]} in ({"a"}, {"b"})
    assert windows.input_ids.lengths.max(initial=0) <= window
    places = windows.first_subwords.values + windows.input_ids.offsets[:-1].repeat(windows.first_subwords.lengths)
    expected = subwords.encode_words(" ".join(texts).split(), window).values
    assert windows.input_ids.values[places[windows.best_pick]].tolist() == expected.tolist()


def test_context_settles_what_a_sentence_alone_cannot(run, data, encoder, tmp_path):
    assert tiny.metrics_of(run)["test"]["f1"] > 0.95
    assert "context: true" in (run / "recipe.yaml").read_text()
    finetune.train(model=encoder, train=data, out=tmp_path, context=False, **QUICK)
    assert tiny.metrics_of(tmp_path)["test"]["f1"] < 0.9
    assert tiny.metrics_of(tmp_path)["training"]["updates"] == tiny.metrics_of(run)["training"]["updates"]


def test_raw_text_and_a_text_file_are_documents(run, command, tmp_path):
    for cue, label in CUES.items():
        lines = [f"of the {cue} .", "in at Lima .", "to on Anna ."]
        assert finetune.load(run).predict(" ".join(lines))[0].spans[0].label == label
        (tmp_path / "a.txt").write_text("\n".join(lines))
        answers = map(json.loads, command("predict", run, tmp_path / "a.txt")[1].splitlines())
        assert [[span["label"] for span in answer["spans"]] for answer in answers] == [[], [label], ["ORG"]]


def test_unrelated_rows_never_see_each_other(run):
    model = finetune.load(run, precision="fp32")
    [alone] = model.predict(["in at Lima ."])
    for cue in CUES:
        _, beside = model.predict([f"of the {cue} .", "in at Lima ."])
        assert [span.score for span in beside.spans] == pytest.approx([span.score for span in alone.spans], abs=1e-4)


def test_a_lone_sentence_is_still_tagged(run):
    assert [span.label for span in finetune.load(run).predict("to on Anna .")[0].spans] == ["ORG"]


def test_a_clear_mention_settles_a_doubtful_one_of_its_own_document_alone(subwords):
    task = Ner(("O", "B-PER", "I-PER"), "bio")
    examples = [Example("Ng", document="a"), Example("of ng", document="a"), Example("Ng", document="b"), Example("Ng")]
    logits = np.array([[0, 4, 0], [4, 0, 0], *[[0.5, 0, 0]] * 3], np.float32)
    for context, expected in {True: [1, 1, 0, 0], False: [1, 0, 0, 0]}.items():
        windows = task.windows(examples, subwords, WindowConfig(32, 32, context))
        assert [len(answer.spans) for answer in task.decode(examples, windows, Scores(logits))] == expected


def test_a_document_stays_in_one_batch_unless_it_fills_one():
    examples = [Example("a", document=str(number // 1000)) for number in range(2 * MAX_ITEMS)]
    assert [len(batch) for batch in example_batches(examples)] == [5000, 2 * MAX_ITEMS - 5000]
    assert [len(batch) for batch in example_batches([Example("a", document="1")] * 5000)] == [MAX_ITEMS, 904]


@pytest.mark.parametrize(("kind", "message"), [("ner", "--document-column"), ("classification", "for ner and pos")])
def test_context_that_cannot_be_had_is_refused(encoder, tmp_path, kind, message):
    with pytest.raises(UserError, match=message):
        finetune.train(model=encoder, train=toys.rows(kind, 9), context=True, out=tmp_path)


def test_a_model_remembers_its_column_of_documents_and_its_recipe_takes_other_data(encoder, tmp_path):
    rows = [row | {"part": number // 5} for number, row in enumerate(toys.rows("ner", 15))]
    model = finetune.train(model=encoder, train=rows, document_column="part", epochs=1, out=tmp_path / "run")
    assert [example.document for example in model.inputs(rows[4:6])] == ["0", "1"]
    assert model.evaluate(toys.rows("ner", 5)).examples == 5
    other = finetune.train(tmp_path / "run/recipe.yaml", train=toys.rows("ner", 5), out=tmp_path / "other")
    assert not other.window_config.context
