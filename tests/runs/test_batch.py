import functools
import os
import subprocess
import sys

import numpy as np
import pytest

import ascendjax as aj
from tests.conv.cases import blocked, exact, golden, integer_data
from tests.reference import layouts, vector
from tests.support import ROOT, random_bits, refused


def check_compare_from_files(folder):
    a, b = random_bits((2, 1003, 128), "float16")
    actual = vector.compare(a, b, "GE", False)
    actual[[5, 1002], [3, 15]] ^= 1
    for name, array in zip("aby", (a, b, actual), strict=True):
        np.save(f"{folder}/{name}", array)
    a, b, actual = (np.load(f"{folder}/{name}.npy", mmap_mode="r") for name in "aby")
    for chunk in (None, 100):
        result = aj.validate_batch("compare", (a, b), actual, mode="GE", chunk=chunk)
        assert result.elements.tolist() == [[5, 3], [1002, 15]]
        assert result.explain().startswith(
            "1001 of 1003 cases pass exact. Failing: 5, 1002.\nCase 5"
        )


def test_compare_from_mapped_files(tmp_path):
    check_compare_from_files(tmp_path)


@pytest.mark.slow
def test_eight_devices_and_a_count_that_eight_does_not_divide(tmp_path):
    code = (
        "import sys, jax; assert jax.local_device_count() == 8;"
        "from tests.runs.test_batch import *; check_compare_from_files(sys.argv[1]); test_conv3d()"
    )
    env = os.environ | {"JAX_NUM_CPU_DEVICES": "8", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", code, tmp_path], env=env, cwd=ROOT, check=True)


def test_a_batch_of_comparisons_is_tested_for_eq():
    a, b = np.random.default_rng(0).integers(0, 3, (2, 5, 64), np.int32)
    masks = np.packbits(a == b, axis=1, bitorder="little")
    assert (
        "that of EQ" in aj.validate_batch("compare", (a, b), masks, mode="LT", soc="350").explain()
    )


def test_conv3d():
    problem = aj.Conv3DProblem((1, 5, 2, 4, 4), (7, 5, 2, 2, 2), bias=True)
    _, weight, bias = integer_data(problem)
    xs = [integer_data(problem, seed)[0] for seed in range(11)]
    actual = np.stack([golden(problem, x, weight, bias) for x in xs])
    actual.view("uint16")[9, 0, 0, 0, 1, 2, 6] += 2
    stack, taps = np.stack([blocked(x, weight)[0] for x in xs]), blocked(xs[0], weight)[1]
    op = functools.partial(aj.conv3d, weight=taps, tiling=aj.get_tiling(problem), bias=bias)
    assert aj.validate_batch(op, stack, actual).elements.tolist() == [[9, 0, 6, 0, 1, 2]]
    assert aj.validate_batch(op, stack, actual, standard="mixed", options={"cap": 9}).passed


def test_trans_data_sets_the_tail_apart_and_pack_keeps_64_bits():
    items = random_bits((3, 1, 5, 2, 3, 3), "float16")
    source = np.stack([layouts.store(item, "NDC1HWC0") for item in items])
    actual = np.stack([layouts.pad_hw(item, fill=9) for item in items])
    assert aj.validate_batch(
        "trans_data",
        source,
        actual,
        src_format="NDC1HWC0",
        dst_format="NCDHW",
        shape=items.shape[1:],
    )
    registers = random_bits((5, 32), "int64")
    assert aj.validate_batch(
        "pack", registers, np.stack([vector.pack(r, "LOWEST") for r in registers]), chunk=2
    )
    assert aj.validate_batch(
        None, registers, registers ^ (np.arange(5)[:, None] // 4 << 40)
    ).failing.tolist() == [4]


@pytest.mark.parametrize(
    ("op", "count", "message"), [("add", 2, "unknown"), (None, 1, "first axis")]
)
def test_refusals(op, count, message):
    with refused(message):
        aj.validate_batch(op, np.zeros((2, 4), "int8"), np.zeros((count, 4), "int8"))


def test_keywords_reach_the_rule_when_the_goldens_are_given():
    goldens = np.ones((3, 8), "float16")
    actual = np.nextafter(goldens, np.float16(2))
    assert aj.validate_batch(None, goldens, actual).passed
    assert not aj.validate_batch(None, goldens, actual, rtol=0, atol=0).passed
    with refused("no threshold 'rtoll'"):
        aj.validate_batch(None, goldens, actual, rtoll=0)


@pytest.mark.parametrize("op", [aj.cast, "cast"])
def test_a_cast_is_judged_bit_for_bit(op):
    x = np.random.default_rng(0).random((4, 64), np.float32)
    floor, ceil = (aj.cast(x, "float16", mode) for mode in ("FLOOR", "CEIL"))
    assert aj.validate_batch(op, x, floor, dtype="float16", round_mode="FLOOR").passed
    assert len(aj.validate_batch(op, x, ceil, dtype="float16", round_mode="FLOOR").failing) == 4


def test_convolutions_in_ncdhw_take_the_bound_or_a_named_rule():
    problem = aj.Conv3DProblem((1, 5, 2, 4, 4), (7, 5, 2, 2, 2), padding=1)
    x, weight, _ = integer_data(problem)
    actual = np.stack([exact(problem, x, weight, None).astype("float16")] * 2)
    actual[1, 0, 3, 1, 2, 2] += 50
    xs = np.stack([x, x])
    by_function = aj.validate_batch(aj.conv3d_ncdhw, xs, actual, weight=weight, padding=1)
    assert by_function.summary().startswith("1 of 2 cases pass bound")
    keywords = {"weight": weight, "tiling": aj.get_tiling(problem), "data_format": "NCDHW"}
    by_name = aj.validate_batch("conv3d", xs, actual, standard="mixed", **keywords)
    assert by_name.elements.tolist() == [[1, 0, 3, 1, 2, 2]]


def test_each_of_several_outputs_is_judged():
    src = np.arange(3 * 64, dtype="float32").reshape(3, 64)
    values, counts = np.pad(src[:, ::2], [(0, 0), (0, 32)]), np.int32([32, 32, 31])
    values[0, 5] = -1
    result = aj.validate_batch("gather_mask", src, (values, counts), pattern=1)
    assert result.elements.tolist() == [[0, 0, 5], [2, 1, 0]]
    with refused("a stack for each"):
        aj.validate_batch("gather_mask", src, values, pattern=1)


def test_a_function_gets_shared_numpy_arrays_as_jax_arrays():
    table = np.float32([1, 2, 4, 8])
    indices = np.int32([[0, 3], [2, 1], [1, 1]])
    actual = table[indices]
    actual[1, 0] = 5
    result = aj.validate_batch(lambda index, table: table[index], indices, actual, table=table)
    assert result.elements.tolist() == [[1, 0]]
    assert "Case 1: FAILED" in result.explain()


def test_a_function_may_take_no_stack_and_give_64_bits():
    constant = np.int64([1, 2**40])
    actual = np.int64([[1, 2**40], [1, 0], [1, 2**40]])
    result = aj.validate_batch(lambda: constant, (), actual)
    assert result.elements.tolist() == [[1, 1]]
