"""The search space, as levels of choices. Each choice narrows a box: a range for every variable."""

import dataclasses
import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ascendjax.conv import geometry
from ascendjax.conv.geometry import ACCUMULATOR_BYTES, C0, ITEM_BYTES, Buffer
from ascendjax.conv.rules import MAX_KAL1
from ascendjax.conv.setting import Setting
from ascendjax.conv.tiling import TConv3DApiTiling
from ascendjax.core.args import as_int
from ascendjax.core.arith import round_up
from ascendjax.core.errors import AscendError, listed

DOUBLE_BUFFERS = {f"double{buffer.name}": buffer for buffer in Buffer}
SPLITS = ("singleCoreDo", "singleCoreCo", "singleCoreM")
TILES = ("mL0", "kL0", "nL0", "mAL1", "kAL1", "kBL1", "nBL1")
FULL_LOADS = ("al1FullLoad", "bl1FullLoad")
FLAGS = ("iterateMNOrder", "biasFullLoadFlag", *FULL_LOADS, *DOUBLE_BUFFERS)
VARIABLES = (*SPLITS, *TILES, *FLAGS)

PRESETS = {"api": {"kBL1": 0, "nBL1": 0, "doubleL0A": 0, "doubleL0B": 0}}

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


def boxes(**ranges: Any) -> Boxes:
    """Boxes that fix the named variables to values, or to (low, high) pairs, and leave the rest."""
    ends = {k: v if isinstance(v, tuple) else (v, v) for k, v in ranges.items()}
    result = np.zeros((2, len(VARIABLES), np.size(next(iter(ends.values()))[0])), np.float32)
    result[1] = -(MAX_SIZE + 1)
    for name, (low, high) in ends.items():
        result[:, VARIABLES.index(name)] = np.asarray(low), -np.asarray(high)
    return result


def tiling_at(base: TConv3DApiTiling, values: Iterable[Any]) -> TConv3DApiTiling:
    """The tiling with one value for each of `VARIABLES`."""
    fields = dict(zip(VARIABLES, values, strict=True))
    flag = sum(fields.pop(name) << buffer.value for name, buffer in DOUBLE_BUFFERS.items())
    return dataclasses.replace(base, **fields, pBufferFlag=flag)


def point_of(t: TConv3DApiTiling) -> dict[str, int]:
    doubles = {name: geometry.copies(t, buffer) - 1 for name, buffer in DOUBLE_BUFFERS.items()}
    return {name: (vars(t) | doubles)[name] for name in VARIABLES}


def resolve_pins(
    base: TConv3DApiTiling, pin: Mapping[str, int], preset: str | None
) -> dict[str, int]:
    """The user's pins and the preset's, as values of `VARIABLES`."""
    if preset is not None and preset not in PRESETS:
        raise AscendError(
            f"search_tiling: preset={preset!r} is unknown; use {listed(PRESETS, 'or')}."
        )
    wanted = list(PRESETS[preset].items()) if preset else []
    for name, value in pin.items():
        if name not in VARIABLES and name not in vars(base):
            known = listed((*VARIABLES, "pBufferFlag"), "or")
            raise AscendError(f"search_tiling: cannot pin {name!r}; pin {known}.")
        most = 1 if name in FLAGS else 31 if name == "pBufferFlag" else MAX_SIZE
        value = as_int(value, f"search_tiling: pinned {name}", int(name in SPLITS), most)
        if name == "pBufferFlag":
            wanted += [(key, value >> buffer & 1) for key, buffer in DOUBLE_BUFFERS.items()]
        elif name in ("kBL1", "nBL1") and value == 0:
            wanted += [("kBL1", 0), ("nBL1", 0)]
        else:
            wanted.append((name, value))
    fixed = {name: value for name, value in vars(base).items() if name not in VARIABLES}
    pins: dict[str, int] = {}
    for name, value in wanted:
        if (other := fixed[name] if name in fixed else pins.setdefault(name, value)) != value:
            raise AscendError(f"search_tiling: {name} would have to be both {other} and {value}.")
    return pins


def even_parts(whole: int) -> np.ndarray:
    """Every size that cutting `whole` into equal parts, rounded up, can give."""
    small = np.arange(1, int(whole**0.5) + 2)
    large = -(-whole // small)
    return np.unique(np.concatenate([large, -(-whole // large)]))[::-1]


def build_space(base: TConv3DApiTiling, setting: Setting, pins: Mapping[str, int]) -> Space:
    values = _legal_values(base, setting, pins)
    if (count := np.prod([values[name].size for name in SPLITS])) > MAX_SPLITS:
        raise AscendError(
            f"search_tiling: there are {count} core splits, and the limit is {MAX_SPLITS}; pin one "
            f"of {listed(SPLITS, 'or')}."
        )

    def grid(*names: str) -> dict[str, np.ndarray]:
        axes = np.meshgrid(*(values[name] for name in names), indexing="ij")
        return {name: axis.ravel() for name, axis in zip(names, axes, strict=True)}

    tiles = grid("mL0", "nL0")
    fits = tiles["mL0"] * tiles["nL0"] * ACCUMULATOR_BYTES <= setting.soc.l0c_bytes
    levels = [
        boxes(**grid(*SPLITS)),
        boxes(**tiles)[..., fits],
        boxes(**grid("doubleL0A", "doubleL0B", "doubleL0C")),
        _l1_policies(values, geometry.k_total(base)),
        *(boxes(**grid(name)) for name in ("kL0", "kAL1", "kBL1", "nBL1", "mAL1")),
    ]
    ends = {name: ([options.min()], [options.max()]) for name, options in values.items()}
    return Space(boxes(**ends), levels)


def _legal_values(
    base: TConv3DApiTiling, setting: Setting, pins: Mapping[str, int]
) -> dict[str, np.ndarray]:
    soc, m, co = setting.soc, geometry.m_total(base), base.orgCo
    if (largest := max(m, co, base.orgDo, setting.batch, geometry.k_total(base))) > MAX_SIZE:
        raise AscendError(
            f"search_tiling: the batch, Dout, M, N and K must each be at most {MAX_SIZE}, but "
            f"one is {largest}."
        )

    def fractals(most: int) -> np.ndarray:
        return np.arange(C0, round_up(most, C0) + 1, C0)

    def even_fractals(whole: int) -> np.ndarray:
        return np.minimum(C0 * even_parts(-(-whole // C0)), whole)

    sizes = np.array(geometry.k_block_sizes(base, MAX_SIZE))
    widest = max(soc.l0a_bytes, soc.l0b_bytes) // (C0 * ITEM_BYTES)
    m_most = max(m, pins.get("mL0", 0))
    m_blocks = fractals(m_most)
    m_blocks = m_blocks[np.asarray(_l1_fits(base, np.minimum(m_blocks, m), soc.l1_usable_bytes))]
    values = {
        "singleCoreDo": even_parts(base.orgDo),
        "singleCoreCo": even_fractals(co),
        "singleCoreM": np.union1d(even_parts(m), even_fractals(m))[::-1],
        "mL0": fractals(min(m, widest)),
        "nL0": fractals(min(co, widest)),
        "kL0": fractals(widest),
        "mAL1": np.union1d(m_blocks, [pins.get("mL0", C0)]),
        "nBL1": np.append(0, fractals(max(co, pins.get("nL0", 0)))),
        "kAL1": sizes[sizes <= MAX_KAL1],
        "kBL1": np.append(0, sizes),
        **{name: np.arange(2) for name in FLAGS},
        **{name: np.arange(1) for name in FULL_LOADS},
        "biasFullLoadFlag": np.arange(1 + setting.bias),
    }
    for name, value in pins.items():
        _check_pin(name, value, values[name], base)
        values[name] = np.array([value])
    steps = values["kL0"][:, None]
    divides = (values["kAL1"] % steps == 0).any(1) & (values["kBL1"] % steps == 0).any(1)
    if not divides.any():
        raise AscendError("search_tiling: the pinned kL0 divides no possible kAL1 and kBL1 (R3).")
    return values | {"kL0": values["kL0"][divides]}


def _l1_fits(base: TConv3DApiTiling, positions: np.ndarray, room: int) -> np.ndarray:
    """Whether a block that long, or a core's shorter share that it rounds up, may fit L1."""
    rows, where_from = np.unique(
        np.maximum(positions - C0 + 1, 1) // base.orgWo, return_inverse=True
    )
    fits = [geometry.l1_input_bytes(base, 1, int(row) * base.orgWo) <= room for row in rows]
    return np.array(fits)[where_from]


def _check_pin(name: str, value: int, options: np.ndarray, base: TConv3DApiTiling) -> None:
    if name in ("kAL1", "kBL1"):
        fine, rule = value in options, f"one of {listed(options, 'or')} (R2)"
    elif name in TILES:
        fine = value % C0 == 0 and (value > 0 or name == "nBL1")
        rule = "a positive multiple of 16 (R1)"
    elif name == "singleCoreCo":
        fine = value == base.orgCo or (value % C0 == 0 and value < base.orgCo)
        rule = f"orgCo={base.orgCo}, or a multiple of 16 below it (R7)"
    else:
        fine, rule = name in FLAGS or value <= options.max(), f"at most {options.max()}"
    if not fine:
        raise AscendError(f"search_tiling: the pinned {name}={value} must be {rule}.")


def _l1_policies(values: Mapping[str, np.ndarray], k: int) -> Boxes:
    """Whether each operand is kept in L1 for all of K, streamed through it, or bypasses it."""

    def ranges(name: str) -> list[tuple[int, int]]:
        sizes = values[name]
        groups = sizes[sizes == k], sizes[(sizes > 0) & (sizes < k)], sizes[sizes == 0]
        return [(group.min(), group.max()) for group in groups if group.size]

    flags = ("iterateMNOrder", "biasFullLoadFlag", "doubleAL1", "doubleBL1")
    policies = []
    for k_a, k_b, *chosen in itertools.product(
        ranges("kAL1"), ranges("kBL1"), *(values[flag] for flag in flags)
    ):
        policy = dict(zip(flags, chosen, strict=True))
        # Under bypass the BL1 flag does nothing, so one of its values is enough.
        if k_b[1] or policy["doubleBL1"] == values["doubleBL1"][0]:
            n_b = ([C0], [MAX_SIZE]) if k_b[1] else [0]
            ends = {"kAL1": ([k_a[0]], [k_a[1]]), "kBL1": ([k_b[0]], [k_b[1]]), "nBL1": n_b}
            policies.append(boxes(**ends, **{name: [v] for name, v in policy.items()}))
    return np.concatenate(policies, axis=-1)
