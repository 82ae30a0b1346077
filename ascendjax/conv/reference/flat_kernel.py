"""Small convolutions of any shape through one CPU program, whose geometry is run-time data.

Tensors go in flat buffers of a few fixed sizes, so a thousand shapes need a few compilations. The
input is stored padded, in rows of a few channels. A patch's row is then the sum of two entries:
one for the output position, and one for the tap and the channels.
"""

import functools
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.core.arith import ceil_div

_LANES = 8
_TILE_M, _TILE_N, _TILE_ROWS = 64, 48, 18
_SCALES = (1, 16, 128)
_INPUT_ROWS, _WEIGHT_TILES, _OUTPUT_TILES = 2**16, 64, 24
_MOST_STEPS = 8000
"""Beyond this many tile steps, compiling for the shape is quicker."""
_HEADER = 4
_PAST_THE_END = 2**30
_ALIGNMENT = 64


class FlatPlan(NamedTuple):
    problem: Conv3DProblem
    stored: tuple[int, ...]
    """The padded input: (N, D, H, W, rows of channels)."""
    tiles: tuple[int, int, int]
    """Along M (over all items and planes), K and N."""
    scale: int


def plan_flat(problem: Conv3DProblem) -> FlatPlan | None:
    """With the smallest buffers that hold the problem, or None if it is too large or not 16-bit."""
    (n, co, *volume), rows = problem.output_shape, ceil_div(problem.input_shape[1], _LANES)
    stored = (n, *(axis.padded for axis in problem.axes), rows)
    m_tiles, k_tiles, n_tiles = tiles = (
        ceil_div(n * math.prod(volume), _TILE_M),
        ceil_div(math.prod(problem.weight_shape[2:]) * rows, _TILE_ROWS),
        ceil_div(co, _TILE_N),
    )
    need = max(
        (math.prod(stored) + 1) / _INPUT_ROWS,
        k_tiles * n_tiles / _WEIGHT_TILES,
        m_tiles * n_tiles / _OUTPUT_TILES,
    )
    scale = next((scale for scale in _SCALES if scale >= need), None)
    if problem.precision.item_bytes != 2 or scale is None or math.prod(tiles) > _MOST_STEPS:
        return None
    return FlatPlan(problem, stored, tiles, scale)


def flat_sums(x: np.ndarray, weight: np.ndarray, bias: np.ndarray, plan: FlatPlan) -> np.ndarray:
    """Unrounded NCDHW sums, from 16-bit tensors on the host and a float32 bias."""
    problem, (m_tiles, _, n_tiles) = plan.problem, plan.tiles
    kernel = _compiled(plan.scale)
    buffers = _staged_input(x.view(np.uint16), plan), _staged_weight(weight.view(np.uint16), plan)
    out = np.asarray(kernel(*buffers, _staged_geometry(plan)))[: n_tiles * m_tiles]
    out = out.reshape(n_tiles, -1, _TILE_N).swapaxes(1, 2).reshape(n_tiles * _TILE_N, -1)
    n, co, *volume = problem.output_shape
    out = out[:co, : n * math.prod(volume)] + bias[:, None]
    return out.reshape(co, n, *volume).swapaxes(0, 1)


def _buffer_types(scale: int) -> list[tuple[tuple[int, ...], type]]:
    tables = _HEADER + scale * (_OUTPUT_TILES * _TILE_M + _WEIGHT_TILES * _TILE_ROWS)
    return [
        ((scale * _INPUT_ROWS, _LANES), np.uint16),
        ((scale * _WEIGHT_TILES, _TILE_ROWS * _LANES, _TILE_N), np.uint16),
        ((tables,), np.int32),
    ]


def _buffer(shape: tuple[int, ...], dtype: type, used: int) -> np.ndarray:
    """Zero as far as it is used, and aligned, so that on a CPU JAX need not copy it."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    buffer: np.ndarray = memory[start : start + size].view(dtype).reshape(shape)
    buffer[:used] = 0
    return buffer


def _staged_input(x: np.ndarray, plan: FlatPlan) -> np.ndarray:
    used = math.prod(plan.stored)
    rows = _buffer(*_buffer_types(plan.scale)[0], used)
    # Where K is ragged, the kernel reads the last row.
    rows[-1] = 0
    inside = (slice(axis.before, axis.before + axis.size) for axis in plan.problem.axes)
    padded = rows[:used].reshape(*plan.stored[:-1], -1)
    padded[:, *inside, : x.shape[1]] = x.transpose(0, 2, 3, 4, 1)
    return rows


def _staged_weight(weight: np.ndarray, plan: FlatPlan) -> np.ndarray:
    (_, ci, *kernel), (_, k_tiles, n_tiles) = weight.shape, plan.tiles
    tiles = _buffer(*_buffer_types(plan.scale)[1], n_tiles * k_tiles)
    depth = math.prod(kernel) * plan.stored[-1] * _LANES
    for index, column in enumerate(tiles[: n_tiles * k_tiles].reshape(n_tiles, -1, _TILE_N)):
        part = weight[index * _TILE_N : (index + 1) * _TILE_N].transpose(2, 3, 4, 1, 0)
        column[:depth].reshape(*kernel, -1, _TILE_N)[..., :ci, : part.shape[-1]] = part
    return tiles


def _staged_geometry(plan: FlatPlan) -> np.ndarray:
    """The tile counts and type, then each output position's first row, then each tap's offsets."""
    axes, (m_tiles, k_tiles, _) = plan.problem.axes, plan.tiles
    item, *pitches, _ = (math.prod(plan.stored[i + 1 :]) for i in range(5))
    spaced = list(zip(axes, pitches, strict=True))
    positions = _grid([(plan.stored[0], item), *((a.out, a.stride * p) for a, p in spaced)])
    offsets = _grid([*((a.kernel, a.dilation * p) for a, p in spaced), (plan.stored[-1], 1)])
    taps_at = _HEADER + m_tiles * _TILE_M
    table = _buffer(*_buffer_types(plan.scale)[2], taps_at)
    table[:_HEADER] = *plan.tiles, plan.problem.dtype == np.float16
    table[_HEADER : _HEADER + positions.size] = positions
    table[taps_at : taps_at + k_tiles * _TILE_ROWS] = _PAST_THE_END
    table[taps_at : taps_at + offsets.size] = offsets
    return table


def _grid(counts_and_steps: Iterable[tuple[int, int]]) -> np.ndarray:
    """Every sum of one multiple of each step, the last counting fastest."""
    ranges = (np.arange(0, count * step, step) for count, step in counts_and_steps if count > 1)
    return functools.reduce(np.add.outer, ranges, np.zeros(1, int)).ravel()


@functools.cache
def _compiled(scale: int) -> Callable[..., jax.Array]:
    buffers = (jax.ShapeDtypeStruct(*each) for each in _buffer_types(scale))
    lowered = jax.jit(_flat_conv).lower(*buffers)
    # A step is too short to share among threads. The cases themselves run side by side.
    return lowered.compile({"xla_disable_hlo_passes": "cpu-parallel-task-assigner"})


def _flat_conv(rows: jax.Array, tiles: jax.Array, table: jax.Array) -> jax.Array:
    m_tiles, k_tiles, n_tiles, is_half = table[:_HEADER]

    def widened(bits: jax.Array) -> jax.Array:
        half = lax.bitcast_convert_type(bits, np.float16).astype(np.float32)
        brain = lax.bitcast_convert_type(bits.astype(np.uint32) << 16, np.float32)
        return jnp.where(is_half != 0, half, brain)

    def entries(start: jax.Array, count: int) -> jax.Array:
        return lax.dynamic_slice_in_dim(table, _HEADER + start, count, allow_negative_indices=False)

    def tile(number: jax.Array, out: jax.Array) -> jax.Array:
        column, m_tile = lax.div(number, m_tiles), lax.rem(number, m_tiles)
        positions = entries(m_tile * _TILE_M, _TILE_M)

        def step(k_tile: jax.Array, sums: jax.Array) -> jax.Array:
            offsets = entries(m_tiles * _TILE_M + k_tile * _TILE_ROWS, _TILE_ROWS)
            patches = jnp.take(rows, positions[:, None] + offsets[None], axis=0, mode="clip")
            weights = lax.dynamic_index_in_dim(tiles, column * k_tiles + k_tile, keepdims=False)
            return sums + widened(patches).reshape(_TILE_M, -1) @ widened(weights)

        sums = lax.fori_loop(np.int32(0), k_tiles, step, jnp.zeros((_TILE_M, _TILE_N), np.float32))
        return lax.dynamic_update_index_in_dim(out, sums, number, axis=0)

    capacity = rows.shape[0] // _INPUT_ROWS * _OUTPUT_TILES
    out = jnp.zeros((capacity, _TILE_M, _TILE_N), np.float32)
    return lax.fori_loop(np.int32(0), m_tiles * n_tiles, tile, out)
