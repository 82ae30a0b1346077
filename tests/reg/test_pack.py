import jax
import numpy as np
import pytest

import ascendjax as aj
from tests.reference import vector as ref
from tests.support import assert_same_bits, every_pattern, random_bits, refused


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("part", ["LOWEST", "HIGHEST"])
@pytest.mark.parametrize("dtype", ["int16", "uint16", "int32", "uint32", "int64", "uint64"])
def test_all_six_pairs(dtype, part, x64):
    values = np.random.default_rng(0).permutation(every_pattern("uint16")).view(dtype)
    registers = values.reshape(-1, 256 // values.itemsize)
    with jax.enable_x64(x64):
        assert_same_bits(
            aj.reg.pack(registers, part), np.stack([ref.pack(r, part) for r in registers])
        )


def test_a_register_pair_fills_the_result():
    pairs = random_bits((3, 64), "int64")
    expected = np.stack([ref.pack(pair, "LOWEST") for pair in pairs])
    assert_same_bits(jax.jit(jax.vmap(aj.reg.pack))(aj.Words64(pairs)), expected)
    with jax.enable_x64():
        assert_same_bits(jax.jit(aj.reg.pack)(pairs), expected)


def test_nothing_saturates():
    assert aj.reg.pack(np.resize(np.int16([300, -1]), 128), aj.HighLowPart.LOWEST)[:2].tolist() == [
        44,
        255,
    ]


@pytest.mark.parametrize(
    ("lanes", "dtype", "part", "message"),
    [
        (64, "uint64", "HIGHEST", "takes only part=LOWEST"),
        (128, "uint32", "LOWEST", r"reshape it to \(-1, 64\)"),
        (64, "float32", "LOWEST", "float32 is not supported on 350"),
        (256, "uint8", "LOWEST", "uint8 is not supported"),
        (64, "uint32", "MIDDLE", "LOWEST or HIGHEST"),
    ],
)
def test_refusals(lanes, dtype, part, message):
    with refused(message):
        aj.reg.pack(np.zeros(lanes, dtype), part)
