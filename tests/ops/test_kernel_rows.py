"""Rows with their channels last, with vast padding, and with the kits' spellings of a few cells."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import ascendjax as aj
from tests.cli.tables import dump_goldens, write_table
from tests.cli.test_operator_tables import atk
from tests.cli.test_table_commands import tensor
from tests.reference import conv

OPERATORS = {
    "conv3dv2": (("x", "weight"), "y"),
    "conv3d_backprop_input_v2": (("input_size", "weight", "y"), "x"),
    "conv3d_backprop_filter_v2": (("x", "filter_size", "y"), "weight"),
    "conv3d_transpose_v2": (("input_size", "y", "weight"), "x"),
}
BACKWARD = list(OPERATORS)[1:]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ordered(values, order):
    return [values["NCDHW".index(axis)] for axis in order]


def kernel_row(operator, problem, layout="NCDHW", steps_order=None):
    """Spell a layer out with all its tensors in one layout, and with no `data_format`."""
    inputs, result = OPERATORS[operator]
    shapes = {"x": problem.input_shape, "weight": problem.weight_shape, "y": problem.output_shape}
    shapes = {name: tuple(ordered(shape, layout)) for name, shape in shapes.items()}
    attributes = {
        "strides": ordered([1, 1, *problem.stride], steps_order or layout),
        "dilations": ordered([1, 1, *problem.dilation], steps_order or layout),
        "pads": list(problem.padding),
    }
    attributes |= {name: list(shapes[result]) for name in inputs if name not in shapes}
    return {
        "testcase_name": "c",
        "op_name": operator,
        "input_shapes": tuple(shapes.get(name, (5,)) for name in inputs),
        "input_dtypes": tuple("float16" if name in shapes else "int32" for name in inputs),
        "input_formats": tuple(layout if name in shapes else "ND" for name in inputs),
        "output_shapes": (shapes[result],),
        "output_formats": (layout,),
        "attributes": attributes,
    }


def golden_of(row, folder):
    write_table(row)
    (case,) = aj.write_goldens("t.csv", folder).cases
    assert case.status == "written", case.message
    return tensor(f"{folder}/c", "golden_0", row["output_shapes"][0])


def layer(stride):
    return aj.Conv3DProblem((2, 3, 6, 7, 9), (4, 3, 2, 3, 2), stride, 1, dilation=(1, 2, 1))


# In NDHWC, the second of these would also be a legal stride in the order NCDHW.
@pytest.mark.parametrize("stride", [(2, 1, 3), (1, 2, 2)])
@pytest.mark.parametrize("operator", OPERATORS)
def test_a_row_in_ndhwc_needs_no_data_format(operator, stride):
    expected = golden_of(kernel_row(operator, layer(stride)), "plain").transpose(0, 2, 3, 4, 1)
    row = kernel_row(operator, layer(stride), "NDHWC")
    np.testing.assert_array_equal(golden_of(row, "stored"), expected)

    # The kit writes `()` for a cell that is empty.
    originals = {"input_ori_formats": row["input_formats"], "output_ori_formats": ("NDHWC",)}
    emptied = row | originals | {"input_formats": (), "output_formats": ()}
    np.testing.assert_array_equal(golden_of(emptied, "original"), expected)

    # A row whose attributes fit only the default of `data_format` is read by that.
    by_default = kernel_row(operator, layer(stride), "NDHWC", steps_order="NCDHW")
    np.testing.assert_array_equal(golden_of(by_default, "default"), expected)


@pytest.mark.parametrize("operator", BACKWARD)
def test_a_backward_row_goes_by_its_tensors_where_both_orders_would_fit(operator):
    problem = aj.Conv3DProblem((1, 2, 5, 5, 5), (2, 2, 3, 3, 3), 1, "SAME", dilation=(1, 2, 2))
    expected = golden_of(kernel_row(operator, problem), "plain").transpose(0, 2, 3, 4, 1)
    row = kernel_row(operator, problem, "NDHWC")
    row["attributes"] |= {"padding": "SAME", "data_format": "NCDHW"}
    np.testing.assert_array_equal(golden_of(row, "g"), expected)


def test_a_blocked_backward_row_goes_by_its_original_format():
    problem = layer((2, 1, 3))
    row = kernel_row("conv3d_backprop_input_v2", problem, "NDHWC")
    blocked = {
        "input_ori_shapes": row["input_shapes"],
        "input_ori_formats": row["input_formats"],
        "input_shapes": ((5,), (12, 1, 16, 16), (2, 4, 1, 5, 4, 16)),
        "input_formats": ("ND", "FRACTAL_Z_3D", "NDC1HWC0"),
        "output_shapes": ((2, 6, 1, 7, 9, 16),),
        "output_formats": ("NDC1HWC0",),
    }
    golden = golden_of(row | blocked, "blocked")
    np.testing.assert_array_equal(golden[:, :, 0, :, :, :3], golden_of(row, "plain"))


@pytest.mark.parametrize(
    ("operator", "attributes", "message"),
    [
        ("conv3dv2", {"data_format": "NCDHW"}, "in NCDHW order"),
        ("conv3d_transpose_v2", {"strides": [2, 1, 1, 1, 2]}, "in NDHWC order"),
        ("conv3d_backprop_input_v2", {"data_format": "NHWC"}, "must be NCDHW or NDHWC"),
    ],
)
def test_a_row_that_fits_no_order_is_refused(operator, attributes, message):
    row = kernel_row(operator, layer((2, 1, 3)), "NDHWC")
    row["attributes"] |= attributes
    write_table(row)
    (case,) = aj.write_goldens("t.csv", "g").cases
    assert case.status == "error"
    assert message in case.message


@pytest.mark.parametrize("operator", OPERATORS)
def test_vast_padding_and_dilation_take_little_memory(operator):
    problem = aj.Conv3DProblem((1, 16, 4, 4, 4), (16, 16, 3, 3, 3), padding=255, dilation=255)
    row = kernel_row(operator, problem)
    tracemalloc.start()
    try:
        golden = golden_of(row, "g")
        dump_goldens()
        assert aj.validate_table("t.csv", "g", "out").passed
        np.ones_like(golden).tofile("out/c_dyn_output_0.bin")
        assert aj.validate_table("t.csv", "g", "out").cases[0].status == "failed"
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    # Reading a table sets 64 MiB aside. The padded input would take 16 GiB.
    assert peak_bytes < 80 * 2**20

    # Only the kernel's centre ever meets data, so this is a 1x1x1 convolution.
    names, result = OPERATORS[operator]
    tensors = {result: np.zeros(golden.shape)}
    for slot, name in enumerate(names):
        tensors[name] = tensor("g/c", f"input_{slot}", row["input_shapes"][slot])
    centre = np.s_[:, :, 1:2, 1:2, 1:2]
    x = tensors["x"]
    weight = tensors["weight"][centre]
    of_x, of_centre = conv.gradients(x, weight, tensors["y"], (1, 1, 1), (0,) * 6, (1, 1, 1))
    of_weight = np.zeros(problem.weight_shape)
    of_weight[centre] = of_centre
    expected = {"y": conv.conv3d(x, weight), "x": of_x, "weight": of_weight}[result]
    np.testing.assert_array_equal(golden, expected.astype(golden.dtype))


@pytest.mark.parametrize(
    ("values", "holds"),
    [
        ("inf", np.isposinf),
        ("-inf", np.isneginf),
        ("nan", np.isnan),
        (["nan"], np.isnan),
        (["-inf", "inf"], lambda x: np.isfinite(x) & (x.min() < -6e4) & (x.max() > 6e4)),
    ],
)
def test_atk_writes_infinities_and_nan_as_strings(values, holds):
    Path("t.json").write_text(json.dumps([atk(0, values), atk(1, "infinite")]))
    cases = aj.write_goldens("t.json", "g").cases
    assert [case.status for case in cases] == ["written", "error"]
    assert holds(tensor("g/Convolution_0", "input_0")).all()
