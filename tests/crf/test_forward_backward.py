from itertools import combinations

import numpy as np
import pytest
from hypothesis import given

from finetune.crf.forward_backward import ForwardBackward
from finetune.crf.viterbi import allowed_transitions, continuations, viterbi
from tests.crf.enumeration import TAGS, path_scores, problems, random_chain


@given(problems())
def test_marginals_sum_the_paths_through_a_tag(problem):
    expected = np.zeros(problem.emissions.shape)
    for rows, paths, scores in problem.sequences():
        expected[rows] = np.einsum("p,pwt->wt", np.exp(scores), np.eye(len(problem.tags))[paths])
    marginals = ForwardBackward(problem.emissions, problem.lengths, problem.chain).marginals
    np.testing.assert_allclose(marginals, expected, atol=2e-5)


@given(problems())
def test_a_run_sums_the_paths_that_hold_it_and_stop(problem):
    continues = continuations(problem.tags)
    posterior = ForwardBackward(problem.emissions, problem.lengths, problem.chain)
    for rank in (-1, -2):
        path, runs, expected = np.zeros(len(problem.emissions), int), [], []
        for rows, paths, scores in problem.sequences():
            path[rows] = chosen = paths[scores.argsort()[rank]]
            for start, end in combinations(range(len(chosen) + 1), 2):
                holds = (paths[:, start:end] == chosen[start:end]).all(axis=1)
                if end < len(chosen):
                    holds &= ~continues[chosen[end - 1], paths[:, end]]
                runs.append((rows.start + start, rows.start + end))
                expected.append(np.exp(scores[holds]).sum())
        starts, ends = np.array(runs, int).reshape(-1, 2).T
        np.testing.assert_allclose(posterior.span_probabilities(path, starts, ends, continues), expected, atol=2e-5)


@pytest.mark.parametrize("gap", [45, 500, 1e6])
def test_a_tag_reached_only_through_an_unlikely_one_can_win(gap):
    tags = ["O", "B-X", "I-X"]
    emissions = np.float32([[gap, -gap, 0], [-2 * gap, -2 * gap, 2 * gap]])
    marginals = ForwardBackward(emissions, np.array([2]), allowed_transitions(tags, "bio")).marginals
    np.testing.assert_allclose(marginals, [[0, 1, 0], [0, 0, 1]], atol=1e-6)


def test_a_long_sequence_loses_no_precision():
    rng = np.random.default_rng(0)
    tags = TAGS["bioes"]
    emissions = 5 * rng.standard_normal((5000, len(tags)), np.float32)
    chain = random_chain(rng, len(tags)) + allowed_transitions(tags, "bioes")
    forward, backward = [chain.start + emissions[0].astype(float)], [chain.end.astype(float)]
    for row, mirrored in zip(emissions[1:], emissions[:0:-1], strict=True):
        forward.append(np.logaddexp.reduce(forward[-1][:, None] + chain.transitions) + row)
        backward.append(np.logaddexp.reduce(backward[-1] + mirrored + chain.transitions, axis=1))
    log_partition = np.logaddexp.reduce(forward[-1] + chain.end)
    posterior = ForwardBackward(emissions, np.array([len(emissions)]), chain)
    path = viterbi(emissions, np.array([len(emissions)]), chain)
    expected = path_scores(emissions, path[None], chain)[0] - log_partition
    assert posterior.log_likelihood(path) == pytest.approx(expected, rel=1e-6)
    np.testing.assert_allclose(posterior.marginals, np.exp(np.add(forward, backward[::-1]) - log_partition), atol=1e-5)
