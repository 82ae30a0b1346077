"""The lowering for GPUs and TPUs, run on whatever device is at hand."""

import functools

import jax
import numpy as np
import pytest
from hypothesis import given, settings

import ascendjax as aj
from ascendjax.conv.bilinear import BilinearPlan, Role, compute_one
from ascendjax.conv.engines import library
from tests.conv.cases import exact, integer_data, tiled_problems
from tests.reference import conv

PLATFORM = {"gpu": "cuda", "tpu": "tpu"}.get(jax.default_backend(), "other")
GROUPED = [
    aj.Conv3DProblem((2, 6, 3, 5, 4), (12, 1, 2, 3, 3), (1, 2, 1), 1, bias=True, groups=6),
    aj.Conv3DProblem((1, 40, 2, 4, 4), (20, 4, 1, 3, 2), 1, 1, (1, 2, 1), groups=10),
    aj.Conv3DProblem((1, 32, 2, 4, 4), (16, 16, 2, 1, 2), 2, dtype="float32", groups=2),
]


def forward(problem, x, weight, bias):
    start = np.zeros(len(weight), "float32") if bias is None else bias.astype("float32")
    sums = jax.jit(library.forward_sums, static_argnames="platform")
    return sums(x, weight, start, problem, problem.precision, PLATFORM)


def check_all_three_tensors(problem):
    x, weight, bias = integer_data(problem)
    np.testing.assert_array_equal(
        forward(problem, x, weight, bias), exact(problem, x, weight, bias)
    )
    gradient = np.random.default_rng(1).integers(-2, 3, problem.output_shape).astype(x.dtype)
    x_gradient, weight_gradient = conv.gradients(
        x, weight, gradient, problem.stride, problem.padding, problem.dilation
    )
    for result, operands, expected in (
        (Role.OUTPUT, (x, weight), exact(problem, x, weight, None)),
        (Role.INPUT, (gradient, weight), x_gradient),
        (Role.WEIGHT, (x, gradient), weight_gradient),
    ):
        plan = BilinearPlan(problem=problem, result=result)
        tensors = dict(zip(plan.operands, operands, strict=True))
        sums = jax.jit(functools.partial(compute_one, PLATFORM, plan))(tensors)
        np.testing.assert_array_equal(sums, expected)


@settings(max_examples=12)
@given(tiled_problems)
@pytest.mark.slow
def test_sums_of_whole_numbers_are_exact(case):
    check_all_three_tensors(case[0])


@pytest.mark.parametrize("problem", GROUPED, ids=["depthwise", "merged in part", "float32"])
def test_groups(problem):
    check_all_three_tensors(problem)
