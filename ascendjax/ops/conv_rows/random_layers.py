"""Drawing small random convolutions that the chip's operators accept."""

import dataclasses
import random

from ascendjax.conv.axis import Axis, live_taps
from ascendjax.conv.problem import Conv3DProblem
from ascendjax.core.chips import Soc
from ascendjax.core.dtypes import as_dtype
from ascendjax.cube.mode import MODES
from ascendjax.ops.conv_rows.kernel import FORWARD, Operator
from ascendjax.ops.random_rows import random_size
from ascendjax.ops.record import GeneratorOptions

KERNEL_SIZES = (1, 2, 3, 3, 3)

_MAX_CHANNELS = 48
_MAX_DHW = (8, 24, 24)


def small_layer(operator: Operator, rng: random.Random, options: GeneratorOptions) -> Conv3DProblem:
    """Draw a small layer for an operator. For a gradient, it is the forward convolution."""
    problem = _random_problem(rng, options.soc)
    while gives_only_zeros(operator, problem):
        problem = _random_problem(rng, options.soc)
    return adapted_to(operator, problem, rng, options)


def gives_only_zeros(operator: Operator, problem: Conv3DProblem) -> bool:
    """Return whether the kernel meets only padding, so that a device which did nothing passes."""
    if operator is FORWARD and problem.bias:
        return False
    return not all(live_taps(axis) for axis in problem.axes)


def adapted_to(
    operator: Operator, problem: Conv3DProblem, rng: random.Random, options: GeneratorOptions
) -> Conv3DProblem:
    """Give a layer of the API the features that an operator adds, and remove those it refuses."""
    if options.operator or operator is not FORWARD:
        problem = _with_operator_features(rng, problem)
    if operator.result != "input":
        return problem
    # On A2 and A3, the kernel behind the input gradient and the transposed convolution takes no
    # bias, and no depth stride above the kernel's depth.
    depth, height, width = problem.axes
    stride = (min(depth.stride, depth.kernel), height.stride, width.stride)
    return dataclasses.replace(problem, stride=stride, bias=False)


def random_window(rng: random.Random, kernel_sizes: tuple[int, ...] = KERNEL_SIZES) -> Axis[int]:
    """Draw the kernel, stride, dilation and padding of one axis. Its size is left at 1."""
    kernel = rng.choice(kernel_sizes)
    stride = rng.choice((1, 1, 1, 2, 3))
    dilation = rng.choice((1, 1, 1, 2))
    span = (kernel - 1) * dilation + 1
    before = rng.randrange(span)
    after = rng.randrange(span)
    return Axis(size=1, kernel=kernel, stride=stride, dilation=dilation, before=before, after=after)


def random_api_dtype(rng: random.Random, soc: Soc) -> str:
    """Pick one of the 16-bit types that the chip's Conv3D API takes."""
    return rng.choice([name for name in soc.product.conv3d if MODES[as_dtype(name)].is_in_api])


def layer_from_axes(
    axes: list[Axis[int]],
    *,
    batch: int,
    input_channels: int,
    output_channels: int,
    dtype: str,
    has_bias: bool,
) -> Conv3DProblem:
    """Return the layer with one group that has these axes for D, H and W."""
    return Conv3DProblem(
        (batch, input_channels, *(axis.size for axis in axes)),
        (output_channels, input_channels, *(axis.kernel for axis in axes)),
        stride=[axis.stride for axis in axes],
        padding=[side for axis in axes for side in (axis.before, axis.after)],
        dilation=[axis.dilation for axis in axes],
        dtype=dtype,
        bias=has_bias,
    )


def _random_problem(rng: random.Random, soc: Soc) -> Conv3DProblem:
    """Pick a convolution that the Conv3D API can run: of 16-bit data, and with one group."""
    axes = []
    for largest in _MAX_DHW:
        window = random_window(rng)
        # With its padding, the input must be large enough to hold the kernel.
        smallest = window.span - window.before - window.after
        axes.append(window._replace(size=max(random_size(rng, largest), smallest)))

    input_channels = random_size(rng, _MAX_CHANNELS)
    output_channels = random_size(rng, _MAX_CHANNELS)
    dtype = random_api_dtype(rng, soc)
    has_bias = rng.random() < 0.5
    batch = rng.choice((1, 1, 2))
    return layer_from_axes(
        axes,
        batch=batch,
        input_channels=input_channels,
        output_channels=output_channels,
        dtype=dtype,
        has_bias=has_bias,
    )


def _with_operator_features(rng: random.Random, problem: Conv3DProblem) -> Conv3DProblem:
    """Make half of all problems float32 or HF32, and give half of them groups."""
    unchanged = (problem.dtype.name, False)
    dtype, hf32 = rng.choice([unchanged, unchanged, ("float32", False), ("float32", True)])
    groups = 1
    if rng.random() >= 0.5:
        many = max(random_size(rng, _MAX_CHANNELS), 2)
        groups = rng.choice((2, 3, 4, many))

    output_channels, input_channels, *kernel = problem.weight_shape
    inputs_per_group = max(input_channels // groups, 1)
    outputs_per_group = max(output_channels // groups, 1)
    return Conv3DProblem(
        (problem.batch, groups * inputs_per_group, *problem.input_shape[2:]),
        (groups * outputs_per_group, inputs_per_group, *kernel),
        stride=problem.stride,
        padding=problem.padding,
        dilation=problem.dilation,
        dtype=dtype,
        bias=problem.bias,
        groups=groups,
        hf32=hf32,
    )
