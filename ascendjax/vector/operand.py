"""An operand of a vector instruction: a buffer, and where in it the tensor starts."""

import dataclasses
from typing import Any

import jax
import numpy as np

from ascendjax.core.args import Shape
from ascendjax.core.chips import Soc, SocLike, get_soc
from ascendjax.core.errors import AscendError, listed
from ascendjax.core.words import as_tensor


@dataclasses.dataclass(frozen=True, eq=False)
class Operand:
    """The last axis of `buffer` from `offset` on. Leading axes are a batch."""

    buffer: Any
    offset: int
    soc: Soc | None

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


def as_operand(value: Any, what: str) -> Operand:
    if isinstance(value, Operand):
        return value
    buffer = as_tensor(value, what)
    if buffer.ndim == 0:
        raise AscendError(f"{what} is a scalar; give an array whose last axis is the tensor.")
    return Operand(buffer, 0, None)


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
