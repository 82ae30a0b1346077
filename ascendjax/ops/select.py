"""Select. In a row, a scalar source is the attribute `src1`."""

import random

import numpy as np

from ascendjax.ops.calls import call_parser, form_of
from ascendjax.ops.random_rows import ANY_BITS, data_cells, data_for, elementwise_form
from ascendjax.ops.record import Arguments, Cells, Output, TableOperation, Wishes
from ascendjax.vector.selection import Selection, plan_select, select, selected


def _plan(arguments: Arguments) -> Selection:
    bits, src0, src1, mode = (arguments[k] for k in ("sel_mask", "src0", "src1", "sel_mode"))
    return plan_select(bits, src0, src1, mode, form_of(arguments))


def _outputs(arguments: Arguments) -> list[Output]:
    _, lanes, buffers = _plan(arguments)
    batch = np.broadcast_shapes(*(buffer.shape[:-1] for buffer in buffers))
    return [Output(buffers[1].dtype, [(*batch, lanes.written)])]


def _golden(arguments: Arguments) -> list[np.ndarray]:
    stream, lanes, buffers = _plan(arguments)
    bits, *sources = map(np.asarray, buffers)
    return [np.asarray(selected(lanes, stream.lane_by_lane(bits, lanes.count), *sources))]


def _generate(rng: random.Random, wishes: Wishes) -> Cells:
    dtype = rng.choice(wishes.soc.product.select)
    mode = rng.randrange(3) if wishes.soc.product.select_has_every_mode else 0
    size, form = elementwise_form(rng, (dtype,))
    scalar, sources = ({"src1": rng.randint(1, 100)}, 1) if mode == 1 else ({}, 2)
    return {
        "input_dtypes": ("uint8", *[dtype] * sources),
        "input_shapes": ((size // 8,), *[(size,)] * sources),
        "output_dtypes": (dtype,),
        "attributes": {**scalar, "sel_mode": mode, **form, "soc": wishes.soc.name},
        **data_cells(ANY_BITS, *(data_for(rng, wishes.data, dtype) for _ in range(sources))),
    }


SELECT = TableOperation(
    name="select",
    function=select,
    tensors=("sel_mask", "src0", "src1"),
    parse=call_parser(_outputs),
    golden=_golden,
    generate=_generate,
    is_on=lambda product: product.select,
)
