"""Operands or results that were rounded in the wrong way."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from ascendjax.core.chips import get_soc
from ascendjax.core.dtypes import is_float
from ascendjax.core.errors import listed
from ascendjax.cube.mode import BFLOAT16, FLOAT16, FLOAT32, hf32_mode
from ascendjax.verification.diagnosis.hypotheses.fitting import (
    MARGIN_BITS,
    Fault,
    best_fault,
    cause_at,
)
from ascendjax.verification.diagnosis.hypotheses.probe import (
    OPERANDS,
    Operand,
    Probe,
    sum_products,
)

_HF32_BITS = get_soc("A2").product.hf32_mantissa_bits
_HF32_BITS_OF_950 = get_soc("950").product.hf32_mantissa_bits

_MODES_FOR_FLOAT32 = {
    "float32": FLOAT32,
    "HF32": hf32_mode(_HF32_BITS),
    f"HF32 with the 950's {_HF32_BITS_OF_950} bits": hf32_mode(_HF32_BITS_OF_950),
}
"""These are the modes in which the cube multiplies float32 operands, under their names."""

_ONE_OR_BOTH: list[tuple[Operand, ...]] = [OPERANDS, ("a",), ("b",)]

_Rounding: TypeAlias = Callable[[np.ndarray], np.ndarray]


def results_truncated(probe: Probe) -> Fault | None:
    """Test whether each sum was rounded toward zero, to the result's type."""
    # Each output tells only a direction, which is one bit of evidence.
    if len(probe) < MARGIN_BITS or not is_float(probe.reference.dtype):
        return None
    lost = np.abs(probe.expected) - np.abs(probe.actual)
    has_same_sign = probe.expected * probe.actual >= 0
    is_within_a_step = lost < 2 * probe.rounding_error + probe.addition_error
    if not (has_same_sign & (lost > 0) & is_within_a_step).all():
        return None

    def change(probe: Probe) -> np.ndarray:
        # The result lies within half a step of this.
        return np.asarray(-np.sign(probe.expected) * probe.rounding_error)

    text = "The results were rounded toward zero, not to nearest."
    return Fault(cause_at(probe, "truncation", text), change)


def operands_rounded(probe: Probe) -> Fault | None:
    """Test whether the cube got its operands with other digits than the layer's mode leaves."""
    if probe.mode.adds_exactly:
        return None
    fault = best_fault(probe, list(_narrowings(probe)))
    if fault is None and probe.raw["a"].dtype == np.float32:
        return best_fault(probe, list(_other_modes(probe)))
    return fault


def _other_modes(probe: Probe) -> Iterator[Fault]:
    """Give the faults in which float32 operands stay float32."""
    wanted = probe.mode.name
    for name, mode in _MODES_FOR_FLOAT32.items():
        if mode.reads_operands_like(probe.mode):
            wanted = name
    for name, mode in _MODES_FOR_FLOAT32.items():
        text = f"The cube ran in {name}, not {wanted}."
        cause = cause_at(probe, "precision_mode", text, {"mode": name})
        for rounds_bias in (False, True):
            yield Fault(
                cause, functools.partial(_change, mode.round_operand, OPERANDS, rounds_bias)
            )

    cut = functools.partial(_cut, probe.mode.hf32_mantissa_bits or _HF32_BITS)
    cause = cause_at(probe, "truncation", "The operands were cut to HF32, toward zero.")
    yield Fault(cause, functools.partial(_change, cut, OPERANDS, False))


def _narrowings(probe: Probe) -> Iterator[Fault]:
    """Give the faults in which one operand, or both, passed through a 16-bit type."""
    names = dict(zip(OPERANDS, probe.contraction.operand_names, strict=True))
    for mode, kept_bits in ((FLOAT16, 10), (BFLOAT16, 7)):
        if mode.operand_dtype == probe.mode.operand_dtype:
            continue
        roundings: dict[str, _Rounding] = {
            "rounded": mode.round_operand,
            "cut": functools.partial(_cut, kept_bits),
        }
        for verb, operands in itertools.product(roundings, _ONE_OR_BOTH):
            which = [names[operand] for operand in operands]
            text = f"Before multiplying, the device {verb} the {listed(which)} to {mode.name}."
            if (mode, verb, operands) == (FLOAT16, "rounded", OPERANDS):
                text += " The 950's HF32 keeps the same digits."
            details: dict[str, object] = {"dtype": mode.name, "mode": mode.name, "operands": which}
            cause = cause_at(probe, "narrow_operands", text, details)
            for rounds_bias in {False, bool(probe.column_biases.any())}:
                change = functools.partial(_change, roundings[verb], operands, rounds_bias)
                yield Fault(cause, change)
                if operands == OPERANDS and verb == "rounded":
                    # A kernel in that type may round its result to it as well.
                    yield Fault(cause, functools.partial(_rounded_too, mode.dtype, change))


def _cut(kept_bits: int, values: np.ndarray) -> np.ndarray:
    dropped_bits = np.finfo(np.float32).nmant - kept_bits
    return ((values.view(np.uint32) >> dropped_bits) << dropped_bits).view(np.float32)


def _change(
    rounding: _Rounding, operands: tuple[Operand, ...], rounds_bias: bool, probe: Probe
) -> np.ndarray:
    def rounded(values: np.ndarray) -> np.ndarray:
        return rounding(values.astype(np.float32)).astype(np.float32)

    a = rounded(probe.raw["a"]) if "a" in operands else probe.a
    b = rounded(probe.raw["b"]) if "b" in operands else probe.b
    bias = rounded(probe.bias) if rounds_bias else probe.bias
    return sum_products(a, b) - probe.sums + bias - probe.bias


def _rounded_too(
    dtype: np.dtype, change: Callable[[Probe], np.ndarray], probe: Probe
) -> np.ndarray:
    """Round a fault's outputs to a type. Near a tie, they may go either way."""
    values = probe.expected + change(probe)
    low, high = ((values + side * probe.addition_error).astype(dtype) for side in (-1, 1))
    nearest = np.where(high.astype(float) == probe.actual, high, low)
    return nearest.astype(float) - probe.expected
