import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.reference import layouts, vector
from tests.support import BF16, assert_same_bits, random_bits

LOGICAL = random_bits((2, 20, 2, 3, 5), BF16)
VOLUME = "--shape 2,20,2,3,5 --dtype bf16"


def test_convert_there_and_back(run):
    LOGICAL.tofile("x.bin")
    run(f"convert x.bin y.npy --from ncdhw --to FRACTAL_Z_3D {VOLUME}")
    assert_same_bits(np.load("y.npy").view(BF16), layouts.store(LOGICAL, "FRACTAL_Z_3D"))
    run(f"convert y.npy z.bin --from FRACTAL_Z_3D --to NCDHW {VOLUME} --pad-hw")
    assert Path("z.bin").read_bytes() == layouts.pad_hw(LOGICAL).tobytes()
    run(f"convert z.bin z.bin --from NCDHW --to NDC1HWC0 {VOLUME} --pad-hw")
    assert Path("z.bin").read_bytes() == layouts.store(LOGICAL, "NDC1HWC0").tobytes()


def test_convert_says_when_it_drops_data_and_when_the_shape_is_the_stored_one(run):
    layouts.store(np.ones((1, 20, 2, 3, 5), "float16"), "NDC1HWC0").tofile("x")
    line = "convert x y --from NDC1HWC0 --to NCDHW --dtype half --shape"
    assert "not zero" not in run(f"{line} 1,20,2,3,5")
    assert "90 dropped pad values were not zero" in run(f"{line} 1,17,2,3,5")
    assert "in place of the logical one" in run(f"{line} 1,2,2,3,5,16", status=2)


@pytest.mark.parametrize("value", [np.complex64(1j), np.int64(2**40), np.float16(-0.0)], ids=str)
def test_any_set_bit_counts_as_dropped_data(run, value):
    np.save("x", np.full((1, 1, 16, 16), value))
    report = json.loads(run("convert x.npy y.npy --from NZ --to ND --c0 16 --shape 15,16 --json"))
    assert report["nonzero_padding_dropped"] == 16


def test_convert_reads_the_shape_and_dtype_of_an_npy(run):
    matrices = random_bits((2, 5, 9), "int64")
    np.save("x", matrices)
    report = json.loads(run("convert x.npy y.npy --from ND --to NZ --c0 8 --json"))
    assert (report["batch"], report["shape"]) == ([2], [5, 9])
    assert_same_bits(np.load("y.npy"), np.stack([layouts.store(m, "NZ", 8) for m in matrices]))


@pytest.mark.parametrize(
    ("saved", "options", "message"),
    [
        (
            layouts.pad_hw(LOGICAL),
            "--from NCDHW",
            "2560 bytes of data, but bfloat16[2, 20, 2, 3, 5] needs 2400. "
            "That size fits H*W padded",
        ),
        (LOGICAL, "--from NCDHW --pad-hw", "fits H*W unpadded"),
        (layouts.store(LOGICAL, "NDC1HWC0", 8), "--from NDC1HWC0", "fits C0=8"),
        (LOGICAL, "--from NZ", "NZ converts to"),
    ],
)
def test_convert_names_the_likely_cause_and_writes_nothing(run, saved, options, message):
    saved.tofile("x.bin")
    assert message in run(f"convert x.bin y.bin {options} --to FRACTAL_Z_3D {VOLUME}", status=2)
    assert not Path("y.bin").exists()


def test_convert_refuses_a_vast_result(run):
    np.save("x", np.zeros((1, 1), "int8"))
    assert "the limit is" in run("convert x.npy y.bin --from ND --to NZ --c0 1000000000", status=2)


def test_compare(run):
    a, b = random_bits((2, 4, 64), "float32")
    a.tofile("a.bin")
    np.save("b", b)
    expected = vector.compare(a.ravel(), b.ravel(), "GE", False)
    report = json.loads(run("compare a.bin b.npy --mode ge --out m.bin --json"))
    assert Path("m.bin").read_bytes() == expected.tobytes()
    assert (report["lanes"], report["true"]) == (256, np.unpackbits(expected).sum())
    strided = "--repeat-time 2 --mask 0xff,0 --repeat-params 1,1,1,8,16,16 --soc 350"
    run(f"compare a.bin b.npy --mode GE {strided} --out m.npy")
    assert np.load("m.npy").tolist() == [expected[0], *[0] * 7, expected[16], *[0] * 7]
    a[:2].tofile("a.bin")
    assert "1024 bytes of data" in run("compare a.bin b.npy --mode GE", status=2)
    assert "give --dtype" in run("compare a.bin a.bin --mode GE", status=2)


@pytest.mark.parametrize(
    ("options", "lanes", "part"), [("--part highest", 32, "HIGHEST"), ("--pairs", 64, "LOWEST")]
)
def test_pack(run, options, lanes, part):
    registers = random_bits((3, lanes), "int64")
    registers.tofile("x.bin")
    run(f"pack x.bin --dtype int64_t {options} --out y.npy")
    assert_same_bits(np.load("y.npy"), np.stack([vector.pack(r, part) for r in registers]))


def test_pack_needs_whole_registers(run):
    Path("x.bin").write_bytes(bytes(300))
    assert "has 300 bytes of data, but whole registers take a multiple of 256" in run(
        "pack x.bin --dtype int32", status=2
    )


def test_paths_stay_text(run):
    Path("x.bin").write_bytes(bytes(256))
    assert r"[red]y:smile:\x1b[2J.bin" in run(
        "pack x.bin --dtype int32 --out '[red]y:smile:\x1b[2J.bin'"
    )
    assert r"a\nb.bin" in run("pack 'a\nb.bin' --dtype int32", status=2)


def test_help_does_not_load_jax():
    command = [sys.executable, "-X", "importtime", "-m", "ascendjax", "conv3d", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "typer" in result.stderr
    assert "jaxlib" not in result.stderr
