from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from finetune.data.words import split_words
from finetune.models.pretrained import subword_tokenizer
from finetune.tokenization.alignment import WindowConfig, text_windows, word_windows
from finetune.tokenization.packing import PackedBatch, Ragged, within_budget
from tests import tiny

WORDS = st.sampled_from(["the", "Oslo", ".", "\n", "Antidisestablishment", "x" * 90, "\u200b", "東京", "!", "[SEP]"])
TEXTS = st.lists(st.lists(WORDS, max_size=60).map(" ".join), max_size=4)


@pytest.fixture(scope="module", params=["bert", "xlm-roberta"])
def tokenizer(request):
    return tiny.tokenizer_of(request.param)


@pytest.fixture(scope="module")
def subwords(tokenizer):
    return subword_tokenizer(tokenizer)


def rows_of(ragged):
    return [ragged.values[start:end].tolist() for start, end in pairwise(ragged.offsets)]


@given(texts=TEXTS, window=st.integers(8, 40), passage=st.integers(3, 40))
def test_windows_hold_whole_words_and_one_speaks_for_each(subwords, texts, window, passage):
    words = [split_words(text) for text in texts]
    windows = word_windows(texts, words, subwords, WindowConfig(window, min(passage, window)))
    spelled = [text[start:end] for text, bounds in zip(texts, words, strict=True) for start, end in bounds]
    pieces = [subwords.encode_words([word], window - 2).values.tolist() for word in spelled]

    assert windows.word_ids[windows.best_pick].tolist() == list(range(len(spelled)))
    numbers = iter(windows.word_ids.tolist())
    for ids, first_subwords in zip(rows_of(windows.input_ids), rows_of(windows.first_subwords), strict=True):
        assert len(ids) <= window
        assert first_subwords[0] == 1
        assert [ids[start:end] for start, end in pairwise([*first_subwords, len(ids) - 1])] == [
            pieces[next(numbers)] for _ in first_subwords
        ]


def test_windows_overlap_and_words_are_read_away_from_their_edges(subwords):
    text = "the " * 200
    windows = word_windows([text], [split_words(text)], subwords, WindowConfig(42, 42))
    assert len(windows.word_ids) > 230
    positions = windows.first_subwords.values[windows.best_pick][10:-10]
    assert positions.min() > 5
    assert positions.max() <= 35


def test_long_text_is_cut_at_sentence_and_line_ends(subwords):
    pieces = ["The fair was in the city.", "It was for Mr. Karl and\nthe rest!", "A title with no stop\n", "The end"]
    text = " ".join(pieces)
    words = split_words(text)
    windows = word_windows([text], [words], subwords, WindowConfig(64, 8))
    firsts = windows.word_ids[windows.first_subwords.offsets[:-1]]
    assert [words[first][0] for first in firsts] == [text.index(piece) for piece in pieces]


@given(lengths=st.lists(st.integers(0, 150), min_size=1, max_size=4), window=st.integers(8, 40))
def test_a_document_is_covered_by_overlapping_windows(tokenizer, subwords, lengths, window):
    vocabulary = [word for word in sorted(set(tiny._words())) if len(tokenizer.tokenize(word)) == 1 and word.isalpha()]
    texts = [" ".join(vocabulary[:length]) for length in lengths]
    windows = text_windows(texts, None, subwords, WindowConfig(window, window))
    rows = iter(rows_of(windows.input_ids))
    for text, count in zip(texts, windows.counts, strict=True):
        bodies = [next(rows)[1:-1] for _ in range(count)]
        assert list(dict.fromkeys(n for body in bodies for n in body)) == tokenizer.encode(
            text, add_special_tokens=False
        )
        assert all(len(body) <= window - 2 for body in bodies)
        assert all(set(first) & set(second) for first, second in pairwise(bodies))


@pytest.mark.parametrize("order", [1, -1])
def test_the_longer_text_of_a_pair_is_windowed(tokenizer, subwords, order):
    first, second = ["was in", "the " * 100 + "of"][::order]
    windows = text_windows([first], [second], subwords, WindowConfig(32, 32))
    was, of = (tokenizer.encode(word, add_special_tokens=False)[0] for word in ("was", "of"))
    rows = rows_of(windows.input_ids)
    assert len(rows) > 3
    assert all(was in row and len(row) == 32 for row in rows)
    assert of in rows[-1]


def test_two_long_texts_are_both_covered_at_linear_cost(tokenizer, subwords):
    windows = text_windows(["the " * 500 + "of"], ["in " * 400 + "was"], subwords, WindowConfig(32, 32))
    assert windows.counts[0] < 60
    assert set(tokenizer.encode("of was")) <= set(rows_of(windows.input_ids)[-1])


def test_token_types_are_the_tokenizers(tokenizer, subwords):
    firsts, seconds = ["Is it far?", "No"], ["Near the river.", "It is not at all"]
    pack = PackedBatch.of(text_windows(firsts, seconds, subwords, WindowConfig(64, 64)), np.arange(2))
    expected = tokenizer(firsts, seconds)
    assert pack.input_ids.tolist() == [n for row in expected["input_ids"] for n in row]
    assert pack.token_type_ids.tolist() == [
        n for row in expected.get("token_type_ids", [[0] * len(pack.input_ids)]) for n in row
    ]


@given(st.lists(st.integers(1, 30), max_size=30), st.integers(1, 50))
def test_a_budget_loses_no_item(tokens, budget):
    runs = within_budget(Ragged.of([[length] for length in tokens]), budget, is_packed=True)
    assert [index for run in runs for index in run] == list(range(len(tokens)))
    assert all(len(run) == 1 or sum(tokens[index] for index in run) <= budget for run in runs)
