import jax
import numpy as np
import pytest

import ascendjax as aj

PROBLEM = aj.Conv3DProblem((1, 20, 2, 6, 5), (18, 20, 2, 3, 3))
TILING = aj.get_tiling(PROBLEM)
STACK = aj.stack_tilings([TILING] * 3)
ONES = np.ones((3, 8), "float16")

BATCHES = {
    "Verification": lambda: jax.vmap(aj.verify)(ONES, ONES),
    "TilingCheck": lambda: jax.vmap(aj.check_tiling)(STACK),
    "Estimate": lambda: jax.vmap(aj.estimate)(STACK),
    "Words64": lambda: aj.Words64(np.arange(3)),
    "TConv3DApiTiling": lambda: STACK,
}


@pytest.mark.parametrize("name", BATCHES)
def test_a_batch_of_three_has_three_items(name):
    batch = BATCHES[name]()
    assert [type(item).__name__ for item in batch] == [name] * 3
    assert len(batch) == 3
    assert repr(batch[-1]) == repr(batch[2])
    for index in (3, 99, -4):
        with pytest.raises(IndexError):
            batch[index]


def test_a_tiling_comes_out_of_a_stack_as_it_went_in():
    assert list(STACK) == [TILING] * 3
    with pytest.raises(TypeError, match="not a batch"):
        len(TILING)


@pytest.mark.parametrize(
    ("result", "answer"),
    [
        (lambda: aj.check_tiling(TILING, PROBLEM), "is legal on Ascend910B1"),
        (BATCHES["TilingCheck"], "3 of 3 tilings are legal"),
        (lambda: aj.estimate(TILING), " us on Ascend910B1"),
        (lambda: aj.verify(ONES, 2 * ONES), "FAILED mixed, 24 of 24"),
        (lambda: aj.validate_batch(None, ONES, ONES), "3 of 3 cases pass"),
        (lambda: aj.tile_schedule(TILING), " tiles in "),
    ],
)
def test_a_repr_is_one_line_that_gives_the_answer(result, answer):
    text = repr(result())
    assert answer in text
    assert len(text) < 160
    assert "\n" not in text
