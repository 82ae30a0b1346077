"""Tables and files of matrix products, int8 and the narrow types, against slow references."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import ascendjax as aj
from tests.cli.tables import dump_goldens, write_table
from tests.cli.test_table_commands import rows, tensor
from tests.reference import conv, layouts, scaling


def spoil_the_dumps():
    for path in Path("out").iterdir():
        path.write_bytes(b"\x77" * 4 + path.read_bytes()[4:])


def scaled(sums, scale, bias, dtype):
    if scale.dtype == np.float32:
        return scaling.vector(sums, scale, bias, dtype)
    return scaling.fixpipe(sums, scale.astype(np.uint32).view(np.float32), bias, dtype)


def expected_product(row, folder):
    a, b, bias, scale = (
        tensor(folder, f"input_{i}", shape) for i, shape in enumerate(row["input_shapes"])
    )
    first, second, *hf32 = row["attributes"].values()
    if hf32:
        a, b = conv.hf32(a), conv.hf32(b)
    wide = np.int64 if a.dtype == np.int8 else np.float64
    sums = (a.mT if first else a).astype(wide) @ (b.mT if second else b).astype(wide)
    (dtype,) = row["output_dtypes"]
    if scale is not None:
        return scaled(sums, scale, bias, dtype)
    return (sums if bias is None else sums + bias.astype(wide)).astype(dtype)


@pytest.mark.parametrize("flags", ["--data integer", "--narrow"])
def test_drawn_products_in_nd_and_nz(run, flags):
    for name, layout in (("plain", ""), ("blocked", "--device-layout")):
        run(f"cases --count 16 --ops matmul {flags} --out {name}.csv {layout}")
        assert "16 written" in run(f"golden {name}.csv --out {name}")
    Path("out").mkdir()
    for row in rows("plain.csv"):
        name = row["testcase_name"]
        expected = expected_product(row, f"plain/{name}")
        assert np.isfinite(expected.astype(float)).all()
        for folder in ("plain", "blocked"):
            golden = tensor(f"{folder}/{name}", "golden_0", expected.shape)
            np.testing.assert_array_equal(golden, expected)
        expected.tofile(f"out/{name}_dyn_output_0.bin")
    assert "16 passed" in run("validate blocked.csv blocked --outputs out")
    spoil_the_dumps()
    assert "0 passed, 16 failed" in run(
        "validate blocked.csv blocked --outputs out --tile 16,16", 1
    )


def test_drawn_int8_convolutions(run):
    run("cases --count 16 --ops quant_conv3d --out t.csv")
    assert "16 written" in run("golden t.csv --out g")
    for row in rows("t.csv"):
        folder, given = f"g/{row['testcase_name']}", row["attributes"]
        x, weight, scale, bias, _ = (
            tensor(folder, f"input_{i}", shape) for i, shape in enumerate(row["input_shapes"])
        )
        sides = [(0, 0), (0, 0), *np.reshape(given["pads"], (3, 2))]
        x = np.pad(x, sides, constant_values=given.get("offset_x", 0))
        sums = conv.conv3d(x, weight, None, given["strides"][2:], (0,) * 6, given["dilations"][2:])
        channels_last = np.moveaxis(sums, 1, -1).astype(np.int64)
        expected = np.moveaxis(scaled(channels_last, scale, bias, *row["output_dtypes"]), -1, 1)
        assert np.isfinite(expected.astype(float)).all()
        np.testing.assert_array_equal(tensor(folder, "golden_0", expected.shape), expected)
    dump_goldens()
    assert "16 passed" in run("validate t.csv g --outputs out")
    spoil_the_dumps()
    assert "0 passed, 16 failed" in run("validate t.csv g --outputs out", 1)


@pytest.mark.parametrize("soc", ["A2", "950"])
def test_drawn_narrow_casts(run, soc):
    run(f"cases --count 30 --ops cast --narrow --soc {soc} --out t.csv")
    assert "30 written" in run("golden t.csv --out g")
    dump_goldens()
    assert "30 passed" in run("validate t.csv g --outputs out")
    for path in Path("out").iterdir():
        path.write_bytes(bytes(byte ^ 0x55 for byte in path.read_bytes()))
    assert "0 passed, 30 failed" in run("validate t.csv g --outputs out", 1)


def call(api, shapes, dtypes=("float16",), outputs=1, **attributes):
    return {
        "testcase_name": "c",
        "api_name": api,
        "tensor_view_shapes": shapes,
        "tensor_dtypes": dtypes,
        "attributes": attributes,
        "output_tensor_indexes": tuple(range(len(shapes) - outputs, len(shapes))),
    }


def written(run, row, *shapes):
    write_table(row)
    assert "1 written" in run("golden t.csv --out g")
    dump_goldens()
    assert "1 passed" in run("validate t.csv g --outputs out")
    return [tensor("g/c", f"input_{i}", shape) for i, shape in enumerate(shapes)]


def assert_golden(number, expected):
    golden = tensor("g/c", f"golden_{number}", expected.shape)
    np.testing.assert_array_equal(golden, expected.astype(golden.dtype))


def test_a_depthwise_row(run):
    shapes = ((2, 3, 6, 7), (6, 1, 3, 2), (6,), (2, 6, 3, 8))
    steps = {"stride": [2, 1], "padding": [1, 1], "dilation": [1, 1], "kernelSize": [3, 2]}
    row = call("aclnnConvDepthwise2d", shapes, **steps)
    x, weight, bias = written(run, row, (2, 3, 1, 6, 7), (6, 1, 1, 3, 2), (6,))
    assert_golden(0, conv.conv3d(x, weight, bias, (1, 2, 1), (0, 0, 1, 1, 1, 1)))


def test_a_time_first_row(run):
    shapes = ((9, 2, 4), (3, 4, 5), (5,), (9, 2, 5))
    x, weight, bias = written(run, call("aclnnConvTbc", shapes, pad=1), *shapes[:3])
    padded = np.pad(x, [(1, 1), (0, 0), (0, 0)]).astype(float)
    assert_golden(0, sum(padded[tap : tap + 9] @ weight[tap] for tap in range(3)) + bias)


def test_the_gradients_of_a_time_first_row(run):
    inputs = ((7, 2, 5), (9, 2, 4), (3, 4, 5), (5,))
    row = call("aclnnConvTbcBackward", inputs + inputs[1:], outputs=3, pad=0)
    grad, x, weight = (each.astype(float) for each in written(run, row, *inputs[:3]))
    dx = np.zeros(x.shape)
    for tap in range(3):
        dx[tap : tap + 7] += grad @ weight[tap].T
    assert_golden(0, dx)
    assert_golden(1, np.stack([np.einsum("tbi,tbo->io", x[k : k + 7], grad) for k in range(3)]))
    assert_golden(2, grad.sum((0, 1)))


def test_a_row_of_the_2d_kernel(run):
    row = {
        "testcase_name": "c",
        "op_name": "conv2dv2",
        "input_dtypes": ("float16",),
        "input_shapes": ((1, 4, 6, 7), (6, 2, 3, 3)),
        "attributes": {"strides": [1, 1, 2, 1], "pads": [1, 0, 2, 1], "groups": 2},
    }
    x, weight = written(run, row, (1, 4, 1, 6, 7), (6, 2, 1, 3, 3))
    assert_golden(0, conv.conv3d(x, weight, None, (1, 2, 1), (0, 0, 1, 0, 2, 1)))


def test_a_frameworks_product_broadcasts_and_takes_a_vector(run):
    a, b = written(run, call("aclnnMatmul", ((2, 3, 5), (5,), (2, 3))), (2, 3, 5), (5,))
    assert_golden(0, a.astype(float) @ b)


def test_a_row_in_nz_without_the_original_formats(run):
    row = {
        "testcase_name": "c",
        "op_name": "mat_mul_v3",
        "input_dtypes": ("float16",),
        "input_shapes": ((3, 20), (2, 2, 16, 16)),
        "input_formats": ("ND", "FRACTAL_NZ"),
        "input_ori_shapes": ((3, 20), (20, 17)),
    }
    a, blocks = written(run, row, (3, 20), (2, 2, 16, 16))
    b = blocks.transpose(1, 2, 0, 3).reshape(32, 32)[:20, :17]
    assert_golden(0, a.astype(float) @ b)


def test_a_scale_that_overflows_nearly_everywhere_gets_a_warning(run):
    shapes = ((1, 32, 3, 4, 4), (4, 32, 3, 3, 3), (4,), (4,), None, (1, 4, 1, 2, 2))
    dtypes = ("int8", "int8", "float32", "float32", "float32", "float16")
    row = call("aclnnQuantConvolution", shapes, dtypes, stride=[1] * 3, padding=[0] * 3)
    write_table(row | {"input_data_ranges": ((50, 100),)})
    run("golden t.csv --out g")
    dump_goldens()
    assert "overflow" in run("validate t.csv g --outputs out --strict", 1)


def test_other_calls_and_types_are_called_not_modelled(run):
    row = call("aclnnMatmul", ((2, 3), (3, 4), (2, 4)), ("float8_e4m3fn",))
    write_table(row, call("aclnnMm", ((2, 3), (3, 4), (2, 4))) | {"testcase_name": "d"})
    assert "is not modelled" in run("golden t.csv --out g")


def test_verify_judges_a_product_from_dumps_in_nz_and_places_errors_by_tile(run):
    rng = np.random.default_rng(0)
    a, b = (rng.normal(size=shape).astype("float16") for shape in ((70, 40), (50, 40)))
    bias = rng.normal(size=50).astype("float32")
    out = (a.astype(float) @ b.T + bias).astype("float16")
    a.tofile("a.bin")
    bias.tofile("bias.bin")
    layouts.store(b, "NZ").tofile("b.bin")
    line = (
        "verify out.bin --a a.bin --b b.bin --bias bias.bin --a-shape 70,40 --b-shape 50,40 "
        "--transpose-b --nz b,out --tile 32,16"
    )
    layouts.store(out, "NZ").tofile("out.bin")
    assert run(line).startswith("Passed bound")
    out[32:64, 16:32] *= 1.01
    layouts.store(out, "NZ").tofile("out.bin")
    assert "1 of 12 tiles" in " ".join(run(line, 1).split())
    assert "must list some of a, b and out" in run(line.replace("b,out", "c"), 2)


@pytest.mark.parametrize("is_packed", [False, True])
def test_verify_judges_int8_from_dumps(run, is_packed):
    rng = np.random.default_rng(1)
    x = rng.integers(-128, 128, (1, 8, 5, 6), np.int8)
    weight = rng.integers(-128, 128, (4, 8, 1, 1), np.int8)
    scale = np.float32([0.01, 0.02, 0.03, 0.04])
    if is_packed:
        scale = np.asarray(aj.pack_scale(scale))
    bias = np.array([5, -7, 9, 11], "int32" if is_packed else "float32")
    rows_ = x[0].reshape(8, 30).T
    out = scaled(rows_.astype(int) @ weight[:, :, 0, 0].T, scale, bias, "float16")
    for name, array in {"x": x, "w": weight, "s": scale, "bias": bias, "a": rows_}.items():
        array.tofile(f"{name}.bin")
    common = "--scale s.bin --bias bias.bin --dtype int8"
    layer = "--input x.bin --weight w.bin --input-shape 1,8,5,6 --weight-shape 4,8,1,1"
    product = "--a a.bin --b w.bin --a-shape 30,8 --b-shape 4,8 --transpose-b"
    for steps, status in ((0, 0), (1, 0 if is_packed else 1), (2, 1)):
        moved = (out.view("int16") + np.int16(steps)).view("float16")
        moved.tofile("rows.bin")
        moved.T.tofile("planes.bin")
        run(f"verify planes.bin {layer} {common}", status)
        run(f"verify rows.bin {product} {common}", status)


@pytest.mark.parametrize("spatial", [(9,), (6, 7)])
def test_commands_take_one_or_two_spatial_axes(run, spatial):
    rng = np.random.default_rng(2)
    np.save("x.npy", rng.normal(size=(2, 5, *spatial)).astype("float16"))
    np.save("w.npy", rng.normal(size=(3, 5, *(3,) * len(spatial))).astype("float16"))
    layer = "--input x.npy --weight w.npy --padding 1 --stride 2"
    run(f"conv3d {layer} --out y.npy")
    assert np.load("y.npy").shape == (2, 3, *((size + 1) // 2 for size in spatial))
    assert run(f"verify y.npy {layer}").startswith("Passed bound")
    np.save("y.npy", np.load("y.npy") * np.float16(1.01))
    run(f"verify y.npy {layer}", 1)
    sizes = ",".join(map(str, spatial))
    shapes = f"--input-shape 2,5,{sizes} --weight-shape 3,5{',3' * len(spatial)}"
    assert json.loads(run(f"tiling search {shapes} --json"))


@pytest.mark.parametrize(("dtype", "c0"), [("int4", 64), ("float4_e2m1", 64), ("hifloat8", 32)])
def test_narrow_dumps_convert_to_nz_and_back(run, dtype, c0):
    codes = np.random.default_rng(3).integers(0, 16, (20, 70), np.uint8)

    def dump(codes):
        flat = codes.reshape(-1)
        return (flat if c0 == 32 else flat[0::2] + 16 * flat[1::2]).tobytes()

    Path("nd.bin").write_bytes(dump(codes))
    run(f"convert nd.bin nz.bin --from ND --to NZ --shape 20,70 --dtype {dtype}")
    assert Path("nz.bin").read_bytes() == dump(layouts.store(codes, "NZ", c0))
    run(f"convert nz.bin back.bin --from NZ --to ND --shape 20,70 --dtype {dtype}")
    assert Path("back.bin").read_bytes() == dump(codes)


def test_verify_counts_each_half_of_a_byte(run):
    Path("golden.bin").write_bytes(b"\xe1\x32")
    Path("out.bin").write_bytes(b"\xe1\x42")
    assert "1 of 4" in run(f"verify out.bin golden.bin --dtype {np.dtype(ml_dtypes.int4)}", 1)
