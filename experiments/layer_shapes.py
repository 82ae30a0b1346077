"""Choose a block's widths by gradient descent, with a table of searched times as the penalty.

The table makes the chip's steps visible: a width of 130 pays for 144. A penalty on FLOP cannot see
them. The log of the widths stands in for accuracy; in a real search, that is your model's loss.
"""

import itertools

import jax
import jax.numpy as jnp
import numpy as np

import ascendjax as aj
from experiments.common import print_header, print_row

WIDTHS = np.arange(40, 301, 10)
CHANNELS, VOLUME = 64, (8, 28, 28)
"""Of the block's input and output. Between them are three layers, and so two widths to choose."""


def tables() -> dict[str, np.ndarray]:
    """Microseconds and GFLOP, for each pair of widths."""
    blocks = [
        aj.Conv3DProblem((4, ci, *VOLUME), (co, ci, 3, 3, 3), padding=1)
        for pair in itertools.product(WIDTHS.tolist(), repeat=2)
        for ci, co in itertools.pairwise((CHANNELS, *pair, CHANNELS))
    ]
    times = [found.cost.microseconds for found in aj.search_tilings(blocks)]
    flops = [problem.flops / 1e9 for problem in blocks]
    return {
        k: np.reshape(v, (WIDTHS.size, WIDTHS.size, 3)).sum(-1)
        for k, v in {"time": times, "FLOP": flops}.items()
    }


@jax.jit
def descend(table: jax.Array, weight: float) -> jax.Array:
    """Each width is a softmax over the choices, so the expected cost is differentiable."""

    def loss(logits: jax.Array) -> jax.Array:
        first, second = jax.nn.softmax(logits)
        return weight * (first @ table @ second) / table.mean() - (first + second) @ jnp.log(WIDTHS)

    def step(_: int, logits: jax.Array) -> jax.Array:
        return logits - 20 * jax.grad(loss)(logits)

    return jax.lax.fori_loop(0, 3000, step, jnp.zeros((2, WIDTHS.size))).argmax(axis=1)


def main() -> None:
    costs = tables()
    print_header("Penalty", "Weight", "Widths", "GFLOP", "Modelled us", "GFLOP per ms")
    for weight, (name, table) in itertools.product((1.0, 1.5, 2.5), costs.items()):
        at = tuple(descend(table, weight).tolist())
        flops, time = costs["FLOP"][at], costs["time"][at]
        print_row(
            [
                name,
                weight,
                WIDTHS[list(at)].tolist(),
                f"{flops:.0f}",
                f"{time:.0f}",
                f"{1000 * flops / time:.0f}",
            ]
        )


if __name__ == "__main__":
    main()
