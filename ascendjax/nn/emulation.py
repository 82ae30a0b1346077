"""emulate: any JAX function or PyTorch module, with the chip's numerics."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import ParamSpec, TypeVar

from ascendjax.core.chips import SocLike
from ascendjax.core.dtypes import DTypeLike
from ascendjax.core.errors import listed
from ascendjax.nn.front_ends import front_end_for
from ascendjax.nn.kernels import checked_emulation
from ascendjax.nn.sites import covered_share, reasons_left, warn_of_coverage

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
    scope: str = "convolutions",
    keep: Sequence[str] = (),
) -> Callable[Arguments, Result]:
    """Run a model's convolutions, or more of it, as the chip would, and all else as it is.

    Operands are rounded, summed in float32 with any bias that is added straight afterwards, and
    rounded once. A layer that cannot be taken is named in a warning, with the reason. So is one
    that `get_tiling` refuses, which is still emulated. Another warning says if the scope leaves out
    more than a twentieth of the multiplications.

    Args:
        fn: any function that `jax.jit` could trace, such as an Equinox or Flax model; or a
            `torch.nn.Module`, or a function of PyTorch tensors.
        dtype: float16, bfloat16 or float32.
        hf32: with float32, round the operands to 11 mantissa bits, or on the 950 to 10.
        saturate: clamp to the type's finite limits, and turn NaN into 0.
        backward: "float32" never rounds a gradient. "device" rounds them as the chip's backward
            kernels do, and so shows whether training needs loss scaling; it has no forward mode.
        soc: the chip.
        scope: "convolutions"; "cube", which adds every matrix product; or "model", which also
            rounds the result of every other operator, as a framework does.
        keep: glob patterns of the layers that stay in float32, by the names that `drift` gives.

    Returns:
        A function with the arguments and results of `fn`. It works under `jit`, `vmap` and `grad`,
        or under PyTorch's autograd.

    >>> import jax.numpy as jnp
    >>> smooth = lambda x: jnp.convolve(x, jnp.ones(2), "valid")
    >>> emulate(smooth)(jnp.array([2048.0, 1.0, 0.1])).tolist()
    [2048.0, 1.099609375]
    """
    emulation = checked_emulation("emulate", fn, dtype, hf32, soc, scope, keep, saturate, backward)

    def emulated(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        result, sites = front_end_for(fn, args, kwargs).emulated(emulation, fn, args, kwargs)
        left = reasons_left(sites, emulation.scope)
        if left:
            reasons = [f"{name}: {why.rstrip('.')}" for name, why in left.items()]
            warnings.warn(f"emulate leaves {listed(reasons)}.", stacklevel=2)
        emulation.warn_of_missing_tilings(sites)
        warn_of_coverage("emulate", covered_share(sites, emulation.scope), emulation.scope, 2)
        return result

    return emulated
