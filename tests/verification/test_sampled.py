import numpy as np
import pytest

from ascendjax.verification.shortcuts import sampled_error
from tests.conv.cases import exact, random_case, reference_of


@pytest.mark.parametrize("seed", range(6))
def test_a_rounded_result_passes_and_two_steps_off_fails(seed):
    problem, rng = random_case(seed)[0], np.random.default_rng(seed)
    x, weight = (
        rng.random(s).astype(problem.dtype) for s in (problem.input_shape, problem.weight_shape)
    )
    bias = np.ones(weight.shape[0], problem.bias_dtype)
    right = exact(problem, x, weight, bias).astype(problem.dtype)
    wrong = (right.view("uint16") + 2).view(problem.dtype)
    good, bad = (
        sampled_error(y, reference_of(problem, x, weight, bias), samples=300, seed=0)
        for y in (right, wrong)
    )
    assert good.passed
    assert good.max_share_of_bound <= 1 < bad.max_share_of_bound
    assert bad.failures == bad.samples
