"""An operand of a vector instruction: a buffer, and where in it the tensor starts."""

import dataclasses
from typing import TypeAlias, cast

import jax
import numpy as np

from ascendjax.core.args import Shape
from ascendjax.core.chips import Soc, SocLike, get_soc
from ascendjax.core.dtypes import is_float, is_numeric
from ascendjax.core.errors import AscendError, listed
from ascendjax.core.product_lines import ProductLine, require_api
from ascendjax.core.words import Tensor, TensorLike, Words64, as_tensor, to_numpy


@dataclasses.dataclass(frozen=True, eq=False)
class Operand:
    """The last axis of `buffer` from `offset` on. Leading axes are a batch."""

    buffer: Tensor
    offset: int
    soc: Soc | None
    is_scalar: bool = False
    """Whether the buffer's one element stands for every lane."""

    @property
    def dtype(self) -> np.dtype:
        return self.buffer.dtype

    @property
    def size(self) -> int:
        """Elements from the offset to the end of the buffer."""
        return self.buffer.shape[-1] - self.offset

    @property
    def buffer_bytes(self) -> int:
        return self.buffer.shape[-1] * self.dtype.itemsize

    def require_room(self, what: str, verb: str, needed: int) -> None:
        if needed > self.size:
            start = f" from offset {self.offset}" if self.offset else ""
            raise AscendError(
                f"{what} has {self.size} elements{start}, but the call {verb} {needed}; "
                "enlarge the buffer, or shorten the call."
            )


OperandLike: TypeAlias = TensorLike | Operand
"""An array, or a `LocalTensor`."""


def as_operand(value: OperandLike, what: str) -> Operand:
    if isinstance(value, Operand):
        return value
    buffer = as_tensor(value, what)
    if buffer.ndim == 0:
        raise AscendError(f"{what} is a scalar; give an array whose last axis is the tensor.")
    return Operand(buffer, 0, None)


def with_dst(api: str, sources: dict[str, Operand], dst: OperandLike | None) -> dict[str, Operand]:
    return sources if dst is None else sources | {"dst": as_operand(dst, f"{api}: dst")}


def is_scalar(value: OperandLike) -> bool:
    return not isinstance(value, Operand) and np.ndim(value) == 0


def as_sources(api: str, values: dict[str, OperandLike]) -> dict[str, Operand]:
    """Operands in the order given. A scalar among them takes the type of the tensor."""
    tensors = {k: as_operand(v, f"{api}: {k}") for k, v in values.items() if not is_scalar(v)}
    if not tensors:
        raise AscendError(f"{api}: {listed(values)} are both scalars; one must be a tensor.")
    dtype = next(iter(tensors.values())).dtype

    def scalar(name: str) -> Operand:
        return Operand(_scalar(values[name], dtype, f"{api}: {name}"), 0, None, is_scalar=True)

    return {name: tensors[name] if name in tensors else scalar(name) for name in values}


def _scalar(value: OperandLike, dtype: np.dtype, what: str) -> Tensor:
    """One element of `dtype`, unless the value does not fit it."""
    if isinstance(value, jax.Array | Words64):
        # A Python number becomes a weak array on its way through a caller's jit.
        is_weak = getattr(value, "weak_type", False) and dtype.itemsize < 8
        if value.dtype != dtype and is_weak and (is_float(dtype) or value.dtype.kind == "i"):
            return cast(jax.Array, value).astype(dtype)[None]
        if value.dtype != dtype:
            raise AscendError(f"{what} is {value.dtype} and the tensor {dtype}; cast it.")
        return value[None]
    given = to_numpy(value)
    if not is_numeric(given.dtype) or (given.dtype.kind == "c" and dtype.kind != "c"):
        raise AscendError(f"{what}={value!r} is not a {dtype} value.")
    with np.errstate(all="ignore"):
        held = given.astype(dtype)
        is_whole = dtype.kind in "iu"
        fits = held.item() == given.item() if is_whole else np.isinf(held) == np.isinf(given)
    if not fits:
        raise AscendError(f"{what}={value!r} does not fit {dtype}, the type of the tensor.")
    return as_tensor(held[None], what)


def source_dtype(api: str, sources: dict[str, Operand], product: ProductLine) -> np.dtype:
    """The type of two sources that the product takes in this order."""
    (name, first), (other_name, other) = sources.items()
    if first.dtype != other.dtype:
        raise AscendError(
            f"{api}: {name} is {first.dtype} and {other_name} is {other.dtype}; cast one to the "
            "other."
        )
    if first.is_scalar:
        require_api(f"{api} with the scalar first", product, lambda p: p.scalar_may_come_first)
    return first.dtype


def buffer_sizes(operands: dict[str, Operand]) -> dict[str, int]:
    return {name: each.buffer_bytes for name, each in operands.items() if not each.is_scalar}


def common_soc(api: str, soc: SocLike | None, *operands: Operand) -> Soc:
    """The chip that the call or any of its operands names; A2 if none does."""
    named = [get_soc(chip) for chip in (soc, *(op.soc for op in operands)) if chip is not None]
    if len(set(named)) > 1:
        names = listed(dict.fromkeys(chip.name for chip in named))
        raise AscendError(f"{api}: the call and its tensors name different chips: {names}.")
    return named[0] if named else get_soc("A2")


def common_batch(api: str, **operands: Operand) -> Shape:
    batches = {name: operand.buffer.shape[:-1] for name, operand in operands.items()}
    try:
        return jax.numpy.broadcast_shapes(*batches.values())
    except ValueError:
        shapes = listed(f"{name} {batch}" for name, batch in batches.items())
        raise AscendError(f"{api}: the batch axes do not broadcast: {shapes}.") from None
