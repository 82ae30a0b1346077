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


def element(repeat, lane, itemsize, block_stride, repeat_stride):
    block, within = divmod(lane * itemsize, 32)
    return (32 * (repeat * repeat_stride + block * block_stride) + within) // itemsize


def bit(words, index):
    return int.from_bytes(words.tobytes(), "little") >> index & 1


def select(sel_mask, src0, src1, mode, mask, repeats, strides, dst):
    out, size = dst.copy(), dst.itemsize
    for repeat in range(repeats):
        for lane, is_on in enumerate(mask_lanes(mask, 256 // size)):
            to, first, second = (element(repeat, lane, size, *strides[i::3]) for i in range(3))
            if is_on and bit(sel_mask, lane + (repeat * 256 // size if mode else 0)):
                out[to] = src0[first]
            elif is_on:
                out[to] = src1 if mode == 1 else src1[second]
    return out


def gather_mask(src, pattern, lanes, params):
    block_stride, repeats, repeat_stride, pattern_stride = params
    kept = []
    for repeat in range(repeats):
        for lane in range(lanes):
            if isinstance(pattern, int):
                keeps = [lane % 2 == 0, lane % 2, *(lane % 4 == i for i in range(4)), True]
                keep = keeps[pattern - 1]
            else:
                keep = bit(pattern, repeat * pattern_stride * 256 + lane)
            if keep:
                kept.append(element(repeat, lane, src.itemsize, block_stride, repeat_stride))
    return src[np.array(kept, int)]
