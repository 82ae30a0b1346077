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
from ascendjax.cube.reference import Reference
from ascendjax.cube.reference.gathering import traced_slab
from ascendjax.cube.reference.sums import usual_sizes
from ascendjax.cube.reference.traced import compensated_sums, with_bias
from ascendjax.layout.view import TensorView
from ascendjax.verification.bound import Bounds, ranks, rounded_range
from ascendjax.verification.diagnosis import Diagnosis
from ascendjax.verification.diagnosis.error_map import ErrorMap
from ascendjax.verification.driver import judge_at_once
from ascendjax.verification.golden import Golden
from ascendjax.verification.judge import PIECE, judge_whole, padding_figures
from ascendjax.verification.measurement import NOTABLE_SHARE, Outcome, stacked
from ascendjax.verification.result import Evidence, Verification, outcome_of
from ascendjax.verification.rules import Bound, Standard
from ascendjax.verification.second_look import bounds_after_second_look

UNSURE = np.int32(-1)
"""A screen gives this, or else the number of values that are not finite in a sure pass."""

_MOST_DEPARTURES = 2**20
_SAMPLE_SIZE = 8
"""So many outputs, from all over a result, show how wide its bound is."""
_NEARLY_NOTABLE = NOTABLE_SHARE / 4
"""A quick look only estimates that width. From this share on, the full check has to measure it."""
_MOST_OWN_SHARE = 0.75
"""Even if they all went one way, the screen's roundings would use only so much of the bound."""
_MARGIN = 0.7
"""The screen allows this much of the bound. The rest is many times its own usual error."""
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
    """Their indices. Each piece's largest value is added, which tells if zeros would pass."""
    in_sample: np.ndarray
    """Flags the points that were added at random, to show how wide the bound is."""
    count: int
    """How many differ."""
    finite_elsewhere: int
    """How many of the elements that are not among `points` are finite."""

    @functools.cached_property
    def _values(self) -> np.ndarray:
        return self.actual.take(self.points)

    def pass_by_bound(self, reference: Reference, bound: Bound) -> Diagnosis | None:
        """Check only the departures. The largest error that is reported is the largest of theirs.

        Return None, so that the caller runs the full check, if any fails or a warning may be due.
        """
        result = _verify_points(self._values, self.points, reference, bound)
        if not result.passed or result.figures["zeros_pass"]:
            return None
        bounds = result.evidence.expected
        assert isinstance(bounds, Bounds)
        # Departures are mostly small sums, beside which the bound is wider than on the whole.
        sample = jax.tree.map(lambda array: array[self.in_sample], (self._values, bounds))
        of_sample, _ = judge_at_once(*sample)
        width = np.maximum(of_sample.figures["allowance_share"], bounds.widened_shares.max())
        if width > _NEARLY_NOTABLE or not of_sample.figures["finite_compared"]:
            return None
        figures = result.figures | padding_figures(self.actual) | {"allowance_share": width}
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

    rng = np.random.default_rng(0)
    points = []
    in_sample = []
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
        sample = rng.integers(got.size, size=ceil_div(_SAMPLE_SIZE * got.size, actual.size))
        is_chosen.flat[sample] = True
        finite_elsewhere += int(np.count_nonzero(is_finite & ~is_chosen))
        chosen = np.flatnonzero(is_chosen)
        in_sample.append(np.isin(chosen, sample))
        in_piece = np.unravel_index(chosen, is_chosen.shape)
        points.append(np.transpose(in_piece) + [part.start for part in box])
    return Departures(
        actual=actual,
        golden=golden,
        saturate=saturate,
        points=np.concatenate(points),
        in_sample=np.concatenate(in_sample),
        count=departures,
        finite_elsewhere=finite_elsewhere,
    )


def _verify_points(
    values: np.ndarray, points: np.ndarray, reference: Reference, bound: Bound
) -> Verification:
    """Judge the values that a result has at some points, as if they were all of it."""
    bounds = bounds_after_second_look(values, reference.at(points), points, reference, bound)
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


def screen_case(actual: TensorView, reference: Reference, bound: Bound) -> jax.Array:
    """Do `screen_sums` for one case under `vmap`, in the way that suits the backend."""

    def screen(actual: TensorView, reference: Reference) -> jax.Array:
        return screen_sums(actual.whole(), reference, bound)

    if jax.default_backend() == "cpu":
        # One case at a time fits a CPU's cache.
        return jax.custom_batching.sequential_vmap(screen)(actual, reference)
    return screen(actual, reference)


def screen_sums(actual: AnyArray, reference: Reference, bound: Bound) -> jax.Array:
    """Give 0 if a result in logical order surely passes the bound with no warning, else `UNSURE`.

    The sums that this computes are float32 sums in a good order, and err by far less than the
    bound allows. A result passes if it is within most of that allowance from them.
    """
    c = reference.contraction
    a, b = map(jnp.float32, reference.traced_operands())
    start = jnp.asarray(reference.start)
    share = bound.share(c.terms)
    runs = _plain_runs(c, most_error=_MOST_OWN_SHARE * share)
    if runs is None:
        sums = with_bias(c, compensated_sums(c, a, b), c.along_columns(start))
        (values,) = sums.readings
        sizes = sums.sizes
        has_margin = share > sums.own_error
    else:
        values, sizes = _plain_sums(c, a, b, start, runs)
        has_margin = True
        # These sums come as (M, N), so the result is put in that order too.
        actual = c.out.split(actual, c.whole, c.groups + c.m + c.n).reshape(values.shape)
    margin = sizes * (share * _MARGIN)
    right = rounded_range(values - margin, values + margin, actual.dtype, saturate=False)
    all_are_right = right.holds(ranks(actual)).all()

    # Overflows, and results that may deserve a warning, are left to the full check.
    limits = ml_dtypes.finfo(actual.dtype)
    largest_sum = jnp.abs(values).max()
    largest_a = jnp.abs(a).max()
    largest_b = jnp.abs(b).max()
    largest_size = c.terms * largest_a * largest_b + jnp.abs(start).max()
    largest_error = largest_size * (2 * share)
    squares_fit = jnp.stack([largest_a, largest_b, largest_size]).max() < 2.0**60
    stays_finite = squares_fit & (largest_sum + largest_error < float(limits.max))
    zeros_fail = largest_sum - largest_error > float(limits.smallest_normal) * c.terms
    is_narrow = share * sizes.sum() < _NEARLY_NOTABLE * jnp.abs(values).sum()
    is_sure = all_are_right & stays_finite & zeros_fail & is_narrow & has_margin
    return jnp.where(is_sure, np.int32(0), UNSURE)


class _PlainRuns(NamedTuple):
    """A way to cut K into runs, each of which is one stretch of memory once the lanes come last."""

    region: Region
    """The whole contraction, with zero lanes added so that they divide into vectors."""
    length: int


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
            return _PlainRuns(region, length)
    return None


def _plain_sums(
    c: Contraction, a: jax.Array, b: jax.Array, start: jax.Array, runs: _PlainRuns
) -> tuple[jax.Array, jax.Array]:
    """Give the sums and their sizes as (M, N), with one matrix product for each run.

    The true norms would take a second convolution. In their place stand those of the middle third
    of the runs, which are never larger, and which padding leaves whole for longest.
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

    third = len(run_starts) // 3
    middle = slice(third, len(run_starts) - third)
    squared_matrices = jnp.square(matrices[middle])

    def one_band(rows: jax.Array) -> tuple[jax.Array, jax.Array]:
        starts = jnp.ravel(run_starts[:, None] + rows[None])
        pieces = gather_pieces(jnp.asarray(slab.values), starts, runs.length)
        by_run = pieces.reshape(len(run_starts), -1, runs.length)
        parts = [start[None], *jnp.matmul(by_run, matrices, precision="highest")]
        squares = jnp.matmul(jnp.square(by_run[middle]), squared_matrices, precision="highest")
        return functools.reduce(jnp.add, parts), functools.reduce(jnp.add, squares)

    rows = row_starts.size
    bands = min(ceil_div(rows * count(runs.region, c.k), _BAND_VALUES), rows)
    # The last band is filled up with rows from the start, which are then cut off again.
    sums, squares = lax.map(one_band, np.resize(row_starts, (bands, ceil_div(rows, bands))))
    sums = sums.reshape(-1, start.size)[:rows]
    squares = squares.reshape(-1, start.size)[:rows]
    norms = jnp.sqrt(squares + jnp.square(start[None]))
    return sums, jnp.asarray(usual_sizes(sums, norms))
