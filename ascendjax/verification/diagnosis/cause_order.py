"""The order in which causes are tried. Every cause is named here.

A cause that is read off the result is a function that returns a list, which is empty if it does not
fit. To add one, call it below. A hypothesis goes into one of the lists.
"""

import numpy as np

from ascendjax.conv.contractions import ConvContraction
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.cube.reference import Reference
from ascendjax.layout.view import TensorView
from ascendjax.verification.diagnosis import bit_causes, functions, place_causes, value_causes
from ascendjax.verification.diagnosis.cause import Cause
from ascendjax.verification.diagnosis.error_map import ErrorMap
from ascendjax.verification.diagnosis.hypotheses import (
    accumulator,
    k_runs,
    offsets,
    pad_lanes,
    partial_sums,
    positions,
    races,
    rounding,
    transposes,
    way_out,
    weights,
)
from ascendjax.verification.diagnosis.hypotheses.trials import Hypotheses, Trials, can_recompute
from ascendjax.verification.diagnosis.misplaced_rows import misplaced
from ascendjax.verification.diagnosis.summation import summation_error
from ascendjax.verification.diagnosis.swapped_tiles import swapped_tiles
from ascendjax.verification.diagnosis.tile_counts import TileCounts
from ascendjax.verification.diagnosis.tile_map import TileMap
from ascendjax.verification.rules import BITWISE, BOUND, Standard

HYPOTHESES = Hypotheses(
    everywhere=[
        way_out.bias_missing_or_doubled,
        way_out.bias_on_the_wrong_side,
        way_out.scale_truncation,
        rounding.results_truncated,
        rounding.operands_rounded,
        pad_lanes.junk_in_files,
        pad_lanes.junk_of_one_value,
        way_out.scaled,
        accumulator.output_not_zeroed,
        k_runs.k_missing,
        k_runs.sum_overwritten,
        k_runs.core_missing,
        k_runs.last_tails_missing,
        positions.kernel_flipped,
        partial_sums.narrow_accumulator,
        positions.strides_swapped,
        positions.padding_shifted,
        weights.weight_layout,
        transposes.operand_transposed,
        offsets.wrong_offset,
        k_runs.k_added_twice,
    ],
    otherwise=[partial_sums.narrow_values, races.steps_mispaired],
    tile_by_tile=[
        k_runs.k_missing,
        k_runs.k_added_twice,
        offsets.wrong_offset,
        races.steps_mispaired,
        accumulator.stale_accumulator,
    ],
    suspects=[way_out.suspected_activation, way_out.suspected_bias],
)
"""Among causes that fit equally, the earlier one leads, so simple ones come first."""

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

    `errors` must hold at least one error. `tiles` counts them by tile, if the tiles are known.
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
            or functions.activation(errors)
            or value_causes.never_written(errors)
        )
        # The taps of a weight's gradient also change places if its kernel is flipped.
        swaps_go_first = reference is not None and not _is_a_weights_gradient(reference)
        if not found and swaps_go_first:
            found = swapped_tiles(errors)

        # Next the outputs are recomputed with faults. Those say where they act, so need no place.
        is_recomputed = reference is not None and can_recompute(reference)
        if reference is not None and is_recomputed:
            trials = Trials(errors, reference, tiles, HYPOTHESES)
            # NaNs can look as if they were never written, so this overrules what was found above.
            causes = trials.try_on_nans(pad_lanes.nans_in_files)
            if not causes and not found:
                causes = trials.try_on_numbers()
            # A factor says as little about a kernel's lines as a fill does, so it gets its place.
            if causes and causes[0].code != "scaled":
                return causes
            found = causes or found

        # Then come the weaker signs. In a sum, the order of addition alone can move the last bit.
        is_sum = reference is not None or standard.name == BOUND
        if not found and not is_sum:
            found = value_causes.rounding_mode(errors)
        if not found and not is_recomputed:
            found = functions.scaled(errors)
        if not found and golden is not None:
            found = misplaced(errors, golden, is_bitwise=standard.name in BITWISE)
        if not found and not swaps_go_first:
            found = swapped_tiles(errors)

    if found and found[0].code in _COMPLETE_ALONE:
        return found[:1]
    # Last come the places to which the errors are confined.
    return found + _places(errors, reference, tiling, tiles)


def _is_a_weights_gradient(reference: Reference | None) -> bool:
    c = None if reference is None else reference.contraction
    return isinstance(c, ConvContraction) and c.result == "weight"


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


def _places(
    errors: ErrorMap, reference: Reference | None, tiling: Tiling | None, tiles: TileCounts | None
) -> list[Cause]:
    """Try each kind of place to which the errors may be confined."""
    found = []
    if tiles is not None:
        found += place_causes.one_tile(tiles)
        found += place_causes.one_core(tiles) if isinstance(tiles, TileMap) else []
        found += place_causes.tail_tiles(tiles)
    # A single tile may well lie on the border, which then means nothing. A weight has no border.
    is_one_tile = any(cause.code == "one_tile" for cause in found)
    if not is_one_tile and not _is_a_weights_gradient(reference):
        found += place_causes.border(errors, tiling)
    return found
