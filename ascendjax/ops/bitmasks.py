"""What the records of Compare and Compares share."""

import dataclasses
import functools
import random
from collections.abc import Callable, Sequence

import jax
import numpy as np

from ascendjax.core.dtypes import as_dtype
from ascendjax.ops.calls import in_buckets
from ascendjax.ops.random_rows import Data, edgy_size, float_data, lane_mask
from ascendjax.ops.record import Arguments, Cells, Output
from ascendjax.vector.addressing import lanes_per_repeat
from ascendjax.vector.comparison import Comparison, compared_lanes
from ascendjax.vector.predicate import holds
from ascendjax.verification.diagnosis import Diagnosis

_holds = jax.jit(holds, static_argnames=("mode", "nan_is_unequal"))


def bitmask_output(call: Comparison, other_dtypes: tuple[str, ...] = ()) -> list[Output]:
    shape = (*call.plan.batch, call.lanes.count // 8)
    return [Output(np.dtype("uint8"), [shape], other_dtypes=other_dtypes)]


def bitmask_golden(call: Comparison) -> list[np.ndarray]:
    plan, lanes, buffers = call
    a, b = map(np.asarray, compared_lanes(plan, lanes, *map(np.asarray, buffers)))
    predicate = functools.partial(_holds, mode=plan.mode, nan_is_unequal=plan.nan_is_unequal)
    results = in_buckets(predicate, a.ravel(), b.ravel()).reshape(a.shape)
    if lanes.enabled is not None:
        results &= lanes.enabled
    return [np.packbits(results, axis=-1, bitorder="little")]


def diagnose_bitmask(
    plan: Callable[[Arguments], Comparison], diagnosis: Diagnosis, read: Callable[[], Arguments]
) -> Diagnosis:
    """A2 and A3 silently compute EQ for any mode on int32, so a failure is tested for that."""
    if diagnosis.passed or (arguments := read())["dst"] is not None:
        return diagnosis
    (equal_bits,) = bitmask_golden(plan(arguments | {"mode": "EQ"}))
    return dataclasses.replace(diagnosis, equal_bits=equal_bits)


def comparison_form(rng: random.Random, dtype: str, sources: int) -> tuple[int, Cells]:
    """The number of lanes, and either a `count` or strided repeats."""
    lanes, repeats = lanes_per_repeat(as_dtype(dtype)), edgy_size(rng, 33)
    if rng.random() >= 0.5:
        return lanes * repeats, {"count": lanes * repeats}
    words = lane_mask(rng, lanes)
    block_strides: Sequence[int] = rng.choices((0, 1, 1, 2), k=sources)
    repeat_strides: Sequence[int] = rng.choices((0, 4, 8, 8, 16), k=sources)
    return lanes * repeats, {
        "mask": rng.choice([words, edgy_size(rng, lanes)]),
        "repeat_time": repeats,
        "repeat_params": [1, *block_strides, 8, *repeat_strides],
    }


def comparison_data(rng: random.Random, data: str, dtype: str, mode: str) -> Data:
    """Ties, NaN and infinities are where a comparison goes wrong, and wide ranges never tie."""
    if "float" not in dtype:
        return "uniform", (0, 3)
    with_ties: Data = "special", (-2, 2)
    chosen = rng.choice([with_ties, float_data(rng, data)])
    return with_ties if mode == "EQ" else chosen
