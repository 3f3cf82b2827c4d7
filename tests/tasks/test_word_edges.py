"""Where a tagger's words and spans end: finer words, line ends and invisible marks."""

import random
import textwrap
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import finetune
from finetune.config import Recipe
from finetune.data.types import Example, Span
from finetune.data.words import FINER_CUTS, finer_words, needed_cuts, sentence_starts, split_words, unwrapped
from finetune.tasks.base import Scores
from finetune.tasks.ner import Ner
from finetune.tasks.token_classification import Pos
from tests import toys

CASES = Path(__file__).parents[1] / "cases" / "text"
SMALL_BERT = "google/bert_uncased_L-2_H-128_A-2"
MODELS = ["feature-crf", "bilstm", pytest.param(SMALL_BERT, marks=pytest.mark.slow)]


def marked(text, label="X"):
    """An example whose spans are written in square brackets."""
    spans, plain = [], ""
    for number, part in enumerate(text.replace("]", "[").split("[")):
        if number % 2:
            spans.append(Span(len(plain), len(plain) + len(part), label))
        plain += part
    return Example(plain, spans=tuple(spans))


def learned(*texts):
    return Ner.from_examples(list(map(marked, texts)), (), Recipe())


def spelled(task, text):
    return [text[start:end] for start, end in task.words(Example(text))]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    ("train", "test"), [("korean_train.jsonl", "korean_test.jsonl"), ("zh_chars.conll", "zh_raw.jsonl")]
)
def test_a_saved_model_splits_raw_text_as_its_training_data_asks(model, train, test, tmp_path):
    settings = {} if model == "feature-crf" else {"epochs": 30 if "korean" in train else 6}
    finetune.train(model=model, train=CASES / train, out=tmp_path, **settings)
    report = finetune.load(tmp_path).evaluate(CASES / test)
    assert report.recall == 1
    assert report.precision >= (0.9 if model == SMALL_BERT else 1)  # it knows only English


@pytest.mark.parametrize(
    ("text", "cuts"),
    [
        ("take [10]mg daily", ("humps",)),
        ("off to #[Oslo] now", ("punctuation",)),
        ("on [2020]0131", ("digits",)),
        ("[iPhone]을 샀다", ("hangul",)),
        ("asun [Turu]ssa", ("letters",)),
        ("زار و[محمد] هنا", ("letters",)),
        ("[Anna]'s 在[北京]工作", ()),
    ],
)
def test_the_cheapest_cut_that_reaches_the_spans_is_chosen(text, cuts):
    task, example = learned(*[text] * 5), marked(text)
    assert task.cuts == cuts
    assert {edge for span in example.spans for edge in span[:2]} <= {e for word in task.words(example) for e in word}


def test_slips_of_the_mouse_change_nothing():
    assert learned(*["in [Oslo] now"] * 90, *["in [Osl]o now"] * 10).cuts == ()
    assert learned("in [Oslo] now", "take [10]mg").cuts == ()


@pytest.mark.parametrize(
    ("sentence", "cuts"),
    [
        ("在 1 9 6 9 年 的 iPhone", ("digits",)),
        ("서 울 에 서 1969", ("hangul",)),
        ("买 i P h o n e 1 2", ("digits", "letters")),
        ("plan a b c won 2 1 in 1969", ()),
        ("在 北 京 工 作", ()),
    ],
)
def test_words_that_were_given_as_characters(sentence, cuts):
    tokens = tuple(sentence.split())
    examples = [Example(sentence, tokens=tokens, tags=("X",) * len(tokens))] * 5
    assert needed_cuts(examples) == cuts
    if cuts:
        assert spelled(Pos.from_examples(examples, (), Recipe()), sentence.replace(" ", "")) == list(tokens)


@given(st.text(), st.lists(st.sampled_from(list(FINER_CUTS))))
def test_cutting_loses_no_character(text, cuts):
    words = split_words(text)
    pieces = finer_words(text, words, cuts)
    assert "".join(text[start:end] for start, end in pieces) == "".join(text[start:end] for start, end in words)


def test_a_cut_keeps_a_letter_whole():
    task = replace(learned("[a]"), cuts=("letters",))
    assert spelled(task, "Ko\u0308ln \u1112\u1161\u11ab\u1100\u1173") == [
        *["K", "o\u0308", "l", "n"],
        *["\u1112\u1161\u11ab", "\u1100\u1173"],
    ]


@pytest.mark.parametrize("mark", "\u200e\u200f\u200b\ufeff\u2060\u202a\u2069\u061c\x07")
def test_invisible_marks_are_no_words(mark, toy_run):
    text = f"in {mark}Oslo{mark} and {mark} the {mark}{mark}Anna{mark}."
    assert spelled(learned("[a]"), text) == ["in", "Oslo", "and", "the", "Anna", "."]
    model = finetune.load(toy_run("ner"))
    assert [span.text for span in model.predict(text)[0].spans] == ["Oslo", "Anna"]
    assert model.predict(mark)[0].spans == ()
    assert finetune.load(toy_run("pos")).predict(text)[0].tokens == ("in", "Oslo", "and", "the", "Anna", ".")


def test_marks_within_a_word_stay_and_a_mark_hides_no_sentence():
    task, text = learned("[a]"), "It ended. \u200eThen\n\u200f More"
    assert spelled(task, "می\u200cروم 👩\u200d👦 \ufe0f \u00ad") == ["می\u200cروم", "👩\u200d👦"]
    assert sentence_starts(text, task.words(Example(text))) == [3, 4]


def answer(task, text):
    """The spans that come of tags which run through each pair of square brackets."""
    examples = [marked(text)]
    windows = task.whole_texts(examples)
    logits = 9 * np.eye(len(task.outputs), dtype=np.float32)[task.labels_of(examples, windows)]
    [prediction] = task.decode(examples, windows, Scores(logits))
    assert all(0.99 < span.score <= 1 for span in prediction.spans)
    return [span.text for span in prediction.spans]


@pytest.mark.parametrize("scheme", ["bio", "bioes"])
@pytest.mark.parametrize(
    "text",
    [
        "[Helen Moore\nTom Reed\nLisa Wong]",
        "[Helen Moore \r\n\r\n  Tom Reed\r\nLisa Wong]\r\n",
        "Present: [Helen Moore\nTom Reed]\nThey met at nine.",
        "[aspirin\nibuprofen]",
        "[王伟\n李娜]",
        "It was signed by [Helen Moore\n\nTom Reed] was away.",
        "[Helen Moore\nTom Reed] was away on the day.",
    ],
)
def test_a_span_ends_with_an_item_of_a_list(text, scheme):
    task = Ner.from_examples([marked("[a]")], (), Recipe(scheme=scheme))
    [(start, end, _)], plain = marked(text).spans, marked(text).text
    assert answer(task, text) == [line.strip() for line in plain[start:end].splitlines() if line.strip()]


@pytest.mark.parametrize(
    "text",
    [
        "It is made between [Anna\nKarl] and the others.",
        "was signed by [Anna\r\nKarl].",
        "was signed by [Anna\nKarl]",
        "She went on to study at the\n[University of California at\nBerkeley] for three years.",
    ],
)
def test_a_span_goes_on_in_wrapped_prose(text):
    assert len(answer(learned("[a]"), text)) == 1


def test_the_gold_shows_which_labels_go_on_over_lines():
    address = "[1 High Street\nLeeds]"
    assert len(answer(learned(address, "at [2 Low Road]"), address)) == 1
    assert len(answer(learned("[" + "a long clause " * 9 + "ends]"), address)) == 1
    assert Ner.from_examples([marked(address, "AT"), marked("[Al]", "PER")], (), Recipe()).multiline == ("AT",)


def test_a_model_from_before_these_rules_answers_as_it_did():
    task = Ner(("O", "B-X", "I-X"), "bio")
    assert answer(task, "[Helen Moore\nTom Reed] [\u200e]") == ["Helen Moore\nTom Reed", "\u200e"]


def test_only_lines_of_prose_are_unwrapped():
    text = "A TITLE\nThis is made between Anna\nKarl and the others\n\nHelen Moore\nTom Reed\n"
    assert unwrapped(text) == text.replace("Anna\n", "Anna ")


@pytest.mark.parametrize("model", ["feature-crf", "encoder"])
def test_wrapping_a_long_text_changes_no_span(model, toy_run, tmp_path):
    if model == "encoder":
        tagger = finetune.load(toy_run("ner"))
    else:
        tagger = finetune.train(model=model, train=toys.rows("ner", 90), out=tmp_path)
    text = " ".join(" ".join(row["tokens"]) for row in toys.rows("ner", 100, seed=3))
    plain, wrapped = tagger.predict([text, textwrap.fill(text, 50)])
    assert sum("\n" in span.text for span in wrapped.spans) > 3
    assert [span[:3] for span in wrapped.spans] == [span[:3] for span in plain.spans]


@pytest.mark.parametrize("model", ["hmm", *MODELS])
def test_a_list_of_names_gives_a_span_for_each_line(model, tmp_path):
    rng, text = random.Random(0), (CASES / "name_list.txt").read_text(encoding="utf-8")
    names = [" ".join(rng.sample(text.split(), rng.randint(2, 4))) for _ in range(90)]
    examples = [marked(rng.choice(["[%s] left.", "We met [%s]", "[%s]"]) % name) for name in names]
    rows = [{"text": example.text, "spans": list(map(list, example.spans))} for example in examples]
    finetune.train(model=model, train=rows, out=tmp_path)
    for prediction in finetune.load(tmp_path).predict([text, text.replace("\n", "\n\n")]):
        assert [span.text for span in prediction.spans] == text.splitlines()
