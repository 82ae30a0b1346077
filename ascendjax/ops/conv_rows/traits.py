"""The features of a convolution on which a kernel's bugs tend to depend."""

import math

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.cube.mode import GRANULE, CubeMode


def traits_of(problem: Conv3DProblem, precision: CubeMode, has_bias: bool) -> tuple[str, ...]:
    (batch, ci, *_), (_, co, planes, *plane) = problem.input_shape, problem.output_shape
    pads, c0 = problem.padding, precision.c0
    holds = {
        "a bias": has_bias,
        "no bias": not has_bias,
        "groups": problem.groups > 1,
        "several items": batch > 1,
        "several output planes": planes > 1,
        "padding": any(pads),
        "no padding": not any(pads),
        "uneven padding": pads[::2] != pads[1::2],
        "a stride": max(problem.stride) > 1,
        "unequal strides": len(set(problem.stride)) > 1,
        "a dilation": max(problem.dilation) > 1,
        "unequal dilations": len(set(problem.dilation)) > 1,
    }
    sizes = ("Cin", ci, c0), ("Cout", co, GRANULE), ("Ho x Wo", math.prod(plane), GRANULE)
    for name, size, unit in sizes:
        holds[f"{name} {'not ' * bool(size % unit)}a multiple of {unit}"] = True
        holds |= {f"{name} above {limit}": size > limit for limit in (unit, 2 * unit)}
    for name, axis in zip("DHW", problem.axes, strict=True):
        holds[f"padding along {name}"] = bool(axis.before or axis.after)
        holds[f"K{name} above 1"] = axis.kernel > 1
        holds[f"a stride along {name}"] = axis.stride > 1
        holds[f"a dilation along {name}"] = axis.dilation > 1
    return tuple(trait for trait, is_true in holds.items() if is_true)
