"""The 8-bit floats and the 4-bit types, by listing every value and searching among them."""

import bisect
import itertools
import math

import numpy as np


def _hifloat8_magnitude(bits):
    """`bits` is the text of a code's low seven bits."""
    if bits.startswith("0000"):
        return 2.0 ** (int(bits, 2) - 23) if "1" in bits else 0.0
    if bits.startswith("0001"):
        return 1 + int(bits[4:], 2) / 8
    widths = {"001": 0, "01": 1, "10": 2, "11": 3}
    (prefix,) = [each for each in widths if bits.startswith(each)]
    sign, rest = bits[len(prefix)], bits[len(prefix) + 1 :]
    # The exponent's own leading 1 is not stored.
    exponent = int("1" + rest[: widths[prefix]], 2)
    mantissa = rest[widths[prefix] :]
    return 2.0 ** (-exponent if sign == "1" else exponent) * (
        1 + int(mantissa, 2) / 2 ** len(mantissa)
    )


_MAGNITUDES = [_hifloat8_magnitude(f"{code:07b}") for code in range(128)]
_IN_ORDER = sorted(_MAGNITUDES)


def hifloat8_value(code):
    if code == 0x80:
        return math.nan
    magnitude = math.inf if code & 0x7F == 0x6F else _MAGNITUDES[code & 0x7F]
    return -magnitude if code & 0x80 else magnitude


def hifloat8_code(value, mode, saturate):
    """`value` is a NumPy float16 or float32."""
    size = abs(float(value))
    if math.isnan(size):
        return 0 if saturate else 0x80
    if size >= 49152:
        chosen = 49152
    else:
        place = bisect.bisect_right(_IN_ORDER, size)
        low, high = _IN_ORDER[place - 1 : place + 1]
        share = (size - low) / (high - low)
        bits = int(value.view(f"u{value.itemsize}"))
        if mode == "ROUND" or 1 / 8 <= size < 16 or size < 2**-23:
            goes_up = share >= 0.5
        elif value.itemsize == 4:
            goes_up = math.floor(share * 16384) >= bits & 0x3FFF
        else:
            goes_up = math.floor(share * 4) >= 2 * (bits & 1) + 1
        chosen = high if goes_up else low
    code = _MAGNITUDES.index(min(chosen, 32768) if saturate else chosen)
    return code | 0x80 if code and value < 0 else code


FLOAT4 = {
    "float4_e2m1": [0, 0.5, 1, 1.5, 2, 3, 4, 6],
    "float4_e1m2": [0, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 1.75],
}


def float4_codes(values, name, mode):
    with np.errstate(invalid="ignore"):
        values = values.astype(float)
    size, is_negative = np.abs(values), np.signbit(values)
    codes = np.zeros(values.shape, np.uint8)
    for code, (low, high) in enumerate(itertools.pairwise(FLOAT4[name])):
        middle = (low + high) / 2
        codes += {
            "RINT": (size > middle) | ((size == middle) & (code % 2 == 1)),
            "ROUND": size >= middle,
            "TRUNC": size >= high,
            "FLOOR": np.where(is_negative, size > low, size >= high),
            "CEIL": np.where(is_negative, size >= high, size > low),
        }[mode]
    return np.where(np.isnan(values), 0, codes | is_negative.astype(np.uint8) << 3).astype(np.uint8)


def int4_values(values, mode, saturate):
    with np.errstate(invalid="ignore"):
        values = values.astype(float)
        away = np.copysign(np.floor(np.abs(values) + 0.5), values)
        functions = {"FLOOR": np.floor, "CEIL": np.ceil, "TRUNC": np.trunc, "ROUND": lambda _: away}
        whole = functions.get(mode, np.rint)(values)
        kept = np.where(saturate | np.isinf(values), whole.clip(-8, 7), (whole + 8) % 16 - 8)
    return np.nan_to_num(kept).astype(np.int8)
