"""The classical models against scikit-learn, CRFsuite and brute force."""

import itertools
import math
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import numpy as np
import pycrfsuite
import pytest
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

import finetune
from finetune.baseline_models import taggers
from finetune.baseline_models.base import best_l2
from finetune.baseline_models.features import features_of
from tests import toys

WORDS = {"token_pattern": r"\S+", "ngram_range": (1, 2)}
PEERS = {
    "count": CountVectorizer(**WORDS),
    "binary": CountVectorizer(**WORDS, binary=True),
    "tfidf": TfidfVectorizer(**WORDS, sublinear_tf=True),
}


@pytest.fixture
def train(tmp_path):
    """Too few rows for a dev split, and no folds, so nothing is tuned."""
    return lambda model, rows, **given: finetune.train(model=model, train=rows, folds=0, out=tmp_path / "run", **given)


def texts(rows):
    return [row["text"] for row in rows]


def probabilities(model, rows):
    return np.array([list(prediction.probabilities.values()) for prediction in model.predict(texts(rows))])


def gold(rows):
    if "labels" in rows[0]:
        return np.array([[label in row["labels"] for label in sorted(toys.CUES)] for row in rows])
    return [row["label"] for row in rows]


@pytest.mark.parametrize(
    ("task", "features", "smoothing"),
    [("classification", "count", None), ("classification", "tfidf", 0.1), ("multilabel", "binary", 2.0)],
)
def test_naive_bayes_gives_scikit_learns_probabilities(train, task, features, smoothing):
    rows, new = toys.rows(task, 40), toys.rows(task, 20, 1)
    model = train("naive-bayes", rows, task=task, features=features, smoothing=smoothing, character_ngrams=0)
    bayes = MultinomialNB(alpha=smoothing or 1)
    peer = make_pipeline(PEERS[features], OneVsRestClassifier(bayes) if task == "multilabel" else bayes)
    expected = peer.fit(texts(rows), gold(rows)).predict_proba(texts(new))
    assert probabilities(model, new) == pytest.approx(expected, abs=1e-5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["naive-bayes", "logistic"])
def test_a_label_may_be_on_every_example(train, name):
    rows = [row | {"labels": ["always", *row["labels"]]} for row in toys.rows("multilabel", 40)]
    model = train(name, rows, task="multilabel")
    assert np.isfinite(model.bias).all()
    assert all("always" in prediction.labels for prediction in model.predict(texts(rows)))


@pytest.mark.parametrize("name", ["naive-bayes", "logistic"])
def test_prediction_imports_no_optimiser(train, tmp_path, name):
    train(name, toys.rows("classification", 20))
    script = "import sys, finetune; finetune.load(sys.argv[1]).predict('won'); print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", script, tmp_path / "run"], text=True).split()
    assert {"sklearn", "scipy.optimize"}.isdisjoint(imported)


@pytest.mark.parametrize(
    ("task", "features", "balanced"),
    [("classification", "tfidf", False), ("classification", "count", True), ("multilabel", "tfidf", False)],
)
def test_logistic_finds_scikit_learns_optimum(train, task, features, balanced):
    rows, new = toys.rows(task, 40), toys.rows(task, 20, 1)
    settings = {"features": features, "character_ngrams": 0, "regularisation": 0.2, "class_weights": balanced}
    model = train("logistic", rows, task=task, **settings)
    logistic = LogisticRegression(alpha=0.2, tol=1e-8, max_iter=1000, class_weight="balanced" if balanced else None)
    peer = make_pipeline(PEERS[features], OneVsRestClassifier(logistic) if task == "multilabel" else logistic)
    expected = peer.fit(texts(rows), gold(rows)).predict_proba(texts(new))
    assert probabilities(model, new) == pytest.approx(expected, abs=5e-3)


def test_logistic_on_numbers_is_ridge_regression(train):
    rows, new = toys.rows("regression", 40), toys.rows("regression", 20, 1)
    model = train("logistic", rows, task="regression", character_ngrams=0, regularisation=0.5)
    expected = make_pipeline(PEERS["tfidf"], Ridge(0.5, tol=1e-9)).fit(texts(rows), gold(rows)).predict(texts(new))
    assert [prediction.value for prediction in model.predict(texts(new))] == pytest.approx(expected, abs=20)


@pytest.mark.parametrize("best", [0.01, 0.1, 1, 100])
def test_the_search_walks_either_way_to_the_least_loss(best):
    assert best_l2(lambda s: (abs(math.log(s / best)), s), [0.01, 0.1, 1, 10, 100], 1) == (best, best)


@pytest.mark.parametrize("name", ["naive-bayes", "logistic"])
def test_the_strongest_features_are_the_cues(train, name):
    strongest = train(name, toys.rows("classification", 60), character_ngrams=0).strongest(2)
    assert {label: features[0][0] for label, features in strongest.items()} == toys.CUES
    assert all(first[1] > second[1] > 0 for first, second in strongest.values())


def test_character_ngrams_carry_a_word_to_its_other_forms(train):
    rows = [{"text": f"{verb} it", "label": verb} for verb in ("refund", "cancel")] * 3
    predictions = train("logistic", rows).predict(["refunding", "Cancelled"])
    assert [(p.label, p.score > 0.8) for p in predictions] == [("refund", True), ("cancel", True)]


def test_text_without_spaces_is_read_by_its_characters(train):
    rows = [{"text": "这部电影很好看", "label": "yes"}, {"text": "这部电影太难看", "label": "no"}] * 3
    assert [p.label for p in train("naive-bayes", rows).predict(["书很好看", "书太难看"])] == ["yes", "no"]


def test_pairs_are_compared(train):
    words = [f"w{number}" for number in range(20)]
    rows = [{"text": word, "pair": word, "label": "same"} for word in words]
    rows += [{"text": first, "pair": second, "label": "other"} for first, second in itertools.pairwise(words)]
    predictions = train("logistic", rows, character_ngrams=0).predict([("w3", "w3"), ("w3", "w9")])
    assert [prediction.label for prediction in predictions] == ["same", "other"]


AMBIGUOUS = [
    {"tokens": sentence.split(), "tags": tags.split()}
    for sentence, tags in [
        ("the dog walks", "D N V"),
        ("the walks end", "D N V"),
        ("dogs dog the end", "N V D N"),
        ("the end", "D N"),
        ("Anna jumped", "N V"),
        ("end the walks", "V D N"),
    ]
]
SENTENCES = [["the", "walks"], ["end", "dog", "walks", "the", "end"], ["Boris", "barked"], ["dog"]]


def test_the_hmm_agrees_with_every_path_counted_out(train):
    model = train("hmm", AMBIGUOUS, task="pos")
    links = Counter(link for row in AMBIGUOUS for link in itertools.pairwise(["", *row["tags"], ""]))

    def link(before, after):
        options = [*model.labels, ""] if before else model.labels
        return (links[before, after] + 0.1) / sum(links[before, option] + 0.1 for option in options)

    for words in SENTENCES:
        examples = list(model.inputs([{"tokens": words}]))
        rows = np.exp(model.emissions(examples, model.task_spec.whole_texts(examples)))
        emitted = [dict(zip(model.labels, row, strict=True)) for row in rows]
        weights = {
            path: math.prod(itertools.starmap(link, itertools.pairwise(["", *path, ""])))
            * math.prod(row[tag] for row, tag in zip(emitted, path, strict=True))
            for path in itertools.product(model.labels, repeat=len(words))
        }
        (prediction,) = model.stream(examples)
        assert prediction.tags == max(weights, key=weights.get)
        for place, span in enumerate(prediction.spans):
            share = sum(weight for path, weight in weights.items() if path[place] == span.label) / sum(weights.values())
            assert span.score == pytest.approx(share, abs=1e-5)


def test_the_hmm_emits_a_frequent_word_as_often_as_it_was_counted(train):
    rows = [{"tokens": ["walk"] * 300 + ["talk"] * 100, "tags": [tag] * 400} for tag in "NV"]
    model = train("hmm", [*rows, {"tokens": ["talk"] * 400, "tags": ["V"] * 400}], task="pos")
    examples = list(model.inputs(["walk"]))
    ((noun, verb),) = np.exp(model.emissions(examples, model.task_spec.whole_texts(examples)))
    assert noun / verb == pytest.approx((300 / 400) / (300 / 800), rel=0.01)


def test_the_hmm_guesses_unknown_words_by_suffix_and_shape(train):
    known = {"V": ["jumped", "walked", "looked"], "A": ["softly", "madly", "sadly"], "P": ["Anna", "Boris", "Ned"]}
    model = train("hmm", [{"tokens": [word], "tags": [tag]} for tag in known for word in known[tag]], task="pos")
    assert [prediction.tags[0] for prediction in model.predict(["barked", "badly", "Quito"])] == list(known)


def test_the_feature_crf_tags_as_crfsuite_does(train, tmp_path):
    model = train("feature-crf", AMBIGUOUS, task="pos", regularisation=0.5)

    def features(words):
        examples = list(model.inputs([{"tokens": words}]))
        return list(features_of(examples, model.task_spec.whole_texts(examples)))

    trainer = pycrfsuite.Trainer(verbose=False)
    for row in AMBIGUOUS:
        trainer.append(features(row["tokens"]), row["tags"])
    trainer.set_params(taggers.crfsuite_parameters(0.5))
    trainer.train(str(tmp_path / "crf"))
    with pycrfsuite.Tagger().open(str(tmp_path / "crf")) as tagger:
        for words, prediction in zip(SENTENCES, model.predict([{"tokens": w} for w in SENTENCES]), strict=True):
            assert list(prediction.tags) == tagger.tag(features(words))
            expected = [tagger.marginal(tag, place) for place, tag in enumerate(prediction.tags)]
            assert [span.score for span in prediction.spans] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("name", ["hmm", "feature-crf"])
@pytest.mark.parametrize("scheme", ["bio", "bioes"])
def test_a_document_is_tagged_as_its_sentences_are(train, name, scheme):
    model, rows = train(name, toys.rows("ner", 60), scheme=scheme), toys.rows("ner", 200, 1)
    document = {key: [item for row in rows for item in row[key]] for key in ("tokens", "tags")}
    assert model.evaluate([document]).f1 > 0.97
    assert np.isfinite(model.chain.transitions).all()


def test_a_tag_that_training_lacks_is_never_given(train):
    model = train("feature-crf", [{"tokens": ["in", "Oslo"], "tags": ["O", "B-LOC"]}] * 3, task="ner")
    assert "I-LOC" not in model.predict([{"tokens": ["Oslo", "Oslo", "in", "x"]}])[0].tags


def test_majority_gives_the_most_frequent_class_and_its_share(train):
    model = train("majority", [{"text": f"text {n}", "label": label} for n, label in enumerate("abbbc")])
    (prediction,) = model.predict("text 0")
    assert (prediction.label, prediction.score) == ("b", pytest.approx(0.6))


def test_majority_gives_the_mean(train):
    model = train("majority", [{"text": "a", "label": value} for value in (1.5, 2.5, 8.0)], task="regression")
    assert model.predict("b")[0].value == pytest.approx(4)


def test_majority_gives_each_word_its_most_frequent_tag(train):
    model = train("majority", AMBIGUOUS, task="pos")
    assert model.predict([{"tokens": ["jumped", "walks", "the", "unknown"]}])[0].tags == ("V", "N", "D", "N")


def test_random_is_even_and_follows_its_seed(train):
    model, inputs = train("random", toys.rows("classification", 20)), [str(number) for number in range(600)]
    answers = [prediction.label for prediction in model.predict(inputs)]
    assert all(160 < count < 240 for count in Counter(answers).values())
    assert answers != [prediction.label for prediction in replace(model, seed=1).predict(inputs)]
