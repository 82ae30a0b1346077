"""Each engine on each kind of processor, and the choice between them."""

import dataclasses
import functools
import re

import jax
import numpy as np
import pytest

import ascendjax as aj
from ascendjax.conv.engines import banded
from ascendjax.conv.engines.choice import Engine, quickest
from ascendjax.conv.engines.tiled.executor import tiled_conv
from ascendjax.conv.engines.tiled.walk import plan_walk
from ascendjax.conv.operands import checked_operands
from ascendjax.core.processors import ACCELERATOR, Processor
from tests.conv.cases import blocked, exact, golden, integer_data, operator_case, random_case
from tests.reference import conv
from tests.support import assert_same_bits, refused, workloads

PROCESSORS = {
    "accelerator": ACCELERATOR,
    "CPU with bfloat16": Processor(working_set=30_000, narrow_types=("bfloat16",)),
}
LAYER = aj.Conv3DProblem((2, 64, 3, 8, 8), (32, 64, 3, 3, 3), padding=1)


def with_k_block(problem, channel_blocks):
    k_block = channel_blocks * 9 * 16
    no_more_in_l1 = {"kL0": 16, "kBL1": 0, "nBL1": 0, "al1FullLoad": 0, "bl1FullLoad": 0}
    return dataclasses.replace(aj.get_tiling(problem), kAL1=k_block, **no_more_in_l1)


def lowered(platform, problem, **keywords):
    x, weight, _ = integer_data(problem)
    convolve = jax.jit(functools.partial(aj.conv3d_ncdhw, padding=1, **keywords))
    return convolve.trace(x, weight).lower(lowering_platforms=(platform,)).as_text()


@pytest.mark.parametrize(
    ("processor", "draw", "dtype"),
    [
        ("accelerator", random_case, "float16"),
        ("accelerator", operator_case, None),
        ("CPU with bfloat16", random_case, "bfloat16"),
    ],
)
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_the_path_of_each_processor_gives_the_simulators_bits(seed, processor, draw, dtype):
    problem, tiling = draw(seed, most_channels=20)
    problem = dataclasses.replace(problem, dtype=dtype or problem.dtype)
    x, weight, bias = integer_data(problem)
    x, weight = blocked(x, weight)
    operands = checked_operands("conv3d", x, weight, bias, tiling, problem.hf32).for_the_cube()
    run = jax.jit(tiled_conv, static_argnums=5)
    result = run(*operands, tiling, problem.precision, PROCESSORS[processor])
    simulated = aj.simulate_conv3d(x, weight, tiling, bias, hf32=problem.hf32).output
    assert_same_bits(result, simulated)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_different_k_blocks_lower_to_different_programs(platform):
    problem = dataclasses.replace(LAYER, dtype="bfloat16")
    for blocks in (1, 4, 12):
        program = lowered(platform, problem, tiling=with_k_block(problem, blocks))
        assert "stablehlo.convolution" not in program
        # The one product takes a whole K block of 16-bit operands, for all 384 positions.
        (product,) = re.findall(r"stablehlo.dot_general.*", program)
        depth = blocks * 9 * 16
        operands = f"(tensor<384x{depth}xbf16>, tensor<32x{depth}xbf16>)"
        assert product.endswith(f"{operands} -> tensor<384x32xf32>")


def test_an_accelerator_gets_few_blocks():
    for problem in workloads():
        tiling = aj.get_tiling(problem)
        walk = plan_walk(tiling, problem.precision, problem.batch, ACCELERATOR)
        assert len(walk.origins()) <= max(problem.flops / 1e9, 1)


@pytest.mark.parametrize(
    ("platform", "keywords", "is_library"),
    [
        ("cpu", {}, False),
        ("cuda", {}, True),
        ("tpu", {}, True),
        ("cuda", {"engine": "tiled"}, False),
        ("cpu", {"engine": "Library"}, True),
        ("cuda", {"engine": "library", "tiling": aj.get_tiling(LAYER)}, True),
    ],
)
def test_which_engine_runs(platform, keywords, is_library):
    assert lowered(platform, LAYER, **keywords).count("stablehlo.convolution") == is_library


@pytest.mark.parametrize(
    ("changes", "is_blocked", "engine"),
    [
        ({}, False, Engine.BANDED),
        ({}, True, Engine.TILED),
        ({"weight_shape": (32, 32, 3, 3, 3), "groups": 2}, False, Engine.TILED),
        ({"input_shape": (2, 64, 1, 8, 8)}, False, Engine.TILED),
        ({"padding": 255, "dilation": 255}, False, Engine.TILED),
    ],
)
def test_the_quickest_engine_on_a_cpu(changes, is_blocked, engine):
    assert quickest(dataclasses.replace(LAYER, **changes), is_blocked, "cpu") is engine


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(
    "shapes",
    [((1, 700, 1, 3, 3), (90, 700, 1, 3, 3)), ((2, 500, 1, 1, 4001), (5, 500, 1, 1, 1))],
    ids=["weights in parts", "a row of prime length"],
)
def test_extreme_layers_without_a_tiling(shapes, dtype):
    problem = aj.Conv3DProblem(*shapes, dtype=dtype, bias=True)
    data = integer_data(problem)
    assert_same_bits(aj.conv3d_ncdhw(*data), exact(problem, *data).astype(dtype))


def test_bfloat16_instructions_are_fed_in_all_three_forms():
    problem = aj.Conv3DProblem((2, 5, 3, 4, 7), (6, 5, 2, 3, 3), (1, 1, 2), 1, dtype="bfloat16")
    x, weight, _ = integer_data(problem)
    dy = np.random.default_rng(0).integers(-2, 3, problem.output_shape).astype(x.dtype)
    dx, dw = conv.gradients(x, weight, dy, problem.stride, problem.padding, problem.dilation)
    settings = {"processor": PROCESSORS["CPU with bfloat16"], "dtype": np.dtype("float32")}
    for form, operands, expected in (
        (banded.output, (x, weight), exact(problem, x, weight, None)),
        (banded.input_gradient, (dy, weight), dx),
        (banded.weight_gradient, (x, dy), dw),
    ):
        function = jax.jit(functools.partial(form, problem=problem, **settings))
        np.testing.assert_array_equal(function(*operands), expected)
        (product,) = re.findall(r"stablehlo.dot_general.*", function.lower(*operands).as_text())
        assert product.count("xbf16>") == 2


@pytest.mark.parametrize("seed", range(3))
def test_the_library_engine_is_exact_on_whole_numbers(seed):
    problem, tiling = operator_case(seed)
    x, weight, bias = integer_data(problem)
    result = aj.conv3d(*blocked(x, weight, np.nan), tiling, bias, engine="library")
    assert_same_bits(result, golden(problem, x, weight, bias))


@pytest.mark.parametrize("engine", [None, "tiled", "library"])
def test_a_stack_under_a_named_rule_admits_its_own_engines_result(engine):
    rng = np.random.default_rng(0)
    x, weight = (
        rng.standard_normal(shape, np.float32) for shape in ((2, 600, 3, 4, 4), (8, 600, 3, 3, 3))
    )
    own = np.array(aj.conv3d_ncdhw(x, weight, padding=1, engine=engine))
    stack = np.stack([own, np.nextafter(own, np.inf)])
    arguments = {"weight": weight, "padding": 1, "engine": engine, "standard": "exact"}
    result = aj.validate_batch("conv3d_ncdhw", np.stack([x, x]), stack, **arguments)
    assert result.failing.tolist() == [1]


def test_an_unknown_engine_is_refused():
    x, weight, _ = integer_data(LAYER)
    with refused('engine=\'cudnn\' is unknown; use "tiled" or "library"'):
        aj.conv3d_ncdhw(x, weight, engine="cudnn")
