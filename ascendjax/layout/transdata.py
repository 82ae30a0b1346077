"""TransData: the device's four conversions, with its padding of H*W."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

import jax

from ascendjax.core.args import Shape, as_enum, as_int, as_ints, as_shape
from ascendjax.core.arith import AnyArray, array_module, ceil_div, round_up
from ascendjax.core.chips import Soc, SocLike, get_soc, require_ub
from ascendjax.core.dtypes import DTypeLike, as_dtype
from ascendjax.core.errors import AscendError
from ascendjax.core.product_lines import require_dtype
from ascendjax.core.words import Tensor, TensorLike, as_tensor
from ascendjax.layout.convert import Conversion, FormatLike, batch_axes, move
from ascendjax.layout.formats import LAYOUTS, DataFormat

_C0 = 16
_ITEM_BYTES = 2
_MAX_REPEATS = 255
_NCDHW, _NDC1HWC0, _FRACTAL = DataFormat.NCDHW, DataFormat.NDC1HWC0, DataFormat.FRACTAL_Z_3D


def padded_buffer_shape(shape: Shape) -> Shape:
    """The NCDHW side of TransData: H and W merged, and padded to 32 bytes."""
    n, c, d, h, w = shape
    return n, c, d, round_up(h * w, _C0)


class PaddedConversion(Conversion):
    @property
    def only_reorders(self) -> bool:
        return super().only_reorders and math.prod(self.shape[3:]) % _C0 == 0

    def _move(self, x: AnyArray) -> AnyArray:
        *outer, h, w = self.shape
        if self.dst.is_blocked:
            planes = x.reshape(*self.batch, *padded_buffer_shape(self.shape))
            return super()._move(planes[..., : h * w])
        planes = super()._move(x).reshape(*self.batch, *outer, h * w)
        return array_module(x).pad(planes, [(0, 0)] * (planes.ndim - 1) + [(0, -(h * w) % _C0)])


@dataclasses.dataclass(frozen=True)
class _Call:
    """One legal pair of formats and a logical shape, with the device's needs for it."""

    src: DataFormat
    dst: DataFormat
    shape: Shape

    @property
    def blocked(self) -> DataFormat:
        return self.dst if self.src is _NCDHW else self.src

    @property
    def tmp_bytes(self) -> int:
        n, c, d, h, w = self.shape
        n1, c1, plane = ceil_div(n, 16), ceil_div(c, _C0), round_up(h * w, _C0)
        fractals = 512 * n1 * c1 * d * plane
        if self.dst is _NDC1HWC0:
            return 2 * d * plane * (1 + 16 * c1)
        if self.src is _NDC1HWC0:
            return 32 * c1 * d * plane + 512
        if self.dst is _FRACTAL:
            return 2 * max(c * d * plane, 16 * n1 * d * h * w) + fractals
        return fractals if n % 16 == c % 16 == 0 else 2 * fractals

    @property
    def repeat_counts(self) -> dict[str, int]:
        """The 8-bit repeat counts inside the device's routine; P is the padded H*W."""
        n, c, d, h, w = self.shape
        n1, plane = ceil_div(n, 16), round_up(h * w, _C0)
        if self.blocked is _NDC1HWC0:
            return {"D*P/16": d * plane // 16}
        second = (
            {"D*H*W*N1": d * h * w * n1} if self.dst is _FRACTAL else {"D*P*N1": d * plane * n1}
        )
        return {"C*D*P/16": c * d * plane // 16} | second


def trans_data(
    src: TensorLike,
    src_format: FormatLike,
    dst_format: FormatLike,
    shape: Sequence[int],
    *,
    dst_shape: Sequence[int] | None = None,
    tmp_size: int | None = None,
    soc: SocLike = "A2",
    strict: bool = False,
) -> jax.Array:
    """Convert 16-bit data between NCDHW and NDC1HWC0 or FRACTAL_Z_3D, as the device does.

    The NCDHW side is (N, C, D, P), where P is H*W rounded up to 16. The tail is ignored on input
    and zero on output, and so are pad lanes. Where H*W needs no padding, the input may also be
    (N, C, D, H, W). Leading axes are a batch. Every bit is kept, NaN payloads included.

    Args:
        src: the tensor, as `src_format` stores it.
        src_format: NCDHW, NDC1HWC0 or FRACTAL_Z_3D.
        dst_format: another of those. One of the two must be NCDHW.
        shape: (N, C, D, H, W), unpadded, in both directions.
        dst_shape: the shape of the destination layout; only checked.
        tmp_size: bytes of the shared temporary buffer; only checked.
        soc: the chip.
        strict: also refuse what one device call cannot do, for lack of Unified Buffer or of
            repeats.

    Returns:
        The tensor in `dst_format`.

    >>> import numpy as np
    >>> trans_data(np.ones((1, 16, 2, 16), "float16"), "NCDHW", "NDC1HWC0", (1, 16, 2, 3, 5)).shape
    (1, 2, 1, 3, 5, 16)
    """
    src = as_tensor(src, "trans_data: src")
    return move(
        src, plan_trans_data(src, src_format, dst_format, shape, dst_shape, tmp_size, soc, strict)
    )


def plan_trans_data(
    src: Tensor,
    src_format: FormatLike,
    dst_format: FormatLike,
    shape: Sequence[int],
    dst_shape: Sequence[int] | None,
    tmp_size: int | None,
    soc: SocLike,
    strict: bool,
) -> PaddedConversion:
    """All of `trans_data`'s checks, which need only the shape and type of `src`."""
    chip = get_soc(soc)
    call = _plan("trans_data", src_format, dst_format, shape, src.dtype, chip)
    batch = _source_batch(src.shape, call)
    if dst_shape is not None:
        _check_dst_shape(as_ints(dst_shape, "trans_data: dst_shape"), call)
    tmp_bytes = call.tmp_bytes if tmp_size is None else as_int(tmp_size, "trans_data: tmp_size")
    if tmp_bytes < call.tmp_bytes:
        raise AscendError(
            f"trans_data: tmp_size={tmp_bytes} is too small; this call needs {call.tmp_bytes} B."
        )
    if strict:
        _check_one_call(call, tmp_bytes, chip)
    return PaddedConversion(LAYOUTS[call.src], LAYOUTS[call.dst], batch, call.shape, _C0)


def trans_data_tmp_size(
    src_format: FormatLike,
    dst_format: FormatLike,
    shape: Sequence[int],
    dtype: DTypeLike,
    *,
    soc: SocLike = "A2",
) -> tuple[int, int]:
    """How much temporary buffer one `trans_data` call needs.

    Args:
        src_format: NCDHW, NDC1HWC0 or FRACTAL_Z_3D.
        dst_format: another of those. One of the two must be NCDHW.
        shape: (N, C, D, H, W), unpadded.
        dtype: a 16-bit type.
        soc: the chip.

    Returns:
        The (max, min) bytes. Today they are equal.

    >>> trans_data_tmp_size("NCDHW", "NDC1HWC0", (1, 16, 2, 4, 4), "half")
    (1088, 1088)
    """
    api = "trans_data_tmp_size"
    call = _plan(api, src_format, dst_format, shape, dtype, get_soc(soc))
    return call.tmp_bytes, call.tmp_bytes


def _plan(
    api: str,
    src_format: FormatLike,
    dst_format: FormatLike,
    shape: Sequence[int],
    dtype: DTypeLike,
    soc: Soc,
) -> _Call:
    require_dtype(api, soc.product, as_dtype(dtype, f"{api}: dtype"), lambda p: p.trans_data)
    src = as_enum(DataFormat, src_format, f"{api}: src_format")
    dst = as_enum(DataFormat, dst_format, f"{api}: dst_format")
    if {src, dst} not in ({_NCDHW, _NDC1HWC0}, {_NCDHW, _FRACTAL}):
        raise AscendError(
            f"{api}: {src.name} -> {dst.name} is not a device conversion, which goes between NCDHW "
            "and NDC1HWC0 or FRACTAL_Z_3D; use convert_format for other pairs."
        )
    return _Call(src, dst, as_shape(shape, f"{api}: shape", "NCDHW"))


def _source_batch(array_shape: Shape, call: _Call) -> Shape:
    if call.src is not _NCDHW:
        return batch_axes("trans_data", array_shape, call.src, call.shape, _C0)
    buffer, plane = padded_buffer_shape(call.shape), math.prod(call.shape[3:])
    if array_shape[-4:] == buffer:
        return array_shape[:-4]
    if array_shape[-5:] == call.shape and plane == buffer[-1]:
        return array_shape[:-5]
    remedy = (
        f" Merge H and W and pad them from {plane} to {buffer[-1]} elements (a multiple of 32 "
        "bytes), or use convert_format."
    )
    raise AscendError(
        f"trans_data: the NCDHW buffer of shape={call.shape} is {buffer}, but src has shape "
        f"{array_shape}." + (remedy if plane != buffer[-1] else "")
    )


def _check_dst_shape(dst_shape: Shape, call: _Call) -> None:
    expected = LAYOUTS[call.dst].stored_shape(call.shape, _C0)
    if dst_shape != expected:
        note = " (shape parameters never include the H*W padding)" if call.dst is _NCDHW else ""
        raise AscendError(
            f"trans_data: dst_shape={dst_shape} disagrees with shape={call.shape}, which is "
            f"{expected} in {call.dst.name}{note}."
        )


def _check_one_call(call: _Call, tmp_bytes: int, soc: Soc) -> None:
    buffers = {
        "NCDHW": padded_buffer_shape(call.shape),
        call.blocked.name: LAYOUTS[call.blocked].stored_shape(call.shape, _C0),
    }
    sizes = {name: _ITEM_BYTES * math.prod(shape) for name, shape in buffers.items()}
    require_ub("trans_data", soc, sizes | {"temporary": tmp_bytes})
    for formula, count in call.repeat_counts.items():
        if count > _MAX_REPEATS:
            raise AscendError(
                f"trans_data: shape={call.shape} needs {formula} = {count} repeats (P is the "
                f"padded H*W), and the device counts only to {_MAX_REPEATS}; split it along D."
            )
