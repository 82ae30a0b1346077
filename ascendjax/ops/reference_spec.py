"""Which of a case's tensors a convolution multiplies and adds up to give one of its outputs.

A tensor's *role* is its part in the forward convolution: "input", "weight", "bias" or "output". A
gradient has the role of the tensor that it is the gradient for, so dL/dy is an "output".
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ascendjax.conv import contractions
from ascendjax.conv.problem import Conv3DProblem
from ascendjax.core.args import Shape
from ascendjax.cube.contraction import Contraction
from ascendjax.cube.mode import CubeMode
from ascendjax.cube.reference import Reference
from ascendjax.cube.reference.on_devices import Devices
from ascendjax.layout.view import TensorView

OPERAND_ROLES = {
    "output": ("input", "weight"),
    "input": ("output", "weight"),
    "weight": ("input", "output"),
}
"""For the role of a result, the roles of the two tensors that are multiplied to give it."""

_CONTRACTIONS: dict[str, Callable[[Conv3DProblem, CubeMode, Shape | None], Contraction]] = {
    "output": contractions.forward_contraction,
    "input": contractions.input_gradient_contraction,
    "weight": contractions.filter_gradient_contraction,
}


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

    def contraction(self, output_shape: Shape | None = None) -> Contraction:
        """Describe the sums. `output_shape` is that of the "output" tensor, if that is read."""
        describe = _CONTRACTIONS[self.result]
        if self.result == "output":
            output_shape = self.shape
        contraction = describe(self.problem, self.modes[0], output_shape)
        if not self.output_dtypes:
            return contraction
        mode = dataclasses.replace(contraction.mode, output_dtype=self.output_dtypes[0])
        return dataclasses.replace(contraction, mode=mode)

    def build(
        self, arguments: Mapping[str, Any], devices: Devices | None = None, saturate: bool = False
    ) -> Reference:
        """Return the reference for these tensors. It multiplies on `devices`, or on the host."""
        tensors = {role: arguments[name] for role, name in self.parameters.items()}
        if self.result == "weight" and "input" not in tensors:
            # The weight's gradient for an input of ones is the bias's gradient.
            one = np.ones((), self.problem.dtype)
            tensors["input"] = np.broadcast_to(one, self.problem.input_shape)
        a, b = (_as_view(tensors[role]) for role in OPERAND_ROLES[self.result])
        output_shape = tensors["output"].shape if "output" in tensors else None
        return Reference(
            self.contraction(output_shape),
            a=a,
            b=b,
            bias=tensors.get("bias"),
            saturate=saturate,
            other_modes=self.modes[1:],
            other_dtypes=self.output_dtypes[1:],
            devices=devices,
        )


def _as_view(tensor: TensorView | np.ndarray) -> TensorView:
    return tensor if isinstance(tensor, TensorView) else TensorView(tensor)


def shape_for_role(problem: Conv3DProblem, role: str) -> Shape:
    """Return the NCDHW shape of a convolution's "input", "weight" or "output"."""
    if role == "input":
        return problem.input_shape
    if role == "weight":
        return problem.weight_shape
    return problem.output_shape
