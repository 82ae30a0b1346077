"""A matrix product's shapes and types, its contraction, and the check of a call's arguments."""

import dataclasses
import math
from typing import NamedTuple

import jax
import numpy as np

from ascendjax.core.args import Shape, as_flag
from ascendjax.core.arith import AnyArray
from ascendjax.core.chips import SocLike
from ascendjax.core.dtypes import DTypeLike, as_dtype
from ascendjax.core.errors import AscendError, listed
from ascendjax.core.words import ArrayLike, Tensor, TensorLike, as_array, described
from ascendjax.cube.contraction import Contraction, Placement, Subscript, subscript
from ascendjax.cube.mode import BFLOAT16, FLOAT16, FLOAT32, CubeMode, cube_mode
from ascendjax.cube.scaling import as_scale, integer_bias_types, scale_factors, scaled_mode
from ascendjax.layout.formats import DataFormat
from ascendjax.layout.stored import StoredTensor

_FLOAT_TYPES = (FLOAT16.output_dtype, BFLOAT16.output_dtype, FLOAT32.output_dtype)
_MAX_ELEMENTS = 2**31 - 1


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, kw_only=True)
class MatmulProblem:
    """The product of two tensors, as `np.matmul` takes them, each perhaps stored transposed."""

    a_shape: Shape
    b_shape: Shape
    transpose_a: bool = False
    transpose_b: bool = False

    def __post_init__(self) -> None:
        for name, shape in (("a", self.a_shape), ("b", self.b_shape)):
            if not shape or min(shape) < 1:
                raise AscendError(f"Matmul: {name} has shape {shape}, which holds no matrix.")
        if self.k != self._b_matrix[0]:
            raise AscendError(
                f"Matmul: a of shape {self.a_shape} has K={self.k}, but b of shape {self.b_shape} "
                f"has K={self._b_matrix[0]}; check transpose_a and transpose_b."
            )
        for name, shape in (("a", self.a_shape), ("b", self.b_shape), ("the result", self.shape)):
            if math.prod(shape) > _MAX_ELEMENTS:
                raise AscendError(f"Matmul: {name} has over {_MAX_ELEMENTS} elements; split it.")

    @property
    def _a_matrix(self) -> Shape:
        """(M, K). A vector is one row, whether or not it is called transposed."""
        if len(self.a_shape) == 1:
            return (1, *self.a_shape)
        return self.a_shape[:-3:-1] if self.transpose_a else self.a_shape[-2:]

    @property
    def _b_matrix(self) -> Shape:
        """(K, N). A vector is one column."""
        if len(self.b_shape) == 1:
            return (*self.b_shape, 1)
        return self.b_shape[:-3:-1] if self.transpose_b else self.b_shape[-2:]

    @property
    def m(self) -> int:
        return self._a_matrix[0]

    @property
    def k(self) -> int:
        return self._a_matrix[1]

    @property
    def n(self) -> int:
        return self._b_matrix[1]

    @property
    def batch(self) -> Shape:
        """The shape to which the two operands' leading axes broadcast."""
        try:
            return np.broadcast_shapes(self.a_shape[:-2], self.b_shape[:-2])
        except ValueError:
            raise AscendError(
                f"Matmul: the batch axes of a, {self.a_shape[:-2]}, and of b, {self.b_shape[:-2]}, "
                "do not broadcast."
            ) from None

    @property
    def shape(self) -> Shape:
        """The result's shape. An operand that is a vector leaves out its axis of M or N."""
        rows = (self.m,) if len(self.a_shape) > 1 else ()
        columns = (self.n,) if len(self.b_shape) > 1 else ()
        return (*self.batch, *rows, *columns)

    @property
    def flops(self) -> int:
        return 2 * math.prod(self.shape) * self.k

    def storage(
        self, tensor: str, dtype: np.dtype, is_nz: bool = False, c0: int | None = None
    ) -> StoredTensor:
        """Describe how "a", "b" or "out" lies in memory: as matrices, in ND or in NZ."""
        shapes = {
            "a": (self.a_shape[:-2], self._a_matrix[:: -1 if self.transpose_a else 1]),
            "b": (self.b_shape[:-2], self._b_matrix[:: -1 if self.transpose_b else 1]),
            "out": (self.batch, (self.m, self.n)),
        }
        batch, matrix = shapes[tensor]
        return StoredTensor(DataFormat.NZ if is_nz else DataFormat.ND, batch, matrix, dtype, c0)

    def nz_storages(self, tensor: str, dtype: np.dtype) -> list[StoredTensor]:
        """List the ways to store it in NZ. Blocks of 32-bit values have 16 columns, or 8."""
        if dtype.itemsize != 4:
            return [self.storage(tensor, dtype, is_nz=True)]
        # The cube writes its results in blocks of 16, and reads its operands in blocks of 8.
        widths = (16, 8) if tensor == "out" else (8, 16)
        return [self.storage(tensor, dtype, is_nz=True, c0=c0) for c0 in widths]

    def contraction(self, mode: CubeMode) -> Contraction:
        """Describe the sums. A batch axis that only one operand has is a part of its M or its N."""
        names = [f"batch{axis}" for axis in range(len(self.batch))]
        sizes = dict(zip(names, self.batch, strict=True), row=self.m, col=self.n, k=self.k)
        a = _placement(self.storage("a", mode.operand_dtype), names, ("row", "k"), self.transpose_a)
        b = _placement(self.storage("b", mode.operand_dtype), names, ("k", "col"), self.transpose_b)
        # An axis of size 1 moves no index, but must belong to some operand.
        unused = tuple((name, 1) for name in names if name not in a.names + b.names)
        first = Subscript(unused + a.subscripts[0].steps)
        a = a._replace(subscripts=(first, *a.subscripts[1:]))
        out_subscripts = tuple(subscript(**{name: 1}) for name in (*names, "row", "col"))
        return Contraction(
            sizes=tuple(sizes.items()),
            groups=tuple(name for name in names if name in a.names and name in b.names),
            m=(*(name for name in names if name not in b.names), "row"),
            n=(*(name for name in names if name in b.names and name not in a.names), "col"),
            k=("k",),
            a=a,
            b=b,
            out=Placement((*self.batch, self.m, self.n), out_subscripts),
            mode=mode,
        )


def _placement(
    storage: StoredTensor, batch_names: list[str], axes: tuple[str, str], is_transposed: bool
) -> Placement:
    """Place an operand, which stays at index 0 along a batch axis that it broadcasts."""
    own_names = batch_names[len(batch_names) - len(storage.batch) :]
    subscripts = [
        subscript(**{name: 1}) if size > 1 else Subscript(())
        for name, size in zip(own_names, storage.batch, strict=True)
    ]
    subscripts += [subscript(**{name: 1}) for name in (axes[::-1] if is_transposed else axes)]
    return Placement(storage.batch + storage.logical, tuple(subscripts))


def matmul_mode(
    api: str,
    dtype: np.dtype,
    out_dtype: DTypeLike | None,
    scale_dtype: np.dtype | None,
    hf32: bool,
    soc: SocLike,
) -> CubeMode:
    """Return the mode for operands of a type, or refuse a result's type that they cannot give."""
    mode = cube_mode(api, soc, dtype, hf32)
    if scale_dtype is not None:
        if not mode.adds_exactly:
            raise AscendError(
                f"{api}: a scale for {dtype} operands is not modelled, only for int8."
            )
        is_packed = scale_dtype.itemsize == 8
        return scaled_mode(api, is_packed, "float16" if out_dtype is None else out_dtype)

    result = mode.output_dtype if out_dtype is None else as_dtype(out_dtype, f"{api}: out_dtype")
    if mode.adds_exactly:
        if result != mode.output_dtype:
            raise AscendError(f"{api}: int8 operands give int32; for {result}, give a scale.")
        return mode
    if result not in _FLOAT_TYPES:
        known = listed(_FLOAT_TYPES, "or")
        raise AscendError(f"{api}: {result} from {dtype} operands is not modelled; use {known}.")
    return dataclasses.replace(mode, output_dtype=result, bias_dtype=mode.accumulator_dtype)


def bias_types(mode: CubeMode) -> tuple[np.dtype, ...]:
    """Return the types that a bias may have. A float is widened to float32, which is exact."""
    return integer_bias_types(mode) if mode.adds_exactly else _FLOAT_TYPES


class MatmulCall(NamedTuple):
    """The arguments of a matrix product, which are known to agree with each other."""

    a: AnyArray
    b: AnyArray
    bias: AnyArray | None
    factors: AnyArray | None
    """The scale of each column, as it acts."""
    problem: MatmulProblem
    mode: CubeMode


def checked_matmul(
    api: str,
    a: AnyArray,
    b: AnyArray,
    bias: ArrayLike | None,
    scale: TensorLike | None,
    problem: MatmulProblem,
    out_dtype: DTypeLike | None,
    hf32: bool,
    soc: SocLike,
) -> MatmulCall:
    """Check the types, the bias and the scale of a product whose shapes are known."""
    if a.dtype != b.dtype:
        raise AscendError(f"{api}: a is {a.dtype} and b is {b.dtype}; cast one to the other.")
    scales: Tensor | None = None if scale is None else as_scale(api, scale, problem.n)
    scale_dtype = None if scales is None else scales.dtype
    mode = matmul_mode(api, a.dtype, out_dtype, scale_dtype, as_flag(hf32, f"{api}: hf32"), soc)
    factors = None if scales is None else scale_factors(scales, mode, problem.n)
    if bias is None:
        return MatmulCall(a, b, None, factors, problem, mode)

    bias = as_array(bias, f"{api}: bias")
    if bias.shape not in ((problem.n,), (1, problem.n)) or bias.dtype not in bias_types(mode):
        raise AscendError(
            f"{api}: bias is {described(bias)}, but this product takes {problem.n} values of "
            f"{listed(bias_types(mode), 'or')}."
        )
    return MatmulCall(a, b, bias.reshape(-1), factors, problem, mode)
