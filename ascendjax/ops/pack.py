"""Pack."""

import functools
import random

import numpy as np

from ascendjax.core.dtypes import as_dtype
from ascendjax.ops.calls import call_parser, in_buckets
from ascendjax.ops.random_rows import edgy_size
from ascendjax.ops.record import Arguments, Cells, Output, TableOperation, Wishes
from ascendjax.reg.packing import pack, plan_pack
from ascendjax.reg.register import REGISTER_BYTES


def _outputs(arguments: Arguments) -> list[Output]:
    plan_pack(**arguments)
    src = arguments["src"]
    dtype = np.dtype(f"uint{4 * src.itemsize}")
    return [Output(dtype, [(*src.shape[:-1], REGISTER_BYTES // dtype.itemsize)])]


def _golden(arguments: Arguments) -> list[np.ndarray]:
    src = arguments["src"]
    function = functools.partial(pack, part=arguments["part"], soc=arguments["soc"])
    return [in_buckets(function, src.reshape(-1, src.shape[-1]))]


def _generate(rng: random.Random, wishes: Wishes) -> Cells:
    dtype, part = rng.choice(wishes.soc.product.pack), rng.choice(("LOWEST", "HIGHEST"))
    lanes = REGISTER_BYTES // as_dtype(dtype).itemsize
    is_pair = lanes == 32 and part == "LOWEST" and rng.random() < 0.5
    return {
        "input_dtypes": (dtype,),
        "input_shapes": ((edgy_size(rng, 40), 2 * lanes if is_pair else lanes),),
        "output_dtypes": (f"uint{4 * as_dtype(dtype).itemsize}",),
        "attributes": {"part": part, "soc": wishes.soc.name},
    }


PACK = TableOperation(
    name="pack",
    function=pack,
    tensors=("src",),
    parse=call_parser(_outputs),
    golden=_golden,
    generate=_generate,
    is_on=lambda product: product.pack,
)
