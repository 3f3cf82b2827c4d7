"""What is scored, and what people are shown of it."""

import pytest

from finetune.data.types import Example, PredictedSpan, Prediction, Span
from finetune.metrics.classification import tag_answers
from finetune.metrics.render import render
from finetune.metrics.score import score
from finetune.metrics.spans import span_tag_answers
from finetune.publishing.report.error_analysis import find_mistakes
from tests.metrics.builders import score_answers, score_tagged
from tests.publishing.report.pages import evaluation, every_kind, page

TEXT = "Anna met Boris in Oslo"
WORDS = tuple(TEXT.split())


def spans(*found):
    return tuple(PredictedSpan(start, end, label, TEXT[start:end], 1.0) for start, end, label in found)


@pytest.mark.parametrize("tokens", [WORDS, None])
@pytest.mark.parametrize("unsure", [(9, 14, "PER"), (5, 14, "LOC"), (11, 17, "NEW")])
def test_a_span_that_touches_an_unknown_word_is_neither_right_nor_wrong(tokens, unsure):
    gold = Example(TEXT, tokens=tokens, spans=(Span(0, 4, "PER"),), unknown=((9, 14),))
    answer = Prediction(TEXT, spans=spans((0, 4, "PER"), unsure))
    report = score("ner", [gold], [answer], interval=True)
    assert (report.precision, report.recall, report.accuracy, report.interval.low) == (1, 1, 1, 1)
    assert (report.calibration_error, list(report.per_label)) == (0, ["PER"])
    assert report.notes == ("Examples with words whose tags are unknown, and so are not scored: 1.",)
    assert not find_mistakes(evaluation("ner", [(gold, answer)]))
    assert len(span_tag_answers([gold], [answer])[0]) == 4


def test_a_span_beside_an_unknown_word_is_still_judged():
    gold = Example(TEXT, tokens=WORDS, spans=(Span(0, 4, "PER"),), unknown=((9, 14),))
    tested = evaluation("ner", [(gold, Prediction(TEXT, spans=spans((0, 4, "PER"), (15, 22, "LOC"))))])
    assert (tested.report.precision, [mistake.kind for mistake in find_mistakes(tested)]) == (0.5, ["spurious"])


def test_an_unknown_word_has_no_right_or_wrong_tag():
    gold = Example(TEXT, tokens=WORDS, tags=("N", "V", "_", "P", "N"), unknown=((9, 14),))
    tags = ("N", "V", "X", "P", "V")
    found = spans(*((TEXT.index(w), TEXT.index(w) + len(w), tag) for w, tag in zip(WORDS, tags, strict=True)))
    answer = Prediction(TEXT, tags=tags, spans=found)
    tested = evaluation("pos", [(gold, answer)])
    assert (tested.report.accuracy, tested.report.calibration_error) == (0.75, 0.25)
    assert list(tested.report.per_label) == ["N", "P", "V"]
    assert [mistake.gold_span for mistake in find_mistakes(tested)] == [Span(18, 22, "N")]
    assert len(tag_answers([gold], [answer])[0]) == 4


def test_labels_with_no_example_are_shown_apart_with_the_rule():
    gold, found = ["a"] * 6 + ["b"] * 6, ["a"] * 6 + ["b"] * 4 + ["x", "y"]
    lines = render(score_answers("classification", gold, found)).splitlines()
    assert lines[0].startswith("accuracy 83.33   macro F1 45.00")
    assert [line[:1] for line in lines[3:6]] == ["a", "b", ""]
    assert lines[6:8] == [
        "Predicted, but with no example in the data: x, y.",
        "Macro F1 counts each such label as 0, as scikit-learn does. "
        "Over the labels that the data has (2), it is 90.00.",
    ]
    pairs = [(Example("t", label=a), Prediction("t", label=b)) for a, b in zip(gold, found, strict=True)]
    table, _, rest = page("classification", pairs).partition("</tbody>")
    assert ">x<" not in table and ">x</button>" in rest and lines[7] in rest


def test_token_accuracy_is_only_in_the_json():
    report = score_tagged([["B-PER", *["O"] * 11]], [["O"] * 12])
    assert report.to_json()["accuracy"] == 11 / 12
    assert not any("accuracy" in text for text in (render(report), repr(report), page("ner", every_kind())))
