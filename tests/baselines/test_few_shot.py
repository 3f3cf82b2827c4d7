"""The few-label head, on made-up vectors, against scikit-learn and a dense solve."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import normalize

from finetune.baseline_models import few_shot
from finetune.baseline_models.few_shot import Labelled, fit_few_shot, name_texts

CLASSES, HIDDEN = 4, 32
CENTRES = np.eye(HIDDEN)
NOTHING = Labelled(np.zeros((0, HIDDEN), np.float32), np.zeros(0, np.int64))


def draw(each, seed, noise=0.35, first=0):
    classes = np.repeat(np.arange(CLASSES), each)
    vectors = CENTRES[classes + first] + np.random.default_rng(seed).normal(0, noise, (len(classes), HIDDEN))
    return Labelled(normalize(vectors).astype(np.float32), classes)


TEST, PILE, NAMES = draw(250, 100), draw(200, 101).vectors, draw(1, 102, noise=0.2)


def accuracy(fit):
    return np.mean(fit.head.logits(TEST.vectors).argmax(axis=1) == TEST.classes)


def test_examples_alone_give_logistic_regression():
    examples = draw([3, 5, 8, 12], 0)
    head = fit_few_shot(CLASSES, examples, NOTHING, NOTHING.vectors).head
    peer = LogisticRegression(alpha=few_shot.L2 * examples.vectors.var(axis=0).sum(), tol=1e-8).fit(*examples)
    found = few_shot.softmax(head.logits(TEST.vectors), axis=1)
    np.testing.assert_allclose(found, peer.predict_proba(TEST.vectors), atol=0.02)


def test_vectors_that_crowd_together_get_the_same_answers():
    def logits(move):
        examples, names = (Labelled(move(part.vectors), part.classes) for part in (draw(2, 0), NAMES))
        return fit_few_shot(CLASSES, examples, names, move(PILE)).head.logits(move(TEST.vectors))

    np.testing.assert_allclose(logits(lambda vectors: vectors / 4 + 0.15), logits(lambda vectors: vectors), atol=0.2)


@pytest.mark.parametrize("each", [0, 1])
def test_names_and_unlabelled_texts_each_add(each):
    examples = draw(each, 0) if each else NOTHING
    named, both = (fit_few_shot(CLASSES, examples, NAMES, pile) for pile in (NOTHING.vectors, PILE))
    assert (both.uses_names, both.uses_unlabelled, both.held_out) == (True, True, None)
    assert accuracy(both) > accuracy(named) + 0.03
    assert accuracy(named) > 0.1 + (
        accuracy(fit_few_shot(CLASSES, examples, NOTHING, NOTHING.vectors)) if each else 0.5
    )


def test_names_that_the_examples_contradict_change_nothing():
    examples, wrong = draw(3, 0), Labelled(NAMES.vectors, np.roll(NAMES.classes, 1))
    named, plain = (fit_few_shot(CLASSES, examples, names, NOTHING.vectors) for names in (wrong, NOTHING))
    assert not named.uses_names
    np.testing.assert_array_equal(named.head.weights, plain.head.weights)


def test_the_names_are_judged_by_the_area_under_the_roc_curve():
    examples = draw(6, 0, noise=1)
    scores = examples.vectors @ (NAMES.vectors - NAMES.vectors.mean(axis=0)).T
    assert few_shot._name_auc(examples, NAMES) == pytest.approx(
        roc_auc_score(np.eye(CLASSES)[examples.classes], scores)
    )


@pytest.mark.parametrize(
    ("labels", "texts"),
    [
        (["card_arrival", "AddToPlaylist", "2fa-reset"], {0: "card arrival", 1: "add to playlist", 2: "2fa reset"}),
        (["LABEL_0", "LABEL_1", "other"], {2: "other"}),
        (["0", "-1", "2.5", "A", "class_a", "class_b"], {}),
        (["好", "négatif"], {0: "好", 1: "négatif"}),
    ],
)
def test_codes_are_not_names(labels, texts):
    assert name_texts(labels) == texts


def test_a_class_with_only_a_name_is_learned_beside_classes_with_none():
    examples, name = draw([3, 3, 3, 0], 0, noise=0.15), NAMES.where(NAMES.classes == 3)
    head = fit_few_shot(CLASSES, examples, name, NOTHING.vectors, np.arange(9) % 3).head
    assert head.logits(CENTRES[:CLASSES]).argmax(axis=1).tolist() == [0, 1, 2, 3]


def test_spreading_nears_its_closed_form(monkeypatch):
    monkeypatch.setattr(few_shot, "SPREAD_STEPS", 150)
    graph, guesses = few_shot._Graph.of(PILE[::8], 0), np.random.default_rng(0).dirichlet(np.ones(CLASSES), 100)
    system = np.eye(100) - few_shot.SPREAD * graph.mean_of_neighbours.toarray()
    np.testing.assert_allclose(
        graph.spread(guesses), np.linalg.solve(system, guesses) * (1 - few_shot.SPREAD), atol=1e-5
    )


def test_a_large_pile_is_sampled_throughout(monkeypatch):
    monkeypatch.setattr(few_shot, "MAX_UNLABELLED", 200)
    sample = few_shot._Graph.of(PILE, 0).vectors
    assert len(sample) == 200 and np.bincount(sample[:, :CLASSES].argmax(axis=1)).min() > 30


def test_texts_of_no_class_are_left_out():
    own, foreign = draw(50, 1, noise=0.1).vectors, draw(50, 2, noise=0.1, first=CLASSES).vectors
    examples = draw(5, 0, noise=0.1)
    assert few_shot._is_near(own, examples.vectors, 20).mean() > 0.8
    assert not fit_few_shot(CLASSES, examples, NAMES, foreign).uses_unlabelled


def test_unlabelled_texts_whose_clusters_cross_the_classes_are_dropped():
    def crossed(each, seed):
        vectors, classes = draw(each, seed, noise=0.1)
        topics = np.random.default_rng(seed).integers(CLASSES, 2 * CLASSES, len(classes))
        return Labelled(normalize(0.03 * vectors + CENTRES[topics]).astype(np.float32), classes)

    examples, pile, folds = crossed(20, 0), crossed(500, 1).vectors, np.arange(80) % 4
    checked, alone = (fit_few_shot(CLASSES, examples, NOTHING, texts, folds) for texts in (pile, NOTHING.vectors))
    assert not checked.uses_unlabelled
    np.testing.assert_array_equal(checked.head.weights, alone.head.weights)
    np.testing.assert_array_equal(checked.held_out, alone.held_out)


@pytest.mark.parametrize("pile", [NOTHING.vectors, PILE, PILE[:3]], ids=["none", "many", "three"])
def test_held_out_answers_know_nothing_of_their_own_labels(pile):
    examples = Labelled(draw(20, 0).vectors, np.arange(80) % CLASSES)  # the labels are unrelated to the vectors
    fit = fit_few_shot(CLASSES, examples, NOTHING, pile, np.arange(80) % 5)
    assert np.mean(fit.held_out.argmax(axis=1) == examples.classes) < 0.4


def test_the_held_out_score_is_near_the_test_score():
    examples = draw(25, 0)
    fit = fit_few_shot(CLASSES, examples, NAMES, PILE, np.arange(100) % 10)
    assert np.mean(fit.held_out.argmax(axis=1) == examples.classes) == pytest.approx(accuracy(fit), abs=0.07)


def test_a_lone_example_and_identical_texts_give_finite_answers():
    examples = draw([1, 4, 4, 4], 0)
    fit = fit_few_shot(CLASSES, examples, NOTHING, np.repeat(examples.vectors[:1], 60, axis=0), np.arange(13) % 3)
    assert np.isfinite(fit.held_out).all() and np.isfinite(fit.head.logits(TEST.vectors)).all()
