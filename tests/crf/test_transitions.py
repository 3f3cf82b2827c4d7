from itertools import product

import numpy as np
import pytest

from finetune.crf.viterbi import allowed_transitions, continuations
from tests.crf.enumeration import TAGS, is_well_formed, path_scores


@pytest.mark.parametrize("scheme", TAGS)
@pytest.mark.parametrize("length", [1, 2, 3])
def test_constraints_allow_exactly_the_well_formed_paths(scheme, length):
    tags = TAGS[scheme]
    paths = np.array(list(product(range(len(tags)), repeat=length)))
    scores = path_scores(np.zeros((length, len(tags))), paths, allowed_transitions(tags, scheme))
    assert scores.tolist() == [0 if is_well_formed([tags[t] for t in path], scheme) else -np.inf for path in paths]


def test_only_an_open_run_of_the_same_label_is_continued():
    tags = ["O", "B-X", "I-X", "E-X", "S-X", "I-Y"]
    pairs = {(tags[first], tags[second]) for first, second in np.argwhere(continuations(tags))}
    assert pairs == {("B-X", "I-X"), ("B-X", "E-X"), ("I-X", "I-X"), ("I-X", "E-X"), ("I-Y", "I-Y")}
