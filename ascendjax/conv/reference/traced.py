"""A convolution's sums in JAX, where there is no float64, with an error far below the bound's.

One long float32 sum could err by K roundings, where the bound allows a few times sqrt(K). So K is
taken in runs of about sqrt(K), and the runs are added without loss. Operands are float32, since an
accelerator's 16-bit products truncate as they add.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ascendjax.conv.problem import Conv3DProblem, over_groups
from ascendjax.conv.reference.sums import Sums
from ascendjax.core.arith import AnyArray, ceil_div, counting, round_up, varying_zeros
from ascendjax.core.batches import any_in_batch
from ascendjax.core.bits import float32_pattern

_Pair = tuple[jax.Array, jax.Array]

_SIGN, _INFINITY, _SMALLEST_NORMAL = np.uint32(2**31), 0x7F80_0000, 0x0080_0000
_LARGE = 2.0**126
_SHRINK = 2.0**-76
"""Of each operand: 2**23 of the largest products then fit float32."""
_LIFT = 2.0**64
"""Makes a subnormal normal, and still leaves any product with it in range."""


def traced_sums(x: AnyArray, weight: AnyArray, start: AnyArray, problem: Conv3DProblem) -> Sums:
    """For NCDHW tensors, and a float32 bias."""
    # A product, the last addition and the bias may each round once more.
    own_error = (_run_length(problem) + 2) * 2.0**-24
    start = jnp.asarray(start).reshape(1, -1, 1, 1, 1)
    if problem.precision.spans_float32:
        return _over_the_whole_range(_Operand(x), _Operand(weight), start, problem, own_error)
    sums, sizes = _in_runs(jnp.float32(x), jnp.float32(weight), problem)
    return Sums((sums + start,), sizes + jnp.abs(start), own_error)


def _run_length(problem: Conv3DProblem) -> int:
    depth = math.prod(problem.weight_shape[1:])
    return min(round_up(math.isqrt(depth), 8), depth)


def _in_runs(x: jax.Array, weight: jax.Array, problem: Conv3DProblem) -> _Pair:
    """The sums of the products, and of their absolute values."""
    return over_groups(_one_group_in_runs, x, weight, problem)


def _one_group_in_runs(x: jax.Array, weight: jax.Array, problem: Conv3DProblem) -> _Pair:
    (n, co, *volume), run = problem.output_shape, _run_length(problem)
    matrix = weight.reshape(co, -1)
    runs = ceil_div(matrix.shape[1], run)
    matrix = jnp.pad(matrix, [(0, 0), (0, runs * run - matrix.shape[1])])
    # The last run is filled up with zeros on both sides, from one more channel.
    x = jnp.pad(x, [(0, 0), (0, 1), *((axis.before, axis.after) for axis in problem.axes)])
    reach = [(axis.out - 1) * axis.stride + 1 for axis in problem.axes]

    def under_one_weight(k: jax.Array) -> jax.Array:
        taps: list[jax.Array] = []
        for axis in reversed(problem.axes):
            k, tap = jnp.divmod(k, axis.kernel)
            taps.insert(0, tap * axis.dilation)
        window = lax.dynamic_slice(x, (jnp.zeros_like(k), k, *taps), (n, 1, *reach))
        return lax.slice(window, (0,) * 5, window.shape, (1, 1, *problem.stride)).ravel()

    def add_run(
        totals: tuple[jax.Array, ...], first: jax.Array
    ) -> tuple[tuple[jax.Array, ...], None]:
        sums, lost, sizes = totals
        weights = lax.dynamic_slice_in_dim(matrix, first, run, axis=1)
        inputs = jax.vmap(under_one_weight)(first + counting(run))
        sums, rounding = two_sum(sums, jnp.matmul(weights, inputs, precision="highest"))
        sizes += jnp.matmul(jnp.abs(weights), jnp.abs(inputs), precision="highest")
        return (sums, lost + rounding, sizes), None

    zeros = varying_zeros((x, weight), (co, n * math.prod(volume)), np.float32)
    totals: tuple[jax.Array, ...] = (zeros, zeros, zeros)
    (sums, lost, sizes), _ = lax.scan(add_run, totals, counting(runs) * run)
    sums = jnp.where(jnp.isfinite(sums), sums + lost, sums)
    sums, sizes = (each.reshape(co, n, *volume).swapaxes(0, 1) for each in (sums, sizes))
    return sums, sizes


def two_sum(a: jax.Array, b: jax.Array) -> _Pair:
    """Knuth's: the rounded sum, and exactly what the rounding lost."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


class _Operand:
    """A tensor's values by kind, told from their bits, since XLA may flush subnormals."""

    def __init__(self, tensor: AnyArray) -> None:
        bits = jnp.asarray(float32_pattern(tensor))
        self.values, self.size = bits.view(np.float32), bits & ~_SIGN
        self.sign = jnp.where(bits >= _SIGN, np.float32(-1), np.float32(1))
        self.is_finite = self.size < _INFINITY
        self.is_subnormal = (self.size > 0) & (self.size < _SMALLEST_NORMAL)

    def normal(self) -> jax.Array:
        return jnp.where(self.is_finite & ~self.is_subnormal, self.values, 0)

    def lifted_subnormals(self) -> jax.Array:
        lifted = self.sign * self.size.astype(np.float32) * (2.0**-149 * _LIFT)
        return jnp.where(self.is_subnormal, lifted, 0)

    def kinds(self, least: int) -> jax.Array:
        """1 for the bits from `least` up, and 0 below. NaN and infinities stay, to spread."""
        return jnp.where(self.is_finite, self.sign * jnp.float32(self.size >= least), self.values)


def _over_the_whole_range(
    x: _Operand, w: _Operand, start: jax.Array, problem: Conv3DProblem, own_error: float
) -> Sums:
    """For types whose products can leave float32. Ordinary data needs only the first part."""
    bias_size = jnp.where(jnp.isfinite(start), jnp.abs(start), 0)
    largest = jnp.abs(x.normal()).max() * jnp.abs(w.normal()).max()
    may_be_large = largest * math.prod(problem.weight_shape[1:]) + bias_size.max() > _LARGE / 2
    has_specials = ~(x.is_finite.all() & w.is_finite.all())
    parts: list[tuple[jax.Array, Callable[[], _Pair]]] = [
        (jnp.bool(True), lambda: (x.normal(), w.normal())),
        (may_be_large, lambda: (x.normal() * _SHRINK, w.normal() * _SHRINK)),
        (x.is_subnormal.any(), lambda: (x.lifted_subnormals(), w.normal())),
        (w.is_subnormal.any(), lambda: (x.normal(), w.lifted_subnormals())),
        (has_specials, lambda: (x.kinds(1), w.kinds(1))),
        (has_specials, lambda: (x.kinds(_SMALLEST_NORMAL), w.kinds(_SMALLEST_NORMAL))),
    ]
    needs = jnp.stack([any_in_batch(is_needed) for is_needed, _ in parts])
    zeros = varying_zeros((x.values, w.values), problem.output_shape, np.float32)

    def one_part(index: jax.Array) -> _Pair:
        def compute() -> _Pair:
            left, right = lax.switch(index, [operands for _, operands in parts])
            return _in_runs(left, right, problem)

        return lax.cond(needs[index], compute, lambda: (zeros, zeros))

    all_sums, all_sizes = lax.map(one_part, counting(len(parts)))
    normal, shrunk, of_x, of_w, specials, flushed_specials = all_sums
    is_large = all_sizes[0] + bias_size > _LARGE
    shrink = jnp.where(is_large, np.float32(_SHRINK), np.float32(1))
    flushed = jnp.where(is_large, shrunk, normal) + start * shrink * shrink
    subnormal = jnp.where(is_large, 0, (of_x + of_w) / _LIFT)
    sizes = jnp.where(is_large, all_sizes[1], all_sizes[0] + (all_sizes[2] + all_sizes[3]) / _LIFT)
    readings = (
        flushed + subnormal + jnp.where(jnp.isfinite(specials), 0, specials),
        flushed + jnp.where(jnp.isfinite(flushed_specials), 0, flushed_specials),
    )
    return Sums(readings, sizes + bias_size * shrink * shrink, own_error, True, 1 / shrink)
