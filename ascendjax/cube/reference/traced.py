"""A contraction's sums in JAX, where there is no float64, with an error far below the bound's.

One long float32 sum could err by K roundings, where the bound allows a few times sqrt(K). So K is
taken in runs of about sqrt(K) products, and the runs are added without loss. Operands are widened
to float32 first, because an accelerator's 16-bit products truncate as they add.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ascendjax.core.arith import AnyArray, Truth, arange32, ceil_div, round_up, varying_zeros
from ascendjax.core.batches import any_in_batch
from ascendjax.core.bits import float32_pattern
from ascendjax.core.float32 import (
    INFINITY_BITS,
    MANTISSA_BITS,
    SIGN_BIT,
    SMALLEST_NORMAL_BITS,
    UNIT_ROUNDOFF,
)
from ascendjax.core.fusion import gather_pieces
from ascendjax.cube.contraction import Contraction
from ascendjax.cube.reference.gathering import traced_slab
from ascendjax.cube.reference.sums import Sums, usual_sizes

_State = TypeVar("_State")

_LARGE = 2.0**126
"""A sum of absolute values above this may have overflowed on the way."""
_SHRINK = 2.0**-76
"""With both operands scaled by this, 2**23 of the largest products fit float32."""
_LIFT = 2.0**64
"""This factor makes a subnormal normal, and still leaves any product with it in range."""
_SQUARED_EXPONENT = 24
"""With operands scaled to stay under 2**24, the squares of 2**31 products fit float32."""
_WIDEST_SPREAD = 2.0**54
"""Operands within this factor of their largest then give no square that is subnormal."""
_PADDING_MARK = 2.0
"""Stands for padding among values that are otherwise 0, 1, -1, infinite or NaN."""


def traced_sums(c: Contraction, a: AnyArray, b: AnyArray, start: AnyArray) -> Sums:
    """Give every sum, for operands that the mode has rounded. `start` is the bias, or zeros."""
    start = c.along_columns(jnp.float32(start))
    if c.mode.spans_float32:
        return _over_the_whole_range(c, _Operand(a), _Operand(b), start)
    if not c.skips_padding:
        return with_bias(c, compensated_sums(c, jnp.float32(a), jnp.float32(b)), start)
    # An infinity in `b` must not meet the padding, so it is kept out of the matrix products.
    totals = compensated_sums(c, _Operand(a).normal(), _Operand(b).normal())
    totals = totals._replace(sums=totals.sums + nonfinite_sums(c, a, b))
    return with_bias(c, totals, start)


def over_runs(
    c: Contraction,
    a: jax.Array,
    b: jax.Array,
    run_length: int,
    add_run: Callable[[_State, jax.Array, jax.Array], _State],
    state: _State,
    padding: float = 0.0,
) -> _State:
    """Go through K in runs, calling `state = add_run(state, b_part, a_part)` for each.

    The parts are (group, N, run) and (group, run, M). The last run is filled up with zeros.
    """
    depth = c.size(c.k)
    runs = ceil_div(depth, run_length)
    filling = runs * run_length - depth
    slab = traced_slab(a, c.a, c.whole, padding=padding)
    # Neighbours along the last axis of M are often neighbours in memory, and are copied together.
    piece = c.size(c.m[-1:]) if slab.pitches[c.m[-1]] == 1 else 1
    rows = slab.row_starts(c.groups, c.m, jnp)[:, ::piece]
    steps = jnp.pad(slab.offsets(c.k, jnp), (0, filling))
    matrices = c.b.split(b, c.whole, c.groups + c.n + c.k).reshape(-1, c.size(c.n), depth)
    matrices = jnp.pad(matrices, [(0, 0), (0, 0), (0, filling)])

    def one_run(state: _State, first: jax.Array) -> tuple[_State, None]:
        own_steps = lax.dynamic_slice_in_dim(steps, first, run_length)
        is_in_k = first + arange32(run_length) < depth
        starts = jnp.where(is_in_k[None, :, None], rows[:, None] + own_steps[None, :, None], -1)
        pieces = gather_pieces(jnp.asarray(slab.values), starts.ravel(), piece)
        a_part = pieces.reshape(len(rows), run_length, -1)
        b_part = lax.dynamic_slice_in_dim(matrices, first, run_length, axis=2)
        return add_run(state, b_part, a_part), None

    return lax.scan(one_run, state, arange32(runs) * run_length)[0]


def zero_matrices(c: Contraction, operands: tuple[AnyArray, ...], dtype: type) -> jax.Array:
    """Give zeros of the shape (group, N, M), in which `over_runs` multiplies."""
    return varying_zeros(operands, (c.size(c.groups), c.size(c.n), c.size(c.m)), dtype)


def as_result(c: Contraction, matrices: jax.Array) -> jax.Array:
    """Bring an array of (group, N, M) into the result's shape."""
    return c.out.join(matrices, c.whole, c.groups + c.n + c.m)


def _run_length(c: Contraction) -> int:
    """Give the number of products that are added plainly, which is about sqrt(K)."""
    # Padding that is skipped adds exact zeros, so only the true terms count.
    products = c.terms - 1
    return min(round_up(math.isqrt(products), 8), products)


class Totals(NamedTuple):
    """What one pass over K finds out about the products of each output."""

    sums: jax.Array
    norms: jax.Array
    """The root of the sum of their squares."""
    swings: jax.Array
    """The distance from the lowest running sum to the highest, among those that end a run."""


def with_bias(c: Contraction, totals: Totals, start: AnyArray) -> Sums:
    """Take the bias as one more term of each sum. `start` broadcasts against the result."""
    bias_size = jnp.where(jnp.isfinite(start), jnp.abs(start), 0)
    sums = totals.sums + start
    return Sums(
        readings=(sums,),
        sizes=usual_sizes(sums, jnp.hypot(totals.norms, bias_size)),
        # Beside the additions in a run, a product, the last addition and the bias may each round.
        own_error=(_run_length(c) + 2) * UNIT_ROUNDOFF,
        swings=totals.swings + bias_size,
    )


class _Running(NamedTuple):
    """The state of a pass over K, as (group, N, M)."""

    sums: jax.Array
    lost: jax.Array
    squares: jax.Array
    lowest: jax.Array
    highest: jax.Array


def compensated_sums(c: Contraction, a: jax.Array, b: jax.Array) -> Totals:
    """Sum float32 operands in runs, and add back what the additions between the runs lose."""
    a_shift = _shift_for_squares(c, a)
    b_shift = _shift_for_squares(c, b)
    a_scale = _times_power_of_two(jnp.float32(1), a_shift)
    b_scale = _times_power_of_two(jnp.float32(1), b_shift)

    def add_run(state: _Running, b_part: jax.Array, a_part: jax.Array) -> _Running:
        sums, rounding = two_sum(state.sums, jnp.matmul(b_part, a_part, precision="highest"))
        a_squares = jnp.square(a_part * a_scale)
        b_squares = jnp.square(b_part * b_scale)
        return _Running(
            sums=sums,
            lost=state.lost + rounding,
            squares=state.squares + jnp.matmul(b_squares, a_squares, precision="highest"),
            lowest=jnp.minimum(state.lowest, sums),
            highest=jnp.maximum(state.highest, sums),
        )

    zeros = zero_matrices(c, (a, b), np.float32)
    start = _Running._make(zeros for _ in _Running._fields)
    end = over_runs(c, a, b, _run_length(c), add_run, start)
    sums = jnp.where(jnp.isfinite(end.sums), end.sums + end.lost, end.sums)
    norms = _times_power_of_two(jnp.sqrt(end.squares), -(a_shift + b_shift))
    swings = end.highest - end.lowest
    return Totals(as_result(c, sums), as_result(c, norms), as_result(c, swings))


def _shift_for_squares(c: Contraction, operand: jax.Array) -> jax.Array:
    """Give the power of two by which an operand is scaled before it is squared."""
    if not c.mode.spans_float32:
        return jnp.int32(0)
    _, exponent = jnp.frexp(jnp.abs(operand).max())
    # The factor itself must be a normal float32.
    return jnp.minimum(_SQUARED_EXPONENT - exponent, 126)


def _times_power_of_two(values: jax.Array, shift: jax.Array) -> jax.Array:
    """Multiply values that are not negative by `2**shift`, which float32 need not hold.

    This is `jnp.ldexp` without its slow call to `pow`. A result that is subnormal becomes 0.
    """
    bits = values.view(np.int32)
    exponent = (bits >> MANTISSA_BITS) + shift
    shifted = (bits + (shift << MANTISSA_BITS)).view(np.float32)
    shifted = jnp.where(exponent >= INFINITY_BITS >> MANTISSA_BITS, np.inf, shifted)
    return jnp.where((exponent > 0) & (values > 0), shifted, 0)


def two_sum(a: jax.Array, b: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Give the rounded sum, and exactly what the rounding lost. The method is Knuth's."""
    total = a + b
    b_part = total - a
    a_part = total - b_part
    return total, (a - a_part) + (b - b_part)


def nonfinite_sums(c: Contraction, a: AnyArray, b: AnyArray, flush: Truth = False) -> jax.Array:
    """Give the sums that a NaN or an infinite operand decides, and 0 for all others.

    With `flush`, subnormal operands count as zeros, which make NaN of an infinity.
    """
    signs_of_a = _Operand(a).signs(flush)
    signs_of_b = _Operand(b).signs(flush)
    zeros = zero_matrices(c, (a, b), np.float32)

    def add_run(sums: jax.Array, b_part: jax.Array, a_part: jax.Array) -> jax.Array:
        if not c.skips_padding:
            return sums + jnp.matmul(b_part, a_part, precision="highest")
        # A matrix product cannot leave terms out, so these are multiplied one by one.
        products = b_part[:, :, :, None] * a_part[:, None]
        return sums + jnp.where(a_part[:, None] == _PADDING_MARK, 0, products).sum(axis=2)

    def compute() -> jax.Array:
        padding = _PADDING_MARK if c.skips_padding else 0.0
        sums = over_runs(c, signs_of_a, signs_of_b, _run_length(c), add_run, zeros, padding)
        return jnp.where(jnp.isfinite(sums), 0, sums)

    are_finite = jnp.isfinite(signs_of_a).all() & jnp.isfinite(signs_of_b).all()
    return as_result(c, lax.cond(any_in_batch(~are_finite), compute, lambda: zeros))


class _Operand:
    """A tensor's values by kind. They are told from their bits, since XLA may flush subnormals."""

    def __init__(self, tensor: AnyArray) -> None:
        bits = jnp.asarray(float32_pattern(tensor))
        self.values = bits.view(np.float32)
        self._magnitude = bits & ~SIGN_BIT
        self._sign = jnp.where(bits >= SIGN_BIT, np.float32(-1), np.float32(1))
        self._is_finite = self._magnitude < INFINITY_BITS
        self.is_subnormal = (self._magnitude > 0) & (self._magnitude < SMALLEST_NORMAL_BITS)

    def normal(self) -> jax.Array:
        """Give the normal values, and zeros in place of all others."""
        return jnp.where(self._is_finite & ~self.is_subnormal, self.values, 0)

    def lifted_subnormals(self) -> jax.Array:
        """Give the subnormal values times `_LIFT`, and zeros in place of all others."""
        # The bits of a subnormal count its steps of 2**-149.
        lifted = self._sign * self._magnitude.astype(np.float32) * (2.0**-149 * _LIFT)
        return jnp.where(self.is_subnormal, lifted, 0)

    def signs(self, flush: Truth) -> jax.Array:
        """Give 1, 0 or -1 for each finite value. NaN and the infinities stay as they are."""
        least = jnp.where(flush, np.uint32(SMALLEST_NORMAL_BITS), np.uint32(1))
        signs = self._sign * jnp.float32(self._magnitude >= least)
        return jnp.where(self._is_finite, signs, self.values)


def _over_the_whole_range(c: Contraction, a: _Operand, b: _Operand, start: AnyArray) -> Sums:
    """Give the sums for types whose products can overflow float32, or be subnormal in it.

    The first reading keeps subnormal operands, and the second flushes them to zero.
    """
    bias_size = jnp.where(jnp.isfinite(start), jnp.abs(start), 0)
    a_sizes = jnp.abs(a.normal())
    b_sizes = jnp.abs(b.normal())
    may_be_large = a_sizes.max() * b_sizes.max() * (c.terms - 1) + bias_size.max() > _LARGE / 2
    needs_magnitudes = may_be_large | _is_widely_spread(a_sizes) | _is_widely_spread(b_sizes)
    normal, absolute, shrunk, absolute_shrunk, subnormal_a, subnormal_b = _needed_sums(
        c,
        (jnp.bool(True), lambda: (a.normal(), b.normal())),
        (needs_magnitudes, lambda: (a_sizes, b_sizes)),
        (may_be_large, lambda: (a.normal() * _SHRINK, b.normal() * _SHRINK)),
        (may_be_large, lambda: (a_sizes * _SHRINK, b_sizes * _SHRINK)),
        (a.is_subnormal.any(), lambda: (a.lifted_subnormals(), b.normal())),
        (b.is_subnormal.any(), lambda: (a.normal(), b.lifted_subnormals())),
    )

    # Large sums stay shrunk. Subnormal operands are too small to matter to them.
    is_large = absolute.sums + bias_size > _LARGE
    shrink = jnp.where(is_large, np.float32(_SHRINK), np.float32(1))
    totals = jax.tree.map(functools.partial(jnp.where, is_large), shrunk, normal)
    magnitudes = jnp.where(is_large, absolute_shrunk.sums, absolute.sums)
    of_subnormals = jnp.where(is_large, 0, (subnormal_a.sums + subnormal_b.sums) / _LIFT)
    subnormal_norms = jnp.where(is_large, 0, (subnormal_a.norms + subnormal_b.norms) / _LIFT)

    # Squares far below the largest are lost. But a norm is never less than this.
    least_norms = magnitudes / math.sqrt(c.terms)
    norms = jnp.maximum(totals.norms, least_norms) + subnormal_norms
    sums = with_bias(c, totals._replace(norms=norms), start * shrink * shrink)
    (without_subnormals,) = sums.readings
    with_subnormals = without_subnormals + of_subnormals

    # A loop compiles the body once for both ways of reading subnormals.
    kept, flushed = lax.map(
        lambda flush: nonfinite_sums(c, a.values, b.values, flush), jnp.array([False, True])
    )
    return sums._replace(
        readings=(with_subnormals + kept, without_subnormals + flushed),
        sizes=usual_sizes(with_subnormals, sums.sizes),
        magnitudes=magnitudes + bias_size * shrink * shrink,
        scale=1 / shrink,
    )


def _is_widely_spread(sizes: jax.Array) -> jax.Array:
    """Tell whether the squares of an operand's smallest values could be lost beside its largest."""
    return ((sizes > 0) & (sizes < sizes.max() / _WIDEST_SPREAD)).any()


def _needed_sums(
    c: Contraction, *parts: tuple[jax.Array, Callable[[], tuple[jax.Array, jax.Array]]]
) -> list[Totals]:
    """Sum each pair of operands whose flag is set, and give zeros for the others.

    Ordinary data needs only one of the pairs. One loop over them compiles the sums only once.
    """
    are_needed = jnp.stack([any_in_batch(is_needed) for is_needed, _ in parts])
    operands = [make_operands for _, make_operands in parts]
    zeros = varying_zeros(operands[0](), c.out.shape, np.float32)

    def one_part(index: jax.Array) -> Totals:
        return lax.cond(
            are_needed[index],
            lambda: compensated_sums(c, *lax.switch(index, operands)),
            lambda: Totals(zeros, zeros, zeros),
        )

    stacked = lax.map(one_part, arange32(len(parts)))
    return list(map(Totals, stacked.sums, stacked.norms, stacked.swings))
