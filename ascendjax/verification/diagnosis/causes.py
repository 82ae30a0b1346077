"""Likely faults, each named only if it accounts for the wrong values.

A guess is tested on the sample, or a piece at a time until it fails, so a wrong one costs little.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from ascendjax.core.boxes import whole_box
from ascendjax.layout.view import TensorView
from ascendjax.reg.register import REGISTER_BYTES
from ascendjax.verification.bound import Bounds
from ascendjax.verification.diagnosis.errors import ErrorMap
from ascendjax.verification.driver import judge_at_once
from ascendjax.verification.measurement import bit_patterns

Causes = Iterator[tuple[str, str]]

_FEWEST = 4
"""Wrong elements that it takes to tell a pattern from an accident."""
_FIRST_TRY = 64
_STEP = 2**20


def layout_cause(errors: ErrorMap) -> Causes:
    storage, stored, sample = errors.actual.storage, errors.actual.stored, errors.sample
    first_try = sample.where(np.flatnonzero(sample.wrong)[:_FIRST_TRY])
    for name, other in storage.lookalikes().items() if storage else ():
        if math.prod(other.shape) != stored.size:
            continue
        view = TensorView(stored, other)
        _, still_wrong = judge_at_once(view.take(first_try.points), first_try.expected)
        if still_wrong.mean() >= 0.5:
            continue
        outcome, _ = judge_at_once(view.take(sample.points), sample.expected)
        if outcome.passed:
            yield "layout", f"The result is right if read with {name}: its layout is wrong."
            return


def bias_causes(errors: ErrorMap, bias: np.ndarray) -> Causes:
    points, actual, expected, _ = errors.sample.where(errors.sample.wrong)
    if errors.count < _FEWEST or not isinstance(expected, Bounds):
        return
    for code, text, times in (("bias_missing", "missing", -1), ("bias_doubled", "added twice", 1)):
        if expected.would_accept(actual, expected.values + times * bias[points[:, 1]]).all():
            yield code, f"Every wrong value is right if the bias is {text}."


def never_written(errors: ErrorMap) -> Causes:
    actual, values = errors.actual, errors.sample.actual[errors.sample.wrong]

    def is_value(piece: np.ndarray) -> np.ndarray:
        return np.asarray(bit_patterns(piece)[0] == bit_patterns(values[:1])[0][0])

    if errors.count < min(_FEWEST, errors.size) or not is_value(values).all():
        return
    if all((is_value(actual[box]) | ~wrong).all() for box, wrong in errors.pieces()):
        is_all = errors.count == errors.size or (
            is_value(errors.sample.actual).all()
            and all(is_value(actual[box]).all() for box in actual.boxes(_STEP))
        )
        # Overflow and NaN spread through sums, so a part full of them may well have been written.
        if is_all or np.isfinite(values[0]):
            part = "The output" if is_all else "Part of the output"
            yield "never_written", f"{part} looks never written: every wrong value is {values[0]}."


def bit_causes(errors: ErrorMap, golden: TensorView, equal_bits: np.ndarray | None) -> Causes:
    """For masks and registers. `equal_bits` is what Compare gives for the same sources with EQ."""
    ours, theirs = _bytes(errors.actual), _bytes(golden)
    if ours.size % REGISTER_BYTES == 0 and _equal_after(_halves_swapped, ours, theirs):
        text = "Each register's halves are swapped: LOWEST and HIGHEST are mixed up."
        yield "halves_swapped", text
    if golden.dtype.itemsize > 1:
        return
    is_eq = equal_bits is not None and _equal_after(np.asarray, ours, equal_bits.ravel())
    if _equal_after(_bits_reversed, ours, theirs):
        yield "bit_order", "The bits of each byte are reversed; lane 0 is the least significant."
    elif is_eq and ours.any():
        text = "The result is that of EQ, which A2 and A3 compute for any int32 mode."
        yield "eq_for_ordering", text
    elif is_eq:
        text = "The result is all zero, which is also that of EQ on these sources."
        yield "eq_for_ordering", text
        yield from never_written(errors)
    elif errors.count >= _FEWEST:
        yield from _tail_repeat(errors)


def _tail_repeat(errors: ErrorMap) -> Causes:
    *outer, length = errors.shape
    # A repeat gives 8 bytes of 32-bit lanes, or 16 of 16-bit ones.
    for size in (size for size in (8, 16) if size < length):
        box = (*whole_box(tuple(outer)), slice(length - size, length))
        if errors.counts_in([box]) == [errors.count] and np.ptp(tail := errors.actual[box]) == 0:
            text = f"The last repeat was dropped: its {size} bytes are all {tail.flat[0]}."
            yield "tail_repeat", text
            return


def _bytes(view: TensorView) -> np.ndarray:
    return np.ascontiguousarray(view.stored).reshape(-1).view(np.uint8)


def _equal_after(
    change: Callable[[np.ndarray], np.ndarray], ours: np.ndarray, theirs: np.ndarray
) -> bool:
    steps = (slice(at, at + _STEP) for at in range(0, ours.size, _STEP))
    same = (np.array_equal(change(ours[step]), theirs[step]) for step in steps)
    return ours.size == theirs.size and all(same)


def _halves_swapped(octets: np.ndarray) -> np.ndarray:
    return octets.reshape(-1, 2, REGISTER_BYTES // 2)[:, ::-1].ravel()


def _bits_reversed(octets: np.ndarray) -> np.ndarray:
    return np.packbits(np.unpackbits(octets), bitorder="little")
