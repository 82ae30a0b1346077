"""Every kind of convolution row, in all four dialects, against the slow reference."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

import ascendjax as aj
from tests.cli.tables import dump_goldens, files, write_table
from tests.cli.test_table_commands import rows, tensor
from tests.reference import conv, layouts

KINDS = "conv3d,conv3d_backprop_input,conv3d_backprop_filter,conv3d_transpose"


def expected_sums(row, folder):
    given, kind = row["attributes"], row["op_name"]
    steps = given["strides"][2:], given["pads"], given["dilations"][2:]
    inputs = [
        tensor(folder, f"input_{i}", shape) for i, shape in enumerate(row["input_shapes"][:4])
    ]
    rounded = conv.hf32 if given.get("enable_hf32") else np.asarray
    if kind == "conv3dv2":
        return conv.conv3d(rounded(inputs[0]), rounded(inputs[1]), inputs[2], *steps)
    if "filter" in kind:
        x, sizes, grad = inputs
        return conv.gradients(rounded(x), np.zeros(sizes), rounded(grad), *steps)[1]
    sizes, weight, grad, bias = (
        [*inputs, None] if "input" in kind else [inputs[i] for i in (0, 2, 1, 3)]
    )
    sums = conv.gradients(np.zeros(sizes), rounded(weight), rounded(grad), *steps)[0]
    return sums if bias is None else sums + np.float64(bias)[:, None, None, None]


@pytest.mark.parametrize("data", ["integer", "L1"])
def test_drawn_rows_of_every_kind_in_plain_and_blocked_formats(run, data):
    for name, flag in (("plain", ""), ("blocked", "--device-layout")):
        run(f"cases --count 24 --ops {KINDS} --operator --data {data} --out {name}.csv {flag}")
        assert "24 written" in run(f"golden {name}.csv --out {name}")
    Path("out").mkdir()
    drawn = rows("plain.csv")
    assert {"float32", "float16", "bfloat16"} == {row["input_dtypes"][2] for row in drawn} - {None}
    assert {r["attributes"]["groups"] > 1 for r in drawn} == {True, False}
    for row in drawn:
        name, (shape,), (dtype,) = row["testcase_name"], row["output_shapes"], row["output_dtypes"]
        golden = tensor(f"plain/{name}", "golden_0", shape)
        with np.errstate(over="ignore"):
            expected = expected_sums(row, f"plain/{name}").astype(dtype)
        np.testing.assert_array_equal(golden, expected)
        if "filter" in row["op_name"]:
            c0 = 8 if row["input_dtypes"][0] == "float32" else 16
            stored = layouts.store_weight(expected, row["attributes"]["groups"], c0)
        else:
            stored = layouts.store(expected, "NDC1HWC0", 32 // expected.itemsize)
        np.testing.assert_array_equal(tensor(f"blocked/{name}", "golden_0", stored.shape), stored)
        stored.tofile(f"out/{name}_dyn_output_0.bin")
    assert "24 passed" in run("validate blocked.csv blocked --outputs out")
    for path in Path("out").iterdir():
        path.write_bytes(b"\x77" * 4 + path.read_bytes()[4:])
    assert "0 passed, 24 failed" in run("validate blocked.csv blocked --outputs out", 1)


def aclnn(name, shapes, dtype="float32", api="aclnnConvolution", **attributes):
    return {
        "testcase_name": name,
        "api_name": api,
        "tensor_view_shapes": shapes,
        "tensor_dtypes": (dtype,),
        "attributes": attributes,
        "output_tensor_indexes": tuple(range(3, len(shapes))),
    }


def volumes(name, *shapes):
    lifted = (shape[:2] + (1,) * (5 - len(shape)) + shape[2:] for shape in shapes)
    return [tensor(f"g/{name}", f"input_{i}", shape) for i, shape in enumerate(lifted)]


IMAGE = ((2, 4, 7, 6), (6, 2, 3, 2), None, (2, 6, 4, 4))
STEPS = {"stride": [2, 1], "padding": [1, 0], "dilation": [1, 2], "groups": 2}
LIFTED = (1, 2, 1), (0, 0, 1, 1, 0, 0), (1, 1, 2)


def test_each_cube_math_type_accepts_just_its_own_numerics(run):
    modes = {"whole": np.asarray, "hf32": conv.hf32, "half": np.float16}
    e2e = aclnn("torch", IMAGE, api="torch.ops.aten.convolution", **STEPS)
    write_table(*(aclnn(f"m{m}", IMAGE, cubeMathType=m, **STEPS) for m in range(5)), e2e)
    run("golden t.csv --out g")
    Path("out").mkdir()
    passing = {}
    for mode, rounded in modes.items():
        for name in (*(f"m{m}" for m in range(5)), "torch"):
            sums = conv.conv3d(*map(rounded, volumes(name, *IMAGE[:2])), None, *LIFTED)
            result = np.float32(np.float16(sums) if mode == "half" else sums)
            np.save(f"out/{name}_dyn_output_0.npy", result.reshape(IMAGE[3]))
        cases = aj.validate_table("t.csv", "g", "out").cases
        passing[mode] = [case.name for case in cases if case.status == "passed"]
    assert passing == {
        "whole": ["m0", "m4", "torch"],
        "hf32": ["m1", "m3", "torch"],
        "half": ["m2"],
    }


def test_the_950_keeps_ten_bits_and_its_goldens_are_not_taken_for_a2s(run):
    write_table(aclnn("c", IMAGE, cubeMathType=3, **STEPS))
    run("golden t.csv --out g --soc 950")
    sums = conv.conv3d(*(conv.hf32(v, 10) for v in volumes("c", *IMAGE[:2])), None, *LIFTED)
    np.testing.assert_array_equal(tensor("g/c", "golden_0"), np.float32(sums).ravel())
    dump_goldens()
    assert "1 passed" in run("validate t.csv g --outputs out --soc 950")
    assert "the same --soc" in run("validate t.csv g --outputs out", 2, "stdout")
    assert "1 written" in run("golden t.csv --out g")


@pytest.mark.parametrize("transposed", [False, True])
def test_backward_rows_with_any_mask(run, transposed):
    x, weight, _, y = IMAGE
    x, y = (y, x) if transposed else (x, y)
    shapes, masks = (y, x, weight, x, weight, y[1:2]), list(np.ndindex(2, 2, 2))
    keywords = STEPS | {
        "api": "aclnnConvolutionBackward",
        "transposed": transposed,
        "cubeMathType": 1,
    }
    write_table(
        *(aclnn(f"c{i}", shapes, "float16", outputMask=m, **keywords) for i, m in enumerate(masks))
    )
    sizes = ["x".join(map(str, shape)) for shape in shapes[3:]]
    assert "asks for no output" in run("golden t.csv --out g")
    for index, mask in enumerate(masks):
        grad, x, weight = volumes(f"c{index}", *shapes[:3])
        if transposed:
            expected = [
                conv.conv3d(grad, weight, None, *LIFTED),
                conv.gradients(grad, weight, x, *LIFTED)[1],
            ]
        else:
            expected = list(conv.gradients(x, weight, grad, *LIFTED))
        expected.append(np.float64(grad).sum((0, 2, 3, 4)))
        wanted = {
            f"c{index}/golden_{j}_float16__shape_{sizes[j]}.bin": np.float16(sums).tobytes()
            for j, sums in enumerate(expected)
            if mask[j]
        }
        unwanted = {f"c{index}/golden_{j}_none.bin": b"" for j in range(3) if not mask[j]}
        goldens = {k: v for k, v in files().items() if k.startswith(f"c{index}/golden")}
        assert goldens == wanted | unwanted
    dump_goldens()
    assert "7 passed, 0 failed, 0 error, 1 skipped" in run("validate t.csv g --outputs out")
    np.zeros(math.prod(shapes[4]), "float16").tofile("out/c3_dyn_output_1.bin")
    assert "c3: output 1 (gradWeight): FAILED" in run("validate t.csv g --outputs out", 1)


def atk(number=0, values=(-1, 1), dtype="fp16", **changes):
    def attribute(name, value):
        if isinstance(value, list):
            return [{"name": name, "type": "attrs", "range_values": each} for each in value]
        return {"name": name, "type": "attr", "range_values": value}

    shapes = {"input": [1, 2, 300], "weight": [2, 3, 4], "bias": []}
    given = {
        "stride": [3],
        "padding": [1],
        "transposed": True,
        "outputPadding": [2],
        "format": "NCL",
    }
    tensors = [
        {"name": name, "type": "tensor", "dtype": dtype, "shape": shape, "range_values": values}
        for name, shape in shapes.items()
    ]
    attributes = [attribute(*pair) for pair in (given | changes).items()]
    return {"id": number, "aclnn_name": "Convolution", "inputs": tensors + attributes}


def test_an_atk_table_however_it_is_laid_out(run):
    normal = {"name": "nd", "mean": [40, 50], "std": [1, 2]}
    entries = [atk(7), atk(8, normal), atk(9, dtype="int8"), atk(10, stride=[0]), atk(7)]
    Path("t.json").write_text(json.dumps(entries))
    text = run("golden t.json --out g", 2, "stdout")
    assert "skipped Convolution_9: a convolution of int8 is not modelled" in text
    assert "Convolution_10: entry 4, inputs:" in text
    assert "duplicate of the name in entry 1" in text
    x, weight = volumes("Convolution_7", (1, 2, 300), (2, 3, 4))
    sums = conv.gradients(
        np.zeros((1, 3, 1, 1, 901)), weight, x, (1, 1, 3), (0,) * 4 + (1, 1), (1,) * 3
    )
    assert (
        files()["Convolution_7/golden_0_float16__shape_1x3x901.bin"]
        == np.float16(sums[0]).tobytes()
    )
    drawn = np.float64(tensor("g/Convolution_8", "input_0"))
    assert 39 < drawn.mean() < 51
    assert 0.8 < drawn.std() < 2.3
    Path("t.json").write_text(
        json.dumps(entries[:2], indent=4), encoding="utf-8-sig", newline="\r\n"
    )
    assert "0 written, 2 kept" in run("golden t.json --out g")


@pytest.mark.parametrize(
    ("changes", "status", "message"),
    [
        ({"tensor_formats": ("NHWC",)}, "skipped", "the format NHWC"),
        ({"tensor_view_offsets": (4, 0)}, "skipped", "not contiguous"),
        ({"api_name": "aclnnAdd"}, "skipped", "'aclnnadd' is not modelled"),
        ({"tensor_view_shapes": ((0, 4, 7, 6), *IMAGE[1:])}, "skipped", "empty"),
        ({"tensor_view_shapes": (*IMAGE[:3], (2, 6, 4, 5))}, "error", "column tensor_view_shapes"),
        ({"attributes": STEPS | {"cubeMathType": 9}}, "error", "cubeMathType=9"),
        ({"attributes": STEPS | {"strides": [1]}}, "error", "unknown attribute 'strides'"),
        ({"output_tensor_indexes": (4,)}, "error", "must pick from the row's 4 tensors"),
    ],
)
def test_rows_that_cannot_run_say_why(run, changes, status, message):
    write_table(aclnn("c", IMAGE, **STEPS) | changes)
    (case,) = aj.write_goldens("t.csv", "g").cases
    assert (case.status, message in case.message) == (status, True), case.message


@pytest.mark.slow
def test_the_commands_take_groups_and_hf32(run):
    layer = "--input-shape 1,12,2,5,5 --weight-shape 6,4,1,2,2 --groups 3 --dtype float32"
    assert "needs the Conv3DV2 operator" in run(f"tiling search {layer} --hf32 --out t.bin")
    assert "float32 as HF32" in run("tiling check t.bin")
    assert "API" in run("tiling check t.bin --strict", 1)
    run("tiling plot t.bin")
    rng = np.random.default_rng(0)
    x, weight = (np.float32(rng.normal(size=s)) for s in ((1, 12, 2, 5, 5), (6, 4, 1, 2, 2)))
    np.save("w.npy", weight)
    layouts.store(x, "NDC1HWC0", 8).tofile("x.bin")
    run("convert w.npy w.bin --from NCDHW --to FRACTAL_Z_3D --groups 3")
    assert Path("w.bin").read_bytes() == layouts.store_weight(weight, 3, 8).tobytes()
    inputs = "--input x.bin --weight w.bin --tiling t.bin --device-layout"
    run(f"conv3d {inputs} --out y.bin")
    run(f"verify y.bin {inputs}")
    run(f"verify y.bin {inputs} --no-hf32 --error-map e.png", 1)
