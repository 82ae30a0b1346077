"""Three kinds of model, each emulated, priced and checked for drift in three lines."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from flax import nnx
from jax import lax

import ascendjax as aj
from experiments.common import race


class VideoBlock(nnx.Module):
    """A causal video VAE's residual block and its downsampling, in Flax. Channels are last."""

    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs) -> None:
        causal = (2, 0), (1, 1), (1, 1)
        self.first = nnx.Conv(inputs, outputs, (3, 3, 3), padding=causal, rngs=rngs)
        self.second = nnx.Conv(outputs, outputs, (3, 3, 3), padding=causal, rngs=rngs)
        self.shortcut = nnx.Conv(inputs, outputs, (1, 1, 1), rngs=rngs)
        self.norm = nnx.RMSNorm(outputs, rngs=rngs)
        self.in_space = nnx.Conv(outputs, outputs, (3, 3), 2, padding=((0, 1), (0, 1)), rngs=rngs)
        self.in_time = nnx.Conv(outputs, outputs, (3, 1, 1), (2, 1, 1), padding="VALID", rngs=rngs)

    def __call__(self, video: jax.Array) -> jax.Array:
        video = self.shortcut(video) + self.second(nnx.silu(self.norm(self.first(video))))
        return self.in_time(self.in_space(video))


class UNet(eqx.Module):
    """One level, in Equinox, with a transposed layer on the way up."""

    enter: eqx.nn.Conv3d
    down: eqx.nn.Conv3d
    up: eqx.nn.ConvTranspose3d
    leave: eqx.nn.Conv3d

    def __init__(self, width: int, key: jax.Array) -> None:
        keys = jax.random.split(key, 4)
        self.enter = eqx.nn.Conv3d(1, width, 3, padding=1, key=keys[0])
        self.down = eqx.nn.Conv3d(width, 2 * width, 3, stride=2, padding=1, key=keys[1])
        self.up = eqx.nn.ConvTranspose3d(2 * width, width, 2, stride=2, key=keys[2])
        self.leave = eqx.nn.Conv3d(2 * width, 2, 3, padding=1, key=keys[3])

    def __call__(self, volume: jax.Array) -> jax.Array:
        skip = jax.nn.relu(self.enter(volume))
        return self.leave(jnp.concatenate([skip, self.up(jax.nn.relu(self.down(skip)))]))


def depthwise_block(weights: dict[str, jax.Array], clip: jax.Array) -> jax.Array:
    """X3D's: widen, convolve each channel alone, and narrow. Plain `lax`."""
    out = clip
    for name in ("widen", "depthwise", "narrow"):
        groups = out.shape[1] // weights[name].shape[1]
        out = lax.conv_general_dilated(
            jax.nn.silu(out), weights[name], (1, 1, 1), "SAME", feature_group_count=groups
        )
    return clip + out


def models() -> dict[str, tuple[Callable[..., jax.Array], tuple]]:
    """Each with its arguments."""
    key = jax.random.key(0)
    shapes = {
        "widen": (54, 24, 1, 1, 1),
        "depthwise": (54, 1, 3, 3, 3),
        "narrow": (24, 54, 1, 1, 1),
    }
    weights = {name: jax.random.normal(key, shape) / 5 for name, shape in shapes.items()}
    return {
        "Flax video VAE block": (
            VideoBlock(16, 32, nnx.Rngs(0)),
            (jax.random.normal(key, (1, 5, 32, 32, 16)),),
        ),
        "Equinox U-Net": (UNet(16, key), (jax.random.normal(key, (1, 16, 32, 32)),)),
        "Depthwise block": (depthwise_block, (weights, jax.random.normal(key, (1, 24, 8, 28, 28)))),
    }


def training_step_ratio() -> float:
    """The swapped model's time over the emulated one's, for the loss and its gradients."""
    keys, layers = jax.random.split(jax.random.key(0), 4), []
    for inputs, key in zip((3, 32, 32), keys, strict=False):
        layers += [eqx.nn.Conv3d(inputs, 32, 3, padding=1, key=key), eqx.nn.Lambda(jax.nn.relu)]
    plain, batch = eqx.nn.Sequential(layers), jax.random.normal(keys[3], (4, 3, 8, 32, 32))
    swapped = aj.nn.swap_convolutions(plain).model

    def loss(model: eqx.Module, batch: jax.Array) -> jax.Array:
        return jnp.mean(jax.vmap(model)(batch) ** 2)

    step, emulated = (
        eqx.filter_jit(eqx.filter_value_and_grad(f)) for f in (loss, aj.nn.emulate(loss))
    )
    theirs, ours = race(lambda: step(swapped, batch), lambda: emulated(plain, batch), budget=60)
    return theirs / ours


def main() -> None:
    for name, (model, arguments) in models().items():
        result = aj.nn.emulate(model)(*arguments)
        prices = aj.nn.price(model)(*arguments)
        drift = aj.nn.drift(model)(*arguments)
        print(f"{name}, giving {result.shape}\n{prices}\n{drift}\n")
    print(
        f"An emulated training step runs at {training_step_ratio():.2f}x a swapped model's speed."
    )


if __name__ == "__main__":
    main()
