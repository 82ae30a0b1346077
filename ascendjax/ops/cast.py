"""The record of Cast."""

import dataclasses
import functools
import random

import jax
import numpy as np

from ascendjax.core.arith import round_up
from ascendjax.core.dtypes import as_dtype, bit_width, is_coded, type_name
from ascendjax.core.errors import AscendError
from ascendjax.io.tables.description import CaseDescription
from ascendjax.ops import random_rows
from ascendjax.ops.calls import form_of, parse_call, run_in_buckets
from ascendjax.ops.random_rows import Distribution
from ascendjax.ops.record import Arguments, Case, Cells, GeneratorOptions, Output, TableOperation
from ascendjax.vector.casting import Casting, CastStep, cast, plan_cast

# These reach past the limits of the 8-bit types, where saturation acts.
_WIDE = Distribution("uniform", -300, 300)
_WIDE_WITH_SPECIALS = Distribution("special", -300, 300)

_EVEN_BITS = 0x5555_5555_5555_5555

_jitted_step = jax.jit(CastStep.__call__, static_argnums=0)


def _plan(arguments: Arguments) -> Casting:
    return plan_cast(
        arguments["x"],
        arguments["dtype"],
        arguments["round_mode"],
        arguments["saturate"],
        form_of(arguments),
        arguments["src_dtype"],
        arguments["scale"],
    )


def _parse(operation: TableOperation, description: CaseDescription) -> Case:
    """Make a case of a row. Its types may be coded ones, which the function takes as uint8."""
    source = description.inputs[0] if description.inputs else None
    named = description.attributes.get("src_dtype")
    if source is not None and is_coded(source.dtype) and named is None:
        attributes = {**description.attributes, "src_dtype": type_name(source.dtype)}
        description = dataclasses.replace(description, attributes=attributes)
    return parse_call(_outputs, operation, description)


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
    product = options.soc.product
    rules = product.narrow_casts if options.narrow else product.casts
    if not rules:
        raise AscendError(f"--narrow: the narrow casts of {product.name} are not modelled.")
    source, targets, round_modes = rng.choice(rules)
    target = rng.choice(targets)
    round_mode = rng.choice(round_modes)
    size, form = random_rows.random_elementwise_form(rng, (source, target))

    candidates = [random_rows.distribution_for(rng, options.data, source)]
    if "float" in source:
        candidates += [_WIDE, _WIDE_WITH_SPECIALS]
    distribution = rng.choice(candidates)
    if "float" in source and "int" in target and _may_cast_to_zeros(distribution):
        distribution = _WIDE
    if options.narrow:
        form = _for_narrow_types(rng, form, source, target)
    return {
        "input_dtypes": (source,),
        "input_shapes": ((size,),),
        "output_dtypes": (target,),
        "attributes": {"dtype": target, "round_mode": round_mode, **form, "soc": options.soc.name},
        **random_rows.distribution_cells([distribution]),
    }


def _for_narrow_types(rng: random.Random, form: Cells, source: str, target: str) -> Cells:
    """Add the scale that int32 needs, or make a form take both 4-bit values of each byte."""
    if source == "int32":
        # Whole numbers of 31 bits stay finite in float16 with these.
        return form | {"scale": rng.randint(1, 400) * 2.0**-24}
    if min(bit_width(as_dtype(name)) for name in (source, target)) > 4:
        return form
    name = "count" if "count" in form else "mask"
    given = form[name]
    if isinstance(given, int):
        return form | {name: round_up(given, 2)}
    assert isinstance(given, list)
    # Each even lane's bit is copied to its neighbour.
    words = [(word | word >> 1) & _EVEN_BITS for word in given]
    return form | {name: [word | word << 1 for word in words]}


def _may_cast_to_zeros(distribution: Distribution) -> bool:
    """Return whether the values are so small or so negative that all may become the integer 0."""
    if not distribution.low or not distribution.high:
        return False
    return distribution.high < 1 or distribution.low + distribution.high < 0


CAST = TableOperation(
    name="cast",
    function=cast,
    tensors=("x",),
    parse=_parse,
    takes_narrow_types=True,
    golden=_golden,
    generate=_generate,
    is_available_on=lambda product: product.casts,
)
