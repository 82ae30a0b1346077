"""Steps along K that met the wrong partner. A *step* is what the cube takes at once."""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from ascendjax.core.arith import ceil_div
from ascendjax.verification.diagnosis.hypotheses.fitting import Fault, best_of_many, cause_at
from ascendjax.verification.diagnosis.hypotheses.probe import Probe

_MOST_STEPS = 512
_LONGEST_STEP = 128
"""L0 holds no more than this many blocks of K."""

_RACES = (
    "multiplied the {a} at {own} by the {b} at {other}",
    "multiplied the {b} at {own} by the {a} at {other}",
    "ran {other} again in place of {own}",
)
"""These are the ways in which a single step can take the operands of another."""


class _Lag(NamedTuple):
    """A fault in which every step takes one operand from a fixed number of steps before it."""

    operand: int
    """0 for `a`, and 1 for `b`."""
    steps: int
    at_the_edge: str
    """What a step gets if there is no such partner: its "own", one by "wrap", or "zero"."""


_LAGS = [_Lag(*each) for each in itertools.product((1, 0), (1, 2, -1), ("own", "wrap", "zero"))]


def steps_mispaired(probe: Probe) -> Fault | None:
    """Test whether one step, or every step, took an operand that belongs to another step."""
    c0 = probe.orders.c0
    block_count = ceil_div(probe.orders.cube.length, c0)
    shortest = ceil_div(block_count, _MOST_STEPS)
    longest = min(block_count - 1, _LONGEST_STEP)
    # A step divides a loop over the kernel, or is a round number of blocks.
    units = [unit // c0 for unit in (*probe.orders.cube.units, probe.scene.step_length)]
    sizes = [
        blocks * c0
        for blocks in range(shortest, longest + 1)
        if blocks <= 16
        or blocks % 8 == 0
        or any(unit > 1 and 0 in (unit % blocks, blocks % unit) for unit in units)
    ]

    @functools.cache
    def factors_of(row: int) -> np.ndarray:
        return _in_the_cubes_order(probe.output(row))[0]

    # The tiling's own length is the likeliest, so it goes first.
    for size in sorted(sizes, key=lambda size: size != probe.scene.step_length):
        step_count = ceil_div(probe.orders.cube.length, size)

        def changes(row: int, faults: np.ndarray, size: int = size) -> np.ndarray:
            return _all_changes(factors_of(row), size)[faults]

        found = best_of_many(probe, changes, len(_RACES) * step_count**2 + len(_LAGS))
        if found is not None:
            return _described(probe, size, found)
    return None


def _in_the_cubes_order(probe: Probe) -> np.ndarray:
    """Return the factors as (output, operand, K)."""
    orders = probe.orders
    return np.stack([orders.along(orders.cube, each) for each in (probe.a, probe.b)], axis=1)


def _described(probe: Probe, size: int, number: int) -> Fault:
    """Make a fault of its number in what `_all_changes` gives for steps of this size."""
    order = probe.orders.cube
    step_count = ceil_div(order.length, size)
    race_count = len(_RACES) * step_count**2
    a, b = probe.contraction.operand_names

    def change(probe: Probe) -> np.ndarray:
        return np.array([_all_changes(each, size)[number] for each in _in_the_cubes_order(probe)])

    if number >= race_count:
        lag = _LAGS[number - race_count]
        direction = "earlier" if lag.steps > 0 else "later"
        text = (
            f"Each step of {probe.orders.describe_step(size)} took its {(a, b)[lag.operand]} from "
            f"{abs(lag.steps)} step(s) {direction}."
        )
        details: dict[str, object] = {"lag": lag.steps, "step_size": size}
        cause = cause_at(probe, "wrong_k_step", text, details, k=size)
        return Fault(cause, change, may_be_local=True)

    race, *steps = map(int, np.unravel_index(number, (len(_RACES), step_count, step_count)))
    own, other = (range(step * size, min((step + 1) * size, order.length)) for step in steps)
    deed = _RACES[race].format(a=a, b=b, own=order.describe(own), other=order.describe(other))
    details = order.details(own) | {"other": order.details(other)}
    text = f"The device {deed}, as in a race."
    cause = cause_at(probe, "wrong_k_step", text, details, k=own.start)
    return Fault(cause, change, may_be_local=True)


def _all_changes(factors: np.ndarray, size: int) -> np.ndarray:
    """Return what each race, and then each lag, would add to the output that has these factors."""
    length = factors.shape[1]
    step_count = ceil_div(length, size)
    # One more step stands for an operand of zeros.
    padded = np.zeros((2, (step_count + 1) * size))
    padded[:, :length] = factors
    a, b = padded.reshape(2, step_count + 1, size)
    with_zeros = a @ b.T

    # `pair_sums[i, j]` is the sum of the `a` of step i times the `b` of step j.
    pair_sums = with_zeros[:-1, :-1]
    right = pair_sums.diagonal()
    other_step_again = np.broadcast_to(right, pair_sums.shape)
    races = np.stack([pair_sums, pair_sums.T, other_step_again]) - right[:, None]
    lags = with_zeros[_lagging_steps(step_count)].sum(axis=1) - right.sum()
    return np.concatenate([races.ravel(), lags])


@functools.lru_cache(maxsize=_LONGEST_STEP)
def _lagging_steps(step_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return whose `a` and whose `b` each step takes, with a row for each of `_LAGS`.

    The number `step_count` stands for an operand of zeros.
    """
    own = np.arange(step_count)
    steps = np.tile(own, (2, len(_LAGS), 1))
    for number, lag in enumerate(_LAGS):
        earlier = own - lag.steps
        stand_ins = {"own": own, "wrap": earlier % step_count, "zero": np.asarray(step_count)}
        exists = (earlier >= 0) & (earlier < step_count)
        steps[lag.operand, number] = np.where(exists, earlier, stand_ins[lag.at_the_edge])
    return steps[0], steps[1]
