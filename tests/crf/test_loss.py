import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from finetune.crf.loss import CRF, numpy_loss
from finetune.crf.viterbi import allowed_transitions
from tests.crf.enumeration import TAGS, problems


def make_crf(allowed, learned):
    crf = CRF(allowed)
    crf.load_state_dict({name: torch.from_numpy(scores) for name, scores in vars(learned).items()})
    return crf


def enumerated_loss(problem, rng):
    """Random gold tags, their loss over all paths, and autograd's gradients of it."""
    leaves = [torch.tensor(a, dtype=torch.float64) for a in (problem.emissions, *vars(problem.learned).values())]
    emissions, start, transitions, end = (leaf.requires_grad_() for leaf in leaves)
    loss, gold = 0 * sum(leaf.sum() for leaf in leaves), []
    for rows, paths, _ in problem.sequences():
        scores = start[paths[:, 0]] + transitions[paths[:, :-1], paths[:, 1:]].sum(1) + end[paths[:, -1]]
        scores = scores + emissions[rows][np.arange(paths.shape[1]), paths].sum(1)
        chosen = rng.integers(len(paths))
        loss = loss - scores.log_softmax(0)[chosen]
        gold.extend(paths[chosen])
    return gold, loss, torch.autograd.grad(loss, leaves)


@given(problems(), st.integers(0, 2))
def test_loss_and_gradients_equal_those_over_all_paths(problem, filler):
    gold, expected, gradients = enumerated_loss(problem, np.random.default_rng(0))
    crf = make_crf(allowed_transitions(problem.tags, problem.scheme), problem.learned)
    emissions = torch.cat([torch.from_numpy(problem.emissions), torch.full((filler, len(problem.tags)), torch.nan)])
    tags = torch.tensor(gold + [-100] * filler, dtype=torch.int64)
    bounds = torch.tensor([0, *problem.lengths.cumsum(), *[len(gold)] * filler], dtype=torch.int32)
    loss = crf(emissions.requires_grad_(), tags, bounds)
    (loss / 2).backward()
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5, abs=1e-4)
    assert not emissions.grad[len(gold) :].any()
    found = [emissions.grad[: len(gold)], crf.start.grad, crf.transitions.grad, crf.end.grad]
    torch.testing.assert_close([2 * part.double() for part in found], list(gradients), atol=5e-5, rtol=0)


def enumerated_marginal_loss(problem, rng):
    """Random candidates around a random path, the loss over all paths through them, and its gradients."""
    leaves = [torch.tensor(a, dtype=torch.float64) for a in (problem.emissions, *vars(problem.learned).values())]
    emissions, start, transitions, end = (leaf.requires_grad_() for leaf in leaves)
    loss, gold = 0 * sum(leaf.sum() for leaf in leaves), []
    candidates = rng.random(problem.emissions.shape) < rng.choice([0, 0.5, 1], (len(problem.emissions), 1))
    for rows, paths, _ in problem.sequences():
        words, chosen = np.arange(paths.shape[1]), paths[rng.integers(len(paths))]
        candidates[rows][words, chosen] = True
        scores = start[paths[:, 0]] + transitions[paths[:, :-1], paths[:, 1:]].sum(1) + end[paths[:, -1]]
        scores = scores + emissions[rows][words, paths].sum(1)
        loss = loss - scores.log_softmax(0)[candidates[rows][words, paths].all(axis=1)].logsumexp(0)
        gold.extend(chosen)
    return torch.tensor(gold, dtype=torch.int64), torch.from_numpy(candidates), loss, torch.autograd.grad(loss, leaves)


def assert_marginal_loss_is_right(problem, compute, device="cpu"):
    gold, candidates, expected, gradients = enumerated_marginal_loss(problem, np.random.default_rng(0))
    crf = make_crf(allowed_transitions(problem.tags, problem.scheme), problem.learned).to(device)
    emissions = torch.tensor(problem.emissions, device=device, requires_grad=True)
    bounds = torch.tensor([0, *problem.lengths.cumsum()], dtype=torch.int32, device=device)
    loss = crf(emissions, gold.to(device), bounds, compute=compute, candidates=candidates.to(device))
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5, abs=1e-3)
    found = torch.autograd.grad(loss, [emissions, crf.start, crf.transitions, crf.end])
    torch.testing.assert_close([part.double().cpu() for part in found], list(gradients), atol=1e-4, rtol=0)


@pytest.mark.filterwarnings("error")
@given(problems(emission_scales=(0.1, 1, 5, 30)))
def test_the_marginal_loss_equals_that_over_all_paths_through_the_candidates(problem):
    assert_marginal_loss_is_right(problem, numpy_loss)


def test_a_new_crf_saves_zeros_and_decodes_by_its_constraints():
    allowed = allowed_transitions(TAGS["bioes"], "bioes")
    crf = CRF(allowed)
    assert {name: bool(value.any()) for name, value in crf.state_dict().items()} == dict.fromkeys(vars(allowed), False)
    np.testing.assert_equal(vars(crf.chain()), vars(allowed))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("emission", "gold"), [(torch.nan, [0, 0]), (torch.inf, [0, 0]), (0.0, [0, 2])])
def test_overflow_and_forbidden_gold_show_in_the_loss(emission, gold):
    crf = CRF(allowed_transitions(["O", "B-X", "I-X"], "bio"))
    assert not crf(torch.full((2, 3), emission), torch.tensor(gold), torch.tensor([0, 2])).isfinite()
