"""The rows of the kit's operator `conv3dv2`: reading one, and making a random one."""

import math
import random
from collections.abc import Mapping

import numpy as np

from ascendjax.conv.axis import live_taps
from ascendjax.conv.precision import PRECISIONS
from ascendjax.conv.problem import DEVICE_FORMATS, Conv3DProblem
from ascendjax.core.args import Shape, as_enum, as_ints
from ascendjax.core.chips import Soc
from ascendjax.core.errors import AscendError, listed
from ascendjax.io.tables.description import CaseDescription, InputSpec, StoredAs, Unmodelled
from ascendjax.io.tensors.convolution import require_modest
from ascendjax.layout.convert import logical_shape
from ascendjax.layout.formats import LAYOUTS, DataFormat
from ascendjax.layout.stored import StoredTensor
from ascendjax.sweep.ops.random_rows import Data, data_cells, edgy_size, float_data
from ascendjax.sweep.ops.record import Case, Cells, Output, Slot, TableOperation, Wishes

_NEUTRAL_ATTRIBUTES = {"groups": 1, "offset_x": 0, "pad_mode": "SPECIFIC"}
_ATTRIBUTES = ("strides", "pads", "dilations", "data_format", "enable_hf32", *_NEUTRAL_ATTRIBUTES)
_MOST_CHANNELS, _MOST_DEPTH, _MOST_SIDE = 48, 8, 24


def parse(operation: TableOperation, description: CaseDescription) -> Case:
    x, weight, bias, *others = (*description.inputs, None, None)
    if x is None or weight is None:
        raise description.error("input_shapes", "a convolution needs an input and a filter")
    _require_modelled(x, weight, bias, description.attributes)
    if any(others):
        raise Unmodelled("scale and offset inputs are not modelled")
    x_stored, weight_stored = _storage(description, 0, x), _storage(description, 1, weight)
    with description.blaming("attributes"):
        stride, padding, dilation = _steps(description.attributes)
    with description.blaming("input_shapes"):
        shapes = x_stored.logical, weight_stored.logical
        problem = Conv3DProblem(*shapes, stride, padding, dilation, x.dtype, bias is not None)
        require_modest(problem)
        if bias is not None and bias.shape != problem.weight_shape[:1]:
            raise AscendError(f"the bias has shape {bias.shape}, not {problem.weight_shape[:1]}")
    with description.blaming("output_formats"):
        output_format = _volume_format(description.output(0).stored_as.data_format)
    output = StoredTensor(output_format or x_stored.data_format, (), problem.output_shape, x.dtype)

    # A NaN in a weight or a bias spoils a whole channel.
    channels = problem.weight_shape[0]
    slots: list[Slot | None] = [None] * len(description.inputs)
    slots[0] = Slot("x", x.dtype, x.shape, x.values, x_stored, _input_spoilers(problem))
    slots[1] = Slot(
        "weight", weight.dtype, weight.shape, weight.values, weight_stored, channels // 8
    )
    if bias is not None:
        slots[2] = Slot("bias", bias.dtype, bias.shape, bias.values, spoilers=channels // 16)
    outputs = [Output(x.dtype, output.shapes, output)]
    return Case(slots, {"problem": problem}, outputs, _sums_are_exact(x, weight, bias, problem))


def _input_spoilers(problem: Conv3DProblem) -> int:
    """So many that they can reach a quarter of the outputs at most."""
    reach = math.prod(min(axis.kernel, axis.out) for axis in problem.axes)
    return problem.batch * math.prod(problem.output_shape[2:]) // (4 * reach)


def _require_modelled(
    x: InputSpec, weight: InputSpec, bias: InputSpec | None, attributes: Mapping[str, object]
) -> None:
    for name, neutral in _NEUTRAL_ATTRIBUTES.items():
        if attributes.get(name, neutral) != neutral:
            raise Unmodelled(f"{name}={attributes[name]!r} is not modelled")
    if x.dtype not in PRECISIONS or weight.dtype != x.dtype:
        raise Unmodelled(f"Conv3D of {x.dtype} with {weight.dtype} is not modelled")
    if bias is not None and bias.dtype not in (x.dtype, np.float32):
        raise Unmodelled(f"a {bias.dtype} bias with {x.dtype} data is not modelled")


def _volume_format(name: object) -> DataFormat | None:
    """None if the table leaves it open."""
    data_format = DataFormat.ND if name is None else as_enum(DataFormat, name, "a format")
    if data_format is not DataFormat.ND and len(LAYOUTS[data_format].axes) != 5:
        raise AscendError(f"{data_format.name} is not a format for volumes")
    return None if data_format is DataFormat.ND else data_format


def _storage(description: CaseDescription, index: int, spec: InputSpec) -> StoredTensor:
    stored_as: StoredAs = spec.stored_as
    with description.blaming("input_formats"):
        stored = plain = _volume_format(stored_as.data_format) or DataFormat.NCDHW
    shape: Shape | None = spec.shape
    part = "input_shapes"
    if LAYOUTS[stored].is_blocked:
        with description.blaming("input_ori_formats"):
            plain = _volume_format(stored_as.original_format) or DataFormat.NCDHW
        shape, part = stored_as.original_shape, "input_ori_shapes"
    with description.blaming(part):
        if shape is None or len(shape) != 5:
            raise AscendError(f"tensor {index} needs five sizes in {plain.name}, not {shape}")
        storage = StoredTensor(stored, (), logical_shape("the row", shape, plain), spec.dtype)
    if spec.shape not in storage.shapes:
        message = f"tensor {index} is {storage.shape} in its format, not {spec.shape}"
        raise description.error("input_shapes", message)
    return storage


def _steps(attributes: Mapping[str, object]) -> tuple[Shape, Shape, Shape]:
    """The stride, the padding and the dilation."""
    if unknown := [repr(name) for name in attributes if name not in _ATTRIBUTES]:
        raise AscendError(f"unknown attribute {listed(unknown)}; use {listed(_ATTRIBUTES)}")
    order = str(attributes.get("data_format", "NCDHW")).upper()
    if sorted(order) != sorted("NCDHW"):
        raise AscendError(f"data_format={order!r} must be NCDHW or NDHWC")

    def along_dhw(key: str) -> Shape:
        values = as_ints(attributes.get(key, [1] * 5), key)
        by_axis = dict(zip(order, values, strict=False))
        if len(values) != 5 or (by_axis["N"], by_axis["C"]) != (1, 1) or min(values) < 1:
            raise AscendError(
                f"{key}={list(values)} must have five positive entries in {order} order, 1 for N "
                "and C"
            )
        return tuple(by_axis[axis] for axis in "DHW")

    pads = as_ints(attributes.get("pads", [0] * 6), "pads")
    if len(pads) != 6 or min(pads) < 0:
        raise AscendError(f"pads={list(pads)} must have six entries, 0 or more")
    return along_dhw("strides"), pads, along_dhw("dilations")


def _sums_are_exact(
    x: InputSpec, weight: InputSpec, bias: InputSpec | None, problem: Conv3DProblem
) -> bool:
    """Whether the inputs are whole numbers so small that any float32 sum of them is exact."""
    ranges = [spec.values for spec in (x, weight, bias) if spec]
    largest = [max(-values.low, values.high) for values in ranges]
    worst = math.prod(problem.weight_shape[1:]) * largest[0] * largest[1] + sum(largest[2:])
    are_whole = all(v.distribution == "integer" and not v.required for v in ranges)
    return are_whole and worst < 2**23


def generate(rng: random.Random, wishes: Wishes) -> Cells:
    problem = _random_problem(rng, wishes.soc)
    # A kernel that meets only padding gives zeros, and so does one that writes nothing.
    while not problem.bias and not all(map(live_taps, problem.axes)):
        problem = _random_problem(rng, wishes.soc)
    dtype, has_bias, absent = problem.dtype.name, problem.bias, (None,) * 3
    bias_shape = problem.weight_shape[:1] if has_bias else None
    # Weights stay near 1: with the input's mean of up to 100 they would overflow most float16 sums.
    small: Data = ("integer", (-4, 4)) if wishes.data == "integer" else ("uniform", (-1, 1))
    cells: Cells = {
        "input_dtypes": (dtype, dtype, problem.bias_dtype.name if has_bias else None, *absent),
        "input_shapes": (problem.input_shape, problem.weight_shape, bias_shape, *absent),
        "input_formats": ("NCDHW", "NCDHW", "ND" if has_bias else None, *absent),
        "attributes": {
            "strides": [1, 1, *problem.stride],
            "pads": list(problem.padding),
            "dilations": [1, 1, *problem.dilation],
            "groups": 1,
            "data_format": "NCDHW",
        },
        "output_dtypes": (dtype,),
        "output_shapes": (problem.output_shape,),
        "output_formats": ("NCDHW",),
        **data_cells(float_data(rng, wishes.data), small, small),
    }
    return cells | _blocked_cells(problem, cells) if wishes.device_layout else cells


def _blocked_cells(problem: Conv3DProblem, plain: Cells) -> Cells:
    """The only layouts of the operator on A2 and A3. The plain ones become the originals."""
    x, weight, output = (
        StoredTensor(stored_as, (), getattr(problem, f"{name}_shape"), problem.dtype).shapes[-1]
        for name, stored_as in DEVICE_FORMATS.items()
    )
    bias_shape, bias_format = (problem.weight_shape[:1], "ND") if problem.bias else (None, None)
    return {
        **{
            f"{s}_ori_{p}": plain[f"{s}_{p}"]
            for s in ("input", "output")
            for p in ("shapes", "formats")
        },
        "input_shapes": (x, weight, bias_shape, None, None, None),
        "input_formats": ("NDC1HWC0", "FRACTAL_Z_3D", bias_format, None, None, None),
        "output_shapes": (output,),
        "output_formats": ("NDC1HWC0",),
    }


def _random_problem(rng: random.Random, soc: Soc) -> Conv3DProblem:
    sizes, kernel, stride, dilation, pads = [], [], [], [], []
    for most in (_MOST_DEPTH, _MOST_SIDE, _MOST_SIDE):
        kernel.append(rng.choice((1, 2, 3, 3, 3)))
        stride.append(rng.choice((1, 1, 1, 2, 3)))
        dilation.append(rng.choice((1, 1, 1, 2)))
        span = (kernel[-1] - 1) * dilation[-1] + 1
        pads += [rng.randrange(span), rng.randrange(span)]
        sizes.append(max(edgy_size(rng, most), span - pads[-1] - pads[-2]))
    ci, co = edgy_size(rng, _MOST_CHANNELS), edgy_size(rng, _MOST_CHANNELS)
    dtype, has_bias = rng.choice(soc.product.conv3d), rng.random() < 0.5
    input_shape = (rng.choice((1, 1, 2)), ci, *sizes)
    return Conv3DProblem(input_shape, (co, ci, *kernel), stride, pads, dilation, dtype, has_bias)
