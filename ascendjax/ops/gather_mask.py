"""GatherMask, whose outputs are the values and their count.

In a row, a built-in pattern is the attribute `pattern`, and a user's is a second input.
"""

import random

import numpy as np

from ascendjax.core.dtypes import as_dtype
from ascendjax.ops.calls import call_parser
from ascendjax.ops.random_rows import ANY_BITS, data_cells, data_for, edgy_size
from ascendjax.ops.record import Arguments, Cells, Output, TableOperation, Wishes
from ascendjax.vector.addressing import lanes_per_repeat
from ascendjax.vector.gathering import gather_mask, plan_gather_mask


def _outputs(arguments: Arguments) -> list[Output]:
    _, lanes, keep, (src,) = plan_gather_mask(**arguments)
    batch = np.broadcast_shapes(keep.shape[:-1], src.shape[:-1])
    count_shapes = [batch] if batch else [(1,), ()]
    return [Output(src.dtype, [(*batch, lanes.count)]), Output(np.dtype("int32"), count_shapes)]


def _golden(arguments: Arguments) -> list[np.ndarray]:
    _, lanes, keep, (src,) = plan_gather_mask(**arguments)
    keep, values = np.broadcast_arrays(keep, lanes.read("src", np.asarray(src)))
    count = keep.sum(axis=-1, dtype=np.int32, keepdims=True)
    gathered = np.zeros(values.shape, values.dtype)
    gathered[np.arange(lanes.count) < count] = values[keep]
    return [gathered, count]


def _generate(rng: random.Random, wishes: Wishes) -> Cells:
    dtype, repeats = rng.choice(wishes.soc.product.gather_mask), edgy_size(rng, 33)
    size, width = lanes_per_repeat(as_dtype(dtype)) * repeats, 8 * as_dtype(dtype).itemsize
    inputs = [(dtype, (size,), data_for(rng, wishes.data, dtype))]
    attributes: Cells = {"params": [1, repeats, 8, 0], "soc": wishes.soc.name}
    if rng.random() < 0.5:
        attributes = {"pattern": rng.randint(1, wishes.soc.product.gather_patterns)} | attributes
    else:
        # With a stride of 0, every repeat reads the same 32 bytes of the pattern.
        inputs.append((f"uint{width}", (256 // width,), ANY_BITS))
    dtypes, shapes, values = zip(*inputs, strict=True)
    return {
        "input_dtypes": dtypes,
        "input_shapes": shapes,
        "output_dtypes": (dtype, "int32"),
        "output_shapes": ((size,), (1,)),
        "attributes": attributes,
        **data_cells(*values),
    }


GATHER_MASK = TableOperation(
    name="gather_mask",
    function=gather_mask,
    tensors=("src", "pattern"),
    outputs=("values", "count"),
    parse=call_parser(_outputs),
    golden=_golden,
    generate=_generate,
    is_on=lambda product: product.gather_mask,
)
