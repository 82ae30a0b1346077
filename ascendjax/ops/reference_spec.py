"""Which of a case's tensors the cube multiplies and adds up to give one of its outputs.

A tensor's *role* is its part in the forward convolution: "input", "weight", "bias" or "output". A
gradient has the role of the tensor that it is the gradient for, so dL/dy is an "output".
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, TypeGuard

import numpy as np

from ascendjax.conv import contractions
from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.quantised import PaddingValue, Scaling
from ascendjax.core.args import Shape
from ascendjax.cube.contraction import Contraction
from ascendjax.cube.mode import CubeMode
from ascendjax.cube.reference import Reference
from ascendjax.cube.reference.on_devices import Devices
from ascendjax.cube.scaling import scale_factors
from ascendjax.layout.view import TensorView
from ascendjax.matrix.problem import MatmulProblem
from ascendjax.verification.conv import scaled_reference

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
    padding_value: int = 0
    """What the padding of an int8 input holds."""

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
        if "scale" in tensors:
            mode = self.modes[0]
            factors = scale_factors(tensors["scale"], mode, self.problem.weight_shape[0])
            scaling = Scaling(factors, tensors.get("bias"), mode, PaddingValue(self.padding_value))
            reference = scaled_reference(self.problem, a, b, scaling)
            return dataclasses.replace(reference, saturate=saturate, devices=devices)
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


@dataclasses.dataclass(frozen=True, kw_only=True)
class MatmulSpec:
    """The same for a matrix product, whose arguments are "a", "b", "bias" and "scale"."""

    problem: MatmulProblem
    modes: tuple[CubeMode, ...]
    output_dtypes: tuple[np.dtype, ...]
    """The types to which the device may have rounded the sums. The golden follows the first."""

    def build(
        self, arguments: Mapping[str, Any], devices: Devices | None = None, saturate: bool = False
    ) -> Reference:
        """Return the reference for these tensors. It multiplies on `devices`, or on the host."""
        mode = dataclasses.replace(self.modes[0], output_dtype=self.output_dtypes[0])
        bias = arguments.get("bias")
        scale = arguments.get("scale")
        return Reference(
            self.problem.contraction(mode),
            a=arguments["a"],
            b=arguments["b"],
            bias=None if bias is None else bias.reshape(-1),
            saturate=saturate,
            other_modes=self.modes[1:],
            other_dtypes=self.output_dtypes[1:],
            devices=devices,
            scale=None if scale is None else scale_factors(scale, mode, self.problem.n),
        )


SumsSpec: TypeAlias = ReferenceSpec | MatmulSpec


def is_forward_convolution(spec: SumsSpec | None) -> TypeGuard[ReferenceSpec]:
    """Tell whether an output is that of the one operator whose tiling is modelled."""
    return isinstance(spec, ReferenceSpec) and spec.result == "output"


def _as_view(tensor: TensorView | np.ndarray) -> TensorView:
    return tensor if isinstance(tensor, TensorView) else TensorView(tensor)


def shape_for_role(problem: Conv3DProblem, role: str) -> Shape:
    """Return the NCDHW shape of a convolution's "input", "weight" or "output"."""
    if role == "input":
        return problem.input_shape
    if role == "weight":
        return problem.weight_shape
    return problem.output_shape
