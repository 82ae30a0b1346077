"""Steps along K that were left out, repeated, or paired with the wrong partner.

A *run* is a range of K's blocks. A *step* is a run that the cube takes at once, of length kL0.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from ascendjax.core.arith import ceil_div
from ascendjax.verification.diagnosis.cause import Cause
from ascendjax.verification.diagnosis.hypotheses.probe import Probe

_MOST_RUNS = 2**20
_MOST_STEPS = 512
_LONGEST_STEP = 128
"""L0 holds no more than this many blocks of K."""


def k_missing(probe: Probe) -> Cause | None:
    """Test whether one run of K was left out."""
    run = _run_that_adds(probe, sign=-1)
    if run is None:
        return None
    text = f"The device left out {_describe(probe, run)}."
    return probe.cause("k_missing", text, _details(probe, run), k=run.start * probe.mode.c0)


def k_added_twice(probe: Probe) -> Cause | None:
    """Test whether one run of K was added twice."""
    run = _run_that_adds(probe, sign=1)
    if run is None:
        return None
    text = f"The device added {_describe(probe, run)} twice."
    return probe.cause("wrong_k_step", text, _details(probe, run), k=run.start * probe.mode.c0)


def steps_mispaired(probe: Probe) -> Cause | None:
    """Test whether one step, or every step, took an operand that belongs to another step."""
    shortest = ceil_div(probe.block_count, _MOST_STEPS)
    longest = min(probe.block_count - 1, _LONGEST_STEP)
    lengths = range(shortest, longest + 1)
    # The tiling's own length is the likeliest, so it goes first.
    for length in sorted(lengths, key=lambda length: length != _step_length(probe)):
        cause = _mispaired(probe, length)
        if cause is not None:
            return cause
    return None


def _step_length(probe: Probe) -> int:
    """Return the number of blocks in one of the tiling's steps, or 1 if there is no tiling."""
    if probe.tiling is None:
        return 1
    return max(probe.tiling.kL0 // probe.mode.c0, 1)


def _run_that_adds(probe: Probe, sign: int) -> range | None:
    """Find the run whose sum, times `sign`, is what the fault added to each output."""
    starts, stops = _candidate_runs(probe.block_count, _step_length(probe))
    # The sum of a run is the difference of two of these running totals.
    totals = np.pad(probe.block_sums.cumsum(axis=1), [(0, 0), (1, 0)])

    def changes(row: int, runs: np.ndarray) -> np.ndarray:
        return sign * (totals[row, stops[runs]] - totals[row, starts[runs]])

    found = probe.best_fault(changes, len(starts))
    if found is None:
        return None
    return range(int(starts[found]), int(stops[found]))


def _candidate_runs(block_count: int, step_length: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the starts and stops of the runs that are worth trying, the likeliest first."""
    # If there are too many runs, only the short ones are tried, and those that reach the end.
    longest = min(block_count, _MOST_RUNS // block_count)
    extra_lengths, short_starts = np.indices((longest, block_count)).reshape(2, -1)
    starts = np.concatenate([short_starts, np.arange(block_count)])
    stops = np.concatenate([short_starts + 1 + extra_lengths, np.full(block_count, block_count)])
    is_inside = stops <= block_count
    starts = starts[is_inside]
    stops = stops[is_inside]

    # Blocks that meet only padding add nothing, so several runs may fit. Whole steps should win.
    starts_with_a_step = starts % step_length == 0
    ends_with_a_step = (stops % step_length == 0) | (stops == block_count)
    order = np.argsort(~(starts_with_a_step & ends_with_a_step), kind="stable")
    return starts[order], stops[order]


_RACES = (
    "multiplied the input of {own} by the weights of {other}",
    "multiplied the weights of {own} by the input of {other}",
    "ran {other} again in place of {own}",
)
"""These are the ways in which a single step can take the operands of another."""


class _Lag(NamedTuple):
    """A fault in which every step takes one operand from a fixed number of steps before it."""

    operand: str
    steps: int
    at_the_edge: str
    """What a step gets if there is no such partner: its "own", one by "wrap", or "zero"."""


_LAGS = [
    _Lag(operand, steps, at_the_edge)
    for operand, steps, at_the_edge in itertools.product(
        ("weights", "input"), (1, 2, -1), ("own", "wrap", "zero")
    )
]


def _mispaired(probe: Probe, length: int) -> Cause | None:
    """Try every race and every lag, for steps of `length` blocks."""
    step_count = ceil_div(probe.block_count, length)
    step_size = length * probe.mode.c0
    race_shape = (len(_RACES), step_count, step_count)
    race_count = len(_RACES) * step_count**2

    def changes(row: int, faults: np.ndarray) -> np.ndarray:
        inputs = _by_step(probe.along_k(probe.inputs[row : row + 1]), step_count, step_size)
        weights = _by_step(probe.along_k(probe.weights[row : row + 1]), step_count, step_size)
        pair_sums = inputs @ weights.T
        return np.concatenate([_race_changes(pair_sums), _lag_changes(pair_sums)])[faults]

    found = probe.best_fault(changes, race_count + len(_LAGS))
    if found is None:
        return None
    if found >= race_count:
        lag = _LAGS[found - race_count]
        direction = "earlier" if lag.steps > 0 else "later"
        text = (
            f"Each K step of {step_size} took its {lag.operand} from "
            f"{abs(lag.steps)} step(s) {direction}."
        )
        details: dict[str, object] = {"lag": lag.steps, "step_size": step_size}
        return probe.cause("wrong_k_step", text, details, k=step_size)

    def run_of(step: int) -> range:
        return range(step * length, min((step + 1) * length, probe.block_count))

    race, own_step, other_step = map(int, np.unravel_index(found, race_shape))
    own = run_of(own_step)
    other = run_of(other_step)
    deed = _RACES[race].format(own=_describe(probe, own), other=_describe(probe, other))
    details = _details(probe, own) | {"other": _details(probe, other)}
    text = f"The device {deed}, as in a race."
    return probe.cause("wrong_k_step", text, details, k=own.start * probe.mode.c0)


def _by_step(factors: np.ndarray, step_count: int, step_size: int) -> np.ndarray:
    """Cut one output's factors into a row for each step. Zeros fill up the last."""
    steps = np.zeros((step_count, step_size))
    steps.flat[: factors.size] = factors
    return steps


def _race_changes(pair_sums: np.ndarray) -> np.ndarray:
    """Return what each race would add, as a flat array of (race, own step, other step).

    `pair_sums[i, j]` is the sum of the input of step i times the weights of step j.
    """
    right = pair_sums.diagonal()
    other_step_again = np.broadcast_to(right, pair_sums.shape)
    instead = np.stack([pair_sums, pair_sums.T, other_step_again])
    return (instead - right[:, None]).ravel()


def _lag_changes(pair_sums: np.ndarray) -> np.ndarray:
    """Return what each of `_LAGS` would add, from the same sums as in `_race_changes`."""
    step_count = len(pair_sums)
    # One more row and column stand for an operand of zeros.
    with_zeros = np.zeros((step_count + 1, step_count + 1))
    with_zeros[:-1, :-1] = pair_sums
    input_steps, weight_steps = _lagging_steps(step_count)
    return with_zeros[input_steps, weight_steps].sum(axis=1) - pair_sums.trace()


@functools.lru_cache(maxsize=_LONGEST_STEP)
def _lagging_steps(step_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return whose input and whose weights each step takes, with a row for each of `_LAGS`.

    The number `step_count` stands for an operand of zeros.
    """
    own = np.arange(step_count)
    input_steps = []
    weight_steps = []
    for lag in _LAGS:
        earlier = own - lag.steps
        stand_ins = {"own": own, "wrap": earlier % step_count, "zero": np.asarray(step_count)}
        exists = (earlier >= 0) & (earlier < step_count)
        partners = np.where(exists, earlier, stand_ins[lag.at_the_edge])
        input_steps.append(partners if lag.operand == "input" else own)
        weight_steps.append(partners if lag.operand == "weights" else own)
    return np.array(input_steps), np.array(weight_steps)


def _describe(probe: Probe, run: range) -> str:
    """Name a run by its range of K, and by the taps and channels of its first and last blocks."""
    c0 = probe.mode.c0
    labels = str(probe.block_label(run[0]))
    if len(run) > 1:
        labels += f" to {probe.block_label(run[-1])}"
    return f"K {run.start * c0}..{run.stop * c0 - 1}, (kd, c1, kh, kw) = {labels}"


def _details(probe: Probe, run: range) -> dict[str, object]:
    """Give the same facts as `_describe`, as plain data."""
    c0 = probe.mode.c0
    return {
        "k": [run.start * c0, run.stop * c0],
        "first_step": list(probe.block_label(run[0])),
        "last_step": list(probe.block_label(run[-1])),
    }
