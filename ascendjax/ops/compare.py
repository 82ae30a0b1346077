"""The records of Compare and Compares. In a row of Compares, `scalar` is an attribute."""

import dataclasses
import functools
import random
from collections.abc import Callable
from typing import TypeAlias

import jax
import numpy as np

from ascendjax.core.dtypes import as_dtype
from ascendjax.ops import random_rows
from ascendjax.ops.calls import form_of, parse_call, run_in_buckets
from ascendjax.ops.random_rows import Distribution
from ascendjax.ops.record import Arguments, Cells, GeneratorOptions, Output, TableOperation
from ascendjax.vector.addressing import lanes_per_repeat
from ascendjax.vector.comparison import (
    Comparison,
    compare,
    compared_lanes,
    compares,
    plan_compare,
    plan_compares,
)
from ascendjax.vector.predicate import CmpMode, compare_lanes
from ascendjax.verification.diagnosis import Diagnosis

_Planner: TypeAlias = Callable[[Arguments], Comparison]

_jitted_predicate = jax.jit(compare_lanes, static_argnames=("mode", "nan_is_unequal"))


def _plan_compare(arguments: Arguments) -> Comparison:
    form = form_of(arguments)
    return plan_compare(arguments["src0"], arguments["src1"], arguments["mode"], form)


def _plan_compares(arguments: Arguments) -> Comparison:
    form = form_of(arguments)
    return plan_compares(arguments["src"], arguments["scalar"], arguments["mode"], form)


def _outputs(plan: _Planner, other_dtypes: tuple[str, ...], arguments: Arguments) -> list[Output]:
    """Describe the one output, which has a bit for each lane."""
    call = plan(arguments)
    shape = (*call.plan.batch, call.lanes.count // 8)
    return [Output(np.dtype("uint8"), [shape], other_dtypes=other_dtypes)]


def _golden(plan: _Planner, arguments: Arguments) -> list[np.ndarray]:
    call = plan(arguments)
    buffers = [np.asarray(buffer) for buffer in call.buffers]
    left, right = map(np.asarray, compared_lanes(call.plan, call.lanes, *buffers))
    predicate = functools.partial(
        _jitted_predicate, mode=call.plan.mode, nan_is_unequal=call.plan.nan_is_unequal
    )
    results = run_in_buckets(predicate, left.ravel(), right.ravel()).reshape(left.shape)
    if call.lanes.enabled is not None:
        results &= call.lanes.enabled
    return [np.packbits(results, axis=-1, bitorder="little")]


def _diagnose(
    plan: _Planner, diagnosis: Diagnosis, read_arguments: Callable[[], Arguments]
) -> Diagnosis:
    """Give a failure the result of EQ, which A2 and A3 silently compute for any mode on int32."""
    if diagnosis.passed:
        return diagnosis
    arguments = read_arguments()
    if arguments["dst"] is not None:
        return diagnosis
    (equal_bits,) = _golden(plan, arguments | {"mode": "EQ"})
    return dataclasses.replace(diagnosis, equal_bits=equal_bits)


def _generate_compare(rng: random.Random, options: GeneratorOptions) -> Cells:
    product = options.soc.product
    mode = rng.choice(list(CmpMode)).name
    dtypes = list(product.compare)
    if mode == "EQ":
        dtypes += product.compare_eq_only
    dtype = rng.choice(dtypes)
    lanes, form = _random_form(rng, dtype, sources=2)
    distribution = _random_distribution(rng, options.data, dtype, mode)
    attributes = {"mode": mode, **form, "soc": options.soc.name}
    return _cells(dtype, lanes, [distribution, distribution], attributes)


def _generate_compares(rng: random.Random, options: GeneratorOptions) -> Cells:
    product = options.soc.product
    mode = rng.choice(list(CmpMode)).name
    dtypes = list(product.compares)
    if mode == "EQ":
        dtypes += [name for name in product.compares_eq_only if name != "float64"]
    dtype = rng.choice(dtypes)
    lanes, form = _random_form(rng, dtype, sources=1)
    distribution = _random_distribution(rng, options.data, dtype, mode)
    # The scalar lies in the middle of the range, so that both results are common.
    scalar = round(((distribution.low or 0) + (distribution.high or 0)) / 2)
    attributes = {"scalar": scalar, "mode": mode, **form, "soc": options.soc.name}
    return _cells(dtype, lanes, [distribution], attributes)


def _cells(dtype: str, lanes: int, distributions: list[Distribution], attributes: Cells) -> Cells:
    """Return a row that compares so many lanes, with one source for each distribution."""
    sources = len(distributions)
    # A stride may be twice the dense one, so a source holds twice as many values as are read.
    source_shape = (2 * lanes,)
    return {
        "input_dtypes": (dtype,) * sources,
        "input_shapes": (source_shape,) * sources,
        "output_dtypes": ("uint8",),
        "output_shapes": ((lanes // 8,),),
        "attributes": attributes,
        **random_rows.distribution_cells(distributions),
    }


def _random_form(rng: random.Random, dtype: str, sources: int) -> tuple[int, Cells]:
    """Pick the number of lanes to compare, and attributes for a `count` or strided repeats."""
    per_repeat = lanes_per_repeat(as_dtype(dtype))
    repeats = random_rows.random_size(rng, random_rows.MAX_REPEATS)
    lanes = per_repeat * repeats
    if rng.random() >= 0.5:
        return lanes, {"count": lanes}
    bitwise_mask = random_rows.random_bitwise_mask(rng, per_repeat)
    block_strides = rng.choices((0, 1, 1, 2), k=sources)
    repeat_strides = rng.choices((0, 4, 8, 8, 16), k=sources)
    counted_mask = random_rows.random_size(rng, per_repeat)
    return lanes, {
        "mask": rng.choice([bitwise_mask, counted_mask]),
        "repeat_time": repeats,
        # The strides of dst come first in each half, and are the dense ones.
        "repeat_params": [1, *block_strides, 8, *repeat_strides],
    }


def _random_distribution(rng: random.Random, data_mode: str, dtype: str, mode: str) -> Distribution:
    """Pick data that often has ties, NaN and infinities, where a comparison tends to go wrong."""
    if "float" not in dtype:
        return Distribution("uniform", 0, 3)
    with_ties = Distribution("special", -2, 2)
    chosen = rng.choice([with_ties, random_rows.float_distribution(rng, data_mode)])
    # Values from a wide range never tie, so EQ would give only zeros.
    return with_ties if mode == "EQ" else chosen


COMPARE = TableOperation(
    name="compare",
    function=compare,
    tensors=("src0", "src1"),
    diagnose=functools.partial(_diagnose, _plan_compare),
    parse=functools.partial(parse_call, functools.partial(_outputs, _plan_compare, ("int8",))),
    golden=functools.partial(_golden, _plan_compare),
    generate=_generate_compare,
    is_available_on=lambda product: product.compare,
)

COMPARES = TableOperation(
    name="compares",
    function=compares,
    tensors=("src", "scalar"),
    diagnose=functools.partial(_diagnose, _plan_compares),
    parse=functools.partial(parse_call, functools.partial(_outputs, _plan_compares, ())),
    golden=functools.partial(_golden, _plan_compares),
    generate=_generate_compares,
    is_available_on=lambda product: product.compares,
)
