"""The kernels run on a GPU where there is one, and otherwise in Triton's interpreter."""

import os
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from hypothesis import given, settings

from finetune.crf.forward_backward import decode
from finetune.crf.loss import numpy_loss
from finetune.crf.viterbi import allowed_transitions, viterbi
from finetune.data.tag_schemes import tag_set
from finetune.fast.fast_paths import FastPaths
from finetune.fast.triton_crf import decode_on, triton_loss
from finetune.models.device import Hardware
from tests.crf.enumeration import TAGS, is_well_formed, problems, random_chain
from tests.crf.test_loss import assert_marginal_loss_is_right, enumerated_loss, make_crf

if not find_spec("triton"):
    pytest.skip("needs Triton", allow_module_level=True)

from finetune.fast import triton_kernels

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE = torch.device("cuda" if torch.cuda.is_available() and not INTERPRETED else "cpu")
needs_gpu = pytest.mark.skipif(DEVICE.type != "cuda", reason="needs a GPU")
SIZES = [(1, "bio"), (4, "bio"), (9, "bioes"), (65, "bio"), (100, "bioes")]


def sample(labels, scheme, lengths, seed=0):
    """A CRF, emissions, and well-formed tags."""
    rng = np.random.default_rng(seed)
    tags = tag_set(map(str, range(labels)), scheme)
    crf = make_crf(allowed_transitions(tags, scheme), random_chain(rng, len(tags)))
    emissions, noise = 3 * rng.standard_normal((2, sum(lengths), len(tags)), np.float32)
    return crf, emissions, viterbi(noise, np.array(lengths), crf.chain())


def padded(emissions, gold, lengths, filler):
    return (
        torch.cat([torch.from_numpy(emissions), torch.full((filler, emissions.shape[1]), torch.nan)]),
        torch.tensor([*gold, *[-100] * filler], dtype=torch.int64),
        torch.tensor([0, *np.cumsum(lengths), len(gold)], dtype=torch.int32),
    )


def through_crf(crf, emissions, tags, offsets):
    loss = crf(emissions.requires_grad_(), tags, offsets, compute=triton_loss if emissions.is_cuda else numpy_loss)
    return [loss.detach(), *torch.autograd.grad(loss, [emissions, *crf.parameters()])]


def through_kernels(chain, emissions, tags, offsets):
    inputs = tags, offsets, emissions, *map(torch.from_numpy, vars(chain).values())
    return [part.cpu() for part in triton_kernels.loss_and_gradients(*(part.detach().to(DEVICE) for part in inputs))]


class TestKernels:
    __test__ = INTERPRETED or DEVICE.type == "cuda"

    @settings(max_examples=25)
    @given(problems())
    def test_loss_and_gradients_equal_those_over_all_paths(self, problem):
        gold, loss, gradients = enumerated_loss(problem, np.random.default_rng(0))
        found = through_kernels(problem.chain, *padded(problem.emissions, gold, problem.lengths, 2))
        assert not found[1][len(gold) :].any()
        found[1] = found[1][: len(gold)]
        rounding = 1e-6 * (100 + np.abs(problem.emissions).max(initial=0))
        torch.testing.assert_close([part.double() for part in found], [loss, *gradients], atol=rounding, rtol=1e-5)

    @settings(max_examples=10)
    @given(problems(emission_scales=(1, 5)))
    def test_the_marginal_loss_equals_that_over_all_paths_through_the_candidates(self, problem):
        assert_marginal_loss_is_right(problem, triton_loss, DEVICE)

    @pytest.mark.parametrize(("labels", "scheme"), SIZES)
    def test_loss_and_decoding_equal_numpys(self, labels, scheme):
        lengths = np.array([3, 0, 1, 70 if labels < 10 else 4, 2])
        crf, emissions, gold = sample(labels, scheme, lengths)
        if labels < 100 or not INTERPRETED:
            batch = padded(emissions, gold, lengths, 3)
            found = through_kernels(crf.chain(), *batch)
            torch.testing.assert_close(found, through_crf(crf, *batch), atol=1e-4, rtol=1e-5)
        path, posterior = triton_kernels.decode(emissions, lengths, crf.chain(), DEVICE)
        expected_path, expected = decode(emissions, lengths, crf.chain())
        assert path.tolist() == expected_path.tolist()
        np.testing.assert_allclose(posterior.marginals, expected.marginals, atol=1e-5)

    @pytest.mark.parametrize("scheme", ["bio", "bioes"])
    def test_no_emission_buys_a_forbidden_path(self, scheme):
        tags, limit = TAGS[scheme], np.finfo(np.float32).max
        emissions = np.random.default_rng(0).choice(np.float32([-limit, -1e9, 0, 1e9, limit]), (60, len(tags)))
        path, _ = triton_kernels.decode(emissions, np.full(10, 6), allowed_transitions(tags, scheme), DEVICE)
        assert all(is_well_formed([tags[t] for t in row], scheme) for row in path.reshape(10, 6))

    @pytest.mark.parametrize("overflow", [np.nan, np.inf])
    def test_overflow_shows_in_the_loss(self, overflow):
        crf, emissions, gold = sample(2, "bio", [4])
        emissions[2, 1] = overflow
        assert not through_kernels(crf.chain(), *padded(emissions, gold, [4], 0))[0].isfinite()


@pytest.mark.skipif(TestKernels.__test__, reason="the kernels run in this process")
def test_kernels_in_the_interpreter():
    """It has to be chosen before anything imports Triton, hence a process of its own."""
    command = [sys.executable, "-m", "pytest", "-q", f"{__file__}::TestKernels"]
    result = subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


@pytest.mark.skipif(INTERPRETED, reason="needs the compiler")
@pytest.mark.parametrize(("capability", "tags"), [(75, 9), (90, 130)])
def test_kernels_compile(capability, tags, tmp_path, monkeypatch):
    import triton
    from triton.backends.compiler import GPUTarget

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    sizes = triton_kernels.kernel_sizes(tags)
    warps = sizes.pop("num_warps")
    types = {"offsets": "*i32", "path": "*i64", "words": "i32"}
    for kernel, constants, num_warps in [
        (triton_kernels.forward_backward_kernel, sizes | {"BEST": False}, warps),
        (triton_kernels.forward_backward_kernel, sizes | {"BEST": True}, warps),
        (triton_kernels.trace_back, {"TAGS": tags, "WIDTH": triton.next_power_of_2(tags)}, 1),
        (
            triton_kernels.sum_links,
            {"TAGS": tags, "WORDS": triton_kernels.LINK_WORDS, "TILE": triton_kernels.LINK_TAGS},
            4,
        ),
    ]:
        signature = {name: "constexpr" if name in constants else types.get(name, "*fp32") for name in kernel.arg_names}
        source = triton.compiler.ASTSource(kernel, signature, constants)
        options = {"num_warps": num_warps, **triton_kernels._OPTIONS}
        compiled = triton.compile(source, GPUTarget("cuda", capability, 32), options)
        assert compiled.asm["cubin"]
        assert compiled.metadata.shared <= 48 * 1024


@needs_gpu
@pytest.mark.parametrize(("labels", "scheme"), SIZES)
def test_a_graph_replays_the_loss_on_other_batches(labels, scheme):
    def batch(lengths):
        return padded(*sample(labels, scheme, lengths)[1:], lengths, 400 - sum(lengths))

    crf, on_gpu = sample(labels, scheme, [1])[0], sample(labels, scheme, [1])[0].to(DEVICE)
    inputs = [part.to(DEVICE) for part in batch([5, 9, 1])]
    through_crf(on_gpu, *inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = through_crf(on_gpu, *inputs)
    for lengths in ([300, 60, 40], [7, 0, 0], [0, 0, 0]):
        for static, part in zip(inputs, batch(lengths), strict=True):
            static.detach().copy_(part)
        graph.replay()
        expected = through_crf(crf, *batch(lengths))
        torch.testing.assert_close(outputs, expected, atol=1e-3, rtol=1e-4, check_device=False)


@needs_gpu
def test_the_gpus_decoder_answers_as_numpys():
    lengths = np.random.default_rng(0).integers(0, 40, 500)
    crf, emissions, _ = sample(18, "bio", lengths)
    fast_paths = FastPaths(DEVICE)
    path, posterior = decode_on(Hardware(DEVICE, "fp32", fast_paths), emissions, lengths, crf.chain())
    assert "triton_viterbi" in fast_paths
    expected_path, expected = decode(emissions, lengths, crf.chain())
    assert posterior.log_likelihood(path) == pytest.approx(expected.log_likelihood(expected_path), rel=1e-6)
    np.testing.assert_allclose(posterior.marginals, expected.marginals, atol=1e-4)
