"""The search space, as levels of choices. Each choice narrows a box: a range for every variable."""

import bisect
import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping
from typing import TypeAlias

import numpy as np

from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.core_split import chunks_of, split_with
from ascendjax.conv.tiling.geometry import Buffer
from ascendjax.conv.tiling.rules import max_kal1
from ascendjax.conv.tiling.setting import Setting
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.arith import Size, ceil_div, round_up
from ascendjax.core.errors import AscendError, listed
from ascendjax.cube.mode import ACCUMULATOR_BYTES, GRANULE, CubeMode

DOUBLE_BUFFERS = {f"double{buffer.name}": buffer for buffer in Buffer}
SPLITS = ("singleCoreDo", "singleCoreCo", "singleCoreM")
TILES = ("mL0", "kL0", "nL0", "mAL1", "kAL1", "kBL1", "nBL1")
FULL_LOADS = ("al1FullLoad", "bl1FullLoad")
FLAGS = ("iterateMNOrder", "biasFullLoadFlag", *FULL_LOADS, *DOUBLE_BUFFERS)
VARIABLES = (*SPLITS, *TILES, *FLAGS)


MAX_SIZE = 2**23
"""Of any axis, since boxes are float32."""
MAX_SPLITS = 10**6

Boxes = np.ndarray
"""float32 (2, variables, boxes): the low ends, then the negated high ends. So the elementwise
maximum of two boxes is their intersection."""


@dataclasses.dataclass(frozen=True)
class Space:
    root: Boxes
    levels: list[Boxes]
    """After one choice from each, a box is a single tiling."""


_Values: TypeAlias = list[int] | np.ndarray


def boxes(**ranges: _Values | tuple[_Values, _Values]) -> Boxes:
    """Boxes that fix the named variables to values, or to (low, high) pairs, and leave the rest."""
    ends = {k: v if isinstance(v, tuple) else (v, v) for k, v in ranges.items()}
    count = len(next(iter(ends.values()))[0])
    result = np.zeros((2, len(VARIABLES), count), np.float32)
    result[1] = -(MAX_SIZE + 1)
    for name, (low, high) in ends.items():
        result[:, VARIABLES.index(name)] = np.asarray(low), -np.asarray(high)
    return result


def tiling_at(base: Tiling[Size], values: Iterable[Size]) -> Tiling[Size]:
    """The tiling with one value for each of `VARIABLES`."""
    fields = dict(zip(VARIABLES, values, strict=True))
    bits = [fields.pop(name) << buffer.value for name, buffer in DOUBLE_BUFFERS.items()]
    return dataclasses.replace(base, **fields, pBufferFlag=sum(bits[1:], start=bits[0]))


def point_of(t: Tiling) -> dict[str, int]:
    """The inverse of `tiling_at`."""
    doubles = {name: geometry.copies(t, buffer) - 1 for name, buffer in DOUBLE_BUFFERS.items()}
    return {name: (vars(t) | doubles)[name] for name in VARIABLES}


def even_parts(whole: int) -> np.ndarray:
    """Every size that cutting `whole` into equal parts, rounded up, can give."""
    small = np.arange(1, int(whole**0.5) + 2)
    large = -(-whole // small)
    return np.unique(np.concatenate([large, -(-whole // large)]))[::-1]


def build_space(
    base: Tiling, setting: Setting, pins: Mapping[str, int], for_operator: bool = False
) -> Space:
    values = _legal_values(base, setting, pins)
    if (count := np.prod([values[name].size for name in SPLITS])) > MAX_SPLITS and not for_operator:
        raise AscendError(
            f"search_tiling: there are {count} core splits, and the limit is {MAX_SPLITS}; pin one "
            f"of {listed(SPLITS, 'or')}."
        )

    def grid(*names: str) -> dict[str, np.ndarray]:
        axes = np.meshgrid(*(values[name] for name in names), indexing="ij")
        return {name: axis.ravel() for name, axis in zip(names, axes, strict=True)}

    tiles = grid("mL0", "nL0")
    fits = tiles["mL0"] * tiles["nL0"] * ACCUMULATOR_BYTES <= setting.soc.l0c_bytes
    splits = _operator_splits(base, setting, pins) if for_operator else grid(*SPLITS)
    values |= splits if for_operator else {}
    levels = [
        boxes(**splits),
        boxes(**tiles)[..., fits],
        boxes(**grid("doubleL0A", "doubleL0B", "doubleL0C")),
        _l1_policies(values, geometry.k_total(base, setting.mode)),
        *(boxes(**grid(name)) for name in ("kL0", "kAL1", "kBL1", "nBL1", "mAL1")),
    ]
    ends = {name: ([options.min()], [options.max()]) for name, options in values.items()}
    return Space(boxes(**ends), levels)


def _operator_splits(
    base: Tiling, setting: Setting, pins: Mapping[str, int]
) -> dict[str, np.ndarray]:
    """Of those that the operator can run, the ones that it runs in as few rounds as are priced."""
    p, cores, batch = setting.mode, setting.soc.cube_cores, setting.batch
    groups, found = geometry.merging(base, p).count, {}
    for d, n in itertools.product(range(1, cores + 1), repeat=2):
        for parts in ((d, n, m) for m in range(1, cores // (d * n) + 1)):
            sizes = dict(zip(SPLITS, chunks_of(base, p, parts), strict=True))
            is_aligned = n == 1 or sizes["singleCoreCo"] % GRANULE == 0
            is_tight = geometry.core_splits(dataclasses.replace(base, **sizes), p) == parts
            if is_aligned and is_tight and all(pins.get(k, v) == v for k, v in sizes.items()):
                rounds = split_with(parts, batch, groups, cores).rounds(batch, groups)
                found[tuple(sizes.values())] = rounds / ceil_div(
                    batch * groups * math.prod(parts), cores
                )
    if not found:
        raise AscendError("search_tiling: the operator cuts no core block of the pinned sizes.")
    least = min(found.values())
    return dict(zip(SPLITS, np.array([k for k, v in found.items() if v == least]).T, strict=True))


def _legal_values(base: Tiling, setting: Setting, pins: Mapping[str, int]) -> dict[str, np.ndarray]:
    """What each variable may be, whatever the others are."""
    soc, p = setting.soc, setting.mode
    m, co = geometry.m_total(base), geometry.n_total(base, p)
    if (largest := max(m, co, base.orgDo, setting.batch, geometry.k_total(base, p))) > MAX_SIZE:
        raise AscendError(
            f"search_tiling: the batch, Dout, M, N and K must each be at most {MAX_SIZE}, but "
            f"one is {largest}."
        )

    def multiples(most: int, granule: int = GRANULE) -> np.ndarray:
        return np.arange(granule, round_up(most, granule) + 1, granule)

    def even_granules(whole: int) -> np.ndarray:
        return np.minimum(GRANULE * even_parts(ceil_div(whole, GRANULE)), whole)

    k_blocks = np.array(geometry.k_block_sizes(base, p, MAX_SIZE))
    l0_elements = max(soc.l0a_bytes, soc.l0b_bytes) // p.item_bytes
    m_blocks = multiples(max(m, pins.get("mL0", 0)))
    m_blocks = m_blocks[_l1_fits(base, p, np.minimum(m_blocks, m), soc.l1_usable_bytes)]
    values = {
        "singleCoreDo": even_parts(base.orgDo),
        "singleCoreCo": even_granules(co),
        "singleCoreM": np.union1d(even_parts(m), even_granules(m))[::-1],
        "mL0": multiples(min(m, l0_elements // p.c0)),
        "nL0": multiples(min(co, l0_elements // p.c0)),
        "kL0": multiples(l0_elements // GRANULE, p.c0),
        "mAL1": np.union1d(m_blocks, [pins.get("mL0", GRANULE)]),
        "nBL1": np.append(0, multiples(max(co, pins.get("nL0", 0)))),
        "kAL1": k_blocks[k_blocks <= max_kal1(base, p)],
        "kBL1": np.append(0, k_blocks),
        **{name: np.arange(2) for name in FLAGS},
        **{name: np.arange(1) for name in FULL_LOADS},
        "biasFullLoadFlag": np.arange(1 + setting.bias),
    }
    values |= {name: np.array([value]) for name, value in pins.items()}
    steps = values["kL0"][:, None]
    divides = (values["kAL1"] % steps == 0).any(1) & (values["kBL1"] % steps == 0).any(1)
    if not divides.any():
        raise AscendError("search_tiling: the pinned kL0 divides no possible kAL1 and kBL1 (R3).")
    return values | {"kL0": values["kL0"][divides]}


def _l1_fits(base: Tiling, p: CubeMode, positions: np.ndarray, room: int) -> np.ndarray:
    """Whether a block that long, or a core's shorter share that it rounds up, may fit L1."""
    shortest = np.maximum(positions - GRANULE + 1, 1)
    # Only whole rows matter, and more of them never take less room.
    rows = range(int(shortest[-1]) // base.orgWo + 1)
    fitting = bisect.bisect(
        rows, room, key=lambda row: geometry.l1_input_bytes(base, p, 1, row * base.orgWo)
    )
    return shortest // base.orgWo < fitting


def _l1_policies(values: Mapping[str, np.ndarray], k: int) -> Boxes:
    """Whether each operand is kept in L1 for all of K, streamed through it, or bypasses it."""

    def ranges(name: str) -> list[tuple[int, int]]:
        sizes = values[name]
        groups = sizes[sizes == k], sizes[(sizes > 0) & (sizes < k)], sizes[sizes == 0]
        return [(group.min(), group.max()) for group in groups if group.size]

    flags = ("iterateMNOrder", "biasFullLoadFlag", "doubleAL1", "doubleBL1")
    policies = []
    for k_a, k_b, *chosen in itertools.product(
        ranges("kAL1"), ranges("kBL1"), *(values[flag].tolist() for flag in flags)
    ):
        # Under bypass the BL1 flag does nothing, so one of its values is enough.
        if k_b[1] or chosen[-1] == values["doubleBL1"][0]:
            n_b = (GRANULE, MAX_SIZE) if k_b[1] else (0, 0)
            policies.append([k_a, k_b, n_b, *zip(chosen, chosen, strict=True)])
    ends = zip(("kAL1", "kBL1", "nBL1", *flags), np.transpose(policies, (1, 2, 0)), strict=True)
    return boxes(**{name: (low, high) for name, (low, high) in ends})
