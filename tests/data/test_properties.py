import csv
import itertools

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from seqeval.metrics.sequence_labeling import get_entities

from finetune.config import DataConfig
from finetune.data.load import read_corpus
from finetune.data.tag_schemes import TokenSpan, tag_set, tags_from_token_spans, token_spans_from_tags
from finetune.data.types import Corpus, Example, Notes, Span
from finetune.data.words import sentence_starts, split_words, to_char_spans, to_token_spans, token_bounds
from finetune.data.write import WRITERS
from tests.data.views import contents

LOSSLESS = ["iob1", "bio", "ioe1", "ioe2", "bioes", "bilou", "bmes"]
AWKWARD = list("\"',;|\t\r\n =+-@#[]{}\\😀é\u0301\u200d\u00a0\u2028北")
characters = st.sampled_from(AWKWARD) | st.characters(codec="utf-8", exclude_characters="\0") | st.sampled_from("abc ")
texts = st.text(characters, min_size=1, max_size=30).filter(str.strip)
words = st.text(characters.filter(lambda c: not c.isspace()), min_size=1, max_size=5)
names = st.sampled_from(["PER", "LOC", "creative-work", "work of art", "=sum", "-", "né"])


@st.composite
def token_spans_in(draw, length):
    edges = sorted({0, length, *draw(st.lists(st.integers(0, length), max_size=6))})
    return [TokenSpan(start, end, draw(names)) for start, end in itertools.pairwise(edges) if draw(st.booleans())]


@given(token_spans_in(8), st.sampled_from(LOSSLESS), st.sampled_from(LOSSLESS))
def test_conversion_between_schemes_keeps_the_spans(token_spans, first, second):
    tags = tags_from_token_spans(token_spans_from_tags(tags_from_token_spans(token_spans, 8, first)), 8, second)
    assert token_spans_from_tags(tags) == token_spans
    assert set(tags) <= set(tag_set({span.label for span in token_spans}, second))


@given(st.lists(st.sampled_from(["O", *(f"{prefix}-{label}" for prefix in "BIES" for label in "XY")]), max_size=10))
def test_ill_formed_tags_read_as_in_seqeval(tags):
    assert token_spans_from_tags(tags) == [
        TokenSpan(start, last + 1, label) for label, start, last in get_entities(tags)
    ]


@settings(max_examples=500)
@given(st.text(characters))
def test_every_visible_character_lands_in_one_word(text):
    bounds = split_words(text)
    assert all(start < end for start, end in bounds)
    assert all(before[1] <= after[0] for before, after in itertools.pairwise(bounds))
    assert "".join("".join(text[start:end] for start, end in bounds).split()) == "".join(text.split())
    assert all(0 < index < len(bounds) for index in sentence_starts(text, bounds))


@given(texts, st.data())
def test_runs_and_spans_convert_both_ways(text, data):
    bounds = split_words(text)
    token_spans = data.draw(token_spans_in(len(bounds)))
    assert to_token_spans(to_char_spans(token_spans, bounds), bounds) == token_spans


@st.composite
def marked_texts(draw):
    text = draw(texts)
    visible = st.sampled_from([index for index, character in enumerate(text) if not character.isspace()])
    pairs = draw(st.lists(st.tuples(visible, visible, names), max_size=3))
    return Example(text, spans=tuple(sorted({Span(min(a, b), max(a, b) + 1, label) for a, b, label in pairs})))


@st.composite
def tagged_words(draw, task):
    tokens = ("word", *draw(st.lists(words, max_size=5)))
    if task == "pos":
        tags = tuple(draw(st.sampled_from(["NOUN", "VERB", ",", "#", "-LRB-"])) for _ in tokens)
        return Example(" ".join(tokens), tokens=tokens, tags=tags)
    return Example(
        " ".join(tokens), tokens=tokens, spans=to_char_spans(draw(token_spans_in(len(tokens))), token_bounds(tokens))
    )


KINDS = {
    "classes": ("classification", st.builds(Example, texts, label=names)),
    "pairs": ("classification", st.builds(Example, texts, texts, label=names)),
    "labels": ("multilabel", st.builds(Example, texts, labels=st.lists(names, unique=True).map(tuple))),
    "values": ("regression", st.builds(Example, texts, value=st.floats(-1e9, 1e9).filter(lambda value: value != -1))),
    "spans": ("ner", marked_texts()),
    "entity tags": ("ner", tagged_words("ner")),
    "word tags": ("pos", tagged_words("pos")),
}
CASES = [(kind, form) for kind in KINDS for form in WRITERS if form != "conll" or kind.endswith("tags")]


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    folder = tmp_path_factory.mktemp("written")

    def written(corpus, form, scheme="bio"):
        path = folder / f"out{WRITERS[form].suffixes[0]}"
        path.write_bytes("".join(WRITERS[form].write(corpus, scheme, Notes())).encode())
        return path

    return written


@pytest.mark.parametrize(("kind", "form"), CASES)
@settings(max_examples=40)
@given(data=st.data())
def test_what_is_written_reads_back(write, kind, form, data):
    task, strategy = KINDS[kind]
    examples = data.draw(st.lists(strategy, min_size=1, max_size=4))
    path = write(Corpus(examples, task), form, data.draw(st.sampled_from(LOSSLESS)))
    assert contents(read_corpus(path, DataConfig(task=task)).examples) == contents(examples)


@given(marked_texts())
def test_a_column_file_keeps_the_characters_of_flat_spans(write, example):
    def marked(example):
        return [("".join(example.text[start:end].split()), label) for start, end, label in example.spans]

    assume(all(before.end <= after.start for before, after in itertools.pairwise(example.spans)))
    [back] = read_corpus(
        write(Corpus([example], "ner"), "conll"), DataConfig(text_column=1, label_column=2, task="ner")
    ).examples
    assert marked(back) == marked(example)


def test_formulas_stay_text_and_numbers_stay_numbers(write):
    cells = ["=1+1", "+A1", "-x", "@sum", "\t=1", "'=1", "-3.5", "it's"]
    path = write(Corpus([Example(text, value=-0.5, extra={"=note": "=2"}) for text in cells], "regression"), "csv")
    with path.open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["text", "label", "'=note"]
    assert rows == [
        [text, "-0.5", "'=2"] for text in ["'=1+1", "'+A1", "'-x", "'@sum", "'\t=1", "''=1", "-3.5", "it's"]
    ]
    assert [(e.text, e.extra) for e in read_corpus(path, DataConfig()).examples] == [
        (text, {"=note": "=2"}) for text in cells
    ]
