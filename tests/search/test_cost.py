import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ascendjax as aj
from tests.support import published_tiling, refused, workloads

PUBLISHED = published_tiling()


def cost(soc="A2", batch=16, **fields):
    return aj.estimate(dataclasses.replace(PUBLISHED, **fields), soc=soc, batch=batch)


def chip_with(**constants):
    chip = aj.get_soc("A2")
    return dataclasses.replace(chip, pipes=dataclasses.replace(chip.pipes, **constants))


def test_the_published_tiling_by_hand():
    result = cost()
    steps = 2 * 7 * 32 * 54
    overhead = aj.get_soc("A2").pipes.cube_step_overhead
    assert (result.core_blocks, result.rounds, result.bottleneck) == (48, 2, "cube")
    assert result.cube_cycles == pytest.approx(steps * (32 * 2 * 4 + overhead))
    assert result.traffic.cube_steps == 16 * 20 * 32 * 54
    assert result.traffic.l1_to_l0a == 16 * 20 * 16384 * 1728 * 2 > 2**32
    assert result.traffic.gm_to_l1_input == pytest.approx(16 * 20 * 32 * 12 * 6 * 130 * 32)
    assert result.microseconds == result.cycles / 1850
    macs = 16 * 20 * 16384 * 64 * 1728
    assert result.cube_utilisation == pytest.approx(macs / (4096 * 24 * result.cycles))
    assert "batch 16, float16, no bias (dtype and bias assumed)" in result.explain()


def test_with_no_double_buffer_the_pipes_take_turns_and_each_one_helps():
    chip = chip_with(cold_stall=0)
    serial = cost(chip, pBufferFlag=0, kBL1=576)
    refills = serial.rounds * 7 * 32 * 2 * 3
    first_loads = refills * 32768 / 128
    startup = chip.pipes.startup
    assert serial.cycles == pytest.approx(sum(serial.pipe_cycles.values()) + first_loads + startup)
    assert all(
        cost(chip, pBufferFlag=1 << bit, kBL1=576).cycles < serial.cycles for bit in range(5)
    )
    overlapped = cost(chip, pBufferFlag=31)
    assert 1 <= overlapped.cycles / max(overlapped.pipe_cycles.values()) < 1.01


def test_double_buffers_do_not_hide_all_reads_from_beyond_l2():
    hidden = cost(chip_with(cold_stall=0), pBufferFlag=31)
    stalled = cost(pBufferFlag=31)
    assert stalled.pipe_cycles == hidden.pipe_cycles
    assert hidden.cycles < stalled.cycles < hidden.cycles + hidden.mte2_cycles


@pytest.mark.parametrize(
    ("fields", "rate"),
    [
        ({}, 256),
        ({"strideW": 2}, 128),
        ({"strideW": 3}, 32),
        ({"strideW": 16}, 32),
        ({"orgWo": 15, "orgHo": 2048}, 128),
    ],
)
def test_the_img2col_rate(fields, rate):
    result = cost(kBL1=0, nBL1=0, **fields)
    steps = result.rounds * 7 * 32 * 54
    issue = aj.get_soc("A2").pipes.l0_load_overhead
    assert result.mte1_cycles == pytest.approx(steps * (512 * 32 * 2 / rate + issue))


def test_cores_share_the_memory_and_copies_have_an_overhead():
    alone, crowded, twice = (cost(batch=batch) for batch in (1, 8, 16))
    assert alone.cube_cycles == crowded.cube_cycles == twice.cube_cycles / 2
    assert alone.mte2_cycles < crowded.mte2_cycles
    assert cost(kAL1=288).traffic == cost().traffic
    # Where the bus is the limit, it hides each copy's latency.
    slow_bus = chip_with(gm_shared_rate=60)
    assert cost(slow_bus, kAL1=288).mte2_cycles == cost(slow_bus).mte2_cycles
    assert cost(kAL1=288, batch=1).mte2_cycles > alone.mte2_cycles


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.slow
def test_arrays_agree_with_ints_at_the_largest_layers(x64):
    tilings = [aj.get_tiling(problem) for problem in workloads()]
    with jax.enable_x64(x64), jax.numpy_dtype_promotion("strict"):
        batch = jax.jit(jax.vmap(lambda t: aj.estimate(t, batch=64, bias=True)))(
            aj.stack_tilings(tilings)
        )
    singles = [aj.estimate(tiling, batch=64, bias=True) for tiling in tilings]
    columns = np.transpose([jax.tree.leaves(single) for single in singles])
    np.testing.assert_allclose(jax.tree.leaves(batch), columns, rtol=1e-5)
    assert batch.bottleneck.tolist() == [single.bottleneck for single in singles]


def test_a_tiling_that_does_not_fit_has_a_price_and_a_senseless_one_has_none():
    batch = jax.vmap(aj.estimate)(dataclasses.replace(PUBLISHED, kL0=jnp.array([32, 576, 0])))
    assert 0 < batch.cycles[1] < batch.cycles[0] < batch.cycles[2] == np.inf
    with refused("cannot price kL0=0"):
        cost(kL0=0)
    with refused("orgCi=64 disagrees"):
        aj.estimate(PUBLISHED, workloads()[0])
