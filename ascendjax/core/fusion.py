"""Keep XLA's CPU backend from merging loops that are quicker apart, or roundings."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from ascendjax.core.arith import AnyArray, varying_zeros
from ascendjax.core.bits import to_bits
from ascendjax.core.dtypes import bit_width

_PIECES = lax.GatherDimensionNumbers(
    offset_dims=(1,), collapsed_slice_dims=(), start_index_map=(0,)
)


def unfused(function: Callable[..., jax.Array], *arguments: jax.Array | None) -> jax.Array:
    """Return `function(*arguments)`, which a CPU computes in a loop of its own.

    A copy that is merged with a reshape finds each element by division, and is then not
    vectorised: up to ten times slower. XLA merges through a barrier, but never through a branch.
    """
    function = jax.jit(function)
    result = jax.eval_shape(function, *arguments)

    def untaken_branch(*arguments: jax.Array) -> jax.Array:
        return varying_zeros(jax.tree.leaves(arguments), result.shape, result.dtype)

    def in_a_branch(*arguments: jax.Array | None) -> jax.Array:
        # The barrier hides that the condition is constant, so that the branch is kept.
        always = lax.optimization_barrier(jnp.bool(True))
        return lax.cond(always, function, untaken_branch, *arguments)

    # A GPU would wait for the host at every branch.
    return lax.platform_dependent(*arguments, cpu=in_a_branch, default=function)


def rounded_product(left: AnyArray, right: AnyArray) -> AnyArray:
    """Return a product that is rounded before anything is added to it.

    Under `jit`, a multiplication and an addition fuse into one rounding, even across a barrier. A
    choice that depends on the product keeps them apart, if the compiler cannot tell how it goes.
    It can tell that an integer times a constant is no NaN, but not that it is no zero.
    """
    product = left * right
    if isinstance(product, jax.Array):
        return jnp.where(product == 0, product + product, product)
    return product


def gather_pieces(
    source: jax.Array,
    starts: jax.Array,
    length: int,
    then: Callable[[jax.Array], jax.Array] = lambda pieces: pieces,
) -> jax.Array:
    """Read `length` values of a flat array from each start, as the rows of a matrix.

    A negative start gives a row of zeros. `then` converts the values in the same loop.
    """

    def gather(source: jax.Array, starts: jax.Array) -> jax.Array:
        pieces = lax.gather(source, starts, _PIECES, (length,), mode="clip")
        return then(jnp.where(starts >= 0, pieces, 0))

    return unfused(gather, source, starts[:, None])


def all_finite(x: jax.Array) -> jax.Array:
    """Return `jnp.isfinite(x).all()` for an array of three axes or more, at a third of the cost.

    XLA splits a plain reduction into windows, which it does not vectorise, but leaves one of two
    operands whole. So the bits are read twice: unsigned, in which order the negative infinity and
    NaNs come last, and signed, in which the positive ones do.
    """
    unsigned = to_bits(x).reshape(x.shape[0] * x.shape[1], -1)
    signed = unsigned.view(f"int{bit_width(x.dtype)}")
    zeros = (unsigned.dtype.type(0), signed.dtype.type(0))
    larger_of_each = partial(jax.tree.map, jnp.maximum)
    largest_bits = lax.reduce((unsigned, signed), zeros, larger_of_each, dimensions=(1,))
    extremes = jnp.stack([bits.view(x.dtype) for bits in largest_bits])
    return jnp.isfinite(extremes).all()
