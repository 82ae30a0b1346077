"""Judging only what departs from the golden gives the verdicts of judging everything."""

import dataclasses

import numpy as np
import pytest

import ascendjax as aj
from ascendjax.layout.view import TensorView
from ascendjax.verification.judge import against_golden, against_inputs
from ascendjax.verification.rules import Bound, resolve_standard
from ascendjax.verification.shortcuts import find_departures
from tests.conv.cases import reference_of


def case(dtype, seed, scale=1.0):
    problem = aj.Conv3DProblem((1, 40, 2, 6, 6), (8, 40, 1, 3, 3), padding=1, dtype=dtype)
    rng = np.random.default_rng(seed)
    x, weight = (rng.normal(0, scale, s) for s in (problem.input_shape, problem.weight_shape))
    x[0, 0, 0, 0, seed % 6] = (0, np.inf, np.nan)[seed % 3]
    return reference_of(problem, x.astype(problem.dtype), weight.astype(problem.dtype)), rng


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("saturate", [False, True])
def test_the_same_verdicts(dtype, saturate):
    verdicts = set()
    for seed in range(30):
        reference, rng = case(dtype, seed, scale=(1, 60)[seed % 2])
        ((_, golden),) = reference.golden()
        reference = dataclasses.replace(reference, saturate=saturate)
        ((_, actual),) = reference.golden()
        actual = actual.copy()
        bits = actual.view(f"u{actual.itemsize}").reshape(-1)
        bits[rng.choice(bits.size, seed % 4)] ^= rng.choice([1, 1, 2, 4096]).astype(bits.dtype)
        views = TensorView(actual), TensorView(golden)
        departures, whole = (
            find_departures(*views, saturate),
            against_inputs(views[0], reference, Bound()),
        )
        quick = departures.pass_by_bound(reference, Bound())
        assert (quick is not None) == whole.passed
        if quick:
            assert quick.figures.keys() == whole.figures.keys()
            assert quick.figures["finite_compared"] == whole.figures["finite_compared"]
        mixed = resolve_standard("mixed", actual.dtype, {})
        assert departures.passes(mixed) == against_golden(*views, mixed, saturate=saturate).passed
        verdicts |= {(whole.passed, departures.count > 0)}
    assert verdicts >= {(True, False), (False, True)}


def test_an_empty_pass_and_a_wholly_different_result_are_left_to_the_full_check():
    reference, _ = case("float16", 0, scale=0)
    zeros = TensorView(np.zeros(reference.shape, "float16"))
    assert find_departures(zeros, zeros, False).pass_by_bound(reference, Bound()) is None
    assert find_departures(TensorView(zeros.stored + 1), zeros, False) is None
