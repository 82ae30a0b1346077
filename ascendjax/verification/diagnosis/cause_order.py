"""The order in which causes are tried. Every cause is named here.

A cause that is read off the result is a function that returns a list, which is empty if it does not
fit. To add one, call it below. A hypothesis goes into one of the two lists.
"""

import numpy as np

from ascendjax.conv.tiling.struct import Tiling
from ascendjax.cube.reference import Reference
from ascendjax.layout.view import TensorView
from ascendjax.verification.diagnosis import bit_causes, place_causes, value_causes
from ascendjax.verification.diagnosis.cause import Cause
from ascendjax.verification.diagnosis.error_map import ErrorMap
from ascendjax.verification.diagnosis.hypotheses import (
    accumulator,
    k_steps,
    pad_lanes,
    positions,
    rounding,
    weights,
)
from ascendjax.verification.diagnosis.hypotheses.trials import Hypothesis, Trials, can_recompute
from ascendjax.verification.diagnosis.misplaced_rows import misplaced
from ascendjax.verification.diagnosis.summation import summation_error
from ascendjax.verification.diagnosis.tile_counts import TileCounts
from ascendjax.verification.diagnosis.tile_map import TileMap
from ascendjax.verification.rules import BITWISE, BOUND, Standard

EVERYWHERE: list[Hypothesis] = [
    accumulator.bias_missing_or_doubled,
    rounding.results_truncated,
    rounding.operands_truncated,
    rounding.precision_mode,
    pad_lanes.junk_in_files,
    pad_lanes.junk_of_one_value,
    weights.kernel_flipped,
    k_steps.k_missing,
    positions.strides_swapped,
    positions.padding_shifted,
    weights.weight_layout,
    k_steps.k_added_twice,
    k_steps.steps_mispaired,
    rounding.narrow_accumulator,
]
"""These are tried on outputs from all over the result. The first fit wins, so simple ones lead."""

TILE_BY_TILE: list[Hypothesis] = [
    k_steps.k_missing,
    k_steps.k_added_twice,
    k_steps.steps_mispaired,
    accumulator.stale_accumulator,
]
"""These are tried next, on a few neighbours at a time, as their parameters may differ by tile."""

_COMPLETE_ALONE = ("saturation", "rounding_mode", "misplaced")
"""These causes already say which elements are wrong, so a place would add nothing to them."""


def find_causes(
    errors: ErrorMap,
    standard: Standard,
    *,
    golden: TensorView | None,
    equal_bits: np.ndarray | None,
    reference: Reference | None,
    tiling: Tiling | None,
    tiles: TileCounts | None,
) -> list[Cause]:
    """Return the causes of a failure, with the main one first.

    `errors` must hold at least one error. `tiles` counts them by tile, if the tiling allows that.
    The other arguments are the fields of `Diagnosis` that have the same names.
    """
    with np.errstate(all="ignore"):
        # A result that may be right must not be given a fault's name.
        cause = None if reference is None else summation_error(errors, reference)
        if cause is not None:
            return [cause]

        # Then come the patterns that are plain to see in the values.
        found = value_causes.wrong_layout(errors)
        if reference is not None and reference.bias is not None:
            found += value_causes.wrong_bias(errors, reference)
        found += (
            _causes_in_bits(errors, standard, golden, equal_bits)
            or value_causes.saturation(errors)
            or value_causes.never_written(errors)
        )

        # Next the outputs are recomputed with faults. One that fits says all, so it stands alone.
        if reference is not None and can_recompute(reference):
            trials = Trials(errors, reference, None if tiles is None else tiling)
            # NaNs can look as if they were never written, so this overrules what was found above.
            cause = trials.try_on_nans(pad_lanes.nans_in_files)
            if cause is None and not found:
                cause = trials.try_on_numbers(EVERYWHERE, TILE_BY_TILE)
            if cause is not None:
                return [cause]

        # Then come the weaker signs. In a sum, the order of addition alone can move the last bit.
        is_sum = reference is not None or standard.name == BOUND
        if not found and not is_sum:
            found = value_causes.rounding_mode(errors)
        if not found and golden is not None:
            found = misplaced(errors, golden, is_bitwise=standard.name in BITWISE)

    if found and found[0].code in _COMPLETE_ALONE:
        return found[:1]
    # Last come the places to which the errors are confined.
    return found + _places(errors, tiling, tiles)


def _causes_in_bits(
    errors: ErrorMap, standard: Standard, golden: TensorView | None, equal_bits: np.ndarray | None
) -> list[Cause]:
    """Try the faults of Pack and Compare, if the result could be a register or a mask."""
    dtype = errors.actual.dtype
    holds_bits = standard.name in BITWISE and dtype.kind in "iu"
    if golden is None or not holds_bits or not errors.shape:
        return []
    found = bit_causes.halves_swapped(errors, golden)
    could_be_mask = golden.dtype.itemsize == 1
    if could_be_mask:
        found += (
            bit_causes.bit_order(errors, golden)
            or bit_causes.eq_for_ordering(errors, equal_bits)
            or bit_causes.tail_repeat(errors)
        )
    return found


def _places(errors: ErrorMap, tiling: Tiling | None, tiles: TileCounts | None) -> list[Cause]:
    """Try each kind of place to which a convolution's errors may be confined."""
    if tiles is None:
        return place_causes.border(errors, tiling)
    one_tile = place_causes.one_tile(tiles)
    one_core = place_causes.one_core(tiles) if isinstance(tiles, TileMap) else []
    found = one_tile + one_core + place_causes.tail_tiles(tiles)
    # A single tile may well lie on the border, which then means nothing.
    if not one_tile:
        found += place_causes.border(errors, tiling)
    return found
