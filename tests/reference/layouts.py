"""Every format by its index law: where the element at a logical index is stored."""

import math

import numpy as np

MATRIX = ["ND", "NZ", "ZZ", "ZN"]
IMAGE = ["NCHW", "NHWC", "HWCN", "NC1HWC0", "FRACTAL_Z"]
VOLUME = ["NCDHW", "NDHWC", "DHWCN", "DHWNC", "NDC1HWC0", "FRACTAL_Z_3D"]


def _blocks(size, lanes):
    return (size + lanes - 1) // lanes


def _matrix_law(name, shape, z):
    (R, C), (r, c) = shape, np.indices(shape)
    return {
        "ND": ((R, C), (r, c)),
        "NZ": ((_blocks(C, z), _blocks(R, 16), 16, z), (c // z, r // 16, r % 16, c % z)),
        "ZZ": ((_blocks(R, 16), _blocks(C, z), 16, z), (r // 16, c // z, r % 16, c % z)),
        "ZN": ((_blocks(R, z), _blocks(C, 16), 16, z), (r // z, c // 16, c % 16, r % z)),
    }[name]


def _image_law(name, shape, z):
    (N, C, H, W), (n, c, h, w) = shape, np.indices(shape)
    return {
        "NCHW": ((N, C, H, W), (n, c, h, w)),
        "NHWC": ((N, H, W, C), (n, h, w, c)),
        "HWCN": ((H, W, C, N), (h, w, c, n)),
        "NC1HWC0": ((N, _blocks(C, z), H, W, z), (n, c // z, h, w, c % z)),
        "FRACTAL_Z": (
            (_blocks(C, z) * H * W, _blocks(N, 16), 16, z),
            ((c // z * H + h) * W + w, n // 16, n % 16, c % z),
        ),
    }[name]


def _volume_law(name, shape, z):
    (N, C, D, H, W), (n, c, d, h, w) = shape, np.indices(shape)
    return {
        "NCDHW": ((N, C, D, H, W), (n, c, d, h, w)),
        "NDHWC": ((N, D, H, W, C), (n, d, h, w, c)),
        "DHWCN": ((D, H, W, C, N), (d, h, w, c, n)),
        "DHWNC": ((D, H, W, N, C), (d, h, w, n, c)),
        "NDC1HWC0": ((N, D, _blocks(C, z), H, W, z), (n, d, c // z, h, w, c % z)),
        "FRACTAL_Z_3D": (
            (D, _blocks(C, z), H, W, _blocks(N, 16), 16, z),
            (d, c // z, h, w, n // 16, n % 16, c % z),
        ),
    }[name]


def store(logical, name, c0=16, fill=0):
    """`fill` goes in the pad lanes."""
    law = {2: _matrix_law, 4: _image_law, 5: _volume_law}[logical.ndim]
    shape, index = law(name, logical.shape, c0)
    stored = np.full(shape, fill, logical.dtype)
    stored[index] = logical
    return stored


def pad_hw(logical, fill=0):
    """TransData's NCDHW buffer."""
    N, C, D, H, W = logical.shape
    n, c, d, h, w = np.indices(logical.shape)
    buffer = np.full((N, C, D, 16 * _blocks(H * W, 16)), fill, logical.dtype)
    buffer[n, c, d, h * W + w] = logical
    return buffer


def merged_groups(ci, co, groups, c0):
    """How many groups go together, and how many such there are. The channels are one group's."""
    together = min(groups, math.lcm(math.lcm(ci, c0) // ci, math.lcm(co, 16) // co))
    return together, _blocks(groups, together)


def store_weight(weight, groups, c0=16, fill=0):
    """FRACTAL_Z_3D with groups. `fill` goes in the pad lanes, and between the groups."""
    (outputs, ci, KD, KH, KW), (o, i, kd, kh, kw) = weight.shape, np.indices(weight.shape)
    co = outputs // groups
    together, count = merged_groups(ci, co, groups, c0)
    shape = (count * KD, _blocks(together * ci, c0), KH, KW, _blocks(together * co, 16), 16, c0)
    merged, place = divmod(o // co, together)
    lane, row = place * ci + i, place * co + o % co
    stored = np.full(shape, fill, weight.dtype)
    stored[merged * KD + kd, lane // c0, kh, kw, row // 16, row % 16, lane % c0] = weight
    return stored
