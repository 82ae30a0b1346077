"""Cast, on float64 values: gfloat rounds to floats, and NumPy to whole numbers."""

import gfloat
import gfloat.formats
import numpy as np

FORMATS = {
    "float16": gfloat.formats.format_info_binary16,
    "bfloat16": gfloat.formats.format_info_bfloat16,
    "float32": gfloat.formats.format_info_binary32,
}
DIRECTIONS = {
    "NONE": gfloat.RoundMode.TiesToEven,
    "RINT": gfloat.RoundMode.TiesToEven,
    "FLOOR": gfloat.RoundMode.TowardNegative,
    "CEIL": gfloat.RoundMode.TowardPositive,
    "ROUND": gfloat.RoundMode.TiesToAway,
    "TRUNC": gfloat.RoundMode.TowardZero,
    "ODD": gfloat.RoundMode.TowardZero,
}


def whole(values, mode):
    if mode == "ROUND":
        return np.copysign(np.floor(np.abs(values) + 0.5), values)
    return {"FLOOR": np.floor, "CEIL": np.ceil, "TRUNC": np.trunc}.get(mode, np.rint)(values)


def to_float(values, dtype, mode, saturate):
    out = gfloat.round_ndarray(FORMATS[dtype.name], values, DIRECTIONS[mode]).astype(dtype)
    if mode == "ODD":
        out.view("u2")[out.astype("f8") != values] |= 1
    if saturate and dtype.itemsize == 2:
        largest = FORMATS[dtype.name].max
        out = np.nan_to_num(out.astype("f8"), posinf=largest, neginf=-largest).astype(dtype)
    return out


def to_integer(values, dtype, mode, saturate):
    limits = np.iinfo(dtype)
    values = np.nan_to_num(whole(values, mode), posinf=limits.max, neginf=limits.min)
    if saturate:
        return values.clip(limits.min, limits.max).astype(dtype)
    return np.fmod(values, 2.0**32).astype("i8").astype(dtype)


def cast(x, dtype, mode, saturate, zero_keeps_sign=False):
    saturate = saturate or (
        x.dtype.kind == "i"
        and np.dtype(dtype).kind == "u"
        and np.dtype(dtype).itemsize > x.itemsize
    )
    with np.errstate(all="ignore"):
        values, dtype = x.astype("f8"), np.dtype(dtype)
        if x.dtype == dtype:
            return (whole(values, mode) + (-0.0 if zero_keeps_sign else 0.0)).astype(dtype)
        return (to_float if dtype.name in FORMATS else to_integer)(values, dtype, mode, saturate)
