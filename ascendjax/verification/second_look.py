"""A second look at the outputs that the bound's first look rejects.

The first look takes a running sum to be about as large as its norm or its result. That fails in
two ways, which only the terms themselves can show:

- If the signs come in a pattern, the running sum *swings* much further out before it comes back.
- If the terms are alike, each addition rounds the same way, so the sum *drifts*.

Gathering terms is slow, so it is done only for the outputs that need it.
"""

import itertools
import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from ascendjax.core.arith import AnyArray
from ascendjax.core.boxes import Box
from ascendjax.core.float32 import MANTISSA_BITS, UNIT_ROUNDOFF
from ascendjax.cube.reference import Reference, Sums
from ascendjax.verification.bound import Bounds, bounds_of
from ascendjax.verification.rules import Bound

LONGEST_DRIFT = 2**16
"""A one-signed sum may drift up to this K. Further on, the drift could hide a real fault."""
_TURNED_BACK = 0.9
"""A sum that ends within this share of its swing is not one-signed."""

_PATIENCE = 2
"""The look ends once it has rejected more than this many outputs beyond those that it excused."""
_MOST_AT_ONCE = 2**14


class RunningSums(NamedTuple):
    """What float32 would meet on the way to some outputs, in the worst order that was tried."""

    swings: np.ndarray
    """The distance from the lowest running sum to the highest."""
    drifts: np.ndarray
    """What the additions could lose by rounding the same way again and again."""

    def sizes(self, terms: int) -> np.ndarray:
        """Give the sizes for which the default bound covers both. So `slack` scales both."""
        return self.swings + self.drifts / Bound().share(terms)


def bounds_after_second_look(
    actual: np.ndarray, sums: Sums, where: Box | np.ndarray, reference: Reference, bound: Bound
) -> Bounds:
    """Give the right values of some outputs, widened for those that only a second look accepts.

    `where` is the box of the result that `actual` and `sums` fill, or else the rows of their
    indices. If most of the rejected outputs stay wrong, the rest are not looked at again.
    """
    bounds = bounds_of(sums, reference, bound, actual.dtype)
    is_accepted = bounds.accepts(actual)
    if not bound.slack or is_accepted.all():
        return bounds

    waiting = np.flatnonzero(~is_accepted)
    # A random order shows soon whether most are wrong. The chunks double as that gets unlikely.
    np.random.default_rng(0).shuffle(waiting)
    wider_sizes = np.zeros(actual.shape)
    excused = 0
    seen = 0
    while seen < waiting.size and seen - 2 * excused <= _PATIENCE:
        chunk = waiting[seen : seen + min(seen + 1, _MOST_AT_ONCE)]
        index = np.unravel_index(chunk, actual.shape)
        points = _points_of(index, where)
        sizes = _excusing_sizes(actual[index], sums.select(index), points, reference, bound)
        wider_sizes[index] = sizes
        excused += int(np.count_nonzero(sizes))
        seen += chunk.size
    if not excused:
        return bounds
    return bounds_of(sums, reference, bound, actual.dtype, wider_sizes)


def traced_bounds(actual: AnyArray, reference: Reference, bound: Bound) -> Bounds:
    """Do in JAX what can be done of a second look: allow for the swing in the cube's own order."""
    sums = reference.traced_sums()
    assert sums.swings is not None
    is_accepted = bounds_of(sums, reference, bound, actual.dtype).accepts(actual)
    is_excused = bounds_of(sums, reference, bound, actual.dtype, sums.swings).accepts(actual)
    wider_sizes = jnp.where(is_excused & ~is_accepted, sums.swings, 0)
    return bounds_of(sums, reference, bound, actual.dtype, wider_sizes)


def _points_of(index: tuple[np.ndarray, ...], where: Box | np.ndarray) -> np.ndarray:
    """Turn an index into some outputs into rows of indices into the whole result."""
    if isinstance(where, np.ndarray):
        return where[index]
    return np.transpose(index) + [part.start for part in where]


def _excusing_sizes(
    actual: np.ndarray, sums: Sums, points: np.ndarray, reference: Reference, bound: Bound
) -> np.ndarray:
    """Give the size of each output's running sums if that accepts its value, and otherwise 0."""
    terms = reference.contraction.terms

    def accepts(sizes: np.ndarray) -> np.ndarray:
        return np.asarray(bounds_of(sums, reference, bound, actual.dtype, sizes).accepts(actual))

    excusing = np.zeros(len(points))
    is_open = accepts(worst_running_sums(sums, terms).sizes(terms))
    # The cube's own order excuses most, at a small part of the cost of all orders.
    for every_order in (False, True):
        if not is_open.any():
            break
        running = running_sums(reference, points[is_open], every_order)
        if terms - 1 > LONGEST_DRIFT:
            # The drift of a sum that swings back mostly cancels, and is small beside its allowance.
            swings_back = np.abs(sums.readings[0][is_open]) < _TURNED_BACK * running.swings
            running = running._replace(drifts=np.where(swings_back, running.drifts, 0))
        sizes = np.zeros(len(points))
        sizes[is_open] = running.sizes(terms)
        is_excused = is_open & accepts(sizes)
        excusing[is_excused] = sizes[is_excused]
        is_open &= ~is_excused
    return excusing


def worst_running_sums(sums: Sums, terms: int) -> RunningSums:
    """Give swings and drifts that no terms could exceed, without gathering any."""
    # The terms' absolute values add up to no more than this.
    swings = np.asarray(sums.sizes) * math.sqrt(terms)
    return RunningSums(swings, drifts=swings * min(terms * UNIT_ROUNDOFF, 1))


def running_sums(reference: Reference, points: np.ndarray, every_order: bool) -> RunningSums:
    """Follow the sums at the rows of `points`, in the cube's order or in each order of K's axes."""
    biases = np.asarray(reference.start, float)[points[:, reference.contraction.column_dimension]]
    bias_sizes = np.where(np.isfinite(biases), np.abs(biases), 0)
    swings = []
    drifts = []
    done = 0
    for products in reference.products_at(points):
        if not every_order:
            products = products.reshape(len(products), -1)
        # The bias may be in the accumulator from the start.
        swing = widest_swings(products) + bias_sizes[done : done + len(products)]
        swings.append(swing)
        drifts.append(_drifts(products, swing))
        done += len(products)
    return RunningSums(np.concatenate(swings), np.concatenate(drifts))


def _drifts(products: np.ndarray, swings: np.ndarray) -> np.ndarray:
    """Give what the products lose when they are added to running sums as large as `swings`.

    Such a sum is a multiple of its float32 step, so it takes each product rounded to that step.
    """
    _, exponents = np.frexp(swings)
    top_steps = np.ldexp(1.0, exponents - 1 - MANTISSA_BITS)
    top_steps = top_steps.reshape(-1, *[1] * (products.ndim - 1))
    drifts = np.zeros(len(products))
    # A sum that barely reaches a power of two spends most of its way at the step below.
    for steps in (top_steps, top_steps / 2):
        losses = np.rint(products / steps) * steps - products
        drifts = np.maximum(drifts, widest_swings(losses))
    return drifts


def widest_swings(terms: np.ndarray) -> np.ndarray:
    """Give, for each entry of the first axis, its widest swing in any order of the other axes.

    A swing also covers the sums that start elsewhere: backwards, on several cores, or in a tree.
    """
    terms = terms.reshape(len(terms), *(size for size in terms.shape[1:] if size > 1))
    widest = _swings(terms)
    block_sums = {frozenset[int](): terms}
    for slow_axes, fast_axes in _other_orders(terms.shape):
        # Each set of fast axes is summed once, from the sums over all but one of them.
        summed = frozenset[int]()
        for axis in fast_axes:
            if summed | {axis} not in block_sums:
                block_sums[summed | {axis}] = block_sums[summed].sum(axis, keepdims=True)
            summed |= {axis}
        ordered = block_sums[summed].transpose(0, *slow_axes, *fast_axes)
        widest = np.maximum(widest, _swings(ordered))
    return widest


def _other_orders(shape: tuple[int, ...]) -> set[tuple[tuple[int, ...], tuple[int, ...]]]:
    """List the orders of all axes but the first, each as its slow axes and its fast ones.

    The fast ones hold up to sqrt(K) terms. So few cannot swing further than the norm of all, and
    may be added at once, which makes many orders the same.
    """
    axes = tuple(range(1, len(shape)))
    most_at_once = math.isqrt(math.prod(shape[1:]))
    orders = set()
    for order in itertools.permutations(axes):
        slow_count = len(order)
        while slow_count and math.prod(shape[at] for at in order[slow_count - 1 :]) <= most_at_once:
            slow_count -= 1
        if order != axes:
            orders.add((order[:slow_count], tuple(sorted(order[slow_count:]))))
    return orders


def _swings(terms: np.ndarray) -> np.ndarray:
    """Give the distance from the lowest running sum to the highest, with the terms as they lie."""
    running = np.cumsum(terms.reshape(len(terms), -1), axis=1)
    return running.max(axis=1, initial=0) - running.min(axis=1, initial=0)
