import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ascendjax as aj
from tests.reference import conv as ref
from tests.support import refused, workloads


def core_blocks(problem, t):
    parts = [
        (t.orgDo, t.singleCoreDo),
        (t.orgCo, t.singleCoreCo),
        (t.orgHo * t.orgWo, t.singleCoreM),
    ]
    return problem.batch * math.prod(math.ceil(whole / part) for whole, part in parts)


@pytest.mark.parametrize("soc", ["A2", "Ascend910B3"])
def test_real_layers_get_legal_tilings_that_fill_the_cores(soc):
    cores = aj.get_soc(soc).cube_cores
    for problem in workloads():
        tiling = aj.get_tiling(problem, soc=soc)
        assert aj.check_tiling(tiling, problem, soc=soc).violations == []
        blocks = core_blocks(problem, tiling)
        assert blocks / (cores * math.ceil(blocks / cores)) >= 2 / 3


def sizes(most):
    return st.integers(0, most.bit_length()).flatmap(lambda b: st.integers(1, min(2**b, most)))


@settings(max_examples=400)
@given(st.data())
@pytest.mark.slow
def test_a_tiling_exists_exactly_when_the_smallest_rows_fit(data):
    n, ci, co, d, h, w = (data.draw(sizes(most)) for most in (64, 5000, 5000, 40, 600, 9000))
    kernel, stride, dilation = (data.draw(st.tuples(*[sizes(most)] * 3)) for most in (40, 63, 9))
    padding = [(k - 1) * step // 2 + 1 for k, step in zip(kernel, dilation, strict=True)]
    dtype = data.draw(st.sampled_from(["float16", "bfloat16"]))
    bias = data.draw(st.booleans())
    problem = aj.Conv3DProblem(
        (n, ci, d, h, w), (co, ci, *kernel), stride, padding, dilation, dtype, bias
    )
    bias_bytes = bias * problem.bias_dtype.itemsize
    rows = (16 // problem.output_shape[4] + 1) * stride[1] + (kernel[1] - 1) * dilation[1] + 1
    if min(h, rows) * w * 32 + 16 * bias_bytes > 524032:
        with refused("too wide for L1"):
            aj.get_tiling(problem)
    else:
        tiling = aj.get_tiling(problem)
        assert aj.check_tiling(tiling, problem).violations == []
        assert ref.fits_a2(tiling, bias_bytes)


def test_the_widest_input():
    assert aj.get_tiling(aj.Conv3DProblem((1, 16, 1, 8, 4094), (16, 16, 1, 3, 3))).orgWi == 4094
    with refused("4 rows of orgWi=4095, or 524160 B of 524032"):
        aj.get_tiling(aj.Conv3DProblem((1, 16, 1, 8, 4095), (16, 16, 1, 3, 3)))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"groups": 3}, "groups=3 must divide"),
        ({"weight_shape": (8, 4, 1, 1, 1)}, "8 channels and the weight takes 4.*groups"),
        ({"weight_shape": (8, 8, 5, 1, 1)}, "spans 5 along D, but the padded input only 4"),
        ({"input_shape": (8, 4, 9, 9)}, "must both have 3, 4 or 5 axes"),
        ({"stride": 0}, "each at least 1"),
        ({"padding": (1, 1)}, "head, tail"),
        ({"dtype": "int16"}, "int16 is not supported"),
        ({"stride": 64}, "strideH=64 must be at most 63"),
        ({"dilation": 256}, "dilationW=256 must be at most 255"),
        ({"padding": 256}, "padUp=256 must be at most 255"),
        ({"weight_shape": (8, 8, 1, 512, 1), "padding": 255}, "kernelH=512 must be at most 511"),
        ({"weight_shape": (8, 8, 1, 64, 64), "padding": 32}, "65536 must be at most 65535"),
        ({"input_shape": (1, 8, 2**60, 9, 9)}, "overflow 64 bits"),
        ({"weight_shape": (2**32, 8, 1, 1, 1)}, "orgCo=4294967296 must be from 1"),
    ],
)
def test_reasons_for_no_tiling(keywords, message):
    layer = {"input_shape": (1, 8, 4, 9, 9), "weight_shape": (8, 8, 1, 1, 1)}
    with refused(message):
        aj.get_tiling(aj.Conv3DProblem(**(layer | keywords)))
