"""Which of a case's tensors a convolution multiplies and adds up to give one of its outputs.

A tensor's *role* is its part in the forward convolution: "input", "weight", "bias" or "output". A
gradient has the role of the tensor that it is the gradient for, so dL/dy is an "output".
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.reference import Reference
from ascendjax.conv.reference.on_devices import Devices
from ascendjax.core.args import Shape
from ascendjax.cube.mode import CubeMode

OPERAND_ROLES = {
    "output": ("input", "weight"),
    "input": ("output", "weight"),
    "weight": ("input", "output"),
}
"""For the role of a result, the roles of the two tensors that are multiplied to give it."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReferenceSpec:
    """All that the reference sums of one output need, with names in place of the tensors."""

    problem: Conv3DProblem
    """The forward convolution."""
    result: str
    """The role of the tensor that is computed."""
    parameters: Mapping[str, str]
    """For each role that is read, the name of the argument that holds its tensor."""
    modes: tuple[CubeMode, ...]
    """The modes in which the device may have run. The golden follows the first."""
    output_dtypes: tuple[np.dtype, ...] = ()
    """The types to which it may have rounded the sums, if not just the operator's own."""
    shape: Shape = ()
    """The result's shape, if it leaves out some of the problem's last outputs."""

    def build(self, arguments: Mapping[str, Any], devices: Devices | None = None) -> Reference:
        """Return the reference for these tensors. It multiplies on `devices`, or on the host."""
        tensors = {role: arguments[name] for role, name in self.parameters.items()}
        if self.result == "weight" and "input" not in tensors:
            # The weight's gradient for an input of ones is the bias's gradient.
            one = np.ones((), self.problem.dtype)
            tensors["input"] = np.broadcast_to(one, self.problem.input_shape)
        first, second = OPERAND_ROLES[self.result]
        return Reference(
            left=tensors[first],
            right=tensors[second],
            bias=tensors.get("bias"),
            problem=self.problem,
            wanted=self.result,
            precisions=self.modes,
            types=self.output_dtypes,
            shape=self.shape,
            devices=devices,
        )


def shape_for_role(problem: Conv3DProblem, role: str) -> Shape:
    """Return the NCDHW shape of a convolution's "input", "weight" or "output"."""
    if role == "input":
        return problem.input_shape
    if role == "weight":
        return problem.weight_shape
    return problem.output_shape
