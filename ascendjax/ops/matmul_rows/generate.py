"""Generating random legal rows of the Matmul kernels."""

import random

from ascendjax.core.args import Shape
from ascendjax.core.dtypes import as_dtype
from ascendjax.matrix.problem import MatmulProblem
from ascendjax.ops import cube_rows, random_rows
from ascendjax.ops.random_rows import Distribution, random_size
from ascendjax.ops.record import Cells, GeneratorOptions

_MAX_MKN = (96, 288, 96)
_MAX_MKN_TO_COVER = (640, 1280, 640)
"""These span several of the tiles that kernels use, which have up to 256 rows and columns."""


def generate_row(rng: random.Random, options: GeneratorOptions) -> Cells:
    """Return a random row, but for the name of its case."""
    problem = _random_problem(rng, _MAX_MKN_TO_COVER if options.cover else _MAX_MKN)
    has_bias = rng.random() < 0.5
    if options.narrow:
        cells = _of_integers(rng, problem, has_bias)
    else:
        cells = _of_floats(rng, problem, has_bias, options.data)

    dtypes = cells["input_dtypes"]
    assert isinstance(dtypes, tuple)
    columns = [None if dtype is None else (problem.n,) for dtype in dtypes[2:]]
    plain_shapes = (problem.a_shape, problem.b_shape, *columns)
    cells |= {
        "input_shapes": plain_shapes,
        "input_formats": ("ND",) * 4,
        "output_shapes": (problem.shape,),
        "output_formats": ("ND",),
    }
    if options.device_layout:
        # The kernels take their weight, which is `b`, in NZ.
        b_in_nz = problem.nz_storages("b", as_dtype(dtypes[1]))[0]
        cells |= {
            "input_shapes": (problem.a_shape, b_in_nz.shape, *columns),
            "input_formats": ("ND", "FRACTAL_NZ", "ND", "ND"),
            "input_ori_shapes": plain_shapes,
            "input_ori_formats": ("ND",) * 4,
            "output_ori_shapes": (problem.shape,),
            "output_ori_formats": ("ND",),
        }
    return cells


def _random_problem(rng: random.Random, largest: Shape) -> MatmulProblem:
    """Pick the sizes and the transposes. A third of the products have batch axes."""
    m, k, n = (random_size(rng, size) for size in largest)
    transpose_a = rng.random() < 0.3
    transpose_b = rng.random() < 0.5
    a_batch: Shape = ()
    b_batch: Shape = ()
    if rng.random() < 1 / 3:
        size = rng.randint(2, 4)
        batches = [((size,), (size,)), ((size,), ()), ((1,), (size,)), ((2, 1), (1, size))]
        a_batch, b_batch = rng.choice(batches)
    return MatmulProblem(
        a_shape=a_batch + ((k, m) if transpose_a else (m, k)),
        b_shape=b_batch + ((n, k) if transpose_b else (k, n)),
        transpose_a=transpose_a,
        transpose_b=transpose_b,
    )


def _of_floats(rng: random.Random, problem: MatmulProblem, has_bias: bool, data: str) -> Cells:
    """Pick the types and the data of a row that the vendor's kernels take."""
    dtype = rng.choice(("float16", "bfloat16", "float32"))
    bias_dtype = rng.choice((dtype, "float32")) if dtype == "float16" else "float32"
    prefix = "adj" if problem.batch else "transpose"
    attributes = {f"{prefix}_x1": problem.transpose_a, f"{prefix}_x2": problem.transpose_b}
    if dtype == "float32" and rng.random() < 0.5:
        attributes["enable_hf32"] = True
    # The mean of `a` may be 100. With the rest as large, most float16 sums would overflow.
    small = random_rows.SMALL_INTEGERS if data == "integer" else Distribution("uniform", -1, 1)
    return {
        "op_name": "batch_mat_mul_v3" if problem.batch else "mat_mul_v3",
        "input_dtypes": (dtype, dtype, bias_dtype if has_bias else None, None),
        "output_dtypes": (dtype,),
        "attributes": attributes,
        **random_rows.distribution_cells([random_rows.float_distribution(rng, data), small, small]),
    }


def _of_integers(rng: random.Random, problem: MatmulProblem, has_bias: bool) -> Cells:
    """Pick the types and the data of an int8 row, which is of this project's own dialect."""
    scale_dtype: str | None
    if rng.random() < 1 / 3:
        scale_dtype, bias_dtype, result_dtype = None, "int32", "int32"
    else:
        scale_dtype, bias_dtype, result_dtype = cube_rows.random_scaling(rng)
    distributions = [
        random_rows.FULL_RANGE,
        random_rows.FULL_RANGE,
        cube_rows.integer_bias_distribution(bias_dtype),
        cube_rows.scale_distribution(problem.k),
    ]
    return {
        "op_name": "matmul",
        "input_dtypes": ("int8", "int8", bias_dtype if has_bias else None, scale_dtype),
        "output_dtypes": (result_dtype,),
        "attributes": {"transpose_a": problem.transpose_a, "transpose_b": problem.transpose_b},
        **random_rows.distribution_cells(distributions),
    }
