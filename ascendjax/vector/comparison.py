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
from ascendjax.core.arith import AnyArray, array_module, round_up
from ascendjax.core.borrowing import jit_borrowing
from ascendjax.core.chips import SocLike, require_ub
from ascendjax.core.errors import AscendError, listed
from ascendjax.core.product_lines import PRODUCT_LINES, ProductLine, Types, require_dtype
from ascendjax.core.words import Tensor, map_words
from ascendjax.vector.addressing import REPEAT_BYTES, Mask, lanes_per_repeat
from ascendjax.vector.bitmask import pack_lanes
from ascendjax.vector.lanes import Form, Lanes, overwritten, plan_lanes
from ascendjax.vector.operand import (
    Operand,
    OperandLike,
    as_operand,
    as_sources,
    buffer_sizes,
    common_batch,
    common_soc,
    is_scalar,
    source_dtype,
    with_dst,
)
from ascendjax.vector.params import BinaryRepeatParams, Params, UnaryRepeatParams
from ascendjax.vector.predicate import CmpMode, holds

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
    form = Form(count, mask, repeat_time, repeat_params, dst, soc, strict)
    plan, lanes, buffers = plan_compare(src0, src1, mode, form)
    return _execute(plan, lanes, *buffers)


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
    """`compare`, with one value for the second source. On the 350 the scalar may come first.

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
    form = Form(count, mask, repeat_time, repeat_params, dst, soc, strict)
    plan, lanes, buffers = plan_compares(src, scalar, mode, form)
    return _execute(plan, lanes, *buffers)


@dataclasses.dataclass(frozen=True)
class _Plan:
    mode: CmpMode
    nan_is_unequal: bool
    batch: Shape
    names: tuple[str, ...]
    dst_offset: int
    written_bytes: int


class Comparison(NamedTuple):
    """A checked call."""

    plan: _Plan
    lanes: Lanes
    buffers: tuple[Tensor, ...]


def plan_compare(src0: OperandLike, src1: OperandLike, mode: ModeLike, form: Form) -> Comparison:
    sources = {"src0": as_operand(src0, "compare: src0"), "src1": as_operand(src1, "compare: src1")}
    return _plan("compare", sources, mode, form, BinaryRepeatParams)


def plan_compares(src: OperandLike, scalar: OperandLike, mode: ModeLike, form: Form) -> Comparison:
    if is_scalar(src) == is_scalar(scalar):
        raise AscendError("compares: give one tensor and one scalar; for two tensors, use compare.")
    values = {"scalar": src, "src": scalar} if is_scalar(src) else {"src": src, "scalar": scalar}
    return _plan("compares", as_sources("compares", values), mode, form, UnaryRepeatParams)


def _plan(
    api: str, sources: dict[str, Operand], mode: ModeLike, form: Form, params_kind: type[Params]
) -> Comparison:
    operands = with_dst(api, sources, form.dst)
    chip = common_soc(api, form.soc, *operands.values())
    mode = as_enum(CmpMode, mode, f"{api}: mode")
    dtype = source_dtype(api, sources, chip.product)
    _check_dtype(api, dtype, mode, chip.product, strided=form.repeat_time is not None)
    lanes = plan_lanes(api, sources, form, params_kind, mask_acts=chip.product.compare_mask_acts)
    if (size := lanes.count * dtype.itemsize) % REPEAT_BYTES:
        subject = f"a tensor of {lanes.count}" if form.count is None else f"count={lanes.count}"
        raise AscendError(
            f"{api}: {subject} {dtype} values is {size} bytes, not a multiple of "
            f"{REPEAT_BYTES}; pad to {round_up(lanes.count, lanes_per_repeat(dtype))}."
        )

    written, offset = lanes.count // 8, 0
    if target := operands.get("dst"):
        if target.dtype.name not in (types := _DST_TYPES[api]):
            raise AscendError(f"{api}: dst is {target.dtype}; a bitmask is {listed(types, 'or')}.")
        granule = dict(chip.product.compare_write_granules).get(dtype.itemsize, 1)
        written, offset = round_up(written, granule), target.offset
        target.require_room(f"{api}: dst", "writes", written)
    if form.strict:
        require_ub(api, chip, {"dst": written} | buffer_sizes(operands))
    batch = common_batch(api, **operands)
    plan = _Plan(mode, chip.product.nan_is_unequal, batch, tuple(sources), offset, written)
    return Comparison(plan, lanes, tuple(operand.buffer for operand in operands.values()))


def compared_lanes(plan: _Plan, lanes: Lanes, *sources: Tensor) -> list[Tensor]:
    """Both sources lane by lane, with a scalar or a shared source repeated to fill the batch."""

    def spread(part: AnyArray) -> AnyArray:
        return array_module(part).broadcast_to(part, (*plan.batch, lanes.count))

    pairs = zip(plan.names, sources, strict=True)
    return [map_words(spread, lanes.read(name, source)) for name, source in pairs]


@jit_borrowing
def _execute(
    plan: _Plan, lanes: Lanes, src0: Tensor, src1: Tensor, dst: jax.Array | None = None
) -> jax.Array:
    a, b = compared_lanes(plan, lanes, src0, src1)
    results = holds(a, b, plan.mode, plan.nan_is_unequal)
    if lanes.enabled is not None:
        results &= jnp.broadcast_to(lanes.enabled, results.shape)
    bitmask = pack_lanes(results)
    if dst is None:
        return bitmask
    overrun = [(0, 0)] * len(plan.batch) + [(0, plan.written_bytes - lanes.count // 8)]
    written = lax.bitcast_convert_type(jnp.pad(bitmask, overrun), dst.dtype)
    return overwritten(dst, written, plan.dst_offset)


def _check_dtype(
    api: str, dtype: np.dtype, mode: CmpMode, product: ProductLine, strided: bool
) -> None:
    def types_of(p: ProductLine, mode: CmpMode = mode) -> Types:
        eq_only = getattr(p, f"{api}_eq_only")
        every = dict.fromkeys((*getattr(p, api), *p.compare_unstrided_only, *eq_only))
        left_out = set(p.compare_unstrided_only if strided else ())
        left_out.update(() if mode is CmpMode.EQ else eq_only)
        return tuple(name for name in every if name not in left_out)

    if dtype.name in types_of(product, CmpMode.EQ) and dtype.name not in types_of(product):
        others = listed(p.name for p in PRODUCT_LINES.values() if dtype.name in types_of(p))
        remedy = f"cast to float32, or use {others}" if others else "use compare"
        risk = f", and would silently compute EQ for {mode.name}" if dtype == np.int32 else ""
        raise AscendError(f"{api}: {product.name} takes {dtype} only with EQ{risk}; {remedy}.")
    require_dtype(f"{api} with repeat_time" if strided else api, product, dtype, types_of)
