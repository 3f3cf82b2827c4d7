"""A tagger's spans may lie inside one another, or overlap."""

import json
import re

import numpy as np
import pytest

from finetune.data.types import PredictedSpan, Prediction
from finetune.data.words import split_words
from finetune.models.base import Marginals
from tests.gazetteer import Gazetteer

TEXT = "at the Bank of Oslo Ltd with Anna Karl Street, then Oslo and Anna Karl."


class Nesting(Gazetteer):
    """Finds each of these only in its first place. Its marginals, if it has any, are those of the outer spans."""

    labels = ("ORG", "LOC", "PER", "ROAD")

    def __init__(self, has_marginals):
        super().__init__()
        self.has_marginals = has_marginals

    def with_marginals(self, examples):
        patterns = {"ORG": r"Bank\sof\sOslo\sLtd", "LOC": r"(?<=of\s)Oslo", "PER": r"Anna\sKarl(?=\sS)"}
        for text in (example.text for example in examples):
            found = ((re.search(own, text), label) for label, own in (patterns | {"ROAD": r"Karl\sStreet"}).items())
            spans = tuple(PredictedSpan(*match.span(), label, match[0], 0.9) for match, label in found if match)
            words = split_words(text)
            inside = np.array([any(s.label == "ORG" and s.start <= start < s.end for s in spans) for start, _ in words])
            marginals = Marginals(words, ["O", "I-ORG"], np.c_[1.0 - inside, inside], None)
            yield Prediction(text, spans=spans), marginals if self.has_marginals else None


@pytest.mark.parametrize("has_marginals", [False, True])
@pytest.mark.parametrize(
    ("types", "expected"),
    [
        ((), "at the [ORG] with [PER], then [LOC] and [PER]."),
        (["ORG"], "at the [ORG] with Anna Karl Street, then Oslo and Anna Karl."),
        (["LOC"], "at the Bank of [LOC] Ltd with Anna Karl Street, then [LOC] and Anna Karl."),
        (["PER"], "at the Bank of Oslo Ltd with [PER] Street, then Oslo and [PER]."),
        (["ROAD", "LOC"], "at the Bank of [LOC] Ltd with Anna [ROAD], then [LOC] and Anna Karl."),
    ],
)
def test_each_chosen_span_goes_whole_and_is_looked_for_elsewhere(redacted, has_marginals, types, expected):
    choices = {"model": Nesting(has_marginals), "types": types}
    assert redacted("a.txt", TEXT, **choices)[0] == expected
    assert json.loads(redacted("a.jsonl", json.dumps({"text": TEXT}), **choices)[0]) == {"text": expected}


@pytest.mark.parametrize(
    ("types", "expected"), [((), "[ORG] [ORG] [ORG] [ORG] and [LOC]"), (["LOC"], "Bank of [LOC] Ltd and [LOC]")]
)
def test_a_list_of_words_keeps_its_length(redacted, types, expected):
    row = {"tokens": ["Bank", "of", "Oslo", "Ltd", "and", "Oslo"]}
    copy, _ = redacted("a.jsonl", json.dumps(row), model=Nesting(True), types=types)
    assert json.loads(copy) == {"tokens": expected.split()}


@pytest.mark.parametrize(
    ("types", "expected"), [((), "[ORG]\n[ORG], then [LOC]"), (["LOC"], "Bank of\n[LOC] Ltd, then [LOC]")]
)
def test_a_span_inside_one_that_lies_over_a_line_end_goes(redacted, types, expected):
    first = "This line is far longer than the next ones, which are so not read as wrapped.\n" * 2 + "x " * 70 + "\nthe "
    copy, _ = redacted("a.txt", first + "Bank of\nOslo Ltd, then Oslo", model=Nesting(True), types=types)
    assert copy == first + expected
