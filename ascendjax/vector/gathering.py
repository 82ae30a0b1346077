"""GatherMask: the lanes that a pattern keeps, packed densely."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ascendjax.core.args import as_flag, as_int
from ascendjax.core.arith import AnyArray, ceil_div
from ascendjax.core.bits import move_bits
from ascendjax.core.borrowing import jit_borrowing
from ascendjax.core.chips import SocLike, require_ub
from ascendjax.core.dtypes import BLOCK_BYTES
from ascendjax.core.errors import AscendError
from ascendjax.core.product_lines import ProductLine, require_api, require_dtype
from ascendjax.core.words import Tensor
from ascendjax.vector.addressing import lanes_per_repeat, strided_elements
from ascendjax.vector.bitmask import bits_of, unpack_lanes
from ascendjax.vector.lanes import Lanes, broadcast_together, chosen, overwritten
from ascendjax.vector.operand import (
    Operand,
    OperandLike,
    as_operand,
    buffer_sizes,
    common_batch,
    common_soc,
    is_scalar,
    with_dst,
)
from ascendjax.vector.params import GatherMaskParams, as_params

_API = "gather_mask"
_MOST_LANES = 2**26
_BUILT_IN = {1: (2, 0), 2: (2, 1), 3: (4, 0), 4: (4, 1), 5: (4, 2), 6: (4, 3), 7: (1, 0)}
"""(period, phase) of the lanes that each pattern keeps."""


class Gathered(NamedTuple):
    """What `gather_mask` gives.

    Attributes:
        values: the kept elements, then zeros; or the whole buffer of `dst`.
        count: the vendor's rsvdCnt: how many were kept, as int32.
    """

    values: jax.Array
    count: jax.Array  # type: ignore[assignment]


def gather_mask(
    src: OperandLike,
    pattern: int | OperandLike,
    *,
    reduce_mode: bool = False,
    mask: int | None = None,
    params: GatherMaskParams | Sequence[int] | None = None,
    dst: OperandLike | None = None,
    soc: SocLike | None = None,
    strict: bool = False,
) -> Gathered:
    """Move the kept elements to the front, in order, with every bit as it is.

    The result has room for every lane that the call covers, so its shape is static.

    Args:
        src: an array or a `LocalTensor`. Leading axes are a batch.
        pattern: 1 keeps even lanes, 2 odd ones, 3 to 6 one lane of every four, and 7 all. Or a
            bitmask, in unsigned integers as wide as `src`.
        reduce_mode: whether a repeat covers `mask` elements, in place of 256 bytes.
        mask: that number of elements; ignored without `reduce_mode`.
        params: the repeats and their strides. Without it there is one repeat, over the first
            `mask` elements or else the whole tensor.
        dst: a buffer to write into, or a `LocalTensor` view of one.
        soc: the chip. By default, the one that a `LocalTensor` operand names, else A2.
        strict: also refuse buffers that do not fit the Unified Buffer together.

    Returns:
        The `.values`, and the `.count` of those that were kept.

    >>> values, count = gather_mask(np.float32([1, 2, 3, 4]), np.uint32([0b1010]))
    >>> values.tolist(), int(count)
    ([2.0, 4.0, 0.0, 0.0], 2)
    """
    dst_offset, lanes, keep, buffers = plan_gather_mask(
        src, pattern, reduce_mode, mask, params, dst, soc, strict
    )
    return _execute(dst_offset, lanes, keep, *buffers)


class Gathering(NamedTuple):
    """A checked call."""

    dst_offset: int
    lanes: Lanes
    keep: AnyArray
    """One boolean a lane."""
    buffers: tuple[Tensor, ...]


def plan_gather_mask(
    src: OperandLike,
    pattern: int | OperandLike,
    reduce_mode: bool,
    mask: int | None,
    params: GatherMaskParams | Sequence[int] | None,
    dst: OperandLike | None,
    soc: SocLike | None,
    strict: bool,
) -> Gathering:
    sources = {"src": as_operand(src, f"{_API}: src")}
    if not is_scalar(pattern):
        sources["pattern"] = as_operand(pattern, f"{_API}: pattern")
    operands, source = with_dst(_API, sources, dst), sources["src"]
    chip = common_soc(_API, soc, *operands.values())
    require_dtype(_API, chip.product, source.dtype, lambda p: p.gather_mask)
    common_batch(_API, **operands)
    covered = None
    if as_flag(reduce_mode, f"{_API}: reduce_mode"):
        covered = as_int(mask, f"{_API}: mask", 1, _MOST_LANES)
    lanes, lane, bit = _covered_lanes(source, covered, params, chip.product)

    if "pattern" in sources:
        keep = _user_pattern(sources["pattern"], source.dtype, bit)
    else:
        number = as_int(pattern, f"{_API}: pattern", 1, len(_BUILT_IN))
        require_api(
            f"{_API} with pattern={number}",
            chip.product,
            lambda p: p.gather_mask and number <= p.gather_patterns,
        )
        period, phase = _BUILT_IN[number]
        keep = lane % period == phase
    if strict:
        require_ub(
            _API, chip, {"dst": lanes.count * source.dtype.itemsize} | buffer_sizes(operands)
        )
    if not (target := operands.get("dst")):
        return Gathering(0, lanes, keep, (source.buffer,))
    if target.dtype != source.dtype:
        raise AscendError(f"{_API}: dst is {target.dtype}, but the result is {source.dtype}.")
    is_known = not isinstance(keep, jax.core.Tracer)
    most = np.asarray(keep).sum(axis=-1).max(initial=0) if is_known else lanes.count
    target.require_room(f"{_API}: dst", "writes" if is_known else "may write", most)
    return Gathering(target.offset, lanes, keep, (source.buffer, target.buffer))


def _covered_lanes(
    src: Operand,
    covered: int | None,
    params: GatherMaskParams | Sequence[int] | None,
    product: ProductLine,
) -> tuple[Lanes, np.ndarray, np.ndarray]:
    """The lanes; and for each, its place in its repeat and its bit of a user pattern."""
    if params is None:
        count = src.size if covered is None else covered
        src.require_room(f"{_API}: src", "reads", count)
        lane = np.arange(count, dtype=np.int32)
        return Lanes(count, (("src", src.offset),)), lane, lane
    params = as_params(GatherMaskParams, params, f"{_API}: params")
    width, repeats, total = lanes_per_repeat(src.dtype), params.repeatTimes, None
    if covered is not None and product.gather_counts_in_total:
        repeats, total = ceil_div(covered, width), covered
    elif covered is not None:
        width = covered
    if repeats * width > _MOST_LANES:
        raise AscendError(f"{_API}: the call covers {repeats * width} lanes; the limit is 2**26.")
    strides = params.src0BlockStride, params.src0RepeatStride
    elements = strided_elements(src.dtype, width, repeats, *strides).ravel()[:total]
    src.require_room(f"{_API}: src", "reads", elements.max(initial=-1) + 1)
    repeat, lane = np.divmod(np.arange(elements.size), width)
    lanes = Lanes(elements.size, (), {"src": (elements + src.offset).astype(np.int32)})
    return lanes, lane, repeat * params.src1RepeatStride * 8 * BLOCK_BYTES + lane


def _user_pattern(pattern: Operand, dtype: np.dtype, bit: np.ndarray) -> AnyArray:
    width = 8 * dtype.itemsize
    if pattern.dtype != f"uint{width}":
        raise AscendError(
            f"{_API}: pattern is {pattern.dtype}, but {dtype} data takes uint{width}; a bitmask "
            f"from compare becomes one with .view('uint{width}')."
        )
    pattern.require_room(f"{_API}: pattern", "reads", int(bit.max(initial=-1)) // width + 1)
    bit = bit + pattern.offset * width
    if isinstance(pattern.buffer, np.ndarray):
        return bits_of(pattern.buffer).take(bit, axis=-1)
    # A constant pattern stays known inside a caller's jit, so that dst can be checked against it.
    with jax.ensure_compile_time_eval():
        return _bits_at(pattern.buffer, bit.astype(np.int32))


@jax.jit
def _bits_at(words: jax.Array, bit: jax.Array) -> jax.Array:
    return unpack_lanes(words).take(bit, axis=-1, mode="clip")


def compacted(keep: jax.Array, values: jax.Array) -> jax.Array:
    """The kept lanes of the last axis at its front, then zeros."""
    keep, values = broadcast_together(keep, values)
    size = keep.shape[-1]
    if not keep.size:
        return values
    lane = jnp.broadcast_to(jnp.arange(size, dtype=jnp.int32), keep.shape)
    # For CUDA, jax 0.12 lowers `cumsum` with a 64-bit counter.
    kept_so_far = jax.lax.platform_dependent(
        keep.astype(jnp.int32),
        cuda=functools.partial(jax.lax.associative_scan, jnp.add, axis=-1),
        default=functools.partial(jnp.cumsum, axis=-1, dtype=jnp.int32),
    )
    place = jnp.where(keep, kept_so_far - 1, size)
    source = jnp.put_along_axis(
        jnp.full_like(lane, size), place, lane, -1, inplace=False, mode="drop"
    )
    return jnp.take_along_axis(values, source, axis=-1, mode="fill", fill_value=0)


@jit_borrowing
def _execute(dst_offset: int, lanes: Lanes, keep: jax.Array, *buffers: jax.Array) -> Gathered:
    def move(
        lanes: Lanes, keep: jax.Array, src: jax.Array, dst: jax.Array | None = None
    ) -> jax.Array:
        values = compacted(keep, lanes.read("src", src))
        if dst is None:
            return values
        old = dst[..., dst_offset : dst_offset + lanes.count]
        count = keep.sum(-1, jnp.int32, keepdims=True)
        is_new = jnp.less(*broadcast_together(jnp.arange(old.shape[-1], dtype=jnp.int32), count))
        merged = chosen(is_new, values[..., : old.shape[-1]], old)
        return overwritten(dst, merged, dst_offset)

    # Under a caller's jit it may be a constant, whose sums XLA would take most of a minute to fold.
    keep = jax.lax.optimization_barrier(keep)
    values = move_bits(move, *buffers, by=(lanes, keep))
    return Gathered(values, jnp.broadcast_to(keep.sum(-1, jnp.int32), values.shape[:-1]))
