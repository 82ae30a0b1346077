"""Why the operator would pass over a tuned entry, or run it otherwise than it was tuned.

The operator itself says nothing in any of these cases.
"""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.core.chips import Soc
from ascendjax.io.tilings.fields import NamedTiling

_POINTWISE_POSITIONS = 65535
"""The pointwise path takes only an input with fewer positions than this."""


def reasons_not_to_act(path: Path, layers: Sequence[NamedTiling], soc: Soc) -> Iterator[str]:
    """Yield a sentence for each such reason, on the file `path` and then on each layer."""
    expected_name = f"{soc.name}_{soc.cube_cores}_AiCore_Conv3D_runtime_kb.json"
    if path.name != expected_name:
        yield (
            f"The operator will not load {path.name}: it looks for a file named for its chip and "
            f"cores, which here is {expected_name}."
        )
    for layer in layers:
        reason = None if layer.problem is None else _reason_for_layer(layer.problem)
        if reason is not None:
            yield f"{layer.name}: {reason}"


def _reason_for_layer(problem: Conv3DProblem) -> str | None:
    volume = problem.input_shape[2:]
    kernel = problem.weight_shape[2:]
    is_plain = problem.groups == 1 and not any(problem.padding) and problem.dilation == (1, 1, 1)
    visits_each_position = kernel == (1, 1, 1) and problem.stride == (1, 1, 1)
    if is_plain and visits_each_position and math.prod(volume) < _POINTWISE_POSITIONS:
        return (
            "PyTorch will not find this entry. It runs a 1x1x1 layer on the pointwise path, which "
            "has other formats in its key, and whose tilings are not modelled."
        )
    if is_plain and kernel == volume:
        return (
            "PyTorch will not use this entry. It runs a kernel that is as large as the input as a "
            "matrix product, which has no Conv3D tiling."
        )
    if problem.hf32:
        return (
            "this entry was tuned under HF32, but the operator does not copy hf32Enable from an "
            "entry. With it, the layer runs in true float32, at half the cube's HF32 rate."
        )
    return None
