from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings

from finetune.crf.viterbi import allowed_transitions, viterbi
from finetune.data.tag_schemes import tag_set
from tests.crf.enumeration import TAGS, is_well_formed, problems, random_chain


def textbook_viterbi(emissions, chain):
    scores, pointers = chain.start + emissions[0].astype(float), []
    for row in emissions[1:]:
        pairs = scores[:, None] + chain.transitions
        pointers.append(pairs.argmax(axis=0))
        scores = pairs.max(axis=0) + row
    path = [(scores + chain.end).argmax()]
    for pointer in reversed(pointers):
        path.append(pointer[path[-1]])
    return path[::-1]


@settings(max_examples=200)
@given(problems())
def test_the_path_is_the_best_of_all(problem):
    path = viterbi(problem.emissions, problem.lengths, problem.chain)
    assert path.dtype == np.int64
    assert path.tolist() == [tag for _, paths, scores in problem.sequences() for tag in paths[scores.argmax()]]


@pytest.mark.parametrize("scheme", ["bio", "bioes"])
def test_no_emission_buys_a_forbidden_path(scheme):
    tags, limit = TAGS[scheme], np.finfo(np.float32).max
    emissions = np.random.default_rng(0).choice(np.float32([-limit, -1e9, 0, 1e9, limit]), (2000, len(tags)))
    path = viterbi(emissions, np.full(200, 10), allowed_transitions(tags, scheme))
    assert all(is_well_formed([tags[t] for t in row], scheme) for row in path.reshape(200, 10))


@pytest.mark.parametrize("scheme", [None, "bio", "bioes"])
@pytest.mark.parametrize(("labels", "longest"), [(2, 5000), (70, 60)])
@pytest.mark.parametrize("confidence", [0, 8])
def test_a_long_sequence_among_short_ones(scheme, labels, longest, confidence):
    rng = np.random.default_rng(1)
    tags = tag_set(map(str, range(labels)), scheme or "bio")
    lengths = rng.permutation([longest, *rng.integers(1, 12, 60)])
    emissions = rng.standard_normal((lengths.sum(), len(tags)), np.float32)
    emissions[np.arange(len(emissions)), rng.integers(0, len(tags), len(emissions))] += confidence
    chain = random_chain(rng, len(tags), 0.7) + allowed_transitions(tags, scheme)
    expected = [t for a, b in pairwise([0, *lengths.cumsum()]) for t in textbook_viterbi(emissions[a:b], chain)]
    assert viterbi(emissions, lengths, chain).tolist() == expected
