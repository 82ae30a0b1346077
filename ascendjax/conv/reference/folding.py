"""col2im along one axis: adding each output's products to the inputs that its taps met."""

import numpy as np

from ascendjax.conv.axis import Axis
from ascendjax.core.arith import ceil_div


def outputs_reaching(axis: Axis[int], inputs: slice, outputs: int) -> slice:
    """Those of the first `outputs` whose span overlaps a run of inputs."""
    first = max(ceil_div(inputs.start + axis.before - axis.span + 1, axis.stride), 0)
    return slice(first, max(min(ceil_div(inputs.stop + axis.before, axis.stride), outputs), first))


def fold(
    columns: np.ndarray, axis: Axis[int], outputs: slice, inputs: slice, dimension: int
) -> tuple[np.ndarray, slice]:
    """Merge the taps, on dimension 1, with the outputs, on a `dimension` counted from the end.

    Returns the sums for the inputs that they reach, and where among `inputs` those lie.
    """
    first, count = axis.source(outputs.start, 0), outputs.stop - outputs.start
    start, stop = max(first, inputs.start), min(first + axis.reach(count), inputs.stop)
    place = slice(start - inputs.start, stop - inputs.start)
    if axis.kernel == axis.stride == 1:
        return columns[:, 0], place

    shape = list(columns[:, 0].shape)
    shape[dimension] = stop - start
    sums = np.zeros(shape)
    target, terms = np.moveaxis(sums, dimension, 0), np.moveaxis(columns, (1, dimension), (0, 1))
    outer_step, inner_step = axis.dilation, axis.stride
    # Taps and outputs play the same part, so the loop goes over whichever are fewer.
    if axis.kernel > count:
        terms, outer_step, inner_step = terms.swapaxes(0, 1), inner_step, outer_step
    for index, row in enumerate(terms):
        origin = first + index * outer_step - start
        low = max(ceil_div(-origin, inner_step), 0)
        high = min(ceil_div(len(target) - origin, inner_step), len(row))
        if low < high:
            target[origin + low * inner_step :: inner_step][: high - low] += row[low:high]
    return sums, place
