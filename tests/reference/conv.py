"""Conv3D in float64, and the tiling rules in plain ints."""

import itertools
import math

import numpy as np


def conv3d(x, weight, bias=None, stride=(1, 1, 1), padding=(0,) * 6, dilation=(1, 1, 1)):
    x = np.pad(x.astype(np.float64), [(0, 0), (0, 0), padding[:2], padding[2:4], padding[4:]])
    kernel = weight.shape[2:]
    out = [(x.shape[2 + i] - (kernel[i] - 1) * dilation[i] - 1) // stride[i] + 1 for i in range(3)]
    total = np.zeros((x.shape[0], weight.shape[0], *out))
    for tap in itertools.product(*map(range, kernel)):
        d, h, w = (tap[i] * dilation[i] + stride[i] * np.arange(out[i]) for i in range(3))
        window = x[:, :, d][:, :, :, h][..., w]
        total += np.einsum("ncdhw,oc->nodhw", window, weight[:, :, *tap].astype(np.float64))
    return total if bias is None else total + bias.astype(np.float64)[:, None, None, None]


def buffer_bytes(t, bias_bytes):
    double = [2 if t.pBufferFlag & bit else 1 for bit in (1, 2, 4, 8, 16)]
    rows_out = min(t.mAL1, t.singleCoreM) // t.orgWo + 2
    rows_in = min(t.orgHi, (rows_out - 1) * t.strideH + (t.kernelH - 1) * t.dilationH + 1)
    al1 = t.kAL1 // (t.kernelH * t.kernelW * 16) * 16 * rows_in * t.orgWi * 2 * double[3]
    bias = (math.ceil(t.singleCoreCo / 16) * 16 if t.biasFullLoadFlag else t.nL0) * bias_bytes
    return {
        "L1": al1 + t.kBL1 * t.nBL1 * 2 * double[4] + bias,
        "L0A": t.mL0 * t.kL0 * 2 * double[0],
        "L0B": t.kL0 * t.nL0 * 2 * double[1],
        "L0C": t.mL0 * t.nL0 * 4 * double[2],
        "BT": t.nL0 * 4 if bias_bytes else 0,
    }


def fits_a2(t, bias_bytes):
    room = {"L1": 524032, "L0A": 65536, "L0B": 65536, "L0C": 131072, "BT": 1024}
    return all(size <= room[name] for name, size in buffer_bytes(t, bias_bytes).items())
