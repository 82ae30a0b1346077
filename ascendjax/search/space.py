"""The search space, as levels of choices.

A box gives a range for every variable, and so stands for many tilings. A point is a box with a
single tiling. Each choice is a box too, and narrows another box by intersection.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, TypeAlias, cast

import numpy as np

from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.check import check_in
from ascendjax.conv.tiling.core_split import chunk_sizes, split_spare_cores
from ascendjax.conv.tiling.geometry import Buffer, Parts
from ascendjax.conv.tiling.rules import max_kal1
from ascendjax.conv.tiling.setting import Setting
from ascendjax.conv.tiling.struct import CORE_FIELDS, Tiling
from ascendjax.core.arith import Size, ceil_div, round_up
from ascendjax.core.errors import AscendError, listed
from ascendjax.cube.mode import GRANULE

DOUBLE_BUFFERS = {f"double{buffer.name}": buffer for buffer in Buffer}
"""Each bit of `pBufferFlag` is a variable of its own."""
TILE_FIELDS = ("mL0", "kL0", "nL0", "mAL1", "kAL1", "kBL1", "nBL1")
FULL_LOADS = ("al1FullLoad", "bl1FullLoad")
FLAGS = ("iterateMNOrder", "biasFullLoadFlag", *FULL_LOADS, *DOUBLE_BUFFERS)
VARIABLES = (*CORE_FIELDS, *TILE_FIELDS, *FLAGS)

MAX_SIZE = 2**23
"""No axis may be longer, because boxes are float32 and need exact halves of whole numbers."""
MAX_SPLITS = 10**6

Boxes = np.ndarray
"""A float32 array of shape (2, variables, boxes), with the low ends and the negated high ends.

The elementwise maximum of two boxes is therefore their intersection.
"""
LOW = 0
NEGATED_HIGH = 1

_Values: TypeAlias = list[int] | np.ndarray


class Space(NamedTuple):
    """The tree that the search walks."""

    root: Boxes
    """The one box that holds every candidate."""
    levels: list[Boxes]
    """The choices at each depth. After one choice from each level, a box is a single tiling."""


def count_boxes(boxes: Boxes) -> int:
    """Return the number of boxes in an array of them."""
    return boxes.shape[-1]


def make_boxes(**ranges: _Values | tuple[_Values, _Values]) -> Boxes:
    """Make boxes that limit the named variables, and leave the others free.

    Each argument has a value for every box, or is a pair of such lists: the low and the high ends.
    """
    ends = {}
    for name, values in ranges.items():
        ends[name] = values if isinstance(values, tuple) else (values, values)
    (count,) = {len(low) for low, _ in ends.values()}

    boxes = np.zeros((2, len(VARIABLES), count), np.float32)
    boxes[NEGATED_HIGH] = -(MAX_SIZE + 1)
    for name, (low, high) in ends.items():
        index = VARIABLES.index(name)
        boxes[LOW, index] = low
        boxes[NEGATED_HIGH, index] = -np.asarray(high)
    return boxes


def tiling_at(base: Tiling[Size], values: Iterable[Size]) -> Tiling[Size]:
    """Return the tiling of `base`'s layer that has one given value for each of `VARIABLES`."""
    fields = dict(zip(VARIABLES, values, strict=True))
    buffer_flag = cast(Size, 0)
    for name, buffer in DOUBLE_BUFFERS.items():
        buffer_flag = buffer_flag + (fields.pop(name) << buffer.value)
    return dataclasses.replace(base, **fields, pBufferFlag=buffer_flag)


def variables_of(t: Tiling) -> dict[str, int]:
    """Return a tiling's value for each of `VARIABLES`. This is the inverse of `tiling_at`."""
    values = dict(vars(t))
    for name, buffer in DOUBLE_BUFFERS.items():
        values[name] = geometry.copies(t, buffer) - 1
    return {name: values[name] for name in VARIABLES}


def build_space(
    base: Tiling, setting: Setting, pins: Mapping[str, int], for_operator: bool = False
) -> Space:
    """Build the space of the tilings of `base`'s layer that have the pinned values.

    With `for_operator`, it has only the core splits that the operator can run, and only tilings
    that a tuned entry can hold, if there are any.
    """
    values = _possible_values(base, setting, pins)
    if for_operator and pins.get("kBL1") != 0 and _weights_fit_l1(base, setting):
        # An entry must not bypass L1.
        for name in ("kBL1", "nBL1"):
            values[name] = values[name][values[name] > 0]

    def combinations(*names: str) -> dict[str, np.ndarray]:
        grids = np.meshgrid(*(values[name] for name in names), indexing="ij")
        return {name: grid.ravel() for name, grid in zip(names, grids, strict=True)}

    if for_operator:
        splits = _operator_splits(base, setting, pins)
        # The operator's sizes need not be among the usual ones, and the root must hold them.
        values.update(splits)
    else:
        _check_split_count(values)
        splits = combinations(*CORE_FIELDS)

    tiles = combinations("mL0", "nL0")
    fits_l0c = tiles["mL0"] * tiles["nL0"] <= geometry.l0c_elements(setting.soc, setting.mode)
    levels = [
        make_boxes(**splits),
        make_boxes(**tiles)[..., fits_l0c],
        make_boxes(**combinations("doubleL0A", "doubleL0B", "doubleL0C")),
        _l1_policies(values, geometry.k_total(base, setting.mode)),
    ]
    for name in ("kL0", "kAL1", "kBL1", "nBL1", "mAL1"):
        levels.append(make_boxes(**{name: values[name]}))
    ends = {name: ([options.min()], [options.max()]) for name, options in values.items()}
    return Space(root=make_boxes(**ends), levels=levels)


def _weights_fit_l1(base: Tiling, setting: Setting) -> bool:
    """Tell whether the smallest tiling, `base`, leaves room in L1 for the smallest weight block."""
    through_l1 = dataclasses.replace(base, kBL1=base.kAL1, nBL1=GRANULE)
    return bool(check_in(setting, through_l1))


def _check_split_count(values: Mapping[str, np.ndarray]) -> None:
    """Refuse a layer with so many core splits that listing them would take too much memory."""
    count = math.prod(values[name].size for name in CORE_FIELDS)
    if count > MAX_SPLITS:
        raise AscendError(
            f"search_tiling: there are {count} core splits, and the limit is {MAX_SPLITS}; pin one "
            f"of {listed(CORE_FIELDS, 'or')}."
        )


def _operator_splits(
    base: Tiling, setting: Setting, pins: Mapping[str, int]
) -> dict[str, np.ndarray]:
    """List the core splits that the operator can run, as a column for each of `CORE_FIELDS`.

    The search prices blocks as if they were dealt to the cores in turn, and the operator may need
    more rounds than that. So only the splits that it runs closest to their price are listed.
    """
    mode = setting.mode
    cores = setting.soc.cube_cores
    batch = setting.batch
    groups = geometry.merging(base, mode).count
    splits = []
    slowdowns = []
    for parts in _parts_up_to(cores):
        sizes = chunk_sizes(base, mode, parts)
        if parts.n > 1 and sizes["singleCoreCo"] % GRANULE != 0:
            continue
        if any(name in pins and pins[name] != size for name, size in sizes.items()):
            continue
        # Rounding the chunks up may leave the last one empty, and then it is really another split.
        if geometry.core_splits(dataclasses.replace(base, **sizes), mode) != parts:
            continue
        real_rounds = split_spare_cores(parts, batch, groups, cores).rounds(batch, groups)
        priced_rounds = ceil_div(batch * groups * math.prod(parts), cores)
        splits.append(sizes)
        slowdowns.append(real_rounds / priced_rounds)
    if not splits:
        raise AscendError("search_tiling: the operator cuts no core block of the pinned sizes.")

    is_closest = np.array(slowdowns) == min(slowdowns)
    return {name: np.array([sizes[name] for sizes in splits])[is_closest] for name in CORE_FIELDS}


def _parts_up_to(most: int) -> Iterator[Parts[int]]:
    """Yield every way to cut D, N and M into no more than `most` blocks in all."""
    for d in range(1, most + 1):
        for n in range(1, most // d + 1):
            for m in range(1, most // (d * n) + 1):
                yield Parts(d=d, n=n, m=m)


def _even_sizes(whole: int) -> np.ndarray:
    """List, largest first, every size that equal parts of `whole` can have when rounded up."""
    # Either the number of parts or their size is at most the square root, so both are tried.
    up_to_root = np.arange(1, math.isqrt(whole) + 2)
    large_sizes = -(-whole // up_to_root)
    small_sizes = -(-whole // large_sizes)
    return np.union1d(large_sizes, small_sizes)[::-1]


def _even_granules(whole: int) -> np.ndarray:
    """List the sizes of equal parts of `whole` that are whole granules, or are all of it."""
    return np.minimum(GRANULE * _even_sizes(ceil_div(whole, GRANULE)), whole)


def _multiples(most: int, granule: int = GRANULE) -> np.ndarray:
    """List the positive multiples of `granule`, as far as the first that covers `most`."""
    return np.arange(granule, round_up(most, granule) + 1, granule)


def _possible_values(
    base: Tiling, setting: Setting, pins: Mapping[str, int]
) -> dict[str, np.ndarray]:
    """List the values that are worth trying for each variable, whatever the others are."""
    soc = setting.soc
    mode = setting.mode
    m = geometry.m_total(base)
    n = geometry.n_total(base, mode)
    largest = max(setting.batch, base.orgDo, m, n, geometry.k_total(base, mode))
    if largest > MAX_SIZE:
        raise AscendError(
            f"search_tiling: the batch, Dout, M, N and K must each be at most {MAX_SIZE}, but "
            f"one is {largest}."
        )

    # A block may be a core's share rounded up, so it may hold up to a granule less than its size.
    m_blocks = _multiples(max(m, pins.get("mL0", 0)))
    fewest_positions = np.maximum(np.minimum(m_blocks, m) - GRANULE + 1, 1).astype(float)
    fewest_bytes = geometry.l1_input_bytes(base, mode, 1, cast(int, fewest_positions))
    m_blocks = m_blocks[fewest_bytes <= soc.l1_usable_bytes]

    k_blocks = np.array(geometry.k_block_sizes(base, mode, MAX_SIZE))
    l0_elements = max(soc.l0a_bytes, soc.l0b_bytes) // mode.item_bytes
    off = np.array([0])
    off_or_on = np.array([0, 1])
    values = {
        "singleCoreDo": _even_sizes(base.orgDo),
        "singleCoreCo": _even_granules(n),
        "singleCoreM": np.union1d(_even_sizes(m), _even_granules(m))[::-1],
        "mL0": _multiples(min(m, l0_elements // mode.c0)),
        "nL0": _multiples(min(n, l0_elements // mode.c0)),
        "kL0": _multiples(l0_elements // GRANULE, mode.c0),
        "mAL1": np.union1d(m_blocks, [pins.get("mL0", GRANULE)]),
        "nBL1": np.append(0, _multiples(max(n, pins.get("nL0", 0)))),
        "kAL1": k_blocks[k_blocks <= max_kal1(base, mode)],
        "kBL1": np.append(0, k_blocks),
        "iterateMNOrder": off_or_on,
        "biasFullLoadFlag": off_or_on if setting.bias else off,
        # These two change no cost, so they are set afterwards wherever they are true.
        **dict.fromkeys(FULL_LOADS, off),
        **dict.fromkeys(DOUBLE_BUFFERS, off_or_on),
    }
    for name, value in pins.items():
        values[name] = np.array([value])

    k_steps = values["kL0"][:, None]
    divides_an_input_block = (values["kAL1"] % k_steps == 0).any(axis=1)
    divides_a_weight_block = (values["kBL1"] % k_steps == 0).any(axis=1)
    values["kL0"] = values["kL0"][divides_an_input_block & divides_a_weight_block]
    if values["kL0"].size == 0:
        raise AscendError("search_tiling: the pinned kL0 divides no possible kAL1 and kBL1 (R3).")
    return values


def _l1_policies(values: Mapping[str, np.ndarray], k: int) -> Boxes:
    """Return the choices of how L1 is used: the loop order, its flags, and each operand's policy.

    An operand is kept in L1 for all of K, or is streamed through it. Weights may also bypass it.
    """

    def policy_ranges(sizes: np.ndarray) -> list[tuple[int, int]]:
        kept = sizes[sizes == k]
        streamed = sizes[(sizes > 0) & (sizes < k)]
        bypassed = sizes[sizes == 0]
        return [(group.min(), group.max()) for group in (kept, streamed, bypassed) if group.size]

    options = {name: policy_ranges(values[name]) for name in ("kAL1", "kBL1")}
    for flag in ("iterateMNOrder", "biasFullLoadFlag", "doubleAL1", "doubleBL1"):
        options[flag] = [(value, value) for value in values[flag].tolist()]

    policies = []
    for combination in itertools.product(*options.values()):
        policy = dict(zip(options, combination, strict=True))
        is_bypass = policy["kBL1"] == (0, 0)
        # Under bypass the flag for BL1 does nothing, so its first value is enough.
        if is_bypass and policy["doubleBL1"] != options["doubleBL1"][0]:
            continue
        policy["nBL1"] = (0, 0) if is_bypass else (GRANULE, MAX_SIZE)
        policies.append(policy)

    ends = {}
    for name in (*options, "nBL1"):
        lows, highs = np.transpose([policy[name] for policy in policies])
        ends[name] = (lows, highs)
    return make_boxes(**ends)
