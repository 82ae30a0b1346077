"""Any one of a convolution's three tensors from the other two, as one JAX primitive.

The output is linear in the input and in the weight, and transposing it in either gives that one's
gradient. So this primitive is closed under every derivative, and each of its three forms can have
a kernel of its own. JAX's automatic transposes of any single kernel are far slower on a CPU.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad
from jaxtyping import Array

from ascendjax.conv.engines import banded, depthwise, library, unrolling
from ascendjax.conv.primitives import register_computation, result_type, run_stacked, varying_alike
from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.stacks import Role, Stack, Tensors, batch_axes
from ascendjax.core.args import Shape
from ascendjax.core.arith import varying_zeros
from ascendjax.core.bits import narrowed, straight_through
from ascendjax.core.processors import processor_for
from ascendjax.cube.mode import CubeMode

_FLOAT32 = np.dtype(np.float32)

BILINEAR = Primitive("ascendjax_bilinear")
"""Its operands are the tensors of `plan.operands`, and its one parameter is `plan`."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class BilinearPlan:
    """Which tensor of a convolution to compute, and in which type. Sums are always float32."""

    problem: Conv3DProblem
    result: Role
    dtype: np.dtype = _FLOAT32
    """The type to which the sums are rounded."""
    cotangent_dtype: np.dtype = _FLOAT32
    """The type in which the caller keeps the result. Its cotangent loses nothing in this type."""
    stacks: tuple[Stack, ...] = ()
    """The `vmap`s around the call, from the outermost in."""

    @property
    def operands(self) -> list[Role]:
        """The roles of the two tensors that are multiplied."""
        return [role for role in (Role.INPUT, Role.OUTPUT, Role.WEIGHT) if role is not self.result]

    @property
    def shape(self) -> Shape:
        """The shape of one case's result."""
        shapes = {
            Role.INPUT: self.problem.input_shape,
            Role.OUTPUT: self.problem.output_shape,
            Role.WEIGHT: self.problem.weight_shape,
        }
        return shapes[self.result]


def bilinear(plan: BilinearPlan, tensors: Tensors) -> Array:
    """Compute the plan's result from the other two tensors. All three are in NCDHW."""
    operands = [tensors[role] for role in plan.operands]
    return BILINEAR.bind(*varying_alike(*operands), plan=plan)


def input_gradient(
    grad_output: Array, weight: Array, problem: Conv3DProblem, mode: CubeMode
) -> Array:
    """Compute the gradient for the input, and round it to the type of `grad_output`."""
    # A transposed convolution's output padding can leave room for more than it was given.
    if grad_output.shape != problem.output_shape:
        return _short_input_gradient(grad_output, weight, problem, mode)
    dtype = grad_output.dtype
    plan = BilinearPlan(problem=problem, result=Role.INPUT, dtype=dtype, cotangent_dtype=dtype)
    tensors = {
        Role.OUTPUT: as_multiplied(grad_output, mode),
        Role.WEIGHT: as_multiplied(weight, mode),
    }
    return bilinear(plan, tensors)


def _short_input_gradient(
    grad_output: Array, weight: Array, problem: Conv3DProblem, mode: CubeMode
) -> Array:
    """Compute the input's gradient from a `grad_output` that lacks the last outputs of an axis.

    Zeros in their place would give NaN with an infinite weight. So the layer is cut off where the
    given outputs stop reaching, and the positions beyond that get zeros.
    """
    sizes = []
    padding = []
    for axis, outputs in zip(problem.axes, grad_output.shape[2:], strict=True):
        reached = axis.reach(outputs) - axis.before
        size = min(reached, axis.size)
        sizes.append(size)
        padding += [axis.before, reached - size]
    if min(sizes) <= 0:
        # The given outputs reach nothing but the padding in front.
        return varying_zeros((grad_output, weight), problem.input_shape, grad_output.dtype)

    cut_shape = (*problem.input_shape[:2], *sizes)
    cut = dataclasses.replace(problem, input_shape=cut_shape, padding=tuple(padding))
    sums = input_gradient(grad_output, weight, cut, mode)
    missing = np.subtract(problem.input_shape, cut_shape).tolist()
    return jnp.pad(sums, [(0, size) for size in missing])


def weight_gradient(x: Array, grad_output: Array, problem: Conv3DProblem, mode: CubeMode) -> Array:
    """Compute the gradient for the weight, and leave it in the accumulator's type."""
    dtype = mode.accumulator_dtype
    plan = BilinearPlan(problem=problem, result=Role.WEIGHT, dtype=dtype, cotangent_dtype=dtype)
    tensors = {Role.INPUT: as_multiplied(x, mode), Role.OUTPUT: as_multiplied(grad_output, mode)}
    return bilinear(plan, tensors)


def as_multiplied(operand: Array, mode: CubeMode) -> Array:
    """Return the values that the cube multiplies, with the derivative of the identity.

    If they had to be rounded, they come in the accumulator's type, so their gradient stays wide.
    """
    if operand.dtype == mode.operand_dtype and not mode.is_hf32:
        return operand

    def round_and_widen(values: Array) -> Array:
        return mode.round_operand(values).astype(mode.accumulator_dtype)

    return straight_through(round_and_widen, operand)


def rounded_to(sums: Array, dtype: np.dtype) -> Array:
    """Round the sums to a type, with the derivative of the identity."""
    return straight_through(functools.partial(narrowed, dtype=dtype), sums)


def _compute(*operands: Array, plan: BilinearPlan, platform: str, shards: Sequence[int]) -> Array:
    """Compute the plan's result from `plan.operands`, for all of its cases."""
    first, second = operands
    if first.dtype != second.dtype:
        operands = first.astype(_FLOAT32), second.astype(_FLOAT32)
    # Parts that are added up afterwards may be rounded only then.
    is_summed = any(plan.result not in roles for roles in batch_axes(plan.stacks))
    parts_plan = dataclasses.replace(plan, dtype=_FLOAT32) if is_summed else plan
    engine = functools.partial(compute_one, platform)
    result = run_stacked(engine, parts_plan, operands, shards, in_turn=platform == "cpu")
    return narrowed(result, plan.dtype)


def compute_one(platform: str, plan: BilinearPlan, tensors: Tensors) -> Array:
    """Compute one case from operands of one type, with the engine that suits the platform."""
    if platform != "cpu":
        precision = library.precision_for(tensors[plan.operands[0]].dtype, platform)
        forward = functools.partial(library.sums, problem=plan.problem, precision=precision)
        return _by_transposing(forward, plan, tensors)
    if unrolling.is_worth_unrolling(plan.problem):
        return _unrolled(plan, tensors)
    return _on_a_cpu(plan, tensors)


def _unrolled(plan: BilinearPlan, tensors: Tensors) -> Array:
    """Compute the result without the padding that is never read."""
    unroll = functools.partial(unrolling.unrolled_input, problem=plan.problem)
    unrolled_plan = dataclasses.replace(plan, problem=unrolling.unrolled_problem(plan.problem))
    if plan.result is not Role.INPUT:
        return _on_a_cpu(unrolled_plan, {**tensors, Role.INPUT: unroll(tensors[Role.INPUT])})

    # An input position may be listed several times. Its parts are added up before the rounding.
    parts = _on_a_cpu(dataclasses.replace(unrolled_plan, dtype=_FLOAT32), tensors)
    like_result = varying_zeros(tensors.values(), plan.shape, _FLOAT32)
    (sums,) = jax.linear_transpose(unroll, like_result)(parts)
    return narrowed(sums, plan.dtype)


def _on_a_cpu(plan: BilinearPlan, tensors: Tensors) -> Array:
    """Run the one of the CPU's two engines that suits the layer."""
    if depthwise.suits(plan.problem):
        forward = functools.partial(depthwise.plain_sums, problem=plan.problem)
        return _by_transposing(forward, plan, tensors)
    return _in_bands(plan, tensors)


def _in_bands(plan: BilinearPlan, tensors: Tensors) -> Array:
    """Run the banded engine, which has a kernel for each form."""
    settings = (plan.problem, processor_for("cpu"), plan.dtype)
    if plan.result is Role.OUTPUT:
        return banded.output(tensors[Role.INPUT], tensors[Role.WEIGHT], *settings)
    if plan.result is Role.INPUT:
        return banded.input_gradient(tensors[Role.OUTPUT], tensors[Role.WEIGHT], *settings)
    return banded.weight_gradient(tensors[Role.INPUT], tensors[Role.OUTPUT], *settings)


def _by_transposing(
    forward: Callable[[Array, Array], Array], plan: BilinearPlan, tensors: Tensors
) -> Array:
    """Run an engine that has only a float32 `forward(x, weight)`. JAX derives the gradients."""
    wide = {role: tensor.astype(_FLOAT32) for role, tensor in tensors.items()}
    if plan.result is Role.OUTPUT:
        return narrowed(forward(wide[Role.INPUT], wide[Role.WEIGHT]), plan.dtype)

    def output_of(unknown: Array) -> Array:
        known = {**wide, plan.result: unknown}
        return forward(known[Role.INPUT], known[Role.WEIGHT])

    like_result = varying_zeros(wide.values(), plan.shape, _FLOAT32)
    (sums,) = jax.linear_transpose(output_of, like_result)(wide[Role.OUTPUT])
    return narrowed(sums, plan.dtype)


def _result_type(first: ShapedArray, second: ShapedArray, *, plan: BilinearPlan) -> ShapedArray:
    """Return the shape and type of the primitive's result."""
    return result_type((first, second), plan, plan.shape, plan.dtype)


def _tangent_from(position: int, tangent: Array, *operands: Array, plan: BilinearPlan) -> Array:
    """Return the part of the result's tangent that comes from the operand at `position`."""
    tensors = dict(zip(plan.operands, operands, strict=True))
    tensors[plan.operands[position]] = tangent
    return bilinear(plan, tensors)


def _transpose(cotangent: Array, *operands: Array, plan: BilinearPlan) -> list[Array | None]:
    """Return the cotangent of the linear operand, which swaps its role with the result."""
    tensors = dict(zip(plan.operands, operands, strict=True))
    (linear,) = [role for role, tensor in tensors.items() if ad.is_undefined_primal(tensor)]
    wanted = tensors.pop(linear).aval
    tensors[plan.result] = ad.instantiate_zeros(cotangent).astype(plan.cotangent_dtype)
    dtype = wanted.dtype
    swapped = dataclasses.replace(plan, result=linear, dtype=dtype, cotangent_dtype=dtype)
    result = bilinear(swapped, tensors)
    # Over Explicit axes, a cotangent must be sharded as its operand is.
    if jax.typeof(result).sharding.spec != wanted.sharding.spec:
        result = jax.sharding.reshard(result, wanted.sharding)
    return [result if role is linear else None for role in plan.operands]


BILINEAR.def_abstract_eval(_result_type)
register_computation(BILINEAR, _compute)
ad.defjvp(BILINEAR, functools.partial(_tangent_from, 0), functools.partial(_tangent_from, 1))
ad.primitive_transposes[BILINEAR] = _transpose
