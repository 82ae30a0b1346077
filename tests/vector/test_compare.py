import operator

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ascendjax as aj
from ascendjax.vector import bitmask
from tests.reference import vector as ref
from tests.support import (
    BF16,
    assert_same_bits,
    bits,
    every_pattern,
    published_examples,
    random_bits,
    refused,
)

MASK_ACTS = {
    "A2": False,
    "A3": False,
    "350": True,
    "200I": True,
    "inference": False,
    "training": False,
}
F32 = np.zeros(128, "float32")


def edge_values(dtype):
    """Patterns around zero, the subnormals, the infinities and each 32-bit word's ends."""
    dtype = np.dtype(dtype)
    width = 8 * dtype.itemsize
    centres = [0, 2 ** (width // 2 - 1), 2 ** (width // 2)]
    if "float" in dtype.name:
        centres += bits(np.array([1, np.inf, np.nan], dtype)).tolist()
    near = [
        c + step + sign for c in centres for step in (-1, 0, 1) for sign in (0, 2 ** (width - 1))
    ]
    return np.resize(np.array([v % 2**width for v in near], f"uint{width}"), 48).view(dtype)


@pytest.mark.parametrize("mode", ref.MODES)
@pytest.mark.parametrize(
    ("dtype", "soc"), [("float16", "A2"), (BF16, "350"), ("int16", "350"), ("uint16", "350")]
)
@pytest.mark.slow
def test_every_16_bit_pattern(dtype, soc, mode):
    a = every_pattern(dtype)
    edges = np.broadcast_to(edge_values(dtype)[:, None], (48, a.size))
    b = np.vstack([a, np.roll(a, 1), np.roll(a, 2**15), random_bits(a.shape, dtype), edges])
    assert_same_bits(aj.compare(a, b, mode, soc=soc), ref.compare(a, b, mode, soc == "350"))


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize(
    "dtype", ["int8", "uint8", "int32", "uint32", "float32", "int64", "uint64", "float64"]
)
@pytest.mark.slow
def test_every_pair_of_edge_values(dtype, x64):
    a, b = (grid.ravel() for grid in np.meshgrid(edge_values(dtype), edge_values(dtype)))
    with jax.enable_x64(x64):
        for mode in ref.MODES:
            assert_same_bits(aj.compare(a, b, mode, soc="350"), ref.compare(a, b, mode, True))


def test_subnormals_are_not_zero_inside_a_callers_jit():
    tiny = np.full(64, 1e-45, "float32")
    assert jax.jit(lambda a, b: aj.compare(a, b, "GT"))(tiny, 0 * tiny).tolist() == [255] * 8


@pytest.mark.parametrize(("soc", "byte"), [("A2", 0), ("A3", 0), ("350", 255), ("training", 255)])
def test_ne_with_a_nan(soc, byte):
    assert aj.compare(F32 + np.nan, F32, "NE", soc=soc).tolist() == [byte] * 16


@pytest.mark.parametrize("mode", ref.MODES)
def test_operators(mode):
    a, b = np.random.default_rng(0).choice(np.float16([0, 1, np.nan]), (2, 3, 128))
    apply, expected = getattr(operator, mode.lower()), ref.compare(a, b, mode, True)
    assert_same_bits(jax.vmap(apply)(aj.LocalTensor(a), aj.LocalTensor(b, soc="350")), expected)
    assert_same_bits(apply(a, aj.LocalTensor(b, soc="350")), expected)
    assert_same_bits(apply(aj.LocalTensor(a), b), ref.compare(a, b, mode, False))


@given(st.data())
def test_strided_repeats(data):
    soc = data.draw(st.sampled_from(list(MASK_ACTS)))
    dtype = np.dtype(data.draw(st.sampled_from(["float16", "float32"])))
    mode, lanes = data.draw(st.sampled_from(ref.MODES)), 256 // dtype.itemsize
    repeats, strides = data.draw(st.integers(0, 3)), data.draw(st.tuples(*[st.integers(0, 9)] * 6))
    word = st.integers(0, 2**64 - 1)
    words = st.tuples(word, word if lanes == 128 else st.just(0))
    mask = data.draw(st.integers(0, 130) | words | words.map(lambda pair: [*pair, 0, 0]))
    a, b = np.random.default_rng(1).choice(np.array([-1, 0, 1, np.nan], dtype), (2, 1400))

    first = ref.read_repeats(a[16:], repeats, strides[1], strides[4])
    second = ref.read_repeats(b, repeats, strides[2], strides[5])
    expected = ref.compare(first, second, mode, soc not in ("A2", "A3"))
    if MASK_ACTS[soc]:
        expected &= np.packbits(
            np.array(ref.mask_lanes(mask, lanes) * repeats, bool), bitorder="little"
        )
    params = aj.BinaryRepeatParams(*strides)
    result = aj.compare(
        aj.LocalTensor(a)[16],
        b,
        mode,
        mask=mask,
        repeat_time=repeats,
        repeat_params=params,
        soc=soc,
    )
    assert_same_bits(result, expected)


@pytest.mark.parametrize("dst_type", ["uint8", "int8"])
def test_a_kernels_offsets_and_dst_port_directly(dst_type):
    a, b, before = (
        random_bits(512, "float32"),
        random_bits(256, "float32", 1),
        random_bits(96, dst_type),
    )
    dst, src = aj.LocalTensor(before), aj.LocalTensor(a)
    expected = before.copy()
    expected[32:48] = ref.compare(a[256:384], b[:128], "LT", False).view(dst_type)
    assert_same_bits(aj.compare(src[128][128], b, "lt", count=128, dst=dst[32]), expected)
    assert_same_bits(aj.compare(a, b, "LT", count=0, dst=dst), before)


@pytest.mark.parametrize(
    ("soc", "dtype", "count", "ones", "zeros"),
    [
        ("200I", "float32", 64, 8, 8),
        ("200I", "float32", 128, 16, 0),
        ("350", "int64", 32, 4, 4),
        ("A2", "float32", 64, 8, 0),
    ],
)
def test_writes_past_the_result(soc, dtype, count, ones, zeros):
    a, dst = np.zeros(count, dtype), np.full(32, 9, "uint8")
    result = aj.compare(a, a, "EQ", dst=dst, soc=soc)
    assert result.tolist() == [255] * ones + [0] * zeros + [9] * (32 - ones - zeros)
    with refused(f"writes {ones + zeros}"):
        aj.compare(a, a, "EQ", dst=dst[: ones + zeros - 1], soc=soc)


def test_masked_out_lanes_may_lie_past_the_buffer_only_where_the_mask_acts():
    short = F32[:12]
    assert aj.compare(short, short, "EQ", mask=12, repeat_time=1, soc="350")[:3].tolist() == [
        255,
        15,
        0,
    ]
    with refused("src0 has 12 elements, but the call reads 64"):
        aj.compare(short, short, "EQ", mask=12, repeat_time=1, soc="A2")


def test_published_values():
    examples = published_examples("Compare", "Compare(cmpmask register)", "GetCmpMask")
    for example in (e for e in examples if "table" not in e["params"]):
        params, right = example["params"], example["right"]
        a, b = (np.resize(np.float32(example["inputs"][name]), 64) for name in ("src0", "src1"))
        form = {"count": 64}
        if mask := params.get("mask_bits", params.get("mask")):
            form = {"mask": mask, "repeat_time": 1, "repeat_params": params.get("repeat_params")}
        assert aj.compare(a, b, params["mode"], soc="350", **form)[: len(right)].tolist() == right


def test_published_boundary_tables():
    for example in published_examples("Compare", "Reg.Compare"):
        params = example["params"]
        if "table" in params:
            dtype = {"half": "float16", "float": "float32"}.get(params["dtype"], params["dtype"])
            axes = [np.array(example["inputs"][name]).astype(dtype) for name in ("src0", "src1")]
            a, b = np.meshgrid(*axes, indexing="ij")
            result = aj.compare(
                np.resize(a, 128),
                np.resize(b, 128),
                params["mode"],
                soc=params["product"][-3:].strip("/"),
            )
            assert aj.unpack_bits(result, a.size).reshape(a.shape).tolist() == example["right"]


def test_published_masks():
    ones = np.ones(128, "float16")
    for example in published_examples("mask"):
        result = aj.compare(
            ones, ones, "EQ", mask=example["inputs"]["mask_bits"], repeat_time=1, soc="350"
        )
        assert np.flatnonzero(aj.unpack_bits(result)).tolist() == example["right"]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        (
            {"count": 100},
            "count=100 float32 values is 400 bytes, not a multiple of 256; pad to 128",
        ),
        ({"src0": F32[:100], "src1": F32[:100]}, "400 bytes, not a multiple of 256"),
        ({"count": 192}, "src0 has 128 elements, but the call reads 192"),
        ({"count": 128, "src1": aj.LocalTensor(F32)[8]}, "src1 has 120 elements from offset 8"),
        ({"count": -64}, "at least 0"),
        ({"count": 64.0}, "static integer"),
        ({"src1": F32[:64]}, "src0 has 128 elements and src1 has 64"),
        ({"src1": F32.astype("float16")}, "src0 is float32 and src1 is float16"),
        ({"src1": np.float32(1)}, "is a scalar"),
        ({"src0": np.stack([F32] * 2), "src1": np.stack([F32] * 3)}, "do not broadcast"),
        (
            {"src0": F32.view("int32"), "src1": F32.view("int32")},
            "A2 takes int32 only with EQ.*350",
        ),
        (
            {"src0": F32.view("i1"), "src1": F32.view("i1"), "repeat_time": 1, "soc": "350"},
            "with repeat_time",
        ),
        ({"mode": "LESS"}, "not a CmpMode"),
        ({"mask": 64}, "belong with repeat_time"),
        ({"count": 64, "repeat_time": 1}, "give only one"),
        ({"repeat_time": 256}, "at most 255"),
        ({"repeat_time": 2, "repeat_params": (1, 1, 1, 8, 8, 9)}, "src1 has 128 .* reads 136"),
        ({"repeat_time": 1, "repeat_params": (1, 1, 1, 8, 8, 256)}, "src1RepStride=256"),
        ({"repeat_time": 1, "mask": [1, 1]}, r"mask\[1\] must be 0"),
        ({"repeat_time": 1, "mask": [1, 0, 0]}, "two or four"),
        ({"repeat_time": 1, "mask": [2**64, 0]}, "two or four uint64"),
        ({"dst": np.zeros(16, "uint16")}, "uint8 or int8"),
        (
            {"dst": aj.LocalTensor(np.zeros(40, "uint8"))[32]},
            "8 elements from offset 32.*writes 16",
        ),
        ({"src0": aj.LocalTensor(F32, soc="350"), "soc": "A2"}, "different chips"),
        ({"src0": np.tile(F32, 192), "src1": np.tile(F32, 192), "strict": True}, "199680 B"),
    ],
)
def test_refusals(keywords, message):
    with refused(message):
        aj.compare(**({"src0": F32, "src1": F32, "mode": "LT"} | keywords))


def test_int32_equality_on_a2():
    a = np.arange(64, dtype="int32") + 2**30
    assert aj.compare(a, a & ~1, aj.CmpMode.EQ, strict=True).tolist() == [0b0101_0101] * 8


def test_local_tensor_refusals():
    with refused("offset=4 float32 values is 16 bytes.*multiple of 8"):
        aj.LocalTensor(F32)[4]
    with refused("at most 128"):
        aj.LocalTensor(F32)[136]
    with refused("operator form: not available on 200I"):
        operator.lt(aj.LocalTensor(F32, soc="200I"), aj.LocalTensor(F32))


@pytest.mark.parametrize("count", [0, 1, 8, 13, 32, 100])
def test_pack_and_unpack_bits(count):
    lanes = np.random.default_rng(count).random((3, count)) < 0.5
    packed = np.packbits(lanes, axis=-1, bitorder="little")
    assert_same_bits(aj.pack_bits(lanes), packed)
    assert_same_bits(aj.unpack_bits(packed.view("int8"), count), lanes)


def test_bit_helpers_refuse_other_types():
    with refused("boolean array"):
        aj.pack_bits(F32)
    with refused("uint8 or int8"):
        aj.unpack_bits(F32)


@pytest.mark.parametrize("shape", [(0,), (5,), (3, 128), (2, 1, 2500), (0, 64)])
def test_the_lowerings_for_a_tpu_pack_and_unpack_alike(shape):
    lanes = np.random.default_rng(0).random(shape) < 0.5
    packed = np.packbits(lanes, axis=-1, bitorder="little")
    assert_same_bits(jax.jit(bitmask.pack_by_matmul)(lanes), packed)
    assert_same_bits(aj.pack_bits(lanes), packed)
    for words in (packed, random_bits(shape, "uint32")):
        bits = np.unpackbits(words.view("uint8"), axis=-1, bitorder="little").view(bool)
        assert_same_bits(jax.jit(bitmask.unpack_by_matmul)(words), bits)
