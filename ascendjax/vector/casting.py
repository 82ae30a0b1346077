"""Cast: the pairs and modes that each product takes, and a round trip for quantisation."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from ascendjax.core.args import as_enum, as_flag
from ascendjax.core.bits import move_bits, straight_through
from ascendjax.core.borrowing import jit_borrowing
from ascendjax.core.chips import SocLike, get_soc
from ascendjax.core.dtypes import DTypeLike, as_dtype, is_float
from ascendjax.core.errors import AscendError, listed
from ascendjax.core.product_lines import ProductLine, products_with
from ascendjax.core.words import Tensor, TensorLike, as_tensor
from ascendjax.vector.addressing import Mask, UnaryRepeatParams
from ascendjax.vector.lanes import CallForm, Lanes, plan_lanes
from ascendjax.vector.operand import (
    OperandLike,
    as_operand,
    common_batch,
    common_soc,
    require_buffers_fit,
    with_dst,
)
from ascendjax.vector.rounding import RoundMode, converted, whole

ModeLike = RoundMode | str | int


def cast(
    x: OperandLike,
    dtype: DTypeLike,
    round_mode: ModeLike | None = None,
    *,
    saturate: bool | None = None,
    count: int | None = None,
    mask: Mask | None = None,
    repeat_time: int | None = None,
    repeat_params: UnaryRepeatParams | Sequence[int] | None = None,
    dst: OperandLike | None = None,
    soc: SocLike | None = None,
    strict: bool = False,
) -> jax.Array:
    """Convert as the chip does. float32 to float32 rounds to whole numbers.

    Subnormals are exact. To an integer, NaN gives 0 and infinities the limits. Between floats the
    gradient is straight-through.

    Args:
        x: an array or a `LocalTensor`. Leading axes are a batch.
        dtype: the result's type.
        round_mode: one that the pair takes. By default RINT, or NONE for a pair with no other.
        saturate: for integers, whether to clip (the default) or keep the low bits. For float16 and
            bfloat16, whether overflow and infinities become the finite limits and NaN becomes 0;
            by default they follow IEEE. float32 never saturates.
        count: convert only the first elements.
        mask: the lanes of each repeat, as in `compare`. The others keep `dst`, or are zero.
        repeat_time: the number of repeats, each 256 bytes of the wider type.
        repeat_params: the strides; by default dense.
        dst: a buffer to write into, or a `LocalTensor` view of one.
        soc: the chip. By default, the one that a `LocalTensor` operand names, else A2.
        strict: also refuse buffers that do not fit the Unified Buffer together.

    Returns:
        The converted values; or the whole buffer of `dst`.

    >>> cast(np.float16([-2.5, 2.5, 300]), "int8", "ROUND").tolist()
    [-3, 3, 127]
    """
    form = CallForm(
        count=count,
        mask=mask,
        repeat_time=repeat_time,
        repeat_params=repeat_params,
        dst=dst,
        soc=soc,
        strict=strict,
    )
    call = plan_cast(x, dtype, round_mode, saturate, form)
    return _execute(call.step, call.lanes, *call.buffers)


def fake_cast(
    x: TensorLike,
    dtype: DTypeLike,
    round_mode: ModeLike | None = None,
    *,
    via: DTypeLike | None = None,
    saturate: bool | None = None,
    soc: SocLike = "A2",
) -> jax.Array:
    """Give the values of `cast` in the float type of `x`, with a straight-through gradient.

    The gradient is 1 everywhere, also where values saturate, and never leaves the type of `x`.

    Args:
        x: floats.
        dtype: the type to pass through.
        round_mode: as in `cast`.
        via: a type to round to first, to nearest even, as the chip must from float32 to int8.
        saturate: as in `cast`.
        soc: the chip.

    Returns:
        An array of the shape and type of `x`.

    >>> quantise = lambda x: fake_cast(x, "int8", "FLOOR", via="float16")
    >>> [float(each) for each in jax.value_and_grad(quantise)(2.75)]
    [2.0, 1.0]
    """
    if type(x) is float:
        # This is the type that a caller's jit would give it.
        x = np.float32(x)
    x = as_tensor(x, "fake_cast: x")
    product = get_soc(soc).product
    if not is_float(x.dtype):
        raise AscendError(f"fake_cast: x is {x.dtype}, and only floats have gradients; use cast.")

    steps = []
    source = x.dtype
    if via is not None:
        via = as_dtype(via, "fake_cast: via")
        steps.append(_checked_step("fake_cast", product, source, via))
        source = via
    dtype = as_dtype(dtype, "fake_cast: dtype")
    steps.append(_checked_step("fake_cast", product, source, dtype, round_mode, saturate))
    return _round_trip(tuple(steps), x)


@dataclasses.dataclass(frozen=True, kw_only=True)
class CastStep:
    """A step is one conversion that the chip has. Calling it converts an array to `dtype`."""

    dtype: np.dtype
    mode: RoundMode
    saturate: bool
    zero_keeps_sign: bool
    """If this is True, rounding to whole numbers turns a small negative value into -0."""

    def __call__(self, x: jax.Array) -> jax.Array:
        if x.dtype == self.dtype:
            return whole(x, self.mode, self.zero_keeps_sign)
        return converted(x, self.dtype, self.mode, self.saturate)


class Casting(NamedTuple):
    """This is a checked call of Cast."""

    step: CastStep
    lanes: Lanes
    buffers: tuple[Tensor, ...]
    """These are the source, and then dst if there is one."""


def plan_cast(
    x: OperandLike,
    dtype: DTypeLike,
    round_mode: ModeLike | None,
    saturate: bool | None,
    form: CallForm,
) -> Casting:
    """Check the arguments of `cast`."""
    src = as_operand(x, "cast: x")
    operands = with_dst("cast", {"src": src}, form.dst)
    chip = common_soc("cast", form.soc, *operands.values())
    dtype = as_dtype(dtype, "cast: dtype")
    step = _checked_step("cast", chip.product, src.dtype, dtype, round_mode, saturate)
    lanes = plan_lanes("cast", operands, form, UnaryRepeatParams, result_dtype=dtype)
    common_batch("cast", operands)
    if form.strict:
        require_buffers_fit("cast", chip, operands, result_bytes=lanes.count * dtype.itemsize)
    buffers = tuple(operand.buffer for operand in operands.values())
    return Casting(step, lanes, buffers)


def _checked_step(
    api: str,
    product: ProductLine,
    source: np.dtype,
    target: np.dtype,
    mode: ModeLike | None = None,
    saturate: bool | None = None,
) -> CastStep:
    """Fill in the defaults of a conversion. Refuse a pair or a mode that the product lacks."""
    modes = _round_modes(product, source.name, target.name)
    if not modes:
        raise AscendError(f"{api}: {_explain_missing_pair(product, source.name, target.name)}.")

    if mode is None:
        mode = "RINT" if "RINT" in modes else "NONE"
    if isinstance(mode, str):
        mode = mode.upper().removeprefix("CAST_")
    mode = as_enum(RoundMode, mode, f"{api}: round_mode")
    if mode.name not in modes:
        raise AscendError(
            f"{api}: {source} to {target} on {product.name} takes {listed(modes, 'or')}, not "
            f"{mode.name}."
        )

    if saturate is None:
        saturate = not is_float(target)
    saturate = as_flag(saturate, f"{api}: saturate")
    return CastStep(
        dtype=target,
        mode=mode,
        saturate=saturate and target != np.float32,
        zero_keeps_sign=product.whole_zero_keeps_sign,
    )


def _round_modes(product: ProductLine, source: str, target: str) -> tuple[str, ...]:
    """Return the modes that a pair of types takes. There are none if the product lacks the pair."""
    for rule in product.casts:
        if rule.source == source and target in rule.targets:
            return rule.modes
    return ()


def _explain_missing_pair(product: ProductLine, source: str, target: str) -> str:
    """Say that the product lacks a pair of types, and what the user can do instead."""
    if not product.casts:
        known = products_with(lambda line: line.casts)
        return f"the pairs of {product.name} are not modelled; those of {known} are"

    reason = f"{source} to {target} is not among the modelled pairs of {product.name}"
    others = products_with(lambda line: _round_modes(line, source, target))
    if others:
        reason += f", but is on {others}"

    reachable: list[str] = []
    for rule in product.casts:
        if rule.source == source:
            reachable.extend(rule.targets)
    intermediates = [name for name in reachable if _round_modes(product, name, target)]
    if intermediates:
        return f"{reason}; go via {listed(sorted(intermediates), 'or')}"
    return f"{reason}; {source} goes to {listed(reachable, 'or') or 'nothing'} there"


@jit_borrowing
def _execute(step: CastStep, lanes: Lanes, src: jax.Array, *dst: jax.Array) -> jax.Array:
    x = move_bits(lambda lanes, buffer: lanes.read("src", buffer), src, by=(lanes,))
    has_gradient = is_float(x.dtype) and is_float(step.dtype)
    values = straight_through(step, x) if has_gradient else step(x)
    return move_bits(Lanes.write, values, *dst, by=(lanes,))


@functools.partial(jax.jit, static_argnums=0)
def _round_trip(steps: tuple[CastStep, ...], x: jax.Array) -> jax.Array:
    """Apply the steps in turn, and convert the result back to the type of `x`."""

    def there_and_back(values: jax.Array) -> jax.Array:
        result = values
        for step in steps:
            result = step(result)
        return converted(result, values.dtype, RoundMode.RINT, saturate=False)

    return straight_through(there_and_back, x)
