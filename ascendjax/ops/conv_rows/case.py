"""The last step in reading any convolution's row: checking its limits and making its `Case`."""

import math
from collections.abc import Mapping, Sequence

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.core.args import Shape
from ascendjax.core.errors import AscendError
from ascendjax.cube.contraction import Contraction
from ascendjax.cube.mode import GRANULE, CubeMode
from ascendjax.io.tensors.size_limit import require_flops, require_size
from ascendjax.ops import cube_rows
from ascendjax.ops.record import Case, Input, Output
from ascendjax.ops.reference_spec import OPERAND_ROLES, ReferenceSpec


def convolution_case(inputs: Sequence[Input | None], outputs: Sequence[Output | None]) -> Case:
    """Make the case of a row, each of whose outputs has a `reference_spec`.

    A row that is too large, or whose bias has the wrong size, is refused.
    """
    by_parameter = {each.parameter: each for each in inputs if each is not None}
    specs = []
    sums_are_exact = True
    max_nonfinite: dict[str, int] = {}
    for output in outputs:
        if output is None:
            continue
        spec = output.reference_spec
        assert isinstance(spec, ReferenceSpec)
        specs.append(spec)
        require_flops("the convolution", spec.problem.flops)
        require_size("the output", output.shape, output.dtype)

        by_role = {role: by_parameter[name] for role, name in spec.parameters.items()}
        contraction = _contraction_of(spec, by_role)
        shape = contraction.out.shape
        channels = shape[1]
        if "bias" in by_role and by_role["bias"].shape != (channels,):
            raise AscendError(f"the bias has shape {by_role['bias'].shape}, not {(channels,)}")
        factors = [tensor for role, tensor in by_role.items() if role not in ("bias", "scale")]
        # One of the terms is the bias.
        products = contraction.terms - 1
        sums_are_exact &= cube_rows.sums_are_exact(factors, by_role.get("bias"), products)

        # An input that feeds several outputs takes the lowest of their limits.
        limits = _nonfinite_limits(spec, shape)
        for role, name in spec.parameters.items():
            max_nonfinite[name] = min(limits[role], max_nonfinite.get(name, limits[role]))

    limited = [
        None if each is None else each._replace(max_nonfinite=max_nonfinite.get(each.parameter))
        for each in inputs
    ]
    if not specs:
        # A backward row may ask for none of its gradients.
        return Case(inputs=limited, outputs=outputs)
    golden_mode = specs[0].modes[0]
    return Case(
        inputs=limited,
        outputs=outputs,
        sums_are_exact=sums_are_exact,
        has_other_hf32=cube_rows.has_other_hf32(mode for spec in specs for mode in spec.modes),
        traits=_traits(specs[0].problem, golden_mode, has_bias="bias" in by_parameter),
        dtype_name=golden_mode.name,
    )


def _contraction_of(spec: ReferenceSpec, by_role: Mapping[str, Input]) -> Contraction:
    """Return the sums that a row describes, for which the shapes of its inputs are enough."""
    gradient = by_role.get("output")
    if gradient is None:
        return spec.contraction()
    return spec.contraction(gradient.storage.logical if gradient.storage else gradient.shape)


def _nonfinite_limits(spec: ReferenceSpec, shape: Shape) -> dict[str, int]:
    """Return how many NaNs each role's tensor may hold, and leave most of the result finite."""
    if spec.result == "weight":
        # A NaN reaches every weight of its own channel.
        output_channels, input_channels = shape[:2]
        return {"input": input_channels // 8, "output": output_channels // 8}
    items, channels, *volume = shape
    kernel = spec.problem.weight_shape[2:]
    reached_positions = math.prod(map(min, kernel, volume))
    positions = items * math.prod(volume)
    data_role, _ = OPERAND_ROLES[spec.result]
    # A NaN in the data reaches the positions under one kernel. Any other reaches a whole channel.
    return {
        data_role: positions // (4 * reached_positions),
        "weight": channels // 8,
        "bias": channels // 16,
        "scale": 0,
    }


def _traits(problem: Conv3DProblem, mode: CubeMode, has_bias: bool) -> tuple[str, ...]:
    """List the features of a convolution on which a kernel's bugs tend to depend."""
    _, output_channels, planes, height, width = problem.output_shape
    applies = {
        "a bias": has_bias,
        "no bias": not has_bias,
        "groups": problem.groups > 1,
        "several items": problem.batch > 1,
        "several output planes": planes > 1,
        "padding": any(problem.padding),
        "no padding": not any(problem.padding),
        "uneven padding": any(axis.before != axis.after for axis in problem.axes),
        "a stride": max(problem.stride) > 1,
        "unequal strides": len(set(problem.stride)) > 1,
        "a dilation": max(problem.dilation) > 1,
        "unequal dilations": len(set(problem.dilation)) > 1,
    }
    blocked_sizes = (
        ("Cin", problem.input_shape[1], mode.c0),
        ("Cout", output_channels, GRANULE),
        ("Ho x Wo", height * width, GRANULE),
    )
    applies |= cube_rows.size_traits(blocked_sizes)
    if mode.scale_path is not None:
        applies[f"a scale on the {mode.scale_path.value} path"] = True
    for name, axis in zip("DHW", problem.axes, strict=True):
        applies[f"padding along {name}"] = axis.before > 0 or axis.after > 0
        applies[f"K{name} above 1"] = axis.kernel > 1
        applies[f"a stride along {name}"] = axis.stride > 1
        applies[f"a dilation along {name}"] = axis.dilation > 1
    return tuple(trait for trait, is_true in applies.items() if is_true)
