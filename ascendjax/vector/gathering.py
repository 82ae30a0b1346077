"""GatherMask: the lanes that a pattern keeps, packed densely."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ascendjax.core.args import as_flag, as_int
from ascendjax.core.arith import AnyArray, arange32, ceil_div
from ascendjax.core.batches import is_traced
from ascendjax.core.bits import move_bits
from ascendjax.core.borrowing import jit_borrowing
from ascendjax.core.chips import SocLike
from ascendjax.core.dtypes import BLOCK_BYTES
from ascendjax.core.errors import AscendError
from ascendjax.core.product_lines import ProductLine, require_api, require_dtype
from ascendjax.core.words import Tensor
from ascendjax.vector.addressing import (
    GatherMaskParams,
    as_params,
    lanes_per_repeat,
    strided_elements,
)
from ascendjax.vector.bitmask import unpack_lanes, unpack_tensor
from ascendjax.vector.lanes import (
    Lanes,
    broadcast_together,
    broadcast_where,
    overwrite,
    require_dst_dtype,
)
from ascendjax.vector.operand import (
    Operand,
    OperandLike,
    as_operand,
    common_batch,
    common_soc,
    is_scalar,
    require_buffers_fit,
    with_dst,
)

_API = "gather_mask"
_MAX_LANES = 2**26
_BUILT_IN_PATTERNS = {1: (2, 0), 2: (2, 1), 3: (4, 0), 4: (4, 1), 5: (4, 2), 6: (4, 3), 7: (1, 0)}
"""Each pair is (period, phase): the pattern keeps the lanes where `lane % period == phase`."""


class Gathered(NamedTuple):
    """This is what `gather_mask` returns.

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
    call = plan_gather_mask(
        src,
        pattern,
        reduce_mode=reduce_mode,
        mask=mask,
        params=params,
        dst=dst,
        soc=soc,
        strict=strict,
    )
    return _execute(call.dst_offset, call.lanes, call.keep, *call.buffers)


class Gathering(NamedTuple):
    """This is a checked call of GatherMask."""

    dst_offset: int
    lanes: Lanes
    keep: AnyArray
    """This says for each lane whether the pattern keeps it."""
    buffers: tuple[Tensor, ...]
    """These are the source, and then dst if there is one."""


class _Coverage(NamedTuple):
    """These are the lanes that a call covers, and the place of each in either kind of pattern."""

    lanes: Lanes
    lane_in_repeat: np.ndarray
    """A built-in pattern starts again in every repeat, so it goes by this."""
    pattern_bit: np.ndarray
    """Each lane reads this bit of a user's pattern."""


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
    """Check the arguments of `gather_mask`, and find the lanes that it keeps."""
    source = as_operand(src, f"{_API}: src")
    sources = {"src": source}
    if not is_scalar(pattern):
        sources["pattern"] = as_operand(pattern, f"{_API}: pattern")
    operands = with_dst(_API, sources, dst)
    chip = common_soc(_API, soc, *operands.values())
    require_dtype(_API, chip.product, source.dtype, lambda line: line.gather_mask)
    common_batch(_API, operands)

    reduce_count = None
    if as_flag(reduce_mode, f"{_API}: reduce_mode"):
        reduce_count = as_int(mask, f"{_API}: mask", low=1, high=_MAX_LANES)
    if params is None:
        coverage = _dense_coverage(source, reduce_count)
    else:
        params = as_params(GatherMaskParams, params, f"{_API}: params")
        coverage = _strided_coverage(source, reduce_count, params, chip.product)
    lanes = coverage.lanes

    if "pattern" in sources:
        keep = _read_user_pattern(sources["pattern"], source.dtype, coverage.pattern_bit)
    else:
        keep = _apply_built_in_pattern(pattern, chip.product, coverage.lane_in_repeat)
    if strict:
        require_buffers_fit(_API, chip, operands, result_bytes=lanes.count * source.dtype.itemsize)

    if dst is None:
        return Gathering(dst_offset=0, lanes=lanes, keep=keep, buffers=(source.buffer,))
    target = operands["dst"]
    require_dst_dtype(_API, target, source.dtype)
    if is_traced(keep):
        target.require_room(f"{_API}: dst", "may write", lanes.count)
    else:
        most_kept = np.asarray(keep).sum(axis=-1).max(initial=0)
        target.require_room(f"{_API}: dst", "writes", most_kept)
    buffers = (source.buffer, target.buffer)
    return Gathering(dst_offset=target.offset, lanes=lanes, keep=keep, buffers=buffers)


def _dense_coverage(src: Operand, reduce_count: int | None) -> _Coverage:
    """Cover the first `reduce_count` elements, or else the whole source, in one repeat."""
    count = src.size if reduce_count is None else reduce_count
    src.require_room(f"{_API}: src", "reads", count)
    lanes = Lanes(count, starts=(("src", src.offset),))
    index = np.arange(count, dtype=np.int32)
    return _Coverage(lanes, lane_in_repeat=index, pattern_bit=index)


def _strided_coverage(
    src: Operand, reduce_count: int | None, params: GatherMaskParams, product: ProductLine
) -> _Coverage:
    """Cover the repeats of `params`. `reduce_count` is the mask in reduce mode, and else None."""
    width = lanes_per_repeat(src.dtype)
    repeats = params.repeatTimes
    if reduce_count is None:
        count = repeats * width
    elif product.gather_counts_in_total:
        repeats = ceil_div(reduce_count, width)
        count = reduce_count
    else:
        width = reduce_count
        count = repeats * width
    if count > _MAX_LANES:
        raise AscendError(f"{_API}: the call covers {count} lanes; the limit is 2**26.")

    by_repeat = strided_elements(
        src.dtype,
        lanes=width,
        repeats=repeats,
        block_stride=params.src0BlockStride,
        repeat_stride=params.src0RepeatStride,
    )
    elements = by_repeat.ravel()[:count]
    src.require_room(f"{_API}: src", "reads", elements.max(initial=-1) + 1)
    lanes = Lanes(count, elements={"src": (elements + src.offset).astype(np.int32)})

    repeat, lane_in_repeat = np.divmod(np.arange(count), width)
    pattern_stride_bits = params.src1RepeatStride * BLOCK_BYTES * 8
    pattern_bit = repeat * pattern_stride_bits + lane_in_repeat
    return _Coverage(lanes, lane_in_repeat=lane_in_repeat, pattern_bit=pattern_bit)


def _apply_built_in_pattern(
    pattern: object, product: ProductLine, lane_in_repeat: np.ndarray
) -> np.ndarray:
    """Return whether the pattern with this number keeps each lane."""
    number = as_int(pattern, f"{_API}: pattern", low=1, high=len(_BUILT_IN_PATTERNS))
    require_api(
        f"{_API} with pattern={number}",
        product,
        lambda line: line.gather_mask and number <= line.gather_patterns,
    )
    period, phase = _BUILT_IN_PATTERNS[number]
    return lane_in_repeat % period == phase


def _read_user_pattern(pattern: Operand, dtype: np.dtype, pattern_bit: np.ndarray) -> AnyArray:
    """Return whether a user's pattern keeps each lane of `dtype` data."""
    width = 8 * dtype.itemsize
    if pattern.dtype != f"uint{width}":
        raise AscendError(
            f"{_API}: pattern is {pattern.dtype}, but {dtype} data takes uint{width}; a bitmask "
            f"from compare becomes one with .view('uint{width}')."
        )
    last_bit = int(pattern_bit.max(initial=-1))
    pattern.require_room(f"{_API}: pattern", "reads", last_bit // width + 1)
    bit_in_buffer = pattern_bit + pattern.offset * width
    if isinstance(pattern.buffer, np.ndarray):
        return unpack_tensor(pattern.buffer).take(bit_in_buffer, axis=-1)
    # A constant pattern stays known inside a caller's jit, so that dst can be checked against it.
    with jax.ensure_compile_time_eval():
        return _take_bits(pattern.buffer, bit_in_buffer.astype(np.int32))


@jax.jit
def _take_bits(words: jax.Array, index: jax.Array) -> jax.Array:
    return unpack_lanes(words).take(index, axis=-1, mode="clip")


def compact(keep: jax.Array, values: jax.Array) -> jax.Array:
    """Move the kept lanes of the last axis to its front, and fill the rest with zeros."""
    keep, values = broadcast_together(keep, values)
    if keep.size == 0:
        return values
    if keep.ndim > 1:
        # With `vmap`, the compiler knows that the rows are independent, and can shard them.
        return jax.vmap(compact)(keep, values)
    size = len(keep)
    lane = arange32(size)
    # For CUDA, jax 0.12 lowers `cumsum` with a 64-bit counter.
    kept_so_far = jax.lax.platform_dependent(
        keep.astype(jnp.int32),
        cuda=functools.partial(jax.lax.associative_scan, jnp.add, axis=-1),
        default=functools.partial(jnp.cumsum, axis=-1, dtype=jnp.int32),
    )
    # The index `size` is out of range, so a write to it is dropped and a read from it gives zero.
    destination = jnp.where(keep, kept_so_far - 1, size)
    no_source = jnp.full_like(lane, size)
    source = no_source.at[destination].set(lane, mode="drop")
    return values.at[source].get(mode="fill", fill_value=0)


@jit_borrowing
def _execute(dst_offset: int, lanes: Lanes, keep: jax.Array, *buffers: jax.Array) -> Gathered:
    def gather(
        lanes: Lanes, keep: jax.Array, src: jax.Array, dst: jax.Array | None = None
    ) -> jax.Array:
        values = compact(keep, lanes.read("src", src))
        if dst is None:
            return values
        # Only the kept elements are written, so dst may have less room than there are lanes.
        old = dst[..., dst_offset : dst_offset + lanes.count]
        room = old.shape[-1]
        count = keep.sum(axis=-1, dtype=jnp.int32, keepdims=True)
        position, count = broadcast_together(arange32(room), count)
        merged = broadcast_where(position < count, values[..., :room], old)
        return overwrite(dst, merged, dst_offset)

    # Under a caller's jit it may be a constant, whose sums XLA would take most of a minute to fold.
    keep = jax.lax.optimization_barrier(keep)
    values = move_bits(gather, *buffers, by=(lanes, keep))
    count = keep.sum(axis=-1, dtype=jnp.int32)
    return Gathered(values, jnp.broadcast_to(count, values.shape[:-1]))
