"""The record of GatherMask, whose outputs are the values and their count.

In a row, a built-in pattern is the attribute `pattern`, and a user's is a second input.
"""

import functools
import random

import numpy as np

from ascendjax.core.dtypes import BLOCK_BYTES, as_dtype
from ascendjax.ops import random_rows
from ascendjax.ops.calls import parse_call
from ascendjax.ops.record import Arguments, Cells, GeneratorOptions, Output, TableOperation
from ascendjax.vector.addressing import lanes_per_repeat
from ascendjax.vector.gathering import gather_mask, plan_gather_mask


def _outputs(arguments: Arguments) -> list[Output]:
    call = plan_gather_mask(**arguments)
    (src,) = call.buffers
    batch = np.broadcast_shapes(call.keep.shape[:-1], src.shape[:-1])
    values = Output(src.dtype, [(*batch, call.lanes.count)])
    count = Output(np.dtype("int32"), [batch] if batch else [(1,), ()])
    return [values, count]


def _golden(arguments: Arguments) -> list[np.ndarray]:
    call = plan_gather_mask(**arguments)
    (src,) = call.buffers
    keep, values = np.broadcast_arrays(call.keep, call.lanes.read("src", np.asarray(src)))
    count = keep.sum(axis=-1, dtype=np.int32, keepdims=True)
    # The kept values move to the front, and zeros follow.
    is_filled = np.arange(call.lanes.count) < count
    gathered = np.zeros(values.shape, values.dtype)
    gathered[is_filled] = values[keep]
    return [gathered, count]


def _generate(rng: random.Random, options: GeneratorOptions) -> Cells:
    product = options.soc.product
    dtype = rng.choice(product.gather_mask)
    repeats = random_rows.random_size(rng, random_rows.MAX_REPEATS)
    size = lanes_per_repeat(as_dtype(dtype)) * repeats

    dtypes = [dtype]
    shapes = [(size,)]
    distributions = [random_rows.distribution_for(rng, options.data, dtype)]
    attributes: Cells = {}
    if rng.random() < 0.5:
        attributes["pattern"] = rng.randint(1, product.gather_patterns)
    else:
        item_bytes = as_dtype(dtype).itemsize
        dtypes.append(f"uint{8 * item_bytes}")
        shapes.append((BLOCK_BYTES // item_bytes,))
        distributions.append(random_rows.FULL_RANGE)
    # The last stride is the pattern's. As it is 0, every repeat reads the same one block.
    attributes |= {"params": [1, repeats, 8, 0], "soc": options.soc.name}
    return {
        "input_dtypes": tuple(dtypes),
        "input_shapes": tuple(shapes),
        "output_dtypes": (dtype, "int32"),
        "output_shapes": ((size,), (1,)),
        "attributes": attributes,
        **random_rows.distribution_cells(distributions),
    }


GATHER_MASK = TableOperation(
    name="gather_mask",
    function=gather_mask,
    tensors=("src", "pattern"),
    outputs=("values", "count"),
    parse=functools.partial(parse_call, _outputs),
    golden=_golden,
    generate=_generate,
    is_available_on=lambda product: product.gather_mask,
)
