"""Weights that were read in the wrong order."""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np

from ascendjax.core.boxes import whole_box
from ascendjax.layout.formats import DataFormat
from ascendjax.layout.stored import StoredTensor
from ascendjax.layout.view import TensorView
from ascendjax.verification.diagnosis.probe import Cause, Probe, dot

_MOST_WEIGHTS = 2**24
_PLAIN = ("N", "C", "D", "H", "W")
_PLAIN_ORDERS = [
    *map(tuple, ("NDHWC", "DHWCN", "DHWNC", "CNDHW", "CDHWN", "NDCHW")),
    *(("N", "C", *taps) for taps in list(itertools.permutations("DHW"))[1:]),
]
_FRACTAL = ("D", "C1", "H", "W", "N1", "N0", "C0")
_FRACTAL_ORDERS = [
    tuple(order.split())
    for order in (
        "C1 D H W N1 N0 C0",
        "D H W C1 N1 N0 C0",
        "D C1 H W N1 C0 N0",
        "D C1 H W C0 N1 N0",
        "N1 D C1 H W N0 C0",
        "N1 N0 D C1 H W C0",
    )
]


def kernel_flipped(probe: Probe) -> Cause | None:
    long = [axis for axis in (1, 2, 3) if probe.weights.shape[axis] > 1]
    flips = [axes for count in (1, 2, 3) for axes in itertools.combinations(long, count)]
    found = probe.first_fitting([dot(probe.inputs, np.flip(probe.weights, axes)) for axes in flips])
    if found is None:
        return None
    names = ["DHW"[axis - 1] for axis in flips[found]]
    return probe.cause(
        "kernel_flipped", f"The kernel was reversed along {', '.join(names)}.", axes=names
    )


def weight_layout(probe: Probe) -> Cause | None:
    weight = probe.tensors[1]
    if weight.size > _MOST_WEIGHTS:
        return None
    # Nearly every wrong guess already fails on one output.
    one = dataclasses.replace(probe, points=probe.points[:1])
    for held, read, misread in _misreadings(weight[whole_box(weight.shape)], probe):
        first = dot(probe.inputs[:1], probe.multiplied(one.stored_weights(misread)))[0]
        if not abs(first - probe.products[0] - probe.residual[0]) <= probe.tolerance[0]:
            continue
        if (
            probe.first_fitting(
                [dot(probe.inputs, probe.multiplied(probe.stored_weights(misread)))]
            )
            == 0
        ):
            text = f"Weights that were stored as {held} were read as {read}."
            return probe.cause("weight_layout", text, stored_as=held, read_as=read)
    return None


def _misreadings(weight: np.ndarray, probe: Probe) -> Iterator[tuple[str, str, TensorView]]:
    """The format that the bytes had, the one that they were taken for, and what they then say."""
    groups = probe.problem.groups
    storage = StoredTensor(
        DataFormat.FRACTAL_Z_3D, (), weight.shape, weight.dtype, probe.mode.c0, groups=groups
    )
    fractal = storage.store(weight)
    for order in _PLAIN_ORDERS:
        as_held, as_read = _reordered(weight, _PLAIN, order)
        yield "".join(order), "NCDHW", TensorView(as_held)
        yield "NCDHW", "".join(order), TensorView(as_read)
    for order in _FRACTAL_ORDERS:
        as_held, as_read = _reordered(fractal, _FRACTAL, order)
        yield f"({', '.join(order)})", "FRACTAL_Z_3D", TensorView(as_held, storage)
        yield "FRACTAL_Z_3D", f"({', '.join(order)})", TensorView(as_read, storage)
    for order in (_PLAIN, *_PLAIN_ORDERS[:2]):
        axes = [_PLAIN.index(name) for name in order]
        held = weight.transpose(axes)
        padded = np.pad(held.ravel(), (0, fractal.size - weight.size))
        yield "".join(order), "FRACTAL_Z_3D", TensorView(padded, storage)
        start = fractal.ravel()[: weight.size].reshape(held.shape)
        yield "FRACTAL_Z_3D", "".join(order), TensorView(start.transpose(np.argsort(axes)))


def _reordered(
    array: np.ndarray, names: tuple[str, ...], order: tuple[str, ...]
) -> list[np.ndarray]:
    """If it was stored in that order and read in its own, and the other way round."""
    axes = [names.index(name) for name in order]
    held = array.transpose(axes)
    return [held.reshape(array.shape), array.reshape(held.shape).transpose(np.argsort(axes))]
