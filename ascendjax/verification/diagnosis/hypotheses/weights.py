"""Weights that were read in the wrong order."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ascendjax.core.boxes import whole_box
from ascendjax.layout.formats import DataFormat
from ascendjax.layout.stored import StoredTensor
from ascendjax.layout.view import TensorView
from ascendjax.verification.diagnosis.cause import Cause
from ascendjax.verification.diagnosis.hypotheses.probe import Probe, sum_products

_MOST_WEIGHTS = 2**24
"""Each guess at a layout copies the whole weight, so larger ones are not tried."""

_COMMON_ORDERS = ("NCDHW", "NDHWC", "DHWCN")
_PLAIN_ORDERS = (
    *("NDHWC", "DHWCN", "DHWNC", "CNDHW", "CDHWN", "NDCHW"),
    *("NCDWH", "NCHDW", "NCHWD", "NCWDH", "NCWHD"),
)
_FRACTAL_AXES = "D, C1, H, W, N1, N0, C0"
_FRACTAL_ORDERS = (
    "C1, D, H, W, N1, N0, C0",
    "D, H, W, C1, N1, N0, C0",
    "D, C1, H, W, N1, C0, N0",
    "D, C1, H, W, C0, N1, N0",
    "N1, D, C1, H, W, N0, C0",
    "N1, N0, D, C1, H, W, C0",
)


def kernel_flipped(probe: Probe) -> Cause | None:
    """Test whether the kernel was reversed along some of its axes."""
    long_axes = [axis for axis in (1, 2, 3) if probe.weights.shape[axis] > 1]
    flips = [axes for count in (1, 2, 3) for axes in itertools.combinations(long_axes, count)]
    sums = [sum_products(probe.inputs, np.flip(probe.weights, axes)) for axes in flips]
    found = probe.best_sums(sums)
    if found is None:
        return None
    names = ["DHW"[axis - 1] for axis in flips[found]]
    text = f"The kernel was reversed along {', '.join(names)}."
    return probe.cause("kernel_flipped", text, {"axes": names})


def weight_layout(probe: Probe) -> Cause | None:
    """Test whether the weight's bytes were in one layout, and were read as another."""
    if probe.reference.b.size > _MOST_WEIGHTS:
        return None
    first = probe.select(slice(1))
    for stored_as, read_as, weight in _misreadings(probe):
        # Nearly every wrong guess already fails on one output.
        miss = _sums_with(first, weight) - first.sums - first.residual
        fits_first = (np.abs(miss) <= first.tolerance).all()
        if fits_first and probe.is_reproduced_by(_sums_with(probe, weight)):
            text = f"Weights that were stored as {stored_as} were read as {read_as}."
            return probe.cause("weight_layout", text, {"stored_as": stored_as, "read_as": read_as})
    return None


def _sums_with(probe: Probe, weight: TensorView) -> np.ndarray:
    """Return the probe's sums with another weight in place of the layer's."""
    return sum_products(probe.inputs, probe.as_multiplied(probe.gather_stored_weights(weight)))


class _Misreading(NamedTuple):
    stored_as: str
    read_as: str
    weight: TensorView
    """The weight that the device then sees."""


def _misreadings(probe: Probe) -> Iterator[_Misreading]:
    """Give each likely mix-up of two layouts of the weight."""
    weight = probe.reference.b[whole_box(probe.reference.b.shape)]
    for order in _PLAIN_ORDERS:
        axes = ["NCDHW".index(name) for name in order]
        yield _Misreading(order, "NCDHW", TensorView(_stored_in(axes, weight)))
        yield _Misreading("NCDHW", order, TensorView(_read_in(axes, weight, weight.shape)))

    fractal_name = DataFormat.FRACTAL_Z_3D.name
    storage = StoredTensor(
        DataFormat.FRACTAL_Z_3D,
        (),
        weight.shape,
        weight.dtype,
        c0=probe.mode.c0,
        groups=probe.problem.groups,
    )
    fractal = storage.store(weight)
    for order in _FRACTAL_ORDERS:
        axes = [_FRACTAL_AXES.split(", ").index(name) for name in order.split(", ")]
        stored_wrongly = TensorView(_stored_in(axes, fractal), storage)
        read_wrongly = TensorView(_read_in(axes, fractal, fractal.shape), storage)
        yield _Misreading(f"({order})", fractal_name, stored_wrongly)
        yield _Misreading(fractal_name, f"({order})", read_wrongly)

    # Last come a conversion to the fractal format that was forgotten, and one too many.
    for order in _COMMON_ORDERS:
        axes = ["NCDHW".index(name) for name in order]
        unconverted = np.pad(weight.transpose(axes).ravel(), (0, fractal.size - weight.size))
        yield _Misreading(order, fractal_name, TensorView(unconverted, storage))
        converted = fractal.ravel()[: weight.size]
        yield _Misreading(fractal_name, order, TensorView(_read_in(axes, converted, weight.shape)))


def _stored_in(axes: list[int], array: np.ndarray) -> np.ndarray:
    """Return what a reader of the usual order sees, if an array is stored in the order `axes`."""
    return array.transpose(axes).reshape(array.shape)


def _read_in(axes: list[int], data: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the array of `shape` that a reader sees who takes `data` to be in that order."""
    assumed_shape = [shape[axis] for axis in axes]
    return data.reshape(assumed_shape).transpose(np.argsort(axes))
