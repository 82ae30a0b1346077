"""The record of Pack. Each row of its input is one register, or a pair of them."""

import functools
import random

import numpy as np

from ascendjax.core.dtypes import as_dtype
from ascendjax.ops.calls import parse_call, run_in_buckets
from ascendjax.ops.random_rows import random_size
from ascendjax.ops.record import Arguments, Cells, GeneratorOptions, Output, TableOperation
from ascendjax.reg.packing import pack, plan_pack
from ascendjax.reg.register import REGISTER_BYTES

_MAX_REGISTERS = 40


def _packed_dtype(source: np.dtype) -> np.dtype:
    """Return the unsigned type that is half as wide as the source's."""
    return np.dtype(f"uint{4 * source.itemsize}")


def _outputs(arguments: Arguments) -> list[Output]:
    plan_pack(**arguments)  # refuses a wrong call
    src = arguments["src"]
    dtype = _packed_dtype(src.dtype)
    shape = (*src.shape[:-1], REGISTER_BYTES // dtype.itemsize)
    return [Output(dtype, [shape])]


def _golden(arguments: Arguments) -> list[np.ndarray]:
    src = arguments["src"]
    function = functools.partial(pack, part=arguments["part"], soc=arguments["soc"])
    return [run_in_buckets(function, src.reshape(-1, src.shape[-1]))]


def _generate(rng: random.Random, options: GeneratorOptions) -> Cells:
    dtype = as_dtype(rng.choice(options.soc.product.pack))
    part = rng.choice(("LOWEST", "HIGHEST"))
    lanes = REGISTER_BYTES // dtype.itemsize
    may_be_a_pair = dtype.itemsize == 8 and part == "LOWEST"
    if may_be_a_pair and rng.random() < 0.5:
        lanes *= 2
    return {
        "input_dtypes": (dtype.name,),
        "input_shapes": ((random_size(rng, _MAX_REGISTERS), lanes),),
        "output_dtypes": (_packed_dtype(dtype).name,),
        "attributes": {"part": part, "soc": options.soc.name},
    }


PACK = TableOperation(
    name="pack",
    function=pack,
    tensors=("src",),
    parse=functools.partial(parse_call, _outputs),
    golden=_golden,
    generate=_generate,
    is_available_on=lambda product: product.pack,
)
