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
from ascendjax.core.chips import SocLike, get_soc, require_ub
from ascendjax.core.dtypes import DTypeLike, as_dtype, is_float
from ascendjax.core.errors import AscendError, listed
from ascendjax.core.product_lines import PRODUCT_LINES, ProductLine, Types
from ascendjax.core.words import Tensor, TensorLike, as_tensor
from ascendjax.vector.addressing import Mask
from ascendjax.vector.lanes import Form, Lanes, plan_lanes
from ascendjax.vector.operand import (
    OperandLike,
    as_operand,
    buffer_sizes,
    common_batch,
    common_soc,
    with_dst,
)
from ascendjax.vector.params import UnaryRepeatParams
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
    form = Form(count, mask, repeat_time, repeat_params, dst, soc, strict)
    step, lanes, buffers = plan_cast(x, dtype, round_mode, saturate, form)
    return _execute(step, lanes, *buffers)


def fake_cast(
    x: TensorLike,
    dtype: DTypeLike,
    round_mode: ModeLike | None = None,
    *,
    via: DTypeLike | None = None,
    saturate: bool | None = None,
    soc: SocLike = "A2",
) -> jax.Array:
    """The values of `cast`, in the float type of `x`, with a straight-through gradient.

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
    x = as_tensor(np.float32(x) if type(x) is float else x, "fake_cast: x")
    product, source, steps = get_soc(soc).product, x.dtype, []
    if not is_float(source):
        raise AscendError(f"fake_cast: x is {source}, and only floats have gradients; use cast.")
    if via is not None:
        first, source = source, as_dtype(via, "fake_cast: via")
        steps.append(_checked_step("fake_cast", first, source, None, None, product))
    dtype = as_dtype(dtype, "fake_cast: dtype")
    steps.append(_checked_step("fake_cast", source, dtype, round_mode, saturate, product))
    return _round_trip(tuple(steps), x)


@dataclasses.dataclass(frozen=True)
class CastStep:
    """One conversion that the chip has."""

    dtype: np.dtype
    mode: RoundMode
    saturate: bool
    zero_keeps_sign: bool

    def __call__(self, x: jax.Array) -> jax.Array:
        if x.dtype == self.dtype:
            return whole(x, self.mode, self.zero_keeps_sign)
        return converted(x, self.dtype, self.mode, self.saturate)


class Casting(NamedTuple):
    """A checked call."""

    step: CastStep
    lanes: Lanes
    buffers: tuple[Tensor, ...]


def plan_cast(
    x: OperandLike, dtype: DTypeLike, round_mode: ModeLike | None, saturate: bool | None, form: Form
) -> Casting:
    operands = with_dst("cast", {"src": as_operand(x, "cast: x")}, form.dst)
    chip, dtype = common_soc("cast", form.soc, *operands.values()), as_dtype(dtype, "cast: dtype")
    step = _checked_step("cast", operands["src"].dtype, dtype, round_mode, saturate, chip.product)
    lanes = plan_lanes("cast", operands, form, UnaryRepeatParams, dtype)
    common_batch("cast", **operands)
    if form.strict:
        require_ub("cast", chip, {"dst": lanes.count * dtype.itemsize} | buffer_sizes(operands))
    return Casting(step, lanes, tuple(operand.buffer for operand in operands.values()))


def _modes(product: ProductLine, source: str, target: str) -> Types:
    return next((m for s, targets, m in product.casts if s == source and target in targets), ())


def _checked_step(
    api: str,
    source: np.dtype,
    target: np.dtype,
    mode: ModeLike | None,
    saturate: bool | None,
    product: ProductLine,
) -> CastStep:
    modes = _modes(product, source.name, target.name)
    if not modes:
        raise AscendError(f"{api}: {_why_not(source.name, target.name, product)}.")
    if mode is None:
        mode = "RINT" if "RINT" in modes else "NONE"
    name = mode.upper().removeprefix("CAST_") if isinstance(mode, str) else mode
    mode = as_enum(RoundMode, name, f"{api}: round_mode")
    if mode.name not in modes:
        raise AscendError(
            f"{api}: {source} to {target} on {product.name} takes {listed(modes, 'or')}, not "
            f"{mode.name}."
        )
    saturate = not is_float(target) if saturate is None else as_flag(saturate, f"{api}: saturate")
    return CastStep(target, mode, saturate and target != np.float32, product.whole_zero_keeps_sign)


def _why_not(source: str, target: str, product: ProductLine) -> str:
    if not product.casts:
        known = listed(p.name for p in PRODUCT_LINES.values() if p.casts)
        return f"the pairs of {product.name} are not modelled; those of {known} are"
    reached = [name for s, targets, _ in product.casts if s == source for name in targets]
    reason = f"{source} to {target} is not among the modelled pairs of {product.name}"
    if others := listed(p.name for p in PRODUCT_LINES.values() if _modes(p, source, target)):
        reason += f", but is on {others}"
    if stops := [name for name in reached if name != source and _modes(product, name, target)]:
        return f"{reason}; go via {listed(sorted(stops), 'or')}"
    return f"{reason}; {source} goes to {listed(reached, 'or') or 'nothing'} there"


@jit_borrowing
def _execute(step: CastStep, lanes: Lanes, src: jax.Array, *dst: jax.Array) -> jax.Array:
    x = move_bits(lambda lanes, buffer: lanes.read("src", buffer), src, by=(lanes,))
    values = straight_through(step, x) if is_float(x.dtype) and is_float(step.dtype) else step(x)
    return move_bits(Lanes.write, values, *dst, by=(lanes,))


@functools.partial(jax.jit, static_argnums=0)
def _round_trip(steps: tuple[CastStep, ...], x: jax.Array) -> jax.Array:
    def there_and_back(values: jax.Array) -> jax.Array:
        result = functools.reduce(lambda held, step: step(held), steps, values)
        return converted(result, values.dtype, RoundMode.RINT, saturate=False)

    return straight_through(there_and_back, x)
