"""Conv3D in float64, and the tiling rules in plain ints."""

import itertools
import math

import numpy as np


def conv3d(x, weight, bias=None, stride=(1, 1, 1), padding=(0,) * 6, dilation=(1, 1, 1)):
    """The channels tell the groups."""
    if (groups := x.shape[1] // weight.shape[1]) > 1:
        pairs = zip(np.split(x, groups, 1), np.split(weight, groups), strict=True)
        total = np.hstack([conv3d(*pair, None, stride, padding, dilation) for pair in pairs])
        return total if bias is None else total + bias.astype(np.float64)[:, None, None, None]
    x = np.pad(x.astype(np.float64), [(0, 0), (0, 0), padding[:2], padding[2:4], padding[4:]])
    kernel = weight.shape[2:]
    out = [(x.shape[2 + i] - (kernel[i] - 1) * dilation[i] - 1) // stride[i] + 1 for i in range(3)]
    total = np.zeros((x.shape[0], weight.shape[0], *out))
    for tap in itertools.product(*map(range, kernel)):
        d, h, w = (tap[i] * dilation[i] + stride[i] * np.arange(out[i]) for i in range(3))
        window = x[:, :, d][:, :, :, h][..., w]
        total += np.einsum("ncdhw,oc->nodhw", window, weight[:, :, *tap].astype(np.float64))
    return total if bias is None else total + bias.astype(np.float64)[:, None, None, None]


def gradients(x, weight, grad, stride, padding, dilation):
    """For the input and the weight, an output position at a time."""
    x, weight, grad = (each.astype(np.float64) for each in (x, weight, grad))
    (n, _, *sizes), (co, ci, *kernel) = x.shape, weight.shape
    groups = x.shape[1] // ci
    x = np.pad(x, [(0, 0), (0, 0), padding[:2], padding[2:4], padding[4:]])
    x, weight = x.reshape(n, groups, ci, *x.shape[2:]), weight.reshape(groups, -1, ci, *kernel)
    of_x, of_weight = np.zeros_like(x), np.zeros_like(weight)
    for at in np.ndindex(grad.shape[2:]):
        window = (
            ...,
            *np.ix_(*(at[i] * stride[i] + dilation[i] * np.arange(kernel[i]) for i in range(3))),
        )
        here = grad[:, :, *at].reshape(n, groups, -1)
        of_x[window] += np.einsum("ngo,gocdhw->ngcdhw", here, weight)
        of_weight += np.einsum("ngo,ngcdhw->gocdhw", here, x[window])
    inside = (slice(padding[2 * i], padding[2 * i] + sizes[i]) for i in range(3))
    return of_x[..., *inside].reshape(n, -1, *sizes), of_weight.reshape(co, ci, *kernel)


def hf32(values, bits=11):
    """By arithmetic: to the nearest multiple of the last kept bit, with ties to even."""
    with np.errstate(over="ignore", invalid="ignore"):
        values = values.astype(np.float64)
        step = np.ldexp(1.0, np.maximum(np.frexp(values)[1] - 1, -126) - bits)
        return (np.rint(values / step) * step).astype(np.float32)


def buffer_bytes(t, bias_bytes, item=2):
    double = [2 if t.pBufferFlag & bit else 1 for bit in (1, 2, 4, 8, 16)]
    rows_out = min(t.mAL1, t.singleCoreM) // t.orgWo + 2
    rows_in = min(t.orgHi, (rows_out - 1) * t.strideH + (t.kernelH - 1) * t.dilationH + 1)
    al1 = t.kAL1 // (t.kernelH * t.kernelW * 32 // item) * 32 * rows_in * t.orgWi * double[3]
    bias = (math.ceil(t.singleCoreCo / 16) * 16 if t.biasFullLoadFlag else t.nL0) * bias_bytes
    return {
        "L1": al1 + t.kBL1 * t.nBL1 * item * double[4] + bias,
        "L0A": t.mL0 * t.kL0 * item * double[0],
        "L0B": t.kL0 * t.nL0 * item * double[1],
        "L0C": t.mL0 * t.nL0 * 4 * double[2],
        "BT": t.nL0 * 4 if bias_bytes else 0,
    }


def fits_a2(t, bias_bytes, item=2):
    room = {"L1": 524032, "L0A": 65536, "L0B": 65536, "L0C": 131072, "BT": 1024}
    return all(size <= room[name] for name, size in buffer_bytes(t, bias_bytes, item).items())
