"""emulate: any JAX function, with the chip's numerics in its convolutions."""

from __future__ import annotations

import functools
import warnings
import weakref
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ascendjax.conv.bilinear import input_gradient
from ascendjax.conv.forward import PLAIN, ConvPlan, differentiable_conv
from ascendjax.conv.operands import require_indexable
from ascendjax.conv.problem import transposed_problem
from ascendjax.conv.tiling.heuristic import get_tiling, plain_tiling
from ascendjax.conv.tiling.setting import Setting, resolve_setting
from ascendjax.core.bits import narrowed, straight_through
from ascendjax.core.chips import Soc, SocLike
from ascendjax.core.dtypes import DTypeLike
from ascendjax.core.errors import AscendError, listed
from ascendjax.cube.mode import CubeMode
from ascendjax.nn.numerics import Numerics
from ascendjax.nn.tracing.atoms import array_type
from ascendjax.nn.tracing.general import GeneralConv
from ascendjax.nn.tracing.interpreter import Interpreter
from ascendjax.nn.tracing.program import Site, trace_in_place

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
    rounded once. A convolution that cannot be taken is named in a warning, with the reason.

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
    bodies: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
    interpreter = Interpreter(functools.partial(as_on_the_chip, numerics, setting.soc), bodies)

    def emulated(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        trace = trace_in_place(fn, args, kwargs)
        if left := [f"{name}: {why.rstrip('.')}" for name, why in trace.program.left().items()]:
            warnings.warn(f"emulate leaves {listed(left)}.", stacklevel=2)
        return trace.as_result(interpreter.run(trace.program))

    return emulated


def setting_for(api: str, fn: object, dtype: DTypeLike, hf32: bool, soc: SocLike) -> Setting:
    if not callable(fn):
        raise AscendError(f"{api}: fn must be a function or a model, not a {type(fn).__name__}.")
    return resolve_setting(api, None, soc, dtype=dtype, hf32=hf32)


def as_on_the_chip(
    numerics: Numerics, soc: Soc, site: Site, x: Array, weight: Array, bias: Array | None
) -> Array:
    assert site.general is not None
    out = _convolve(site.general, numerics, soc, x, weight, bias)
    return out.astype(array_type(site.equation.outvars[0]).dtype)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _convolve(
    general: GeneralConv, numerics: Numerics, soc: Soc, x: Array, weight: Array, bias: Array | None
) -> Array:
    x, weight = general.as_volumes(x.astype(jnp.float32), weight.astype(jnp.float32))
    start = jnp.zeros(len(weight), jnp.float32) if bias is None else bias.astype(jnp.float32)
    if general.is_transposed:
        convolve = functools.partial(_transposed, general, numerics.precision)
    else:
        problem = general.problem(numerics.precision, bias is not None)
        require_indexable("emulate", problem)
        try:
            tiling = get_tiling(problem, soc=soc)
        except AscendError:  # the operator has ways to run it that are not modelled
            tiling = plain_tiling(problem)
        convolve = functools.partial(
            differentiable_conv,
            ConvPlan(problem, numerics.precision, tiling, PLAIN, PLAIN, soc, False),
        )
        x = _padded(x, general.cuts)
    return general.from_volume(numerics.around(convolve, x, weight, start))


def _transposed(
    general: GeneralConv, precision: CubeMode, x: Array, weight: Array, bias: Array
) -> Array:
    """As an input gradient, which multiplies none of the zeros between the inputs."""
    (outputs, inputs, *kernel), groups = weight.shape, general.groups
    weight = jnp.flip(weight, (2, 3, 4)).reshape(groups, outputs // groups, inputs, *kernel)
    weight = weight.swapaxes(1, 2).reshape(groups * inputs, -1, *kernel)
    steps = general.input_dilation, 0, 0, general.dilation
    problem = transposed_problem(
        x.shape, weight.shape, *steps, precision.dtype, groups, precision.is_hf32
    )
    # That is the result for the most padding that still meets the input.
    pairs = zip(general.padding, problem.axes, strict=True)
    sides = [(low - axis.span + 1, high - axis.span + 1) for (low, high), axis in pairs]
    sums = _padded(input_gradient(x, weight, problem, precision), sides)
    sums = lax.slice(sums, (0,) * 5, sums.shape, (1, 1, *general.stride))
    sums += _through(bias, precision.bias_dtype).reshape(1, -1, 1, 1, 1)
    return _through(sums, precision.dtype)


def _through(values: Array, dtype: np.dtype) -> Array:
    """Rounded and widened again, with a gradient that stays float32."""
    return straight_through(lambda each: narrowed(each, dtype).astype(jnp.float32), values)


def _padded(volume: Array, sides: list[tuple[int, int]]) -> Array:
    """Negative sizes cut."""
    if not np.any(sides):
        return volume
    return lax.pad(volume, np.float32(0), [(0, 0, 0)] * 2 + [(*pair, 0) for pair in sides])
