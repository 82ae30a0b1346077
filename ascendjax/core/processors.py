"""What the engines must know of the processor that runs them. It changes no order of K blocks."""

import functools
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from ascendjax.core.dtypes import is_float

_CPU_DESCRIPTION = Path("/proc/cpuinfo")
_BFLOAT16_FLAGS = frozenset(["avx512_bf16", "amx_bf16"])


class Processor(NamedTuple):
    """The sizes and types that suit a processor. The defaults suit a CPU's caches."""

    working_set: int = 6 * 2**20
    """The bytes for a block's patches and sums, unless one tile takes more."""
    step_depth: int = 2048
    """The products for each output in one step, unless one channel block has more."""
    block_channels: int = 1024
    """The output channels in a block, unless one tile has more."""
    narrow_types: tuple[str, ...] = ()
    """The operand types that it multiplies as they are. Others are widened as they are loaded."""

    def multiplies(self, dtype: np.dtype) -> bool:
        """Tell whether operands of a type go into its matrix product without being widened."""
        return dtype.name in self.narrow_types

    def as_multiplied(self, operand: jax.Array) -> jax.Array:
        """Give an operand the type in which it goes into the matrix product."""
        if self.multiplies(operand.dtype):
            return operand
        return operand.astype(np.float32 if is_float(operand.dtype) else np.int32)


ACCELERATOR = Processor(
    working_set=2**30,
    step_depth=2**14,
    block_channels=2**13,
    narrow_types=("bfloat16", "float16", "int8"),
)
"""Small steps would leave a GPU or TPU idle, so it gets few, large ones."""


def processor_for(platform: str) -> Processor:
    """Describe the processor of a platform, such as "cpu" or "cuda"."""
    if platform != "cpu":
        return ACCELERATOR
    # Without such instructions, XLA's bfloat16 product has two thirds of the speed of float32.
    return Processor(
        narrow_types=("int8", "bfloat16") if has_bfloat16_instructions() else ("int8",)
    )


@functools.cache
def has_bfloat16_instructions() -> bool:
    """Tell whether this CPU multiplies bfloat16. Only Linux on x86 is asked."""
    if not _CPU_DESCRIPTION.exists():
        return False
    return not _BFLOAT16_FLAGS.isdisjoint(_CPU_DESCRIPTION.read_text().split())
