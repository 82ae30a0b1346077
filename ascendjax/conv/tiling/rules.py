"""The conditions on a tiling, for Python ints and traced arrays alike.

A rule's message is a template, filled in only when the rule is reported, so the same code serves
`vmap` and `explain`. `search/narrowing.py` restates R3 to R6 for whole ranges of tilings, and
`test_narrowing.py` holds the two to the same verdicts.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import NamedTuple

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.setting import Setting
from ascendjax.conv.tiling.struct import (
    CORE_FIELDS,
    FIELD_BITS,
    SHAPE_FIELDS,
    Tiling,
    problem_fields,
)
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

_FLAG_FIELDS = frozenset(("al1FullLoad", "bl1FullLoad", "iterateMNOrder", "biasFullLoadFlag"))
_POSITIVE_FIELDS = frozenset(SHAPE_FIELDS + CORE_FIELDS)

_HOST_MAXIMA = {
    "strideH": 63,
    "strideW": 63,
    "dilationH": 255,
    "dilationW": 255,
    "padUp": 255,
    "padDown": 255,
    "padLeft": 255,
    "padRight": 255,
    "kernelH": 511,
    "kernelW": 511,
}

_FIELDS_TO_SHRINK = {"L0A": "kL0 or mL0", "L0B": "kL0 or nL0", "L0C": "mL0 or nL0", "BT": "nL0"}
_BYPASS_HINT = " (to bypass L1, set both kBL1 and nBL1 to 0)"


class Rule(NamedTuple):
    """One condition, as it stands for one tiling or for a batch."""

    name: str
    """R1 to R7, "host", "api", "problem" or a buffer. Many conditions share each name."""
    holds: Truth
    template: str
    """The message. A name in braces is a field of the tiling, or a key of `values`."""
    values: Mapping[str, object] = MappingProxyType({})
    sole_field: str = ""
    """If the rule restricts one field whatever the other tile sizes are, this names that field."""

    def message(self, t: Tiling) -> str:
        """Return the message for the static tiling that breaks this rule."""
        return self.template.format(**vars(t), **self.values)


def all_rules(t: Tiling[Size], problem: Conv3DProblem | None, setting: Setting) -> Iterator[Rule]:
    """Yield every rule that a legal tiling obeys, in the order in which they are reported."""
    if problem is not None:
        yield from problem_rules(t, problem)
    yield from structure_rules(t, setting.mode)
    yield from host_rules(t, setting)
    yield from _capacity_rules(t, setting)


def violations(t: Tiling, rules: Iterable[Rule]) -> list[tuple[str, str]]:
    """List the name and the message of every rule that a static tiling breaks."""
    return [(rule.name, rule.message(t)) for rule in rules if not rule.holds]


def describe_violations(t: Tiling, rules: Iterable[Rule]) -> str:
    """Join the messages of the rules that a static tiling breaks. The text is empty if all hold."""
    return "; ".join(message for _, message in violations(t, rules))


def problem_rules(t: Tiling[Size], problem: Conv3DProblem) -> Iterator[Rule]:
    """Yield the rules that the tiling describes this problem."""
    template = "{field}={value} disagrees with the problem's {expected}"
    for field, expected in problem_fields(problem).items():
        value = getattr(t, field)
        # An array has been clipped to CEILING, and cannot be compared with anything past 32 bits.
        comparable = expected if is_static(value) else min(expected, CEILING)
        values = {"field": field, "value": value, "expected": expected}
        yield Rule("problem", value == comparable, template, values)


def structure_rules(t: Tiling[Size], mode: CubeMode) -> Iterator[Rule]:
    """Yield R1 to R7, which any executor needs, whatever the chip."""
    bypass = geometry.bypasses_l1(t)
    yield from _granule_rules(t, mode)
    yield from _k_block_rules(t, mode)
    yield Rule("R3", divides(t.kL0, t.kAL1), "kL0={kL0} must divide kAL1={kAL1}")
    yield Rule("R3", bypass | divides(t.kL0, t.kBL1), "kL0={kL0} must divide kBL1={kBL1}")
    yield from _nesting_rules("R4", t, tile="mL0", block="mAL1", core="singleCoreM", waived=False)
    yield from _nesting_rules("R5", t, tile="nL0", block="nBL1", core="singleCoreCo", waived=bypass)
    yield from _full_load_rules(t, mode)
    yield from _consistency_rules(t, mode)
    yield from range_rules(t)


def _granule_rules(t: Tiling[Size], mode: CubeMode) -> Iterator[Rule]:
    """Yield R1: tiles and blocks are made of whole fractals."""
    granules = {"mL0": GRANULE, "kL0": mode.c0, "nL0": GRANULE, "mAL1": GRANULE, "nBL1": GRANULE}
    for field, granule in granules.items():
        value = getattr(t, field)
        holds = (value > 0) & (value % granule == 0)
        template = "{field}={value} must be a positive multiple of {granule}"
        if field == "nBL1":
            holds = holds | geometry.bypasses_l1(t)
            template += _BYPASS_HINT
        values = {"field": field, "value": value, "granule": granule}
        yield Rule("R1", holds, template, values, sole_field=field)


def _k_block_rules(t: Tiling[Size], mode: CubeMode) -> Iterator[Rule]:
    """Yield R2: an L1 block is an even part of one depth plane of K, or a number of planes."""
    unit = geometry.k_unit(t, mode)
    c1 = geometry.c1(t, mode)
    for field in ("kAL1", "kBL1"):
        value = getattr(t, field)
        units = value // maximum(unit, 1)
        holds = divides(unit, value) & geometry.is_k_block(t, mode, units)
        template = (
            "{field}={value} must be c x {unit} (kernelH x kernelW x {c0}), where c divides "
            "C1={c1} or is a multiple of it, up to kernelD={kernelD} times"
        )
        if field == "kBL1":
            holds = holds | geometry.bypasses_l1(t)
            template += _BYPASS_HINT
        values = {"field": field, "value": value, "unit": unit, "c0": mode.c0, "c1": c1}
        yield Rule("R2", holds, template, values, sole_field=field)

    most = max_kal1(t, mode)
    template = "kAL1={kAL1} must be at most {most}"
    yield Rule("R2", t.kAL1 <= most, template, {"most": most}, sole_field="kAL1")


def max_kal1(t: Tiling[Size], mode: CubeMode) -> Size:
    """Return the largest legal kAL1, which is one less for the operator than for the API."""
    return where(geometry.needs_operator(t, mode), 65535, 65536)


def _nesting_rules(
    rule: str, t: Tiling[Size], *, tile: str, block: str, core: str, waived: Truth
) -> Iterator[Rule]:
    """Yield R4 or R5: a tile divides its L1 block, unless that block covers the core's share.

    `tile`, `block` and `core` name the fields that give those three sizes along one axis.
    """
    tile_size = getattr(t, tile)
    block_size = getattr(t, block)
    core_size = getattr(t, core)
    values = {
        "tile": tile,
        "tile_size": tile_size,
        "block": block,
        "block_size": block_size,
        "core": core,
        "core_size": core_size,
    }
    template = "{tile}={tile_size} must be at most {block}={block_size}"
    yield Rule(rule, waived | (tile_size <= block_size), template, values)

    is_reported_above = tile_size > block_size
    nests = divides(tile_size, block_size) | (block_size >= core_size)
    template = (
        "{tile}={tile_size} must divide {block}={block_size}, unless {block} covers "
        "{core}={core_size}"
    )
    yield Rule(rule, waived | is_reported_above | nests, template, values)


def _full_load_rules(t: Tiling[Size], mode: CubeMode) -> Iterator[Rule]:
    """Yield R6: a flag that says that L1 holds a whole operand must be true."""
    values = {"k": geometry.k_total(t, mode)}
    yield Rule(
        "R6",
        (t.al1FullLoad != 1) | geometry.holds_whole_input(t, mode),
        "al1FullLoad=1 needs kAL1 = K = {k} and mAL1 >= singleCoreM = {singleCoreM}, not {kAL1} "
        "and {mAL1}; clear the flag",
        values,
    )
    yield Rule(
        "R6",
        (t.bl1FullLoad != 1) | geometry.holds_whole_weight(t, mode),
        "bl1FullLoad=1 needs kBL1 = K = {k} and nBL1 >= singleCoreCo = {singleCoreCo}, not {kBL1} "
        "and {nBL1}; clear the flag",
        values,
    )


def _consistency_rules(t: Tiling[Size], mode: CubeMode) -> Iterator[Rule]:
    """Yield the part of R7 that says that the layer's fields agree with each other."""
    n = geometry.n_total(t, mode)
    has_one_group = is_static(t.groups) and t.groups == 1
    yield Rule(
        "R7",
        (t.singleCoreCo % GRANULE == 0) | (t.singleCoreCo == n),
        "singleCoreCo={singleCoreCo} must be a multiple of {granule}, or equal {n_name}={n}",
        {"granule": GRANULE, "n_name": "orgCo" if has_one_group else "coutOpt", "n": n},
        sole_field="singleCoreCo",
    )
    for field, axis in zip(("orgDo", "orgHo", "orgWo"), geometry.axes(t), strict=True):
        value = getattr(t, field)
        expected = axis.out
        yield Rule(
            "R7",
            value == expected,
            "{field}={value} must be {expected}, as the input, kernel, stride, dilation and "
            "padding give",
            {"field": field, "value": value, "expected": expected},
        )
    yield Rule(
        "R7",
        divides(t.groups, t.orgCi) & divides(t.groups, t.orgCo) & (t.groups <= MAX_GROUPS),
        "groups={groups} must divide orgCi={orgCi} and orgCo={orgCo}, and be at most {most}",
        {"most": MAX_GROUPS},
    )


def range_rules(t: Tiling[Size]) -> Iterator[Rule]:
    """Yield the rest of R7: sizes are positive, flags are 0 or 1, and all fit their C types."""
    template = "{field}={value} must be from {low} to {high}"
    for field, bits in FIELD_BITS.items():
        value = getattr(t, field)
        low = 1 if field in _POSITIVE_FIELDS else 0
        high = 1 if field in _FLAG_FIELDS else 2**bits - 1
        # An array that holds CEILING may have been clipped from anything larger.
        limit = high if is_static(value) else min(high, CEILING - 1)
        values = {"field": field, "value": value, "low": low, "high": high}
        yield Rule("R7", (value >= low) & (value <= limit), template, values, field)


def host_rules(t: Tiling[Size], setting: Setting) -> Iterator[Rule]:
    """Yield the limits of the vendor's GetTiling.

    Apart from those on the size of a core's block, they depend on the layer alone.
    """
    mode = setting.mode
    for field, most in _HOST_MAXIMA.items():
        value = getattr(t, field)
        values = {"field": field, "value": value, "most": most}
        yield Rule("host", value <= most, "{field}={value} must be at most {most}", values)

    unit = geometry.k_unit(t, mode)
    template = "kernelH x kernelW x {c0} = {unit} must be at most 65535"
    yield Rule("host", unit <= 65535, template, {"c0": mode.c0, "unit": unit})
    yield from _tensor_size_rules(t, setting)
    if setting.strict:
        yield from api_rules(t, mode)

    smallest_input = geometry.l1_input_bytes(t, mode, channel_blocks=1, positions=GRANULE)
    needed = total(smallest_input, GRANULE * setting.bias_bytes)
    capacity = setting.soc.l1_usable_bytes
    yield Rule(
        "host",
        needed <= capacity,
        "the input is too wide for L1: the smallest tile takes {rows} rows of orgWi={orgWi}, or "
        "{needed} B of {capacity}, and W is never tiled; split the input along W",
        {"rows": geometry.l1_rows(t, GRANULE), "needed": needed, "capacity": capacity},
    )

    wholes = {
        "singleCoreDo": t.orgDo,
        "singleCoreCo": geometry.n_total(t, mode),
        "singleCoreM": geometry.m_total(t),
    }
    template = "{field}={value} must be at most {whole}, the whole"
    for field, whole in wholes.items():
        value = getattr(t, field)
        values = {"field": field, "value": value, "whole": whole}
        yield Rule("host", value <= whole, template, values, sole_field=field)


def api_rules(t: Tiling[Size], mode: CubeMode) -> Iterator[Rule]:
    """Yield the limits that the Conv3D API has, and the operator does not."""
    advice = " needs the operator; drop strict=True"
    template = "the API takes one group, so groups={groups}" + advice
    yield Rule("api", t.groups <= 1, template)
    template = "the API takes 16-bit data, so {mode}" + advice
    yield Rule("api", mode.is_in_api, template, {"mode": mode.name})


def _tensor_size_rules(t: Tiling[Size], setting: Setting) -> Iterator[Rule]:
    """Yield the rules that the size of each tensor, in bytes, fits 64 bits."""
    mode = setting.mode
    in_channels = round_up(t.orgCi, mode.c0)
    out_channels = round_up(t.orgCo, mode.output_c0)
    weight_rows = round_up(t.orgCo, GRANULE)
    shapes: dict[str, tuple[Size | int, ...]] = {
        "input": (setting.batch, in_channels, t.orgDi, t.orgHi, t.orgWi),
        "weight": (weight_rows, geometry.c1(t, mode), mode.c0, t.kernelD, t.kernelH, t.kernelW),
        "output": (setting.batch, out_channels, t.orgDo, t.orgHo, t.orgWo),
    }
    template = "the {tensor}'s {size} B overflow 64 bits"
    for tensor, shape in shapes.items():
        dtype = mode.output_dtype if tensor == "output" else mode.operand_dtype
        # Beside an array, even the Python ints must be floats, or JAX would take them as int32.
        one = 1 if is_static(*shape) else 1.0
        size = dtype.itemsize * math.prod(one * as_real(length) for length in shape)
        yield Rule("host", size < 2.0**64, template, {"tensor": tensor, "size": size})


def _capacity_rules(t: Tiling[Size], setting: Setting) -> Iterator[Rule]:
    """Yield the rules that the tiling fits each of the chip's five buffers."""
    used = geometry.occupancy(t, setting.mode, setting.bias_bytes)
    for buffer, capacity in geometry.capacities(setting.soc).items():
        size = getattr(used, buffer)
        template = "{buffer} needs {size} B of {capacity}"
        if buffer == "L1":
            template += " (input {used.AL1}, weight {used.BL1}, bias {used.bias})"
            template += "; shrink kAL1, mAL1, kBL1 or nBL1"
        elif is_static(size) and size <= 2 * capacity:
            template += f"; halve {_FIELDS_TO_SHRINK[buffer]}"
        else:
            template += f"; shrink {_FIELDS_TO_SHRINK[buffer]}"
        values = {"buffer": buffer, "size": size, "capacity": capacity, "used": used}
        yield Rule(buffer, size <= capacity, template, values)
