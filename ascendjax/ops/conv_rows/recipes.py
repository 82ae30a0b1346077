"""What all convolution rows come to: for each output, the inputs whose products it sums."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.reference import Reference
from ascendjax.core.args import Shape
from ascendjax.core.chips import Soc
from ascendjax.core.errors import AscendError
from ascendjax.cube.mode import MODES, CubeMode, hf32_mode
from ascendjax.io.tables.description import InputSpec, Unmodelled
from ascendjax.io.tensors.convolution import require_quick
from ascendjax.io.tensors.file import require_size
from ascendjax.layout.stored import StoredTensor
from ascendjax.ops.conv_rows.traits import traits_of
from ascendjax.ops.record import Arguments, Case, Output, Slot


class Recipe(NamedTuple):
    """A `Reference`, with the names of a case's inputs in place of its tensors."""

    left: str | None
    """None stands for ones, with which a weight's gradient is the bias's."""
    right: str
    bias: str | None
    problem: Conv3DProblem
    wanted: str
    precisions: tuple[CubeMode, ...]
    types: tuple[np.dtype, ...] = ()
    shape: Shape = ()

    def reference(self, arguments: Arguments) -> Reference:
        ones = np.broadcast_to(np.ones((), self.problem.dtype), self.problem.input_shape)
        left = arguments[self.left] if self.left else ones
        return Reference(left, arguments[self.right], arguments.get(self.bias or ""), *self[3:])


def references(arguments: Arguments) -> list[Reference | None]:
    return [recipe and recipe.reference(arguments) for recipe in arguments["recipes"]]


def hf32_of(soc: Soc) -> CubeMode:
    return hf32_mode(soc.product.hf32_mantissa_bits)


def require_floats(*specs: InputSpec | None) -> None:
    for spec in filter(None, specs):
        if spec.dtype not in MODES:
            raise Unmodelled(f"a convolution of {spec.dtype} is not modelled")


def slot_of(name: str, spec: InputSpec, storage: StoredTensor | None = None) -> Slot:
    return Slot(name, spec.dtype, spec.shape, spec.values, storage)


def case_of(
    slots: Sequence[Slot | None], recipes: Sequence[Recipe | None], outputs: Sequence[Output | None]
) -> Case:
    """Refuses what is past a limit, or has a bias of the wrong size."""
    by_name = {slot.parameter: slot for slot in slots if slot}
    stand_ins = {
        name: np.broadcast_to(0, slot.storage.logical if slot.storage else slot.shape)
        for name, slot in by_name.items()
    }
    are_exact, spoilers = True, dict[str, int]()
    for recipe, output in zip(recipes, outputs, strict=True):
        if recipe is None or output is None:
            continue
        require_quick(recipe.problem)
        require_size("the output", output.shapes[0], output.dtype)
        reference = recipe.reference(stand_ins)
        if reference.bias is not None and reference.bias.shape != reference.shape[1:2]:
            raise AscendError(
                f"the bias has shape {reference.bias.shape}, not {reference.shape[1:2]}"
            )
        operands = [by_name.get(name or "") for name in recipe[:3]]
        are_exact &= _sums_are_exact(operands, reference.terms - 1)
        for slot, most in zip(operands, _spoilers(reference), strict=True):
            if slot:
                spoilers[slot.parameter] = min(most, spoilers.get(slot.parameter, most))
    slots = [slot and slot._replace(spoilers=spoilers.get(slot.parameter)) for slot in slots]
    case = Case(slots, {"recipes": recipes}, list(outputs), are_exact)
    if first := next(filter(None, recipes), None):
        traits = traits_of(first.problem, first.precisions[0], has_bias="bias" in by_name)
        case = dataclasses.replace(case, traits=traits, mode=first.precisions[0].name)
    used = {precision for recipe in recipes if recipe for precision in recipe.precisions}
    is_the_chips_own = any(precision.is_hf32 and precision != hf32_mode(11) for precision in used)
    return dataclasses.replace(case, variant="/other HF32") if is_the_chips_own else case


def _spoilers(reference: Reference) -> tuple[int, int, int]:
    """How many NaNs each of the three tensors may hold, and leave most of the result finite."""
    items, channels, *volume = reference.shape
    if reference.wanted == "weight":
        return channels // 8, items // 8, 0
    # A NaN in a weight or a bias spoils a whole channel.
    reach = math.prod(map(min, reference.problem.weight_shape[2:], volume))
    return items * math.prod(volume) // (4 * reach), channels // 8, channels // 16


def _sums_are_exact(operands: Sequence[Slot | None], products: int) -> bool:
    """Whether the inputs are whole numbers so small that any float32 sum of them is exact."""
    left, right, bias = (
        max(-slot.values.low, slot.values.high) if slot else absent
        for slot, absent in zip(operands, (1, 1, 0), strict=True)
    )
    ranges = (slot.values for slot in operands if slot)
    are_whole = all(values.distribution == "integer" and not values.required for values in ranges)
    return are_whole and products * left * right + bias < 2**23
