"""Compare."""

import functools
import random

from ascendjax.ops import bitmasks
from ascendjax.ops.calls import call_parser, form_of
from ascendjax.ops.random_rows import data_cells
from ascendjax.ops.record import Arguments, Cells, TableOperation, Wishes
from ascendjax.vector.comparison import Comparison, compare, plan_compare
from ascendjax.vector.predicate import CmpMode


def _plan(arguments: Arguments) -> Comparison:
    return plan_compare(arguments["src0"], arguments["src1"], arguments["mode"], form_of(arguments))


def _generate(rng: random.Random, wishes: Wishes) -> Cells:
    mode, product = rng.choice(list(CmpMode)).name, wishes.soc.product
    dtype = rng.choice(product.compare + (product.compare_eq_only if mode == "EQ" else ()))
    lanes, form = bitmasks.comparison_form(rng, dtype, sources=2)
    values = bitmasks.comparison_data(rng, wishes.data, dtype, mode)
    return {
        "input_dtypes": (dtype, dtype),
        "input_shapes": ((2 * lanes,), (2 * lanes,)),
        "output_dtypes": ("uint8",),
        "output_shapes": ((lanes // 8,),),
        "attributes": {"mode": mode, **form, "soc": wishes.soc.name},
        **data_cells(values, values),
    }


COMPARE = TableOperation(
    name="compare",
    function=compare,
    tensors=("src0", "src1"),
    diagnose=functools.partial(bitmasks.diagnose_bitmask, _plan),
    parse=call_parser(lambda arguments: bitmasks.bitmask_output(_plan(arguments), ("int8",))),
    golden=lambda arguments: bitmasks.bitmask_golden(_plan(arguments)),
    generate=_generate,
    is_on=lambda product: product.compare,
)
