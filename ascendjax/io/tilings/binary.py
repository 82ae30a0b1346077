"""The 312-byte binary struct. Its layout is inferred; no real dump has confirmed it."""

import numpy as np

from ascendjax.conv.tiling.struct import TConv3DApiTiling
from ascendjax.core.errors import AscendError, listed
from ascendjax.cube.mode import FLOAT16, CubeMode
from ascendjax.io.tilings.fields import StoredTiling, derived_fields, tiling_from
from ascendjax.io.tilings.operator_struct import LAYOUTS, unpack_operator_struct

_RUNS = (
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
_MEMBERS = [(name, kind) for kind, names in _RUNS for name in names.split()]
STRUCT = np.dtype(_MEMBERS, align=True)
_NEVER_SET = {"singleCoreGroupOpt": 0xFFFF_FFFF}


def pack_struct(t: TConv3DApiTiling, p: CubeMode = FLOAT16) -> bytes:
    record = np.zeros((), STRUCT)
    for name, value in (vars(t) | derived_fields(t, p) | _NEVER_SET).items():
        if not 0 <= value <= np.iinfo(STRUCT[name]).max:
            raise AscendError(f"write_tiling: {name}={value} does not fit its {STRUCT[name]}.")
        record[name] = value
    return record.tobytes()


def unpack_struct(data: bytes, where: str) -> StoredTiling:
    """The API's, or by its size the operator's."""
    if len(data) in LAYOUTS:
        return unpack_operator_struct(data, where)
    if len(data) != STRUCT.itemsize:
        raise AscendError(
            f"{where} has {len(data)} bytes, but the binary struct takes {STRUCT.itemsize}, and "
            f"the operator's {listed(LAYOUTS, 'or')}. It may be another operator's, or the 950's."
        )
    record = np.frombuffer(data, STRUCT)[0]
    try:
        return tiling_from({name: int(record[name]) for name, _ in _MEMBERS}, where)
    except AscendError as error:
        raise AscendError(
            f"{error} The input gradient's operator has a struct of this size too."
        ) from None
