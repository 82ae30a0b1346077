"""Cast to and from the 8-bit floats and the 4-bit types, and from int32 with a scale."""

import jax
import ml_dtypes
import numpy as np
import pytest

import ascendjax as aj
from tests.reference import narrow
from tests.support import BF16, assert_same_bits, refused

FIVE_MODES = ["RINT", "FLOOR", "CEIL", "ROUND", "TRUNC"]
FLOAT8 = [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
ALL_16_BITS = np.arange(2**16, dtype=np.uint16)
ALL_8_BITS = np.arange(256, dtype=np.uint8)


def cast(*arguments, **keywords):
    return np.asarray(aj.cast(*arguments, soc="350", **keywords))


def float32_patterns(step=1):
    """Every top half, which holds all that an 8-bit type keeps, over some decisive low halves."""
    lows = np.uint32([0, 1, 0x3FFF, 0x8000, 0xA000, 0xFFFF])
    return ((ALL_16_BITS[::step].astype(np.uint32) << 16)[:, None] | lows[None]).ravel().view("f4")


def assert_same_values(actual, expected):
    """NaNs match whatever their bits, and zeros must have the same sign."""
    actual, expected = (np.asarray(each).astype("float32") for each in (actual, expected))
    np.testing.assert_array_equal(actual, expected)
    is_number = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[is_number]), np.signbit(expected[is_number]))


@pytest.mark.parametrize("dtype", FLOAT8)
def test_every_pattern_to_and_from_float8(dtype):
    x = float32_patterns()
    with np.errstate(invalid="ignore", over="ignore"):
        assert_same_values(cast(x, dtype), x.astype(dtype))
        largest = float(ml_dtypes.finfo(dtype).max)
        clamped = np.nan_to_num(x).clip(-largest, largest).astype(dtype)
    assert_same_bits(cast(x, dtype, saturate=True), clamped)
    assert_same_values(cast(ALL_8_BITS.view(dtype), "float32"), ALL_8_BITS.view(dtype))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_every_pattern_of_hifloat8(dtype):
    expected = [narrow.hifloat8_value(code) for code in range(256)]
    assert_same_values(cast(ALL_8_BITS, dtype, src_dtype="hifloat8"), np.array(expected))


@pytest.mark.parametrize("mode", ["ROUND", "HYBRID"])
@pytest.mark.parametrize("saturate", [False, True])
@pytest.mark.slow
def test_every_pattern_to_hifloat8(mode, saturate):
    for x in (ALL_16_BITS.view("float16"), float32_patterns(step=4)):
        expected = np.uint8([narrow.hifloat8_code(value, mode, saturate) for value in x])
        assert_same_bits(cast(x, "hifloat8", mode, saturate=saturate), expected)


def test_hifloat8_and_e1m2_agree_with_the_oracle_that_the_vendors_goldens_use():
    en_dtypes = pytest.importorskip("en_dtypes")
    with np.errstate(invalid="ignore", over="ignore"):
        for x in (ALL_16_BITS.view("float16"), float32_patterns()):
            assert_same_bits(cast(x, "hifloat8"), x.astype(en_dtypes.hifloat8).view("uint8"))
        x = ALL_16_BITS.view(BF16)
        x = x[~np.isnan(x)]
        expected = x.astype("float32").astype(en_dtypes.float4_e1m2).view("uint8")
    assert_same_bits(cast(x, "float4_e1m2"), expected)


def test_worked_examples_of_hifloat8():
    x = np.float32([1.0625, -0.3, 15.5, 18, 100, 40959, 2**-23, 40960, -0.0])
    assert cast(x, "hifloat8").tolist() == [0x09, 0xB2, 0x40, 0x41, 0x4A, 0x6E, 0x01, 0x6F, 0]
    hybrid = lambda x: aj.fake_cast(x, "hifloat8", "HYBRID", soc="350").tolist()
    assert hybrid(np.float32([17, 17.031248, 16])) == [20, 16, 20]
    assert hybrid(np.float16([16, 17, 17.015625])) == [16, 20, 16]


@pytest.mark.parametrize("name", narrow.FLOAT4)
@pytest.mark.parametrize("mode", FIVE_MODES)
def test_every_pattern_to_a_4_bit_float(name, mode):
    x = ALL_16_BITS.view(BF16)
    assert_same_bits(cast(x, name, mode).view("uint8"), narrow.float4_codes(x, name, mode))


@pytest.mark.parametrize("name", narrow.FLOAT4)
def test_every_pattern_of_a_4_bit_float(name):
    codes = ALL_8_BITS[:16].view("uint8" if name == "float4_e1m2" else ml_dtypes.float4_e2m1fn)
    sizes = np.float32(narrow.FLOAT4[name])
    assert_same_bits(
        cast(codes, "bfloat16", src_dtype=name), np.hstack([sizes, -sizes]).astype(BF16)
    )


@pytest.mark.parametrize("saturate", [False, True])
@pytest.mark.parametrize(
    ("source", "mode"), [("int16", "NONE"), *(("float16", m) for m in FIVE_MODES)]
)
def test_every_pattern_to_int4(source, mode, saturate):
    x = ALL_16_BITS.view(source)
    result = cast(x, "int4", mode, saturate=saturate)
    assert result.dtype == ml_dtypes.int4
    np.testing.assert_array_equal(result.astype("int8"), narrow.int4_values(x, mode, saturate))


@pytest.mark.parametrize("dtype", ["float16", "int16", BF16], ids=str)
@pytest.mark.parametrize("copies", [1, 2**18])
def test_every_pattern_of_int4(dtype, copies):
    values = np.tile(np.arange(-8, 8), copies)
    assert_same_bits(cast(values.astype(ml_dtypes.int4), dtype), values.astype(dtype))


@pytest.mark.parametrize("scale", [0.1, -3, 2**-24])
def test_int32_with_its_scale(scale):
    rng = np.random.default_rng(0)
    x = rng.integers(-(2**31), 2**31, 20_000).astype("int32") >> rng.integers(
        0, 31, 20_000, "int32"
    )
    with np.errstate(over="ignore"):
        expected = (np.float32(x) * np.float32(np.float16(scale))).astype("float16")
    assert_same_bits(aj.cast(x, "float16", "FLOOR", scale=scale), expected)
    assert aj.cast(np.int32([100000, 2**30]), "half", scale=0.1, saturate=True).tolist() == [
        10000,
        65504,
    ]


@pytest.mark.parametrize("name", ["int4", "float4_e1m2", "float4_e2m1"])
def test_a_block_holds_64_values_of_4_bits(name):
    x = np.ones(256, "float16" if name == "int4" else BF16)
    strides = aj.UnaryRepeatParams(dstBlkStride=2, dstRepStride=4)
    written = cast(x, name, mask=66, repeat_time=2, repeat_params=strides).astype("float32") != 0
    assert np.flatnonzero(written[:256]).tolist() == [*range(64), 128, 129]
    assert np.flatnonzero(written[256:]).tolist() == [*range(64), 128, 129]
    with refused("in pairs"):
        cast(x, name, mask=65, repeat_time=1)
    with refused("must be even"):
        cast(x, name, count=3)


@pytest.mark.parametrize(
    ("dtype", "via", "expected"),
    [
        ("float8_e4m3fn", None, [1.25, -5.5]),
        ("float8_e5m2", None, [1.25, -5]),
        ("hifloat8", None, [1.25, -5.5]),
        ("float4_e2m1", "bfloat16", [1.5, -6]),
        ("float4_e1m2", "bfloat16", [1.25, -1.75]),
        ("int4", "float16", [1, -5]),
    ],
)
def test_fake_cast(dtype, via, expected):
    quantise = jax.jit(lambda x: aj.fake_cast(x, dtype, via=via, soc="350"))
    values, slopes = jax.jvp(quantise, [np.float32([1.3, -5.4])], [np.float32([1, 1])])
    assert (values.tolist(), slopes.tolist()) == (expected, [1, 1])


@pytest.mark.parametrize("dtype", ["int4", "hifloat8", "float8_e4m3fn", "float4_e2m1"])
def test_stacks_are_judged_bit_for_bit(dtype):
    source = {"int4": "float16", "float4_e2m1": BF16}.get(dtype, "float32")
    x = np.random.default_rng(0).normal(0, 3, (5, 64)).astype(source)
    actual = np.array(cast(x, dtype))
    actual.view("uint8")[3, 7] ^= 1
    result = aj.validate_batch("cast", x, actual, dtype=dtype, soc="350")
    assert result.elements.tolist() == [[3, 7]]
    assert "FAILED" in result.explain()


@pytest.mark.parametrize(
    ("x", "dtype", "keywords", "message"),
    [
        (np.float32([1]), "float8_e5m2", {}, "but is on 350"),
        (np.float32([1]), "hifloat8", {"round_mode": "RINT", "soc": "350"}, "ROUND or HYBRID"),
        (np.int8([1]), "float16", {"src_dtype": "hifloat8", "soc": "350"}, "takes uint8 values"),
        (np.int32([1]), "float16", {}, "give scale"),
        (np.int32([1]), "float16", {"scale": 1e6}, "that float16 holds"),
        (np.float32([1]), "float16", {"scale": 2}, "only for int32"),
    ],
)
def test_refusals(x, dtype, keywords, message):
    with refused(message):
        aj.cast(x, dtype, **keywords)
