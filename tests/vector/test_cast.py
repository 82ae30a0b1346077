import itertools

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

import ascendjax as aj
from ascendjax.core.dtypes import as_dtype
from tests.reference.vector import element
from tests.support import (
    BF16,
    assert_same_bits,
    every_pattern,
    published_examples,
    random_bits,
    refused,
)

R5, NONE = ["RINT", "FLOOR", "CEIL", "ROUND", "TRUNC"], ["NONE"]
A2 = {
    **dict.fromkeys(["f4 bf", "f4 i2", "f4 i4", "f4 f4", "f2 i2", "f2 i4", "bf i4"], R5),
    **dict.fromkeys(["f2 i1", "f2 u1", "i2 f2", "i4 f4"], R5 + NONE),
    **dict.fromkeys(["f2 f4", "bf f4", "i2 f4", "i1 f2", "u1 f2", "i4 i2"], NONE),
    "f4 f2": [*R5, "NONE", "ODD"],
}
ONLY_350 = {
    **dict.fromkeys(["f2 bf", "bf f2"], R5),
    **dict.fromkeys(["i1 i2", "i1 i4", "u1 u2", "u1 u4", "i2 u1", "i2 u4", "i2 i4"], NONE),
    **dict.fromkeys(["u2 u1", "u2 u4", "i4 u1", "i4 u2", "u4 u1", "u4 u2", "u4 i2"], NONE),
}
TYPES = {"bf": BF16} | {c: np.dtype(c) for c in ("f2", "f4", "i1", "u1", "i2", "u2", "i4", "u4")}


def hard_values(dtype):
    """Every 8- and 16-bit value; of 32-bit ones, each kind of tie with its neighbours."""
    if dtype.itemsize < 4:
        return every_pattern(dtype)
    # A one at each position is a tie for some width; the bits above make it odd, even or a carry.
    above = np.array([0, 2, 4, 6, 2**32 - 2, 2**32 - 4])
    ties = ((above[:, None] | 1) << np.arange(32)).reshape(-1, 1) + np.array([-1, 0, 1])
    if dtype.kind == "f":
        ties = np.arange(512)[:, None] << 23 | np.unique(ties % 2**23)
    else:
        ties = ties.reshape(-1, 1) % 2 ** np.arange(1, 33) * np.array([1, -1])[:, None, None]
    return np.append(ties.astype("u4"), random_bits((20_000,), "u4")).view(dtype)


def assert_same_values(actual, expected):
    actual = np.asarray(actual)
    with np.errstate(invalid="ignore"):
        is_nan = np.isnan(expected)
        np.testing.assert_array_equal(np.isnan(actual), is_nan)
    assert_same_bits(actual[~is_nan], expected[~is_nan])


@pytest.fixture
def reference():
    return pytest.importorskip("tests.reference.cast", reason="its oracle needs gfloat")


@pytest.mark.parametrize("pair", A2 | ONLY_350)
@pytest.mark.slow
def test_every_mode_agrees_with_the_oracle(pair, reference):
    source, target = (TYPES[code] for code in pair.split())
    x, soc = hard_values(source), "A2" if pair in A2 else "350"
    settings = list(itertools.product((A2 | ONLY_350)[pair], (False, True)))
    every = jax.jit(lambda x: [aj.cast(x, target, m, saturate=s, soc=soc) for m, s in settings])
    for actual, (mode, saturate) in zip(every(x), settings, strict=True):
        assert_same_values(actual, reference.cast(x, target, mode, saturate))


@pytest.mark.parametrize("soc", ["A2", "A3", "200I", "350"])
def test_only_the_listed_pairs_and_modes_are_taken(soc):
    table = (
        A2 if soc != "350" else {p: R5 if m == R5 + NONE else m for p, m in A2.items()} | ONLY_350
    )
    for source, target, mode in itertools.product(TYPES, TYPES, aj.RoundMode):
        # A misplaced mask is checked after the pair, and so stops an accepted call early.
        is_listed = mode.name in table.get(f"{source} {target}", [])
        with refused("belong with repeat_time" if is_listed else "modelled pairs|takes|give scale"):
            aj.cast(np.zeros(1, TYPES[source]), TYPES[target], mode, soc=soc, mask=1)


def test_refusals_name_a_way_out():
    with refused("float32 to int8 is not among the modelled pairs of A2; go via float16"):
        aj.cast(np.float32([1]), "int8")
    with refused("is on 350"):
        aj.cast(np.float16([1]), "bf16")
    with refused("pairs of training are not modelled"):
        aj.cast(np.float16([1]), "float", soc="training")
    with refused("float64 to float16"):
        aj.cast(np.ones(3), "half")
    with refused("dst is float32, but the result is float16"):
        aj.cast(np.float32([1]), "half", dst=np.float32([1]))


def test_defaults_saturate_integers_only():
    assert aj.cast(np.float32([1e9, 2.5]), "int16", "CAST_RINT").tolist() == [32767, 2]
    assert aj.cast(np.float32([1e9]), "half").tolist() == [np.inf]


def test_whole_numbers_keep_the_sign_of_zero_on_the_350_only():
    x = np.float32([-0.0, -0.25])
    assert_same_bits(aj.cast(x, "float"), np.float32([0, 0]))
    assert_same_bits(aj.cast(x, "float", soc="350"), np.float32([-0.0, -0.0]))


def test_a_nan_keeps_its_sign_and_leading_payload_and_turns_quiet():
    x = np.uint32([0xFF81_0000, 0x7F80_0001]).view("f4")
    assert np.asarray(aj.cast(x, "bf16")).view("u2").tolist() == [0xFFC1, 0x7FC0]


@pytest.mark.parametrize(("source", "target"), [("f2", "i4"), ("f4", "f2"), ("f2", "i1")])
def test_the_wider_type_sets_the_lanes_of_a_repeat(source, target, reference):
    x, dst = np.arange(2000).astype(source) / 7, random_bits((2000,), target)
    expected, values = dst.copy(), reference.cast(x, target, "CEIL", target != "f2")
    for repeat, lane in itertools.product(range(3), range(50)):
        to = 32 + element(repeat, lane, dst.itemsize, 2, 17)
        expected[to] = values[element(repeat, lane, x.itemsize, 1, 5)]
    strided = {"mask": 50, "repeat_time": 3, "repeat_params": [2, 1, 17, 5]}
    assert_same_bits(aj.cast(x, target, "CEIL", **strided, dst=aj.LocalTensor(dst)[32]), expected)
    lanes = 3 * 256 // max(x.itemsize, dst.itemsize)
    assert_same_bits(aj.cast(x, target, "CEIL", repeat_time=3), values[:lanes])


def test_the_rounding_survives_a_callers_jit():
    there_and_back = jax.jit(lambda x: aj.cast(x, "bf16").astype("f4"))
    assert there_and_back(np.float32([1 + 2**-10])).tolist() == [1]


def test_gradients_are_straight_through():
    x = jnp.float32([0.3, -7.7, 1e6])
    assert jax.grad(lambda x: aj.cast(x, "half", count=2).astype("f4").sum())(x).tolist() == [
        1,
        1,
        0,
    ]
    scales = jnp.float32([1e-12, 1e5, 3])
    values, pull = jax.vjp(lambda x: aj.fake_cast(x, "int8", "TRUNC", via="half"), x)
    assert_same_bits(values, np.float32([0, -7, 127]))
    assert_same_bits(pull(scales)[0], np.asarray(scales))


def test_fake_cast_gives_the_values_of_cast(reference):
    x = hard_values(np.dtype("f4"))
    with np.errstate(invalid="ignore"):
        expected = reference.cast(x, BF16, "FLOOR", False).astype("f4")
    assert_same_values(aj.fake_cast(x, "bf16", "FLOOR"), expected)
    with refused("only floats have gradients"):
        aj.fake_cast(np.int16([1]), "half")


def printed(values, dtype):
    limits = (ml_dtypes.finfo if "float" in dtype.name else np.iinfo)(dtype)
    words = [str(value).split("/")[0] for value in np.ravel(values)]
    numbers = [
        limits.min if "MIN" in word else limits.max if "MAX" in word else float(word)
        for word in words
    ]
    return np.array([float(number) for number in numbers]).astype(dtype)


@jax.disable_jit()
@pytest.mark.slow
def test_published_examples():
    checked = 0
    for example in published_examples("Cast", "Reg.Cast"):
        params, right = example["params"], example["right"]
        names = params["src_dtype"], params["dst_dtype"]
        is_odd = any(word in "".join(names) for word in ("int4", "64", "fp", "hif", "double"))
        # The two A2 tables of int16 to 8 bits are for pairs that its Cast page does not list.
        if is_odd or example["id"] in ("174", "175"):
            continue
        source, target = map(as_dtype, names)
        x, soc = printed(example["inputs"]["src"], source), params.get("product", "350")[:3]
        call = lambda *mode, x=x, target=target, soc=soc, **options: aj.cast(
            x, target, *mode, soc=soc.rstrip("/"), **options
        )
        if "table" in params:
            plain = None if soc == "A2/" else False
            results = [(call(saturate=plain), right["inf_nan_mode"])]
            results.append((call(saturate=True), right["saturation_mode"]))
        elif "expected_keyed_by" in params:
            results = [(call(mode, saturate=True), value) for mode, value in right.items()]
        else:
            options = {k: v for k, v in params.items() if "dtype" not in k and k != "mode"}
            results = [(call(params["mode"], **options), right)]
        for actual, values in results:
            values = [value or 0 for value in np.ravel(np.array(values, object))]
            if (source, target) == (BF16, "f4"):  # printed with a bfloat16's few digits
                values = printed(values, source).astype("f8")
            np.testing.assert_array_equal(
                np.asarray(actual, "f8"), printed(values, target).astype("f8"), example["id"]
            )
        checked += 1
    assert checked > 60


def test_a_negative_value_clips_on_its_way_to_a_wider_unsigned_type():
    assert aj.cast(np.int16([-5, 7]), "uint32", saturate=False, soc="350").tolist() == [0, 7]
