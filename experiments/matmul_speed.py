"""`matmul` against `jnp.matmul`, and int8 against float16, on seeded random sizes.

Usage: python -m experiments.matmul_speed [SEED]
"""

import dataclasses
import functools
import random
import statistics
import sys
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

import ascendjax as aj
from experiments.common import print_header, print_machine, print_row, race, random_layers

COUNT = 20
RNG = np.random.default_rng(0)


@dataclasses.dataclass
class Product:
    a_shape: tuple[int, ...]
    b_shape: tuple[int, ...]
    transpose_b: bool


def random_products(seed: int) -> Iterator[Product]:
    """Draw products like a transformer's: a quarter of them have a batch of heads."""
    rng = random.Random(seed)
    for _ in range(COUNT):
        batch = (rng.choice([4, 12]),) if rng.random() < 0.25 else ()
        largest = 512 if batch else 2048
        m, k, n = (rng.choice([rng.randint(16, largest), 64 * rng.randint(1, 8)]) for _ in "mkn")
        transpose_b = rng.random() < 0.5
        yield Product(
            (*batch, m, k), (*batch, n, k) if transpose_b else (*batch, k, n), transpose_b
        )


def drawn(shape: tuple[int, ...], dtype: str) -> jax.Array:
    """Small whole numbers let both sides give the same bits."""
    return jax.device_put(RNG.integers(-3, 4, shape).astype(dtype))


@functools.partial(jax.jit, static_argnames="transpose_b")
def plain_matmul(a: jax.Array, b: jax.Array, transpose_b: bool) -> jax.Array:
    sums = jnp.matmul(a, b.mT if transpose_b else b, preferred_element_type="float32")
    return sums.astype(a.dtype)


def against_jax(product: Product, dtype: str) -> float:
    operands = drawn(product.a_shape, dtype), drawn(product.b_shape, dtype)
    ours, peer = (
        functools.partial(function, *operands, transpose_b=product.transpose_b)
        for function in (aj.matmul, plain_matmul)
    )
    assert jnp.array_equal(ours(), peer())
    our_time, peer_time = race(ours, peer, budget=1)
    return peer_time / our_time


def int8_product(product: Product) -> float:
    def work(dtype: str, **keywords: float) -> functools.partial:
        operands = drawn(product.a_shape, dtype), drawn(product.b_shape, dtype)
        return functools.partial(aj.matmul, *operands, transpose_b=product.transpose_b, **keywords)

    int8, float16 = race(work("int8", scale=0.01), work("float16"), budget=1)
    return float16 / int8


def int8_convolution(layer: aj.Conv3DProblem) -> float:
    def work(function: object, dtype: str, *scale: float) -> functools.partial:
        operands = drawn(layer.input_shape, dtype), drawn(layer.weight_shape, dtype)
        steps = {"stride": layer.stride, "padding": layer.padding}
        return functools.partial(function, *operands, *scale, **steps)

    int8, float16 = race(
        work(aj.quant_conv3d, "int8", 0.01), work(aj.conv3d_ncdhw, "float16"), budget=1
    )
    return float16 / int8


def show(name: str, ratios: list[float]) -> None:
    summaries = (statistics.median, statistics.geometric_mean, min, max)
    print_row([name, *(f"{summary(ratios):.2f}" for summary in summaries)])


def main(seed: int = 1) -> None:
    print_machine()
    print_header("Work", "Median", "Geometric mean", "Lowest", "Highest")
    products = list(random_products(seed))
    for dtype in ("float16", "bfloat16", "float32"):
        show(f"`matmul`, {dtype}", [against_jax(product, dtype) for product in products])
    show("`matmul`, int8 with a scale, x our float16", list(map(int8_product, products)))
    layers = [layer for layer in random_layers(3 * COUNT, seed) if layer.flops < 10e9][:COUNT]
    show("`quant_conv3d`, x our float16", list(map(int8_convolution, layers)))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
