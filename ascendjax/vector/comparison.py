"""Compare: two tensors in, one bit per lane out."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ascendjax.core.args import Shape, as_enum, as_int
from ascendjax.core.arith import array_module, round_up
from ascendjax.core.chips import SocLike, require_ub
from ascendjax.core.errors import AscendError, listed
from ascendjax.core.products import PRODUCTS, Product, Types, require_dtype
from ascendjax.core.words import TensorLike, map_words
from ascendjax.vector.addressing import (
    MAX_REPEATS,
    REPEAT_BYTES,
    BinaryRepeatParams,
    Mask,
    as_repeat_params,
    enabled_lanes,
    gather_elements,
    lanes_per_repeat,
    strided_elements,
)
from ascendjax.vector.bitmask import pack_lanes
from ascendjax.vector.operand import Operand, as_operand, common_batch, common_soc
from ascendjax.vector.predicate import CmpMode, holds


def compare(
    src0: TensorLike | Operand,
    src1: TensorLike | Operand,
    mode: CmpMode | str | int,
    *,
    count: int | None = None,
    mask: Mask | None = None,
    repeat_time: int | None = None,
    repeat_params: BinaryRepeatParams | Sequence[int] | None = None,
    dst: TensorLike | Operand | None = None,
    soc: SocLike | None = None,
    strict: bool = False,
) -> jax.Array:
    """Compare the last axes lane by lane. Result i is bit i % 8 of byte i // 8.

    Subnormals are exact, +0 equals -0 and infinities order as usual. With a NaN every mode gives
    0, except that NE gives 1 on products other than A2 and A3. Leading axes are a batch.

    Args:
        count: compare the first `count` elements, a multiple of 256 bytes. With neither this nor
            `repeat_time`, the whole tensors are compared.
        mask: the lanes of each repeat: how many, or two or four uint64 words, low word first.
            Lanes left out give 0 on the 350 and the 200I; other products ignore the mask.
        repeat_time: the number of 256-byte repeats, 0 to 255.
        repeat_params: the sources' strides. The result is dense whatever the dst strides.
        dst: a uint8 or int8 buffer, or a `LocalTensor` view into one.
        soc: by default, the one that a `LocalTensor` operand names, else A2.
        strict: also refuse buffers that do not fit the Unified Buffer together.

    Returns:
        A uint8 bitmask; or the whole buffer of `dst`, with its other bytes kept.

    >>> compare(np.arange(64, dtype="float32"), np.full(64, 10, "float32"), "LT").tolist()
    [255, 3, 0, 0, 0, 0, 0, 0]
    """
    form = {
        "count": count,
        "mask": mask,
        "repeat_time": repeat_time,
        "repeat_params": repeat_params,
    }
    return _execute(*plan_compare(src0, src1, mode, **form, dst=dst, soc=soc, strict=strict))


def plan_compare(
    src0: Any,
    src1: Any,
    mode: Any,
    *,
    count: Any = None,
    mask: Any = None,
    repeat_time: Any = None,
    repeat_params: Any = None,
    dst: Any = None,
    soc: Any = None,
    strict: bool = False,
) -> tuple[Any, ...]:
    """The plan, the strided lanes if there are any, and the buffers."""
    sources = {"src0": as_operand(src0, "compare: src0"), "src1": as_operand(src1, "compare: src1")}
    target = None if dst is None else as_operand(dst, "compare: dst")
    operands = sources if target is None else sources | {"dst": target}
    chip = common_soc("compare", soc, *operands.values())
    mode = as_enum(CmpMode, mode, "compare: mode")
    dtype = _source_dtype(sources, mode, chip.product, strided=repeat_time is not None)

    if repeat_time is None:
        if mask is not None or repeat_params is not None:
            raise AscendError("compare: mask and repeat_params belong with repeat_time; add it.")
        lanes, strided = _leading_count(sources, count), None
    elif count is not None:
        raise AscendError("compare: count and repeat_time are different forms; give only one.")
    else:
        strided = _strided_lanes(sources, chip.product, mask, repeat_time, repeat_params)
        lanes = strided.enabled.size

    written = lanes // 8
    if target is not None:
        granule = dict(chip.product.compare_write_granules).get(dtype.itemsize, 1)
        written = round_up(written, granule)
        _check_dst(target, written)
    if strict:
        sizes = {name: operand.buffer_bytes for name, operand in operands.items()}
        require_ub("compare", chip, {"dst": written} | sizes)
    plan = _Plan(
        mode,
        chip.product.nan_is_unequal,
        common_batch("compare", **operands),
        tuple(operand.offset for operand in operands.values()),
        lanes,
        written,
    )
    return plan, strided, *(operand.buffer for operand in operands.values())


@dataclasses.dataclass(frozen=True)
class _Plan:
    mode: CmpMode
    nan_is_unequal: bool
    batch: Shape
    offsets: Shape
    lanes: int
    written_bytes: int


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _StridedLanes:
    """Run-time data, so that other strides and masks compile nothing."""

    elements: list[Any]
    enabled: Any


def compared_lanes(plan: _Plan, strided: _StridedLanes | None, src0: Any, src1: Any) -> Any:
    """Both sources lane by lane, and which lanes count."""
    if strided is None:
        a, b = (
            source[..., start : start + plan.lanes]
            for source, start in zip((src0, src1), plan.offsets, strict=False)
        )
    else:
        a, b = map(gather_elements, (src0, src1), strided.elements)
    return map_words(
        lambda part: array_module(part).broadcast_to(part, (*plan.batch, plan.lanes)),
        (a, b, True if strided is None else strided.enabled),
    )


@functools.partial(jax.jit, static_argnums=0)
def _execute(
    plan: _Plan, strided: _StridedLanes | None, src0: Any, src1: Any, dst: jax.Array | None = None
) -> jax.Array:
    a, b, enabled = compared_lanes(plan, strided, src0, src1)
    bitmask = pack_lanes(holds(a, b, plan.mode, plan.nan_is_unequal) & enabled)
    if dst is None:
        return bitmask
    overrun = [(0, 0)] * len(plan.batch) + [(0, plan.written_bytes - plan.lanes // 8)]
    written = lax.bitcast_convert_type(jnp.pad(bitmask, overrun), dst.dtype)
    dst = jnp.broadcast_to(dst, (*plan.batch, dst.shape[-1]))
    return lax.dynamic_update_slice_in_dim(dst, written, plan.offsets[-1], axis=-1)


def _source_dtype(
    sources: dict[str, Operand], mode: CmpMode, product: Product, strided: bool
) -> np.dtype:
    dtype, other = (source.dtype for source in sources.values())
    if dtype != other:
        raise AscendError(f"compare: src0 is {dtype} and src1 is {other}; cast one to the other.")
    if dtype.name in product.compare_eq_only and mode is not CmpMode.EQ:
        others = listed(p.name for p in PRODUCTS.values() if dtype.name in p.compare)
        raise AscendError(
            f"compare: {product.name} takes {dtype} only with EQ, and would silently compute EQ "
            f"for {mode.name}; cast to float32, or use {others}."
        )

    def types_of(p: Product) -> Types:
        eq_only = p.compare_eq_only if mode is CmpMode.EQ else ()
        return p.compare + eq_only + (() if strided else p.compare_unstrided_only)

    require_dtype("compare with repeat_time" if strided else "compare", product, dtype, types_of)
    return dtype


def _leading_count(sources: dict[str, Operand], count: int | None) -> int:
    src0, src1 = sources.values()
    if count is not None:
        count = as_int(count, "compare: count", low=0)
        subject = f"count={count}"
    elif src0.size != src1.size:
        raise AscendError(
            f"compare: src0 has {src0.size} elements and src1 has {src1.size}; make them equal, "
            "or give count."
        )
    else:
        count, subject = src0.size, f"a tensor of {src0.size}"
    size = count * src0.dtype.itemsize
    if size % REPEAT_BYTES:
        raise AscendError(
            f"compare: {subject} {src0.dtype} values is {size} bytes, not a multiple of "
            f"{REPEAT_BYTES}; pad to {round_up(count, lanes_per_repeat(src0.dtype))}."
        )
    for name, source in sources.items():
        source.require_room(f"compare: {name}", "reads", count)
    return count


def _strided_lanes(
    sources: dict[str, Operand], product: Product, mask: Mask | None, repeats: int, params: Any
) -> _StridedLanes:
    repeats = as_int(repeats, "compare: repeat_time", 0, MAX_REPEATS)
    params, dtype = as_repeat_params("compare", params), sources["src0"].dtype
    enabled = enabled_lanes("compare", mask, dtype) | (not product.compare_mask_acts)
    elements = []
    for name, source in sources.items():
        strides = getattr(params, f"{name}BlkStride"), getattr(params, f"{name}RepStride")
        index = strided_elements(dtype, repeats, *strides)
        source.require_room(f"compare: {name}", "reads", index[:, enabled].max(initial=-1) + 1)
        elements.append(index.ravel() + source.offset)
    return _StridedLanes(elements, np.tile(enabled, repeats))


def _check_dst(dst: Operand, written: int) -> None:
    if dst.dtype.name not in ("uint8", "int8"):
        raise AscendError(f"compare: dst is {dst.dtype}; a bitmask is uint8 or int8.")
    dst.require_room("compare: dst", "writes", written)
