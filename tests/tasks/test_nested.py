"""Spans inside spans are learned, returned and scored."""

import json
from dataclasses import replace

import numpy as np
import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st

import finetune
from finetune import UserError
from finetune.cli.predict import _highlight_spans
from finetune.config import Recipe
from finetune.data.types import Example, PredictedSpan, Prediction, Span
from finetune.data.words import span_layers, spans_by_height
from finetune.metrics.render import render
from finetune.metrics.score import score
from finetune.tasks.base import Scores
from finetune.tasks.ner import Ner
from tests import tiny, toys

TEXT = "the Bank Clara Bay in"
NESTED = [("Bank Clara Bay", "ORG"), ("Clara Bay", "LOC"), ("Clara", "PER")]


def found(prediction):
    return [(span.text, span.label) for span in prediction.spans]


@given(st.sets(st.tuples(st.integers(0, 9), st.integers(1, 6)), max_size=8))
def test_a_spans_layer_counts_the_spans_around_it_and_its_height_those_within(places):
    spans = [Span(start, start + length, "X") for start, length in places]
    layers = span_layers(spans)
    kept = [span for layer in layers for span in layer]
    for depth, layer in enumerate(layers):
        for span in layer:
            assert sum(other.start <= span.start and span.end <= other.end for other in kept) == depth + 1
    heights = {span: height for height, own in spans_by_height(spans).items() for span in own}
    for span in kept:
        held = [other for other in kept if other != span and span.start <= other.start and other.end <= span.end]
        assert heights[span] == max((heights[other] + 1 for other in held), default=0)
    for span in set(spans) - set(kept):
        assert any(other.start < span.start < other.end < span.end for other in kept)


@pytest.mark.parametrize("family", ["bert", "ernie"])
def test_every_level_is_returned_for_text_and_for_words(toy_run, family, device):
    model = finetune.load(toy_run("nested", family, device), device=device)
    raw, words = model.predict([TEXT, TEXT.split()])
    assert found(raw) == found(words) == NESTED
    assert words.tags == ("O", "B-ORG", "I-ORG", "I-ORG", "O")
    assert _highlight_spans(replace_scores(raw), model.labels, False) == "the [Bank [[Clara PER] Bay LOC] ORG] in"


def replace_scores(prediction):
    return Prediction(prediction.text, spans=tuple(span._replace(score=None) for span in prediction.spans))


def test_plain_transformers_gives_the_outer_spans(toy_run):
    folder = toy_run("nested") / "model"
    tag = transformers.pipeline("token-classification", model=folder, aggregation_strategy="first", device="cpu")
    assert [(TEXT[span["start"] : span["end"]], span["entity_group"]) for span in tag(TEXT)] == NESTED[:1]


def test_the_run_says_what_it_chose_and_scores_both_kinds(toy_run):
    run = toy_run("nested")
    test = tiny.metrics_of(run)["test"]
    assert min(test["outer"]["f1"], test["inner"]["f1"]) > 0.9
    assert "nested: true" in (run / "recipe.yaml").read_text()
    assert "F1 of inner spans" in (run / "report.html").read_text()
    assert "transformers gives only the outer ones" in (run / "model/README.md").read_text()


def test_outer_and_inner_spans_are_scored_apart():
    gold = Example("a b c d", spans=(Span(0, 1, "X"), Span(0, 5, "Y"), Span(4, 5, "X"), Span(6, 7, "X")))
    spans = [PredictedSpan(*span, "") for span in [(0, 5, "Y"), (0, 1, "X"), (2, 3, "X"), (4, 5, "Y")]]
    report = score("ner", [gold], [Prediction(gold.text, spans=tuple(spans))])
    figures = {name: (part.precision, part.recall) for name, part in {"all": report, **report.parts}.items()}
    assert figures == {"all": (2 / 4, 2 / 4), "outer": (1, 1 / 2), "inner": (1 / 3, 1 / 2)}
    assert "inner      33.33   50.00  40.00        2" in render(report)


def test_flat_data_gets_no_further_head_nor_does_a_rare_slip(toy_run):
    assert not (toy_run("ner") / "model/extra_heads.safetensors").exists()
    assert "inner" not in tiny.metrics_of(toy_run("ner"))["test"]
    flat, nested = (Example("a b", spans=spans) for spans in [(Span(0, 3, "X"),), (Span(0, 1, "X"), Span(0, 3, "X"))])
    assert Ner.from_examples([flat] * 999 + [nested] * 3, (), Recipe()).inner_layers == 0
    assert Ner.from_examples([flat] * 999 + [nested] * 3, (), Recipe(nested=True)).inner_layers == 1
    assert Ner.from_examples([nested] * 3, (), Recipe()).inner_layers == 1
    assert Ner.from_examples([nested] * 3, (), Recipe(nested=False)).inner_layers == 0
    with pytest.raises(UserError, match="Leave nested unset"):
        Ner.from_examples([flat], (), Recipe(nested=True))


def test_a_simpler_model_learns_the_outer_spans(tmp_path):
    model = finetune.train(model="hmm", train=toys.rows("nested", 60), out=tmp_path)
    assert found(model.predict("the Bank Oslo in")[0]) == [("Bank Oslo", "ORG")]


def test_predictions_are_scored_from_their_file_as_evaluate_scores_them(toy_run, command, tmp_path):
    run = toy_run("nested")
    assert command("predict", run, run.parent / "test.jsonl", "--out", tmp_path / "out.jsonl")[0] == 0
    scores = json.loads(command("score", tmp_path / "out.jsonl", "--json")[1])
    assert scores["inner"]["f1"] == tiny.metrics_of(run)["test"]["inner"]["f1"]


def test_redact_hides_an_inner_type_alone(toy_run, command, tmp_path):
    (tmp_path / "a.txt").write_text(TEXT + "\n")
    assert command("redact", toy_run("nested"), tmp_path / "a.txt", "--type", "PER")[1] == "the Bank [PER] Bay in\n"


def test_the_same_words_get_two_types_only_where_the_data_does_that():
    examples = [Example("Al", spans=(Span(0, 2, "A"), Span(0, 2, "B")))] * 3
    stacking = Ner.from_examples(examples, (), Recipe())
    scores = Scores(9 * np.eye(5, dtype=np.float32)[[1]], extra_logits=[9 * np.eye(5, dtype=np.float32)[[3]]])
    for task, labels in ((stacking, ["A", "B"]), (replace(stacking, stacks_types=False), ["A"])):
        [answer] = task.decode(examples[:1], task.whole_texts(examples[:1]), scores)
        assert [span.label for span in answer.spans] == labels
