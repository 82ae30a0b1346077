"""What the operations' records promise, whichever command uses them."""

import hashlib

import numpy as np
import pytest

import ascendjax as aj
from ascendjax.io.tables.rows import write_table
from ascendjax.ops.record import GeneratorOptions
from ascendjax.runs.tables.generate import generate_rows, generated_columns


@pytest.mark.parametrize(
    ("names", "soc", "digest"),
    [
        (
            "conv3d conv3d_backprop_input conv3d_backprop_filter conv3d_transpose",
            "A2",
            "3b6e97b737c5c7e0",
        ),
        ("cast compare compares gather_mask pack select trans_data", "350", "3693a5afcbd8d639"),
    ],
)
def test_a_seed_gives_the_table_that_it_always_gave(tmp_path, names, soc, digest):
    options = GeneratorOptions("L1", aj.get_soc(soc), device_layout=True, operator=True)
    rows = generate_rows(280, 0, names.split(), options)
    write_table(tmp_path / "t.csv", generated_columns(options), rows)
    assert hashlib.sha256((tmp_path / "t.csv").read_bytes()).hexdigest().startswith(digest)


@pytest.mark.parametrize(
    ("function", "keywords"),
    [
        (aj.conv3d_backprop_input, {"input_shape": (2, 2, 2, 2, 2)}),
        (aj.conv3d_backprop_filter, {"weight_shape": (2, 2, 1, 1, 1)}),
        (aj.conv3d_transpose, {}),
    ],
)
def test_a_gradient_is_judged_in_the_hf32_of_its_chip(function, keywords):
    rng = np.random.default_rng(0)
    is_filter_gradient = function is aj.conv3d_backprop_filter
    first = rng.random((2, 2, 2, 2, 2), np.float32)
    second = rng.random(first.shape if is_filter_gradient else (2, 2, 1, 1, 1), np.float32)
    stacks = [first[None], second[None]]
    for ran_on in ("A2", "950"):
        actual = function(first, second, hf32=True, soc=ran_on, **keywords)
        for judged_as in ("A2", "950"):
            result = aj.validate_batch(
                function, stacks, actual[None], hf32=True, soc=judged_as, **keywords
            )
            assert result.passed == (ran_on == judged_as)
