"""A matrix product's tensors, read from the files that the user gave."""

import dataclasses
import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ascendjax.core.args import Shape
from ascendjax.core.errors import AscendError
from ascendjax.cube.mode import CubeMode
from ascendjax.io.tensors.file import TensorFile, agreed_dtype, open_tensor
from ascendjax.io.tensors.size_limit import require_flops
from ascendjax.layout.view import TensorView
from ascendjax.matrix.problem import MatmulProblem, bias_types


@dataclasses.dataclass(frozen=True)
class MatmulFiles:
    """These are the files of a matrix product."""

    files: dict[str, TensorFile]
    """Each is under "a", "b", "out", "bias" or "scale". The last two may be absent."""
    in_nz: frozenset[str]
    """Those of "a", "b" and "out" that are stored in NZ."""
    stack: Shape
    """The axis of cases that the result and `a` have in front, as (cases,), or else ()."""

    @classmethod
    def open(cls, in_nz: frozenset[str], stack: Shape, **paths: Path | None) -> "MatmulFiles":
        """Open each path that is not None, under the name of its keyword."""
        files = {name: open_tensor(path) for name, path in paths.items() if path is not None}
        return cls(files, in_nz, stack)

    def problem(
        self, shapes: Mapping[str, Shape | None], transpose_a: bool, transpose_b: bool
    ) -> MatmulProblem:
        """Describe the product. Each operand's shape is the user's, or else its header's."""
        found = {}
        for name in ("a", "b"):
            header = None if name in self.in_nz else self.files[name].shape
            if header is not None and len(header) > 2 and header[:1] == self.stack:
                header = header[1:]
            shape = shapes[name] or header
            if shape is None:
                raise AscendError(f"give --{name}-shape, or a .npy file in ND as --{name}.")
            found[name] = shape
        problem = MatmulProblem(
            a_shape=found["a"], b_shape=found["b"], transpose_a=transpose_a, transpose_b=transpose_b
        )
        require_flops("the product", problem.flops)
        return problem

    def operand_dtype(self, given: str | None) -> np.dtype:
        """Return the user's type, or else a header's, or else float16."""
        return agreed_dtype(given, self.files["a"], self.files["b"], default="float16")

    def view(self, name: str, problem: MatmulProblem, dtype: np.dtype, case: int) -> TensorView:
        """Return "a", "b" or "out" of one case. Any of them but the result may be shared."""
        file = self.files[name]
        if name in self.in_nz:
            storages = problem.nz_storages(name, dtype)
            # A header tells the width of the blocks. In a dump, it is the usual one.
            fitting = [
                each for each in storages if file.shape and file.shape[-4:] == each.shape[-4:]
            ]
            storage = (fitting or storages)[0]
            shape = storage.shape
        else:
            storage = problem.storage(name, dtype)
            shape = {"a": problem.a_shape, "b": problem.b_shape, "out": problem.shape}[name]
        is_shared = name != "out" and file.mapped.nbytes == math.prod(shape) * dtype.itemsize
        if not self.stack or is_shared:
            return TensorView(file.read(dtype, shape), storage)
        return TensorView(file.read(dtype, self.stack + shape)[case], storage)


def read_bias(file: TensorFile, columns: int, mode: CubeMode) -> np.ndarray:
    """Read a product's bias. A dump has the type of the data or of the result if its size fits."""
    types = bias_types(mode)
    likely = [dtype for dtype in (mode.operand_dtype, mode.output_dtype) if dtype in types]
    fitting = [each for each in (*likely, *types) if each.itemsize * columns == file.mapped.nbytes]
    dtype = file.dtype if file.dtype in types else (fitting or [mode.bias_dtype])[0]
    assert dtype is not None
    return file.read(dtype, (columns,), (1, columns))


def read_scale(file: TensorFile, columns: int) -> np.ndarray:
    """Read float32 scales or packed ones. In a dump, its size tells which."""
    if file.dtype is not None:
        return file.read(file.dtype)
    # Two float32 take as many bytes as one packed scale, so one for each column comes first.
    for count in (columns, 1):
        for dtype in (np.dtype(np.float32), np.dtype(np.uint64)):
            if count * dtype.itemsize == file.mapped.nbytes:
                return file.read(dtype)
    raise AscendError(
        f"{file.path} has {file.mapped.nbytes} bytes, but should hold 1 or {columns} scales, of 4 "
        "bytes each, or of 8 if they are packed."
    )
