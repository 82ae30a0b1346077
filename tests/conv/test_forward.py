"""The forward pass's primitive, under JAX's transformations."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import jaxprs_in_params
from jax.sharding import Mesh, PartitionSpec

import ascendjax as aj
from ascendjax.conv.forward import CONVOLUTION
from tests.support import in_a_fresh_process

SHAPES = ((1, 3, 2, 4, 3), (5, 3, 1, 2, 2), (5,))
"""The shapes of the input, the weight and the bias."""


def operands(cases, in_axes):
    """Return small whole numbers. An operand with an axis in `in_axes` has its cases there."""
    rng = np.random.default_rng(0)
    arrays = []
    for shape, axis in zip(SHAPES, in_axes, strict=True):
        if axis is not None:
            shape = (*shape[:axis], cases, *shape[axis:])
        arrays.append(rng.integers(-3, 4, shape).astype("float32"))
    return arrays


def plain(x, weight, bias):
    out = jax.lax.conv(x, weight, (1, 1, 1), "VALID", precision="highest")
    return out + bias.reshape(1, -1, 1, 1, 1)


def value_and_gradients(function):
    def run(*arrays):
        out, pull_back = jax.vjp(function, *arrays)
        return out, pull_back(out)

    return jax.jit(run)


def plans_in(jaxpr):
    for equation in jaxpr.eqns:
        if equation.primitive is CONVOLUTION:
            yield equation.params["plan"]
        for body in jaxprs_in_params(equation.params):
            yield from plans_in(body)


def test_a_transformed_convolution_is_one_equation_that_holds_its_plan():
    inner = jax.vmap(aj.conv3d_ncdhw, (None, 0, None))
    outer = jax.vmap(inner, (0, None, None))
    loss = jax.grad(lambda *arrays: jnp.sum(outer(*arrays) ** 2))
    (plan,) = plans_in(jax.make_jaxpr(loss)(*operands(3, (0, 0, None))).jaxpr)
    assert plan.problem == aj.Conv3DProblem(*SHAPES[:2], dtype="float32", bias=True)
    assert plan.tiling == aj.get_tiling(plan.problem)
    assert plan.cases == 9


MAPPED = [axes for axes in itertools.product((None, 2), (None, 1), (None, 1)) if any(axes)]


@pytest.mark.parametrize("in_axes", MAPPED, ids=str)
@pytest.mark.slow
def test_any_operands_may_be_mapped_along_any_axis(in_axes):
    arrays = operands(2, in_axes)
    actual = value_and_gradients(jax.vmap(aj.conv3d_ncdhw, in_axes))(*arrays)
    expected = value_and_gradients(jax.vmap(plain, in_axes))(*arrays)
    jax.tree.map(np.testing.assert_array_equal, actual, expected)


@pytest.mark.slow
def test_both_primitives_run_with_jit_disabled():
    arrays = operands(1, (None, None, None))
    expected = value_and_gradients(plain)(*arrays)
    with jax.disable_jit():
        actual = value_and_gradients(aj.conv3d_ncdhw)(*arrays)
    jax.tree.map(np.testing.assert_array_equal, actual, expected)


def check_gradients_under_shard_map():
    mesh = Mesh(jax.devices(), "cases")
    for in_axes in ((0, None, None), (None, 0, None), (None, None, 0)):
        specs = tuple(
            PartitionSpec() if axis is None else PartitionSpec("cases") for axis in in_axes
        )
        sharded = jax.shard_map(
            jax.vmap(aj.conv3d_ncdhw, in_axes),
            mesh=mesh,
            in_specs=specs,
            out_specs=PartitionSpec("cases"),
        )
        arrays = operands(mesh.size, in_axes)
        expected = value_and_gradients(jax.vmap(plain, in_axes))(*arrays)
        jax.tree.map(np.testing.assert_array_equal, value_and_gradients(sharded)(*arrays), expected)

        # With only the bias differentiated, the tangent must still vary as the result does.
        x, weight, bias = arrays
        of_bias = value_and_gradients(functools.partial(sharded, x, weight))(bias)[1][0]
        np.testing.assert_array_equal(of_bias, expected[1][2])


@pytest.mark.slow
def test_any_one_operand_may_be_split_over_devices():
    code = "import tests.conv.test_forward as tests; tests.check_gradients_under_shard_map()"
    in_a_fresh_process(code, JAX_NUM_CPU_DEVICES="2", JAX_PLATFORMS="cpu")
