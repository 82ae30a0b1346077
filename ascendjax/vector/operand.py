"""An operand of a vector instruction: a buffer, and where in it the tensor starts."""

import dataclasses
from typing import TypeAlias

import jax
import numpy as np

from ascendjax.core.args import Shape
from ascendjax.core.bits import narrowed, straight_through
from ascendjax.core.chips import Soc, SocLike, get_soc, require_ub
from ascendjax.core.dtypes import is_float, is_numeric, stored_bytes
from ascendjax.core.errors import AscendError, listed
from ascendjax.core.product_lines import ProductLine, require_api
from ascendjax.core.words import Tensor, TensorLike, Words64, as_lent_tensor, to_numpy


@dataclasses.dataclass(frozen=True, eq=False)
class Operand:
    """An operand is the last axis of `buffer` from `offset` on. Leading axes are a batch."""

    buffer: Tensor
    offset: int
    soc: Soc | None
    """Only a `LocalTensor` can name a chip."""
    is_scalar: bool = False
    """If this is True, the buffer's one element stands for every lane."""

    @property
    def dtype(self) -> np.dtype:
        return self.buffer.dtype

    @property
    def size(self) -> int:
        """Return the number of elements from the offset to the end of the buffer."""
        return self.buffer.shape[-1] - self.offset

    @property
    def buffer_bytes(self) -> int:
        return stored_bytes(self.buffer.shape[-1], self.dtype)

    def require_room(self, what: str, verb: str, needed: int) -> None:
        """Refuse a call that needs more elements than there are. `verb` is "reads" or "writes"."""
        if needed > self.size:
            start = f" from offset {self.offset}" if self.offset else ""
            raise AscendError(
                f"{what} has {self.size} elements{start}, but the call {verb} {needed}; "
                "enlarge the buffer, or shorten the call."
            )


OperandLike: TypeAlias = TensorLike | Operand
"""Users give an operand as an array or a `LocalTensor`."""


def as_operand(value: OperandLike, what: str) -> Operand:
    """Return a tensor as an operand. A scalar is refused, under the name `what`.

    The buffer is still the caller's, so only a `jit_borrowing` function may hand it to JAX.
    """
    if isinstance(value, Operand):
        return value
    buffer = as_lent_tensor(value, what)
    if buffer.ndim == 0:
        raise AscendError(f"{what} is a scalar; give an array whose last axis is the tensor.")
    return Operand(buffer, offset=0, soc=None)


def with_dst(api: str, sources: dict[str, Operand], dst: OperandLike | None) -> dict[str, Operand]:
    """Return all of a call's operands by name: the sources, and then "dst" if it is given."""
    if dst is None:
        return sources
    return sources | {"dst": as_operand(dst, f"{api}: dst")}


def is_scalar(value: OperandLike) -> bool:
    return not isinstance(value, Operand) and np.ndim(value) == 0


def as_sources(api: str, values: dict[str, OperandLike]) -> dict[str, Operand]:
    """Return two sources as operands, in the order given. A scalar takes the tensor's type."""
    tensors = {}
    for name, value in values.items():
        if not is_scalar(value):
            tensors[name] = as_operand(value, f"{api}: {name}")
    if not tensors:
        raise AscendError(f"{api}: {listed(values)} are both scalars; one must be a tensor.")
    dtype = next(iter(tensors.values())).dtype

    sources = {}
    for name, value in values.items():
        if name in tensors:
            sources[name] = tensors[name]
        else:
            buffer = _scalar_buffer(value, dtype, f"{api}: {name}")
            sources[name] = Operand(buffer, offset=0, soc=None, is_scalar=True)
    return sources


def _scalar_buffer(value: OperandLike, dtype: np.dtype, what: str) -> Tensor:
    """Return a scalar as a buffer of one `dtype` element. Refuse a value that does not fit."""
    if isinstance(value, jax.Array | Words64):
        return _typed_scalar(value, dtype, what)[None]
    given = to_numpy(value)
    loses_imaginary_part = given.dtype.kind == "c" and dtype.kind != "c"
    if not is_numeric(given.dtype) or loses_imaginary_part:
        raise AscendError(f"{what}={value!r} is not a {dtype} value.")
    with np.errstate(all="ignore"):
        converted = narrowed(given, dtype)
        if dtype.kind in "iu":
            fits = converted.item() == given.item()
        else:
            # A float may be rounded, but must not overflow.
            fits = np.isinf(converted) == np.isinf(given)
    if not fits:
        raise AscendError(f"{what}={value!r} does not fit {dtype}, the type of the tensor.")
    return as_lent_tensor(converted[None], what)


def _typed_scalar(value: jax.Array | Words64, dtype: np.dtype, what: str) -> jax.Array | Words64:
    """Return a scalar that may be traced. It must have the type `dtype`, or a weak type."""
    if value.dtype == dtype:
        return value
    # A Python number becomes a weak array on its way through a caller's jit.
    if isinstance(value, jax.Array) and value.weak_type and dtype.itemsize < 8:
        if is_float(dtype) and value.dtype == np.float64:
            # `astype` would round twice, by way of float32.
            return straight_through(lambda number: narrowed(number, dtype), value)
        if is_float(dtype) or value.dtype.kind == "i":
            return value.astype(dtype)
    raise AscendError(f"{what} is {value.dtype} and the tensor {dtype}; cast it.")


def source_dtype(api: str, sources: dict[str, Operand], product: ProductLine) -> np.dtype:
    """Return the type that two sources share. Refuse an order that the product does not take."""
    first_name, second_name = sources
    first = sources[first_name]
    second = sources[second_name]
    if first.dtype != second.dtype:
        raise AscendError(
            f"{api}: {first_name} is {first.dtype} and {second_name} is {second.dtype}; cast one "
            "to the other."
        )
    if first.is_scalar:
        require_api(
            f"{api} with the scalar first", product, lambda line: line.scalar_may_come_first
        )
    return first.dtype


def common_soc(api: str, soc: SocLike | None, *operands: Operand) -> Soc:
    """Return the chip that the call or any of its operands names, or A2 if none does."""
    mentions = [soc] + [operand.soc for operand in operands]
    chips = [get_soc(mention) for mention in mentions if mention is not None]
    if not chips:
        return get_soc("A2")
    if any(chip != chips[0] for chip in chips[1:]):
        names = listed(dict.fromkeys(chip.name for chip in chips))
        raise AscendError(f"{api}: the call and its tensors name different chips: {names}.")
    return chips[0]


def common_batch(api: str, operands: dict[str, Operand]) -> Shape:
    """Return the shape to which the batch axes of the operands broadcast."""
    batches = {name: operand.buffer.shape[:-1] for name, operand in operands.items()}
    try:
        return jax.numpy.broadcast_shapes(*batches.values())
    except ValueError:
        shapes = listed(f"{name} {batch}" for name, batch in batches.items())
        raise AscendError(f"{api}: the batch axes do not broadcast: {shapes}.") from None


def require_buffers_fit(
    api: str,
    soc: Soc,
    operands: dict[str, Operand],
    result_bytes: int,
    scratch_bytes: int | None = None,
) -> None:
    """Refuse a call whose operands, result and scratch do not fit the Unified Buffer together."""
    # A dst among the operands replaces this entry, because all of its buffer takes up room.
    sizes = {"dst": result_bytes}
    for name, operand in operands.items():
        if not operand.is_scalar:
            sizes[name] = operand.buffer_bytes
    if scratch_bytes is not None:
        sizes["scratch"] = scratch_bytes
    require_ub(api, soc, sizes)
