"""emulate: any JAX function, with the chip's numerics in its convolutions."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ascendjax.conv.bilinear import input_gradient
from ascendjax.conv.engines.choice import Engine
from ascendjax.conv.forward import PLAIN, ConvPlan, convolve
from ascendjax.conv.operands import require_indexable
from ascendjax.conv.problem import Conv3DProblem, transposed_problem
from ascendjax.conv.tiling.check import check_tiling
from ascendjax.conv.tiling.heuristic import get_tiling, plain_tiling
from ascendjax.conv.tiling.setting import Setting, resolve_setting
from ascendjax.core.bits import narrowed, straight_through
from ascendjax.core.chips import Soc, SocLike
from ascendjax.core.dtypes import DTypeLike
from ascendjax.core.errors import AscendError, listed
from ascendjax.cube.mode import CubeMode
from ascendjax.nn.numerics import Numerics
from ascendjax.nn.tracing.general import GeneralConv
from ascendjax.nn.tracing.interpreter import Interpreter
from ascendjax.nn.tracing.program import Program, Site
from ascendjax.nn.tracing.trace import trace_in_place

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def emulate(
    fn: Callable[Arguments, Result],
    *,
    dtype: DTypeLike = "float16",
    hf32: bool = False,
    saturate: bool = False,
    backward: str = "float32",
    soc: SocLike = "A2",
) -> Callable[Arguments, Result]:
    """Run every convolution of a JAX function as the chip would, and all else as it is.

    Operands are rounded, summed in float32 with any bias that is added straight afterwards, and
    rounded once. A convolution that cannot be taken is named in a warning, with the reason. So is
    one that `get_tiling` refuses, which is still emulated, but with the smallest tiles.

    Args:
        fn: any function that `jax.jit` could trace, such as an Equinox or Flax model.
        dtype: float16, bfloat16 or float32.
        hf32: with float32, round the operands to 11 mantissa bits.
        saturate: clamp to the type's finite limits, and turn NaN into 0.
        backward: "float32" never rounds a gradient. "device" rounds them as the chip's backward
            kernels do, and so shows whether training needs loss scaling; it has no forward mode.
        soc: the chip, whose tilings set the order of addition.

    Returns:
        A function with the arguments and results of `fn`. It works under `jit`, `vmap` and `grad`.

    >>> smooth = lambda x: jnp.convolve(x, jnp.ones(2), "valid")
    >>> emulate(smooth)(jnp.array([2048.0, 1.0, 0.1])).tolist()
    [2048.0, 1.099609375]
    """
    setting = setting_for("emulate", fn, dtype, hf32, soc)
    numerics = Numerics(setting.mode, bool(saturate), backward)
    interpreter = Interpreter(functools.partial(emulate_site, numerics, setting.soc))

    def emulated(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        trace = trace_in_place(fn, args, kwargs)
        left = [f"{name}: {why.rstrip('.')}" for name, why in trace.program.left().items()]
        if left:
            warnings.warn(f"emulate leaves {listed(left)}.", stacklevel=2)
        warn_of_missing_tilings("emulate", trace.program, setting)
        return trace.as_result(interpreter.run(trace.program))

    return emulated


def setting_for(api: str, fn: object, dtype: DTypeLike, hf32: bool, soc: SocLike) -> Setting:
    """Check the arguments that `emulate`, `drift` and `price` have in common."""
    if not callable(fn):
        raise AscendError(f"{api}: fn must be a function or a model, not a {type(fn).__name__}.")
    return resolve_setting(api, None, soc, dtype=dtype, hf32=hf32)


@functools.lru_cache(maxsize=1024)
def why_no_tiling(problem: Conv3DProblem, soc: Soc) -> str:
    """Say which of the host's limits a layer breaks. The text is empty if `get_tiling` takes it."""
    try:
        get_tiling(problem, soc=soc)
    except AscendError as error:
        # What the smallest tiles cannot do, no tiles can.
        violations = check_tiling(plain_tiling(problem), problem, soc=soc).violations
        limits = "; ".join(message for rule, message in violations if rule == "host")
        return f"no tiling exists: {limits}." if limits else str(error)
    return ""


def warn_of_missing_tilings(api: str, program: Program, setting: Setting) -> None:
    """Warn the caller of `api` about each layer that will be emulated with the smallest tiles."""
    for site in program.sites():
        # A transposed layer runs as an input gradient, which takes no tiling.
        if site.general is None or site.general.is_transposed:
            continue
        problem = site.general.problem(setting.mode, has_bias=site.bias is not None)
        reason = why_no_tiling(problem, setting.soc)
        if reason:
            warnings.warn(
                f"{api} runs {site.name} with the smallest tiles, because {reason} The chip would "
                "run it in another way, and may add in another order.",
                stacklevel=3,
            )


def emulate_site(
    numerics: Numerics, soc: Soc, site: Site, x: Array, weight: Array, bias: Array | None
) -> Array:
    """Compute one convolution of a trace as the chip would, in the type that the trace expects."""
    assert site.general is not None
    return _emulate(site.general, numerics, soc, x, weight, bias).astype(site.dtype)


@functools.partial(jax.jit, static_argnames=("general", "numerics", "soc"))
def _emulate(
    general: GeneralConv, numerics: Numerics, soc: Soc, x: Array, weight: Array, bias: Array | None
) -> Array:
    """Compute a convolution in NCDHW, and return it in its own layout. It is rounded, but wide."""
    mode = numerics.mode
    wide = mode.accumulator_dtype
    x, weight = general.as_volumes(x.astype(wide), weight.astype(wide))
    start = jnp.zeros(len(weight), wide) if bias is None else bias.astype(wide)
    if general.is_transposed:
        operator = functools.partial(_convolve_transposed, general, mode)
    else:
        problem = general.problem(mode, has_bias=bias is not None)
        operator = functools.partial(convolve, _plan(problem, mode, soc))
        x = _pad_or_crop(x, general.cuts)
    return general.from_volume(numerics.apply(operator, x, weight, start))


def _plan(problem: Conv3DProblem, mode: CubeMode, soc: Soc) -> ConvPlan:
    """Plan a convolution with the default tiling, or with the smallest tiles if it has none."""
    require_indexable("emulate", problem)
    # The operator has ways to run such a layer that are not modelled. They round alike.
    has_no_tiling = bool(why_no_tiling(problem, soc))
    return ConvPlan(
        problem=problem,
        mode=mode,
        tiling=plain_tiling(problem) if has_no_tiling else get_tiling(problem, soc=soc),
        engine=Engine.QUICKEST,
        data_format=PLAIN,
        weight_format=PLAIN,
        soc=soc,
    )


def _convolve_transposed(
    general: GeneralConv, mode: CubeMode, x: Array, weight: Array, bias: Array
) -> Array:
    """Convolve a dilated input as an input gradient, which multiplies none of the zeros in it."""
    # The gradient's weight is mirrored, and each group's inputs and outputs change places.
    groups = general.groups
    outputs, inputs, *kernel = weight.shape
    by_group = jnp.flip(weight, (2, 3, 4)).reshape(groups, outputs // groups, inputs, *kernel)
    weight = by_group.swapaxes(1, 2).reshape(groups * inputs, -1, *kernel)
    problem = transposed_problem(
        x_shape=x.shape,
        weight_shape=weight.shape,
        stride=general.input_dilation,
        padding=0,
        output_padding=0,
        dilation=general.dilation,
        dtype=mode.operand_dtype,
        groups=groups,
        hf32=mode.is_hf32,
    )
    sums = input_gradient(x, weight, problem, mode)

    # Those are the sums for a padding of span - 1 on every side, and for a stride of 1.
    extra_padding = []
    for (before, after), axis in zip(general.padding, problem.axes, strict=True):
        extra_padding.append((before - axis.span + 1, after - axis.span + 1))
    sums = _pad_or_crop(sums, extra_padding)
    sums = lax.slice(sums, (0, 0, 0, 0, 0), sums.shape, strides=(1, 1, *general.stride))

    sums += _round_through(bias, mode.bias_dtype).reshape(1, -1, 1, 1, 1)
    return _round_through(sums, mode.output_dtype)


def _round_through(values: Array, dtype: np.dtype) -> Array:
    """Round the values to a type and widen them again, with a gradient that is never rounded."""
    return straight_through(lambda each: narrowed(each, dtype).astype(each.dtype), values)


def _pad_or_crop(volume: Array, sides: list[tuple[int, int]]) -> Array:
    """Pad D, H and W with zeros, by a (before, after) for each. A negative size crops."""
    if not np.any(sides):
        return volume
    widths = [(before, after, 0) for before, after in [(0, 0), (0, 0), *sides]]
    return lax.pad(volume, volume.dtype.type(0), widths)
