"""Any one of a convolution's three tensors from the other two, as one operation that JAX knows.

The output is linear in the input and in the weight, and transposing it in either gives that one's
gradient. So this one primitive is closed under every derivative, and each of its three forms can
have a kernel of its own. JAX's automatic transposes of any single kernel are far slower on a CPU.
"""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array

from ascendjax.conv.engines import banded, library
from ascendjax.conv.problem import Conv3DProblem
from ascendjax.core.arith import varying_zeros
from ascendjax.core.bits import narrowed, straight_through
from ascendjax.cube.mode import CubeMode

_TENSORS = ("input", "output", "weight")
_FLOAT32 = np.dtype(np.float32)

PRODUCTS = Primitive("ascendjax_products")


@dataclasses.dataclass(frozen=True)
class Products:
    """Call it with the other two tensors, in NCDHW and in the order input, output, weight."""

    problem: Conv3DProblem
    wanted: str
    dtype: np.dtype = _FLOAT32
    """To which the float32 sums are rounded."""
    kept_as: np.dtype = _FLOAT32
    """To which the caller rounds them later. Their cotangent fits it, so it may be as narrow."""

    @property
    def given(self) -> list[str]:
        return [name for name in _TENSORS if name != self.wanted]

    def __call__(self, left: Array, right: Array) -> Array:
        # Under `shard_map`, both must vary over the same devices.
        left, right = (
            one + varying_zeros((other,), (), one.dtype)
            for one, other in ((left, right), (right, left))
        )
        return PRODUCTS.bind(left, right, form=self)


def as_multiplied(operand: Array, precision: CubeMode) -> Array:
    """The values that the cube multiplies. If any had to be rounded, they come as float32."""
    if operand.dtype == precision.dtype and not precision.is_hf32:
        return operand
    return straight_through(lambda a: precision.round_operand(a).astype(jnp.float32), operand)


def rounded_to(sums: Array, dtype: np.dtype) -> Array:
    """With the derivative of the identity."""
    return straight_through(lambda values: narrowed(values, dtype), sums)


def input_gradient(
    grad_output: Array, weight: Array, problem: Conv3DProblem, mode: CubeMode
) -> Array:
    """Of the type of `grad_output`."""
    # A transposed convolution's output padding can leave room for more than it was given.
    missing = np.subtract(problem.output_shape, grad_output.shape).tolist()
    grad_output = jnp.pad(grad_output, [(0, size) for size in missing])
    products = Products(problem, "input", grad_output.dtype, grad_output.dtype)
    return products(*(as_multiplied(each, mode) for each in (grad_output, weight)))


def weight_gradient(x: Array, grad_output: Array, problem: Conv3DProblem, mode: CubeMode) -> Array:
    """As float32."""
    products = Products(problem, "weight")
    return products(*(as_multiplied(each, mode) for each in (x, grad_output)))


def _compute(left: Array, right: Array, *, form: Products, platform: str) -> Array:
    if left.dtype != right.dtype:
        left, right = left.astype(jnp.float32), right.astype(jnp.float32)
    if platform == "cpu":
        return banded.third_tensor(left, right, form.problem, form.wanted, form.dtype)
    sums = library.third_tensor(left, right, form.problem, form.wanted, platform)
    return narrowed(sums, form.dtype)


def _result_type(
    left: jax.core.ShapedArray, right: jax.core.ShapedArray, *, form: Products
) -> jax.core.ShapedArray:
    shape = getattr(form.problem, f"{form.wanted}_shape")
    return left.update(shape=shape, dtype=form.dtype, weak_type=False)


def _transpose(cotangent: Array, *operands: Array, form: Products) -> list[Array | None]:
    linear = 0 if ad.is_undefined_primal(operands[0]) else 1
    dtype = operands[linear].aval.dtype
    other = Products(form.problem, form.given[linear], dtype, dtype)
    known = {
        form.wanted: ad.instantiate_zeros(cotangent).astype(form.kept_as),
        form.given[1 - linear]: operands[1 - linear],
    }
    result = other(*(known[name] for name in other.given))
    return [result, None] if linear == 0 else [None, result]


def _batch(
    operands: Sequence[Array], axes: Sequence[int | None], *, form: Products
) -> tuple[Array, int]:
    stacks = {i: jnp.moveaxis(operands[i], at, 0) for i, at in enumerate(axes) if at is not None}
    if form.wanted == "weight" or 1 in stacks or not len(stacks[0]):
        return lax.map(lambda own: form(*(own.get(i, operands[i]) for i in (0, 1))), stacks), 0
    # With one weight for all, the cases are only more items.
    (cases, items, *rest), problem = stacks[0].shape, form.problem
    problem = dataclasses.replace(problem, input_shape=(cases * items, *problem.input_shape[1:]))
    result = dataclasses.replace(form, problem=problem)(stacks[0].reshape(-1, *rest), operands[1])
    return result.reshape(cases, items, *result.shape[1:]), 0


PRODUCTS.def_impl(jax.jit(PRODUCTS.bind, static_argnames="form"))
PRODUCTS.def_abstract_eval(_result_type)
ad.defjvp(
    PRODUCTS,
    lambda change, left, right, *, form: form(change, right),
    lambda change, left, right, *, form: form(left, change),
)
ad.primitive_transposes[PRODUCTS] = _transpose
batching.primitive_batchers[PRODUCTS] = _batch
for _platform in (None, "cpu", "cuda", "tpu"):
    _kernel = functools.partial(_compute, platform=_platform or "other")
    mlir.register_lowering(PRODUCTS, mlir.lower_fun(_kernel, multiple_results=False), _platform)
