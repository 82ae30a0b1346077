"""An operand, the bias or the scale that was read for another output than the one at hand."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ascendjax.conv.contractions import ConvContraction
from ascendjax.cube.contraction import Names, lengths
from ascendjax.cube.mode import GRANULE
from ascendjax.verification.diagnosis.hypotheses.fitting import Fault, best_fault, cause_at
from ascendjax.verification.diagnosis.hypotheses.probe import Operand, Probe

_MOST_PRODUCTS = 2**18
"""Along each line, sources are tried until they take this many products."""
_FEWEST_SOURCES = 3
_MOST_FITS = 8
_MOST_PERIODS = 8


class _Line(NamedTuple):
    """An index of the outputs, along which one tensor may have been read in the wrong place."""

    tensor: str
    axis: str
    """Both are as a report calls them."""
    size: int
    own_index: Callable[[Probe], np.ndarray]
    change: Callable[[Probe, np.ndarray], np.ndarray]
    """Gives what each output would gain by reading the tensor at another index."""
    most_sources: int


def wrong_offset(probe: Probe) -> Fault | None:
    """Test whether a tensor was read a fixed distance away, or with a loop's offset missing."""
    faults: list[Fault] = []
    tried = 0
    for line in _lines(probe):
        # An output far along the line is the likeliest to have its source inside the tensor.
        indices = line.own_index(probe)
        row = int(indices.argmax())
        own = int(indices[row])
        sources = _likely_sources(own, line)
        tried += len(sources) * (1 + _MOST_PERIODS)
        changes = line.change(probe.select(np.full(len(sources), row)), sources)
        fits = np.abs(changes - probe.residual[row]) <= probe.tolerance[row]
        for source in sources[fits][:_MOST_FITS].tolist():
            faults += _faults(probe, line, own, source)
    found = best_fault(probe, faults, tried)
    # A fault that sends most outputs outside the tensor explains too little.
    if found is None or np.isnan(found.change(probe)).mean() > 0.5:
        return None
    return found


def _likely_sources(own: int, line: _Line) -> np.ndarray:
    """List other indices: the first, those a whole number of granules away, and the nearest."""
    sources = np.arange(line.size)
    distances = np.abs(sources - own).astype(float)
    distances[distances % GRANULE == 0] /= 4 * GRANULE
    distances[0] = 0
    sources = np.argsort(distances, kind="stable")
    return sources[sources != own][: line.most_sources]


def _faults(probe: Probe, line: _Line, own: int, source: int) -> Iterator[Fault]:
    """Give each rule by which the index `own` becomes `source`."""
    offset = source - own
    details: dict[str, object] = {"operand": line.tensor, "axis": line.axis, "offset": offset}
    start = (
        f"The {line.tensor} was read at the wrong offset: {line.axis} {own} got that of {source}"
    )

    periods = [period for period in range(source + 1, -offset + 1) if offset % period == 0]
    for period in sorted(periods, key=lambda period: period > 1 and period % 8 != 0)[
        :_MOST_PERIODS
    ]:
        text = f"{start}, as the index starts again from 0 after every {period}."
        if period == 1:
            text = f"{start}, and so did every other {line.axis}."
        cause = cause_at(probe, "wrong_offset", text, details | {"period": period})
        yield Fault(cause, functools.partial(_moved, line, 0, period), may_be_local=True)

    cause = cause_at(probe, "wrong_offset", f"{start}, an offset of {offset}.", details)
    yield Fault(cause, functools.partial(_moved, line, offset, line.size), may_be_local=True)


def _moved(line: _Line, offset: int, period: int, probe: Probe) -> np.ndarray:
    sources = line.own_index(probe) % period + offset
    inside = sources.clip(0, line.size - 1)
    return np.where(sources == inside, line.change(probe, inside), np.nan)


def _lines(probe: Probe) -> Iterator[_Line]:
    c = probe.contraction
    is_a_layer = isinstance(c, ConvContraction)
    column = "channel" if is_a_layer else "column"
    count = len(probe.column_biases)
    if probe.column_biases.any():
        yield _Line("bias", column, count, _columns, _other_bias, count)
    if probe.reference.scale is not None:
        yield _Line("scale", column, count, _columns, _other_scale, count)

    lines: list[tuple[Operand, str, Names]] = [
        ("a", "group" if is_a_layer else "matrix", c.groups),
        ("b", "group" if is_a_layer else "matrix", c.groups),
        ("b", column, (*c.groups, *c.n) if is_a_layer else c.n[-1:]),
    ]
    if not isinstance(c, ConvContraction):
        lines += [("a", "matrix", c.m[:-1]), ("b", "matrix", c.n[:-1]), ("a", "row", c.m[-1:])]
    elif c.result == "weight":
        lines.append(("a", "channel", (*c.groups, *c.m[:1])))
    else:
        lines += [("a", "item", c.m[:1]), ("a", "plane", c.m[1:2]), ("a", "position", c.m[2:])]

    most = max(_MOST_PRODUCTS // probe.orders.cube.length, _FEWEST_SOURCES)
    for operand, axis, names in lines:
        if c.size(names) > 1:
            yield _Line(
                tensor=c.operand_names[operand == "b"],
                axis=axis,
                size=c.size(names),
                own_index=functools.partial(_index_along, names),
                change=functools.partial(_other_factors, operand, names),
                most_sources=most,
            )


def _columns(probe: Probe) -> np.ndarray:
    return probe.columns


def _other_bias(probe: Probe, columns: np.ndarray) -> np.ndarray:
    return probe.bias_of(columns) - probe.bias


def _other_scale(probe: Probe, columns: np.ndarray) -> np.ndarray:
    scaled = probe.sums if probe.has_late_bias else probe.sums + probe.bias
    return scaled * (probe.column_scales[columns] / probe.scale - 1)


def _index_along(names: Names, probe: Probe) -> np.ndarray:
    index = [probe.coordinates[name].ravel() for name in names]
    return np.asarray(np.ravel_multi_index(index, lengths(probe.contraction.whole, names)))


def _other_factors(operand: Operand, names: Names, probe: Probe, index: np.ndarray) -> np.ndarray:
    index = index.reshape(probe.coordinates[names[0]].shape)
    coordinates = np.unravel_index(index, lengths(probe.contraction.whole, names))
    moved = dict(zip(names, coordinates, strict=True))
    return probe.change_from(operand, probe.gather(operand, None, **moved))
