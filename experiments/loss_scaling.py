"""A float16 training run that stalls under the chip's gradients, and recovers with loss scaling.

The loss is a mean over many outputs, with a small weight, as an auxiliary term often has. So each
output's gradient is below float16's smallest value. Adam ignores the scale, unless it becomes zero.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import optax

import ascendjax as aj
from experiments.common import print_header, print_row

LOSS_WEIGHT = 1e-4
RUNS = {
    "float32 gradients": ("float32", 1),
    "device gradients": ("device", 1),
    "device, loss x 2^16": ("device", 2**16),
}


def network(seed: int) -> eqx.nn.Sequential:
    first, second = jax.random.split(jax.random.key(seed))
    layers = eqx.nn.Conv3d(2, 8, 3, padding=1, key=first), eqx.nn.Conv3d(8, 4, 1, key=second)
    return eqx.nn.Sequential([layers[0], eqx.nn.Lambda(jnp.tanh), layers[1]])


def train(backward: str, scale: float, steps: int) -> list[float]:
    """The mean squared error at each step, as one network learns to copy another."""
    batch, model = jax.random.normal(jax.random.key(0), (4, 2, 8, 16, 16)), network(1)
    target, optimiser = jax.vmap(network(2))(batch), optax.adam(0.01, eps=1e-20)

    def error(model: eqx.Module) -> jax.Array:
        out = aj.nn.emulate(jax.vmap(model), backward=backward)(batch)
        return jnp.mean((out - target) ** 2)

    @eqx.filter_jit
    def step(model: eqx.Module, state: optax.OptState) -> tuple:
        loss, gradients = eqx.filter_value_and_grad(lambda m: scale * LOSS_WEIGHT * error(m))(model)
        updates, state = optimiser.update(jax.tree.map(lambda g: g / scale, gradients), state)
        return eqx.apply_updates(model, updates), state, loss / (scale * LOSS_WEIGHT)

    state, errors = optimiser.init(eqx.filter(model, eqx.is_array)), []
    for _ in range(steps):
        model, state, latest = step(model, state)
        errors.append(float(latest))
    return errors


def main(steps: int = 100) -> dict[str, list[float]]:
    curves = {name: train(*settings, steps) for name, settings in RUNS.items()}
    print_header("Run", "First error", f"After {steps} steps")
    for name, errors in curves.items():
        print_row([name, f"{errors[0]:.4f}", f"{errors[-1]:.4f}"])
    return curves


if __name__ == "__main__":
    main()
