"""Words whose tags nobody gave teach nothing, and the CRF sees only whole, valid paths."""

import pkgutil
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch

from finetune.config import Recipe
from finetune.data.types import Corpus, Example, Span
from finetune.fast.fast_paths import FastPaths
from finetune.models.base import TrainInputs
from finetune.models.heads import CRF_SHARPNESS, CRF_WEIGHT, build_heads
from finetune.models.pretrained import subword_tokenizer
from finetune.registry import MODELS
from finetune.tasks.token_classification import Ner, Pos
from finetune.tokenization.alignment import WindowConfig
from tests import tiny
from tests.tokenization.test_alignment import LONG, labelled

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


def test_no_subword_of_an_unknown_word_has_a_label():
    assert labelled("bert", [PARTIAL]) == ["[CLS] A/B-PER ##l me/O ##t N ##g [SEP]"]
    assert labelled("bert", [PARTIAL], label_all_subwords=True) == ["[CLS] A/B-PER ##l/I-PER me/O ##t/O N ##g [SEP]"]


def test_an_unknown_part_of_speech_need_not_be_one_of_the_models():
    task, examples = Pos(("A", "B")), [Example("x y z", tokens=tuple("xyz"), tags=("B", "_", "A"), unknown=((2, 3),))]
    assert task.labels_of(examples, task.whole_texts(examples)).tolist() == [1, -100, 0]
    assert Pos.from_examples(examples, (), Recipe()).labels == task.labels


def test_the_crf_goes_without_a_sentence_that_has_an_unknown_word():
    assert crf_paths(*encoded([PARTIAL, WHOLE, PARTIAL])) == ["", "B-PER O B-PER", ""]
    assert encoded([WHOLE])[1].in_crf is None


@pytest.mark.parametrize(("scheme", "paths"), [("bio", ["O O O O B-ORG I-ORG", "O"]), ("bioes", ["O O O O", "O"])])
def test_the_crf_goes_without_a_span_that_a_window_cuts_open(scheme, paths):
    assert crf_paths(*encoded([LONG], window=13, scheme=scheme)) == paths


@pytest.mark.parametrize("is_filled", [False, True])
@pytest.mark.parametrize("rows", [[0], [0, 1], [1, 0, 0]])
def test_the_loss_is_that_of_the_known_words_and_the_whole_sentences(rows, is_filled):
    task, dataset = encoded([PARTIAL, WHOLE])
    [head] = build_heads(task, True, 4, FastPaths(torch.device("cpu")))
    packed = dataset.batch(np.array(rows))
    batch = (packed.filled(40, 6) if is_filled else packed).to_tensors()
    logits = torch.randn(len(batch.input_ids), 3, generator=torch.Generator().manual_seed(0), requires_grad=True)
    loss = head.loss(logits, batch.labels[0], batch)

    expected = torch.nn.functional.cross_entropy(logits, batch.labels[0], reduction="sum")
    if 1 in rows:
        words = 8 * rows.index(1) + torch.tensor([1, 3, 5])
        expected += CRF_WEIGHT * head.crf(logits[words], torch.tensor([1, 0, 1]), torch.tensor([0, 3]), CRF_SHARPNESS)
    assert loss.item() == pytest.approx(expected.item() / 2)
    [gradient] = torch.autograd.grad(loss, logits)
    assert not gradient[batch.labels[0] == -100].any()


@pytest.mark.parametrize("model", ["majority", "hmm", "feature-crf", "bilstm", "encoder"])
def test_a_name_that_is_mostly_unknown_is_not_learned_as_outside(model, encoder):
    examples = [WHOLE] * 8 + [PARTIAL] * 72 + [replace(WHOLE, spans=(), unknown=((0, 9),))] * 20
    folder = encoder() if model == "encoder" else None
    settings = {"epochs": 8, "learning_rate": 5e-3} if model in ("bilstm", "encoder") else {}
    recipe = Recipe(model=str(folder or model), **settings)
    fit = pkgutil.resolve_name(f"finetune.{MODELS[model].fit}")
    trained = fit(TrainInputs(recipe, folder, Corpus(examples, "ner"), [], None)).model
    assert [span.text for span in trained.predict(WHOLE.text)[0].spans] == ["Al", "Ng"]
