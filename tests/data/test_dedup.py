import itertools
import random

import numpy as np

from finetune.data.dedup import Duplicates, distinct_indices
from finetune.data.types import Example


def duplicates(texts):
    return Duplicates(list(map(Example, texts)))


def sentences(count, length, seed=0):
    draw = random.Random(seed)
    return [["".join(draw.choices("abcdefghijklmnop", k=5)) for _ in range(length)] for _ in range(count)]


def test_case_spacing_and_punctuation_make_no_difference():
    texts = ["Top up!", "", "top-up", "", ":)", "ＴＯＰ  UP", ":(", ":)", "stop"]
    assert duplicates(texts).exact.tolist() == [0, 1, 0, 3, 4, 0, 6, 4, 8]
    assert duplicates([]).groups()[0].tolist() == []


def test_near_duplicates_are_those_that_brute_force_finds():
    pairs = [(words, ["other"] * (n % 8) + words[n % 8 :]) for n, words in enumerate(sentences(120, 16))]
    texts = ["".join(words) for pair in pairs for words in pair]
    shingles = [{text[at : at + 4] for at in range(len(text) - 3)} for text in texts]
    groups = duplicates(texts).groups()[0]
    for one, other in itertools.combinations(range(len(texts)), 2):
        similarity = len(shingles[one] & shingles[other]) / len(shingles[one] | shingles[other])
        if not 0.5 < similarity < 0.8:
            assert (groups[one] == groups[other]) == (similarity >= 0.8)
    assert 120 < len(set(groups)) < 220


def test_a_chain_does_not_swallow_the_texts_and_its_strong_links_hold():
    [words] = sentences(1, 700)
    texts = [" ".join(words[start : start + 20]) for start in range(0, 600, 3)]  # each is 0.73 like the next
    groups = duplicates([*texts, texts[7] + "s"]).groups()[0]
    assert np.bincount(groups).max() < 100
    assert groups[-1] == groups[7]


def test_distinct_texts_are_unlike_each_other_though_a_chain_joins_them():
    [words] = sentences(1, 400)
    texts = [" ".join(words[start : start + 20]) for start in range(380)]  # 0.9 like the next, 0.43 like the eighth
    steps = np.diff([0, *distinct_indices(texts, beside=texts[:1]), 380])
    assert steps[:-1].min() > 1 and steps.max() <= 8
