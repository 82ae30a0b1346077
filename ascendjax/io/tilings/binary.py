"""Tilings as C structs: the Conv3D API's, and the Conv3DV2 operator's on A2 and A3.

The layouts are inferred from the vendor's sources. No real dump has confirmed them.
"""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from ascendjax.conv.tiling.struct import TConv3DApiTiling
from ascendjax.core.errors import AscendError, listed
from ascendjax.cube.mode import FLOAT16, CubeMode
from ascendjax.io.tilings.fields import (
    FIELDS_OF_950,
    StoredTiling,
    derived_fields,
    refuse_950_tiling,
    refuse_row_mode,
    split_from_fields,
    tiling_from_fields,
)

_Members: TypeAlias = tuple[tuple[str, str], ...]
"""A struct's members in order, as pairs of a NumPy type and the names that have that type."""

_API_MEMBERS: _Members = (
    ("<u8", "orgDo"),
    ("<u4", "orgCo"),
    ("<u8", "orgHo orgWo orgDi"),
    ("<u4", "orgCi"),
    ("<u8", "orgHi orgWi"),
    ("<u4", "kernelD kernelH kernelW"),
    ("<u8", "singleCoreDo"),
    ("<u4", "singleCoreCo"),
    ("<u8", "singleCoreM"),
    ("<u4", "singleCoreGroupOpt groups strideH strideW strideD dilationH dilationW dilationD"),
    ("<u4", "padHead padTail padUp padDown padLeft padRight"),
    ("<u4", "mL0 kL0 nL0 kAL1 kAL1Tail kBL1 kBL1Tail nBL1 mAL1"),
    ("<u4", "kBL1DivK0 kBL1TailDivK0 nBL1DivnL0 mAL1DivmL0 cin1InAL1 cin1InAL1Tail nL0xk0"),
    ("<u8", "kL0xorgCoAlignN0 kernelHxkernelW cin1xOriHixOriWixk0 oriHixOriWixk0 oriWixk0"),
    ("<u8", "orgHixWi orgHoxWo"),
    ("<u4", "pBufferFlag groupOpt cinOpt coutOpt"),
    ("i1", "offsetx"),
    ("u1", "bl1FullLoad al1FullLoad bl1BypassFlag iterateMNOrder biasFullLoadFlag"),
    ("u1", "fixpParamsFullLoadFlag hf32Enable hf32TransMode resvered1"),
    ("<u2", "resvered2"),
    ("<u4", "resvered3"),
)
_UNSET_MEMBERS = {"singleCoreGroupOpt": 0xFFFF_FFFF}
"""The API never sets these, so they keep the values that they start with."""

_OPERATOR_TILING_MEMBERS: _Members = (
    ("<u8", "orgDo orgHo orgWo orgDi orgHi orgWi singleCoreBatch singleCoreDo singleCoreM"),
    ("<u8", "singleCoreWo singleCoreHo kL0xorgCoAlignN0 kernelHxkernelW cin1xOriHixOriWixk0"),
    ("<u8", "oriHixOriWixk0 unionDataXt oriWixk0 orgHixWi orgHoxWo"),
    ("<u4", "orgCi kernelD kernelH kernelW singleCoreCo orgCo singleCoreCi singleCoreGroups"),
    ("<u4", "singleCoreGroupOpt groups enlarge strideH strideW strideD dilationH dilationW"),
    ("<u4", "dilationD padHead padTail padTop padBottom padLeft padRight mL0 woL0 kL0 nL0 kAL1"),
    ("<u4", "kAL1Tail kBL1 kBL1Tail nBL1 mAL1 woL1 hoL0 hoL1 KBL1Divk0 KBL1TailDivk0 nBL1DivnL0"),
    ("<u4", "mAL1DivmL0 fmapKStride weightKStride cinOffsetBlockInGM coutOffsetBlock"),
    ("<u4", "nL1DivBlockSize cin1InAL1 cin1InAL1Tail cinBInCore cinBTailInCore cinAInCore"),
    ("<u4", "cinATailInCore nL0xk0 mStep kStep nStep aL1SpaceSize multiNBL1 pBufferFlag groupOpt"),
    ("<u4", "cinOpt coutOpt mUB nUB scaleAndBiasLoadType workspaceSize kernelHxkernelWxkernelD"),
    ("i1", "offsetx roundMode"),
    ("u1", "hasBias hasScale bl1FullLoad al1FullLoad bl1BypassFlag iterateMNOrder"),
    ("u1", "biasFullLoadFlag fixpParamsFullLoadFlag hf32Enable hf32TransMode quantType"),
    ("u1", "outputOrder"),
)
_OPERATOR_RUN_MEMBERS: _Members = (
    ("<u4", "batch cin din"),
    ("<u8", "hin win"),
    ("<u4", "cout kd kh kw dout"),
    ("<u8", "hout wout"),
    ("<u4", "batchDim doDim mDim wDim nDim groupDim hoDim strideH strideW strideD dilationH"),
    ("<u4", "dilationW dilationD padHead padTail padTop padBottom padLeft padRight groups enlarge"),
    ("<u4", "cinOpt coutOpt groupOpt"),
    ("u1", "hasBias"),
)


def _struct_dtype(members: _Members, without: str = "") -> np.dtype:
    """Return the record type of a struct, padded as C pads it, leaving out the member `without`."""
    fields = []
    for type_code, names in members:
        fields += [(name, type_code) for name in names.split() if name != without]
    return np.dtype(fields, align=True)


def _operator_dtype(without: str = "") -> np.dtype:
    """Return the record type of the operator's data, which is two structs one after the other."""
    tiling = _struct_dtype(_OPERATOR_TILING_MEMBERS, without)
    run = _struct_dtype(_OPERATOR_RUN_MEMBERS)
    return np.dtype([("tiling", tiling), ("run", run)], align=True)


API_STRUCT = _struct_dtype(_API_MEMBERS)
OPERATOR_STRUCTS = {
    600: _operator_dtype(without="unionDataXt"),  # up to CANN 9.0.0
    608: _operator_dtype(),  # from CANN 9.1.0
}
"""The operator's layouts, under their sizes in bytes."""


def pack_struct(tiling: TConv3DApiTiling, mode: CubeMode = FLOAT16) -> bytes:
    """Return the bytes of the API's struct for a tiling whose data has the types of `mode`."""
    values = vars(tiling) | derived_fields(tiling, mode) | _UNSET_MEMBERS
    record = np.zeros((), API_STRUCT)
    for name, value in values.items():
        if not 0 <= value <= np.iinfo(API_STRUCT[name]).max:
            raise AscendError(f"write_tiling: {name}={value} does not fit its {API_STRUCT[name]}.")
        record[name] = value
    return record.tobytes()


def unpack_struct(data: bytes, where: str) -> StoredTiling:
    """Read the API's struct or the operator's, as its size tells. Errors start with `where`."""
    if len(data) in OPERATOR_STRUCTS:
        return _unpack_operator_struct(data, where)
    if len(data) != API_STRUCT.itemsize:
        raise AscendError(
            f"{where} has {len(data)} bytes, but the binary struct takes {API_STRUCT.itemsize}, "
            f"and the operator's {listed(OPERATOR_STRUCTS, 'or')}. It may be another operator's, "
            "or the 950's."
        )
    (record,) = np.frombuffer(data, API_STRUCT)
    try:
        return tiling_from_fields(_record_to_dict(record), where)
    except AscendError as error:
        raise AscendError(
            f"{error} The input gradient's operator has a struct of this size too."
        ) from None


def _unpack_operator_struct(data: bytes, where: str) -> StoredTiling:
    (record,) = np.frombuffer(data, OPERATOR_STRUCTS[len(data)])
    return operator_tiling(_record_to_dict(record["tiling"]), _record_to_dict(record["run"]), where)


def operator_tiling(fields: Mapping[str, int], run: Mapping[str, int], where: str) -> StoredTiling:
    """Build a tiling from the two parts of the operator's data. Errors start with `where`."""
    # The older struct serves the 950 too. On A2 and A3, that chip's fields stay 0.
    refuse_950_tiling([name for name in FIELDS_OF_950 if fields.get(name)], where)
    if fields.get("outputOrder"):
        refuse_row_mode(where)
    stored = tiling_from_fields(fields, where)
    if not run:
        return stored
    setting = dict(stored.setting)
    if "batch" in run:
        setting["batch"] = run["batch"]
    if "hasBias" in run:
        setting["bias"] = bool(run["hasBias"])
    return StoredTiling(stored.tiling, setting, split_from_fields(run, where))


def _record_to_dict(record: np.void) -> dict[str, int]:
    return {name: int(record[name]) for name in record.dtype.names or ()}
