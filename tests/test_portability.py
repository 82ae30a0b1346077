"""Every operation lowers for accelerators, and works whatever JAX's settings are."""

import inspect
import re

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, PartitionSpec

import ascendjax as aj
from tests.operations import CONVOLUTIONS, OPERATIONS
from tests.support import assert_same_bits, in_a_fresh_process

ON_THE_HOST = {
    *("bounding_tiling", "get_soc", "get_tiling", "list_socs", "read_tilings", "search_tiling"),
    *("stack_tilings", "tile_schedule", "trans_data_tmp_size", "validate_batch", "write_tiling"),
    *("validate_table", "write_goldens", "calibrate", "search_tilings", "explain_case"),
    *("nn.list_convolutions", "nn.price", "nn.drift", "diff_results", "price_profile"),
    *("nn.swap_convolutions", "nn.restore_convolutions"),
}
"""Python that plans, or that drives the operations below."""


def exported(name, platform):
    function, *arguments = OPERATIONS[name]
    leaves, tree = jax.tree.flatten(arguments)
    flat = lambda *leaves: jax.tree.leaves(function(*jax.tree.unflatten(tree, leaves)))
    return jax.export.export(jax.jit(flat), platforms=[platform])(*leaves).mlir_module()


def wide_types(module):
    # Attributes such as a pad's widths are always 64-bit.
    values = re.sub(r"= dense<[^>]*> : tensor<[^>]*>(?! loc)", "", module)
    return re.findall(r"tensor<[\dx]*(?:f64|u?i64)>", values)


def results(name):
    function, *arguments = OPERATIONS[name]
    return [np.asarray(leaf) for leaf in jax.tree.leaves(jax.jit(function)(*arguments))]


def test_every_public_function_is_covered():
    modules = {"": aj, "reg.": aj.reg, "nn.": aj.nn}
    functions = {
        prefix + name
        for prefix, module in modules.items()
        for name in module.__all__
        if inspect.isfunction(getattr(module, name))
    }
    assert functions - {name.split()[0] for name in OPERATIONS} == ON_THE_HOST


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.slow
def test_lowering_needs_no_callback_and_no_64_bit_type(name, platform):
    module = exported(name, platform)
    assert "custom_call" not in module
    assert not wide_types(module)


@pytest.mark.parametrize("dtype", ["int64", "float64"])
def test_a_64_bit_type_would_be_seen(dtype):
    with jax.enable_x64():
        assert wide_types(
            jax.jit(lambda x: x.astype(dtype).sum() > 3).lower(np.int8([1])).as_text()
        )


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize("name", CONVOLUTIONS)
@pytest.mark.slow
def test_products_give_float32_and_lose_no_digit_of_their_operands(name, platform):
    module = exported(name, platform)
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", module)
    # By default, a GPU keeps float16's digits and a TPU bfloat16's. A reference needs float32's.
    fits_the_default = (platform == "cuda" or "bfloat16" in name) and not name.startswith("verify")
    assert products
    for product in products:
        assert re.search(r"-> tensor<\S*xf32>", product)
        is_at_full_rate = "HIGHEST" not in product or "f16>" in product
        assert "HIGHEST" in product or fits_the_default
        assert is_at_full_rate or not fits_the_default


@pytest.mark.parametrize("name", [name for name in OPERATIONS if "bfloat16" not in name])
@pytest.mark.slow
def test_x64_and_strict_promotion_change_nothing(name):
    expected = results(name)
    with jax.enable_x64(), jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        actual = results(name)
    for a, b in zip(actual, expected, strict=True):
        assert_same_bits(a, b)


@pytest.mark.skipif(jax.default_backend() == "cpu", reason="needs a GPU or TPU")
def test_an_accelerator_gives_the_bits_of_the_cpu():
    # Modelled times are float32 quotients, which backends round differently.
    for name in [name for name in OPERATIONS if name != "estimate"]:
        with jax.default_device(jax.devices("cpu")[0]):
            expected = results(name)
        for a, b in zip(results(name), expected, strict=True):
            assert a.tobytes() == b.tobytes(), name


@pytest.mark.slow
def test_a_search_under_x64_and_strict_promotion():
    problem = aj.Conv3DProblem((1, 20, 2, 9, 9), (40, 20, 2, 3, 3))
    with jax.enable_x64(), jax.numpy_dtype_promotion("strict"):
        found = aj.search_tiling(problem)
    assert found.best == aj.search_tiling(problem).best


@pytest.mark.slow
def test_importing_changes_no_setting():
    in_a_fresh_process(
        "import jax, os; before = dict(jax.config.values), dict(os.environ);"
        "from ascendjax import *; import ascendjax.cli;"
        "assert before == (dict(jax.config.values), dict(os.environ))"
    )


def check_shard_map():
    mesh, split, whole = Mesh(jax.devices(), "x"), PartitionSpec("x"), PartitionSpec()
    assert mesh.size == 2

    def both_ways(function, shared, stack):
        batched = jax.vmap(function, (None, 0))
        sharded = jax.shard_map(batched, mesh=mesh, in_specs=(whole, split), out_specs=split)
        return (jax.jit(each)(shared, stack) for each in (sharded, batched))

    for name, (function, *arguments) in OPERATIONS.items():
        # JAX cannot yet track what varies through a branch that `vmap` has turned into a select.
        if "bfloat16" in name or name.startswith("gradient") or name == "simulate_conv3d batch":
            continue
        # Only one argument is split, so a loop has to mix shared values with varying ones.
        for index in range(len(arguments) if name == "conv3d float16" else 1):
            one = lambda shared, own, f=function, i=index: f(*shared[:i], own, *shared[i + 1 :])
            stack = jax.tree.map(lambda leaf: np.stack([leaf, leaf]), arguments[index])
            jax.tree.map(np.testing.assert_array_equal, *both_ways(one, arguments, stack))

    _, layer, x = OPERATIONS["gradient of nn.Conv3d"]
    batched = jax.vmap(lambda layer, x: layer(x), (None, 0))
    sharded = jax.shard_map(batched, mesh=mesh, in_specs=(whole, split), out_specs=split)
    gradient = lambda f: jax.jit(jax.grad(lambda *a: f(*a).sum(), (0, 1)))(
        layer, np.stack([x, 2 * x])
    )
    jax.tree.map(np.testing.assert_array_equal, gradient(sharded), gradient(batched))


@pytest.mark.slow
def test_shard_map_on_two_devices():
    code = "from tests.test_portability import check_shard_map; check_shard_map()"
    in_a_fresh_process(code, JAX_NUM_CPU_DEVICES="2", JAX_PLATFORMS="cpu")
