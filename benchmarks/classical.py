"""Processor seconds to fit our classical models and the bare libraries, from the same examples with equal settings.

python -m benchmarks.classical CLASSIFICATION_FILE POS_FILE
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pycrfsuite
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline, make_union

from finetune.baseline_models.features import features_of
from finetune.baseline_models.taggers import crfsuite_parameters
from finetune.config import Recipe
from finetune.data.load import read_corpus
from finetune.data.types import Corpus
from finetune.models.loading import resolve
from finetune.models.train_records import TrainInputs
from finetune.registry import BASELINES
from finetune.tasks.token_classification import Pos

L2 = 0.03


def ours(corpus: Corpus, model: str, **settings: Any) -> Callable[[], Any]:
    fit = resolve(BASELINES[model].fit)
    return lambda: fit(TrainInputs(Recipe(model=model, **settings), None, corpus, [], None))


def scikit_learn(corpus: Corpus, vectorizer: Any, classifier: Any, **options: Any) -> Callable[[], Any]:
    words = vectorizer(token_pattern=r"\w+|\S", ngram_range=(1, 2), **options)
    characters = vectorizer(analyzer="char_wb", ngram_range=(2, 5), **options)
    texts, labels = zip(*((example.text, example.label) for example in corpus.examples), strict=True)
    return lambda: make_pipeline(make_union(words, characters), classifier).fit(texts, labels)


def crfsuite(corpus: Corpus) -> None:
    windows, trainer = Pos(()).whole_texts(corpus.examples), pycrfsuite.Trainer(verbose=False)
    features = list(features_of(corpus.examples, windows))
    for example, (start, end) in zip(corpus.examples, pairwise(windows.first_subwords.offsets), strict=True):
        trainer.append(features[start:end], example.tags)
    trainer.set_params(crfsuite_parameters(L2))
    with tempfile.TemporaryDirectory() as folder:
        trainer.train(str(Path(folder, "crf")))


def seconds(fit: Callable[[], Any]) -> float:
    started = time.process_time()
    fit()
    return time.process_time() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("classification")
    parser.add_argument("pos")
    texts, tagged = (read_corpus(path, Recipe(task=task), "train") for task, path in vars(parser.parse_args()).items())
    logistic = ours(texts, "logistic", regularisation=L2, min_count=2)
    tfidf = {"sublinear_tf": True, "min_df": 2, "dtype": np.float32}
    contests = {
        "naive-bayes": (ours(texts, "naive-bayes"), scikit_learn(texts, CountVectorizer, MultinomialNB())),
        **{
            f"logistic, against {solver}": (
                logistic,
                scikit_learn(texts, TfidfVectorizer, LogisticRegression(alpha=L2, solver=solver), **tfidf),
            )
            for solver in ("lbfgs", "newton-cg")
        },
        "feature-crf": (ours(tagged, "feature-crf", regularisation=L2), lambda: crfsuite(tagged)),
    }
    print("| Model | finetune | The library | Ratio |\n|---|---|---|---|")
    for name, fits in contests.items():
        own, bare = map(seconds, fits)
        print(f"| {name} | {own:.2f} | {bare:.2f} | {own / bare:.2f} |", flush=True)


if __name__ == "__main__":
    main()
