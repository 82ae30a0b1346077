"""Compares. In a row, the scalar is the attribute `scalar`."""

import functools
import random

from ascendjax.ops import bitmasks
from ascendjax.ops.calls import call_parser, form_of
from ascendjax.ops.random_rows import data_cells
from ascendjax.ops.record import Arguments, Cells, TableOperation, Wishes
from ascendjax.vector.comparison import Comparison, compares, plan_compares
from ascendjax.vector.predicate import CmpMode


def _plan(arguments: Arguments) -> Comparison:
    src, scalar = arguments["src"], arguments["scalar"]
    return plan_compares(src, scalar, arguments["mode"], form_of(arguments))


def _generate(rng: random.Random, wishes: Wishes) -> Cells:
    mode, product = rng.choice(list(CmpMode)).name, wishes.soc.product
    eq_only = [name for name in product.compares_eq_only if mode == "EQ" and name != "float64"]
    dtype = rng.choice([*product.compares, *eq_only])
    lanes, form = bitmasks.comparison_form(rng, dtype, sources=1)
    values = bitmasks.comparison_data(rng, wishes.data, dtype, mode)
    # In the middle of the range, so that both results are common.
    low, high = values[1]
    scalar = round(((low or 0) + (high or 0)) / 2)
    return {
        "input_dtypes": (dtype,),
        "input_shapes": ((2 * lanes,),),
        "output_dtypes": ("uint8",),
        "output_shapes": ((lanes // 8,),),
        "attributes": {"scalar": scalar, "mode": mode, **form, "soc": wishes.soc.name},
        **data_cells(values),
    }


COMPARES = TableOperation(
    name="compares",
    function=compares,
    tensors=("src", "scalar"),
    diagnose=functools.partial(bitmasks.diagnose_bitmask, _plan),
    parse=call_parser(lambda arguments: bitmasks.bitmask_output(_plan(arguments))),
    golden=lambda arguments: bitmasks.bitmask_golden(_plan(arguments)),
    generate=_generate,
    is_on=lambda product: product.compares,
)
