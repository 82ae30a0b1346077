import dataclasses

import equinox as eqx
import jax
import numpy as np
import pytest

import ascendjax as aj
from tests.support import BF16, refused

KEY = jax.random.key(0)


class Doubled(eqx.nn.Conv3d):
    def __call__(self, x, *, key=None):
        return 2 * super().__call__(x)


class Net(eqx.Module):
    stem: eqx.Module
    blocks: list
    head: dict

    def __init__(self):
        self.stem = eqx.nn.Conv3d(3, 24, 3, stride=(1, 2, 2), padding="SAME", key=KEY)
        self.blocks = [
            eqx.nn.Conv3d(24, 24, 3, padding=1, groups=4, key=KEY),
            eqx.nn.Conv(3, 24, 32, 1, use_bias=False, key=KEY),
        ]
        self.head = {"twice": eqx.nn.Conv3d(32, 32, 2, key=KEY)}

    def __call__(self, x, *, scale=1.0):
        x = self.stem(x) / self.stem.out_channels
        for block in self.blocks:
            x = jax.nn.relu(block(x))
        return scale * self.head["twice"](self.head["twice"](x))


@pytest.mark.slow
def test_a_swapped_model_keeps_its_parameters_and_nearly_its_result():
    net, x = Net(), np.random.default_rng(0).standard_normal((3, 4, 12, 12), np.float32)
    swapped, left = aj.nn.swap_convolutions(net, compute_dtype="bf16")
    assert left == {}
    ours = swapped.stem, *swapped.blocks, swapped.head["twice"]
    assert [(type(c), c.compute_dtype) for c in ours] == [(aj.nn.Conv3d, BF16)] * 4
    leaves = zip(jax.tree.leaves(swapped), jax.tree.leaves(net), strict=True)
    assert all(a is b for a, b in leaves)
    assert 0 < np.abs(swapped(x) - net(x)).max() < 2**-6 * np.abs(net(x)).max()
    assert eqx.tree_equal(aj.nn.swap_convolutions(swapped, compute_dtype="bf16").model, swapped)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: eqx.nn.Conv3d(2, 2, 3, padding_mode="REFLECT", key=KEY), "zeros only"),
        (lambda: eqx.nn.Conv3d(2, 2, 3, stride=64, key=KEY), "stride"),
        (lambda: eqx.nn.Conv2d(2, 2, 3, key=KEY), "it is 2-D"),
        (lambda: eqx.nn.ConvTranspose3d(2, 2, 3, key=KEY), "transposed"),
        (lambda: eqx.filter_jit(Net()), "filter_jit hides the layers"),
        (lambda: Doubled(2, 2, 3, key=KEY), "Doubled is a subclass"),
    ],
)
@pytest.mark.slow
def test_what_cannot_be_modelled_is_left_with_its_reason(make, reason):
    layer = make()
    swapped, left = aj.nn.swap_convolutions(layer)
    assert swapped is layer
    assert reason in left["model"]


def test_a_reason_does_not_name_the_function_that_found_it():
    layers = {
        "far": eqx.nn.Conv3d(2, 2, 1, stride=(1, 1, 64), key=KEY),
        "mirrored": eqx.nn.Conv3d(2, 2, 1, padding_mode="REFLECT", key=KEY),
    }
    left = aj.nn.swap_convolutions(layers).left
    assert left["['far']"] == "no tiling exists: strideW=64 must be at most 63."
    assert left["['mirrored']"].startswith("padding_mode='REFLECT' is not supported")


def test_bad_options_are_refused_and_not_reported_as_layers_left():
    with refused("int8 is not modelled"):
        aj.nn.swap_convolutions(Net(), compute_dtype="int8")


def test_the_list_prices_every_call():
    x = jax.ShapeDtypeStruct((3, 8, 32, 32), "float32")
    listing = aj.nn.list_convolutions(Net(), x, scale=2.0, batch=4, soc="Ascend910B3")
    assert [(c.path, c.problem.input_shape, c.padding_waste) for c in listing.layers] == [
        ("stem", (4, 3, 8, 32, 32), 1 - 3 * 24 / (16 * 32)),
        ("blocks[0]", (4, 24, 8, 16, 16), 1 - 6 * 24 / (32 * 32)),
        ("blocks[1]", (4, 24, 8, 16, 16), 0.25),
        ("head['twice']", (4, 32, 8, 16, 16), 0),
        ("head['twice']", (4, 32, 7, 15, 15), 0),
    ]
    stem = aj.Conv3DProblem(
        (4, 3, 8, 32, 32), (24, 3, 3, 3, 3), (1, 2, 2), (1, 1, 0, 1, 0, 1), bias=True
    )
    tiling = aj.get_tiling(stem, soc="Ascend910B3")
    assert (listing.layers[0].problem, listing.layers[0].tiling) == (stem, tiling)
    assert listing.layers[0].cost.cycles == aj.estimate(tiling, stem, soc="Ascend910B3").cycles
    total = sum(float(c.cost.microseconds) for c in listing.layers)
    assert f"{total:.1f} us on Ascend910B3" in listing.explain()


def test_the_list_shows_a_layers_own_tiling_and_chip():
    problem = aj.Conv3DProblem((1, 20, 4, 30, 30), (40, 20, 3, 3, 3), bias=True)
    tiling = dataclasses.replace(aj.get_tiling(problem), biasFullLoadFlag=0)
    layer = aj.nn.Conv3d(20, 40, 3, key=KEY, tiling=tiling, soc="A3")
    (listed,) = aj.nn.list_convolutions(layer, np.zeros((20, 4, 30, 30), "float32")).layers
    assert (listed.tiling, listed.soc) == (tiling, aj.get_soc("A3").name)
    assert tiling != aj.get_tiling(problem, soc="A3")


class Reusing(eqx.Module):
    conv: eqx.Module
    norm: eqx.nn.BatchNorm

    def __init__(self):
        self.conv = aj.nn.Conv3d(4, 4, 3, padding=1, key=KEY)
        self.norm = eqx.nn.BatchNorm(4, "batch", mode="batch")

    @eqx.filter_jit
    def block(self, x):
        assert isinstance(self.conv, aj.nn.Conv3d)
        return self.conv(x)

    def __call__(self, x, state):
        x, state = self.norm(self.block(self.block(x)), state)
        x, _ = jax.lax.scan(lambda x, _: (eqx.filter_checkpoint(self.block)(x), None), x, length=5)
        return jax.vmap(self.conv)(jax.numpy.stack([x] * 3)), state


def test_the_list_sees_through_jit_scan_and_vmap():
    model, state = eqx.nn.make_with_state(Reusing)()
    listing = aj.nn.list_convolutions(model, np.zeros((4, 2, 3, 3), "float32"), state, batch=2)
    assert [(c.problem.batch, c.repeats) for c in listing.layers] == [
        (2, 1),
        (2, 1),
        (2, 5),
        (6, 1),
    ]
    small, *_, large = (float(c.cost.microseconds) for c in listing.layers)
    assert listing.microseconds == pytest.approx(7 * small + large)


def test_a_model_whose_layers_are_hidden_gets_a_warning():
    with pytest.warns(UserWarning, match="use aj.nn.emulate"):
        aj.nn.swap_convolutions(jax.vmap(Net()))
