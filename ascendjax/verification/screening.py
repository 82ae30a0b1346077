"""A quick first look, which settles most cases of a batch and leaves the rest to the full check.

A screen gives `UNSURE`; or, for a result that surely passes with no warning, the number of its
values that are not finite.
"""

import functools
import math
import operator

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
from jax import lax

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.reference import Reference
from ascendjax.core.arith import AnyArray, ceil_div, divisors, round_up
from ascendjax.core.bits import narrowed
from ascendjax.core.dtypes import is_float
from ascendjax.core.fusion import gather_pieces, unfused
from ascendjax.core.words import Tensor
from ascendjax.verification.bound import ranks
from ascendjax.verification.golden import float_kinds
from ascendjax.verification.measurement import bit_patterns

UNSURE = np.int32(-1)

_UNIT_ROUNDOFF = 2.0**-24
_MOST_OWN_SHARE = 0.75
"""Of the allowance."""
_MOST_POSITIONS, _BAND_VALUES = 2**18, 2**19


def screen_bits(actual: Tensor, golden: Tensor) -> jax.Array:
    """For a rule that compares bits."""
    patterns = bit_patterns(actual)
    differences = functools.reduce(operator.or_, map(operator.xor, patterns, bit_patterns(golden)))
    telling, not_finite = functools.reduce(operator.or_, patterns), jnp.int32(0)
    if is_float(actual.dtype):
        is_finite = float_kinds(actual)[0]
        telling, not_finite = jnp.where(is_finite, telling, 0), jnp.sum(~is_finite, dtype=np.int32)
    return jnp.where(~_any_bit(differences) & _any_bit(telling), not_finite, UNSURE)


def _any_bit(words: AnyArray) -> jax.Array:
    return lax.reduce(words.ravel(), words.dtype.type(0), lax.bitwise_or, (0,)) != 0


def screen_sums(actual: AnyArray, reference: Reference, slack: float) -> jax.Array | None:
    """For an NCDHW result and the bound. None for a layer that this cannot screen.

    It sums K in a few runs, plainly, in float32. That errs by less than the bound allows, and the
    rest of the allowance is the margin around those sums. The bound scales with the terms' absolute
    values, which would take a second convolution; the runs' absolute values are never more.
    """
    problem, allowed = reference.problem, slack * math.sqrt(reference.terms)
    run = _run_length(problem, _MOST_OWN_SHARE * allowed)
    if not run or problem.groups > 1 or actual.size // actual.shape[1] > _MOST_POSITIONS:
        return None
    x, weight = (
        jnp.moveaxis(jnp.float32(problem.precision.round_operand(each)), 1, -1)
        for each in (reference.left, reference.right)
    )
    start, terms = jnp.asarray(reference.start), reference.terms
    lanes = (0, _channels(problem) - problem.weight_shape[1])
    sides = [(0, 0), *((axis.before, axis.after) for axis in problem.axes), lanes]
    x = unfused(lambda x: jnp.pad(x, sides), x)
    weight = unfused(
        lambda w: jnp.pad(jnp.moveaxis(w, 0, -1), [(0, 0)] * 3 + [lanes, (0, 0)]), weight
    )
    sums, least_sizes = _sums_in_runs(x, weight, start, problem, run)
    margin = least_sizes * ((allowed - _roundings(problem, run)) * _UNIT_ROUNDOFF)
    got = ranks(jnp.moveaxis(actual, 1, -1).reshape(sums.shape))
    low, high = (ranks(narrowed(end, actual.dtype)) for end in (sums - margin, sums + margin))
    limits, largest = ml_dtypes.finfo(actual.dtype), jnp.abs(sums).max()
    most_size = terms * jnp.abs(x).max() * jnp.abs(weight).max() + jnp.abs(start).max()
    most_error = most_size * (2 * allowed * _UNIT_ROUNDOFF)
    stays_finite = (most_size < 2.0**120) & (largest + most_error < float(limits.max))
    zeros_fail = largest - most_error > float(limits.smallest_normal) * terms
    is_sure = ((low <= got) & (got <= high)).all() & stays_finite & zeros_fail
    return jnp.where(is_sure, np.int32(0), UNSURE)


def _channels(problem: Conv3DProblem) -> int:
    """With zeros added, so that they divide into runs."""
    channels = problem.weight_shape[1]
    return channels if channels < 8 else round_up(channels, 8)


def _roundings(problem: Conv3DProblem, run: int) -> int:
    """That a term passes through: in its run, among the runs, and a few for bias and margin."""
    return run + _channels(problem) * math.prod(problem.weight_shape[2:]) // run + 3


def _run_length(problem: Conv3DProblem, most_roundings: float) -> int:
    """The longest that errs little enough and is one piece of an input with its channels last."""
    width = problem.axes[2]
    together = _channels(problem) * (width.kernel if width.dilation == 1 else 1)
    fitting = (run for run in divisors(together) if _roundings(problem, run) <= most_roundings)
    return max(fitting, default=0)


def _sums_in_runs(
    source: jax.Array, weight: jax.Array, start: jax.Array, problem: Conv3DProblem, run: int
) -> tuple[jax.Array, jax.Array]:
    """The sums, and the sums of the runs' absolute values, as (position, channel).

    The input is padded and has its channels last, and the weight is (KD, KH, KW, Cin, Cout).
    """
    matrices = weight.reshape(-1, run, start.size)
    (n, _, *volume), kernel = problem.output_shape, problem.weight_shape[2:]
    pitches = np.array([math.prod(source.shape[axis + 1 :]) for axis in range(5)])
    corners = np.indices((n, *volume)).reshape(4, -1).T @ (pitches[:4] * (1, *problem.stride))
    taps = np.indices((*kernel, source.shape[-1])).reshape(4, -1).T[::run]
    offsets = (taps @ (pitches[1:] * (*problem.dilation, 1))).astype(np.int32)

    def band(corners: jax.Array) -> tuple[jax.Array, jax.Array]:
        starts = (offsets[:, None] + corners[None]).ravel()
        patches = gather_pieces(source.ravel(), starts, run).reshape(len(offsets), -1, run)
        parts = [start[None], *jnp.matmul(patches, matrices, precision="highest")]
        return functools.reduce(jnp.add, parts), functools.reduce(jnp.add, map(jnp.abs, parts))

    bands = min(ceil_div(corners.size * len(offsets) * run, _BAND_VALUES), corners.size)
    in_bands = np.resize(corners, (bands, ceil_div(corners.size, bands))).astype(np.int32)
    sums, sizes = (each.reshape(-1, start.size) for each in lax.map(band, in_bands))
    return sums[: corners.size], sizes[: corners.size]
