"""The record of TransData."""

import functools
import math
import random
from collections.abc import Sequence

import numpy as np

from ascendjax.core.args import as_enum
from ascendjax.core.dtypes import as_dtype
from ascendjax.core.words import Tensor
from ascendjax.layout.formats import DataFormat
from ascendjax.layout.stored import StoredTensor
from ascendjax.layout.transdata import plan_trans_data, trans_data
from ascendjax.ops import random_rows
from ascendjax.ops.calls import parse_call
from ascendjax.ops.record import (
    Arguments,
    Cells,
    GeneratorOptions,
    Operation,
    Output,
    Rule,
    TableOperation,
    judge_by_function,
)
from ascendjax.verification.result import Verification

_LARGEST_SHAPE = (18, 34, 3, 5, 8)


def _storage(arguments: Arguments, format_keyword: str) -> StoredTensor:
    """Check the call, and describe its tensor in the format of "src_format" or "dst_format"."""
    plan = plan_trans_data(**arguments)
    data_format = as_enum(DataFormat, arguments[format_keyword], format_keyword)
    return StoredTensor(data_format, plan.batch, plan.shape, arguments["src"].dtype, pads_hw=True)


def _outputs(arguments: Arguments) -> list[Output]:
    dst = _storage(arguments, "dst_format")
    # The device writes the padding of H*W too, so a shape that lacks it will not do.
    shapes = [shape for shape in dst.shapes if math.prod(shape) == math.prod(dst.shape)]
    return [Output(dst.dtype, shapes, storage=dst)]


def _golden(arguments: Arguments) -> list[np.ndarray]:
    """Return the source in logical order, which the output's `storage` then lays out."""
    return [_storage(arguments, "src_format").load(arguments["src"])]


def _judge(
    operation: Operation, actuals: Sequence[Tensor], arguments: Arguments, rule: Rule
) -> list[Verification]:
    """Judge with the format known, which sets pad lanes and the H*W tail apart from the data."""
    storage = {"data_format": arguments["dst_format"], "shape": arguments["shape"]}
    rule = Rule(rule.standard, storage | rule.options)
    return judge_by_function(operation, actuals, arguments, rule)


def _generate(rng: random.Random, options: GeneratorOptions) -> Cells:
    shape = tuple(random_rows.random_size(rng, largest) for largest in _LARGEST_SHAPE)
    formats = ["NCDHW", rng.choice(("NDC1HWC0", "FRACTAL_Z_3D"))]
    rng.shuffle(formats)
    src_format, dst_format = formats
    dtype = rng.choice(options.soc.product.trans_data)
    distribution = random_rows.distribution_for(rng, options.data, dtype)
    src = StoredTensor(DataFormat[src_format], (), shape, as_dtype(dtype), pads_hw=True)
    dst = StoredTensor(DataFormat[dst_format], (), shape, as_dtype(dtype), pads_hw=True)
    return {
        "input_dtypes": (dtype,),
        "input_shapes": (src.shape,),
        "output_dtypes": (dtype,),
        "output_shapes": (dst.shape,),
        "attributes": {
            "src_format": src_format,
            "dst_format": dst_format,
            "shape": shape,
            "soc": options.soc.name,
        },
        **random_rows.distribution_cells([distribution]),
    }


TRANS_DATA = TableOperation(
    name="trans_data",
    function=trans_data,
    tensors=("src",),
    judge=_judge,
    parse=functools.partial(parse_call, _outputs),
    golden=_golden,
    generate=_generate,
    is_available_on=lambda product: product.trans_data,
)
