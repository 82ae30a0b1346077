"""Judging in pieces gives what judging whole does."""

import tracemalloc

import numpy as np
import pytest

import ascendjax as aj
from ascendjax.cube.reference import bulk
from ascendjax.layout.stored import StoredTensor
from ascendjax.layout.view import TensorView
from ascendjax.verification import driver, judge
from ascendjax.verification.diagnosis import error_map
from ascendjax.verification.result import diagnose
from ascendjax.verification.rules import NAMES, Bound, resolve_standard
from tests.conv.cases import blocked, golden, integer_data, random_case, reference_of
from tests.reference import layouts


@pytest.mark.parametrize("is_compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("rule", NAMES)
def test_every_rule(monkeypatch, rule, is_compiled):
    monkeypatch.setattr(judge, "PIECE", 500)
    monkeypatch.setattr(driver, "_WORTH_COMPILING", 0 if is_compiled else 2**24)
    rng, shape = np.random.default_rng(0), (2, 20, 3, 4, 5)
    right = (rng.standard_normal(shape) * 4.0 ** np.arange(3)[:, None, None]).astype("float16")
    actual = np.where(rng.random(shape) < 0.05, 2 * right, right)
    stored = [
        layouts.store(t, "NDC1HWC0", fill=1) for t in (actual, right, right * np.float16(1.002))
    ]
    control = stored[2] if rule == "cross_check" else None
    whole = diagnose(
        aj.verify(*stored[:2], rule, control=control, data_format="NDC1HWC0", shape=shape)
    )

    storage = StoredTensor(aj.DataFormat.NDC1HWC0, (), shape, right.dtype)
    a, g, c = (TensorView(tensor, storage) for tensor in stored)
    standard = resolve_standard(rule, right.dtype, {})
    in_pieces = judge.against_golden(a, g, standard, None if control is None else c)
    assert (in_pieces.passed, whole.passed) == (False, False)
    assert in_pieces.figures == pytest.approx(whole.figures, rel=1e-4)
    assert in_pieces.lines()[2:] == whole.lines()[2:]


@pytest.mark.parametrize("seed", range(8))
def test_a_convolution(monkeypatch, seed):
    problem, tiling = random_case(seed)
    x, weight, bias = integer_data(problem)
    actual = golden(problem, x, weight, bias)
    actual[-1, -1, 0, -1] = 7
    whole = aj.verify_conv3d(actual, *blocked(x, weight), tiling, bias)

    monkeypatch.setattr(bulk, "HOST_LIMITS", bulk.Limits(a=20_000, b=900, out=40, k=100))
    monkeypatch.setattr(error_map, "_SAMPLE_SIZE", 200)
    storage = StoredTensor(aj.DataFormat.NDC1HWC0, (), problem.output_shape, problem.dtype)
    reference = reference_of(problem, x, weight, bias)
    found = judge.against_inputs(TensorView(actual, storage), reference, Bound())
    assert "\n".join(found.with_tiling(tiling, 24).lines()) == whole.explain()


def test_memory_does_not_grow_with_the_result():
    def peak(size):
        right = np.arange(size, dtype="int32")
        views = TensorView(right + 1), TensorView(right)
        tracemalloc.start()
        assert judge.against_golden(*views, resolve_standard("exact", right.dtype, {})).lines()
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    # What is wrong takes a bit an element.
    assert peak(2**25) - peak(2**22) < 2**25 / 4
