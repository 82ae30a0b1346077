"""LocalTensor: offsets into a buffer, and Compare's operator form."""

from __future__ import annotations

import jax

from ascendjax.core.args import as_int
from ascendjax.core.chips import Soc, SocLike, get_soc
from ascendjax.core.dtypes import BLOCK_BYTES
from ascendjax.core.errors import AscendError
from ascendjax.core.product_lines import require_api
from ascendjax.core.words import Tensor
from ascendjax.vector.comparison import compare
from ascendjax.vector.operand import Operand, OperandLike, as_operand, common_soc
from ascendjax.vector.predicate import CmpMode


@jax.tree_util.register_pytree_node_class
class LocalTensor(Operand):
    """An array as a kernel sees it. The six comparison operators give `compare`'s bitmask.

    `tensor[offset]` is a view from a 32-byte aligned element offset, usable as a source or as
    `dst`. One tensor of a call is enough to name the `soc`; with none, it is A2.
    It is a view of its buffer, so each call reads what the buffer holds at that time.

    Args:
        buffer: an array whose last axis is the tensor, or another view.
        soc: the chip that it lives on.

    >>> import numpy as np
    >>> ramp = LocalTensor(np.arange(128, dtype="float32"))
    >>> (ramp[64] < LocalTensor(np.full(64, 67, "float32"))).tolist()
    [7, 0, 0, 0, 0, 0, 0, 0]
    """

    # This makes `array < tensor` call this class, not NumPy's elementwise comparison.
    __array_ufunc__ = None

    def __init__(self, buffer: OperandLike, soc: SocLike | None = None) -> None:
        inner = as_operand(buffer, "LocalTensor: buffer")
        chip = inner.soc if soc is None else get_soc(soc)
        super().__init__(inner.buffer, inner.offset, chip)

    def __getitem__(self, offset: int) -> LocalTensor:
        offset = as_int(offset, "LocalTensor: offset", low=0, high=self.size)
        offset_bytes = offset * self.dtype.itemsize
        if offset_bytes % BLOCK_BYTES:
            raise AscendError(
                f"LocalTensor: offset={offset} {self.dtype} values is {offset_bytes} bytes, which "
                f"is not 32-byte aligned; use a multiple of {BLOCK_BYTES // self.dtype.itemsize}."
            )
        return self._from_fields(self.buffer, self.offset + offset, self.soc)

    def _compare(self, other: OperandLike, mode: CmpMode) -> jax.Array:
        other = as_operand(other, "compare: src1")
        product = common_soc("compare", None, self, other).product
        require_api("compare's operator form", product, lambda line: line.compare_has_operators)
        return compare(self, other, mode)

    def __lt__(self, other: OperandLike) -> jax.Array:
        return self._compare(other, CmpMode.LT)

    def __gt__(self, other: OperandLike) -> jax.Array:
        return self._compare(other, CmpMode.GT)

    def __le__(self, other: OperandLike) -> jax.Array:
        return self._compare(other, CmpMode.LE)

    def __ge__(self, other: OperandLike) -> jax.Array:
        return self._compare(other, CmpMode.GE)

    def __eq__(self, other: OperandLike) -> jax.Array:  # type: ignore[override]
        return self._compare(other, CmpMode.EQ)

    def __ne__(self, other: OperandLike) -> jax.Array:  # type: ignore[override]
        return self._compare(other, CmpMode.NE)

    def tree_flatten(self) -> tuple[tuple[Tensor], tuple[int, Soc | None]]:
        return (self.buffer,), (self.offset, self.soc)

    @classmethod
    def tree_unflatten(cls, static: tuple[int, Soc | None], leaves: tuple[Tensor]) -> LocalTensor:
        offset, soc = static
        (buffer,) = leaves
        return cls._from_fields(buffer, offset, soc)

    @classmethod
    def _from_fields(cls, buffer: Tensor, offset: int, soc: Soc | None) -> LocalTensor:
        """Make a view without the constructor's checks, which JAX's placeholders would fail."""
        view = object.__new__(cls)
        Operand.__init__(view, buffer, offset, soc)
        return view
