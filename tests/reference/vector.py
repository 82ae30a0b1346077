"""Compare and Pack, on values, one lane at a time where it matters."""

import operator

import numpy as np

MODES = ["LT", "GT", "EQ", "LE", "GE", "NE"]


def compare(a, b, mode, nan_is_unequal):
    if "float" in a.dtype.name:
        with np.errstate(invalid="ignore"):
            a, b = a.astype(np.float64), b.astype(np.float64)
    if mode == "NE" and not nan_is_unequal:
        lanes = (a < b) | (a > b)
    else:
        lanes = getattr(operator, mode.lower())(a, b)
    return np.packbits(lanes, axis=-1, bitorder="little")


def read_repeats(buffer, repeats, block_stride, repeat_stride):
    per_block = 32 // buffer.itemsize
    lanes = []
    for repeat in range(repeats):
        for block in range(8):
            start = (repeat * repeat_stride + block * block_stride) * per_block
            lanes += range(start, start + per_block)
    return buffer[np.array(lanes, int)]


def mask_lanes(mask, lanes):
    if isinstance(mask, int):
        return [lane < mask for lane in range(lanes)]
    return [bool(mask[lane // 64] >> lane % 64 & 1) for lane in range(lanes)]


def pack(register, part):
    width = 4 * register.itemsize
    result = [0] * (256 * 8 // width)
    for lane, value in enumerate(register.tolist()):
        result[lane + (len(register) if part == "HIGHEST" else 0)] = value % 2**width
    return np.array(result, f"uint{width}")
