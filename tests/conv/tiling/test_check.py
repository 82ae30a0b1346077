import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ascendjax as aj
from tests.conv.cases import random_case
from tests.reference import conv as ref
from tests.support import published_tiling, refused

PUBLISHED = published_tiling()
PROBLEM = aj.Conv3DProblem((16, 64, 22, 130, 130), (64, 64, 3, 3, 3), dtype="bf16", bias=True)
BYPASS = {"kBL1": 0, "nBL1": 0}
CHANGES = [
    ({}, set()),
    (BYPASS, set()),
    ({"mL0": 48, "mAL1": 80, "singleCoreM": 75}, set()),
    ({"kAL1": 1152, "kBL1": 288, "bl1FullLoad": 0, "pBufferFlag": 0}, set()),
    ({"bl1FullLoad": 1}, set()),
    ({"mL0": 8}, {"R1"}),
    ({"kL0": 8}, {"R1"}),
    ({"kL0": 0}, {"R1", "R3"}),
    ({"nBL1": 0}, {"R1", "R5"}),
    ({"kBL1": 0}, {"R2"}),
    ({"kAL1": 432, "kL0": 16}, {"R2"}),
    ({"kAL1": 160}, {"R2"}),
    ({"kBL1": 2304, "pBufferFlag": 0}, {"R2"}),
    ({"kAL1": 144}, {"R3"}),
    ({"kBL1": 144}, {"R3"}),
    ({"mAL1": 256}, {"R4"}),
    ({"mL0": 48}, {"R4"}),
    ({"nBL1": 48, "nL0": 32}, {"R5"}),
    ({"al1FullLoad": 1}, {"R6"}),
    (BYPASS | {"bl1FullLoad": 1}, {"R6"}),
    ({"singleCoreCo": 24}, {"R7"}),
    ({"orgDo": 21}, {"R7"}),
    ({"groups": 0}, {"R7"}),
    ({"iterateMNOrder": 2}, {"R7"}),
    ({"singleCoreDo": 0}, {"R7"}),
    ({"strideD": 0}, {"R7"}),
    ({"padUp": -1, "padDown": 1}, {"R7"}),
    ({"singleCoreDo": 21}, {"host"}),
    ({"singleCoreCo": 80}, {"host"}),
    ({"singleCoreM": 16385}, {"host"}),
    ({"strideW": 64, "orgWo": 2, "singleCoreM": 2}, {"host"}),
    ({"padLeft": 256, "orgWo": 384}, {"host"}),
    ({"pBufferFlag": 27}, {"L1"}),
    ({"kL0": 64}, {"L0A"}),
    ({"kL0": 288, "mL0": 16}, {"L0B"}),
    ({"pBufferFlag": 15}, {"L0C"}),
    (BYPASS | {"nL0": 272, "mL0": 16}, {"BT"}),
    (
        BYPASS | {"mL0": 2**16, "mAL1": 2**16, "nL0": 2**16, "pBufferFlag": 0},
        {"L1", "L0A", "L0B", "L0C", "BT"},
    ),
]


def changed(fields):
    return dataclasses.replace(PUBLISHED, **fields)


def test_the_published_tiling_has_the_worked_occupancy():
    check = aj.check_tiling(PUBLISHED, PROBLEM)
    assert check.ok
    parts = {"AL1": 266240, "BL1": 221184, "bias": 256}
    assert (
        check.buffers == {"L1": 487680, "L0A": 65536, "L0B": 8192, "L0C": 131072, "BT": 256} | parts
    )
    assert "legal on Ascend910B1, bfloat16, float32 bias." in check.explain()


@pytest.mark.parametrize(("fields", "broken"), CHANGES)
def test_each_rule(fields, broken):
    check = aj.check_tiling(changed(fields), dtype="bf16", bias=True)
    assert {rule for rule, _ in check.violations} == broken
    assert bool(check.ok) == (not broken)


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.slow
def test_a_batch_gets_the_same_verdicts(x64):
    with jax.enable_x64(x64), jax.numpy_dtype_promotion("strict"):
        batch = aj.stack_tilings(changed(fields) for fields, _ in CHANGES)
        checks = jax.jit(jax.vmap(lambda t: aj.check_tiling(t, dtype="bf16", bias=True)))(batch)
    assert checks.ok.tolist() == [not broken for _, broken in CHANGES]
    assert "L0A needs 131072 B of 65536; halve kL0 or mL0" in checks[-5].explain()
    assert checks.explain().startswith(f"5 of {len(CHANGES)} tilings are legal")


@pytest.mark.slow
def test_some_fields_may_be_arrays_and_byte_counts_do_not_wrap():
    # 2**16 * 2**15 * 2 bytes is 0 in 32 bits.
    sizes = jnp.array([32, 2**15, 2**31 - 16])
    tiling = changed(BYPASS | {"mL0": 2**16, "mAL1": 2**16, "kL0": sizes, "pBufferFlag": 0})
    assert jax.vmap(aj.check_tiling)(tiling).buffers["L0A"].tolist() == [2**22, 2**30, 2**30]
    assert aj.check_tiling(changed({"kL0": sizes})).ok.tolist() == [True, False, False]


def test_occupancy_matches_the_reference():
    for problem, tiling in map(random_case, range(200)):
        check = aj.check_tiling(tiling, problem)
        bias_bytes = problem.bias * problem.bias_dtype.itemsize
        assert check.buffers.items() >= ref.buffer_bytes(tiling, bias_bytes).items()
        assert bool(check) == ref.fits_a2(tiling, bias_bytes)


def test_assumptions_and_contradictions_are_stated():
    assert "float16, no bias (dtype and bias assumed)" in aj.check_tiling(PUBLISHED).explain()
    other = dataclasses.replace(PROBLEM, padding=(1, 0, 0))
    assert "padHead=0 disagrees with the problem's 1" in aj.check_tiling(PUBLISHED, other).explain()
    assert "to 4294967295" in aj.check_tiling(changed({"pBufferFlag": 2**32})).explain()
    with refused("dtype=float16 contradicts the problem's bfloat16"):
        aj.check_tiling(PUBLISHED, PROBLEM, dtype="half")


def test_the_struct():
    assert len(dataclasses.fields(PUBLISHED)) == 39
    assert jax.tree.leaves(PUBLISHED) == []
    assert {changed({"mL0": np.int64(512)}), PUBLISHED} == {PUBLISHED}
    assert len(jax.tree.leaves(changed({"mL0": np.array([16, 32])}))) == 1
    assert jax.checkpoint(lambda t: jnp.zeros(t.mL0))(PUBLISHED).shape == (512,)
    with refused("mL0=16.0 must be an integer"):
        changed({"mL0": 16.0})
    with refused("orgDi holds a value of 2"):
        aj.stack_tilings([changed({"orgDi": 2**40})])
