"""An operand whose matrix was read transposed: as a whole, or within each of the cube's blocks."""

import functools
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from ascendjax.conv.contractions import ConvContraction
from ascendjax.core.args import Shape
from ascendjax.core.arith import round_up
from ascendjax.cube.contraction import Contraction, Names, lengths
from ascendjax.cube.mode import GRANULE
from ascendjax.verification.diagnosis.hypotheses.fitting import Fault, best_fault, cause_at
from ascendjax.verification.diagnosis.hypotheses.probe import Operand, Probe

_Index: TypeAlias = tuple[np.ndarray, np.ndarray]
_Misreading: TypeAlias = Callable[[np.ndarray, np.ndarray, Shape], _Index]
"""From the row and column that are wanted of a matrix of some shape, gives those that are read."""


def _as_the_other_shape(row: np.ndarray, column: np.ndarray, shape: Shape) -> _Index:
    return np.divmod(column * shape[0] + row, shape[1])


def _within_blocks(size: int, row: np.ndarray, column: np.ndarray, shape: Shape) -> _Index:
    return row - row % size + column % size, column - column % size + row % size


def _blocks_only(row: np.ndarray, column: np.ndarray, shape: Shape) -> _Index:
    return _within_blocks(GRANULE, column, row, shape)


def _nd_as_nz(c0: int, row: np.ndarray, column: np.ndarray, shape: Shape) -> _Index:
    offset = (column // c0 * round_up(shape[0], GRANULE) + row) * c0 + column % c0
    return np.divmod(offset, shape[1])


def _nz_as_nd(c0: int, row: np.ndarray, column: np.ndarray, shape: Shape) -> _Index:
    line, lane = np.divmod(row * shape[1] + column, c0)
    block, row = np.divmod(line, round_up(shape[0], GRANULE))
    return row, block * c0 + lane


def operand_transposed(probe: Probe) -> Fault | None:
    """Test whether the rows and the columns of an operand's matrix were mixed up."""
    c = probe.contraction
    c0 = probe.orders.c0
    misreadings: dict[str, _Misreading] = {
        "transposed": _as_the_other_shape,
        "with each block transposed": functools.partial(_within_blocks, GRANULE),
    }
    if not isinstance(c, ConvContraction):
        misreadings |= {
            f"with each block of {c0} transposed": functools.partial(_within_blocks, c0),
            "with its blocks in transposed order": _blocks_only,
            "as NZ, although it is ND": functools.partial(_nd_as_nz, c0),
            "as ND, although it is NZ": functools.partial(_nz_as_nd, c0),
        }

    faults = []
    for operand, rows, columns in _matrices(c):
        name = c.operand_names[operand == "b"]
        for words, misreading in misreadings.items():
            details: dict[str, object] = {"operand": name, "axes": [*rows, *columns]}
            cause = cause_at(probe, "weight_layout", f"The {name} was read {words}.", details)
            # Which of the two is the slow one in memory depends on the format.
            for axes in ((rows, columns), (columns, rows)):
                faults.append(Fault(cause, functools.partial(_change, operand, *axes, misreading)))
    return best_fault(probe, faults)


def _matrices(c: Contraction) -> Iterator[tuple[Operand, Names, Names]]:
    """Give the axes of the rows and of the columns of each matrix that an operand holds."""
    if not isinstance(c, ConvContraction):
        yield "b", c.k, c.n[-1:]
        yield "a", c.m[-1:], c.k
    elif c.result != "weight":
        yield "b", ("co",), ("ci",)
    else:
        # The channels are set against the positions of a plane, or of a whole item.
        yield "b", c.n, c.k[-2:]
        yield "b", c.n, c.k[1:]
        yield "a", c.m[:1], c.k[-2:]


def _change(
    operand: Operand, rows: Names, columns: Names, misreading: _Misreading, probe: Probe
) -> np.ndarray:
    c = probe.contraction
    wanted = [_flattened(probe, names) for names in (rows, columns)]
    read = misreading(wanted[0], wanted[1], (c.size(rows), c.size(columns)))
    moved = {}
    for names, index in zip((rows, columns), read, strict=True):
        # The slowest axis takes all that is left, so that an index beyond the matrix gives a zero.
        for name in names[:0:-1]:
            index, moved[name] = np.divmod(index, c.size((name,)))
        moved[names[0]] = index
    factors = probe.gather(operand, None, **moved)
    if probe.orders.lanes is not None:
        # The lanes beyond the group's own must stay empty.
        lanes = probe.coordinates[probe.orders.lanes]
        is_own = (lanes >= 0) & (lanes < c.size((probe.orders.lanes,)))
        factors = np.where(is_own, factors, np.zeros((), factors.dtype))
    return probe.change_from(operand, factors)


def _flattened(probe: Probe, names: Names) -> np.ndarray:
    index = np.zeros((), int)
    for name, size in zip(names, lengths(probe.contraction.whole, names), strict=True):
        index = index * size + probe.coordinates[name]
    return index
