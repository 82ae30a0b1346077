"""Cast."""

import functools
import random

import jax
import numpy as np

from ascendjax.core.chips import Soc
from ascendjax.sweep.ops.calls import call_parser, form_of, in_buckets
from ascendjax.sweep.ops.random_rows import data_cells, data_for, elementwise_form
from ascendjax.sweep.ops.record import Arguments, Cells, Output, TableOperation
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


def _generate(rng: random.Random, data: str, soc: Soc) -> Cells:
    source, targets, modes = rng.choice(soc.product.casts)
    target, mode = rng.choice(targets), rng.choice(modes)
    size, form = elementwise_form(rng, (source, target))
    # Past the limits of the 8-bit types, where saturation acts.
    hard = [("uniform", (-300, 300)), ("special", (-300, 300))] if "float" in source else []
    return {
        "input_dtypes": (source,),
        "input_shapes": ((size,),),
        "output_dtypes": (target,),
        "attributes": {"dtype": target, "round_mode": mode, **form, "soc": soc.name},
        **data_cells(rng.choice([data_for(rng, data, source), *hard])),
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
