"""The lowering for GPUs and TPUs, run on whatever device is at hand."""

import functools

import jax
import numpy as np
import pytest
from hypothesis import given, settings

import ascendjax as aj
from ascendjax.conv.engines import library
from tests.conv.cases import exact, integer_data, reference_of, tiled_problems

PLATFORM = {"gpu": "cuda", "tpu": "tpu"}.get(jax.default_backend(), "other")
GROUPED = [
    aj.Conv3DProblem((2, 6, 3, 5, 4), (12, 1, 2, 3, 3), (1, 2, 1), 1, bias=True, groups=6),
    aj.Conv3DProblem((1, 40, 2, 4, 4), (20, 4, 1, 3, 2), 1, 1, (1, 2, 1), groups=10),
    aj.Conv3DProblem((1, 32, 2, 4, 4), (16, 16, 2, 1, 2), 2, dtype="float32", groups=2),
]


def forward(problem, x, weight, bias):
    start = np.zeros(len(weight), "float32") if bias is None else bias.astype("float32")
    return jax.jit(library.forward_sums, static_argnums=(3, 4))(x, weight, start, problem, PLATFORM)


def check_all_three_tensors(problem):
    x, weight, bias = integer_data(problem)
    np.testing.assert_array_equal(
        forward(problem, x, weight, bias), exact(problem, x, weight, bias)
    )
    gradient = np.random.default_rng(1).integers(-2, 3, problem.output_shape).astype(x.dtype)
    for wanted, tensors in {"input": (gradient, weight), "weight": (x, gradient)}.items():
        third = functools.partial(
            library.third_tensor, problem=problem, wanted=wanted, platform=PLATFORM
        )
        sums = np.asarray(jax.jit(third)(*tensors))
        for box, expected in reference_of(problem, *tensors, result=wanted).pieces():
            np.testing.assert_array_equal(sums[box], expected.readings[0])


@settings(max_examples=12)
@given(tiled_problems)
@pytest.mark.slow
def test_sums_of_whole_numbers_are_exact(case):
    check_all_three_tensors(case[0])


@pytest.mark.parametrize("problem", GROUPED, ids=["depthwise", "merged in part", "float32"])
def test_groups(problem):
    check_all_three_tensors(problem)
