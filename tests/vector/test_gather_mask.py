import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ascendjax as aj
from tests.reference import vector as reference
from tests.support import BF16, assert_same_bits, published_examples, random_bits, refused


@settings(max_examples=30)
@given(
    dtype=st.sampled_from(["u1", BF16, "f4"]),
    number=st.none() | st.integers(1, 7),
    mask=st.none() | st.integers(1, 300),
    params=st.tuples(st.integers(0, 2), st.integers(0, 3), st.integers(0, 20), st.integers(0, 2)),
)
@pytest.mark.slow
def test_strided_calls_match_the_reference(dtype, number, mask, params):
    src, dst = random_bits((2, 2500), dtype)
    pattern = number or random_bits((200,), f"u{src.itemsize}", seed=1)
    kept = reference.gather_mask(src[32:], pattern, mask or 256 // src.itemsize, params)
    form = {"reduce_mode": mask is not None, "mask": mask or 5, "params": params}
    source, target = aj.LocalTensor(src, "350")[32], aj.LocalTensor(dst)[64]
    values, count = aj.gather_mask(source, pattern, **form, dst=target)
    assert count == kept.size
    assert_same_bits(values, np.concatenate([dst[:64], kept, dst[64 + kept.size :]]))


@pytest.mark.parametrize("pattern", range(1, 8))
def test_built_in_patterns_over_a_whole_tensor(pattern):
    src = random_bits((203,), "f2")
    kept = reference.gather_mask(src, pattern, 203, (1, 1, 0, 0))
    values, count = aj.gather_mask(src, pattern)
    assert count == kept.size
    assert_same_bits(values, np.pad(kept, (0, 203 - kept.size)))


@pytest.mark.slow
def test_a_mask_from_compare_filters_a_batch_and_passes_gradients():
    def positives(x):
        return aj.gather_mask(x, aj.compares(x, 0, "GT").view("uint32"))

    x = np.random.default_rng(0).standard_normal((3, 128), "f4")
    for values, counts in (positives(x), jax.jit(jax.vmap(positives))(x)):
        for row, kept, count in zip(x, values, counts, strict=True):
            assert_same_bits(kept[:count], row[row > 0])
    np.testing.assert_array_equal(jax.grad(lambda x: positives(x).values.sum())(x), x > 0)


def test_a_known_pattern_is_not_counted_by_the_compiler():
    # The compiler would take ten seconds over each million lanes.
    program = jax.jit(lambda x: aj.gather_mask(x, 3).count).lower(np.zeros(4936, "float32"))
    assert "constant(1234)" not in program.compile().as_text()
    assert program.compile()(np.zeros(4936, "float32")) == 1234


def test_on_inference_the_mask_is_the_total():
    src, form = (
        np.arange(400, dtype="i4"),
        {"reduce_mode": True, "mask": 70, "params": [1, 2, 16, 0]},
    )
    values, count = aj.gather_mask(src, 1, **form, soc="inference")
    assert values[:count].tolist() == [*range(0, 64, 2), 128, 130, 132]


def test_dst_needs_room_for_all_that_may_be_kept():
    src, pattern = np.arange(64, dtype="i4"), np.uint32([0b110, 0])
    gather = lambda pattern: aj.gather_mask(src, pattern, dst=jnp.zeros(2, "i4")).values
    assert jax.jit(lambda: gather(pattern))().tolist() == [1, 2]
    with refused("writes 3"):
        gather(pattern + np.uint32([1, 0]))
    with refused("may write 64"):
        jax.jit(gather)(pattern)


@pytest.mark.parametrize(
    ("pattern", "options", "message"),
    [
        (0, {}, "at least 1"),
        (8, {}, "at most 7"),
        (7, {"soc": "inference"}, "pattern=7: not available on inference"),
        (1, {"soc": "training"}, "not available on training"),
        (np.zeros(16, "u1"), {}, "takes uint16"),
        (np.zeros(7, "u2"), {}, "pattern has 7 elements, but the call reads 8"),
        (1, {"params": [1, 2, 8, 8]}, "src has 128 elements, but the call reads 256"),
        (1, {"reduce_mode": True, "mask": 0}, "at least 1"),
        (1, {"reduce_mode": True, "mask": 2**20, "params": [0, 999, 0, 0]}, "the limit"),
    ],
)
def test_refusals(pattern, options, message):
    with refused(message):
        aj.gather_mask(np.zeros(128, "f2"), pattern, **options)


def test_published_example():
    (example,) = published_examples("GatherMask")
    src, params = np.uint32(example["inputs"]["src0"]), example["params"]
    values, count = aj.gather_mask(src, params["pattern"], params=params["params"], dst=src)
    assert {"dst": values[:count].tolist(), "rsvd_cnt": count} == example["right"]
