"""verify_conv3d: judge a convolution by what follows from its own inputs."""

from __future__ import annotations

import functools

import jax
import numpy as np

from ascendjax.conv.operands import Operands, operands_of
from ascendjax.conv.problem import DEVICE_FORMATS, Conv3DProblem
from ascendjax.conv.reference import Reference
from ascendjax.conv.tiling.problem_fields import problem_of
from ascendjax.conv.tiling.struct import TConv3DApiTiling, Tiling, as_static
from ascendjax.core.args import as_enum
from ascendjax.core.arith import AnyArray, array_module
from ascendjax.core.chips import SocLike
from ascendjax.core.errors import AscendError
from ascendjax.core.words import ArrayLike, as_array, described
from ascendjax.layout.convert import FormatLike
from ascendjax.layout.formats import DataFormat
from ascendjax.layout.stored import StoredTensor
from ascendjax.verification.api import judge_against_golden
from ascendjax.verification.bound import allowance, error_figures
from ascendjax.verification.evidence import Evidence
from ascendjax.verification.result import Verification
from ascendjax.verification.standards import (
    BOUND,
    DEFAULT_SLACK,
    Standard,
    is_bound,
    resolve_slack,
    standard_without_control,
)

_API = "verify_conv3d"


def verify_conv3d(
    actual: ArrayLike,
    x: ArrayLike,
    weight: ArrayLike,
    tiling: TConv3DApiTiling | Conv3DProblem,
    bias: ArrayLike | None = None,
    *,
    soc: SocLike = "A2",
    saturate: bool = False,
    data_format: FormatLike = "NDC1HWC0",
    slack: float = DEFAULT_SLACK,
    standard: str | None = None,
    **thresholds: float | str,
) -> Verification:
    """Pass just if every output is the rounding of a value near its sum, as float32 would add it.

    Near is within `slack * sqrt(K) * 2**-24 * sum(|x| |w|)`, with the bias as one more term. NaN
    must meet NaN. It works under `jit` and `vmap`.

    Args:
        actual: the output to judge.
        x: the convolution's input.
        weight: its weight.
        tiling: locates errors by core block and tile; it need not be legal. If none is known, give
            the `Conv3DProblem`.
        bias: the convolution's, if it has one.
        soc: the chip, for its number of cores.
        saturate: whether the device turns infinities into the finite limits and NaN into 0.
        data_format: "NDC1HWC0", with FRACTAL_Z_3D weights, or "NCDHW" for all three tensors.
        slack: scales the bound.
        standard: one of `verify`'s rules, in place of the bound. The golden is then `conv3d`'s
            result under the tiling, if that obeys R1 to R7, and else the rounded reference sums.
        **thresholds: overrides for that rule's own.

    Returns:
        The verdict as `.passed`, with `.figures`, the `.wrong` elements and `.explain()`.
    """
    actual = as_array(actual, f"{_API}: the output")
    x, weight = as_array(x, f"{_API}: the input"), as_array(weight, f"{_API}: the weight")
    layout = as_enum(DataFormat, data_format, f"{_API}: data_format")
    if layout not in (DataFormat.NCDHW, DataFormat.NDC1HWC0):
        raise AscendError(f"{_API}: data_format={layout.name} must be NDC1HWC0 or NCDHW.")
    if isinstance(tiling, Conv3DProblem):
        problem, t = tiling, None
        if problem.bias and bias is None:
            raise AscendError(f"{_API}: the problem has bias=True; give the bias.")
    else:
        t = as_static(_API, tiling)
        problem = problem_of(t, x.shape[0] if x.ndim else 1, x.dtype, bias is not None)
    tensors = {"input": x, "weight": weight, "output": actual}
    storages = {name: _storage(name, tensor, problem, layout) for name, tensor in tensors.items()}
    operands = operands_of(_API, x, weight, bias, problem)

    if slack != DEFAULT_SLACK:
        thresholds["slack"] = slack
    if is_bound(standard):
        result = _by_bound(actual, operands, storages, resolve_slack(thresholds), bool(saturate))
    else:
        rule = standard_without_control(standard, problem.dtype, thresholds)
        result = _by_rule(actual, operands, storages, t, rule, bool(saturate))
    return result if t is None else result.with_tiling(t, soc)


def _storage(
    name: str, tensor: AnyArray, problem: Conv3DProblem, layout: DataFormat
) -> StoredTensor:
    stored_as = DEVICE_FORMATS[name] if layout is DataFormat.NDC1HWC0 else layout
    stored = StoredTensor(stored_as, (), getattr(problem, f"{name}_shape"), problem.dtype)
    if tensor.shape not in stored.shapes or tensor.dtype != problem.dtype:
        raise AscendError(
            f"{_API}: the {name} is {described(tensor)}, but should be "
            f"{problem.dtype}{list(stored.shape)} in {stored_as.name}."
        )
    return stored


def _reference(operands: Operands, storages: dict[str, StoredTensor]) -> Reference:
    x, weight = storages["input"].load(operands.x), storages["weight"].load(operands.weight)
    return Reference(x, weight, operands.bias, operands.problem)


@functools.partial(jax.jit, static_argnums=(3, 4))
def _by_bound(
    actual: jax.Array,
    operands: Operands,
    storages: dict[str, StoredTensor],
    slack: float,
    saturate: bool,
) -> Verification:
    reference = _reference(operands, storages)
    return judge_by_bound(actual, storages["output"], reference, slack, saturate)


@functools.partial(jax.jit, static_argnums=5)
def _by_rule(
    actual: jax.Array,
    operands: Operands,
    storages: dict[str, StoredTensor],
    tiling: Tiling | None,
    rule: Standard,
    saturate: bool,
) -> Verification:
    golden = storages["output"].store(_reference(operands, storages).golden(tiling, saturate))
    return judge_against_golden(actual, golden, None, rule, storages["output"])


def judge_by_bound(
    actual: AnyArray, storage: StoredTensor, reference: Reference, slack: float, saturate: bool
) -> Verification:
    """On checked arguments. NumPy arrays are judged on the host."""
    sums = reference.sums()
    xp = array_module(sums)
    sizes = reference.sizes() if slack else xp.zeros_like(sums)
    # An infinite allowance would pass anything.
    allowed = allowance(xp.minimum(sizes, np.finfo(np.float32).max), reference.terms, slack)
    evidence = Evidence(
        actual,
        storage,
        sums,
        Standard(BOUND, (("slack", slack), ("K", reference.terms - 1))),
        allowed=allowed,
        bias=None if reference.bias is None else reference.start,
        saturate=saturate,
    )
    logical = storage.load(actual)
    passed, wrong, figures = evidence.verdict(logical)
    largest, share = error_figures(logical, sums, allowed)
    figures |= {"max_abs_error": largest, "max_share_of_bound": share}
    return Verification(passed, figures | evidence.padding_figures(), wrong, evidence)
