import random

import pytest

from finetune.models.pretrained import load_tokenizer, subword_tokenizer
from tests import tiny

TINY = ["bert", "roberta", "xlm-roberta", "modernbert"]
REAL = [
    "distilbert/distilbert-base-cased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "answerdotai/ModernBERT-base",
]


@pytest.fixture(scope="module", params=[*TINY, *(pytest.param(name, marks=pytest.mark.slow) for name in REAL)])
def tokenizer(request):
    return tiny.tokenizer_of(request.param) if request.param in TINY else load_tokenizer(request.param)


@pytest.fixture(scope="module")
def subwords(tokenizer):
    return subword_tokenizer(tokenizer)


def test_every_word_gets_a_subword(subwords):
    words = ["a", "\u200b", "\u00ad", "\ufe0f", "\ufffd", "\x00", "\x07", "", " ", "\ud83d", "b"]
    lengths = subwords.encode_words(words, max_subwords=50).lengths
    assert len(lengths) == len(words)
    assert lengths.min() >= 1


def test_words_keep_the_marker_that_they_have_inside_a_sentence(tokenizer, subwords):
    words = ["visited", "the", "Louvre", "in", "Paris", ",", "twice"]
    in_a_sentence = tokenizer.encode("She " + " ".join(words), add_special_tokens=False)
    before = len(tokenizer.encode("She", add_special_tokens=False))
    assert subwords.encode_words(words, max_subwords=50).values.tolist() == in_a_sentence[before:]


def test_special_tokens_in_text_stay_text(tokenizer, subwords):
    literals = [token for token in tokenizer.all_special_tokens if token != tokenizer.unk_token]
    texts = literals + [f"one {token} two{token}" for token in literals]
    for found in (subwords.encode_texts(texts), subwords.encode_words(texts, max_subwords=50)):
        assert set(found.values.tolist()).isdisjoint(tokenizer.all_special_ids)
        assert found.lengths.min() >= 2


def test_templates_are_the_tokenizers_own(tokenizer, subwords):
    first, second = "Is it far?", "It is near the river."
    assert subwords.single.wrap(subwords.encode_texts([first])).values.tolist() == tokenizer.encode(first)
    pair = subwords.pair.wrap(subwords.encode_texts([first]), subwords.encode_texts([second]))
    assert pair.values.tolist() == tokenizer.encode(first, second)


def test_a_saved_truncation_cuts_nothing():
    tokenizer = tiny.tokenizer_of("bert")
    tokenizer.backend_tokenizer.enable_truncation(8)
    tokenizer.backend_tokenizer.enable_padding(length=64)
    assert subword_tokenizer(tokenizer).encode_texts(["the " * 300, "the"]).lengths.tolist() == [300, 1]


def test_a_tokenizer_written_in_python_works_too(tmp_path):
    import transformers

    tokenizer = transformers.CanineTokenizer()
    subwords = subword_tokenizer(tokenizer)
    assert subwords.single.wrap(subwords.encode_texts(["Oslo"])).values.tolist() == tokenizer.encode("Oslo")


@pytest.mark.parametrize("family", ["bert", "roberta", "xlm-roberta", "modernbert"])
@pytest.mark.parametrize("added", [[], ["New York"]])
def test_many_texts_get_the_subwords_that_each_gets_alone(encoder, family, added):
    tokenizer = load_tokenizer(encoder(family))
    tokenizer.add_tokens(added)
    subwords, rng = subword_tokenizer(tokenizer), random.Random(0)
    pieces = ["New", "York", "won", "'s", "1", ".", "é", "\n", "\u200b", "</s>", "[SEP]", *" " * 8]
    texts = ["".join(rng.choices(pieces, k=rng.randint(0, 9))) for _ in range(2000)]
    assert subwords.rows(texts) == [subwords.rows([text])[0] for text in texts]
