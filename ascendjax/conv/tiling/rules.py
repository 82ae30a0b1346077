"""The conditions on a tiling, for Python ints and traced arrays alike.

A rule's message is a template, filled in only when the rule is reported, so the same code serves
`vmap` and `explain`. `search/narrowing.py` restates R3 to R6 for whole ranges of tilings.
"""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.problem_fields import PADS, SIZES, problem_fields
from ascendjax.conv.tiling.setting import Setting
from ascendjax.conv.tiling.struct import FIELD_BITS, Tiling
from ascendjax.core.arith import (
    CEILING,
    Size,
    Truth,
    as_real,
    divides,
    is_static,
    maximum,
    round_up,
    total,
    where,
)
from ascendjax.cube.mode import GRANULE, CubeMode
from ascendjax.layout.groups import MAX_GROUPS

_FLAGS = ("al1FullLoad", "bl1FullLoad", "iterateMNOrder", "biasFullLoadFlag")
_CORE_SIZES = ("singleCoreDo", "singleCoreCo", "singleCoreM")
_HOST_MAXIMA = {
    **dict.fromkeys(("strideH", "strideW"), 63),
    **dict.fromkeys(("dilationH", "dilationW", *PADS[2:]), 255),
    **dict.fromkeys(("kernelH", "kernelW"), 511),
}
_REMEDIES = {
    "L0A": ("kL0", "mL0"),
    "L0B": ("kL0", "nL0"),
    "L0C": ("mL0", "nL0"),
    "BT": ("nL0",),
}
_OR_BYPASS = " (to bypass L1, set both kBL1 and nBL1 to 0)"


class Rule(NamedTuple):
    name: str
    holds: Truth
    template: str
    """Names in braces are fields of the tiling; numbers index `figures`."""
    figures: tuple[object, ...] = ()
    sole_field: str = ""
    """If the rule restricts one field whatever the other tile sizes are, that field."""

    def message(self, t: Tiling) -> str:
        return self.template.format(*self.figures, **vars(t))


def structure_rules(t: Tiling[Size], p: CubeMode) -> Iterator[Rule]:
    """R1 to R7: what any executor needs, whatever the chip."""
    bypass = geometry.bypasses_l1(t)
    yield from _granule_rules(t, p)
    yield from _k_block_rules(t, p)
    yield Rule("R3", divides(t.kL0, t.kAL1), "kL0={kL0} must divide kAL1={kAL1}")
    yield Rule("R3", bypass | divides(t.kL0, t.kBL1), "kL0={kL0} must divide kBL1={kBL1}")
    yield from _nesting_rules("R4", t, ("mL0", "mAL1", "singleCoreM"), waived=False)
    yield from _nesting_rules("R5", t, ("nL0", "nBL1", "singleCoreCo"), waived=bypass)
    yield from _full_load_rules(t, p)
    yield from _consistency_rules(t, p)


def _granule_rules(t: Tiling[Size], p: CubeMode) -> Iterator[Rule]:
    for name in ("mL0", "kL0", "nL0", "mAL1", "nBL1"):
        size, granule = getattr(t, name), p.c0 if name == "kL0" else GRANULE
        holds = (size > 0) & (size % granule == 0)
        template = "{0}={1} must be a positive multiple of {2}"
        if name == "nBL1":
            holds, template = holds | geometry.bypasses_l1(t), template + _OR_BYPASS
        yield Rule("R1", holds, template, (name, size, granule), name)


def _k_block_rules(t: Tiling[Size], p: CubeMode) -> Iterator[Rule]:
    unit = geometry.k_unit(t, p)
    for name in ("kAL1", "kBL1"):
        size = getattr(t, name)
        holds = divides(unit, size) & geometry.is_k_block(t, p, size // maximum(unit, 1))
        template = (
            "{0}={1} must be c x {2} (kernelH x kernelW x {3}), where c divides C1={4} or is a "
            "multiple of it, up to kernelD={kernelD} times"
        )
        if name == "kBL1":
            holds, template = holds | geometry.bypasses_l1(t), template + _OR_BYPASS
        yield Rule("R2", holds, template, (name, size, unit, p.c0, geometry.c1(t, p)), name)
    most = max_kal1(t, p)
    yield Rule("R2", t.kAL1 <= most, "kAL1={kAL1} must be at most {0}", (most,), "kAL1")


def max_kal1(t: Tiling[Size], p: CubeMode) -> Size:
    return where(geometry.needs_operator(t, p), 65535, 65536)


def _nesting_rules(
    rule: str, t: Tiling[Size], names: tuple[str, str, str], waived: Truth
) -> Iterator[Rule]:
    """`names` are an L0 tile, the L1 block around it, and the core's block around that."""
    tile, block, core = (getattr(t, name) for name in names)
    figures = (names[0], tile, names[1], block, names[2], core)
    yield Rule(rule, waived | (tile <= block), "{0}={1} must be at most {2}={3}", figures)
    yield Rule(
        rule,
        waived | (tile > block) | divides(tile, block) | (block >= core),
        "{0}={1} must divide {2}={3}, unless {2} covers {4}={5}",
        figures,
    )


def _full_load_rules(t: Tiling[Size], p: CubeMode) -> Iterator[Rule]:
    k = geometry.k_total(t, p)
    yield Rule(
        "R6",
        (t.al1FullLoad != 1) | geometry.holds_whole_input(t, p),
        "al1FullLoad=1 needs kAL1 = K = {0} and mAL1 >= singleCoreM = {singleCoreM}, not {kAL1} "
        "and {mAL1}; clear the flag",
        (k,),
    )
    yield Rule(
        "R6",
        (t.bl1FullLoad != 1) | geometry.holds_whole_weight(t, p),
        "bl1FullLoad=1 needs kBL1 = K = {0} and nBL1 >= singleCoreCo = {singleCoreCo}, not {kBL1} "
        "and {nBL1}; clear the flag",
        (k,),
    )


def _consistency_rules(t: Tiling[Size], p: CubeMode) -> Iterator[Rule]:
    n = geometry.n_total(t, p)
    yield Rule(
        "R7",
        (t.singleCoreCo % GRANULE == 0) | (t.singleCoreCo == n),
        "singleCoreCo={singleCoreCo} must be a multiple of {0}, or equal {1}={2}",
        (GRANULE, "orgCo" if is_static(t.groups) and t.groups == 1 else "coutOpt", n),
        "singleCoreCo",
    )
    for name, axis in zip(("orgDo", "orgHo", "orgWo"), geometry.axes(t), strict=True):
        yield Rule(
            "R7",
            getattr(t, name) == axis.out,
            "{0}={1} must be {2}, as the input, kernel, stride, dilation and padding give",
            (name, getattr(t, name), axis.out),
        )
    yield Rule(
        "R7",
        divides(t.groups, t.orgCi) & divides(t.groups, t.orgCo) & (t.groups <= MAX_GROUPS),
        "groups={groups} must divide orgCi={orgCi} and orgCo={orgCo}, and be at most {0}",
        (MAX_GROUPS,),
    )
    yield from range_rules(t)


def range_rules(t: Tiling[Size]) -> Iterator[Rule]:
    """Sizes are positive, flags are 0 or 1, and each field fits its C type."""
    for name, bits in FIELD_BITS.items():
        value = getattr(t, name)
        low = 1 if name in SIZES or name in _CORE_SIZES else 0
        high = 1 if name in _FLAGS else 2**bits - 1
        fits = value <= (high if is_static(value) else min(high, CEILING - 1))
        template = "{0}={1} must be from {2} to {3}"
        yield Rule("R7", (value >= low) & fits, template, (name, value, low, high), name)


def host_rules(t: Tiling[Size], setting: Setting) -> Iterator[Rule]:
    """What the vendor's GetTiling refuses. Only the last three look beyond the problem."""
    p, l1_bytes = setting.mode, setting.soc.l1_usable_bytes
    for name, most in _HOST_MAXIMA.items():
        value = getattr(t, name)
        yield Rule("host", value <= most, "{0}={1} must be at most {2}", (name, value, most))
    unit = geometry.k_unit(t, p)
    template = "kernelH x kernelW x {0} = {1} must be at most 65535"
    yield Rule("host", unit <= 65535, template, (p.c0, unit))
    yield from _tensor_size_rules(t, setting)
    if setting.strict:
        yield from api_rules(t, p)
    least = total(geometry.l1_input_bytes(t, p, 1, GRANULE), GRANULE * setting.bias_bytes)
    yield Rule(
        "host",
        least <= l1_bytes,
        "the input is too wide for L1: the smallest tile takes {0} rows of orgWi={orgWi}, or {1} B "
        "of {2}, and W is never tiled; split the input along W",
        (geometry.l1_rows(t, GRANULE), least, l1_bytes),
    )
    wholes = t.orgDo, geometry.n_total(t, p), geometry.m_total(t)
    for name, whole in zip(_CORE_SIZES, wholes, strict=True):
        part = getattr(t, name)
        template = "{0}={1} must be at most {2}, the whole"
        yield Rule("host", part <= whole, template, (name, part, whole), name)


def api_rules(t: Tiling[Size], p: CubeMode) -> Iterator[Rule]:
    """What the Conv3D API refuses, though the operator takes it."""
    advice = " needs the operator; drop strict=True"
    yield Rule("api", t.groups <= 1, "the API takes one group, so groups={groups}" + advice)
    yield Rule("api", p.is_in_api, "the API takes 16-bit data, so {0}" + advice, (p.name,))


def _tensor_size_rules(t: Tiling[Size], setting: Setting) -> Iterator[Rule]:
    p = setting.mode
    channels_in, channels_out = round_up(t.orgCi, p.c0), round_up(t.orgCo, p.c0)
    tensors: dict[str, tuple[Size | int, ...]] = {
        "input": (setting.batch, channels_in, t.orgDi, t.orgHi, t.orgWi),
        "weight": (
            round_up(t.orgCo, GRANULE),
            geometry.c1(t, p),
            p.c0,
            t.kernelD,
            t.kernelH,
            t.kernelW,
        ),
        "output": (setting.batch, channels_out, t.orgDo, t.orgHo, t.orgWo),
    }
    for name, sizes in tensors.items():
        # Beside an array, even the Python ints must be floats, or JAX would take them as int32.
        one = 1 if is_static(*sizes) else 1.0
        size = p.item_bytes * math.prod(one * as_real(each) for each in sizes)
        yield Rule("host", size < 2.0**64, "the {0}'s {1} B overflow 64 bits", (name, size))


def capacity_rules(t: Tiling[Size], setting: Setting) -> Iterator[Rule]:
    used = geometry.occupancy(t, setting.mode, setting.bias_bytes)
    for name, capacity in geometry.capacities(setting.soc).items():
        size = getattr(used, name)
        if name == "L1":
            advice = " (input {3}, weight {4}, bias {5}); shrink kAL1, mAL1, kBL1 or nBL1"
        else:
            verb = "halve" if is_static(size) and size <= 2 * capacity else "shrink"
            advice = f"; {verb} {' or '.join(_REMEDIES[name])}"
        figures = (name, size, capacity, used.AL1, used.BL1, used.bias)
        yield Rule(name, size <= capacity, "{0} needs {1} B of {2}" + advice, figures)


def problem_rules(t: Tiling[Size], problem: Conv3DProblem) -> Iterator[Rule]:
    for name, expected in problem_fields(problem).items():
        value = getattr(t, name)
        holds = value == (expected if is_static(value) else min(expected, CEILING))
        template = "{0}={1} disagrees with the problem's {2}"
        yield Rule("problem", holds, template, (name, value, expected))


def all_rules(t: Tiling[Size], problem: Conv3DProblem | None, setting: Setting) -> Iterator[Rule]:
    if problem is not None:
        yield from problem_rules(t, problem)
    yield from structure_rules(t, setting.mode)
    yield from host_rules(t, setting)
    yield from capacity_rules(t, setting)


def complaints(t: Tiling, rules: Iterable[Rule]) -> list[tuple[str, str]]:
    """The name and message of every rule that a static tiling breaks."""
    return [(rule.name, rule.message(t)) for rule in rules if not rule.holds]


def joined_complaints(t: Tiling, rules: Iterable[Rule]) -> str:
    """Those messages as one, which is empty if all the rules hold."""
    return "; ".join(text for _, text in complaints(t, rules))
