"""A failure that need be no fault: float32 itself may have lost that much."""

import math

import numpy as np

from ascendjax.cube.reference import Reference
from ascendjax.verification.bound import Bounds, bounds_of
from ascendjax.verification.diagnosis.cause import Cause
from ascendjax.verification.diagnosis.error_map import ErrorMap
from ascendjax.verification.rules import Bound
from ascendjax.verification.second_look import running_sums

_MOST_PRODUCTS = 2**22
"""The outputs that are followed term by term hold about this many."""
_FEWEST_OUTPUTS = 2
_MOST_OUTPUTS = 32
_HEADROOM = 1.25
"""The slack that is suggested is this much above what the sample needs."""


def summation_error(errors: ErrorMap, reference: Reference) -> Cause | None:
    """Test whether the wrong outputs are within the whole swing and drift of their sums.

    The bound leaves those out under `jit`, and the drift of a very long sum everywhere.
    """
    sample = errors.sample.select(errors.sample.wrong)
    bounds = sample.expected
    if not isinstance(bounds, Bounds):
        return None
    slack = dict(bounds.standard.thresholds)["slack"]
    excess = np.abs(sample.actual.astype(float) - bounds.values) / bounds.allowed
    if not slack or not np.isfinite(excess).all():
        return None

    # If such sums explain the worst outputs, they explain the rest.
    terms = reference.contraction.terms
    count = np.clip(_MOST_PRODUCTS // terms, _FEWEST_OUTPUTS, _MOST_OUTPUTS)
    worst = sample.select(np.argsort(-excess)[:count])
    sizes = running_sums(reference, worst.points, every_order=True).sizes(terms)
    widest = bounds_of(reference.at(worst.points), reference, Bound(), worst.actual.dtype, sizes)
    if not widest.accepts(worst.actual).all():
        return None

    enough = math.ceil(slack * excess.max() * _HEADROOM)
    text = (
        f"Correct float32 sums could explain this: {terms - 1} products like these can lose that "
        f"much, in some orders of addition. slack={enough} would allow it, and small whole numbers "
        "as inputs would decide it."
    )
    point = tuple(worst.points[0].tolist())
    return Cause("summation_error", text, {"slack": enough}, point)
