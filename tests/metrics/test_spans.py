import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from seqeval import metrics as seqeval

from finetune.data.types import Example, Prediction, Span
from finetune.metrics.score import score
from finetune.metrics.spans import character_matches, seqeval_matches, tag_texts
from tests.metrics.builders import score_tagged, spans_prediction

TAG = st.sampled_from(["O", "O", "B-PER", "I-PER", "B-LOC", "I-LOC", "B-creative-work", "I-creative-work"])
SENTENCES = st.lists(st.lists(st.tuples(TAG, TAG), min_size=1, max_size=8), min_size=1, max_size=5)


def sides(sentences):
    return [[[pair[side] for pair in sentence] for sentence in sentences] for side in (0, 1)]


@given(SENTENCES)
def test_figures_are_those_of_seqeval_on_the_raw_tags(sentences):
    gold, predicted = sides(sentences)
    report = score_tagged(gold, predicted)
    assert report.f1 == pytest.approx(seqeval.f1_score(gold, predicted, zero_division=0))
    assert report.precision == pytest.approx(seqeval.precision_score(gold, predicted, zero_division=0))
    assert report.recall == pytest.approx(seqeval.recall_score(gold, predicted, zero_division=0))
    if report.per_label:
        theirs = seqeval.classification_report(gold, predicted, output_dict=True, zero_division=0)
        assert report.macro_f1 == pytest.approx(theirs["macro avg"]["f1-score"])
        assert set(report.per_label) == {name for name in theirs if not name.endswith(" avg")}
        for label, ours in report.per_label.items():
            assert ours == pytest.approx(tuple(theirs[label].values()))


@st.composite
def whole_word_spans(draw):
    edges = sorted(draw(st.sets(st.integers(0, 10))))
    labels = st.sampled_from([None, "O", "_", "a-b", "-", "a b", "B-x", "", *"0123456789"])
    spans = [Span(3 * start, 3 * end - 1, draw(labels)) for start, end in pairwise(edges)]
    return tuple(span for span in spans if span.label is not None)


@given(st.lists(st.tuples(whole_word_spans(), whole_word_spans(), whole_word_spans()), max_size=4))
def test_characters_and_seqeval_agree_wherever_tags_hold_the_spans_whatever_the_labels(rows):
    text = " ".join(["ab"] * 10)
    gold = [Example(text, spans=first) for first, _, _ in rows]
    predicted = [spans_prediction(text, first[::2] if len(third) % 2 else second) for first, second, third in rows]
    tagged = tag_texts(gold, predicted)
    assert seqeval_matches(*tagged) == character_matches(*tagged)


@pytest.mark.parametrize(
    "gold",
    [
        "U-A B-A I-A L-A O U-B",
        "S-A B-A M-A E-A O S-B",
        "S-A B-A I-A E-A O S-B",
        "E-A I-A I-A I-A O I-B",
        "E-A I-A I-A E-A O E-B",
        "I-A B-A I-A I-A O I-B",
    ],
    ids=["bilou", "bmes", "bioes", "ioe1", "ioe2", "iob1"],
)
def test_every_scheme_is_read_as_iob2(gold):
    report = score_tagged([gold.split()], [["B-A", "B-A", "I-A", "I-A", "O", "B-B"]], as_written=True)
    assert (report.f1, report.accuracy) == (1, 1)
    assert {label: figures.support for label, figures in report.per_label.items()} == {"A": 2, "B": 1}


def test_an_orphan_inside_tag_starts_a_span_that_counts():
    report = score_tagged([["O", "I-A", "I-A", "I-B"]], [["O", "B-A", "I-A", "O"]])
    assert (report.precision, report.recall) == (1, 0.5)


def test_accuracy_compares_tags_as_written_when_both_sides_have_them():
    gold, predicted = [["B-A", "O", "B-A", "O"]], [["B-A", "O", "I-A", "O"]]
    assert score_tagged(gold, predicted, as_written=True).accuracy == 0.75
    assert score_tagged(gold, predicted).accuracy == 1


def test_nested_gold_and_gold_inside_a_word_stay_in_the_recall():
    text = "Bank of Canada antiviral"
    gold = Example(text, spans=(Span(0, 14, "ORG"), Span(8, 14, "LOC"), Span(19, 24, "BIO")))
    report = score("ner", [gold], [spans_prediction(text, [(0, 14, "ORG"), (15, 24, "BIO")])])
    assert (report.precision, report.recall) == pytest.approx((1 / 2, 1 / 3))
    assert "2 of the gold and 0 of the predicted" in report.notes[0]


def test_a_prediction_that_covers_part_of_a_word_is_not_rounded_up_to_a_match():
    report = score(
        "ner", [Example("Quebec", spans=(Span(0, 6, "LOC"),))], [spans_prediction("Quebec", [(0, 3, "LOC")])]
    )
    assert report.f1 == 0


def test_spans_do_not_run_on_from_one_example_into_the_next():
    assert score_tagged([["B-A"], ["I-A"]], [["B-A"], ["O"]]).recall == 0.5


def test_a_missing_prediction_misses_every_span_and_word():
    report = score("ner", [Example("in Oslo", spans=(Span(3, 7, "LOC"),))], [Prediction("in Oslo")])
    assert (report.recall, report.accuracy) == (0, 0)
    assert report.notes == ("Missing predictions, which count as wrong: 1.",)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("rows", "accuracy"), [([], 0), ([[]], 0), ([["O", "O"]], 1)])
def test_no_spans_at_all_gives_defined_figures(rows, accuracy):
    result = json.loads(json.dumps(score_tagged(rows, rows).to_json(), allow_nan=False))
    assert (result["f1"], result["macro_f1"], result["accuracy"], result["per_label"]) == (0, 0, accuracy, {})


def test_types_that_the_model_does_not_know_are_errors_and_are_listed():
    report = score_tagged([["B-A", "B-NEW", "B-NEW"]], [["B-A", "O", "O"]], known_labels=["A", "UNUSED"])
    assert report.recall == pytest.approx(1 / 3)
    assert report.notes[0].endswith("count as errors: NEW (2).")
