"""Weights that were read in the wrong order."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ascendjax.conv.contractions import ConvContraction, is_forward
from ascendjax.core.boxes import whole_box
from ascendjax.cube.reference.gathering import values_at
from ascendjax.layout.formats import DataFormat
from ascendjax.layout.groups import GroupedWeight
from ascendjax.layout.stored import StoredTensor
from ascendjax.layout.view import TensorView
from ascendjax.verification.diagnosis.hypotheses.fitting import Fault, best_fault, cause_at
from ascendjax.verification.diagnosis.hypotheses.probe import Probe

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


def weight_layout(probe: Probe) -> Fault | None:
    """Test whether the weight's bytes were in one layout, and were read as another."""
    c = probe.contraction
    reads_a_weight = isinstance(c, ConvContraction) and c.result != "weight"
    if not reads_a_weight or probe.reference.b.size > _MOST_WEIGHTS:
        return None
    for stored_as, read_as, weight in _misreadings(probe):
        text = f"Weights that were stored as {stored_as} were read as {read_as}."
        cause = cause_at(probe, "weight_layout", text, {"stored_as": stored_as, "read_as": read_as})
        # Each holds a copy of the weight, so they are tried one by one.
        fault = best_fault(probe, [Fault(cause, functools.partial(_change, weight))])
        if fault is not None:
            return fault
    return None


def _change(weight: TensorView, probe: Probe) -> np.ndarray:
    return probe.change_from("b", stored_weights(probe, weight))


def stored_weights(probe: Probe, weight: TensorView) -> np.ndarray:
    """Gather the factors from a weight. A forward pass also reads FRACTAL_Z_3D's pad lanes."""
    storage = weight.storage
    c0 = probe.orders.c0
    is_fractal = storage is not None and storage.data_format is DataFormat.FRACTAL_Z_3D
    if (
        storage is None
        or not is_fractal
        or storage.lanes != c0
        or not is_forward(probe.contraction)
    ):
        return probe.gather("b", weight)
    # Seen as a weight without groups whose channels fill their blocks, every lane is data.
    grouped = GroupedWeight(weight.shape, storage.groups, c0)
    outputs, _, *kernel = grouped.dense_shape
    shape = (outputs, probe.orders.shape[-1], *kernel)
    dense = StoredTensor(DataFormat.FRACTAL_Z_3D, (), shape, weight.dtype, c0=c0)
    index = grouped.dense_index(tuple(probe.contraction.b.indices(probe.coordinates)))
    return values_at(TensorView(weight.stored, dense), index)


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
        c0=probe.orders.c0,
        groups=probe.contraction.size(probe.contraction.groups),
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
