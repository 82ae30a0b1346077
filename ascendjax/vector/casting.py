"""Cast: the pairs and modes that each product takes, and a round trip for quantisation."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from ascendjax.core.args import as_enum, as_flag
from ascendjax.core.bits import move_bits, narrowed, straight_through
from ascendjax.core.borrowing import jit_borrowing
from ascendjax.core.chips import SocLike, get_soc
from ascendjax.core.dtypes import (
    DTypeLike,
    as_dtype,
    bit_width,
    is_coded,
    is_float,
    stored_bytes,
    type_name,
)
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
    src_dtype: DTypeLike | None = None,
    scale: float | None = None,
) -> jax.Array:
    """Convert as the chip does. float32 to float32 rounds to whole numbers.

    Subnormals are exact. To an integer, NaN gives 0 and infinities the limits. Between floats the
    gradient is straight-through. NumPy lacks hifloat8 and float4_e1m2, so their codes travel as
    uint8. An array of a 4-bit type holds one value for each element.

    Args:
        x: an array or a `LocalTensor`. Leading axes are a batch.
        dtype: the result's type.
        round_mode: one that the pair takes. By default RINT, or else ROUND or NONE.
        saturate: for integers, whether to clip (the default) or keep the low bits. For 8- and
            16-bit floats, whether overflow and infinities become the finite limits and NaN becomes
            0; by default they do not. float32 never saturates, and a 4-bit float always does.
        count: convert only the first elements.
        mask: the lanes of each repeat, as in `compare`. The others keep `dst`, or are zero.
        repeat_time: the number of repeats, each 256 bytes of the wider type.
        repeat_params: the strides; by default dense.
        dst: a buffer to write into, or a `LocalTensor` view of one.
        soc: the chip. By default, the one that a `LocalTensor` operand names, else A2.
        strict: also refuse buffers that do not fit the Unified Buffer together.
        src_dtype: "hifloat8" or "float4_e1m2", if `x` holds the uint8 codes of that type.
        scale: from int32 to float16, the number by which to multiply, as `SetDeqScale` sets it.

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
    call = plan_cast(x, dtype, round_mode, saturate, form, src_dtype, scale)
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
    """A step is one conversion that the chip has. Calling it converts an array."""

    source: str
    """The types go by name, since a coded type's dtype equals that of uint8."""
    target: str
    mode: RoundMode
    saturate: bool
    zero_keeps_sign: bool
    """If this is True, rounding to whole numbers turns a small negative value into -0."""
    scale: float | None = None

    @property
    def dtype(self) -> np.dtype:
        """Return the result's type."""
        return as_dtype(self.target)

    def __call__(self, x: jax.Array) -> jax.Array:
        if self.source == self.target:
            return whole(x, self.mode, self.zero_keeps_sign)
        if self.scale is not None:
            wide = converted(x, np.dtype(np.float32), RoundMode.RINT, saturate=False)
            scaled = wide * np.float32(self.scale)
            return converted(scaled, self.dtype, RoundMode.RINT, self.saturate)
        return converted(x, self.dtype, self.mode, self.saturate, as_dtype(self.source))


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
    src_dtype: DTypeLike | None = None,
    scale: float | None = None,
) -> Casting:
    """Check the arguments of `cast`."""
    src = as_operand(x, "cast: x")
    operands = with_dst("cast", {"src": src}, form.dst)
    chip = common_soc("cast", form.soc, *operands.values())
    dtype = as_dtype(dtype, "cast: dtype")
    source = _source_type(src.dtype, src_dtype)
    step = _checked_step("cast", chip.product, source, dtype, round_mode, saturate, scale)
    lanes = plan_lanes(
        "cast", operands, form, UnaryRepeatParams, result_dtype=dtype, source_dtype=source
    )
    common_batch("cast", operands)
    if min(bit_width(source), bit_width(dtype)) == 4:
        _require_whole_bytes(lanes, form)
    if form.strict:
        require_buffers_fit("cast", chip, operands, result_bytes=stored_bytes(lanes.count, dtype))
    buffers = tuple(operand.buffer for operand in operands.values())
    return Casting(step, lanes, buffers)


def _source_type(dtype: np.dtype, src_dtype: DTypeLike | None) -> np.dtype:
    """Return the type that the source stands for, which the caller must name if it holds codes."""
    if src_dtype is None:
        return np.dtype(dtype.name)
    source = as_dtype(src_dtype, "cast: src_dtype")
    if source != dtype:
        raise AscendError(
            f"cast: src_dtype={type_name(source)} takes {source.name} values, but x is {dtype}."
        )
    return source


def _require_whole_bytes(lanes: Lanes, form: CallForm) -> None:
    """Refuse a call that would take only one of the two 4-bit values in a byte."""
    if lanes.enabled is not None:
        pairs = np.reshape(lanes.enabled, (-1, 2))
        if (pairs[:, 0] != pairs[:, 1]).any():
            raise AscendError("cast: with a 4-bit type, the mask must turn lanes on in pairs.")
    # A whole array of any length is taken, unless the caller asks for what one call can do.
    elif lanes.count % 2 and (form.count is not None or form.strict):
        raise AscendError(f"cast: with a 4-bit type, count={lanes.count} must be even.")


def _checked_scale(api: str, scale: float | None, source: str, target: str) -> float | None:
    """Round the scale to float16, which is how the chip holds it."""
    if (source, target) != ("int32", "float16"):
        if scale is not None:
            raise AscendError(f"{api}: a scale is only for int32 to float16; drop it.")
        return None
    if scale is None:
        raise AscendError(
            f"{api}: int32 to float16 multiplies by the value of SetDeqScale; give scale, or go "
            "via float32 or int16."
        )
    is_a_number = not isinstance(scale, jax.core.Tracer | str) and np.shape(scale) == ()
    rounded = narrowed(np.asarray(scale, float), np.dtype(np.float16)) if is_a_number else np.nan
    if not np.isfinite(rounded):
        raise AscendError(f"{api}: scale={scale!r} must be one plain number that float16 holds.")
    return float(rounded)


def _checked_step(
    api: str,
    product: ProductLine,
    source: np.dtype,
    target: np.dtype,
    mode: ModeLike | None = None,
    saturate: bool | None = None,
    scale: float | None = None,
) -> CastStep:
    """Fill in the defaults of a conversion. Refuse a pair or a mode that the product lacks."""
    source_name = type_name(source)
    target_name = type_name(target)
    modes = _round_modes(product, source_name, target_name)
    if not modes:
        raise AscendError(f"{api}: {_explain_missing_pair(product, source_name, target_name)}.")

    if mode is None:
        mode = "RINT" if "RINT" in modes else modes[0]
    if isinstance(mode, str):
        mode = mode.upper().removeprefix("CAST_")
    mode = as_enum(RoundMode, mode, f"{api}: round_mode")
    if mode.name not in modes:
        raise AscendError(
            f"{api}: {source_name} to {target_name} on {product.name} takes "
            f"{listed(modes, 'or')}, not {mode.name}."
        )

    if saturate is None:
        saturate = not is_float(target) and not is_coded(target)
    saturate = as_flag(saturate, f"{api}: saturate")
    return CastStep(
        source=source_name,
        target=target_name,
        mode=mode,
        saturate=saturate and target != np.float32,
        zero_keeps_sign=product.whole_zero_keeps_sign,
        scale=_checked_scale(api, scale, source_name, target_name),
    )


def _round_modes(product: ProductLine, source: str, target: str) -> tuple[str, ...]:
    """Return the modes that a pair of types takes. There are none if the product lacks the pair."""
    for rule in product.casts + product.narrow_casts:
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
    for rule in product.casts + product.narrow_casts:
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
        return converted(
            result, values.dtype, RoundMode.RINT, saturate=False, source=steps[-1].dtype
        )

    return straight_through(there_and_back, x)
