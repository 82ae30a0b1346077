"""The conditions on a tiling, for Python ints and traced arrays alike.

A rule's message is a template, filled in only when the rule is reported, so the same code serves
`vmap` and `explain`.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from ascendjax.conv import geometry
from ascendjax.conv.geometry import C0, ITEM_BYTES
from ascendjax.conv.problem import PADS, SIZES, Conv3DProblem, problem_fields
from ascendjax.conv.setting import Setting
from ascendjax.conv.tiling import FIELD_BITS, TConv3DApiTiling
from ascendjax.core.arith import (
    CEILING,
    Size,
    Truth,
    divides,
    is_static,
    maximum,
    round_up,
    total,
    wide,
)

MAX_KAL1 = 65536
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


class Rule(NamedTuple):
    name: str
    holds: Truth
    template: str
    """Names in braces are fields of the tiling; numbers index `figures`."""
    figures: tuple[Any, ...] = ()

    def message(self, t: TConv3DApiTiling) -> str:
        return self.template.format(*self.figures, **vars(t))


def structure_rules(t: TConv3DApiTiling) -> Iterator[Rule]:
    """R1 to R7: what any executor needs, whatever the chip."""
    no_b = geometry.bypasses_l1(t)
    k = geometry.k_total(t)
    for name in ("mL0", "kL0", "nL0", "mAL1", "nBL1"):
        size = getattr(t, name)
        holds = ((size > 0) & (size % C0 == 0)) | (no_b & (name == "nBL1"))
        yield Rule(
            "R1",
            holds,
            "{0}={1} must be a positive multiple of 16" + _or_bypass(name),
            (name, size),
        )
    yield _k_block_rule(t, "kAL1", False)
    yield _k_block_rule(t, "kBL1", no_b)
    yield Rule("R2", t.kAL1 <= MAX_KAL1, "kAL1={kAL1} must be at most {0}", (MAX_KAL1,))
    yield Rule("R3", divides(t.kL0, t.kAL1), "kL0={kL0} must divide kAL1={kAL1}")
    yield Rule("R3", no_b | divides(t.kL0, t.kBL1), "kL0={kL0} must divide kBL1={kBL1}")
    yield from _nesting_rules("R4", t, ("mL0", "mAL1", "singleCoreM"), False)
    yield from _nesting_rules("R5", t, ("nL0", "nBL1", "singleCoreCo"), no_b)
    yield Rule(
        "R6",
        (t.al1FullLoad != 1) | ((t.kAL1 == k) & (t.mAL1 >= t.singleCoreM)),
        "al1FullLoad=1 needs kAL1 = K = {0} and mAL1 >= singleCoreM = {singleCoreM}, not {kAL1} "
        "and {mAL1}; clear the flag",
        (k,),
    )
    yield Rule(
        "R6",
        (t.bl1FullLoad != 1) | ((t.kBL1 == k) & (t.nBL1 >= t.singleCoreCo)),
        "bl1FullLoad=1 needs kBL1 = K = {0} and nBL1 >= singleCoreCo = {singleCoreCo}, not {kBL1} "
        "and {nBL1}; clear the flag",
        (k,),
    )
    yield from _consistency_rules(t)


def _or_bypass(name: str) -> str:
    return " (to bypass L1, set both kBL1 and nBL1 to 0)" if name.endswith("BL1") else ""


def is_k_block(units: Size, c1: Size, planes: Size) -> Truth:
    """Whether so many units of U are an even part of one depth plane, or whole planes."""
    whole_planes = divides(c1, units) & (units // maximum(c1, 1) <= planes)
    return (units >= 1) & (divides(units, c1) | whole_planes)


def _k_block_rule(t: TConv3DApiTiling, name: str, waived: Truth) -> Rule:
    size, unit, c1 = getattr(t, name), geometry.k_unit(t), geometry.c1(t)
    holds = divides(unit, size) & is_k_block(size // maximum(unit, 1), c1, t.kernelD)
    template = (
        "{0}={1} must be c x {2} (kernelH x kernelW x 16), where c divides C1={3} or is a multiple "
        "of it, up to kernelD={kernelD} times"
    )
    return Rule("R2", waived | holds, template + _or_bypass(name), (name, size, unit, c1))


def _nesting_rules(
    rule: str, t: TConv3DApiTiling, names: tuple[str, str, str], waived: Truth
) -> Iterator[Rule]:
    tile, block, core = (getattr(t, name) for name in names)
    figures = tuple(item for name in names for item in (name, getattr(t, name)))
    yield Rule(rule, waived | (tile <= block), "{0}={1} must be at most {2}={3}", figures)
    yield Rule(
        rule,
        waived | (tile > block) | divides(tile, block) | (block >= core),
        "{0}={1} must divide {2}={3}, unless {2} covers {4}={5}",
        figures,
    )


def _consistency_rules(t: TConv3DApiTiling) -> Iterator[Rule]:
    yield Rule(
        "R7",
        (t.singleCoreCo % C0 == 0) | (t.singleCoreCo == t.orgCo),
        "singleCoreCo={singleCoreCo} must be a multiple of 16, or equal orgCo={orgCo}",
    )
    for name, axis in zip(("orgDo", "orgHo", "orgWo"), geometry.axes(t), strict=True):
        yield Rule(
            "R7",
            getattr(t, name) == axis.out,
            "{0}={1} must be {2}, as the input, kernel, stride, dilation and padding give",
            (name, getattr(t, name), axis.out),
        )
    yield Rule("R7", t.groups == 1, "groups={groups} must be 1")
    yield from range_rules(t)


def range_rules(t: TConv3DApiTiling) -> Iterator[Rule]:
    for name, bits in FIELD_BITS.items():
        value = getattr(t, name)
        low = 1 if name in SIZES or name in _CORE_SIZES else 0
        high = 1 if name in _FLAGS else 2**bits - 1
        fits = value <= (high if is_static(value) else min(high, CEILING - 1))
        template = "{0}={1} must be from {2} to {3}"
        yield Rule("R7", (value >= low) & fits, template, (name, value, low, high))


def host_rules(t: TConv3DApiTiling, batch: int, bias_bytes: int, l1_bytes: int) -> Iterator[Rule]:
    """What the vendor's GetTiling refuses. Only the last three look beyond the problem."""
    for name, most in _HOST_MAXIMA.items():
        value = getattr(t, name)
        yield Rule("host", value <= most, "{0}={1} must be at most {2}", (name, value, most))
    unit = geometry.k_unit(t)
    yield Rule("host", unit <= 65535, "kernelH x kernelW x 16 = {0} must be at most 65535", (unit,))
    channels_in, channels_out = round_up(t.orgCi, C0), round_up(t.orgCo, C0)
    tensors = {
        "input": (batch, channels_in, t.orgDi, t.orgHi, t.orgWi),
        "weight": (channels_out, channels_in, t.kernelD, t.kernelH, t.kernelW),
        "output": (batch, channels_out, t.orgDo, t.orgHo, t.orgWo),
    }
    for name, sizes in tensors.items():
        as_number = wide if is_static(*sizes) else lambda size: 1.0 * wide(size)
        size = ITEM_BYTES * math.prod(map(as_number, sizes))
        yield Rule("host", size < 2.0**64, "the {0}'s {1} B overflow 64 bits", (name, size))
    least = total(geometry.l1_input_bytes(t, 1, C0), C0 * bias_bytes)
    yield Rule(
        "host",
        least <= l1_bytes,
        "the input is too wide for L1: the smallest tile takes {0} rows of orgWi={orgWi}, or {1} B "
        "of {2}, and W is never tiled; split the input along W",
        (geometry.l1_rows(t, C0), least, l1_bytes),
    )
    for name, whole in zip(_CORE_SIZES, (t.orgDo, t.orgCo, geometry.m_total(t)), strict=True):
        part = getattr(t, name)
        template = "{0}={1} must be at most the whole, {2}"
        yield Rule("host", part <= whole, template, (name, part, whole))


def capacity_rules(t: TConv3DApiTiling, setting: Setting) -> Iterator[Rule]:
    used = geometry.occupancy(t, setting.bias_bytes)
    for name, capacity in geometry.capacities(setting.soc).items():
        size = getattr(used, name)
        if name == "L1":
            advice = " (input {3}, weight {4}, bias {5}); shrink kAL1, mAL1, kBL1 or nBL1"
        else:
            verb = "halve" if is_static(size) and size <= 2 * capacity else "shrink"
            advice = f"; {verb} {' or '.join(_REMEDIES[name])}"
        figures = (name, size, capacity, used.AL1, used.BL1, used.bias)
        yield Rule(name, size <= capacity, "{0} needs {1} B of {2}" + advice, figures)


def problem_rules(t: TConv3DApiTiling, problem: Conv3DProblem) -> Iterator[Rule]:
    for name, expected in problem_fields(problem).items():
        value = getattr(t, name)
        holds = value == (expected if is_static(value) else min(expected, CEILING))
        template = "{0}={1} disagrees with the problem's {2}"
        yield Rule("problem", holds, template, (name, value, expected))


def all_rules(
    t: TConv3DApiTiling, problem: Conv3DProblem | None, setting: Setting
) -> Iterator[Rule]:
    if problem is not None:
        yield from problem_rules(t, problem)
    yield from structure_rules(t)
    yield from host_rules(t, setting.batch, setting.bias_bytes, setting.soc.l1_usable_bytes)
    yield from capacity_rules(t, setting)


def complaints(t: TConv3DApiTiling, rules: Iterator[Rule]) -> list[tuple[str, str]]:
    """The name and message of every rule that a static tiling breaks."""
    return [(rule.name, rule.message(t)) for rule in rules if not rule.holds]
