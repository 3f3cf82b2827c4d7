"""The folds of cross-validation keep together what a dev split does, and leave every label to train on."""

import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from finetune.data.dedup import Duplicates
from finetune.data.folds import NO_FOLD, assign_folds
from finetune.data.types import Example, Span
from tests.data.test_honest_splits import TEXTS, sentences

MADE = {"label_source": "llm:small"}


def classed(labels):
    return [Example(text, label=label) for text, label in zip(TEXTS, labels, strict=False)]


def sizes(folds):
    return np.bincount(folds[folds != NO_FOLD]).tolist()


def is_whole(folds, keys):
    return len(set(zip(keys, folds, strict=True))) == len(set(keys))


def test_classes_are_stratified_and_the_seed_decides():
    labels = "a" * 50 + "b" * 20 + "c" * 5
    folds, again, other = (assign_folds(classed(labels), 5, seed).tolist() for seed in (0, 0, 1))
    assert Counter(zip(labels, folds, strict=True)) == {(c, n): labels.count(c) // 5 for c in "abc" for n in range(5)}
    assert folds == again != other


@pytest.mark.parametrize("shots", [1, 2, 3, 8])
def test_many_small_classes_make_even_folds_that_hold_every_example(shots):
    folds = assign_folds(classed(str(n // shots) for n in range(75 * shots)), 5, 0)
    assert sizes(folds) == pytest.approx([15 * shots] * 5, abs=1)
    assert NO_FOLD not in folds
    assert all(len(set(own)) >= min(shots, 2) for own in folds.reshape(75, shots))


def test_a_rare_span_type_reaches_every_fold():
    examples = [Example(text, spans=(Span(0, 5, "PER"),)) for text in TEXTS[:100]]
    examples[:5] = [replace(example, spans=(Span(0, 5, "PER"), Span(6, 11, "LAW"))) for example in examples[:5]]
    assert sorted(assign_folds(examples, 5, 0)[:5]) == [0, 1, 2, 3, 4]


def test_values_are_stratified():
    folds = assign_folds([Example(text, value=n) for n, text in enumerate(TEXTS[:100])], 5, 0)
    assert all(sizes(decile) == [2] * 5 for decile in folds.reshape(10, 10))


def test_near_duplicates_stay_together_and_a_common_text_is_shared_out():
    texts = [*TEXTS[:100], *(f"{text} too" for text in TEXTS[:100]), *["See attached"] * 100]
    folds = assign_folds([Example(text, label="ab"[n % 2]) for n, text in enumerate(texts)], 5, 0, Duplicates)
    assert folds[:100].tolist() == folds[100:200].tolist()
    assert sizes(folds[200:]) == pytest.approx([20] * 5, abs=2)


@pytest.mark.parametrize(("documents", "expected"), [(30, [60] * 5), (5, [60] * 5), (3, [100] * 3), (2, [150] * 2)])
def test_documents_stay_whole_even_if_that_makes_fewer_folds(documents, expected):
    examples = sentences(documents, 300)
    folds = assign_folds(examples, 5, 0)
    assert is_whole(folds, [example.document for example in examples])
    assert sizes(folds) == expected


def test_documents_that_share_no_class_make_even_folds():
    examples = [replace(example, document=str(n // 2)) for n, example in enumerate(classed(map(str, range(100))))]
    assert sizes(assign_folds(examples, 5, 0)) == [20] * 5


def test_one_document_is_cut_into_passages():
    folds = assign_folds(sentences(1, 1000), 5, 0)
    assert is_whole(folds, [n // 10 for n in range(1000)])
    assert sizes(folds) == [200] * 5


def test_a_document_that_is_most_of_the_data_is_always_trained_on():
    examples = [replace(example, document="book") for example in sentences(1, 900)] + sentences(100, 1000)[900:]
    folds = assign_folds(examples, 5, 0)
    assert set(folds[:900]) == {NO_FOLD}
    assert sizes(folds) == [20] * 5


def test_a_class_whose_examples_are_all_copies_is_always_trained_on():
    folds = assign_folds([Example("Hello", label="c"), Example("hello!", label="c"), *classed("ab" * 10)], 5, 0)
    assert (folds[:2].tolist(), sizes(folds)) == ([NO_FOLD] * 2, [4] * 5)


@pytest.mark.parametrize(("by_people", "held"), [(100, 100), (99, 400), (0, 400)])
def test_only_labels_from_people_are_held_out_where_they_are_enough(by_people, held):
    examples = [e if n < by_people else replace(e, extra=MADE) for n, e in enumerate(classed("ab" * 200))]
    folds = assign_folds(examples, 5, 0)
    assert np.flatnonzero(folds != NO_FOLD).tolist() == list(range(held))
    assert sizes(folds) == [held // 5] * 5


@pytest.mark.parametrize("count", [0, 1])
def test_too_few_examples_make_no_fold(count):
    assert assign_folds(classed("a" * count), 5, 0).tolist() == [NO_FOLD] * count


def random_examples(draw):
    """Each text is there at most three times, which is too few to be shared out."""
    task, names = draw.choice(["label", "labels", "spans", "value"]), list(map(str, range(draw.randint(1, 30))))
    documents, made = draw.choice([0, 0, 2, 4, 30]), draw.choice([0, 0, 0.3])
    examples = []
    for text in TEXTS[: draw.choice([2, 3, 6, 12, 40, 150])]:
        for _ in range(draw.choice([1, 1, 1, 1, 2, 3])):
            own = sorted(set(draw.choices(names, [1 / n for n in range(1, len(names) + 1)], k=draw.randint(1, 3))))
            spans = tuple(Span(6 * n, 6 * n + 5, name) for n, name in enumerate(own[1:]))
            gold = {"label": own[-1], "labels": tuple(own), "spans": spans, "value": draw.random()}[task]
            document = str(draw.randrange(documents)) if documents else None
            extra = MADE if draw.random() < made else None
            examples.append(Example(text, document=document, extra=extra, **{task: gold}))
    return examples


def test_what_holds_for_any_data():
    for seed in range(500):
        draw = random.Random(seed)
        examples, count = random_examples(draw), draw.choice([2, 3, 5, 10])
        folds = assign_folds(examples, count, seed)
        keys = [example.document or example.text for example in examples]
        assert is_whole(folds, keys) or len({example.document for example in examples} - {None}) == 1, seed
        assert all(sizes(folds)) and len(sizes(folds)) <= count, seed
        if examples[0].document is None:
            held = {key for key, fold in zip(keys, folds, strict=True) if fold != NO_FOLD}
            assert len(sizes(folds)) == min(count, len(held)), seed
        totals = Counter(name for example in examples for name in example.label_names)
        for fold in range(folds.max() + 1):
            train = [example for example, own in zip(examples, folds, strict=True) if own != fold]
            trained = {name for example in train for name in example.label_names}
            assert train and trained >= {name for name, total in totals.items() if total > 1}, seed
