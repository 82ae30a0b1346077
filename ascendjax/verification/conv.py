"""verify_conv3d: judge a convolution by what follows from its own inputs."""

from __future__ import annotations

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ascendjax.conv.contractions import forward_contraction, is_forward
from ascendjax.conv.engines.choice import Engine
from ascendjax.conv.forward import PLAIN, ConvPlan, convolve
from ascendjax.conv.operands import operands_of
from ascendjax.conv.problem import Conv3DProblem, mode_of, storage_of
from ascendjax.conv.quantised import Scaling, checked_scaling, with_padding_written
from ascendjax.conv.tiling.rules import structure_rules
from ascendjax.conv.tiling.struct import TConv3DApiTiling, Tiling, as_static, problem_of
from ascendjax.core.args import as_enum
from ascendjax.core.arith import AnyArray
from ascendjax.core.chips import SocLike
from ascendjax.core.errors import AscendError
from ascendjax.core.sharding import on_any_mesh
from ascendjax.core.words import ArrayLike, TensorLike, as_array, described
from ascendjax.cube.mode import saturated
from ascendjax.cube.reference import Reference
from ascendjax.layout.convert import FormatLike
from ascendjax.layout.formats import DataFormat
from ascendjax.layout.view import TensorView
from ascendjax.verification.golden import Golden
from ascendjax.verification.judge import judge_whole, verify_against_inputs
from ascendjax.verification.result import Evidence, Verification
from ascendjax.verification.rules import DEFAULT_SLACK, Bound, Rule, rule_for_sums
from ascendjax.verification.shortcuts import screen_case, screened_verdict

_API = "verify_conv3d"
_VOLUME_FORMATS = {DataFormat.NCHW: DataFormat.NCDHW, DataFormat.NC1HWC0: DataFormat.NDC1HWC0}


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
    scale: TensorLike | None = None,
    offset_x: int = 0,
    **thresholds: float | str,
) -> Verification:
    """Pass just if every output is the rounding of a value near its sum, as float32 would add it.

    Near is within `slack * sqrt(K) * 2**-24` times the size of the running sum, with the bias as
    one more term. That size is the sum itself or the root of its summed squares, or what a second
    look at the terms shows. NaN must meet NaN. It works under `jit` and `vmap`, where the second
    look knows only the cube's own order of addition.

    Args:
        actual: the output to judge.
        x: the convolution's input.
        weight: its weight.
        tiling: locates errors by core block and tile; it need not be legal. If none is known, give
            the `Conv3DProblem`.
        bias: the convolution's, if it has one.
        soc: the chip, for its number of cores and its width of HF32.
        saturate: whether the device turns infinities into the finite limits and NaN into 0.
        data_format: "NDC1HWC0", with FRACTAL_Z_3D weights, or "NCDHW" for all three tensors.
            Those of a 1-D or 2-D layer may lack the axes that it does not have.
        slack: scales the bound.
        standard: one of `verify`'s rules, in place of the bound. The golden is then the true
            sums, rounded once. With a tiling that obeys R1 to R7, a result also passes if it
            passes against `conv3d`'s own. Under `jit`, the true golden takes dozens of passes.
        hf32: whether float32 ran as HF32. By default as in the problem, else not.
        scale, offset_x: for int8, as in `quant_conv3d`. `actual` is then in NCDHW, and must match
            bit for bit, or with a packed scale, within one step of its type.
        **thresholds: overrides for that rule's own.

    Returns:
        The verdict as `.passed`, with `.figures`, the `.wrong` elements and `.explain()`.
    """
    call = checked_call(
        actual,
        x,
        weight,
        tiling,
        bias,
        soc=soc,
        saturate=saturate,
        data_format=data_format,
        slack=slack,
        standard=standard,
        hf32=hf32,
        scale=scale,
        offset_x=offset_x,
        **thresholds,
    )
    return call.verify()


class CheckedCall(NamedTuple):
    """The arguments of `verify_conv3d`, which are known to agree with each other."""

    actual: TensorView
    reference: Reference
    rule: Rule
    tiling: Tiling | None
    soc: SocLike
    engine: Engine = Engine.TILED
    """The engine whose own result a named rule admits too, if there is a tiling."""

    def verify(self) -> Verification:
        """Run the full check."""
        golden = tiled_golden(self.reference, self.tiling, self.rule, self.engine)
        result = verify_against_inputs(self.actual, self.reference, self.rule, golden)
        if self.tiling is None:
            return result
        return result.with_tiling(self.tiling, self.soc)

    def screen(self) -> jax.Array | None:
        """Take a quick look under `vmap`, as `shortcuts` explains. Give None if there is none."""
        rule = self.rule
        if isinstance(rule, Bound):
            return screen_case(self.actual, self.reference, rule)
        golden = tiled_golden(self.reference, self.tiling, rule, self.engine)
        if golden is None:
            return None
        evidence = Evidence(self.actual.stored, self.actual.storage, Golden(golden, rule))
        return screened_verdict(judge_whole(evidence))


def checked_call(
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
    scale: TensorLike | None = None,
    offset_x: int = 0,
    **thresholds: float | str,
) -> CheckedCall:
    """Check the arguments of `verify_conv3d`."""
    actual = as_array(actual, f"{_API}: the output")
    x = as_array(x, f"{_API}: the input")
    weight = as_array(weight, f"{_API}: the weight")
    layout = as_enum(DataFormat, data_format, f"{_API}: data_format")
    layout = _VOLUME_FORMATS.get(layout, layout)
    if layout not in (DataFormat.NCDHW, DataFormat.NDC1HWC0):
        raise AscendError(f"{_API}: data_format={layout.name} must be NDC1HWC0 or NCDHW.")

    if isinstance(tiling, Conv3DProblem):
        problem = tiling
        static_tiling = None
        if problem.bias and bias is None:
            raise AscendError(f"{_API}: the problem has bias=True; give the bias.")
        if hf32 not in (None, problem.hf32):
            raise AscendError(f"{_API}: hf32={hf32} contradicts the problem's; drop it.")
    else:
        static_tiling = as_static(_API, tiling)
        batch = x.shape[0] if x.ndim else 1
        problem = problem_of(static_tiling, batch, x.dtype, bias is not None, hf32 or False)

    input_view = _view("input", x, problem, layout)
    weight_view = _view("weight", weight, problem, layout)
    if scale is None:
        if offset_x:
            raise AscendError(f"{_API}: offset_x belongs with a scale.")
        output_view = _view("output", actual, problem, layout)
        reference = Reference(
            forward_contraction(problem, mode_of(problem, soc)),
            a=input_view,
            b=weight_view,
            bias=operands_of(_API, x, weight, bias, problem).bias,
        )
    else:
        scaling = checked_scaling(_API, problem, scale, bias, actual.dtype, offset_x)
        output_view = _view("output", actual, problem, DataFormat.NCDHW, actual.dtype)
        reference = scaled_reference(problem, input_view, weight_view, scaling)
    reference = dataclasses.replace(reference, saturate=bool(saturate))
    if slack != DEFAULT_SLACK:
        thresholds["slack"] = slack
    exact_rule = reference.contraction.mode.exact_rule
    rule = rule_for_sums(standard, actual.dtype, thresholds, exact_rule=exact_rule)
    return CheckedCall(output_view, reference, rule, static_tiling, soc)


def scaled_reference(
    problem: Conv3DProblem, x: TensorView, weight: TensorView, scaling: Scaling
) -> Reference:
    """Return the reference of an int8 convolution with a scale."""
    if scaling.padding_value:
        problem, padded = with_padding_written(problem, x.whole(), int(scaling.padding_value))
        x = TensorView(padded)
    contraction = forward_contraction(problem, scaling.mode)
    return Reference(contraction, x, weight, scaling.bias, scale=scaling.factors)


def _view(
    name: str,
    tensor: AnyArray,
    problem: Conv3DProblem,
    layout: DataFormat,
    dtype: np.dtype | None = None,
) -> TensorView:
    """Check the shape and type of the "input", the "weight" or the "output"."""
    storage = storage_of(problem, name, blocked=layout is DataFormat.NDC1HWC0)
    if dtype is not None:
        storage = dataclasses.replace(storage, dtype=dtype)
    if tensor.shape not in storage.accepted_shapes or tensor.dtype != storage.dtype:
        raise AscendError(
            f"{_API}: the {name} is {described(tensor)}, but should be "
            f"{storage.dtype}{list(storage.shape)} in {storage.data_format.name}."
        )
    return TensorView(tensor, storage)


def sets_the_order(tiling: Tiling, problem: Conv3DProblem) -> bool:
    """Tell whether `conv3d` can run a tiling, and so give a golden in its order of addition."""
    return all(rule.holds for rule in structure_rules(tiling, problem.precision))


def tiled_golden(
    reference: Reference, tiling: Tiling | None, rule: Rule, engine: Engine = Engine.TILED
) -> jax.Array | None:
    """Give `conv3d`'s own result in NCDHW, if there is a tiling to run and the rule has use for it.

    The bound has none, since it admits every order of addition.
    """
    contraction = reference.contraction
    if tiling is None or isinstance(rule, Bound) or not is_forward(contraction):
        return None
    # Integers give the same sums in any order.
    if contraction.mode.adds_exactly or not sets_the_order(tiling, contraction.problem):
        return None
    plan = ConvPlan(
        problem=contraction.problem,
        mode=contraction.mode,
        tiling=tiling,
        engine=engine,
        data_format=PLAIN,
        weight_format=PLAIN,
    )
    return _run_tiling(plan, reference)


@functools.partial(jax.jit, static_argnames="plan")
@on_any_mesh
def _run_tiling(plan: ConvPlan, reference: Reference) -> jax.Array:
    x = jnp.asarray(reference.a.whole())
    weight = jnp.asarray(reference.b.whole())
    out = convolve(plan, x, weight, jnp.asarray(reference.start))
    return saturated(out) if reference.saturate else out
