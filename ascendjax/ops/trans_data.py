"""TransData."""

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
from ascendjax.ops import record
from ascendjax.ops.calls import call_parser
from ascendjax.ops.random_rows import data_cells, data_for, edgy_size
from ascendjax.ops.record import (
    Arguments,
    Cells,
    Operation,
    Output,
    Rule,
    TableOperation,
    Wishes,
)
from ascendjax.verification.result import Verification


def _stored(arguments: Arguments, side: str) -> StoredTensor:
    move = plan_trans_data(**arguments)
    data_format = as_enum(DataFormat, arguments[f"{side}_format"], f"{side}_format")
    return StoredTensor(data_format, move.batch, move.shape, arguments["src"].dtype, pads_hw=True)


def _outputs(arguments: Arguments) -> list[Output]:
    dst = _stored(arguments, "dst")
    shapes = [shape for shape in dst.shapes if math.prod(shape) == math.prod(dst.shape)]
    return [Output(dst.dtype, shapes, dst)]


def _golden(arguments: Arguments) -> list[np.ndarray]:
    return [_stored(arguments, "src").load(arguments["src"])]


def _judge(
    operation: Operation, actuals: Sequence[Tensor], arguments: Arguments, rule: Rule
) -> list[Verification]:
    """Knowing the format sets pad lanes and the H*W tail apart from the data."""
    storage = {"data_format": arguments["dst_format"], "shape": arguments["shape"]}
    rule = Rule(rule.standard, storage | rule.options)
    return record.judge_by_function(operation, actuals, arguments, rule)


def _generate(rng: random.Random, wishes: Wishes) -> Cells:
    shape = tuple(edgy_size(rng, most) for most in (18, 34, 3, 5, 8))
    formats = ["NCDHW", rng.choice(("NDC1HWC0", "FRACTAL_Z_3D"))]
    rng.shuffle(formats)
    dtype = rng.choice(wishes.soc.product.trans_data)
    src, dst = (
        StoredTensor(DataFormat[name], (), shape, as_dtype(dtype), pads_hw=True) for name in formats
    )
    attributes = {"src_format": formats[0], "dst_format": formats[1], "shape": shape}
    return {
        "input_dtypes": (dtype,),
        "input_shapes": (src.shape,),
        "output_dtypes": (dtype,),
        "output_shapes": (dst.shape,),
        "attributes": attributes | {"soc": wishes.soc.name},
        **data_cells(data_for(rng, wishes.data, dtype)),
    }


TRANS_DATA = TableOperation(
    name="trans_data",
    function=trans_data,
    tensors=("src",),
    judge=_judge,
    parse=call_parser(_outputs),
    golden=_golden,
    generate=_generate,
    is_on=lambda product: product.trans_data,
)
