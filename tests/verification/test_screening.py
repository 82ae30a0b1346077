"""The quick first look never passes what the full check would not, and settles ordinary cases."""

import jax
import numpy as np
import pytest

import ascendjax as aj
from ascendjax.verification.rules import Bound
from ascendjax.verification.shortcuts import screen_sums
from tests.conv.cases import exact, reference_of
from tests.support import random_bits

PROBLEMS = [
    aj.Conv3DProblem((2, 20, 3, 6, 5), (7, 20, 2, 3, 3), (1, 2, 1), 1, (2, 1, 1), bias=True),
    aj.Conv3DProblem((1, 3, 3, 7, 9), (5, 3, 3, 3, 3), 2, (0, 1, 2), dtype="bfloat16"),
    aj.Conv3DProblem((1, 70, 2, 24, 24), (4, 70, 2, 3, 3), 1, 1, (1, 1, 2), "float32", bias=True),
    aj.Conv3DProblem((1, 6, 3, 5, 5), (12, 1, 3, 3, 3), padding=1, bias=True, groups=6),
]
DATA = {
    "centred": lambda rng, shape: rng.standard_normal(shape),
    "one-signed": lambda rng, shape: rng.random(shape),
    "constant": lambda rng, shape: np.full(shape, rng.random()),
    "zeros": lambda rng, shape: np.zeros(shape),
    "infinite": lambda rng, shape: np.where(rng.random(shape) < 0.01, np.inf, 1),
    "vast": lambda rng, shape: rng.standard_normal(shape) * 200,
}


def case(problem, kind, seed):
    rng = np.random.default_rng(seed)
    shapes = problem.input_shape, problem.weight_shape, problem.weight_shape[:1]
    types = problem.dtype, problem.dtype, problem.bias_dtype
    x, weight, bias = (DATA[kind](rng, s).astype(t) for s, t in zip(shapes, types, strict=True))
    tensors = x, weight, bias if problem.bias else None
    with np.errstate(all="ignore"):
        return exact(problem, *tensors).astype(problem.dtype), *tensors


@pytest.mark.parametrize("problem", PROBLEMS, ids=lambda problem: problem.dtype.name)
@pytest.mark.slow
def test_it_agrees_with_the_full_check(problem):
    screen = jax.jit(
        lambda out, *tensors: screen_sums(out, reference_of(problem, *tensors), Bound())
    )
    for kind in DATA:
        for seed, steps in enumerate([0, 1, 2, 30, 300, 3000]):
            out, x, weight, bias = case(problem, kind, seed)
            out.view(f"u{out.itemsize}")[0, 1, 0, 1, 1] ^= steps
            is_sure = screen(out, x, weight, bias) == 0
            full = aj.verify_conv3d(out, x, weight, problem, bias, data_format="NCDHW")
            assert is_sure or steps or kind not in ("centred", "one-signed")
            if is_sure:
                assert full.passed
                assert (full.warnings, full.figures["finite_compared"]) == ([], out.size)


@pytest.mark.slow
def test_a_screened_batch_reports_what_single_cases_do():
    problem, kinds = PROBLEMS[0], ["centred"] * 60 + [*DATA] * 2
    cases = [case(problem, kind, seed) for seed, kind in enumerate(kinds)]
    actual, *inputs = map(np.stack, zip(*cases, strict=True))
    actual[[5, 59], 1, 2, 0, 1, 3] += 1
    steps = {name: getattr(problem, name) for name in ("stride", "padding", "dilation")}
    result = aj.validate_batch("conv3d_ncdhw", inputs, actual, chunk=16, **steps)
    assert result.elements.tolist() == [[5, 1, 2, 0, 1, 3], [59, 1, 2, 0, 1, 3]]
    singles = [result.case(index) for index in range(len(kinds))]
    assert result.finite_compared == sum(int(one.figures["finite_compared"]) for one in singles)
    assert sum(result.warnings.values()) == sum(len(one.warnings) for one in singles) > 0


@pytest.mark.parametrize("shape", [(1, 16, 1, 4, 4), (1, 5, 2, 3, 3)])
def test_a_stack_reports_what_its_halves_do(shape):
    x = random_bits((70, *shape[:3], 16), "float16")
    x[3], x[4], x[5, ..., 1:] = 0, np.nan, 0
    formats = {"src_format": "NCDHW", "dst_format": "NDC1HWC0", "shape": shape}
    actual = np.array(aj.trans_data(x, **formats))
    actual.view("uint16")[[6, 69], 0, 0, 0, 1, 1, 2] ^= 1
    whole = aj.validate_batch("trans_data", x, actual, **formats)
    halves = [
        aj.validate_batch("trans_data", x[at], actual[at], **formats) for at in np.s_[:35, 35:]
    ]
    assert whole.failing.tolist() == [6, 69]
    assert whole.finite_compared == sum(half.finite_compared for half in halves)
    assert whole.warnings == halves[0].warnings
    assert len(whole.warnings) == 2


@pytest.mark.parametrize("standard", [None, "mixed"])
def test_a_screened_stack_keeps_its_failures_and_its_warnings(standard):
    rng = np.random.default_rng(0)
    x = rng.integers(1, 4, (64, 1, 16, 1, 2, 2)).astype("float32")
    weight = rng.integers(1, 4, (64, 2, 16, 1, 1, 1)).astype("float32")
    # These products cancel, so zeros are right although the operands are not small.
    x[7] = 1
    weight[7, :, :8] = -weight[7, :, 8:]
    actual = np.einsum("cnidhw,coi->cnodhw", x, weight[..., 0, 0, 0])
    actual[9, 0, 1, 0, 1, 1] *= 2
    result = aj.validate_batch("conv3d_ncdhw", (x, weight), actual, standard=standard)
    assert result.failing.tolist() == [9]
    assert result.warnings == {"a result of all zeros would also have passed": 1}
