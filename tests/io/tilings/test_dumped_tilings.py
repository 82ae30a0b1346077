"""A dumped tiling is read by what it holds, whatever its name."""

import json

import numpy as np
import pytest

import ascendjax as aj
from ascendjax.io.tilings.binary import OPERATOR_STRUCTS
from ascendjax.io.tilings.file import read_stored
from tests.io.tilings.test_operator_files import SPLIT, TILING, operator_struct
from tests.support import refused

SUFFIXES = [".bin", ".npy", ".pt", ".json", ".log", ""]


def as_parts(data):
    (record,) = np.frombuffer(data, OPERATOR_STRUCTS[len(data)])
    return [dict(zip(part.dtype.names, part.tolist(), strict=True)) for part in record]


def assert_is_whole(path):
    (stored,) = read_stored(path)
    assert stored.tiling == TILING
    assert stored.setting == {"batch": 6, "bias": True}
    assert stored.split._asdict() == SPLIT


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("size", [600, 608])
def test_raw_bytes_under_any_name(tmp_path, suffix, size):
    path = tmp_path / f"tiling{suffix}"
    path.write_bytes(operator_struct(TILING, size))
    assert_is_whole(path)
    path.write_bytes(operator_struct(TILING, size)[:-12])
    with refused(f"has {size - 12} bytes"):
        aj.read_tilings(path)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_bytes_that_numpy_saved(tmp_path, suffix):
    data = operator_struct(TILING, 608)
    path = tmp_path / f"tiling{suffix}"
    for saved in (np.frombuffer(data, "uint8"), np.frombuffer(data, "int64"), data):
        with path.open("wb") as file:
            np.save(file, saved)
        assert_is_whole(path)


@pytest.mark.parametrize("suffix", [".pt", ".bin"])
@pytest.mark.parametrize("as_zip", [True, False])
def test_bytes_that_pytorch_saved(tmp_path, suffix, as_zip):
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(list(operator_struct(TILING, 600)), dtype=torch.uint8)
    path = tmp_path / f"tiling{suffix}"
    torch.save(tensor, path, _use_new_zipfile_serialization=as_zip)
    assert_is_whole(path)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_json_under_any_name(tmp_path, suffix, encoding):
    tiling, run = as_parts(operator_struct(TILING, 608))
    path = tmp_path / f"tiling{suffix}"
    path.write_text(json.dumps({"conv3dApiTiling": tiling, "conv3dRunInfo": run}), encoding)
    assert_is_whole(path)
    path.write_text(json.dumps(run | tiling | {"hasBias": 1}), encoding)
    assert_is_whole(path)
    for fields in (tiling, vars(TILING)):
        path.write_text(json.dumps(fields), encoding)
        assert aj.read_tilings(path) == [TILING]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"outputOrder": 1}, "row mode"),
        ({"hoL0": 4}, "for the 950"),
        ({"kL0": "wide"}, "kL0 is 'wide', not a whole number"),
        ({"orgHoxWo": 7}, "orgHoxWo=7 contradicts"),
    ],
)
def test_the_operators_json_is_checked_as_its_bytes_are(tmp_path, change, message):
    tiling, run = as_parts(operator_struct(TILING, 600))
    (tmp_path / "t.json").write_text(json.dumps({"tiling": tiling | change, "run": run}))
    with refused(message):
        aj.read_tilings(tmp_path / "t.json")
