"""A call's form, and the elements of each operand that its lanes read or write."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ascendjax.core.args import as_int
from ascendjax.core.arith import AnyArray, array_module
from ascendjax.core.chips import SocLike
from ascendjax.core.dtypes import BLOCK_BYTES, stored_bytes
from ascendjax.core.errors import AscendError, listed
from ascendjax.core.words import TensorKind, map_words
from ascendjax.vector.addressing import (
    MAX_REPEATS,
    Mask,
    Params,
    as_params,
    enabled_lanes,
    strided_elements,
)
from ascendjax.vector.operand import Operand, OperandLike


@dataclasses.dataclass(frozen=True, kw_only=True)
class CallForm:
    """A form holds the keywords that Compare, Compares, Select and Cast share.

    A call covers whole tensors, the first `count` elements, or `repeat_time` strided repeats.
    """

    count: int | None
    mask: Mask | None
    repeat_time: int | None
    repeat_params: Params | Sequence[int] | None
    dst: OperandLike | None
    soc: SocLike | None
    strict: bool

    @property
    def is_strided(self) -> bool:
        return self.repeat_time is not None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Lanes:
    """This says which element of each operand every lane of a call reads or writes.

    Strides and masks are held as arrays, so a call that differs only in them is not compiled again.
    An operand that is in neither `starts` nor `elements` is a scalar.
    """

    count: int = dataclasses.field(metadata={"static": True})
    starts: tuple[tuple[str, int], ...] = dataclasses.field(default=(), metadata={"static": True})
    """Each dense operand has a pair here: its name, and the index of its first element."""
    elements: dict[str, AnyArray] = dataclasses.field(default_factory=dict)
    """Each strided source has an array here, with the index of the element behind every lane."""
    enabled: AnyArray | None = None
    """In a strided call, this says for each lane whether the mask turns it on."""
    writers: AnyArray | None = None
    """For each element of a strided result, this is the lane that writes it last, or -1."""

    @property
    def result_size(self) -> int:
        """Return the size of the array that `write` gives when there is no `dst`."""
        if self.writers is None:
            return self.count
        return self.writers.size

    def read(self, name: str, buffer: TensorKind) -> TensorKind:
        """Return the element that each lane reads from the named source, or a scalar as it is."""
        if name in self.elements:
            index = self.elements[name]
            # Only lanes that are masked out may lie past the end.
            return map_words(lambda array: array.take(index, axis=-1, mode="clip"), buffer)
        start = dict(self.starts).get(name)
        if start is None:
            return buffer
        return map_words(lambda array: array[..., start : start + self.count], buffer)

    def write(self, values: AnyArray, dst: AnyArray | None = None) -> AnyArray:
        """Return `dst` with each lane's value written. Without one, other elements are zero."""
        if self.writers is None:
            if dst is None:
                return values
            return overwrite(dst, values, start=dict(self.starts)["dst"])
        xp = array_module(values)
        if self.count == 0:
            # `take` refuses an empty axis.
            values = xp.zeros((*values.shape[:-1], 1), values.dtype)
        new = values.take(self.writers, axis=-1, mode="clip")
        old = xp.zeros_like(new) if dst is None else dst
        return broadcast_where(self.writers >= 0, new, old)


def broadcast_together(*arrays: AnyArray) -> list[jax.Array]:
    """Give the arrays one shape, also where a caller has turned rank promotion off."""
    shape = jnp.broadcast_shapes(*(array.shape for array in arrays))
    return [jnp.broadcast_to(array, shape) for array in arrays]


def broadcast_where(condition: AnyArray, first: AnyArray, second: AnyArray) -> AnyArray:
    """Return `where(condition, first, second)`, also where rank promotion is turned off."""
    if array_module(condition, first, second) is np:
        return np.where(condition, first, second)
    return lax.select(*broadcast_together(condition, first, second))


def overwrite(dst: AnyArray, values: AnyArray, start: int | jax.Array) -> jax.Array:
    """Return a copy of `dst` that has `values` along its last axis from `start` on."""
    batch = jnp.broadcast_shapes(dst.shape[:-1], values.shape[:-1])
    dst = jnp.broadcast_to(dst, (*batch, dst.shape[-1]))
    values = jnp.broadcast_to(values, (*batch, values.shape[-1]))
    return lax.dynamic_update_slice_in_dim(dst, values, jnp.int32(start), axis=-1)


def plan_lanes(
    api: str,
    operands: dict[str, Operand],
    form: CallForm,
    params_kind: type[Params],
    *,
    result_dtype: np.dtype | None = None,
    mask_acts: bool = True,
    source_dtype: np.dtype | None = None,
) -> Lanes:
    """Check a call's form against its operands, and work out what each lane reads and writes.

    Args:
        api: the name to give in errors.
        operands: the sources, and also any "dst" if there is a `result_dtype`.
        form: the call's keywords.
        params_kind: the struct in which this instruction takes its strides.
        result_dtype: the type of a result with one element a lane. A bitmask has none.
        mask_acts: False if the chip ignores this instruction's mask.
        source_dtype: the type of "src", if that may hold the codes of one that NumPy lacks.
    """
    tensors = {name: operand for name, operand in operands.items() if not operand.is_scalar}
    if result_dtype is not None and "dst" in tensors:
        require_dst_dtype(api, tensors["dst"], result_dtype)
    if not form.is_strided:
        if form.mask is not None or form.repeat_params is not None:
            raise AscendError(f"{api}: mask and repeat_params belong with repeat_time; add it.")
        return _dense_lanes(api, tensors, form.count)
    if form.count is not None:
        raise AscendError(f"{api}: count and repeat_time are different forms; give only one.")
    # The result has strides even when there is no dst to write into.
    dtypes = {name: tensor.dtype for name, tensor in tensors.items()}
    if result_dtype is not None:
        dtypes["dst"] = result_dtype
    if source_dtype is not None:
        dtypes["src"] = source_dtype
    return _strided_lanes(api, tensors, form, params_kind, dtypes, mask_acts)


def require_dst_dtype(api: str, dst: Operand, result_dtype: np.dtype) -> None:
    if dst.dtype != result_dtype:
        raise AscendError(f"{api}: dst is {dst.dtype}, but the result is {result_dtype}.")


def _require_room(api: str, name: str, tensor: Operand, needed: int) -> None:
    """Refuse a source or a dst that has fewer elements than the call needs."""
    verb = "writes" if name == "dst" else "reads"
    tensor.require_room(f"{api}: {name}", verb, needed)


def _dense_lanes(api: str, tensors: dict[str, Operand], count: int | None) -> Lanes:
    """Plan a call over the first `count` elements, or over the whole sources if that is None."""
    if count is None:
        sizes = {name: tensor.size for name, tensor in tensors.items() if name != "dst"}
        if len(set(sizes.values())) > 1:
            each = listed(f"{name} has {size} elements" for name, size in sizes.items())
            raise AscendError(f"{api}: {each}; make them equal, or give count.")
        count = min(sizes.values())
    count = as_int(count, f"{api}: count", low=0)
    for name, tensor in tensors.items():
        _require_room(api, name, tensor, count)
    starts = tuple((name, tensor.offset) for name, tensor in tensors.items())
    return Lanes(count, starts=starts)


def _strided_lanes(
    api: str,
    tensors: dict[str, Operand],
    form: CallForm,
    params_kind: type[Params],
    dtypes: dict[str, np.dtype],
    mask_acts: bool,
) -> Lanes:
    """Plan a call that has `repeat_time`. `dtypes` has the type of each strided operand."""
    repeats = as_int(form.repeat_time, f"{api}: repeat_time", low=0, high=MAX_REPEATS)
    params = None
    if form.repeat_params is not None:
        params = as_params(params_kind, form.repeat_params, f"{api}: repeat_params")

    # A repeat is 256 bytes of the widest type. A mask that does not act is still checked.
    widest = max(dtypes.values(), key=lambda dtype: dtype.itemsize)
    enabled_in_repeat = enabled_lanes(api, form.mask, widest)
    if not mask_acts:
        enabled_in_repeat = np.ones_like(enabled_in_repeat)
    lanes = enabled_in_repeat.size

    elements: dict[str, AnyArray] = {}
    for name, dtype in dtypes.items():
        if params is None:
            block_stride = 1
            repeat_stride = stored_bytes(lanes, dtype) // BLOCK_BYTES
        else:
            block_stride = getattr(params, f"{name}BlkStride")
            repeat_stride = getattr(params, f"{name}RepStride")
        if name == "dst" and block_stride == 0:
            raise AscendError(f"{api}: dstBlkStride=0 has no defined result; use 1 or more.")
        index = strided_elements(
            dtype,
            lanes=lanes,
            repeats=repeats,
            block_stride=block_stride,
            repeat_stride=repeat_stride,
        )
        if name in tensors:
            needed = index[:, enabled_in_repeat].max(initial=-1) + 1
            _require_room(api, name, tensors[name], needed)
            index += tensors[name].offset
        elements[name] = index.ravel().astype(np.int32)

    enabled = np.tile(enabled_in_repeat, repeats)
    writers = None
    if "dst" in elements:
        writers = _last_writers(elements.pop("dst"), enabled, tensors.get("dst"))
    return Lanes(enabled.size, elements=elements, enabled=enabled, writers=writers)


def _last_writers(targets: AnyArray, enabled: np.ndarray, dst: Operand | None) -> np.ndarray:
    """Return the last enabled lane that writes each element of the result, or -1 if none does.

    `targets` holds the element that each lane writes. Strides can send several lanes to one.
    """
    size = targets.max(initial=-1) + 1 if dst is None else dst.buffer.shape[-1]
    writers = np.full(size, -1, np.int32)
    np.maximum.at(writers, targets[enabled], np.flatnonzero(enabled))
    return writers
