"""The forward convolution, as one JAX primitive whose parameter is its plan.

However a function is transformed, each of its convolutions stays one equation of the trace, from
which `nn` reads the plan. The engine is picked last, when the platform is known. Derivatives come
from `bilinear`: they are float32 throughout, and do not depend on the tiling.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad
from jaxtyping import Array

from ascendjax.conv.bilinear import BilinearPlan, as_multiplied, bilinear
from ascendjax.conv.engines import banded, library
from ascendjax.conv.engines.choice import Engine, quickest
from ascendjax.conv.engines.tiled.executor import tiled_conv
from ascendjax.conv.primitives import register_computation, result_type, run_stacked, varying_alike
from ascendjax.conv.problem import Conv3DProblem, storage_of
from ascendjax.conv.stacks import Role, Stack, Tensors
from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.bits import call_keeping_rule, narrowed
from ascendjax.core.chips import Soc
from ascendjax.core.processors import processor_for
from ascendjax.cube.mode import CubeMode
from ascendjax.layout.convert import Conversion, move
from ascendjax.layout.formats import LAYOUTS, DataFormat

PLAIN = DataFormat.NCDHW
BLOCKED = DataFormat.NDC1HWC0
FRACTAL = DataFormat.FRACTAL_Z_3D

CONVOLUTION = Primitive("ascendjax_conv3d")
"""Its operands are the input, the weight and the bias, and its one parameter is `plan`."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class ConvPlan:
    """A checked convolution, and how its caller holds the tensors."""

    problem: Conv3DProblem
    mode: CubeMode
    tiling: Tiling
    engine: Engine
    data_format: DataFormat
    """The format of the input and of the output."""
    weight_format: DataFormat
    soc: Soc | None = None
    """The chip of the layer that runs it, if a layer does. It matters only for the price."""
    stacks: tuple[Stack, ...] = ()
    """The `vmap`s around the call, from the outermost in. Each adds a first axis to the result."""

    operands: ClassVar = (Role.INPUT, Role.WEIGHT, Role.BIAS)
    result: ClassVar = Role.OUTPUT

    @property
    def has_own_tiling(self) -> bool:
        """Whether a price must use `tiling`, or may use the default for another batch or chip."""
        return self.soc is None or self.engine is not Engine.QUICKEST

    @property
    def cases(self) -> int:
        """How many times `vmap` repeats the problem."""
        return math.prod(stack.size for stack in self.stacks)


def convolve(plan: ConvPlan, x: Array, weight: Array, bias: Array) -> Array:
    """Round the operands as the cube does, and convolve them.

    The result has the mode's output type. If `x` has another type than the mode's operands, as in
    a float32 model, the rounded result is returned in that type instead. Every rounding has the
    derivative of the identity, so such a model's gradients never pass through 16 bits.
    """
    return CONVOLUTION.bind(*varying_alike(x, weight, bias), plan=plan)


def _result_type(
    x: ShapedArray, weight: ShapedArray, bias: ShapedArray, *, plan: ConvPlan
) -> ShapedArray:
    """Return the shape and type of the primitive's result."""
    shape = storage_of(plan.problem, "output", blocked=plan.data_format is BLOCKED).shape
    dtype = plan.mode.output_dtype if x.dtype == plan.mode.operand_dtype else x.dtype
    return result_type((x, weight, bias), plan, shape, dtype)


def _compute(
    x: Array, weight: Array, bias: Array, *, plan: ConvPlan, platform: str, shards: Sequence[int]
) -> Array:
    """Run the convolution with the plan's engine."""
    mode = plan.mode
    if plan.engine is Engine.QUICKEST:
        plan = _with_quickest_engine(plan, platform)
    run = {Engine.TILED: _run_tiled, Engine.LIBRARY: _run_library, Engine.BANDED: _run_banded}
    engine = functools.partial(run[plan.engine], platform)
    start = narrowed(bias, mode.bias_dtype).astype(mode.accumulator_dtype)
    operands = (mode.round_operand(x), mode.round_operand(weight), start)
    out = run_stacked(engine, plan, operands, shards, in_turn=plan.engine is not Engine.LIBRARY)
    return out if x.dtype == mode.operand_dtype else out.astype(x.dtype)


def _with_quickest_engine(plan: ConvPlan, platform: str) -> ConvPlan:
    """Settle how to run a convolution for which no tiling was given."""
    engine = quickest(plan.problem, plan.data_format is BLOCKED, platform)
    # One block for all of K is quickest. The tiled engine reads only `kAL1` of the sizes along K.
    tiling = dataclasses.replace(plan.tiling, kAL1=geometry.k_total(plan.tiling, plan.mode))
    return dataclasses.replace(plan, engine=engine, tiling=tiling)


def _run_banded(platform: str, plan: ConvPlan, tensors: Tensors) -> Array:
    """Run the banded engine, on tensors that are in NCDHW already."""
    return banded.output(
        tensors[Role.INPUT],
        tensors[Role.WEIGHT],
        plan.problem,
        processor_for(platform),
        plan.mode.output_dtype,
        start=tensors[Role.BIAS],
    )


def _run_tiled(platform: str, plan: ConvPlan, tensors: Tensors) -> Array:
    """Run the tiled engine, which works in the device's formats."""
    x = _convert(tensors[Role.INPUT], _conversion(plan, Role.INPUT, BLOCKED))
    weight = _convert(tensors[Role.WEIGHT], _conversion(plan, Role.WEIGHT, FRACTAL))
    start = tensors[Role.BIAS]
    out = tiled_conv(x, weight, start, plan.tiling, plan.mode, processor_for(platform))
    return _convert(out, _conversion(plan, Role.OUTPUT, BLOCKED))


def _run_library(platform: str, plan: ConvPlan, tensors: Tensors) -> Array:
    """Run the library engine, which works in NCDHW."""
    x = _convert(tensors[Role.INPUT], _conversion(plan, Role.INPUT, PLAIN))
    weight = _convert(tensors[Role.WEIGHT], _conversion(plan, Role.WEIGHT, PLAIN))
    start = tensors[Role.BIAS]
    sums = library.forward_sums(x, weight, start, plan.problem, plan.mode, platform)
    out = narrowed(sums, plan.mode.output_dtype)
    return _convert(out, _conversion(plan, Role.OUTPUT, PLAIN))


def _conversion(plan: ConvPlan, role: Role, engine_format: DataFormat) -> Conversion:
    """Describe how an operand gets from its caller to an engine, or the output gets back."""
    callers_format = plan.weight_format if role is Role.WEIGHT else plan.data_format
    is_result = role is Role.OUTPUT
    stored = storage_of(plan.problem, role.value)
    return Conversion(
        src=LAYOUTS[engine_format if is_result else callers_format],
        dst=LAYOUTS[callers_format if is_result else engine_format],
        batch=(),
        shape=stored.logical,
        c0=stored.lanes,
        groups=stored.groups,
    )


def _convert(tensor: Array, conversion: Conversion) -> Array:
    """Change a tensor's format, if it needs changing, and keep every bit."""
    if conversion.src == conversion.dst:
        return tensor
    return move(tensor, conversion)


def _jvp(
    primals: Sequence[Array], tangents: Sequence[Array | ad.Zero], *, plan: ConvPlan
) -> tuple[Array, Array]:
    """Return the result and its tangent."""
    out = CONVOLUTION.bind(*primals, plan=plan)
    tangent_of: Callable[..., Array] = functools.partial(_tangent, plan, out.dtype)
    for stack in reversed(plan.stacks):
        in_axes = tuple(0 if role in stack.roles else None for role in plan.operands)
        tangent_of = jax.vmap(tangent_of, (in_axes, in_axes))
    nonzero = tuple(None if isinstance(tangent, ad.Zero) else tangent for tangent in tangents)
    return out, tangent_of(tuple(primals), nonzero)


def _tangent(
    plan: ConvPlan, dtype: np.dtype, primals: Sequence[Array], tangents: Sequence[Array | None]
) -> Array:
    """Return one convolution's tangent as `dtype`. An operand that is constant has None for one."""
    x, weight, _ = primals
    x_tangent, weight_tangent, bias_tangent = tangents
    # The conversions are called directly, because the bitcasts of `_convert` have no transpose.
    plain_input = _conversion(plan, Role.INPUT, PLAIN)
    plain_weight = _conversion(plan, Role.WEIGHT, PLAIN)
    callers_output = _conversion(plan, Role.OUTPUT, PLAIN)
    sums = BilinearPlan(problem=plan.problem, result=Role.OUTPUT, cotangent_dtype=dtype)

    def rounded(operand: Array) -> Array:
        return call_keeping_rule(functools.partial(as_multiplied, mode=plan.mode), operand)

    terms = []
    if x_tangent is not None:
        operands = {Role.INPUT: plain_input(x_tangent), Role.WEIGHT: plain_weight(rounded(weight))}
        terms.append(bilinear(sums, operands))
    if weight_tangent is not None:
        operands = {Role.INPUT: plain_input(rounded(x)), Role.WEIGHT: plain_weight(weight_tangent)}
        terms.append(bilinear(sums, operands))
    if bias_tangent is not None:
        per_channel = bias_tangent.astype(sums.dtype).reshape(1, -1, 1, 1, 1)
        # These ones are sharded as the batch is, and so then is the tangent.
        per_item = jnp.ones_like(plain_input(x)[:, :1, :1, :1, :1], sums.dtype)
        terms.append(jnp.broadcast_to(per_item * per_channel, plan.problem.output_shape))
    return callers_output(functools.reduce(jnp.add, terms)).astype(dtype)


CONVOLUTION.def_abstract_eval(_result_type)
register_computation(CONVOLUTION, _compute)
ad.primitive_jvps[CONVOLUTION] = _jvp
