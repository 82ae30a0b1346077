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
from ascendjax.core.dtypes import BLOCK_BYTES
from ascendjax.core.errors import AscendError, listed
from ascendjax.core.words import TensorKind, map_words
from ascendjax.vector.addressing import MAX_REPEATS, Mask, enabled_lanes, strided_elements
from ascendjax.vector.operand import Operand, OperandLike
from ascendjax.vector.params import Params, as_params


@dataclasses.dataclass(frozen=True)
class Form:
    """The keywords that Compare, Compares, Select and Cast share.

    A call covers whole tensors, the first `count` elements, or `repeat_time` strided repeats.
    """

    count: int | None
    mask: Mask | None
    repeat_time: int | None
    repeat_params: Params | Sequence[int] | None
    dst: OperandLike | None
    soc: SocLike | None
    strict: bool


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Lanes:
    """Strides and masks are run-time data here, so that others compile nothing."""

    count: int = dataclasses.field(metadata={"static": True})
    starts: tuple[tuple[str, int], ...] = dataclasses.field(metadata={"static": True})
    """Of the operands that are dense. One that is in neither this nor `elements` is a scalar."""
    elements: dict[str, AnyArray] = dataclasses.field(default_factory=dict)
    """For each strided operand, the element behind every lane."""
    enabled: AnyArray | None = None
    writers: AnyArray | None = None
    """For each element of a strided result, the lane that writes it last, or -1."""

    @property
    def written(self) -> int:
        """The size of a result with one element a lane, if there is no `dst`."""
        return self.count if self.writers is None else self.writers.size

    def read(self, name: str, buffer: TensorKind) -> TensorKind:
        """One element a lane, or a scalar as it is."""
        if name in self.elements:
            # Only lanes that are masked out may lie past the end.
            return map_words(lambda x: x.take(self.elements[name], axis=-1, mode="clip"), buffer)
        start = dict(self.starts).get(name)
        if start is None:
            return buffer
        return map_words(lambda x: x[..., start : start + self.count], buffer)

    def write(self, values: AnyArray, dst: AnyArray | None = None) -> AnyArray:
        """`dst` with the lanes written. Without one, elements that no lane writes are zero."""
        if self.writers is None:
            return values if dst is None else overwritten(dst, values, dict(self.starts)["dst"])
        xp = array_module(values)
        if not self.count:
            values = xp.zeros((*values.shape[:-1], 1), values.dtype)
        placed = values.take(self.writers, axis=-1, mode="clip")
        kept = xp.zeros_like(placed) if dst is None else dst
        return chosen(self.writers >= 0, placed, kept)


def broadcast_together(*arrays: AnyArray) -> list[jax.Array]:
    shape = jnp.broadcast_shapes(*(array.shape for array in arrays))
    return [jnp.broadcast_to(array, shape) for array in arrays]


def chosen(condition: AnyArray, first: AnyArray, second: AnyArray) -> AnyArray:
    """`where`, also where a caller has turned rank promotion off."""
    if array_module(condition, first, second) is np:
        return np.where(condition, first, second)
    return lax.select(*broadcast_together(condition, first, second))


def overwritten(dst: AnyArray, values: AnyArray, start: int | jax.Array) -> jax.Array:
    batch = jnp.broadcast_shapes(dst.shape[:-1], values.shape[:-1])
    dst, values = (jnp.broadcast_to(x, (*batch, x.shape[-1])) for x in (dst, values))
    return lax.dynamic_update_slice_in_dim(dst, values, jnp.int32(start), axis=-1)


def plan_lanes(
    api: str,
    operands: dict[str, Operand],
    form: Form,
    params_kind: type[Params],
    result: np.dtype | None = None,
    mask_acts: bool = True,
) -> Lanes:
    """`result` is the type of a result with one element a lane; `operands` then holds any dst."""
    tensors = {name: operand for name, operand in operands.items() if not operand.is_scalar}
    if result is not None and "dst" in tensors and tensors["dst"].dtype != result:
        raise AscendError(f"{api}: dst is {tensors['dst'].dtype}, but the result is {result}.")
    if form.repeat_time is None:
        if form.mask is not None or form.repeat_params is not None:
            raise AscendError(f"{api}: mask and repeat_params belong with repeat_time; add it.")
        return _dense_lanes(api, tensors, form.count)
    if form.count is not None:
        raise AscendError(f"{api}: count and repeat_time are different forms; give only one.")
    return _strided_lanes(api, tensors, form, params_kind, result, mask_acts)


def _dense_lanes(api: str, tensors: dict[str, Operand], count: int | None) -> Lanes:
    if count is None:
        sizes = {name: tensor.size for name, tensor in tensors.items() if name != "dst"}
        if len(set(sizes.values())) > 1:
            each = listed(f"{name} has {size} elements" for name, size in sizes.items())
            raise AscendError(f"{api}: {each}; make them equal, or give count.")
        count = min(sizes.values())
    count = as_int(count, f"{api}: count", low=0)
    for name, tensor in tensors.items():
        tensor.require_room(f"{api}: {name}", "writes" if name == "dst" else "reads", count)
    return Lanes(count, tuple((name, tensor.offset) for name, tensor in tensors.items()))


def _strided_lanes(
    api: str,
    tensors: dict[str, Operand],
    form: Form,
    params_kind: type[Params],
    result: np.dtype | None,
    mask_acts: bool,
) -> Lanes:
    repeats = as_int(form.repeat_time, f"{api}: repeat_time", 0, MAX_REPEATS)
    params = form.repeat_params
    if params is not None:
        params = as_params(params_kind, params, f"{api}: repeat_params")
    dtypes = {name: tensor.dtype for name, tensor in tensors.items()}
    if result is not None:
        dtypes["dst"] = result
    widest = max(dtypes.values(), key=lambda dtype: dtype.itemsize)
    enabled = enabled_lanes(api, form.mask, widest) | (not mask_acts)

    elements: dict[str, AnyArray] = {}
    for name, dtype in dtypes.items():
        strides = 1, enabled.size * dtype.itemsize // BLOCK_BYTES
        if params is not None:
            strides = getattr(params, f"{name}BlkStride"), getattr(params, f"{name}RepStride")
        if name == "dst" and strides[0] == 0:
            raise AscendError(f"{api}: dstBlkStride=0 has no defined result; use 1 or more.")
        index = strided_elements(dtype, enabled.size, repeats, *strides)
        if tensor := tensors.get(name):
            verb = "writes" if name == "dst" else "reads"
            tensor.require_room(f"{api}: {name}", verb, index[:, enabled].max(initial=-1) + 1)
            index += tensor.offset
        elements[name] = index.ravel().astype(np.int32)

    enabled, writers = np.tile(enabled, repeats), None
    if (targets := elements.pop("dst", None)) is not None:
        size = tensors["dst"].buffer.shape[-1] if "dst" in tensors else targets.max(initial=-1) + 1
        writers = np.full(size, -1, np.int32)
        np.maximum.at(writers, targets[enabled], np.flatnonzero(enabled))
    return Lanes(enabled.size, (), elements, enabled, writers)
