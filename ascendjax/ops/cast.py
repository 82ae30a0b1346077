"""Cast."""

import functools
import random

import jax
import numpy as np

from ascendjax.ops.calls import call_parser, form_of, in_buckets
from ascendjax.ops.random_rows import data_cells, data_for, elementwise_form
from ascendjax.ops.record import Arguments, Cells, Output, TableOperation, Wishes
from ascendjax.vector.casting import Casting, CastStep, cast, plan_cast

_convert = jax.jit(CastStep.__call__, static_argnums=0)


def _plan(arguments: Arguments) -> Casting:
    x, dtype, mode, saturate = (arguments[k] for k in ("x", "dtype", "round_mode", "saturate"))
    return plan_cast(x, dtype, mode, saturate, form_of(arguments))


def _outputs(arguments: Arguments) -> list[Output]:
    step, lanes, (src,) = _plan(arguments)
    return [Output(step.dtype, [(*src.shape[:-1], lanes.written)])]


def _golden(arguments: Arguments) -> list[np.ndarray]:
    step, lanes, (src,) = _plan(arguments)
    values = lanes.read("src", np.asarray(src))
    converted = in_buckets(functools.partial(_convert, step), values.ravel())
    return [np.asarray(lanes.write(converted.reshape(values.shape)))]


def _generate(rng: random.Random, wishes: Wishes) -> Cells:
    source, targets, modes = rng.choice(wishes.soc.product.casts)
    target, mode = rng.choice(targets), rng.choice(modes)
    size, form = elementwise_form(rng, (source, target))
    # Past the limits of the 8-bit types, where saturation acts.
    hard = [("uniform", (-300, 300)), ("special", (-300, 300))] if "float" in source else []
    values = rng.choice([data_for(rng, wishes.data, source), *hard])
    low, high = values[1]
    if hard and "int" in target and low and high and (high < 1 or low + high < 0):
        values = hard[0]  # or every result might be 0
    return {
        "input_dtypes": (source,),
        "input_shapes": ((size,),),
        "output_dtypes": (target,),
        "attributes": {"dtype": target, "round_mode": mode, **form, "soc": wishes.soc.name},
        **data_cells(values),
    }


CAST = TableOperation(
    name="cast",
    function=cast,
    tensors=("x",),
    parse=call_parser(_outputs),
    golden=_golden,
    generate=_generate,
    is_on=lambda product: product.casts,
)
