"""verify: judge a result against a golden, by a named rule."""

from __future__ import annotations

from collections.abc import Sequence

import jax
import numpy as np

from ascendjax.core.args import as_enum, as_int, as_ints, as_shape
from ascendjax.core.dtypes import is_float
from ascendjax.core.errors import AscendError
from ascendjax.core.sharding import on_any_mesh
from ascendjax.core.words import Tensor, TensorLike, as_tensor
from ascendjax.layout.convert import FormatLike, batch_axes, logical_shape
from ascendjax.layout.formats import LAYOUTS, DataFormat, default_c0
from ascendjax.layout.stored import StoredTensor, without_row_gaps
from ascendjax.layout.transdata import padded_buffer_shape
from ascendjax.layout.view import TensorView
from ascendjax.verification.golden import Golden
from ascendjax.verification.judge import judge_whole
from ascendjax.verification.result import Evidence, Verification
from ascendjax.verification.rules import Standard, resolve_standard

_Shaped = Tensor | TensorView


def verify(
    actual: TensorLike,
    golden: TensorLike,
    standard: str | None = None,
    *,
    control: TensorLike | None = None,
    data_format: FormatLike | None = None,
    shape: Sequence[int] | None = None,
    c0: int | None = None,
    row_pitch: int | None = None,
    **thresholds: float | str,
) -> Verification:
    """Judge all of `actual` by one of the vendor's rules. It works under `jit` and `vmap`.

    `exact` compares bits, so it tells NaN payloads and the two zeros apart. Under the other rules a
    NaN must meet a NaN and an infinity the same infinity. `close` counts a mismatch as one more
    wrong element, and the rest fail whatever their figures.

    Args:
        actual: the result to judge.
        golden: the expected one, of the same shape. For all but `exact` it may be a wider float.
        standard: exact, binary, close, mixed, relative, cosine, dual_thousandth or cross_check, or
            the kit's name for one. By default `mixed` for floats, and `exact` for the rest.
        control: another implementation's result, for `cross_check`.
        data_format: how the tensors are stored. It sets pad lanes and TransData's H*W tail apart
            from the data, and gives errors logical coordinates.
        shape: their logical shape, which a blocked format needs.
        c0: a blocked format's lanes per block; by default as many as fill 32 bytes.
        row_pitch: the bytes from one row of `actual` to the next, if there are gaps, which are
            ignored. A row is the last axis of the golden, or of `shape` if that has gaps too.
        **thresholds: overrides for the rule's own, such as `rtol=1e-3` or `level="L2"`.

    Returns:
        The verdict as `.passed`, with `.figures`, the `.wrong` elements and `.explain()`.

    >>> print(verify(np.float16([1, 2, np.nan]), np.float16([1, 2, 3]), "close").explain())
    FAILED close (rtol=0.001, atol=1e-08, ptol=0.001): 1 of 3 elements are wrong.
    2 finite values compared, max_abs_error=0, nan_or_inf_mismatches=1, wrong_share=0.3333
    They lie within axis 0=2. The first:
      (2,): nan, expected 3.0
    """
    actual = as_tensor(actual, "verify: actual")
    golden = as_tensor(golden, "verify: golden")
    control = None if control is None else as_tensor(control, "verify: control")
    rule = resolve_standard(standard, actual.dtype, thresholds)

    if row_pitch is not None:
        if data_format is not None:
            raise AscendError("verify: row_pitch is for plain rows; drop it, or data_format.")
        rows = golden.shape if shape is None else as_ints(shape, "verify: shape")
        actual = without_row_gaps(actual, rows, row_pitch, "verify: actual")
        if golden.shape != rows:
            golden = without_row_gaps(golden, rows, row_pitch, "verify: golden")
        if control is not None and control.shape != rows:
            control = without_row_gaps(control, rows, row_pitch, "verify: control")
        # The shape has served its purpose, and needs no format.
        shape = None
    check_comparable(rule, actual, golden, control)

    storage = None
    if data_format is not None:
        data_format = as_enum(DataFormat, data_format, "verify: data_format")
        storage = _storage(actual, data_format, shape, c0)
    elif shape is not None or c0 is not None:
        raise AscendError("verify: shape and c0 belong with data_format; add it.")
    return _verify(actual, golden, control, rule, storage)


@jax.jit
@on_any_mesh
def _verify(
    actual: Tensor,
    golden: Tensor,
    control: Tensor | None,
    standard: Standard,
    storage: StoredTensor | None,
) -> Verification:
    """Judge checked tensors, which are all in the same format."""
    if storage is not None:
        golden = storage.load(golden)
        control = None if control is None else storage.load(control)
    return judge_whole(Evidence(actual, storage, Golden(golden, standard, control)))


def check_comparable(
    rule: Standard, actual: _Shaped, golden: _Shaped, control: _Shaped | None
) -> None:
    """Refuse tensors whose shapes or types a standard cannot compare."""
    has_control = control is not None
    needs_control = rule.name == "cross_check"
    if has_control != needs_control:
        raise AscendError("verify: the standard cross_check and a control result go together.")
    if 0 in actual.shape:
        raise AscendError(f"verify: actual has shape {actual.shape}, so there is nothing to judge.")
    for name, other in (("golden", golden), ("control", control)):
        if other is None:
            continue
        if other.shape != actual.shape:
            raise AscendError(f"verify: actual has shape {actual.shape} and {name} {other.shape}.")
        if rule.is_tolerance:
            _require_float32_holds(rule, other.dtype, widest_float_bytes=8)
    if rule.is_tolerance:
        _require_float32_holds(rule, actual.dtype, widest_float_bytes=4)
    elif actual.dtype != golden.dtype:
        raise AscendError(
            f"verify: {rule.name} compares bits, but actual is {actual.dtype} and golden "
            f"{golden.dtype}."
        )


def _require_float32_holds(rule: Standard, dtype: np.dtype, widest_float_bytes: int) -> None:
    """Refuse a type that a tolerance would have to round. Only a golden may be float64."""
    widest_bytes = widest_float_bytes if is_float(dtype) else 2
    if dtype.itemsize > widest_bytes:
        raise AscendError(
            f"verify: {rule.name} works in float32, which cannot hold {dtype}; use exact."
        )


def _storage(
    tensor: Tensor, data_format: DataFormat, shape: Sequence[int] | None, c0: int | None
) -> StoredTensor:
    """Work out how a tensor is stored, and which of its leading axes are a batch."""
    c0 = default_c0(tensor.dtype) if c0 is None else as_int(c0, "verify: c0", low=1)
    if shape is None:
        shape = logical_shape("verify", tensor.shape, data_format)
    shape = as_shape(shape, "verify: shape", LAYOUTS[data_format].axes)
    may_have_tail = data_format is DataFormat.NCDHW and tensor.shape[-5:] != shape
    if may_have_tail and tensor.shape[-4:] == padded_buffer_shape(shape):
        return StoredTensor(data_format, tensor.shape[:-4], shape, tensor.dtype, c0, pads_hw=True)
    batch = batch_axes("verify", tensor.shape, data_format, shape, c0)
    return StoredTensor(data_format, batch, shape, tensor.dtype, c0)
