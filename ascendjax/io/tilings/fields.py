"""What every reader of tilings shares: the fields' spellings, and the fields that others imply."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import NamedTuple, NoReturn

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.core_split import CoreSplit
from ascendjax.conv.tiling.struct import FIELD_BITS, TConv3DApiTiling
from ascendjax.core.args import as_int
from ascendjax.core.arith import ceil_div, round_up
from ascendjax.core.errors import AscendError, listed
from ascendjax.cube.mode import FLOAT16, FLOAT32, GRANULE, CubeMode, cube_mode
from ascendjax.io.text import Json

REQUIRED_FIELDS = tuple(name for name in FIELD_BITS if name != "pBufferFlag")
ALIASES = {
    "orgkD": "kernelD",
    "orgkH": "kernelH",
    "orgkW": "kernelW",
    "singleCo": "singleCoreCo",
    "singleDo": "singleCoreDo",
    "singleM": "singleCoreM",
    "mAL1Value": "mAL1",
    "nBL1Value": "nBL1",
    "isWeightBypass": "bl1BypassFlag",
    "padTop": "padUp",
    "padBottom": "padDown",
    "KBL1Divk0": "kBL1DivK0",
    "KBL1TailDivk0": "kBL1TailDivK0",
}
"""The struct's name for each field that the vendor's logs and files spell in another way."""
FIELDS_OF_950 = ("hoL0", "woL0", "hoL1", "woL1", "singleCoreHo", "singleCoreWo", "mMode")
"""Only a tiling for the 950 has these."""
_IGNORED_FIELDS = (
    "singleCoreGroupOpt",
    "fixpParamsFullLoadFlag",
    "hf32TransMode",
    "resvered1",  # the vendor's spelling
    "resvered2",
    "resvered3",
    "mUB",
    "nUB",
    "quantType",
    "scaleAndBiasLoadType",
)
_UNCHECKED_IF_L1_IS_BYPASSED = ("kBL1Tail", "kBL1DivK0", "kBL1TailDivK0", "nBL1DivnL0")
_UNCHECKED_IF_GROUPED = ("groupOpt", "cinOpt", "coutOpt")


class StoredTiling(NamedTuple):
    """This is a tiling that was read from a file, with whatever else the file says about it."""

    tiling: TConv3DApiTiling
    setting: dict[str, Json]
    """Those of "soc", "batch", "dtype", "bias" and "hf32" that the file gives."""
    split: CoreSplit | None = None
    """How the operator deals the work to its cores, if the file says."""
    note: str = ""
    """A caveat to show beside any figures on this tiling."""


class NamedTiling(NamedTuple):
    """This is a tiling to be written, with the layer that it is for."""

    name: str
    tiling: TConv3DApiTiling
    problem: Conv3DProblem | None


class UnmodelledTiling(AscendError):
    """The tiling is well-formed, but of a kind that this project does not model."""


def derived_fields(t: TConv3DApiTiling, mode: CubeMode = FLOAT16) -> dict[str, int]:
    """Return the struct's undocumented fields, which follow from the documented ones.

    The tiling need not be legal, so any divisor may be 0.
    """
    k_total = geometry.k_total(t, mode)
    k_unit = max(geometry.k_unit(t, mode), 1)
    a_tail = _last_step(k_total, t.kAL1)
    b_tail = _last_step(k_total, t.kBL1)
    plane = t.orgHi * t.orgWi
    merged_groups = geometry.merging(t, mode)
    return {
        "kAL1Tail": a_tail,
        "kBL1Tail": b_tail,
        "kBL1DivK0": t.kBL1 // mode.c0,
        "kBL1TailDivK0": b_tail // mode.c0,
        "nBL1DivnL0": ceil_div(t.nBL1, max(t.nL0, 1)),
        "mAL1DivmL0": ceil_div(t.mAL1, max(t.mL0, 1)),
        "cin1InAL1": t.kAL1 // k_unit,
        "cin1InAL1Tail": a_tail // k_unit,
        "nL0xk0": t.nL0 * mode.c0,
        "kL0xorgCoAlignN0": t.kL0 * round_up(t.orgCo, GRANULE),
        "kernelHxkernelW": t.kernelH * t.kernelW,
        "cin1xOriHixOriWixk0": geometry.c1(t, mode) * plane * mode.c0,
        "oriHixOriWixk0": plane * mode.c0,
        "oriWixk0": t.orgWi * mode.c0,
        "orgHixWi": plane,
        "orgHoxWo": geometry.m_total(t),
        "groupOpt": merged_groups.count,
        "cinOpt": merged_groups.inputs,
        "coutOpt": merged_groups.outputs,
        "bl1BypassFlag": int(geometry.bypasses_l1(t)),
        "offsetx": 0,
        "hf32Enable": int(mode.is_hf32),
    }


def _last_step(total: int, step: int) -> int:
    """Return the size of the last piece when `total` is cut into steps, or 0 for a step of 0."""
    if step == 0:
        return 0
    return total % step or step


# Any tiling serves to learn the names of the derived fields.
_DERIVED_FIELDS = tuple(derived_fields(TConv3DApiTiling(**dict.fromkeys(REQUIRED_FIELDS, 1))))
KNOWN_FIELDS = frozenset(
    (*FIELD_BITS, *ALIASES, *_DERIVED_FIELDS, *_IGNORED_FIELDS, *FIELDS_OF_950)
)


def refuse_950_tiling(names: Collection[str], where: str) -> None:
    """Raise `UnmodelledTiling` if the names of a tiling's fields show that it is for the 950."""
    found = [name for name in FIELDS_OF_950 if name in names]
    if found:
        raise UnmodelledTiling(
            f"{where} is a tiling for the 950 (it has {listed(found)}). That chip's operator has "
            "another struct; only the Conv3D API of A2 and A3 is modelled."
        )


def refuse_row_mode(where: str) -> NoReturn:
    """Raise `UnmodelledTiling` for a tiling that is known to be in the operator's row mode."""
    raise UnmodelledTiling(
        f"{where} is in row mode (HW_Mode), which tiles W and counts singleCoreM in rows. That is "
        "not modelled."
    )


def split_from_fields(values: Mapping[str, int], where: str) -> CoreSplit:
    """Return the split among cores that `values` gives. An axis that it leaves out is not cut."""
    parts = {}
    for name in CoreSplit._fields:
        parts[name] = as_int(values.get(name, 1), f"{where}: {name}", low=1)
    return CoreSplit(**parts)


def tiling_from_fields(
    values: Mapping[str, int], where: str, hint_if_missing: str = ""
) -> StoredTiling:
    """Build a tiling, and refuse missing or contradictory fields. Its legality is not judged.

    Args:
        values: the fields, in any of the vendor's spellings.
        where: the place that they come from, with which any error starts.
        hint_if_missing: text to add to the error on missing fields.

    Returns:
        The tiling, with its type and HF32 flag if its derived fields show it to be for float32.
    """
    fields: dict[str, int] = {}
    for spelling, value in values.items():
        name = ALIASES.get(spelling, spelling)
        if name in fields and fields[name] != value:
            raise AscendError(f"{where} gives {name} as both {fields[name]} and {value}.")
        if abs(value) >= 2**64:
            raise AscendError(f"{where}: {name} does not fit 64 bits.")
        fields[name] = value
    missing = [name for name in REQUIRED_FIELDS if name not in fields]
    if missing:
        raise AscendError(f"{where} lacks {listed(missing)}.{hint_if_missing}")
    tiling = TConv3DApiTiling(**{name: fields[name] for name in FIELD_BITS if name in fields})

    # No field gives the type, but several hold C0, which tells float32 from the 16-bit types.
    hf32 = cube_mode(where, "A2", FLOAT32.operand_dtype, hf32=True)
    by_mode = {mode: _contradictions(fields, tiling, mode) for mode in (FLOAT16, FLOAT32, hf32)}
    best_fit = min(by_mode, key=lambda mode: len(by_mode[mode]))
    if by_mode[best_fit]:
        name, expected = next(iter(by_mode[best_fit].items()))
        sizes = f" (kBL1={tiling.kBL1}, nBL1={tiling.nBL1})" if name == "bl1BypassFlag" else ""
        raise AscendError(
            f"{where}: {name}={fields[name]} contradicts the other fields{sizes}, which make "
            f"it {expected}."
        )
    if best_fit is FLOAT16:
        return StoredTiling(tiling, {})  # bfloat16 would give the same fields
    return StoredTiling(tiling, {"dtype": best_fit.operand_dtype.name, "hf32": best_fit.is_hf32})


def _contradictions(
    fields: Mapping[str, int], tiling: TConv3DApiTiling, mode: CubeMode
) -> dict[str, int]:
    """Return the right value of each derived field that `fields` has wrong for `mode`."""
    unchecked: set[str] = set()
    if geometry.bypasses_l1(tiling):
        unchecked.update(_UNCHECKED_IF_L1_IS_BYPASSED)
    if tiling.groups != 1:
        unchecked.update(_UNCHECKED_IF_GROUPED)
    # With groups, a field may describe either one merged group or the whole layer.
    whole_layer = derived_fields(dataclasses.replace(tiling, groups=1), mode)

    contradictions = {}
    for name, expected in derived_fields(tiling, mode).items():
        if name not in fields or name in unchecked:
            continue
        if fields[name] not in (expected, whole_layer[name]):
            contradictions[name] = expected
    return contradictions
