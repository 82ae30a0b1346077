"""Drawing layers that are just large enough to reach a kernel's loops and their tails.

The rows of a table take a few goals in turn, and each goal is a set of paths. For a row, layers are
drawn under a slowly rising limit on their size until `get_tiling` gives one a tiling that takes all
of the goal's paths. So each path has its share of any table, whatever the seed, the chip or the
choices of `get_tiling`.
"""

import math
import random
from collections.abc import Mapping
from typing import NamedTuple

from ascendjax.conv.axis import Axis
from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.tiling.heuristic import get_tiling
from ascendjax.conv.tiling.paths import KernelPath, paths_taken
from ascendjax.core.arith import ceil_div, round_up
from ascendjax.core.chips import Soc
from ascendjax.cube.mode import GRANULE
from ascendjax.ops.conv_rows import random_layers
from ascendjax.ops.conv_rows.kernel import Operator
from ascendjax.ops.record import GeneratorOptions

# These three limit a layer's cost, which `_cost` defines.
_FIRST_COST_LIMIT = 2**18
_LAST_COST_LIMIT = 2**22
_COST_LIMIT_GROWTH = 1.15

_PRODUCTS_PER_ELEMENT = 256
"""A golden takes about as long for so many products as for drawing and writing one element."""

_MAX_ATTEMPTS = 200
"""A chip may be unable to meet a goal: with a single core, no round is ever short."""


class _Goal(NamedTuple):
    """The paths that one row should take, and hints that make a drawn layer likely to take them."""

    paths: set[KernelPath]
    least_sizes: Mapping[str, int]
    """Lower limits for some of the sizes that `_draw_sizes` names."""
    kernel_depths: tuple[int, ...] = random_layers.KERNEL_SIZES


def _goals(soc: Soc) -> list[_Goal]:
    """Return the goals that rows take in turn. Together they hold every path."""
    cores = soc.cube_cores
    m_loops = {
        KernelPath.M_TILES,
        KernelPath.M_TILE_TAIL,
        KernelPath.M_BLOCKS,
        KernelPath.M_BLOCK_TAIL,
    }
    n_loops = {KernelPath.N_TILES, KernelPath.N_TILE_TAIL}
    k_loops = {KernelPath.K_BLOCKS, KernelPath.K_BLOCK_TAIL, KernelPath.K_STEP_TAIL}
    plane_loop = {KernelPath.PLANES, KernelPath.PLANE_TAIL}
    rounds = {KernelPath.ROUNDS, KernelPath.ROUND_TAIL}
    bypass = {KernelPath.BYPASS}
    # The two tails among the cores seldom come together, so each joins an easy goal.
    return [
        _Goal(m_loops, least_sizes={"height": 16, "width": 16}),
        _Goal(n_loops, least_sizes={"output_channels": 130}),
        # An L1 block along K can be short only if it holds several of the kernel's planes.
        _Goal(k_loops | {KernelPath.M_CORE_TAIL}, least_sizes={}, kernel_depths=(3, 3, 5)),
        _Goal(plane_loop, least_sizes={"planes": 5}),
        _Goal(rounds, least_sizes={"batch": ceil_div(cores, 4)}),
        _Goal(bypass | {KernelPath.N_CORE_TAIL}, least_sizes={"output_channels": 17}),
    ]


def covering_layer(
    operator: Operator, rng: random.Random, options: GeneratorOptions, turn: int
) -> Conv3DProblem:
    """Draw the layer of an operator's row number `turn`, which decides the row's goal.

    A gradient has no tiling here, so it gets a layer whose forward pass meets the goal. If no layer
    meets it, the first of those that come nearest is taken.
    """
    soc = options.soc
    goals = _goals(soc)
    goal = goals[turn % len(goals)]
    attempts: list[tuple[int, Conv3DProblem]] = []
    cost_limit: float = _FIRST_COST_LIMIT
    while len(attempts) < _MAX_ATTEMPTS:
        problem = _draw_layer(rng, soc, goal, cost_limit)
        problem = random_layers.adapted_to(operator, problem, rng, options)
        if random_layers.gives_only_zeros(operator, problem):
            continue
        missed = goal.paths - paths_taken(get_tiling(problem, soc=soc), problem, soc)
        if not missed:
            return problem
        attempts.append((len(missed), problem))
        cost_limit = min(cost_limit * _COST_LIMIT_GROWTH, _LAST_COST_LIMIT)
    _, nearest = min(attempts, key=lambda attempt: attempt[0])
    return nearest


def _draw_layer(rng: random.Random, soc: Soc, goal: _Goal, cost_limit: float) -> Conv3DProblem:
    """Draw a layer of the API, and shrink it to the limit as far as the goal's hints allow."""
    windows = [
        random_layers.random_window(rng, goal.kernel_depths),
        random_layers.random_window(rng),
        random_layers.random_window(rng),
    ]
    sizes = _draw_sizes(rng, soc, goal)
    while _cost(sizes, windows) > cost_limit:
        shrinkable = [name for name in sizes if sizes[name] // 2 >= goal.least_sizes.get(name, 1)]
        if not shrinkable:
            break
        sizes[rng.choice(shrinkable)] //= 2

    # Channels that fill their last block are a case of their own, which chance would seldom give.
    for name in ("input_channels", "output_channels"):
        if rng.random() < 0.25:
            sizes[name] = round_up(sizes[name], GRANULE)

    axes = []
    for window, name in zip(windows, ("planes", "height", "width"), strict=True):
        # A stride may leave the last few positions of the input unread.
        padded = window.reach(sizes[name]) + rng.randrange(window.stride)
        axes.append(window._replace(size=max(padded - window.before - window.after, 1)))
    return random_layers.layer_from_axes(
        axes,
        batch=sizes["batch"],
        input_channels=sizes["input_channels"],
        output_channels=sizes["output_channels"],
        dtype=random_layers.random_api_dtype(rng, soc),
        has_bias=rng.random() < 0.5,
    )


def _draw_sizes(rng: random.Random, soc: Soc, goal: _Goal) -> dict[str, int]:
    """Draw the output's sizes and the input's channels, each evenly on a logarithmic scale."""
    # Either the batch or the planes should be able to keep all cores busy for more than one round.
    more_than_the_cores = 2 * soc.cube_cores + 8
    ranges = {
        "batch": (1, more_than_the_cores),
        "planes": (1, more_than_the_cores),
        "height": (2, 64),
        "width": (2, 64),
        "input_channels": (8, 256),
        "output_channels": (8, 600),
    }
    sizes = {}
    for name, (low, high) in ranges.items():
        low = goal.least_sizes.get(name, low)
        sizes[name] = round(low * (high / low) ** rng.random())
    return sizes


def _cost(sizes: Mapping[str, int], windows: list[Axis[int]]) -> int:
    """Return roughly the elements of a layer's blocked tensors, plus a charge for its products."""
    input_channels = round_up(sizes["input_channels"], GRANULE)
    output_channels = round_up(sizes["output_channels"], GRANULE)
    volume = (sizes["planes"], sizes["height"], sizes["width"])
    input_volume = [window.reach(size) for window, size in zip(windows, volume, strict=True)]
    positions = sizes["batch"] * math.prod(volume)

    inputs = sizes["batch"] * math.prod(input_volume) * input_channels
    weights = input_channels * output_channels * math.prod(window.kernel for window in windows)
    outputs = positions * output_channels
    return inputs + weights + outputs + positions * weights // _PRODUCTS_PER_ELEMENT
