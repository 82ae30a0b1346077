"""Likely faults, each named only if it accounts for the wrong values."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from ascendjax.reg.register import REGISTER_BYTES
from ascendjax.verification.evidence import Evidence
from ascendjax.verification.pass_rules import bit_patterns

Causes = Iterator[tuple[str, str]]

_FEWEST = 4
"""Wrong elements that it takes to tell a pattern from an accident."""


def value_causes(evidence: Evidence, wrong: np.ndarray, equal_bits: np.ndarray | None) -> Causes:
    """`equal_bits` is what Compare gives for the same sources with EQ, if they are known."""
    if evidence.storage is not None:
        yield from _layout(evidence)
    actual, expected = np.asarray(evidence.actual), np.asarray(evidence.expected)
    if evidence.bias is not None:
        yield from _bias(evidence, np.asarray(evidence.bias), wrong)
    if evidence.standard.name == "exact" and actual.dtype.kind in "iu" and actual.ndim:
        named = list(_bit_faults(actual, expected, wrong, equal_bits))
        yield from named
        if named:
            return
    yield from _never_written(actual, wrong)


def _layout(evidence: Evidence) -> Causes:
    storage, stored = evidence.storage, np.asarray(evidence.stored)
    assert storage is not None
    for name, other in storage.lookalikes().items():
        if math.prod(other.shape) == stored.size and evidence.verdict(other.load(stored)).passed:
            yield "layout", f"The result is right if read with {name}: its layout is wrong."
            return


def _bias(evidence: Evidence, bias: np.ndarray, wrong: np.ndarray) -> Causes:
    sums, bias = np.asarray(evidence.expected), bias[:, None, None, None]
    for code, text, times in (("bias_missing", "missing", -1), ("bias_doubled", "added twice", 1)):
        guess = dataclasses.replace(evidence, expected=sums + times * bias)
        if wrong.sum() >= _FEWEST and not (guess.verdict(evidence.actual).wrong & wrong).any():
            yield code, f"Every wrong value is right if the bias is {text}."


def _never_written(actual: np.ndarray, wrong: np.ndarray) -> Causes:
    if wrong.sum() >= min(_FEWEST, wrong.size) and _is_constant(actual[wrong]):
        value = actual[wrong][0]
        # Overflow and NaN spread through sums, so a part full of them may well have been written.
        if wrong.all() or _is_constant(actual) or np.isfinite(value.astype(np.float64)):
            part = "The output" if _is_constant(actual) else "Part of the output"
            yield "never_written", f"{part} looks never written: every wrong value is {value}."


def _is_constant(values: np.ndarray) -> bool:
    return all((bits == bits.ravel()[0]).all() for bits in bit_patterns(values))


def _bit_faults(
    actual: np.ndarray, expected: np.ndarray, wrong: np.ndarray, equal_bits: np.ndarray | None
) -> Causes:
    ours, theirs = (np.ascontiguousarray(a).reshape(-1).view(np.uint8) for a in (actual, expected))
    if ours.size % REGISTER_BYTES == 0:
        swapped = theirs.reshape(-1, 2, REGISTER_BYTES // 2)[:, ::-1]
        if np.array_equal(ours, swapped.ravel()):
            yield (
                "halves_swapped",
                "Each register's halves are swapped: LOWEST and HIGHEST are mixed up.",
            )
    if actual.itemsize > 1:
        return
    if np.array_equal(np.packbits(np.unpackbits(ours), bitorder="little"), theirs):
        yield "bit_order", "The bits of each byte are reversed; lane 0 is the least significant."
    elif equal_bits is not None and np.array_equal(ours, equal_bits.ravel()) and ours.any():
        yield (
            "eq_for_ordering",
            "The result is that of EQ, which A2 and A3 compute for any int32 mode.",
        )
    elif equal_bits is not None and np.array_equal(ours, equal_bits.ravel()):
        yield (
            "eq_for_ordering",
            "The result is all zero, which is also that of EQ on these sources.",
        )
        yield from _never_written(actual, wrong)
    else:
        # A repeat gives 8 bytes of 32-bit lanes, or 16 of 16-bit ones.
        for size in (8, 16):
            head, tail = wrong[..., :-size], actual[..., -size:]
            if head.size and not head.any() and wrong.sum() >= _FEWEST and _is_constant(tail):
                yield (
                    "tail_repeat",
                    f"The last repeat was dropped: its {size} bytes are all {tail.flat[0]}.",
                )
                return
