"""The reference's engine for accelerators, run on the devices at hand, against the host's."""

import dataclasses

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ascendjax as aj
from ascendjax.cube.reference import bulk, on_devices
from ascendjax.cube.reference.on_devices import Launcher
from tests.conv.cases import reference_of, tiled_problems

FORMS = {
    "output": ("input", "weight"),
    "input": ("output", "weight"),
    "weight": ("input", "output"),
}
GROUPED = [
    aj.Conv3DProblem((2, 6, 3, 9, 8), (12, 1, 2, 3, 3), (1, 2, 1), 1, groups=6),
    aj.Conv3DProblem((3, 40, 2, 7, 4), (70, 20, 1, 3, 2), (1, 3, 2), 2, (1, 2, 1), groups=2),
]


def devices(dtype="float64"):
    launcher = Launcher(tuple(jax.local_devices()), np.dtype(dtype))
    return on_devices.Devices(launcher, lambda work: launcher([work])[0])


def drawn_reference(problem, wanted, draw):
    shapes = (getattr(problem, f"{name}_shape") for name in FORMS[wanted])
    a, b = (draw(shape).astype(problem.dtype) for shape in shapes)
    return reference_of(problem, a, b, result=wanted)


def whole_numbers(shape):
    return np.random.default_rng(shape).integers(-4, 5, shape)


def joined(reference, pieces):
    pieces = list(pieces)
    result = np.full(reference.shape, np.nan, pieces[0][1].dtype)
    for box, piece in pieces:
        result[box] = piece
    return result


def assert_same_golden(reference, dtype="float64"):
    moved = dataclasses.replace(reference, devices=devices(dtype))
    np.testing.assert_array_equal(
        *(np.float32(joined(each, each.golden())) for each in (moved, reference))
    )
    return moved


@settings(max_examples=30)
@given(tiled_problems, st.sampled_from(list(FORMS)), st.sampled_from(["float64", "float32"]))
def test_every_form_equals_the_hosts(case, wanted, dtype):
    moved = assert_same_golden(drawn_reference(case[0], wanted, whole_numbers), dtype)
    assert isinstance(moved._engine(moved.a, moved.b), on_devices.DeviceSums)


@pytest.mark.parametrize("problem", GROUPED, ids=["depthwise", "two groups"])
@pytest.mark.parametrize("wanted", FORMS)
def test_groups_whole_and_in_small_slabs(problem, wanted, monkeypatch):
    assert_same_golden(drawn_reference(problem, wanted, whole_numbers))
    monkeypatch.setattr(on_devices, "DEVICE_LIMITS", bulk.Limits(a=9000, b=2000, out=700, k=100))
    assert_same_golden(drawn_reference(problem, wanted, whole_numbers))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_long_one_signed_sum_keeps_within_its_stated_error(dtype):
    problem = aj.Conv3DProblem((1, 700, 3, 3, 3), (5, 700, 3, 3, 3), dtype="float32")
    host = drawn_reference(problem, "output", np.random.default_rng(0).random)
    ((_, true),), ((_, sums),) = (
        each.pieces() for each in (host, dataclasses.replace(host, devices=devices(dtype)))
    )
    assert sums.own_error < 2.0**-20
    assert (abs(sums.readings[0] - true.readings[0]) <= 2 * sums.own_error * true.sizes).all()


@pytest.mark.parametrize("wanted", FORMS)
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("value", [np.inf, np.nan, 1e-40, 3e38])
def test_extreme_values_give_the_hosts_golden(wanted, dtype, value):
    problem = aj.Conv3DProblem((1, 2, 1, 5, 5), (2, 2, 1, 3, 3), 2, 1, dtype="float32")
    for side in ("a", "b"):
        reference = drawn_reference(problem, wanted, np.ones)
        getattr(reference, side).stored[...] = 0
        getattr(reference, side).stored[0, 0, 0, 1, 1] = value
        assert_same_golden(reference, dtype)
