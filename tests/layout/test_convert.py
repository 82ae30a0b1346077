import itertools

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ascendjax as aj
from tests.reference import layouts as ref
from tests.support import (
    BF16,
    assert_same_bits,
    every_pattern,
    published_examples,
    random_bits,
    refused,
)

FAMILIES = [(ref.MATRIX, (35, 21)), (ref.IMAGE, (18, 35, 2, 3)), (ref.VOLUME, (17, 35, 2, 3, 4))]
PAIRS = [(a, b, shape) for names, shape in FAMILIES for a, b in itertools.product(names, repeat=2)]


def test_the_enum_has_the_vendors_values():
    vendors = ["ND", "NZ", "NCHW", "NC1HWC0", "NHWC", "NCDHW", "NDC1HWC0", "FRACTAL_Z_3D"]
    assert [aj.DataFormat(value).name for value in range(8)] == vendors
    assert {f.name for f in aj.DataFormat} == {*ref.MATRIX, *ref.IMAGE, *ref.VOLUME}


@pytest.mark.parametrize(("src", "dst", "shape"), PAIRS)
@pytest.mark.slow
def test_every_pair_obeys_the_index_laws_and_zeroes_pad_lanes(src, dst, shape):
    logical = random_bits(shape, "float32")
    result = aj.convert_format(ref.store(logical, src, 8, fill=7), src.lower(), dst, shape=shape)
    assert_same_bits(result, ref.store(logical, dst, 8))


@given(st.data())
@pytest.mark.slow
def test_any_shape_dtype_c0_and_batch(data):
    names, example = data.draw(st.sampled_from(FAMILIES))
    src, dst = data.draw(st.permutations(names))[:2]
    shape = tuple(data.draw(st.integers(1, size)) for size in example)
    dtype = np.dtype(data.draw(st.sampled_from(["int8", "float16", BF16, "uint32", "int64", "f8"])))
    c0 = data.draw(st.none() | st.sampled_from([1, 3, 16]))
    items = random_bits((2, *shape), dtype)
    before, after = (
        np.stack([ref.store(item, name, c0 or 32 // dtype.itemsize) for item in items])[None]
        for name in (src, dst)
    )
    with jax.enable_x64(data.draw(st.booleans())):
        assert_same_bits(aj.convert_format(before, src, dst, shape=shape, c0=c0), after)


@pytest.mark.parametrize(
    ("dtype", "c0"),
    [(ml_dtypes.int4, 64), (ml_dtypes.float8_e5m2, 32), (bool, 32), (np.complex64, 4)],
)
def test_c0_fills_32_bytes_for_unusual_types(dtype, c0):
    logical = (np.arange(15).reshape(3, 5) % 4).astype(dtype)
    np.testing.assert_array_equal(
        aj.convert_format(logical, "ND", "NZ"), ref.store(logical, "NZ", c0)
    )


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["direct", "in a caller's jit"])
@pytest.mark.parametrize(("shape", "dst"), [((2**13, 8), "NZ"), ((1, 1, 256, 256), "NC1HWC0")])
def test_every_bfloat16_pattern_survives_padding(wrap, shape, dst, full_compile):
    logical, src = every_pattern(BF16).reshape(shape), "ND" if dst == "NZ" else "NCHW"
    assert_same_bits(
        wrap(lambda x: aj.convert_format(x, src, dst))(logical), ref.store(logical, dst)
    )


def test_shape_is_read_off_an_unblocked_array():
    logical = random_bits((3, 20, 2, 5), "int16")
    result = aj.convert_format(ref.store(logical, "HWCN"), aj.DataFormat.HWCN, 3)
    assert_same_bits(result, ref.store(logical, "NC1HWC0"))


def test_fractal_z_3d_may_come_in_its_four_axis_storage_shape():
    logical = random_bits((17, 20, 2, 1, 3), "float16")
    stored = ref.store(logical, "FRACTAL_Z_3D").reshape(-1, 2, 16, 16)
    assert_same_bits(
        aj.convert_format(stored, "FRACTAL_Z_3D", "NCDHW", shape=logical.shape), logical
    )


def test_the_derivative_is_the_same_move():
    x, cotangent = np.ones((3, 5), "float32"), np.arange(128, dtype="float32").reshape(1, 1, 16, 8)
    _, pull = jax.vjp(lambda x: aj.convert_format(x, "ND", "NZ"), x)
    np.testing.assert_array_equal(pull(cotangent)[0], cotangent[0, 0, :3, :5])
    curvature = jax.hessian(lambda s: jnp.sum(aj.convert_format(s * x, "ND", "ZN") ** 2))(1.0)
    assert curvature == 30


def test_published_examples():
    nz, fractal = published_examples("layout:ND->NZ", "layout:HWCN->FRACTAL_Z")
    source = np.float16(nz["inputs"]["src"]).reshape(nz["params"]["src_shape"])
    result = np.asarray(aj.convert_format(source, "ND", "NZ"))
    printed = result[:, :, nz["params"]["printed_rows"]][..., nz["params"]["printed_cols"]]
    assert printed.tolist() == nz["right"]
    weights = np.zeros(fractal["inputs"]["shape"], "float16")
    assert list(aj.convert_format(weights, "HWCN", "FRACTAL_Z").shape) == fractal["right"]


@pytest.mark.parametrize(
    ("array", "src", "dst", "keywords", "message"),
    [
        ((1, 2, 3, 4), "NCHW", "NDC1HWC0", {}, "NCHW converts to NHWC"),
        ((1, 1, 16, 16), "NZ", "ND", {}, r"needs shape=\(row, col\)"),
        ((1, 1, 16, 8), "NZ", "ND", {"shape": (3, 5)}, "not C0=16"),
        ((3, 5), "ND", "NZ", {"shape": (5, 3)}, r"input has shape \(3, 5\)"),
        ((3, 5), "ND", "NZ", {"shape": (1, 3, 5)}, "2 positive sizes"),
        ((3, 5), "ND", "NZ", {"c0": 0}, "at least 1"),
        ((5,), "ND", "NZ", {}, "at least 2 axes"),
        ((3, 5), "ND", "NX", {}, "not a DataFormat"),
        ((3, 5), "ND", aj.CmpMode.GT, {}, "not a DataFormat"),
    ],
)
def test_refusals(array, src, dst, keywords, message):
    with refused(message):
        aj.convert_format(np.zeros(array, "float16"), src, dst, **keywords)
