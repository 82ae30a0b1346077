"""Taps that met the wrong positions of the input."""

import functools
import itertools
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from ascendjax.conv.axis import Axis
from ascendjax.conv.contractions import ConvContraction
from ascendjax.cube.reference.gathering import values_at
from ascendjax.verification.diagnosis.hypotheses.fitting import Fault, best_fault, cause_at
from ascendjax.verification.diagnosis.hypotheses.probe import Probe

_MOST_PRODUCTS = 2**23
"""Paddings are tried until they take this many products for one output."""
_FEWEST_GUESSES = 6
_MOST_GUESSES = 256
_TAPS = {"D": "kd", "H": "kh", "W": "kw"}

_Guess: TypeAlias = Sequence[Axis]
"""The D, H and W axes that the device may have used."""


def kernel_flipped(probe: Probe) -> Fault | None:
    """Test whether the kernel was reversed along some of its axes."""
    c = probe.contraction
    if not isinstance(c, ConvContraction):
        return None
    # The input's gradient is a convolution with the reversed kernel.
    verb = "was not flipped" if c.result == "input" else "was reversed"
    long_axes = [axis for axis, tap in _TAPS.items() if c.size((tap,)) > 1]
    faults = []
    for count in (3, 2, 1):
        for axes in itertools.combinations(long_axes, count):
            text = f"The kernel {verb} along {', '.join(axes)}."
            cause = cause_at(probe, "kernel_flipped", text, {"axes": list(axes)})
            faults.append(Fault(cause, functools.partial(_flipped, axes)))
    return best_fault(probe, faults)


def _flipped(axes: tuple[str, ...], probe: Probe) -> np.ndarray:
    taps = [_TAPS[axis] for axis in axes]
    moved = {tap: probe.contraction.size((tap,)) - 1 - probe.coordinates[tap] for tap in taps}
    return probe.change_from("a", probe.gather("a", None, **moved))


def padding_shifted(probe: Probe) -> Fault | None:
    """Test whether the device put another share of the padding in front of the input."""
    if not isinstance(probe.contraction, ConvContraction):
        return None
    problem = probe.contraction.problem

    def distance(guess: _Guess) -> tuple[int, int]:
        shifts = [abs(a.before - b.before) for a, b in zip(guess, problem.axes, strict=True)]
        return len(shifts) - shifts.count(0), sum(shifts)

    choices = [_other_paddings(axis, problem.padding) for axis in problem.axes]
    # The first guess changes nothing. The two ends exchanged, and no padding, are common slips.
    guesses = sorted(itertools.product(*choices), key=distance)[1:]
    guesses[:0] = [
        tuple(axis._replace(before=axis.after, after=axis.before) for axis in problem.axes),
        tuple(axis._replace(before=0, after=axis.before + axis.after) for axis in problem.axes),
    ]
    affordable = _MOST_PRODUCTS // probe.orders.cube.length
    faults = []
    for guess in guesses[: min(max(affordable, _FEWEST_GUESSES), _MOST_GUESSES)]:
        padding = tuple(side for axis in guess for side in (axis.before, axis.after))
        text = (
            f"The device padded by {padding}, not {problem.padding}, as (head, tail, up, down, "
            "left, right)."
        )
        cause = cause_at(probe, "padding_shifted", text, {"padding": list(padding)})
        faults.append(Fault(cause, functools.partial(_change, guess, 0)))
    return best_fault(probe, faults)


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


def strides_swapped(probe: Probe) -> Fault | None:
    """Test whether the device mixed up the strides or the dilations, or forgot them."""
    if not isinstance(probe.contraction, ConvContraction):
        return None
    problem = probe.contraction.problem
    guesses = []
    for stride, dilation in _mixed_up(problem.stride, problem.dilation):
        steps = zip(problem.axes, stride, dilation, strict=True)
        guess = [axis._replace(stride=s, dilation=d) for axis, s, d in steps]
        mistakes = []
        if stride != problem.stride:
            mistakes.append(f"stride {stride}, not {problem.stride}")
        if dilation != problem.dilation:
            mistakes.append(f"dilation {dilation}, not {problem.dilation}")
        text = f"The device used {', and '.join(mistakes)}, as (D, H, W)."
        details: dict[str, object] = {"stride": list(stride), "dilation": list(dilation)}
        guesses.append((cause_at(probe, "strides_swapped", text, details), guess))

    # Other strides may reach past the padded input, where a device reads zeros or anything.
    for past_the_end in (0, np.nan) if probe.contraction.result == "output" else (0,):
        faults = [
            Fault(cause, functools.partial(_change, guess, past_the_end))
            for cause, guess in guesses
        ]
        fault = best_fault(probe, faults)
        if fault is not None:
            return fault
    return None


def _mixed_up(
    stride: tuple[int, ...], dilation: tuple[int, ...]
) -> list[tuple[tuple[int, ...], tuple[int, ...]]]:
    """List the other pairs of stride and dilation that a mix-up or an omission would give."""
    strides = list(itertools.permutations(stride))
    dilations = list(itertools.permutations(dilation))
    pairs = [(stride, (1, 1, 1)), ((1, 1, 1), dilation)]
    pairs += [(other, dilation) for other in strides]
    pairs += [(stride, other) for other in dilations]
    pairs += zip(strides, dilations, strict=True)
    pairs.append((dilation, stride))
    return [pair for pair in dict.fromkeys(pairs) if pair != (stride, dilation)]


def _change(guess: _Guess, past_the_end: float, probe: Probe) -> np.ndarray:
    """`past_the_end` is added to an output whose taps reach beyond the padded input."""
    assert isinstance(probe.contraction, ConvContraction)
    index = probe.contraction.a_with(guess).indices(probe.coordinates)
    change = probe.change_from("a", values_at(probe.reference.a, index))
    if past_the_end:
        for axis, positions in zip(guess, index[2:], strict=True):
            last = positions.reshape(len(probe), -1).max(axis=1)
            change[last >= axis.size + axis.after] += past_the_end
    return change
