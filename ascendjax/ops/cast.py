"""The record of Cast."""

import functools
import random

import jax
import numpy as np

from ascendjax.ops import random_rows
from ascendjax.ops.calls import form_of, parse_call, run_in_buckets
from ascendjax.ops.random_rows import Distribution
from ascendjax.ops.record import Arguments, Cells, GeneratorOptions, Output, TableOperation
from ascendjax.vector.casting import Casting, CastStep, cast, plan_cast

# These reach past the limits of the 8-bit types, where saturation acts.
_WIDE = Distribution("uniform", -300, 300)
_WIDE_WITH_SPECIALS = Distribution("special", -300, 300)

_jitted_step = jax.jit(CastStep.__call__, static_argnums=0)


def _plan(arguments: Arguments) -> Casting:
    return plan_cast(
        arguments["x"],
        arguments["dtype"],
        arguments["round_mode"],
        arguments["saturate"],
        form_of(arguments),
    )


def _outputs(arguments: Arguments) -> list[Output]:
    call = _plan(arguments)
    (src,) = call.buffers
    shape = (*src.shape[:-1], call.lanes.result_size)
    return [Output(call.step.dtype, [shape])]


def _golden(arguments: Arguments) -> list[np.ndarray]:
    call = _plan(arguments)
    (src,) = call.buffers
    values = call.lanes.read("src", np.asarray(src))
    converted = run_in_buckets(functools.partial(_jitted_step, call.step), values.ravel())
    return [np.asarray(call.lanes.write(converted.reshape(values.shape)))]


def _generate(rng: random.Random, options: GeneratorOptions) -> Cells:
    source, targets, round_modes = rng.choice(options.soc.product.casts)
    target = rng.choice(targets)
    round_mode = rng.choice(round_modes)
    size, form = random_rows.random_elementwise_form(rng, (source, target))

    candidates = [random_rows.distribution_for(rng, options.data, source)]
    if "float" in source:
        candidates += [_WIDE, _WIDE_WITH_SPECIALS]
    distribution = rng.choice(candidates)
    if "float" in source and "int" in target and _may_cast_to_zeros(distribution):
        distribution = _WIDE
    return {
        "input_dtypes": (source,),
        "input_shapes": ((size,),),
        "output_dtypes": (target,),
        "attributes": {"dtype": target, "round_mode": round_mode, **form, "soc": options.soc.name},
        **random_rows.distribution_cells([distribution]),
    }


def _may_cast_to_zeros(distribution: Distribution) -> bool:
    """Return whether the values are so small or so negative that all may become the integer 0."""
    if not distribution.low or not distribution.high:
        return False
    return distribution.high < 1 or distribution.low + distribution.high < 0


CAST = TableOperation(
    name="cast",
    function=cast,
    tensors=("x",),
    parse=functools.partial(parse_call, _outputs),
    golden=_golden,
    generate=_generate,
    is_available_on=lambda product: product.casts,
)
