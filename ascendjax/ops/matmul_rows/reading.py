"""Reading the rows of the Matmul kernels, and of the calls that frameworks make."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np

from ascendjax.core.args import Shape, as_flag
from ascendjax.core.dtypes import is_float
from ascendjax.core.errors import AscendError, listed
from ascendjax.cube.mode import FLOAT32, GRANULE, INT8, CubeMode
from ascendjax.io.tables.description import (
    CaseDescription,
    InputSpec,
    OutputSpec,
    StoredAs,
    Unmodelled,
)
from ascendjax.io.tensors.size_limit import require_flops, require_size
from ascendjax.layout.stored import StoredTensor
from ascendjax.matrix.problem import MatmulProblem, bias_types, matmul_mode
from ascendjax.ops import cube_rows
from ascendjax.ops.record import Case, Input, Output, TableOperation
from ascendjax.ops.reference_spec import MatmulSpec

_TRANSPOSES_A = ("transpose_x1", "adj_x1", "transpose_a")
_TRANSPOSES_B = ("transpose_x2", "adj_x2", "transpose_b")
_ALLOWS_HF32 = ("enable_hf32", "hf32")
_KERNEL_ATTRIBUTES = (*_TRANSPOSES_A, *_TRANSPOSES_B, *_ALLOWS_HF32, "offset_x", "opImplMode")
_HF32_IMPLEMENTATION = 0x40
"""The value of `opImplMode` that turns HF32 on."""
_NZ_SPELLINGS = ("NZ", "FRACTAL_NZ")


def parse_kernel_row(operation: TableOperation, description: CaseDescription) -> Case:
    """Check a kernel's row. Its inputs are a, b, a bias, and in our own rows a scale."""
    a, b = _operands(description)
    bias, fourth = [*description.inputs[2:4], None, None][:2]
    if any(description.inputs[4:]) or (fourth is not None and fourth.dtype.itemsize == 1):
        raise Unmodelled("offset inputs are not modelled")
    if a.dtype != b.dtype:
        raise Unmodelled(f"a product of {a.dtype} with {b.dtype} is not modelled")
    if a.dtype != INT8.operand_dtype:
        cube_rows.require_float_modes([a], "a matrix product")

    # Names that start with # are the kit's own settings.
    attributes = {
        name: value
        for name, value in description.attributes.items()
        if not str(name).startswith("#")
    }
    with description.blaming("attributes"):
        cube_rows.require_known_attributes(attributes, _KERNEL_ATTRIBUTES)
        transpose_a = _any_flag(attributes, _TRANSPOSES_A)
        transpose_b = _any_flag(attributes, _TRANSPOSES_B)
        allows_hf32 = _any_flag(attributes, _ALLOWS_HF32)
    if attributes.get("offset_x", 0) != 0:
        raise Unmodelled(f"offset_x={attributes['offset_x']!r} is not modelled")
    problem = _problem(description, a, b, transpose_a, transpose_b)

    def mode_with(hf32: bool) -> CubeMode:
        scale_dtype = None if fourth is None else fourth.dtype
        out_dtype = description.output(0).dtype
        return _modelled_mode(description, a.dtype, out_dtype, scale_dtype, hf32)

    is_float32 = a.dtype == np.float32
    modes = [mode_with(allows_hf32 and is_float32)]
    if is_float32 and not allows_hf32 and attributes.get("opImplMode") == _HF32_IMPLEMENTATION:
        # That this value means HF32 is inferred, so float32 passes too.
        modes.insert(0, mode_with(True))
    spec = MatmulSpec(problem=problem, modes=tuple(modes), output_dtypes=(modes[0].output_dtype,))
    with description.blaming("input_shapes"):
        others = [_bias_input(bias, problem, modes[0])]
        others.append(None if fourth is None else cube_rows.scale_input(fourth, problem.n, False))
    # The kit counts a row's inputs, so each absent one keeps its place.
    others = [*others, *[None] * len(description.inputs)][: len(description.inputs) - 2]
    return _case(description, spec, modes[0].output_dtype, (a, b), others)


def parse_framework_row(operation: TableOperation, description: CaseDescription) -> Case:
    """Check a row of a framework's plain product, which has no bias."""
    a, b = _operands(description)
    if any(description.inputs[3:]):
        raise description.error("input_shapes", "the tensors must be two operands and the output")
    listed_output = description.inputs[2] if len(description.inputs) > 2 else None
    if listed_output is not None:
        # ATK lists the output among the inputs.
        output = OutputSpec(listed_output.dtype, listed_output.shape, listed_output.stored_as)
        description = dataclasses.replace(description, outputs=[output])
    cube_rows.require_float_modes([a, b], "this call")
    problem = _problem(description, a, b, transpose_a=False, transpose_b=False)
    stated = description.output(0)
    if stated.shape is not None and stated.shape != (problem.shape or (1,)):
        raise description.error(
            "output_shapes", f"the inputs give {problem.shape}, not {stated.shape}"
        )

    # Tensors of mixed types are both widened to float32.
    dtype = a.dtype if a.dtype == b.dtype else FLOAT32.operand_dtype
    with description.blaming("attributes"):
        cube_rows.require_known_attributes(description.attributes, ["cubeMathType"])
        modes = cube_rows.modes_by_math_type(description, dtype)
    result = _modelled_mode(description, dtype, stated.dtype, None, hf32=False).output_dtype
    # Where the operands are cast for the cube, the result may have passed through that type too.
    through = [mode.operand_dtype for mode in modes if mode.operand_dtype != dtype]
    follows_the_cast = modes[0].operand_dtype != dtype
    output_dtypes = (*through, result) if follows_the_cast else (result, *through)
    spec = MatmulSpec(problem=problem, modes=modes, output_dtypes=output_dtypes)
    return _case(description, spec, result, (a, b), others=[])


def _operands(description: CaseDescription) -> tuple[InputSpec, InputSpec]:
    a, b = [*description.inputs, None, None][:2]
    if a is None or b is None:
        raise description.error("input_shapes", "a matrix product needs two operands")
    return a, b


def _any_flag(attributes: Mapping[str, object], names: Sequence[str]) -> bool:
    return any(as_flag(attributes.get(name, False), name) for name in names)


def _modelled_mode(
    description: CaseDescription,
    dtype: np.dtype,
    out_dtype: np.dtype | None,
    scale_dtype: np.dtype | None,
    hf32: bool,
) -> CubeMode:
    """Look up the mode, and skip a row whose types have none."""
    try:
        return matmul_mode("Matmul", dtype, out_dtype, scale_dtype, hf32, description.soc)
    except AscendError as reason:
        raise Unmodelled(str(reason).rstrip(".")) from None


def _is_nz(stored_as: StoredAs) -> bool:
    name = str(stored_as.data_format or "ND").upper()
    if name in _NZ_SPELLINGS:
        return True
    # Frameworks label any plain tensor by its number of axes.
    if name not in ("ND", "NCL", "NCHW", "NCDHW"):
        raise Unmodelled(f"the format {name} is not modelled for a matrix product; use ND or NZ")
    return False


def _problem(
    description: CaseDescription, a: InputSpec, b: InputSpec, transpose_a: bool, transpose_b: bool
) -> MatmulProblem:
    shapes: list[Shape] = []
    for number, spec in enumerate((a, b)):
        shape = spec.stored_as.original_shape if _is_nz(spec.stored_as) else spec.shape
        if shape is None:
            raise description.error(
                "input_ori_shapes", f"tensor {number} is in NZ, so give its sizes"
            )
        shapes.append(shape)
    with description.blaming("input_shapes"):
        return MatmulProblem(
            a_shape=shapes[0], b_shape=shapes[1], transpose_a=transpose_a, transpose_b=transpose_b
        )


def _bias_input(bias: InputSpec | None, problem: MatmulProblem, mode: CubeMode) -> Input | None:
    if bias is None:
        return None
    if bias.dtype not in bias_types(mode):
        raise Unmodelled(f"a {bias.dtype} bias with {mode.name} data is not modelled")
    if bias.shape[-1] != problem.n:
        raise AscendError(f"the bias has shape {bias.shape}, not {(problem.n,)}")
    if math.prod(bias.shape) != problem.n:
        raise Unmodelled("a bias for each row or each matrix is not modelled")
    return cube_rows.cube_input("bias", bias)._replace(max_nonfinite=problem.n // 16)


def _storage(
    description: CaseDescription,
    problem: MatmulProblem,
    name: str,
    dtype: np.dtype,
    spec: InputSpec | OutputSpec,
) -> StoredTensor:
    """Work out how "a", "b" or "out" is stored. In NZ, its shape tells the width of its blocks."""
    if not _is_nz(spec.stored_as):
        return problem.storage(name, dtype)
    storages = problem.nz_storages(name, dtype)
    for storage in storages:
        if spec.shape in (None, storage.shape):
            return storage
    shapes = listed((storage.shape for storage in storages), "or")
    column = "output_shapes" if name == "out" else "input_shapes"
    raise description.error(column, f"{name} is {shapes} in NZ, not {spec.shape}")


def _case(
    description: CaseDescription,
    spec: MatmulSpec,
    dtype: np.dtype,
    operands: tuple[InputSpec, InputSpec],
    others: Sequence[Input | None],
) -> Case:
    """Check a product's limits, and make its case. `dtype` is that of the output's file."""
    problem = spec.problem
    factors = []
    # A NaN in `a` reaches a whole row, and one in `b` a whole column.
    for name, operand, reach in zip("ab", operands, (problem.m, problem.n), strict=True):
        storage = _storage(description, problem, name, operand.dtype, operand)
        factors.append(
            cube_rows.cube_input(name, operand, storage)._replace(max_nonfinite=reach // 8)
        )

    storage = _storage(description, problem, "out", dtype, description.output(0))
    is_nz = _is_nz(description.output(0).stored_as)
    shape = storage.shape if is_nz else problem.shape or (1,)
    with description.blaming("input_shapes"):
        require_flops("the product", problem.flops)
        require_size("the output", shape, dtype)

    bias = others[0] if others else None
    mode = spec.modes[0]
    return Case(
        inputs=[*factors, *others],
        outputs=[Output(dtype, [shape], storage, reference_spec=spec)],
        sums_are_exact=cube_rows.sums_are_exact(factors, bias, problem.k),
        has_other_hf32=cube_rows.has_other_hf32(spec.modes),
        traits=_traits(problem, mode, factors, storage, has_bias=bias is not None),
        dtype_name=mode.name,
    )


def _traits(
    problem: MatmulProblem,
    mode: CubeMode,
    factors: Sequence[Input],
    result: StoredTensor,
    has_bias: bool,
) -> tuple[str, ...]:
    """List the features of a product on which a kernel's bugs tend to depend."""
    applies = {
        "a bias": has_bias,
        "no bias": not has_bias,
        "a transposed A": problem.transpose_a,
        "a transposed B": problem.transpose_b,
        "several matrices": math.prod(problem.batch) > 1,
        "a broadcast operand": math.prod(problem.a_shape[:-2]) != math.prod(problem.b_shape[:-2]),
        f"a {result.dtype} result": is_float(result.dtype) and result.dtype != mode.operand_dtype,
    }
    if mode.scale_path is not None:
        applies[f"a scale on the {mode.scale_path.value} path"] = True
    for name, storage in zip("ABC", (*(each.storage for each in factors), result), strict=True):
        applies[f"{name} in NZ"] = storage is not None and storage.data_format.name == "NZ"
    sizes = (("M", problem.m, GRANULE), ("K", problem.k, mode.c0), ("N", problem.n, GRANULE))
    applies |= cube_rows.size_traits(sizes)
    return tuple(trait for trait, is_true in applies.items() if is_true)
