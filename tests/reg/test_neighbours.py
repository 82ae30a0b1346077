import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ascendjax as aj
from ascendjax import reg
from tests.support import BF16, assert_same_bits, random_bits, refused


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4"])
@pytest.mark.parametrize("part", ["LOWEST", "HIGHEST"])
def test_unpack_widens_a_half_and_pack_undoes_it(dtype, part):
    src = random_bits((3, 256 // int(dtype[1])), dtype)
    half = np.split(src, 2, axis=1)[part == "HIGHEST"]
    wide = reg.unpack(src, part)
    assert_same_bits(wide, half.astype(f"{dtype[0]}{2 * src.itemsize}"))
    assert np.split(np.asarray(reg.pack(wide)), 2, axis=1)[0].tobytes() == half.tobytes()


def test_unpack_fills_a_pair_with_every_lane():
    src = random_bits((64,), "i4")
    assert_same_bits(reg.unpack(src, pair=True), src.astype("i8"))


@pytest.mark.parametrize(
    ("dtype", "pair", "step"),
    [("i1", False, 1), ("f2", False, 2), ("u8", False, 8), ("i8", True, 4)],
)
def test_mask_patterns(dtype, pair, step):
    lanes = 256 // step
    patterns = {f"VL{n}": range(n) for n in (1, 2, 3, 4, 8, 16, 32, 64, 128) if n <= lanes}
    patterns |= {"ALL": range(lanes), "H": range(lanes // 2), "Q": range(lanes // 4), "ALLF": []}
    patterns |= {"M3": range(0, lanes, 3), "M4": range(0, lanes, 4)}
    for name, enabled in patterns.items():
        mask = reg.create_mask(dtype, name, pair=pair)
        assert mask.shape == (256,)
        assert np.flatnonzero(mask).tolist() == [lane * step for lane in enabled], name


@pytest.mark.parametrize("kind", [int, jnp.uint32, jnp.int32])
def test_update_mask_counts_down_to_zero(kind):
    count, seen = kind(150), []
    for _ in range(4):
        mask, count = reg.update_mask("float", count)
        seen.append((np.flatnonzero(mask).tolist(), count))
    lanes = lambda n: list(range(0, 4 * n, 4))
    assert seen == [(lanes(64), 86), (lanes(64), 22), (lanes(22), 0), ([], 0)]


@pytest.mark.parametrize("dtype", ["i1", "f2", "f4"])
def test_squeeze_follows_the_first_bit_of_each_lane(dtype):
    size = np.dtype(dtype).itemsize
    src, mask = random_bits((4, 256 // size), dtype), random_bits((4, 256), "u1") > 127
    for given in (mask, mask[:, ::size]):
        for row, bits, actual in zip(src, mask, reg.squeeze(src, given), strict=True):
            kept = row[bits[::size]]
            assert_same_bits(actual, np.pad(kept, (0, row.size - kept.size)))


@pytest.mark.parametrize(("dtype", "pair"), [("u1", False), (BF16, False), ("i8", True)])
def test_a_store_changes_only_the_enabled_lanes(dtype, pair):
    src, dst = random_bits((2, 400), dtype)
    lanes, expected = 256 // src.itemsize * (1 + pair), dst.copy()
    expected[64 : 64 + lanes : 3] = src[32 : 32 + lanes : 3]
    register = reg.load_align(aj.LocalTensor(src)[32], pair=pair)
    mask = reg.create_mask(dtype, "M3", pair=pair)
    assert_same_bits(reg.store_align(aj.LocalTensor(dst)[64], register, mask), expected)


def test_a_tail_may_be_stored_under_a_known_mask_only():
    def store(count):
        return reg.store_align(
            jnp.zeros(5, "i4"), jnp.ones(64, "i4"), reg.update_mask("i4", count)[0]
        )

    assert jax.jit(store, static_argnums=0)(4).tolist() == [1, 1, 1, 1, 0]
    with refused("writes 6"):
        store(6)
    with refused("writes 64"):
        jax.jit(store)(4)


@pytest.mark.parametrize(
    ("part", "step", "stored"),
    [
        ("LOWEST", 128, [1, 0, 2, 0, 3, 0]),
        ("HIGHEST", 128, [0, 1, 0, 2, 0, 3]),
        ("LOWEST", 64, [1, 2, 3, 0, 9, 9]),
        ("HIGHEST", 64, [0, 0, 0, 3, 9, 9]),
    ],
)
def test_the_loop_of_packs_page_at_each_stride(part, step, stored):
    @jax.jit
    def loop(dst, src):
        mask = reg.create_mask("uint16", "ALL")
        for i in range(3):
            packed = reg.pack(reg.load_align(aj.LocalTensor(src)[i * 64]), part)
            dst = reg.store_align(aj.LocalTensor(dst)[i * step], packed, mask)
        return dst

    src = np.repeat(np.uint32([1, 2, 3]), 64) + 0x7_0000
    assert_same_bits(loop(np.full(384, 9, "u2"), src), np.repeat(np.uint16(stored), 64))


X = np.zeros(64, "i4")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: reg.unpack(X, soc="A2"), "it is on 350"),
        (lambda: reg.unpack(X.view("f4")), "float32 is not supported"),
        (lambda: reg.unpack(X[:32]), "one 256-byte register"),
        (lambda: reg.unpack(X, "HIGHEST", pair=True), "32-bit lanes and LOWEST"),
        (lambda: reg.create_mask("float", "VL128"), "undefined for 64"),
        (lambda: reg.create_mask("float", pair=True), "holds a 64-bit type"),
        (lambda: reg.update_mask("float", -1), "at least 0"),
        (lambda: reg.squeeze(X.view(BF16), X > 0), "bfloat16 is not supported"),
        (lambda: reg.squeeze(X, X), "mask is int32"),
        (lambda: reg.load_align(aj.LocalTensor(X)[8]), "reads 64"),
        (lambda: reg.load_align(aj.LocalTensor(X, "A2")), "not available on A2"),
        (lambda: reg.store_align(X.view("u4"), X), "dst is uint32"),
    ],
)
def test_refusals(call, message):
    with refused(message):
        call()
