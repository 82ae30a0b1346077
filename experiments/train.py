"""Train a small 3-D network in float32 and with Ascend numerics, and plot the loss curves.

The task is to segment noisy volumes: balls are foreground, and equally bright boxes are not.
"""

import argparse
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from matplotlib.figure import Figure

import ascendjax as aj
from experiments.common import print_header, print_row

SIDE, BATCH = 16, 4


def volume(key: jax.Array) -> tuple[jax.Array, jax.Array]:
    """One image, (1, D, H, W), and the mask of its ball."""
    ball_key, box_key, noise_key = jax.random.split(key, 3)

    def distance(key: jax.Array, norm: float) -> jax.Array:
        centre = jax.random.uniform(key, (3, 1, 1, 1), minval=3, maxval=SIDE - 3)
        return jnp.linalg.vector_norm(jnp.indices((SIDE,) * 3) - centre, ord=norm, axis=0)

    ball, box = distance(ball_key, 2) < 4, distance(box_key, jnp.inf) < 1.5
    image = (ball | box) + 0.4 * jax.random.normal(noise_key, ball.shape)
    return image[None], ball[None].astype(jnp.float32)


def network(key: jax.Array) -> eqx.nn.Sequential:
    keys, relu = jax.random.split(key, 4), eqx.nn.Lambda(jax.nn.relu)
    return eqx.nn.Sequential(
        [
            *(eqx.nn.Conv3d(1, 8, 3, padding="SAME", key=keys[0]), relu),
            *(eqx.nn.Conv3d(8, 16, 3, padding="SAME", dilation=2, key=keys[1]), relu),
            *(eqx.nn.Conv3d(16, 8, 1, key=keys[2]), relu),
            eqx.nn.Conv3d(8, 1, 3, padding="SAME", key=keys[3]),
        ]
    )


def train(model: eqx.Module, steps: int) -> np.ndarray:
    """The loss at each step. Every model sees the same fresh volumes."""
    optimiser = optax.adam(3e-3)

    def loss_of(model: eqx.nn.Sequential, images: jax.Array, masks: jax.Array) -> jax.Array:
        return optax.sigmoid_binary_cross_entropy(jax.vmap(model)(images), masks).mean()

    @eqx.filter_jit
    def step(model: eqx.Module, state: optax.OptState, key: jax.Array) -> tuple:
        batch = jax.vmap(volume)(jax.random.split(key, BATCH))
        loss, gradients = eqx.filter_value_and_grad(loss_of)(model, *batch)
        updates, state = optimiser.update(gradients, state)
        return eqx.apply_updates(model, updates), state, loss

    state, losses = optimiser.init(eqx.filter(model, eqx.is_array)), []
    for key in jax.random.split(jax.random.key(1), steps):
        model, state, loss = step(model, state, key)
        losses.append(float(loss))
    return np.array(losses)


def plot(curves: dict[str, np.ndarray], path: Path) -> None:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    losses, gaps = figure.subplots(1, 2)
    for index, (name, curve) in enumerate(curves.items()):
        style = {"color": f"C{index}", "label": name}
        losses.semilogy(curve, linewidth=3 - index, **style)
        if name != "float32":
            gaps.plot(100 * (curve / curves["float32"] - 1), linewidth=1, **style)
    losses.set(xlabel="Step", ylabel="Cross-entropy")
    gaps.set(xlabel="Step", ylabel="Loss above float32's, %")
    losses.legend()
    figure.savefig(path, dpi=100)


def main(steps: int, out: Path) -> dict[str, np.ndarray]:
    plain = network(jax.random.key(0))
    curves = {"float32": train(plain, steps)}
    for dtype in ("float16", "bfloat16"):
        model = aj.nn.swap_convolutions(plain, compute_dtype=dtype).model
        curves[f"Ascend {dtype}"] = train(model, steps)
    plot(curves, out)
    print_header("Numerics", "First loss", "Mean of the last 10")
    for name, curve in curves.items():
        print_row([name, f"{curve[0]:.4f}", f"{curve[-10:].mean():.4f}"])
    image, _ = volume(jax.random.key(0))
    print(f"\n{aj.nn.list_convolutions(plain, image, batch=BATCH).explain()}\nSaved {out}")
    return curves


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=150)
    parser.add_argument("--out", type=Path, default=Path("training.png"))
    main(**vars(parser.parse_args()))
