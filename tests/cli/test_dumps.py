"""The kinds of dump that people have."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import ascendjax as aj
from ascendjax.io.tensors.file import open_tensor
from tests.reference import conv
from tests.support import BF16, refused


def printed(values, desc=5, dtype=None):
    words = [f"{float(v):.6f}" if v.dtype.kind not in "iu" else str(v) for v in values.ravel()]
    lines = ",\n".join(", ".join(words[at : at + 30]) for at in range(0, len(words), 30))
    header = f"desc={desc}, addr=0x40, data_type={dtype or values.dtype}, position=UB"
    return f"[INFO] core 0\nDumpTensor: {header}, dump_size={values.size}\n[{lines}]\ndone 1\n"


@pytest.mark.parametrize("dtype", ["float16", "float32", BF16])
@pytest.mark.parametrize("standard", ["exact", "close", "relative"])
def test_six_decimals_cause_no_false_failure_and_hide_no_true_one(run, dtype, standard):
    rng = np.random.default_rng(0)
    golden = (rng.normal(size=(8, 25)) * 10.0 ** rng.integers(-8, 3, (8, 25))).astype(dtype)
    golden[0, :4] = 0, -0.0, np.inf, np.nan
    golden.tofile("g.bin")
    Path("k.log").write_text(printed(golden))
    run(f"verify k.log g.bin --standard {standard}")
    run(f"verify g.bin k.log --standard {standard}")
    golden[np.abs(golden) < 1e-5] += np.array(3e-6, dtype)
    Path("k.log").write_text(printed(golden))
    run(f"verify k.log g.bin --standard {standard}", 1)


def test_a_convolution_from_a_log(run):
    rng = np.random.default_rng(1)
    x, weight = (np.float32(rng.normal(size=s) / 100) for s in ((1, 3, 2, 5, 5), (4, 3, 1, 2, 2)))
    np.save("x.npy", x)
    np.save("w.npy", weight)
    out = np.float32(conv.conv3d(x, weight))
    Path("k.log").write_text(printed(x, 1) + printed(out, 2) + printed(out * 1.1, 2))
    assert "1 (float32[150] in UB), 2.0 (float32[128] in UB), 2.1" in run("verify k.log w.npy", 2)
    for source in ("x.npy", "k.log:1 --input-shape 1,3,2,5,5"):
        run(f"verify k.log:2.0 --weight w.npy --input {source}")
        run(f"verify k.log:2.1 --weight w.npy --input {source}", 1)


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-16", "\r\n"), ("gbk", "\r\n"), ("utf-8", "\r")]
)
def test_a_shaped_dump_that_lacks_values(tmp_path, encoding, newline):
    (tmp_path / "k.log").write_text(
        "开始\nDumpTensor: desc=7, addr=0, data_type=int32, position=GM, dump_size=4\n"
        "shape is [2, 3], dumpSize is 4, data is not enough.\n[[1,-2,3],\n[4,-,-]]\n",
        encoding,
        newline=newline,
    )
    assert open_tensor(tmp_path / "k.log").mapped.tolist() == [1, -2, 3, 4]


def test_a_dump_that_is_cut_short_is_refused(tmp_path):
    (tmp_path / "k.log").write_text(printed(np.arange(90, dtype="int32")).partition("60,")[0])
    with refused("has 60 values of 90"):
        open_tensor(tmp_path / "k.log")


def test_safetensors(run):
    a = np.arange(128).astype(BF16)
    save_file({"model:0.out": a, "other": np.float32(a)}, "two.safetensors")
    save_file({"only": a}, "one.safetensors")
    assert "model:0.out (BF16[128]), other (F32[128])" in run(
        "verify two.safetensors one.safetensors", 2
    )
    run("verify two.safetensors:model:0.out one.safetensors")
    run("compare two.safetensors:other two.safetensors:other --mode EQ --out m.bin")
    assert Path("m.bin").read_bytes() == b"\xff" * 16
    assert "has no tensor 'x'" in run("verify two.safetensors:x one.safetensors", 2)
    Path("one.safetensors").write_bytes(Path("one.safetensors").read_bytes()[:-9])
    assert "not a whole safetensors" in run("verify one.safetensors one.safetensors", 2)


def test_rows_at_a_pitch(run):
    golden = np.random.default_rng(0).integers(0, 256, (5, 101), "uint8")
    dump = np.pad(golden, [(0, 0), (0, 27)], constant_values=0xAA)
    for actual in (dump, dump.ravel(), dump.ravel()[:-27]):
        assert aj.verify(actual, golden, row_pitch=128)
    assert aj.verify(
        dump, dump & np.uint8(np.arange(128) < 101) * 255, shape=(5, 101), row_pitch=128
    )
    with refused("at least a row's 101"):
        aj.verify(dump, golden, row_pitch=96)
    dump[3, 100] ^= 1
    dump.tofile("a.bin")
    np.save("g.npy", golden)
    assert json.loads(run("verify a.bin g.npy --row-pitch 128 --json", 1))["first_wrong"] == [
        [3, 100]
    ]
    assert "5 rows at a pitch of 160" in run("verify a.bin g.npy --row-pitch 160", 2)
