"""Choosing, among many faults, the one that reproduces a probe's outputs beyond chance."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from ascendjax.verification.diagnosis.cause import Cause
from ascendjax.verification.diagnosis.hypotheses.probe import Change, Probe

MARGIN_BITS = 10
"""A fit counts only if chance would give it once in 2**10 tries, among all that were tried."""

_MOST_BITS_EACH = 12
"""One output gives no more evidence than this, however closely it is matched."""


class Fault(NamedTuple):
    """A cause, with the means to test it on further outputs."""

    cause: Cause
    change: Change
    may_be_local: bool = False
    """Whether it could strike any few outputs. Others act on whole tiles, if not everywhere."""
    least_share: float = 1.0
    """The share of the outputs that it must reproduce. A rounding tips either way in a few."""

    def misses(self, probe: Probe) -> np.ndarray:
        """Return how far it is from giving each output, in tolerances, or NaN if it cannot say."""
        return np.abs(self.change(probe) - probe.residual) / probe.tolerance


Hypothesis: TypeAlias = Callable[[Probe], Fault | None]


def cause_at(
    probe: Probe,
    code: str,
    text: str,
    details: dict[str, object] | None = None,
    k: int | None = None,
) -> Cause:
    """Return a `Cause` with these fields, whose point is the probe's first output."""
    return Cause(code, text, details or {}, point=tuple(probe.points[0].tolist()), k=k)


def best_of_many(
    probe: Probe, changes: Callable[[int, np.ndarray], np.ndarray], count: int, tried: int = 0
) -> int | None:
    """Return the number of the fault that best reproduces every output, or None if none does.

    Among fits that are about as close, the lowest number wins.

    Args:
        probe: the outputs.
        changes: takes a row of the probe and the numbers of the faults that fit all earlier rows.
            It gives what each would add to that output, or NaN where that cannot be known.
        count: the number of faults.
        tried: the number from which those were picked, if that is larger.
    """
    faults = np.arange(count)
    evidence_bits = np.zeros(count)
    for row, residual in enumerate(probe.residual):
        if not faults.size:
            return None
        miss = np.abs(changes(row, faults) - residual)
        # Chance comes this close about once in residual / miss tries.
        bits = np.log2(abs(residual) / np.maximum(miss, probe.rounding_error[row]))
        # A miss of NaN counts neither for a fault nor against it.
        evidence_bits += np.nan_to_num(bits.clip(max=_MOST_BITS_EACH))
        is_refuted = miss > probe.tolerance[row]
        faults = faults[~is_refuted]
        evidence_bits = evidence_bits[~is_refuted]

    is_convincing = evidence_bits >= math.log2(max(count, tried, 1)) + MARGIN_BITS
    if not is_convincing.any():
        return None
    best = evidence_bits[is_convincing].round().argmax()
    return int(faults[is_convincing][best])


def best_fault(probe: Probe, faults: Sequence[Fault], tried: int = 0) -> Fault | None:
    """Do as `best_of_many` does, for a list of faults."""
    left = [fault for fault in faults if not fault.misses(probe.first)[0] > 1]
    table = np.array([fault.change(probe) for fault in left])
    count = max(len(faults), tried)
    found = best_of_many(probe, lambda row, numbers: table[numbers, row], len(left), count)
    return None if found is None else left[found]
