"""verify_conv3d: judge a convolution by a bound that follows from its own inputs."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import numpy.typing as npt

from ascendjax.conv.operands import checked_rest
from ascendjax.conv.problem import DEVICE_FORMATS, Conv3DProblem, problem_of
from ascendjax.conv.sums import reference_sums
from ascendjax.conv.tiling import TConv3DApiTiling, as_static
from ascendjax.core.args import as_enum
from ascendjax.core.arith import array_module
from ascendjax.core.chips import SocLike
from ascendjax.core.errors import AscendError
from ascendjax.core.words import as_tensor
from ascendjax.layout.convert import FormatLike
from ascendjax.layout.formats import DataFormat
from ascendjax.layout.stored import StoredTensor
from ascendjax.verify.bound import DEFAULT_SLACK, error_figures, summation_slack
from ascendjax.verify.evidence import Evidence
from ascendjax.verify.result import Verification
from ascendjax.verify.standards import Standard, as_threshold


def verify_conv3d(
    actual: npt.ArrayLike,
    x: npt.ArrayLike,
    weight: npt.ArrayLike,
    tiling: TConv3DApiTiling | Conv3DProblem,
    bias: npt.ArrayLike | None = None,
    *,
    soc: SocLike = "A2",
    saturate: bool = False,
    data_format: FormatLike = "NDC1HWC0",
    slack: float = DEFAULT_SLACK,
) -> Verification:
    """Pass just if every output is the rounding of a value near its sum, as float32 would add it.

    Near is within `slack * sqrt(K) * 2**-24 * sum(|x| |w|)`, with the bias as one more term. NaN
    must meet NaN. It works under `jit` and `vmap`.

    Args:
        tiling: locates errors by core block and tile; it need not be legal. If none is known, give
            the `Conv3DProblem`.
        data_format: "NDC1HWC0", with FRACTAL_Z_3D weights, or "NCDHW" for all three tensors.
    """
    api = "verify_conv3d"
    given = {"output": actual, "input": x, "weight": weight}
    tensors = {name: as_tensor(value, f"{api}: the {name}") for name, value in given.items()}
    layout = as_enum(DataFormat, data_format, f"{api}: data_format")
    if layout not in (DataFormat.NCDHW, DataFormat.NDC1HWC0):
        raise AscendError(f"{api}: data_format={layout.name} must be NDC1HWC0 or NCDHW.")
    source = tensors["input"]
    if isinstance(tiling, Conv3DProblem):
        problem = dataclasses.replace(tiling, dtype=source.dtype)
    else:
        problem = problem_of(
            as_static(api, tiling), (*source.shape, 1)[0], source.dtype, bias is not None
        )
    storages = {}
    for name, tensor in tensors.items():
        stored_as = DEVICE_FORMATS[name] if layout is DataFormat.NDC1HWC0 else layout
        stored = storages[name] = StoredTensor(
            stored_as, (), getattr(problem, f"{name}_shape"), problem.dtype
        )
        if tensor.shape not in stored.shapes or tensor.dtype != problem.dtype:
            raise AscendError(
                f"{api}: the {name} is {tensor.dtype}{list(tensor.shape)}, but should be "
                f"{problem.dtype}{list(stored.shape)} in {stored_as.name}."
            )
    bias = checked_rest(api, tensors["weight"], bias, problem)
    result = _verify_on_device(
        tensors, storages, bias, problem, as_threshold(slack, "slack"), bool(saturate)
    )
    return result if isinstance(tiling, Conv3DProblem) else result.with_tiling(tiling, soc)


@functools.partial(jax.jit, static_argnums=(4, 5))
def _verify_on_device(
    tensors: dict[str, Any],
    storages: dict[str, StoredTensor],
    bias: Any,
    problem: Conv3DProblem,
    slack: float,
    saturate: bool,
) -> Verification:
    x, weight = (storages[name].load(tensors[name]) for name in ("input", "weight"))
    operands = x, weight, bias, problem
    return bounded_verification(
        tensors["output"], storages["output"], operands, reference_sums, slack, saturate
    )


def bounded_verification(
    actual: Any,
    storage: StoredTensor,
    operands: tuple[Any, Any, Any, Conv3DProblem],
    sums_of: Callable[..., Any],
    slack: float,
    saturate: bool,
) -> Verification:
    """`operands` are the NCDHW input and weight, the bias or None, and the problem."""
    x, weight, bias, problem = operands
    xp, terms = array_module(x), math.prod(problem.weight_shape[1:]) + 1
    start = xp.zeros(len(weight), np.float32) if bias is None else bias.astype(np.float32)
    sums = sums_of(x, weight, start, problem)
    # With no slack there is no need for the sum of sizes.
    magnitude = sums_of(abs(x), abs(weight), abs(start), problem) if slack else xp.zeros_like(sums)
    # An infinite allowance would pass anything.
    magnitude = xp.minimum(magnitude, np.finfo(np.float32).max)
    evidence = Evidence(
        actual,
        storage,
        sums,
        Standard("bound", (("slack", slack), ("K", terms - 1))),
        slack=summation_slack(magnitude, terms, slack),
        bias=None if bias is None else start,
        saturate=saturate,
    )
    logical = evidence.actual
    passed, wrong, figures = evidence.verdict(logical)
    largest, share = error_figures(logical, sums, evidence.slack)
    figures |= {"max_abs_error": largest, "max_share_of_bound": share}
    return Verification(passed, figures | evidence.padding_figures(), wrong, evidence)
