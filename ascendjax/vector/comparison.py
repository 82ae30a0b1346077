"""Compare and Compares: two tensors, or a tensor and a scalar, in; one bit per lane out."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ascendjax.core.args import Shape, as_enum
from ascendjax.core.arith import AnyArray, array_module, pad_last_axis, round_up
from ascendjax.core.borrowing import jit_borrowing
from ascendjax.core.chips import SocLike
from ascendjax.core.errors import AscendError, listed
from ascendjax.core.product_lines import ProductLine, Types, products_with, require_dtype
from ascendjax.core.words import Tensor, map_words
from ascendjax.vector.addressing import (
    REPEAT_BYTES,
    BinaryRepeatParams,
    Mask,
    Params,
    UnaryRepeatParams,
    lanes_per_repeat,
)
from ascendjax.vector.bitmask import pack_lanes
from ascendjax.vector.lanes import CallForm, Lanes, overwrite, plan_lanes
from ascendjax.vector.operand import (
    Operand,
    OperandLike,
    as_operand,
    as_sources,
    common_batch,
    common_soc,
    is_scalar,
    require_buffers_fit,
    source_dtype,
    with_dst,
)
from ascendjax.vector.predicate import CmpMode, compare_lanes

ModeLike: TypeAlias = CmpMode | str | int

_DST_TYPES = {"compare": ("uint8", "int8"), "compares": ("uint8",)}


def compare(
    src0: OperandLike,
    src1: OperandLike,
    mode: ModeLike,
    *,
    count: int | None = None,
    mask: Mask | None = None,
    repeat_time: int | None = None,
    repeat_params: BinaryRepeatParams | Sequence[int] | None = None,
    dst: OperandLike | None = None,
    soc: SocLike | None = None,
    strict: bool = False,
) -> jax.Array:
    """Compare the last axes lane by lane. Result i is bit i % 8 of byte i // 8.

    Subnormals are exact, +0 equals -0 and infinities order as usual. With a NaN every mode gives
    0, except that NE gives 1 on products other than A2 and A3. Leading axes are a batch.

    Args:
        src0: the left side, as an array or a `LocalTensor`.
        src1: the right side, of the same type.
        mode: LT, GT, LE, GE, EQ or NE.
        count: compare the first `count` elements, a multiple of 256 bytes. With neither this nor
            `repeat_time`, the whole tensors are compared.
        mask: the lanes of each repeat: how many, or two or four uint64 words, low word first.
            Lanes left out give 0 on the 350 and the 200I; other products ignore the mask.
        repeat_time: the number of 256-byte repeats, 0 to 255.
        repeat_params: the sources' strides. The result is dense whatever the dst strides.
        dst: a uint8 or int8 buffer, or a `LocalTensor` view into one.
        soc: the chip. By default, the one that a `LocalTensor` operand names, else A2.
        strict: also refuse buffers that do not fit the Unified Buffer together.

    Returns:
        A uint8 bitmask; or the whole buffer of `dst`, with its other bytes kept.

    >>> compare(np.arange(64, dtype="float32"), np.full(64, 10, "float32"), "LT").tolist()
    [255, 3, 0, 0, 0, 0, 0, 0]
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
    call = plan_compare(src0, src1, mode, form)
    return _execute(call.plan, call.lanes, *call.buffers)


def compares(
    src: OperandLike,
    scalar: OperandLike,
    mode: ModeLike,
    *,
    count: int | None = None,
    mask: Mask | None = None,
    repeat_time: int | None = None,
    repeat_params: UnaryRepeatParams | Sequence[int] | None = None,
    dst: OperandLike | None = None,
    soc: SocLike | None = None,
    strict: bool = False,
) -> jax.Array:
    """Compare every lane with one value, as `compare` would. On the 350 the scalar may come first.

    Args:
        src: the left side, as an array or a `LocalTensor`.
        scalar: the right side, which may be traced. A number is rounded to the tensor's type, and
            refused if it does not fit.
        mode: LT, GT, LE, GE, EQ or NE.
        count: compare the first `count` elements, a multiple of 256 bytes.
        mask: the lanes of each repeat, as in `compare`.
        repeat_time: the number of 256-byte repeats, 0 to 255.
        repeat_params: the source's strides.
        dst: a uint8 buffer, or a `LocalTensor` view into one.
        soc: the chip. By default, the one that a `LocalTensor` operand names, else A2.
        strict: also refuse buffers that do not fit the Unified Buffer together.

    Returns:
        A uint8 bitmask; or the whole buffer of `dst`, with its other bytes kept.

    >>> compares(np.arange(64, dtype="float32"), 10, "GE").tolist()
    [0, 252, 255, 255, 255, 255, 255, 255]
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
    call = plan_compares(src, scalar, mode, form)
    return _execute(call.plan, call.lanes, *call.buffers)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Plan:
    """This is the static part of a comparison."""

    mode: CmpMode
    nan_is_unequal: bool
    batch: Shape
    source_names: tuple[str, ...]
    """These name the left and the right side, for `Lanes.read`."""
    dst_offset: int
    written_bytes: int
    """The call writes this much of a dst: the bitmask, and on some chips zeros after it."""


class Comparison(NamedTuple):
    """This is a checked call of Compare or Compares."""

    plan: _Plan
    lanes: Lanes
    buffers: tuple[Tensor, ...]
    """These are the left side, the right side, and then dst if there is one."""


def plan_compare(
    src0: OperandLike, src1: OperandLike, mode: ModeLike, form: CallForm
) -> Comparison:
    """Check the arguments of `compare`."""
    sources = {"src0": as_operand(src0, "compare: src0"), "src1": as_operand(src1, "compare: src1")}
    return _plan_comparison("compare", sources, mode, form, BinaryRepeatParams)


def plan_compares(
    src: OperandLike, scalar: OperandLike, mode: ModeLike, form: CallForm
) -> Comparison:
    """Check the arguments of `compares`."""
    if is_scalar(src) == is_scalar(scalar):
        raise AscendError("compares: give one tensor and one scalar; for two tensors, use compare.")
    values = {"src": src, "scalar": scalar}
    if is_scalar(src):
        # The scalar came first. The tensor is still "src", whose strides it takes.
        values = {"scalar": src, "src": scalar}
    sources = as_sources("compares", values)
    return _plan_comparison("compares", sources, mode, form, UnaryRepeatParams)


def _plan_comparison(
    api: str,
    sources: dict[str, Operand],
    mode: ModeLike,
    form: CallForm,
    params_kind: type[Params],
) -> Comparison:
    """Make the checks that `compare` and `compares` share. `api` is the name of one of them."""
    operands = with_dst(api, sources, form.dst)
    chip = common_soc(api, form.soc, *operands.values())
    product = chip.product
    mode = as_enum(CmpMode, mode, f"{api}: mode")
    dtype = source_dtype(api, sources, product)
    _check_dtype(api, dtype, mode, product, form.is_strided)
    lanes = plan_lanes(api, sources, form, params_kind, mask_acts=product.compare_mask_acts)
    _check_whole_repeats(api, lanes.count, dtype, form)

    written_bytes = lanes.count // 8
    dst_offset = 0
    if "dst" in operands:
        dst = operands["dst"]
        dst_types = _DST_TYPES[api]
        if dst.dtype.name not in dst_types:
            raise AscendError(f"{api}: dst is {dst.dtype}; a bitmask is {listed(dst_types, 'or')}.")
        granule = dict(product.compare_write_granules).get(dtype.itemsize, 1)
        written_bytes = round_up(written_bytes, granule)
        dst_offset = dst.offset
        dst.require_room(f"{api}: dst", "writes", written_bytes)
    if form.strict:
        require_buffers_fit(api, chip, operands, result_bytes=written_bytes)

    plan = _Plan(
        mode=mode,
        nan_is_unequal=product.nan_is_unequal,
        batch=common_batch(api, operands),
        source_names=tuple(sources),
        dst_offset=dst_offset,
        written_bytes=written_bytes,
    )
    buffers = tuple(operand.buffer for operand in operands.values())
    return Comparison(plan, lanes, buffers)


def _check_whole_repeats(api: str, count: int, dtype: np.dtype, form: CallForm) -> None:
    """Refuse a number of lanes that is not a whole number of 256-byte repeats."""
    size = count * dtype.itemsize
    if size % REPEAT_BYTES:
        subject = f"a tensor of {count}" if form.count is None else f"count={count}"
        raise AscendError(
            f"{api}: {subject} {dtype} values is {size} bytes, not a multiple of "
            f"{REPEAT_BYTES}; pad to {round_up(count, lanes_per_repeat(dtype))}."
        )


def _supported_types(api: str, product: ProductLine, mode: CmpMode, is_strided: bool) -> Types:
    """Return the types that `compare` or `compares` takes on a product, in one mode and form."""
    if api == "compare":
        usual = product.compare
        eq_only = product.compare_eq_only
    else:
        usual = product.compares
        eq_only = product.compares_eq_only
    # A type can be in both of the restricted lists, and must then meet both restrictions.
    excluded: set[str] = set()
    if is_strided:
        excluded.update(product.compare_unstrided_only)
    if mode is not CmpMode.EQ:
        excluded.update(eq_only)
    candidates = dict.fromkeys(usual + product.compare_unstrided_only + eq_only)
    return tuple(name for name in candidates if name not in excluded)


def _check_dtype(
    api: str, dtype: np.dtype, mode: CmpMode, product: ProductLine, is_strided: bool
) -> None:
    """Refuse a type that the product does not compare in this mode and form."""

    def types_of(line: ProductLine) -> Types:
        return _supported_types(api, line, mode, is_strided)

    if dtype.name in types_of(product):
        return
    if dtype.name in _supported_types(api, product, CmpMode.EQ, is_strided):
        others = products_with(lambda line: dtype.name in types_of(line))
        remedy = f"cast to float32, or use {others}" if others else "use compare"
        risk = f", and would silently compute EQ for {mode.name}" if dtype == np.int32 else ""
        raise AscendError(f"{api}: {product.name} takes {dtype} only with EQ{risk}; {remedy}.")
    require_dtype(f"{api} with repeat_time" if is_strided else api, product, dtype, types_of)


def compared_lanes(plan: _Plan, lanes: Lanes, *sources: Tensor) -> list[Tensor]:
    """Return both sides lane by lane, with a scalar or a shared one repeated to fill the batch."""

    def fill_batch(array: AnyArray) -> AnyArray:
        return array_module(array).broadcast_to(array, (*plan.batch, lanes.count))

    sides = []
    for name, source in zip(plan.source_names, sources, strict=True):
        sides.append(map_words(fill_batch, lanes.read(name, source)))
    return sides


@jit_borrowing
def _execute(
    plan: _Plan, lanes: Lanes, src0: Tensor, src1: Tensor, dst: jax.Array | None = None
) -> jax.Array:
    left, right = compared_lanes(plan, lanes, src0, src1)
    results = compare_lanes(left, right, plan.mode, plan.nan_is_unequal)
    if lanes.enabled is not None:
        results &= jnp.broadcast_to(lanes.enabled, results.shape)
    bitmask = pack_lanes(results)
    if dst is None:
        return bitmask
    written = pad_last_axis(bitmask, plan.written_bytes)
    return overwrite(dst, lax.bitcast_convert_type(written, dst.dtype), plan.dst_offset)
