"""Taps that met the wrong positions of the input."""

import itertools
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from ascendjax.conv.axis import Axis
from ascendjax.cube.reference.gathering import values_at
from ascendjax.verification.diagnosis.cause import Cause
from ascendjax.verification.diagnosis.hypotheses.probe import Probe, sum_products

_MOST_PRODUCTS = 2**21
"""Guesses are tried until they take this many products for one output."""
_FEWEST_GUESSES = 8

_Guess: TypeAlias = Sequence[Axis]
"""The D, H and W axes that the device may have used."""


def padding_shifted(probe: Probe) -> Cause | None:
    """Test whether the device put another share of the padding in front of the input."""
    problem = probe.problem

    def count_changed(guess: _Guess) -> int:
        return sum(axis != right for axis, right in zip(guess, problem.axes, strict=True))

    choices = [_other_paddings(axis, problem.padding) for axis in problem.axes]
    guesses = sorted(itertools.product(*choices), key=count_changed)
    # The first guess changes nothing.
    found = _best_guess(probe, guesses[1:])
    if found is None:
        return None
    padding = tuple(side for axis in found for side in (axis.before, axis.after))
    text = (
        f"The device padded by {padding}, not {problem.padding}, as (head, tail, up, down, left, "
        "right)."
    )
    return probe.cause("padding_shifted", text, {"padding": list(padding)})


def _other_paddings(axis: Axis, layer_padding: Sequence[int]) -> list[Axis]:
    """List the axis with each likely padding in front, its own included, and the same total."""
    nearby = range(axis.before - 2, axis.before + 3)
    usual = (0, axis.span // 2, axis.span - 1)
    # A padding of -1 is the slip of starting one position late.
    least = min(axis.before - 1, 0)
    total = axis.before + axis.after
    return [
        axis._replace(before=before, after=total - before)
        for before in sorted({*nearby, *usual, *layer_padding})
        if before >= least
    ]


def strides_swapped(probe: Probe) -> Cause | None:
    """Test whether the device mixed up the axes of the strides or dilations, or those two."""
    problem = probe.problem
    guesses = []
    for strides, dilations in _mixed_up(problem.stride, problem.dilation):
        steps = zip(problem.axes, strides, dilations, strict=True)
        guesses.append([axis._replace(stride=s, dilation=d) for axis, s, d in steps])

    # Other strides may reach past the padded input, where a device reads zeros or anything.
    found = _best_guess(probe, guesses) or _best_guess(probe, guesses, past_the_end=np.nan)
    if found is None:
        return None
    stride = tuple(axis.stride for axis in found)
    dilation = tuple(axis.dilation for axis in found)
    mistakes = []
    if stride != problem.stride:
        mistakes.append(f"stride {stride}, not {problem.stride}")
    if dilation != problem.dilation:
        mistakes.append(f"dilation {dilation}, not {problem.dilation}")
    text = f"The device used {', and '.join(mistakes)}, as (D, H, W)."
    details: dict[str, object] = {"stride": list(stride), "dilation": list(dilation)}
    return probe.cause("strides_swapped", text, details)


def _mixed_up(
    stride: tuple[int, ...], dilation: tuple[int, ...]
) -> list[tuple[tuple[int, ...], tuple[int, ...]]]:
    """List the other pairs of stride and dilation that a mix-up of these would give."""
    strides = list(itertools.permutations(stride))
    dilations = list(itertools.permutations(dilation))
    pairs = [(other, dilation) for other in strides]
    pairs += [(stride, other) for other in dilations]
    pairs += zip(strides, dilations, strict=True)
    pairs.append((dilation, stride))
    return [pair for pair in dict.fromkeys(pairs) if pair != (stride, dilation)]


def _best_guess(probe: Probe, guesses: Sequence[_Guess], past_the_end: float = 0) -> _Guess | None:
    """Return the guess that reproduces the outputs, if any does.

    `past_the_end` is added to an output whose taps reach beyond the padded input. With NaN, such
    an output counts neither for a guess nor against it.
    """
    most = max(_MOST_PRODUCTS // probe.inputs[0].size, _FEWEST_GUESSES)
    guesses = guesses[:most]
    fields = np.array(guesses, int).reshape(len(guesses), 3, len(Axis._fields))

    def changes(row: int, tried: np.ndarray) -> np.ndarray:
        sources = []
        is_past_the_end = np.zeros(len(tried), bool)
        for index, output in enumerate(probe.points[row, 2:].tolist()):
            # This one axis stands for all guesses: each of its fields is a column of theirs.
            axis = Axis(*fields[tried, index].T[:, :, None])
            taps = np.arange(probe.inputs.shape[1 + index])
            source = axis.source(output, taps)
            is_past_the_end |= (source >= axis.size + axis.after).any(axis=1)
            sources.append(source)
        sums = sum_products(_inputs_at(probe, row, sources), probe.weights[row])
        return sums - probe.sums[row] + np.where(is_past_the_end, past_the_end, 0)

    found = probe.best_fault(changes, len(guesses))
    return None if found is None else guesses[found]


def _inputs_at(probe: Probe, row: int, sources: list[np.ndarray]) -> np.ndarray:
    """Gather one output's factors from the input for each guess, as (guess, kd, kh, kw, lane).

    `sources` holds the positions that are read along D, H and W, each as (guess, tap).
    """
    # The guesses overlap, so each position is read once, into a window.
    positions = []
    in_window = []
    for source in sources:
        distinct, inverse = np.unique(source, return_inverse=True)
        positions.append(distinct)
        in_window.append(inverse.reshape(source.shape))
    *volume, channels = np.ix_(*positions, probe.lane_channels[row])
    item = probe.points[row, :1]
    window = probe.as_multiplied(values_at(probe.reference.a, [item, channels, *volume]))
    d, h, w = in_window
    return window[d[:, :, None, None], h[:, None, :, None], w[:, None, None, :]]
