"""verify_conv3d: judge a convolution by what follows from its own inputs."""

from __future__ import annotations

import dataclasses
import functools

import jax
import numpy as np

from ascendjax.conv.api import conv3d_ncdhw
from ascendjax.conv.operands import Operands, operands_of
from ascendjax.conv.problem import Conv3DProblem, storage_of
from ascendjax.conv.reference import Reference
from ascendjax.conv.tiling.problem_fields import problem_of
from ascendjax.conv.tiling.rules import structure_rules
from ascendjax.conv.tiling.struct import TConv3DApiTiling, Tiling, as_static
from ascendjax.core.args import as_enum
from ascendjax.core.arith import AnyArray
from ascendjax.core.batches import is_traced
from ascendjax.core.bits import narrowed
from ascendjax.core.chips import SocLike
from ascendjax.core.errors import AscendError
from ascendjax.core.words import ArrayLike, as_array, described
from ascendjax.cube.mode import saturated
from ascendjax.layout.convert import FormatLike
from ascendjax.layout.formats import DataFormat
from ascendjax.layout.stored import StoredTensor
from ascendjax.verification.bound import bounds_of
from ascendjax.verification.evidence import Evidence, Inputs
from ascendjax.verification.golden import Golden
from ascendjax.verification.pieces import expectations
from ascendjax.verification.result import Verification, verification_of
from ascendjax.verification.screening import screen_sums
from ascendjax.verification.standards import (
    DEFAULT_SLACK,
    Standard,
    rule_for_sums,
)
from ascendjax.verification.verdict import Expectation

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
    hf32: bool | None = None,
    **thresholds: float | str,
) -> Verification:
    """Pass just if every output is the rounding of a value near its sum, as float32 would add it.

    Near is within `slack * sqrt(K) * 2**-24 * sum(|x| |w|)`, with the bias as one more term. In
    float32, the products' rounding adds 1 to `slack * sqrt(K)`. NaN must meet NaN. It works under
    `jit` and `vmap`.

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
        hf32: whether float32 ran as HF32. By default as in the problem, else not.
        **thresholds: overrides for that rule's own.

    Returns:
        The verdict as `.passed`, with `.figures`, the `.wrong` elements and `.explain()`.
    """
    actual, operands, storages, t = _checked(actual, x, weight, tiling, bias, data_format, hf32)
    if slack != DEFAULT_SLACK:
        thresholds["slack"] = slack
    rule = rule_for_sums(standard, actual.dtype, thresholds)
    if isinstance(rule, Standard) and t is not None and sets_the_order(t, operands.problem):
        golden = tiled_golden(operands, storages, t, bool(saturate))
        evidence = Evidence(actual, storages["output"], Golden(golden, rule))
        result = _verify_on_device(evidence)
    elif is_traced((actual, operands)) or jax.default_backend() != "cpu":
        result = _in_jax(actual, operands, storages, rule, bool(saturate))
    else:
        reference = _reference(jax.tree.map(np.asarray, operands), storages)
        result = verify_on_the_host(actual, storages["output"], reference, rule, bool(saturate))
    evidence = dataclasses.replace(result.evidence, inputs=Inputs(operands, storages))
    result = dataclasses.replace(result, evidence=evidence)
    return result if t is None else result.with_tiling(t, soc)


def screen_conv3d(
    actual: ArrayLike,
    x: ArrayLike,
    weight: ArrayLike,
    tiling: TConv3DApiTiling | Conv3DProblem,
    bias: ArrayLike | None = None,
    *,
    soc: SocLike = "A2",
    saturate: bool = False,
    data_format: FormatLike = "NDC1HWC0",
    standard: str | None = None,
    hf32: bool | None = None,
    **thresholds: float | str,
) -> jax.Array | None:
    """`screen_sums`, for the arguments of `verify_conv3d`."""
    actual, operands, storages, _ = _checked(actual, x, weight, tiling, bias, data_format, hf32)
    slack = rule_for_sums(standard, actual.dtype, thresholds)
    if isinstance(slack, Standard):
        return None

    def screen(actual: AnyArray, operands: Operands) -> jax.Array | None:
        return screen_sums(storages["output"].load(actual), _reference(operands, storages), slack)

    # One case at a time fits a CPU's cache.
    in_turn = jax.custom_batching.sequential_vmap(screen)
    return (in_turn if jax.default_backend() == "cpu" else screen)(actual, operands)


def _checked(
    actual: ArrayLike,
    x: ArrayLike,
    weight: ArrayLike,
    tiling: TConv3DApiTiling | Conv3DProblem,
    bias: ArrayLike | None,
    data_format: FormatLike,
    hf32: bool | None,
) -> tuple[AnyArray, Operands, dict[str, StoredTensor], Tiling | None]:
    actual = as_array(actual, f"{_API}: the output")
    x, weight = as_array(x, f"{_API}: the input"), as_array(weight, f"{_API}: the weight")
    layout = as_enum(DataFormat, data_format, f"{_API}: data_format")
    if layout not in (DataFormat.NCDHW, DataFormat.NDC1HWC0):
        raise AscendError(f"{_API}: data_format={layout.name} must be NDC1HWC0 or NCDHW.")
    if isinstance(tiling, Conv3DProblem):
        problem, t = tiling, None
        if problem.bias and bias is None:
            raise AscendError(f"{_API}: the problem has bias=True; give the bias.")
        if hf32 not in (None, problem.hf32):
            raise AscendError(f"{_API}: hf32={hf32} contradicts the problem's; drop it.")
    else:
        t = as_static(_API, tiling)
        problem = problem_of(
            t, x.shape[0] if x.ndim else 1, x.dtype, bias is not None, hf32 or False
        )
    tensors = {"input": x, "weight": weight, "output": actual}
    storages = {name: _storage(name, tensor, problem, layout) for name, tensor in tensors.items()}
    operands = operands_of(_API, x, weight, bias, problem)
    return actual, operands, storages, t


def _storage(
    name: str, tensor: AnyArray, problem: Conv3DProblem, layout: DataFormat
) -> StoredTensor:
    stored = storage_of(problem, name, blocked=layout is DataFormat.NDC1HWC0)
    if tensor.shape not in stored.shapes or tensor.dtype != problem.dtype:
        raise AscendError(
            f"{_API}: the {name} is {described(tensor)}, but should be "
            f"{problem.dtype}{list(stored.shape)} in {stored.data_format.name}."
        )
    return stored


def _reference(operands: Operands, storages: dict[str, StoredTensor]) -> Reference:
    x, weight = storages["input"].load(operands.x), storages["weight"].load(operands.weight)
    return Reference(x, weight, operands.bias, operands.problem)


def sets_the_order(t: Tiling, problem: Conv3DProblem) -> bool:
    """Whether `conv3d` can run the tiling, and so give a golden in its order of addition."""
    return all(rule.holds for rule in structure_rules(t, problem.precision))


@functools.partial(jax.jit, static_argnums=3)
def tiled_golden(
    operands: Operands, storages: dict[str, StoredTensor], t: Tiling, saturate: bool
) -> jax.Array:
    x, weight = storages["input"].load(operands.x), storages["weight"].load(operands.weight)
    bias, problem = operands.bias, operands.problem
    steps = {
        name: getattr(problem, name) for name in ("stride", "padding", "dilation", "groups", "hf32")
    }
    return conv3d_ncdhw(x, weight, bias, **steps, tiling=t, saturate=saturate)


_verify_on_device = jax.jit(verification_of)


@functools.partial(jax.jit, static_argnums=(3, 4))
def _in_jax(
    actual: jax.Array,
    operands: Operands,
    storages: dict[str, StoredTensor],
    rule: Standard | float,
    saturate: bool,
) -> Verification:
    reference = _reference(operands, storages)
    sums = reference.traced()
    expected: Expectation
    if isinstance(rule, Standard):
        golden = narrowed(sums.grown(sums.readings[0]), actual.dtype)
        expected = Golden(saturated(golden) if saturate else golden, rule)
    else:
        expected = bounds_of(sums, reference, rule, saturate, actual.dtype)
    bias = None if operands.bias is None else reference.start
    return verification_of(Evidence(actual, storages["output"], expected, bias))


def verify_on_the_host(
    actual: AnyArray,
    storage: StoredTensor,
    reference: Reference,
    rule: Standard | float,
    saturate: bool,
) -> Verification:
    """A CPU has float64, which is quicker than short runs and needs no compiling."""
    shape, expected = reference.shape, None
    for box, piece in expectations(reference, rule, saturate, actual.dtype):
        expected = expected or jax.tree.map(lambda part: np.empty(shape, part.dtype), piece)
        for whole, part in zip(jax.tree.leaves(expected), jax.tree.leaves(piece), strict=True):
            whole[box] = part
    assert expected is not None
    bias = None if reference.bias is None else reference.start
    result = verification_of(Evidence(np.asarray(actual), storage, expected, bias))
    passed, figures, wrong = jax.device_put((result.passed, result.figures, result.wrong))
    return Verification(passed, figures, wrong, result.evidence)
