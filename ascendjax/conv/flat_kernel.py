"""Small convolutions of any shape through one program, whose geometry is run-time data.

Tensors go in flat buffers of a few fixed sizes, so a thousand shapes need a few compilations.
"""

import functools
import math
import threading
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ascendjax.conv.geometry import C0
from ascendjax.conv.lowering import counting
from ascendjax.conv.problem import Conv3DProblem
from ascendjax.core.arith import ceil_div

_TILE_M, _TILE_N, _TILE_BLOCKS = 128, 32, 6
_SCALES = (1, 8, 64)
_INPUT_ROWS, _WEIGHT_TILES, _OUTPUT_TILES = 2048, 32, 16
_MOST_STEPS = 8000
"""Beyond this many tile steps, compiling for the shape is quicker."""
_COMPILING = threading.Lock()


def _tile_counts(problem: Conv3DProblem) -> tuple[int, int, int]:
    """Along M (over all items and planes), K and N."""
    n, co, *volume = problem.output_shape
    blocks = math.prod(problem.weight_shape[2:]) * ceil_div(problem.input_shape[1], C0)
    return (
        ceil_div(n * math.prod(volume), _TILE_M),
        ceil_div(blocks, _TILE_BLOCKS),
        ceil_div(co, _TILE_N),
    )


def flat_scale(problem: Conv3DProblem) -> int | None:
    """The smallest buffer size that holds the problem, or None if it is too large."""
    n, ci, *volume = problem.input_shape
    m_tiles, k_tiles, n_tiles = _tile_counts(problem)
    need = max(
        (n * math.prod(volume) * ceil_div(ci, C0) + 1) / _INPUT_ROWS,
        k_tiles * n_tiles / _WEIGHT_TILES,
        m_tiles * n_tiles / _OUTPUT_TILES,
    )
    if (
        m_tiles * k_tiles * n_tiles > _MOST_STEPS
        or max(a.padded + a.stride for a in problem.axes) > 2**30
    ):
        return None
    return next((scale for scale in _SCALES if scale >= need), None)


def flat_sums(
    x: np.ndarray, weight: np.ndarray, bias: np.ndarray, problem: Conv3DProblem, scale: int
) -> np.ndarray:
    """Unrounded NCDHW sums, from float32 tensors on the host."""
    (n, ci, *volume), (co, _, *kernel) = x.shape, weight.shape
    c1, (m_tiles, k_tiles, n_tiles) = ceil_div(ci, C0), _tile_counts(problem)
    # Row 0 stays zero, for padding to point at.
    rows = np.zeros((scale * _INPUT_ROWS, C0), np.float32)
    channels_last = rows[1 : 1 + n * math.prod(volume) * c1].reshape(n, *volume, c1 * C0)
    channels_last[..., :ci] = x.transpose(0, 2, 3, 4, 1)
    matrix = np.zeros((k_tiles * _TILE_BLOCKS * C0, n_tiles * _TILE_N), np.float32)
    taps = matrix[: math.prod(kernel) * c1 * C0].reshape(*kernel, c1 * C0, -1)
    taps[..., :ci, :co] = weight.transpose(2, 3, 4, 1, 0)
    tiles = np.zeros((scale * _WEIGHT_TILES, _TILE_BLOCKS * C0, _TILE_N), np.float32)
    by_column = tiles[: n_tiles * k_tiles].reshape(n_tiles, -1, _TILE_N)
    by_column[:] = matrix.reshape(-1, n_tiles, _TILE_N).swapaxes(0, 1)

    axes = [(a.size, a.kernel, a.stride, a.dilation, a.before, a.out) for a in problem.axes]
    geometry = np.array([*axes, (n, c1, m_tiles, k_tiles, n_tiles, 0)], np.int32)
    with _COMPILING:
        kernel_for_scale = _compiled(scale)
    out = np.asarray(kernel_for_scale(rows, tiles, geometry))[: n_tiles * m_tiles]
    out = out.reshape(n_tiles, -1, _TILE_N).swapaxes(1, 2).reshape(n_tiles * _TILE_N, -1)
    positions = problem.output_shape[2:]
    out = out[:co, : n * math.prod(positions)] + bias[:, None]
    return out.reshape(co, n, *positions).swapaxes(0, 1)


@functools.cache
def _compiled(scale: int) -> Callable[..., jax.Array]:
    buffers = (
        jax.ShapeDtypeStruct((scale * _INPUT_ROWS, C0), np.float32),
        jax.ShapeDtypeStruct((scale * _WEIGHT_TILES, _TILE_BLOCKS * C0, _TILE_N), np.float32),
        jax.ShapeDtypeStruct((4, 6), np.int32),
    )
    return jax.jit(_flat_conv).lower(*buffers).compile()


def _flat_conv(rows: jax.Array, tiles: jax.Array, geometry: jax.Array) -> jax.Array:
    axes = [[geometry[axis, field] for field in range(6)] for axis in range(3)]
    batch, c1, m_tiles, k_tiles, n_tiles = (geometry[3, field] for field in range(5))

    def unravel(index: jax.Array, sizes: list[jax.Array]) -> list[jax.Array]:
        digits: list[jax.Array] = []
        for size in reversed(sizes):
            index, digits = lax.div(index, size), [lax.rem(index, size), *digits]
        return [index, *digits]

    def tile(number: jax.Array, out: jax.Array) -> jax.Array:
        column, m_tile = unravel(number, [m_tiles])
        item, *position = unravel(m_tile * _TILE_M + counting(_TILE_M), [a[5] for a in axes])

        def step(k_tile: jax.Array, sums: jax.Array) -> jax.Array:
            blocks = k_tile * _TILE_BLOCKS + counting(_TILE_BLOCKS)
            past_k, *tap, block = unravel(blocks, [*(a[1] for a in axes), c1])
            row, is_data = item[:, None], (item < batch)[:, None] & (past_k == 0)[None]
            for (size, _, stride, dilation, before, _), at, offset in zip(
                axes, position, tap, strict=True
            ):
                index = (at * stride - before)[:, None] + (offset * dilation)[None]
                row, is_data = row * size + index, is_data & (index >= 0) & (index < size)
            # XLA never repeats a division, so this one makes it index once a row, not once a lane.
            row = lax.div(jnp.where(is_data, row * c1 + block[None] + 1, 0) * c1, c1)
            patches = jnp.take(rows, row, axis=0, mode="clip").reshape(_TILE_M, -1)
            weights = lax.dynamic_index_in_dim(tiles, column * k_tiles + k_tile, keepdims=False)
            return sums + jnp.matmul(patches, weights, precision=lax.Precision.HIGHEST)

        sums = lax.fori_loop(
            jnp.int32(0), k_tiles, step, jnp.zeros((_TILE_M, _TILE_N), jnp.float32)
        )
        return lax.dynamic_update_index_in_dim(out, sums, number, axis=0)

    capacity = rows.shape[0] // _INPUT_ROWS * _OUTPUT_TILES
    out = jnp.zeros((capacity, _TILE_M, _TILE_N), jnp.float32)
    return lax.fori_loop(jnp.int32(0), m_tiles * n_tiles, tile, out)
