"""From named values, in any of the vendor's spellings, to a tiling; and the fields it implies."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple, NoReturn

from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.core_split import CoreSplit
from ascendjax.conv.tiling.struct import FIELD_BITS, TConv3DApiTiling
from ascendjax.core.args import as_int
from ascendjax.core.arith import ceil_div, round_up
from ascendjax.core.errors import AscendError, listed
from ascendjax.cube.mode import FLOAT16, FLOAT32, GRANULE, CubeMode, cube_mode
from ascendjax.io.text import Json

REQUIRED = tuple(name for name in FIELD_BITS if name != "pBufferFlag")
ALIASES = {
    **{f"orgk{axis}": f"kernel{axis}" for axis in "DHW"},
    **{f"single{part}": f"singleCore{part}" for part in ("Co", "Do", "M")},
    "mAL1Value": "mAL1",
    "nBL1Value": "nBL1",
    "isWeightBypass": "bl1BypassFlag",
    "padTop": "padUp",
    "padBottom": "padDown",
    "KBL1Divk0": "kBL1DivK0",
    "KBL1TailDivk0": "kBL1TailDivK0",
}
OF_THE_950 = ("hoL0", "woL0", "hoL1", "woL1", "singleCoreHo", "singleCoreWo", "mMode")
WITHOUT_EFFECT = (
    *("singleCoreGroupOpt", "fixpParamsFullLoadFlag", "hf32TransMode"),
    *("resvered1", "resvered2", "resvered3"),  # the vendor's spelling
    *("mUB", "nUB", "quantType", "scaleAndBiasLoadType"),
)
_ONLY_THROUGH_L1 = ("kBL1Tail", "kBL1DivK0", "kBL1TailDivK0", "nBL1DivnL0")
_ONLY_UNGROUPED = ("groupOpt", "cinOpt", "coutOpt")


class StoredTiling(NamedTuple):
    tiling: TConv3DApiTiling
    setting: dict[str, Json]
    """Those of soc, batch, dtype, bias and hf32 that the file gives."""
    split: CoreSplit | None = None
    note: str = ""
    """What a reader of its figures must know."""


class OtherTiling(AscendError):
    """A well-formed tiling of a kind that is not modelled."""


def derived_fields(t: TConv3DApiTiling, p: CubeMode = FLOAT16) -> dict[str, int]:
    """The struct's undocumented fields, which follow from the documented ones."""
    k, unit = geometry.k_total(t, p), max(geometry.k_unit(t, p), 1)
    a_tail, b_tail = (k % size or size if size else 0 for size in (t.kAL1, t.kBL1))
    plane, merged = t.orgHi * t.orgWi, geometry.merging(t, p)
    return {
        "kAL1Tail": a_tail,
        "kBL1Tail": b_tail,
        "kBL1DivK0": t.kBL1 // p.c0,
        "kBL1TailDivK0": b_tail // p.c0,
        "nBL1DivnL0": ceil_div(t.nBL1, max(t.nL0, 1)),
        "mAL1DivmL0": ceil_div(t.mAL1, max(t.mL0, 1)),
        "cin1InAL1": t.kAL1 // unit,
        "cin1InAL1Tail": a_tail // unit,
        "nL0xk0": t.nL0 * p.c0,
        "kL0xorgCoAlignN0": t.kL0 * round_up(t.orgCo, GRANULE),
        "kernelHxkernelW": t.kernelH * t.kernelW,
        "cin1xOriHixOriWixk0": geometry.c1(t, p) * plane * p.c0,
        "oriHixOriWixk0": plane * p.c0,
        "oriWixk0": t.orgWi * p.c0,
        "orgHixWi": plane,
        "orgHoxWo": geometry.m_total(t),
        "groupOpt": merged.count,
        "cinOpt": merged.inputs,
        "coutOpt": merged.outputs,
        "bl1BypassFlag": int(geometry.bypasses_l1(t)),
        "offsetx": 0,
        "hf32Enable": int(p.is_hf32),
    }


_DERIVED = derived_fields(TConv3DApiTiling(**dict.fromkeys(REQUIRED, 1)))
KNOWN = frozenset((*FIELD_BITS, *ALIASES, *_DERIVED, *WITHOUT_EFFECT, *OF_THE_950))


def refuse_the_950(names: Mapping[str, object], where: str) -> None:
    if found := [name for name in OF_THE_950 if name in names]:
        raise OtherTiling(
            f"{where} is a tiling for the 950 (it has {listed(found)}). That chip's operator has "
            "another struct; only the Conv3D API of A2 and A3 is modelled."
        )


def refuse_row_mode(where: str) -> NoReturn:
    raise OtherTiling(
        f"{where} is in row mode (HW_Mode), which tiles W and counts singleCoreM in rows. That is "
        "not modelled."
    )


def split_from(values: Mapping[str, int], where: str) -> CoreSplit:
    parts = (as_int(values.get(name, 1), f"{where}: {name}", low=1) for name in CoreSplit._fields)
    return CoreSplit._make(parts)


def tiling_from(values: Mapping[str, int], where: str, if_missing: str = "") -> StoredTiling:
    """Refuses missing fields, and derived ones that contradict the rest. Legality is not judged."""
    fields: dict[str, int] = {}
    for spelling, value in values.items():
        name = ALIASES.get(spelling, spelling)
        if fields.setdefault(name, value) != value:
            raise AscendError(f"{where} gives {name} as both {fields[name]} and {value}.")
        if abs(value) >= 2**64:
            raise AscendError(f"{where}: {name} does not fit 64 bits.")
    if missing := [name for name in REQUIRED if name not in fields]:
        raise AscendError(f"{where} lacks {listed(missing)}.{if_missing}")
    t = TConv3DApiTiling(**{name: fields[name] for name in FIELD_BITS if name in fields})
    # No field gives the type, but several hold C0, which tells float32 from the 16-bit types.
    hf32 = cube_mode(where, "A2", FLOAT32.operand_dtype, hf32=True)
    found = {p: _contradictions(fields, t, p) for p in (FLOAT16, FLOAT32, hf32)}
    p = min(found, key=lambda p: len(found[p]))
    for name, expected in found[p].items():
        sizes = f" (kBL1={t.kBL1}, nBL1={t.nBL1})" if name == "bl1BypassFlag" else ""
        raise AscendError(
            f"{where}: {name}={fields[name]} contradicts the other fields{sizes}, which make "
            f"it {expected}."
        )
    return StoredTiling(t, {} if p is FLOAT16 else {"dtype": p.dtype.name, "hf32": p.is_hf32})


def _contradictions(fields: Mapping[str, int], t: TConv3DApiTiling, p: CubeMode) -> dict[str, int]:
    """The derived fields that are wrong. With groups, they may also be the whole layer's."""
    waived: set[str] = set()
    if geometry.bypasses_l1(t):
        waived.update(_ONLY_THROUGH_L1)
    if t.groups != 1:
        waived.update(_ONLY_UNGROUPED)
    ungrouped = derived_fields(dataclasses.replace(t, groups=1), p)
    return {
        name: expected
        for name, expected in derived_fields(t, p).items()
        if name not in waived and fields.get(name, expected) not in (expected, ungrouped[name])
    }
