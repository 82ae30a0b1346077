import dataclasses
import json
import struct

import pytest

import ascendjax as aj
from ascendjax.io.tilings.binary import API_STRUCT
from ascendjax.io.tilings.layers import read_layers
from tests.conv.cases import random_case
from tests.support import DATA, ROOT, published_tiling, refused

LOG = (DATA / "tiling.log").read_text()
PUBLISHED = published_tiling()
FIELDS = vars(PUBLISHED)
LOGGED = dataclasses.replace(
    aj.get_tiling(aj.Conv3DProblem((1, 24, 4, 9, 9), (40, 24, 3, 3, 3), padding=1)),
    singleCoreCo=40,
    singleCoreDo=1,
    singleCoreM=81,
    mL0=48,
    kL0=96,
    nL0=48,
    kAL1=288,
    kBL1=864,
    nBL1=48,
    mAL1=96,
    pBufferFlag=11,
    bl1FullLoad=1,
    al1FullLoad=0,
    iterateMNOrder=0,
    biasFullLoadFlag=1,
)
API_NAMES = {
    "kernelD": "orgkD",
    "kernelH": "orgkH",
    "kernelW": "orgkW",
    "singleCoreCo": "singleCo",
    "singleCoreDo": "singleDo",
    "singleCoreM": "singleM",
    "mAL1": "mAL1Value",
    "nBL1": "nBL1Value",
}


def api_log(tiling, process=7):
    prefix = f"[DEBUG] ASCENDC({process},python3):2026-03-02-10:15:07.1 [base.cpp:12][Print] "
    fields = vars(tiling) | {"isWeightBypass": int(tiling.kBL1 == 0)}
    return [f"{prefix}{API_NAMES.get(name, name)}: {value}\n" for name, value in fields.items()]


@pytest.fixture
def read(tmp_path):
    def saved_and_read(content, name="t.txt"):
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return aj.read_tilings(tmp_path / name)

    return saved_and_read


@pytest.mark.parametrize("name", ["t.json", "t.bin", "t"])
def test_round_trip(tmp_path, name):
    for problem, tiling in map(random_case, range(20)):
        aj.write_tiling(tmp_path / name, tiling, problem)
        assert aj.read_tilings(str(tmp_path / name)) == [tiling]


@pytest.mark.parametrize("name", ["tiling_v1.json", "tiling_v1.bin", "published_tiling.json"])
def test_stored_files_keep_opening(name):
    assert aj.read_tilings(DATA / name) == [PUBLISHED]


def test_the_struct_holds_the_derived_fields_at_their_offsets(tmp_path):
    aj.write_tiling(tmp_path / "t.bin", dataclasses.replace(PUBLISHED, kAL1=1152, iterateMNOrder=1))
    data = (tmp_path / "t.bin").read_bytes()
    assert len(data) == 312
    assert struct.unpack_from("<QI4xQ", data, 0) == (20, 64, 128)
    assert struct.unpack_from("<16I", data, 160) == (
        512,
        32,
        64,
        1152,
        576,
        1728,
        1728,
        64,
        512,
        108,
        108,
        1,
        1,
        8,
        4,
        1024,
    )
    assert struct.unpack_from("<7Q", data, 224) == (2048, 9, 1081600, 270400, 2080, 16900, 16384)
    assert struct.unpack_from("<4Ib5B", data, 280) == (11, 1, 64, 64, 0, 0, 0, 0, 1, 0)


def test_the_struct_matches_the_inferred_layout():
    path = ROOT.parent / "shared" / "data" / "struct_layout.json"
    if not path.exists():
        pytest.skip("the table of the struct's layout is not distributed with this project")
    members = [(f["name"], f["type"], f["offset"]) for f in json.loads(path.read_text())["fields"]]
    assert [(name, kind.name, at) for name, (kind, at) in API_STRUCT.fields.items()] == members


@pytest.mark.parametrize(
    "content",
    [
        FIELDS,
        [{"fields": FIELDS}],
        {name: float(value) for name, value in FIELDS.items()} | {"kAL1Tail": 576},
        json.dumps(FIELDS, indent=1).replace("\n", "\r\n").encode("utf-8-sig"),
    ],
)
def test_json_as_users_save_it(read, content):
    assert read(content) == read(content, "t.JSON") == [PUBLISHED]


@pytest.mark.parametrize(
    "content",
    [
        LOG,
        LOG.replace("\n", "\r\n").encode("utf-8-sig"),
        LOG.replace(", kernelD", ",\nkernelD").replace(": ", ":\N{NO-BREAK SPACE}"),
        "\x1b[32m" + LOG + "batchDim: 1, doDim: 4, mDim: 1, nDim: 1, groupDim: 1\n",
        LOG + "[DEBUG] OP(4021,python3):now [a.cpp:1][Run] runinfo: strideH: 1, strideW: 1\n",
        LOG.encode("utf-16"),
        ("\u5377\u79ef\n" + LOG).encode("gbk"),
        b"caf\xe9\n" + LOG.encode(),
        "".join(api_log(LOGGED)),
        "".join(line.split("] ")[-1] for line in api_log(LOGGED)),
    ],
)
def test_logs_as_users_paste_them(read, content):
    assert read(content) == [LOGGED]


def test_a_log_may_hold_several(read):
    bypass = dataclasses.replace(PUBLISHED, kBL1=0, nBL1=0)
    other = dataclasses.replace(LOGGED, mL0=32)
    assert read(LOG * 2 + LOG.replace("mL0: 48", "mL0: 32")) == [LOGGED, LOGGED, other]
    assert read("".join(api_log(bypass) + api_log(LOGGED))) == [bypass, LOGGED]
    interleaved = zip(api_log(bypass, 1), api_log(LOGGED, 2), strict=True)
    assert read("".join(a + b for a, b in interleaved)) == [bypass, LOGGED]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({k: v for k, v in FIELDS.items() if k != "kL0"}, "lacks kL0"),
        (FIELDS | {"kLO": 16}, "unknown field 'kLO'; did you mean kL0"),
        (FIELDS | {"kL0": "32"}, "kL0 is '32', not a whole number"),
        (FIELDS | {"kL0": 10**30}, "kL0 does not fit 64 bits"),
        (FIELDS | {"padTop": 1}, "padUp as both 0 and 1"),
        (FIELDS | {"cin1InAL1": 3}, "cin1InAL1=3 contradicts .* make it 4"),
        (FIELDS | {"hoL0": 2, "mMode": 0}, "for the 950"),
        ({"format_version": 2, "fields": FIELDS}, "upgrade ascendjax"),
        ({"fields": [1]}, "must be a JSON object"),
        ('{"mL0": 16, "mL0": 32}', "mL0 as both 16 and 32"),
        ('{"mL0": NaN}', "mL0 is nan"),
        ('{"mL0": 16,}', "not valid JSON.*line 1"),
        (LOG.replace("kL0: 96, ", ""), "from line 2 lacks kL0"),
        (LOG.replace("kL0: 96", "kL0: 96.5"), "lacks kL0"),
        (LOG.replace("kBL1: 864", "kBL1: 1,728"), "lacks kBL1"),
        (LOG.replace("BypassFlag: 0", "BypassFlag: 1"), "bl1BypassFlag=1 contradicts"),
        (LOG.replace("mUB: 0", "strideW: 2"), "line 3.*strideW"),
        (LOG.splitlines()[1].replace("orgDo: 4", "orgDo: 5") + "\n" + LOG, "line 3: orgDo is 4"),
        (LOG.replace("mL0", "hoL0"), "for the 950"),
        ("nothing here", "holds no tiling"),
        (bytes(320), "320 bytes, but the binary struct takes 312"),
    ],
)
def test_refusals(read, content, message):
    with refused(message):
        read(content)


def test_a_field_too_large_for_the_struct_writes_nothing(tmp_path):
    with refused("mL0=4294967296 does not fit its uint32"):
        aj.write_tiling(tmp_path / "t.bin", dataclasses.replace(PUBLISHED, mL0=2**32))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"padding": 1}, r"layer 0 \(stem\): unknown key 'padding'"),
        ({"out_DHW": [4, 8, 8]}, r"give \[2, 6, 6\]"),
        ({"groups": 3}, "groups=3"),
        ({"H": "8"}, "sequence of integers"),
        ({"bias": "no"}, "True or False"),
    ],
)
def test_a_bad_layer_is_named(tmp_path, change, message):
    layer = {"layer": "stem", "N": 1, "Cin": 3, "D": 4, "H": 8.0, "W": 8, "Cout": 8, "kernel": 3}
    (tmp_path / "net.json").write_text(json.dumps([layer | {"remarks": "ours"} | change]))
    with refused(message):
        read_layers(tmp_path / "net.json")


def test_a_version_in_quotes_is_not_taken_for_a_newer_one(read):
    with refused("write it as a number"):
        read({"format_version": "1", "fields": FIELDS})
