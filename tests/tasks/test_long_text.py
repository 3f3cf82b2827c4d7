"""Spans and labels that must survive the cutting of a text into windows."""

import json
import random
from dataclasses import replace

import numpy as np
import pytest
import torch

import finetune
from finetune.config import Recipe
from finetune.data.types import Example
from finetune.fast.fast_paths import FastPaths
from finetune.models.heads import build_heads
from finetune.tasks.base import Scores
from finetune.tasks.sequence_classification import Classification, Multilabel
from finetune.tokenization.packing import Ragged, Windows
from tests.tasks.test_word_edges import CASES, SMALL_BERT, learned

TOPICS = Multilabel(("a", "b"), any_window=True)
ALARM = Classification(("none", "rare"), background="none")


def rows_in(name):
    return [json.loads(line) for line in (CASES / name).read_bytes().splitlines()]


def scored(*texts):
    """What `decode` takes, for texts that are given as the logits of their windows."""
    counts = np.array(list(map(len, texts)))
    ids = Ragged.repeated([0], counts.sum())
    logits = np.concatenate(texts, dtype=np.float32)
    return [Example("")] * len(texts), Windows(ids, ids, counts, ids.lengths), Scores(logits)


@pytest.mark.parametrize("others", [0, 2, 100])
def test_a_label_of_one_window_stays(others):
    assert TOPICS.decode(*scored([[3, -3]] + [[-9, -3]] * others))[0].labels == ("a",)
    assert ALARM.decode(*scored([[0, 3]] + [[3, 0]] * others))[0].label == "rare"


def test_false_labels_do_not_grow_with_length():
    rng = np.random.default_rng(0)
    rates = []
    for length in (1, 10, 100):
        answers = TOPICS.decode(*scored(*rng.normal(-3, 1.3, (1000, length, 2))))
        rates.append(np.mean([len(answer.labels) for answer in answers]))
    assert 0 < max(rates) < 2 * rates[0]


def test_a_model_from_before_takes_the_mean():
    text = [[3, 3], [-9, -1]]
    assert Multilabel(("a", "b")).decode(*scored(text))[0].labels == ("b",)
    assert Classification(("a", "b")).decode(*scored([[0, 3], [4, 0]]))[0].label == "a"


@pytest.mark.parametrize(
    ("labels", "background"), [("aaab", "a"), ("aab", None), ("abbbbbbcc", "b"), ("aaabbbc", None)]
)
def test_only_a_class_that_outnumbers_all_others_is_the_background(labels, background):
    examples = [Example("", label=label) for label in labels]
    assert Classification.from_examples(examples, (), Recipe()).background == background


@pytest.mark.parametrize(("gold", "background"), [("rare", "none"), ("none", None)])
def test_long_dev_texts_overrule_the_background(gold, background):
    _, windows, scores = scored([[0, 3], [3, 0], [3, 0]])
    assert ALARM.calibrate([Example("", label=gold)], windows, scores).background == background


def test_folding_the_temperature_changes_no_score():
    task, (_, windows, scores) = replace(ALARM, temperature=2.5), scored([[0, 3], [3, 0], [1, 0]])
    folded = task.without_calibration().pooled(windows, Scores(scores.logits / 2.5))
    assert folded == pytest.approx(task.pooled(windows, scores))


@pytest.mark.parametrize("task", [TOPICS, ALARM])
def test_training_pools_as_prediction_does(task, device):
    _, windows, scores = scored([[0, 3], [3, 0], [-200, 1]], [[1, 2]], [[90, -2], [0, 0]])
    examples = [Example("", label=label) for label in ("rare", "none", "rare")]
    examples = [replace(example, label=None, labels=("a",)) for example in examples] if task is TOPICS else examples
    batch = task.encode(examples, windows, Recipe()).batch(np.arange(3)).filled(9, 8).to_tensors()
    batch = batch.to(torch.device(device))
    logits = torch.tensor(np.vstack([scores.logits, np.ones((2, 2), np.float32)]), device=device, requires_grad=True)
    [head] = build_heads(task, False, 4, FastPaths(torch.device(device)))
    loss = head.loss(logits, batch.labels[0], batch)

    pooled, gold = torch.tensor(task.pooled(windows, scores)), torch.tensor(task.labels_of(examples))
    if task is TOPICS:
        expected = torch.nn.functional.binary_cross_entropy_with_logits(pooled, gold.double(), reduction="sum")
    else:
        expected = torch.nn.functional.cross_entropy(pooled, gold, reduction="sum")
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    [gradient] = torch.autograd.grad(loss, logits)
    assert gradient.isfinite().all()
    assert not gradient[6:].any()


def test_spans_of_several_sentences_are_noticed():
    assert learned(*["So [Boil it slowly. Serve warm.] Then"] * 3).long_spans
    assert not learned(*["So [Mr. Karl] left. [Serve warm.] Then"] * 3, "[Yahoo! Inc]").long_spans


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["bio", "bioes"])
def test_a_span_of_several_sentences_comes_back_whole(scheme, tmp_path):
    model = finetune.train(model=SMALL_BERT, train=CASES / "books_train.jsonl", epochs=30, scheme=scheme, out=tmp_path)
    assert model.evaluate(CASES / "books_test.jsonl").f1 == 1


@pytest.mark.slow
def test_one_mention_in_a_long_text_is_enough(tmp_path):
    model = finetune.train(model=SMALL_BERT, train=CASES / "topics_train.jsonl", epochs=30, out=tmp_path)
    assert model.evaluate(CASES / "topics_short.jsonl").f1 == 1
    assert model.evaluate(CASES / "topics_one_mention.jsonl").f1 == 1
    plain = [row["text"] for row in rows_in("topics_train.jsonl") if not row["labels"]]
    assert model.predict(" ".join(random.Random(0).choices(plain, k=1000)))[0].labels == ()


@pytest.mark.slow
def test_one_mention_is_enough_for_a_rare_class(tmp_path):
    def classed(name):
        return [{"text": row["text"], "label": "bird" if "bird" in row["labels"] else "none"} for row in rows_in(name)]

    birds, others = ([row for row in classed("topics_train.jsonl") if row["label"] == c] for c in ("bird", "none"))
    model = finetune.train(model=SMALL_BERT, train=birds[:40] + others, epochs=30, out=tmp_path)
    assert model.evaluate(classed("topics_one_mention.jsonl")).accuracy == 1
