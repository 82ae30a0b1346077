"""Taps that met the wrong positions of the input."""

import itertools
from collections.abc import Sequence

import numpy as np

from ascendjax.conv.axis import Axis
from ascendjax.cube.reference.gathering import values_at
from ascendjax.verification.diagnosis.probe import Cause, Probe, dot

_MOST_PRODUCTS = 2**21
_Axes = Sequence[Axis]


def padding_shifted(probe: Probe) -> Cause | None:
    problem = probe.problem

    def others(axis: Axis) -> list[Axis]:
        near = range(axis.before - 2, axis.before + 3)
        sizes = {*near, *problem.padding, 0, axis.span // 2, axis.span - 1}
        total = axis.before + axis.after
        return [
            axis._replace(before=s, after=total - s)
            for s in sorted(sizes)
            if s >= min(axis.before - 1, 0)
        ]

    choices = list(itertools.product(*map(others, problem.axes)))
    choices.sort(key=lambda axes: sum(a != b for a, b in zip(axes, problem.axes, strict=True)))
    if (axes := _fitting(probe, choices[1:])) is None:
        return None
    padding = tuple(side for axis in axes for side in (axis.before, axis.after))
    text = (
        f"The device padded by {padding}, not {problem.padding}, as (head, tail, up, down, left, "
        "right)."
    )
    return probe.cause("padding_shifted", text, padding=list(padding))


def strides_swapped(probe: Probe) -> Cause | None:
    problem = probe.problem
    own = problem.stride, problem.dilation
    strides, dilations = (list(itertools.permutations(steps)) for steps in own)
    pairs = [(s, own[1]) for s in strides] + [(own[0], d) for d in dilations]
    pairs += [*zip(strides, dilations, strict=True), own[::-1]]
    choices = [
        [a._replace(stride=s, dilation=d) for a, s, d in zip(problem.axes, *pair, strict=True)]
        for pair in dict.fromkeys(pairs)
        if pair != own
    ]
    # Other strides may reach past the padded input, where a device reads zeros or anything.
    if (axes := _fitting(probe, choices) or _fitting(probe, choices, outside=np.nan)) is None:
        return None
    used = {name: tuple(getattr(axis, name) for axis in axes) for name in ("stride", "dilation")}
    parts = [
        f"{k} {v}, not {right}"
        for (k, v), right in zip(used.items(), own, strict=True)
        if v != right
    ]
    text = f"The device used {', and '.join(parts)}, as (D, H, W)."
    return probe.cause("strides_swapped", text, None, **{k: list(v) for k, v in used.items()})


def _fitting(probe: Probe, choices: Sequence[_Axes], outside: float = 0) -> _Axes | None:
    choices = choices[: max(_MOST_PRODUCTS // probe.inputs[0].size, 8)]
    fields = np.array(choices, int).reshape(len(choices), 3, len(Axis._fields))

    def changes(row: int, alive: np.ndarray) -> np.ndarray:
        sources, is_outside = [], np.zeros(len(alive), bool)
        for index, at in enumerate(probe.points[row, 2:].tolist()):
            axis = Axis(*fields[alive, index].T[:, :, None])
            sources.append(axis.source(at, np.arange(probe.inputs.shape[1 + index])))
            is_outside |= (sources[-1] >= axis.size + axis.after).any(axis=1)
        inputs = _inputs_under(probe, row, sources)
        return (
            dot(inputs, probe.weights[row]) - probe.products[row] + np.where(is_outside, outside, 0)
        )

    found = probe.fitting(changes, len(choices))
    return choices[found[0]] if found.size else None


def _inputs_under(probe: Probe, row: int, sources: list[np.ndarray]) -> np.ndarray:
    """(choice, kd, kh, kw, lane). The choices overlap, so each position is read once."""
    places, where = zip(*(np.unique(each, return_inverse=True) for each in sources), strict=True)
    *volume, lanes = np.ix_(*places, probe.lanes[row])
    window = probe.multiplied(values_at(probe.tensors[0], [probe.points[row, :1], lanes, *volume]))
    d, h, w = (index.reshape(each.shape) for index, each in zip(where, sources, strict=True))
    return window[d[:, :, None, None], h[:, None, :, None], w[:, None, None, :]]
