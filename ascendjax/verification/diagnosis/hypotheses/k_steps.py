"""Steps along K that were left out, repeated, or paired with the wrong partner."""

import functools

import numpy as np

from ascendjax.core.arith import ceil_div
from ascendjax.verification.diagnosis.probe import Cause, Probe

_MOST_RUNS, _MOST_CUBE_STEPS = 2**20, 512
_LONGEST_CUBE_STEP = 128
"""In blocks of C0: what L0 holds."""


def k_missing(probe: Probe) -> Cause | None:
    if (run := _run_that_adds(probe, -1)) is None:
        return None
    text = f"The device left out {_describe(probe, run)}."
    return probe.cause("k_missing", text, run.start * probe.mode.c0, **_details(probe, run))


def wrong_k_step(probe: Probe) -> Cause | None:
    if (run := _run_that_adds(probe, 1)) is not None:
        text = f"The device added {_describe(probe, run)} twice."
        return probe.cause("wrong_k_step", text, run.start * probe.mode.c0, **_details(probe, run))
    steps = probe.step_sums.shape[1]
    lengths = list(range(ceil_div(steps, _MOST_CUBE_STEPS), min(steps, _LONGEST_CUBE_STEP + 1)))
    for length in sorted(lengths, key=lambda length: length != _cube_step(probe)):
        if cause := _mispaired(probe, length):
            return cause
    return None


def _cube_step(probe: Probe) -> int:
    return max(probe.tiling.kL0 // probe.mode.c0, 1) if probe.tiling else 1


def _run_that_adds(probe: Probe, sign: int) -> range | None:
    """Steps that meet only padding add nothing, so several runs may fit equally well."""
    steps, unit = probe.step_sums.shape[1], _cube_step(probe)
    totals = np.pad(probe.step_sums.cumsum(axis=1), [(0, 0), (1, 0)])
    lengths, starts = np.indices((min(steps, _MOST_RUNS // steps), steps)).reshape(2, -1)
    # Too many runs to try them all leaves the short ones, and those that reach the end.
    starts, stops = np.r_[starts, :steps], np.r_[starts + lengths + 1, [steps] * steps]
    starts, stops = starts[stops <= steps], stops[stops <= steps]
    is_whole = (starts % unit == 0) & ((stops % unit == 0) | (stops == steps))
    order = np.argsort(~is_whole, kind="stable")
    starts, stops = starts[order], stops[order]
    found = probe.fitting(
        lambda row, runs: sign * (totals[row, stops[runs]] - totals[row, starts[runs]]), len(starts)
    )
    return range(int(starts[found[0]]), int(stops[found[0]])) if found.size else None


_PAIRINGS = (
    "multiplied the input of {own} by the weights of {other}",
    "multiplied the weights of {own} by the input of {other}",
    "ran {other} again in place of {own}",
)
_LAGS = [
    (side, lag, end) for side in (0, 1) for lag in (1, 2, -1) for end in ("own", "wrap", "zero")
]
"""Whose operand comes from so many steps earlier throughout, and what the first steps then get."""


def _mispaired(probe: Probe, length: int) -> Cause | None:
    """If the cube's steps are `length` blocks long."""
    steps, c0 = probe.step_sums.shape[1], probe.mode.c0
    count = ceil_div(steps, length)
    partners = _lagging_partners(count)

    def changes(row: int, faults: np.ndarray) -> np.ndarray:
        inputs, weights = np.zeros((2, count, length * c0))
        inputs.flat[: steps * c0], weights.flat[: steps * c0] = (
            probe.along_k(each[row : row + 1])[0] for each in (probe.inputs, probe.weights)
        )
        pairs = inputs @ weights.T
        right = pairs.diagonal()
        one_step = np.stack([pairs, pairs.T, np.broadcast_to(right, pairs.shape)]) - right[:, None]
        both_ways = np.zeros((2, count, count + 1))
        both_ways[:, :, :count] = pairs, pairs.T
        sides = np.array([side for side, _, _ in _LAGS])[:, None]
        throughout = both_ways[sides, np.arange(count), partners].sum(axis=1) - right.sum()
        return np.concatenate([one_step.ravel(), throughout])[faults]

    found = probe.fitting(changes, 3 * count**2 + len(_LAGS))
    if not found.size:
        return None
    if found[0] >= 3 * count**2:
        side, lag, _ = _LAGS[found[0] - 3 * count**2]
        text = (
            f"Each K step of {length * c0} took its {('weights', 'input')[side]} from "
            f"{abs(lag)} step(s) {'earlier' if lag > 0 else 'later'}."
        )
        return probe.cause("wrong_k_step", text, length * c0, lag=lag, step_size=length * c0)
    kind, *indices = map(int, np.unravel_index(found[0], (3, count, count)))
    own, other = (range(at * length, min((at + 1) * length, steps)) for at in indices)
    text = _PAIRINGS[kind].format(own=_describe(probe, own), other=_describe(probe, other))
    details = _details(probe, own) | {"other": _details(probe, other)}
    return probe.cause(
        "wrong_k_step", f"The device {text}, as in a race.", own.start * c0, **details
    )


@functools.lru_cache(maxsize=_LONGEST_CUBE_STEP)
def _lagging_partners(count: int) -> np.ndarray:
    """For each of `_LAGS`, each step's partner. `count` stands for zeros."""
    own, rows = np.arange(count), []
    for _, lag, end in _LAGS:
        instead = {"own": own, "wrap": (own - lag) % count, "zero": np.full(count, count)}[end]
        rows.append(np.where((own >= lag) & (own - lag < count), own - lag, instead))
    return np.array(rows)


def _describe(probe: Probe, run: range) -> str:
    first, last, c0 = probe.step_label(run[0]), probe.step_label(run[-1]), probe.mode.c0
    labels = f"{first} to {last}" if len(run) > 1 else str(first)
    return f"K {run.start * c0}..{run.stop * c0 - 1}, (kd, c1, kh, kw) = {labels}"


def _details(probe: Probe, run: range) -> dict[str, object]:
    c0 = probe.mode.c0
    return {
        "k": [run.start * c0, run.stop * c0],
        "first_step": list(probe.step_label(run[0])),
        "last_step": list(probe.step_label(run[-1])),
    }
