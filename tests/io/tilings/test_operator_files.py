"""The operator's own structs, logs and knowledge bases, and headers."""

import dataclasses
import json
import shutil
import struct
import subprocess

import pytest

import ascendjax as aj
from ascendjax.io.tilings.binary import OPERATOR_STRUCTS
from ascendjax.io.tilings.fields import NamedTiling, derived_fields
from ascendjax.io.tilings.file import read_stored, write_header
from tests.support import ROOT, refused

PROBLEM = aj.Conv3DProblem((6, 24, 4, 9, 9), (40, 24, 3, 3, 3), padding=1, dtype="bf16", bias=True)
TILING = dataclasses.replace(
    aj.get_tiling(PROBLEM),
    singleCoreDo=2,
    singleCoreCo=40,
    singleCoreM=27,
    kBL1=864,
    nBL1=48,
    al1FullLoad=0,
    bl1FullLoad=0,
)
SPLIT = {"batchDim": 3, "groupDim": 1, "doDim": 2, "nDim": 1, "mDim": 3}
SPELLINGS = {
    "padUp": "padTop",
    "padDown": "padBottom",
    "kBL1DivK0": "KBL1Divk0",
    "kBL1TailDivK0": "KBL1TailDivk0",
}
SHARED = ROOT.parent / "shared" / "data"
needs_the_vendors_files = pytest.mark.skipif(
    not SHARED.is_dir(), reason="the vendor's files are absent"
)


def operator_fields(t):
    return {SPELLINGS.get(k, k): v for k, v in (vars(t) | derived_fields(t)).items()}


def operator_struct(t, size, batch=6, split=SPLIT, **changes):
    data = bytearray(size)
    parts = {"tiling": operator_fields(t) | changes, "run": split | {"batch": batch, "hasBias": 1}}
    for part, values in parts.items():
        layout, start = OPERATOR_STRUCTS[size].fields[part]
        for name, value in values.items():
            kind, offset = layout.fields[name]
            struct.pack_into(kind.char, data, start + offset, value)
    return bytes(data)


@needs_the_vendors_files
def test_the_layouts_have_the_published_offsets():
    published = json.loads((SHARED / "operator_structs.json").read_text())
    for listing in (value for value in published.values() if isinstance(value, dict)):
        ours = [
            [start + offset, kind.name, name]
            for layout, start in OPERATOR_STRUCTS[listing["bytes"]].fields.values()
            for name, (kind, offset) in layout.fields.items()
        ]
        assert ours == [[at, kind, name.split(".")[1]] for at, kind, name in listing["fields"]]


@pytest.mark.parametrize("size", [600, 608])
def test_the_operators_struct(tmp_path, size):
    path = tmp_path / "t.bin"
    path.write_bytes(operator_struct(TILING, size))
    (stored,) = read_stored(path)
    assert (stored.tiling, stored.setting, stored.split._asdict()) == (
        TILING,
        {"batch": 6, "bias": True},
        SPLIT,
    )
    for change, message in (({"outputOrder": 1}, "row mode"), ({"hoL0": 2}, "for the 950")):
        path.write_bytes(operator_struct(TILING, size, **change))
        with refused(message):
            aj.read_tilings(path)


def log_of(t, operator="Conv3DV2", batch=6, **extra):
    prefix = f"[DEBUG] OP(7,python3):2026-01-01 [engine.cpp:1][7] OpName:[{operator}] "
    fields = [f"{k}: {v}" for k, v in (operator_fields(t) | extra).items()]
    run = ", ".join(f"{k}: {v}" for k, v in SPLIT.items())
    lines = [
        f"{prefix}shapeInfo: {', '.join(part)}"
        for part in (fields[:20], fields[20:40], fields[40:])
    ]
    first = f"{prefix}Tiling is: batch: {batch}, {run}, strideH: 1, strideW: 1, hasBias: 1, k0: 16"
    return "\n".join(
        [first, *lines, f"{prefix}weight desc: format: x, dtype: DT_BF16.", *lines, ""]
    )


def test_a_log_gives_each_tiling_once_and_skips_those_of_other_kinds(tmp_path):
    other = dataclasses.replace(TILING, singleCoreDo=1)
    path, skipped = tmp_path / "op.log", []
    path.write_text(
        log_of(TILING) * 3
        + log_of(other, "Conv2DV2")
        + log_of(other, hoL0=4)
        + "[DEBUG] OP(7,python3): [engine.cpp:2] Entering HW_Mode.\n"
        + log_of(other)
        + log_of(TILING, batch=2)
    )
    found = read_stored(path, skipped.append)
    assert [(each.tiling, each.setting["batch"]) for each in found] == [(TILING, 6), (TILING, 2)]
    assert found[0].setting == {"batch": 6, "bias": True, "dtype": "bfloat16"}
    assert found[0].split._asdict() == SPLIT
    assert [
        word in text for word, text in zip(("Conv2DV2", "950", "row mode"), skipped, strict=True)
    ] == [True] * 3
    with pytest.warns(UserWarning, match="Skipped"):
        assert aj.read_tilings(path) == [TILING] * 2


@needs_the_vendors_files
def test_the_published_entries_are_read_and_one_is_written_back(tmp_path):
    (source,) = SHARED.glob("*_runtime_kb.json")
    pointwise, stored = read_stored(source)
    assert "pointwise" in pointwise.note
    assert stored.setting == {"batch": 16, "dtype": "bfloat16", "bias": True, "soc": "Ascend910B2"}
    path = shutil.copy(source, tmp_path)
    problem = aj.Conv3DProblem((16, 64, 22, 130, 130), (64, 64, 3, 3, 3), dtype="bf16", bias=True)
    aj.write_tiling(path, stored.tiling, problem, soc="910B2")
    before, after = ([*map(json.loads, open(each))] for each in (source, path))  # noqa: SIM115
    assert after == before
    (logged,) = read_stored(SHARED / "operator.log")
    assert logged.setting == {"batch": 2, "bias": True, "dtype": "float16"}


def test_a_knowledge_base_keeps_its_other_entries(tmp_path):
    path = tmp_path / "Ascend910B1_24_AiCore_Conv3D_runtime_kb.json"
    theirs = '{"id":41, "info_dict":{"aDtype":2}, "knowledge":{"x":1.50}, "op":"Conv3D"}\n'
    path.write_text(theirs)
    aj.write_tiling(path, dataclasses.replace(TILING, singleCoreDo=1), PROBLEM)
    aj.write_tiling(path, TILING, PROBLEM)
    first, second = path.read_text().splitlines(keepends=True)
    assert (first, json.loads(second)["id"]) == (theirs, 42)
    (stored,) = read_stored(path, lambda reason: None)
    assert (stored.tiling, stored.split._asdict(), stored.setting["soc"]) == (
        TILING,
        SPLIT,
        "Ascend910B1",
    )
    for tiling, keywords, message in (
        (dataclasses.replace(TILING, singleCoreM=32), {}, "even chunks"),
        (TILING, {"soc": "910B3"}, "is named for Ascend910B1"),
    ):
        with refused(message):
            aj.write_tiling(path, tiling, PROBLEM, **keywords)
    assert path.read_text() == first + second


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_a_header_compiles_whatever_its_layers_are_called(tmp_path):
    names = [
        "conv.1",
        "conv 1",
        "conv-1",
        "*/ int x;\n#error no",
        "ends in ??/",
        "ends in \\",
        "层",
        "class",
    ]
    write_header(
        tmp_path / "1 net.h",
        [NamedTiling(name, TILING, PROBLEM) for name in names],
        aj.get_soc("A2"),
    )
    (tmp_path / "main.cpp").write_text(
        '#include "1 net.h"\nusing namespace tilings_1_net;\n'
        f'static_assert(k_conv_1.kL0 == {TILING.kL0} && k_conv_1_1.singleCoreM == 27, "");\n'
        'static_assert(k_class.batchDim == 3 && k_ends_in.mDim == 3 && k_layer.hasBias, "");\n'
    )
    command = ["c++", "-std=c++11", "-trigraphs", "-Wall", "-Werror", "-fsyntax-only", "main.cpp"]
    subprocess.run(command, cwd=tmp_path, check=True)
