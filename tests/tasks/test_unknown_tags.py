"""Words whose tags nobody gave teach nothing wrong, and the CRF sees only valid paths."""

import pkgutil
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from finetune.config import Recipe
from finetune.data.types import Corpus, Example, Span
from finetune.models.pretrained import subword_tokenizer
from finetune.models.train_records import TrainInputs
from finetune.registry import MODELS
from finetune.tasks.ner import Ner
from finetune.tasks.token_classification import Pos
from finetune.tokenization.alignment import WindowConfig
from tests import tiny
from tests.tokenization.test_alignment import LONG

WHOLE = Example("Al met Ng", spans=(Span(0, 2, "PER"), Span(7, 9, "PER")))
PARTIAL = Example("Al met Ng", spans=(Span(0, 2, "PER"),), unknown=((7, 9),))


def encoded(examples, window=64, **settings):
    recipe = Recipe(**settings)
    task = Ner.from_examples(examples, (), recipe)
    windows = task.windows(examples, subword_tokenizer(tiny.tokenizer_of("bert")), WindowConfig(window, window))
    return task, task.encode(examples, windows, recipe)


def crf_paths(task, dataset):
    batch = dataset.batch(np.arange(len(dataset.items) - 1))
    tags = batch.labels[0].values[batch.first_subwords]
    return [" ".join(task.outputs[tag] for tag in tags[start:end]) for start, end in pairwise(batch.word_offsets)]


def test_an_unknown_part_of_speech_need_not_be_one_of_the_models():
    task, examples = Pos(("A", "B")), [Example("x y z", tokens=tuple("xyz"), tags=("B", "_", "A"), unknown=((2, 3),))]
    assert task.labels_of(examples, task.whole_texts(examples)).tolist() == [1, -100, 0]
    assert Pos.from_examples(examples, (), Recipe()).labels == task.labels


@pytest.mark.parametrize(("scheme", "paths"), [("bio", ["O O O O B-ORG I-ORG", "O"]), ("bioes", ["O O O O", "O"])])
def test_the_crf_goes_without_a_span_that_a_window_cuts_open(scheme, paths):
    assert crf_paths(*encoded([LONG], window=13, scheme=scheme)) == paths


@pytest.mark.parametrize("model", ["majority", "hmm", "feature-crf", "bilstm", "encoder"])
def test_a_name_that_is_mostly_unknown_is_not_learned_as_outside(model, encoder):
    examples = [WHOLE] * 8 + [PARTIAL] * 72 + [replace(WHOLE, spans=(), unknown=((0, 9),))] * 20
    folder = encoder() if model == "encoder" else None
    settings = {"epochs": 8, "learning_rate": 5e-3} if model in ("bilstm", "encoder") else {}
    recipe = Recipe(model=str(folder or model), **settings)
    fit = pkgutil.resolve_name(f"finetune.{MODELS[model].fit}")
    trained = fit(TrainInputs(recipe, folder, Corpus(examples, "ner"), [], None)).model
    assert [span.text for span in trained.predict(WHOLE.text)[0].spans] == ["Al", "Ng"]
