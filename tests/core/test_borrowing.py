import jax
import numpy as np
import pytest

import ascendjax as aj
from ascendjax.core.borrowing import borrowed
from tests.support import BF16, assert_same_bits, only_on_a_cpu, random_bits


def misaligned(array, lead):
    room = np.full(array.nbytes + 128, 0xFF, np.uint8)
    start = -room.ctypes.data % 64 + lead
    placed = room[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    placed[...] = array
    return placed


@only_on_a_cpu
def test_no_copy_is_made():
    array = misaligned(np.arange(2**16, dtype="float32"), 20)
    (memory,) = jax.tree.leaves(borrowed(array))
    assert jax.device_put(memory).unsafe_buffer_pointer() == array.ctypes.data - 20


@pytest.mark.parametrize(
    ("dtype", "leads"), [("float32", (16, 60)), ("float16", (0, 2)), (BF16, (62, 1))]
)
def test_any_alignment_gives_the_same_bits(dtype, leads):
    arrays = list(random_bits((2, 3, 2**15), dtype))
    a, b = map(misaligned, arrays, leads)
    expected = aj.compare(*jax.device_put(arrays), "LE", soc="350")
    result = aj.compare(a, b, "LE", soc="350")
    assert_same_bits(jax.jit(lambda: aj.compare(a, b, "LE", soc="350"))(), expected)
    a[...] = 0
    assert_same_bits(result, expected)


@pytest.mark.parametrize("chunk", [None, 301])
def test_every_chunk_of_a_batch_is_read_in_its_place(chunk):
    x = misaligned(random_bits((1000, 333), "uint16"), 6)
    actual = misaligned(x + 1, 50)
    actual[[0, 300, 301, 999], [0, 332, 0, 332]] += 1
    result = aj.validate_batch(lambda x: x + 1, x, actual, chunk=chunk)
    assert result.elements.tolist() == [[0, 0], [300, 332], [301, 0], [999, 332]]
