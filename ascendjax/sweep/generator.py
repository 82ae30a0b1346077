"""Seeded tables of legal cases, rich in tails and edges."""

import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.core.chips import Soc
from ascendjax.core.dtypes import as_dtype
from ascendjax.core.errors import AscendError, listed
from ascendjax.core.products import require_api
from ascendjax.layout.formats import DataFormat
from ascendjax.layout.stored import StoredTensor
from ascendjax.vector.predicate import CmpMode

COLUMNS = (
    "testcase_name",
    "op_name",
    "input_dtypes",
    "input_shapes",
    "input_formats",
    "attributes",
    "output_dtypes",
    "output_shapes",
    "output_formats",
    "input_data_ranges",
    "input_distributions",
)
DATA_MODES = ("L0", "L1", "L2", "integer")
_MOST_CHANNELS, _MOST_DEPTH, _MOST_SIDE = 48, 8, 24

Cells = dict[str, Any]


def generate_rows(
    count: int, seed: int, ops: Sequence[str], data: str, soc: Soc
) -> Iterator[Cells]:
    """Row i depends only on the seed and i, so a longer table extends a shorter one."""
    if data not in DATA_MODES:
        raise AscendError(f"--data {data!r} is unknown; use {listed(DATA_MODES, 'or')}.")
    for op in ops:
        if op not in _MAKERS:
            raise AscendError(f"--ops {op!r} is unknown; use {listed(_MAKERS, 'or')}.")
        require_api(op, soc.product, lambda product, op=op: getattr(product, op))  # type: ignore[misc]

    def row(index: int) -> Cells:
        op = ops[index % len(ops)]
        cells = {"op_name": op} | _MAKERS[op](random.Random(f"{seed}/{index}"), data, soc)
        return {"testcase_name": f"{op}_{index:05d}"} | cells

    return map(row, range(count))


def _edgy(rng: random.Random, most: int) -> int:
    """Any size up to `most`; half of the time 1, or next to a multiple of 16."""
    edges = [1, most, *(n + step for n in range(16, most + 1, 16) for step in (-1, 0, 1))]
    return min(rng.choice(edges), most) if rng.random() < 0.5 else rng.randint(1, most)


def _values(rng: random.Random, data: str) -> tuple[str, tuple[float, float]]:
    """The kit's mix of distributions for a sign-off level."""
    if data == "integer":
        return "integer", (-4, 4)
    mean, sigma = rng.randint(-100, 100), rng.randint(1, 25)
    kinds = [
        ("uniform", (-5, 5)),
        ("normal", (mean - 3 * sigma, mean + 3 * sigma)),
        ("uniform", (-0.001, 0.001)),
        ("outliers", (-5, 5)),
    ]
    return rng.choices(kinds, (5, 5, 0, 0) if data == "L0" else (3, 4, 1, 2))[0]


def _data_cells(*inputs: tuple[str, tuple[Any, Any]]) -> Cells:
    kinds, ranges = zip(*inputs, strict=True)
    return {"input_distributions": kinds, "input_data_ranges": ranges}


def _conv3d(rng: random.Random, data: str, soc: Soc) -> Cells:
    sizes, kernel, stride, dilation, pads = [], [], [], [], []
    for most in (_MOST_DEPTH, _MOST_SIDE, _MOST_SIDE):
        kernel.append(rng.choice((1, 2, 3, 3, 3)))
        stride.append(rng.choice((1, 1, 1, 2, 3)))
        dilation.append(rng.choice((1, 1, 1, 2)))
        span = (kernel[-1] - 1) * dilation[-1] + 1
        pads += [rng.randrange(span), rng.randrange(span)]
        sizes.append(max(_edgy(rng, most), span - pads[-1] - pads[-2]))
    ci, co = _edgy(rng, _MOST_CHANNELS), _edgy(rng, _MOST_CHANNELS)
    dtype, has_bias = rng.choice(soc.product.conv3d), rng.random() < 0.5
    problem = Conv3DProblem(
        (rng.choice((1, 1, 2)), ci, *sizes), (co, ci, *kernel), stride, pads, dilation, dtype
    )
    absent = (None,) * 3
    # Weights stay near 1: with the input's mean of up to 100 they would overflow most float16 sums.
    small = ("integer", (-4, 4)) if data == "integer" else ("uniform", (-1, 1))
    return {
        "op_name": "conv3dv2",
        "input_dtypes": (dtype, dtype, problem.bias_dtype.name if has_bias else None, *absent),
        "input_shapes": (
            problem.input_shape,
            problem.weight_shape,
            (co,) if has_bias else None,
            *absent,
        ),
        "input_formats": ("NCDHW", "NCDHW", "ND" if has_bias else None, *absent),
        "attributes": {
            "strides": [1, 1, *stride],
            "pads": pads,
            "dilations": [1, 1, *dilation],
            "groups": 1,
            "data_format": "NCDHW",
        },
        "output_dtypes": (dtype,),
        "output_shapes": (problem.output_shape,),
        "output_formats": ("NCDHW",),
    } | _data_cells(_values(rng, data), small, small)


def _trans_data(rng: random.Random, data: str, soc: Soc) -> Cells:
    shape = tuple(_edgy(rng, most) for most in (18, 34, 3, 5, 8))
    formats = ["NCDHW", rng.choice(("NDC1HWC0", "FRACTAL_Z_3D"))]
    rng.shuffle(formats)
    dtype = rng.choice(soc.product.trans_data)
    src, dst = (
        StoredTensor(DataFormat[name], (), shape, as_dtype(dtype), pads_hw=True) for name in formats
    )
    return {
        "input_dtypes": (dtype,),
        "input_shapes": (src.shape,),
        "output_shapes": (dst.shape,),
        "attributes": {
            "src_format": formats[0],
            "dst_format": formats[1],
            "shape": shape,
            "soc": soc.name,
        },
    } | _data_cells(_values(rng, data) if "float" in dtype else ("uniform", (None, None)))


def _compare(rng: random.Random, data: str, soc: Soc) -> Cells:
    mode = rng.choice(list(CmpMode)).name
    dtype = rng.choice(soc.product.compare + soc.product.compare_eq_only * (mode == "EQ"))
    lanes, repeats = 256 // as_dtype(dtype).itemsize, _edgy(rng, 33)
    form: Cells = {"count": lanes * repeats}
    if rng.random() < 0.5:
        words = [rng.getrandbits(64) or 1, rng.getrandbits(64) if lanes > 64 else 0]
        strides = [1, *rng.choices((0, 1, 1, 2), k=2), 8, *rng.choices((0, 4, 8, 8, 16), k=2)]
        mask = rng.choice([words, _edgy(rng, lanes)])
        form = {"mask": mask, "repeat_time": repeats, "repeat_params": strides}
    # Ties, NaN and infinities are where a comparison goes wrong, and wide ranges never give them.
    values = (
        rng.choice([("special", (-2, 2)), _values(rng, data)])
        if "float" in dtype
        else ("uniform", (0, 3))
    )
    return {
        "input_dtypes": (dtype, dtype),
        "input_shapes": ((2 * lanes * repeats,),) * 2,
        "output_shapes": ((lanes * repeats // 8,),),
        "attributes": {"mode": mode, **form, "soc": soc.name},
    } | _data_cells(values, values)


def _pack(rng: random.Random, data: str, soc: Soc) -> Cells:
    dtype, part = rng.choice(soc.product.pack), rng.choice(("LOWEST", "HIGHEST"))
    lanes = 256 // as_dtype(dtype).itemsize
    is_pair = lanes == 32 and part == "LOWEST" and rng.random() < 0.5
    return {
        "input_dtypes": (dtype,),
        "input_shapes": ((_edgy(rng, 40), 2 * lanes if is_pair else lanes),),
        "attributes": {"part": part, "soc": soc.name},
    }


_MAKERS: dict[str, Callable[[random.Random, str, Soc], Cells]] = {
    "conv3d": _conv3d,
    "trans_data": _trans_data,
    "compare": _compare,
    "pack": _pack,
}
