import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import estimator_checks

from finetune.integrations.sklearn import TextClassifier, TextRegressor
from tests import toys

FRAME = pd.DataFrame(toys.rows("classification", 60))
TEXTS, LABELS = FRAME["text"], FRAME["label"]
# The others feed it matrices of numbers.
CHECKS = """estimator_cloneable estimator_repr estimator_tags_renamed valid_tag_types mixin_order get_params_invariance
set_params no_attributes_set_in_init parameters_default_constructible do_not_raise_errors_in_init_or_set_params
estimators_unfitted""".split()  # noqa: SIM905


@pytest.mark.parametrize("estimator", [TextClassifier("logistic"), TextRegressor("logistic")])
def test_the_checks_that_apply_to_text(estimator):
    for check in CHECKS:
        getattr(estimator_checks, f"check_{check}")(type(estimator).__name__, estimator)
    with pytest.raises(NotFittedError):
        estimator.predict(["a"])
    with pytest.raises(ValueError, match="other than texts"):
        clone(estimator).fit(np.eye(2), [0, 1])


@pytest.mark.parametrize(
    "names", [("A", "a", "a "), (10, -1, 2), ("1", "01", ""), ("won it", "lost", "none"), (1.0, 2.0, 0.0)]
)
def test_labels_come_back_as_given(names, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    labels = np.array(names)[LABELS.factorize()[0]]
    fitted = TextClassifier("naive-bayes").fit(TEXTS, labels)
    assert fitted.predict(TEXTS).dtype == labels.dtype and fitted.score(TEXTS, labels) > 0.9
    probabilities = fitted.predict_proba(TEXTS)
    assert np.allclose(probabilities.sum(axis=1), 1, atol=1e-5)
    assert (fitted.classes_[probabilities.argmax(axis=1)] == fitted.predict(TEXTS)).all()
    assert not any(tmp_path.iterdir()) and capfd.readouterr() == ("", "")


def test_in_a_pipeline_a_search_and_joblib(tmp_path):
    pipeline = make_pipeline(FunctionTransformer(lambda frame: frame[["text"]]), TextClassifier("naive-bayes"))
    assert cross_val_score(pipeline, FRAME, LABELS, cv=2).min() > 0.7
    grid = {"model": ["majority", "logistic"]}
    search = GridSearchCV(TextClassifier(), grid, cv=2, n_jobs=2, error_score="raise").fit(TEXTS, LABELS)
    assert search.best_params_ == {"model": "logistic"}
    joblib.dump(search, tmp_path / "search")
    assert (joblib.load(tmp_path / "search").predict_proba(TEXTS) == search.predict_proba(TEXTS)).all()


def test_an_encoder_on_pairs_outlives_its_folder(encoder):
    pairs = pd.DataFrame(toys.rows("pairs", 40))
    texts = pairs.drop(columns="label")
    fitted = TextClassifier(encoder(), epochs=1, settings={"method": "finetune"}).fit(texts, pairs["label"])
    assert (pickle.loads(pickle.dumps(fitted)).predict_proba(texts) == fitted.predict_proba(texts)).all()
    with pytest.raises(ValueError, match="fitted on pairs"):
        fitted.predict(["one text"])


def test_the_regressor():
    texts, values = zip(*(row.values() for row in toys.rows("regression", 80)), strict=True)
    assert TextRegressor("logistic").fit(texts, values).score(texts, values) > 0.7
