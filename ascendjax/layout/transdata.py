"""TransData: the device's four conversions, with its padding of H*W."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

import jax

from ascendjax.core.args import Shape, as_enum, as_int, as_ints, as_shape
from ascendjax.core.arith import AnyArray, ceil_div, pad_last_axis, round_up
from ascendjax.core.chips import Soc, SocLike, get_soc, require_ub
from ascendjax.core.dtypes import DTypeLike, as_dtype
from ascendjax.core.errors import AscendError
from ascendjax.core.product_lines import require_dtype
from ascendjax.core.words import Tensor, TensorLike, as_lent_tensor
from ascendjax.layout.convert import Conversion, FormatLike, batch_axes, move
from ascendjax.layout.formats import LAYOUTS, DataFormat
from ascendjax.layout.groups import N0

_C0 = 16
_ITEM_BYTES = 2
_MAX_REPEATS = 255
_DEVICE_PAIRS = (
    {DataFormat.NCDHW, DataFormat.NDC1HWC0},
    {DataFormat.NCDHW, DataFormat.FRACTAL_Z_3D},
)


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
    src = as_lent_tensor(src, "trans_data: src")
    conversion = plan_trans_data(
        src,
        src_format=src_format,
        dst_format=dst_format,
        shape=shape,
        dst_shape=dst_shape,
        tmp_size=tmp_size,
        soc=soc,
        strict=strict,
    )
    return move(src, conversion)


def trans_data_tmp_size(
    src_format: FormatLike,
    dst_format: FormatLike,
    shape: Sequence[int],
    dtype: DTypeLike,
    *,
    soc: SocLike = "A2",
) -> tuple[int, int]:
    """Say how much temporary buffer one `trans_data` call needs.

    Args:
        src_format: NCDHW, NDC1HWC0 or FRACTAL_Z_3D.
        dst_format: another of those. One of the two must be NCDHW.
        shape: (N, C, D, H, W), unpadded.
        dtype: a 16-bit type.
        soc: the chip.

    Returns:
        The (max, min) bytes. They are equal.

    >>> trans_data_tmp_size("NCDHW", "NDC1HWC0", (1, 16, 2, 4, 4), "half")
    (1088, 1088)
    """
    call = _checked_call("trans_data_tmp_size", src_format, dst_format, shape, dtype, get_soc(soc))
    return call.tmp_bytes, call.tmp_bytes


def padded_buffer_shape(shape: Shape) -> Shape:
    """Return the shape of TransData's NCDHW side, where H and W are merged and padded."""
    n, c, d, h, w = shape
    return n, c, d, round_up(h * w, _C0)


def drop_plane_tails(buffer: AnyArray, batch: Shape, shape: Shape) -> AnyArray:
    """Return the (N, C, D, H*W) planes of TransData's NCDHW buffer, without their padding."""
    h, w = shape[-2:]
    padded_planes = buffer.reshape(*batch, *padded_buffer_shape(shape))
    return padded_planes[..., : h * w]


def add_plane_tails(tensor: AnyArray, batch: Shape, shape: Shape) -> AnyArray:
    """Return TransData's NCDHW buffer for a tensor of a logical shape. The padding is zero."""
    n, c, d, h, w = shape
    planes = tensor.reshape(*batch, n, c, d, h * w)
    return pad_last_axis(planes, round_up(h * w, _C0))


class PaddedConversion(Conversion):
    """In this conversion, the NCDHW side is TransData's padded buffer."""

    @property
    def only_reorders(self) -> bool:
        h, w = self.shape[-2:]
        has_no_tails = (h * w) % _C0 == 0
        return super().only_reorders and has_no_tails

    def _convert(self, x: AnyArray) -> AnyArray:
        if self.dst.is_blocked:
            return super()._convert(drop_plane_tails(x, self.batch, self.shape))
        return add_plane_tails(super()._convert(x), self.batch, self.shape)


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
    """Check the arguments of `trans_data`. Of `src`, only the shape and type are read."""
    chip = get_soc(soc)
    call = _checked_call("trans_data", src_format, dst_format, shape, src.dtype, chip)
    batch = _source_batch(src.shape, call)
    if dst_shape is not None:
        _check_dst_shape(as_ints(dst_shape, "trans_data: dst_shape"), call)
    tmp_bytes = call.tmp_bytes if tmp_size is None else as_int(tmp_size, "trans_data: tmp_size")
    if tmp_bytes < call.tmp_bytes:
        raise AscendError(
            f"trans_data: tmp_size={tmp_bytes} is too small; this call needs {call.tmp_bytes} B."
        )
    if strict:
        _check_fits_one_call(call, tmp_bytes, chip)
    return PaddedConversion(
        src=LAYOUTS[call.src], dst=LAYOUTS[call.dst], batch=batch, shape=call.shape, c0=_C0
    )


@dataclasses.dataclass(frozen=True)
class _Call:
    """A call has a legal pair of formats and a logical shape. They decide the device's needs."""

    src: DataFormat
    dst: DataFormat
    shape: Shape

    @property
    def blocked_format(self) -> DataFormat:
        """Return the one of the two formats that is not NCDHW."""
        return self.dst if self.src is DataFormat.NCDHW else self.src

    @property
    def tmp_bytes(self) -> int:
        """Return the size of the temporary buffer that the device's routine needs."""
        n, c, d, h, w = self.shape
        padded_n = round_up(n, N0)
        padded_c = round_up(c, _C0)
        padded_volume = d * round_up(h * w, _C0)
        padded_tensor = padded_n * padded_c * padded_volume
        if self.dst is DataFormat.NDC1HWC0:
            elements = (padded_c + 1) * padded_volume
        elif self.src is DataFormat.NDC1HWC0:
            elements = padded_c * padded_volume + N0 * _C0
        elif self.dst is DataFormat.FRACTAL_Z_3D:
            elements = padded_tensor + max(c * padded_volume, padded_n * d * h * w)
        elif n == padded_n and c == padded_c:
            elements = padded_tensor
        else:
            elements = 2 * padded_tensor
        return elements * _ITEM_BYTES

    @property
    def repeat_counts(self) -> dict[str, int]:
        """Return the 8-bit repeat counts of the device's routine, under their formulas.

        In a formula, P is the padded H*W.
        """
        n, c, d, h, w = self.shape
        n1 = ceil_div(n, N0)
        plane = round_up(h * w, _C0)
        if self.blocked_format is DataFormat.NDC1HWC0:
            return {"D*P/16": d * plane // 16}
        counts = {"C*D*P/16": c * d * plane // 16}
        if self.dst is DataFormat.FRACTAL_Z_3D:
            counts["D*H*W*N1"] = d * h * w * n1
        else:
            counts["D*P*N1"] = d * plane * n1
        return counts


def _checked_call(
    api: str,
    src_format: FormatLike,
    dst_format: FormatLike,
    shape: Sequence[int],
    dtype: DTypeLike,
    soc: Soc,
) -> _Call:
    """Refuse a type, a pair of formats or a shape that the chip's TransData does not take."""
    require_dtype(api, soc.product, as_dtype(dtype, f"{api}: dtype"), lambda line: line.trans_data)
    src = as_enum(DataFormat, src_format, f"{api}: src_format")
    dst = as_enum(DataFormat, dst_format, f"{api}: dst_format")
    if {src, dst} not in _DEVICE_PAIRS:
        raise AscendError(
            f"{api}: {src.name} -> {dst.name} is not a device conversion, which goes between NCDHW "
            "and NDC1HWC0 or FRACTAL_Z_3D; use convert_format for other pairs."
        )
    return _Call(src, dst, as_shape(shape, f"{api}: shape", "NCDHW"))


def _source_batch(array_shape: Shape, call: _Call) -> Shape:
    """Return the batch axes of the source. Refuse one whose other axes do not suit the call."""
    if call.src is not DataFormat.NCDHW:
        return batch_axes("trans_data", array_shape, call.src, call.shape, _C0)
    buffer_shape = padded_buffer_shape(call.shape)
    if array_shape[-4:] == buffer_shape:
        return array_shape[:-4]
    plane = math.prod(call.shape[-2:])
    padded_plane = buffer_shape[-1]
    if plane == padded_plane and array_shape[-5:] == call.shape:
        return array_shape[:-5]
    message = (
        f"trans_data: the NCDHW buffer of shape={call.shape} is {buffer_shape}, but src has shape "
        f"{array_shape}."
    )
    if plane != padded_plane:
        message += (
            f" Merge H and W and pad them from {plane} to {padded_plane} elements (a multiple of "
            "32 bytes), or use convert_format."
        )
    raise AscendError(message)


def _check_dst_shape(dst_shape: Shape, call: _Call) -> None:
    expected = LAYOUTS[call.dst].stored_shape(call.shape, _C0)
    if dst_shape == expected:
        return
    note = ""
    if call.dst is DataFormat.NCDHW:
        note = " (shape parameters never include the H*W padding)"
    raise AscendError(
        f"trans_data: dst_shape={dst_shape} disagrees with shape={call.shape}, which is "
        f"{expected} in {call.dst.name}{note}."
    )


def _check_fits_one_call(call: _Call, tmp_bytes: int, soc: Soc) -> None:
    """Refuse a call that needs more Unified Buffer, or more repeats, than the device has."""
    blocked_shape = LAYOUTS[call.blocked_format].stored_shape(call.shape, _C0)
    buffers = {
        "NCDHW": _ITEM_BYTES * math.prod(padded_buffer_shape(call.shape)),
        call.blocked_format.name: _ITEM_BYTES * math.prod(blocked_shape),
        "temporary": tmp_bytes,
    }
    require_ub("trans_data", soc, buffers)
    for formula, count in call.repeat_counts.items():
        if count > _MAX_REPEATS:
            raise AscendError(
                f"trans_data: shape={call.shape} needs {formula} = {count} repeats (P is the "
                f"padded H*W), and the device counts only to {_MAX_REPEATS}; split it along D."
            )
