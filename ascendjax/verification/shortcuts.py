"""Quick looks at a contraction's result, which avoid computing all of its sums in float64.

Two of them can only say that a result surely passes, and leave every other result to the judge:

- `find_departures` sums only the elements that differ from a stored golden. Tables use it.
- `screen_sums` sums a whole stack of cases in plain float32. `validate_batch` uses it.

`sampled_error` is no verdict. It looks at some outputs only, and its caller says so.
"""

import dataclasses
import functools
import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
from jax import lax

from ascendjax.core.arith import AnyArray, ceil_div, divisors, round_up
from ascendjax.core.float32 import UNIT_ROUNDOFF
from ascendjax.core.fusion import gather_pieces, unfused
from ascendjax.cube.contraction import Contraction, Region, count
from ascendjax.cube.mode import saturated
from ascendjax.cube.reference import Reference, Sums
from ascendjax.cube.reference.gathering import traced_slab
from ascendjax.cube.reference.traced import compensated_sums, error_of_compensated_sums
from ascendjax.layout.view import TensorView
from ascendjax.verification.bound import bounds_of, ranks, rounded_range
from ascendjax.verification.diagnosis import Diagnosis
from ascendjax.verification.diagnosis.error_map import ErrorMap
from ascendjax.verification.golden import Golden
from ascendjax.verification.judge import PIECE, judge_whole, padding_figures
from ascendjax.verification.measurement import Outcome, stacked
from ascendjax.verification.result import Evidence, Verification, outcome_of
from ascendjax.verification.rules import Bound, Standard

UNSURE = np.int32(-1)
"""A screen gives this, or else the number of values that are not finite in a sure pass."""

_MOST_DEPARTURES = 2**20
_MOST_OWN_SHARE = 0.75
"""The screen's own rounding may use up this much of what the bound allows."""
_MOST_SCREENED_ROWS = 2**18
_BAND_VALUES = 2**19
"""The screen gathers so many values at a time, which fit a CPU's cache."""
_VECTOR_LANES = 8


@dataclasses.dataclass(frozen=True)
class Departures:
    """The elements of a result that differ from its golden, which is the true sums rounded once.

    Any other element passes every rule. In 16 bits, nearly all of a correct kernel's elements equal
    the golden, and the rest are quicker to sum one by one than to convolve.
    """

    actual: TensorView
    golden: TensorView
    saturate: bool
    points: np.ndarray
    """Their indices, and those of each piece's largest value, which tell if zeros would pass."""
    count: int
    """How many differ."""
    finite_elsewhere: int
    """How many of the elements that are not among `points` are finite."""

    @functools.cached_property
    def _values(self) -> np.ndarray:
        return self.actual.take(self.points)

    def pass_by_bound(self, reference: Reference, bound: Bound) -> Diagnosis | None:
        """Check only the departures. The largest error that is reported is the largest of theirs.

        Return None, so that the caller runs the full check, if any fails or zeros would pass too.
        """
        result = _verify_points(self._values, self.points, reference, bound)
        if not result.passed or result.figures["zeros_pass"]:
            return None
        figures = result.figures | padding_figures(self.actual)
        figures["finite_compared"] += self.finite_elsewhere
        outcome = Outcome(result.passed, figures)
        return Diagnosis(outcome, result.evidence.standard, ErrorMap(self.actual))

    def passes(self, standard: Standard) -> bool:
        """Give the verdict of a standard that only counts errors and caps them, as `mixed` does."""
        if not self.count:
            return True
        values = self.golden.take(self.points)
        expected = Golden(saturated(values) if self.saturate else values, standard)
        with np.errstate(all="ignore"):
            figures = expected.measure(self._values).figures
            return bool(expected.conclude(stacked([figures]), self.actual.size).passed)


def find_departures(actual: TensorView, golden: TensorView, saturate: bool) -> Departures | None:
    """Compare a result with its golden. Return None if too many differ to sum them one by one."""
    bits = np.dtype(f"u{actual.dtype.itemsize}")
    infinity = np.array(np.inf, actual.dtype).view(bits)
    without_sign = np.iinfo(bits).max >> 1
    most = min(actual.size // 64 + 64, _MOST_DEPARTURES)

    points = []
    departures = 0
    finite_elsewhere = 0
    for box in actual.boxes(PIECE):
        true = golden[box]
        got = actual[box].view(bits)
        expected = (saturated(true) if saturate else true).view(bits)
        are_both_nan = np.minimum(got & without_sign, expected & without_sign) > infinity
        is_chosen = (got != expected) & ~are_both_nan
        departures += int(np.count_nonzero(is_chosen))
        if departures > most:
            return None

        sizes = true.view(bits) & without_sign
        is_finite = sizes < infinity
        # The largest finite value is checked too, since it shows whether zeros would fail.
        is_chosen.flat[np.argmax(sizes * is_finite)] = True
        finite_elsewhere += int(np.count_nonzero(is_finite & ~is_chosen))
        in_piece = np.unravel_index(np.flatnonzero(is_chosen), is_chosen.shape)
        points.append(np.transpose(in_piece) + [part.start for part in box])
    return Departures(
        actual=actual,
        golden=golden,
        saturate=saturate,
        points=np.concatenate(points),
        count=departures,
        finite_elsewhere=finite_elsewhere,
    )


def _verify_points(
    values: np.ndarray, points: np.ndarray, reference: Reference, bound: Bound
) -> Verification:
    """Judge the values that a result has at some points, as if they were all of it."""
    bounds = bounds_of(reference.at(points), reference, bound, values.dtype)
    return judge_whole(Evidence(values, None, bounds))


@dataclasses.dataclass(frozen=True)
class SampledError:
    """What the bound says about a sample of a result's outputs."""

    samples: int
    failures: int
    finite_compared: int
    max_abs_error: float
    max_share_of_bound: float
    """The largest error as a share of its allowance: the output's rounding plus the sum's."""

    @property
    def passed(self) -> bool:
        return self.failures == 0


def sampled_error(
    actual: np.ndarray, reference: Reference, *, samples: int, seed: int
) -> SampledError:
    """Judge the corners of a result in logical order by the bound, and random outputs besides."""
    corners = np.array(list(itertools.product(*({0, size - 1} for size in actual.shape))))
    rng = np.random.default_rng(seed)
    drawn = rng.choice(actual.size, min(samples, actual.size), replace=False)
    others = np.transpose(np.unravel_index(drawn, actual.shape))
    points = np.unique(np.vstack([corners, others]), axis=0)
    figures = _verify_points(actual[*points.T], points, reference, Bound()).figures
    return SampledError(
        samples=len(points),
        failures=figures["wrong"].item(),
        finite_compared=figures["finite_compared"].item(),
        max_abs_error=figures["max_abs_error"].item(),
        max_share_of_bound=figures["max_share_of_bound"].item(),
    )


def screened_verdict(result: Verification) -> jax.Array:
    """Turn a verdict that was reached under `vmap` into a screen's answer."""
    has_warning = jnp.any(jnp.stack(list(outcome_of(result).warning_flags.values())))
    not_finite = result.wrong.size - result.figures["finite_compared"]
    return jnp.where(result.passed & ~has_warning, not_finite, UNSURE)


def screen_sums(actual: AnyArray, reference: Reference, bound: Bound) -> jax.Array:
    """Give 0 if a result in logical order surely passes the bound with no warning, else `UNSURE`.

    The sums that this computes err by less than the bound allows. A result passes if it is within
    the rest of the allowance from them.
    """
    c = reference.contraction
    a, b = map(jnp.float32, reference.traced_operands())
    start = jnp.asarray(reference.start)
    share = bound.share(c.terms)
    runs = _plain_runs(c, most_error=_MOST_OWN_SHARE * share)
    if runs is None:
        sums = _careful_sums(c, a, b, start)
    else:
        sums = _plain_sums(c, a, b, start, runs)
        # These sums come as (M, N), so the result is put in that order too.
        actual = c.out.split(actual, c.whole, c.groups + c.m + c.n).reshape(sums.sizes.shape)
    (values,) = sums.readings
    margin = sums.sizes * (share - sums.own_error)
    right = rounded_range(values - margin, values + margin, actual.dtype, saturate=False)
    all_are_right = right.holds(ranks(actual)).all()

    # Overflows, and results that zeros would match, are left to the full check.
    limits = ml_dtypes.finfo(actual.dtype)
    largest_sum = jnp.abs(values).max()
    largest_size = c.terms * jnp.abs(a).max() * jnp.abs(b).max() + jnp.abs(start).max()
    largest_error = largest_size * (2 * share)
    stays_finite = (largest_size < 2.0**120) & (largest_sum + largest_error < float(limits.max))
    zeros_fail = largest_sum - largest_error > float(limits.smallest_normal) * c.terms
    has_margin = share > sums.own_error
    return jnp.where(all_are_right & stays_finite & zeros_fail & has_margin, np.int32(0), UNSURE)


def _careful_sums(c: Contraction, a: jax.Array, b: jax.Array, start: jax.Array) -> Sums:
    """Sum as a verdict under `jit` does. This is slower, but serves any contraction."""
    sums, sizes = compensated_sums(c, a, b)
    bias = c.along_columns(start)
    # The margin is rounded once more.
    own_error = error_of_compensated_sums(c) + UNIT_ROUNDOFF
    return Sums((sums + bias,), sizes + jnp.abs(bias), own_error)


class _PlainRuns(NamedTuple):
    """A way to cut K into runs, each of which is one stretch of memory once the lanes come last."""

    region: Region
    """The whole contraction, with zero lanes added so that they divide into vectors."""
    length: int
    error: float
    """The most by which a sum may then be off, as a share of its terms' absolute values."""


def _plain_runs(c: Contraction, most_error: float) -> _PlainRuns | None:
    """Find the longest runs whose plain sums err little enough, if the contraction has any."""
    if c.lanes not in c.k or c.size(c.groups) > 1 or c.size(c.m) > _MOST_SCREENED_ROWS:
        return None
    lanes = c.size((c.lanes,))
    if lanes >= _VECTOR_LANES:
        lanes = round_up(lanes, _VECTOR_LANES)
    region = c.whole | {c.lanes: range(lanes)}

    # The stretch goes on over the next axis of K, if that steps by 1 along the last dimension.
    stretch = lanes
    slower_axes = c.lanes_last(c.k)[:-1]
    if slower_axes and (slower_axes[-1], 1) in c.a.subscripts[-1].steps:
        stretch *= len(region[slower_axes[-1]])

    for length in reversed(divisors(stretch)):
        # A term is rounded within its run, among the runs, and a few times for bias and margin.
        roundings = length + count(region, c.k) // length + 3
        if roundings * UNIT_ROUNDOFF <= most_error:
            return _PlainRuns(region, length, roundings * UNIT_ROUNDOFF)
    return None


def _plain_sums(
    c: Contraction, a: jax.Array, b: jax.Array, start: jax.Array, runs: _PlainRuns
) -> Sums:
    """Give the sums as (M, N), with one matrix product for each run.

    The true sizes would take a second convolution. In their place stand the sums of the runs'
    absolute values, which are never larger.
    """
    depth = c.lanes_last(c.k)
    slab = traced_slab(a, c.a, runs.region, fastest=c.lanes)
    run_starts = slab.offsets(depth, np)[:: runs.length]
    row_starts = slab.origin + slab.offsets(c.m, np)

    def with_zero_lanes(b: jax.Array) -> jax.Array:
        names = c.groups + depth + c.n
        widths = [(0, len(runs.region[name]) - len(c.whole[name])) for name in names]
        return jnp.pad(c.b.split(b, c.whole, names), widths)

    matrices = unfused(with_zero_lanes, b).reshape(-1, runs.length, start.size)

    def one_band(rows: jax.Array) -> tuple[jax.Array, jax.Array]:
        starts = jnp.ravel(run_starts[:, None] + rows[None])
        pieces = gather_pieces(jnp.asarray(slab.values), starts, runs.length)
        by_run = pieces.reshape(len(run_starts), -1, runs.length)
        parts = [start[None], *jnp.matmul(by_run, matrices, precision="highest")]
        return functools.reduce(jnp.add, parts), functools.reduce(jnp.add, map(jnp.abs, parts))

    rows = row_starts.size
    bands = min(ceil_div(rows * count(runs.region, c.k), _BAND_VALUES), rows)
    # The last band is filled up with rows from the start, which are then cut off again.
    sums, sizes = lax.map(one_band, np.resize(row_starts, (bands, ceil_div(rows, bands))))
    sums = sums.reshape(-1, start.size)[:rows]
    sizes = sizes.reshape(-1, start.size)[:rows]
    return Sums((sums,), sizes, runs.error)
