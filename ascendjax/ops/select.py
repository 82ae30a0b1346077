"""The record of Select. In a row, a scalar source is the attribute `src1`."""

import functools
import random

import numpy as np

from ascendjax.ops import random_rows
from ascendjax.ops.calls import form_of, parse_call
from ascendjax.ops.record import Arguments, Cells, GeneratorOptions, Output, TableOperation
from ascendjax.vector.selection import Selection, plan_select, select, select_lanes

_MODE_COUNT = 3
_MODE_WITH_SCALAR = 1


def _plan(arguments: Arguments) -> Selection:
    return plan_select(
        arguments["sel_mask"],
        arguments["src0"],
        arguments["src1"],
        arguments["sel_mode"],
        form_of(arguments),
    )


def _outputs(arguments: Arguments) -> list[Output]:
    call = _plan(arguments)
    _, *sources = call.buffers
    batch = np.broadcast_shapes(*(buffer.shape[:-1] for buffer in call.buffers))
    return [Output(sources[0].dtype, [(*batch, call.lanes.result_size)])]


def _golden(arguments: Arguments) -> list[np.ndarray]:
    call = _plan(arguments)
    sel_mask, *sources = map(np.asarray, call.buffers)
    choices = call.stream.lane_by_lane(sel_mask, call.lanes.count)
    return [np.asarray(select_lanes(call.lanes, choices, *sources))]


def _generate(rng: random.Random, options: GeneratorOptions) -> Cells:
    product = options.soc.product
    dtype = rng.choice(product.select)
    mode = rng.randrange(_MODE_COUNT) if product.select_has_every_mode else 0
    size, form = random_rows.random_elementwise_form(rng, (dtype,))

    attributes: Cells = {}
    sources = 2
    if mode == _MODE_WITH_SCALAR:
        attributes["src1"] = rng.randint(1, 100)
        sources = 1
    attributes |= {"sel_mode": mode, **form, "soc": options.soc.name}
    distributions = [random_rows.distribution_for(rng, options.data, dtype) for _ in range(sources)]
    return {
        "input_dtypes": ("uint8",) + (dtype,) * sources,
        "input_shapes": ((size // 8,),) + ((size,),) * sources,
        "output_dtypes": (dtype,),
        "attributes": attributes,
        **random_rows.distribution_cells([random_rows.FULL_RANGE, *distributions]),
    }


SELECT = TableOperation(
    name="select",
    function=select,
    tensors=("sel_mask", "src0", "src1"),
    parse=functools.partial(parse_call, _outputs),
    golden=_golden,
    generate=_generate,
    is_available_on=lambda product: product.select,
)
