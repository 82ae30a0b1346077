"""The Conv3DV2 operator's tiling data on A2 and A3. No dump has confirmed this layout."""

import numpy as np

from ascendjax.io.tilings.fields import (
    OF_THE_950,
    StoredTiling,
    refuse_row_mode,
    refuse_the_950,
    split_from,
    tiling_from,
)

_NEWER_ONLY = "unionDataXt"
_TILING = (
    ("<u8", "orgDo orgHo orgWo orgDi orgHi orgWi singleCoreBatch singleCoreDo singleCoreM"),
    ("<u8", "singleCoreWo singleCoreHo kL0xorgCoAlignN0 kernelHxkernelW cin1xOriHixOriWixk0"),
    ("<u8", f"oriHixOriWixk0 {_NEWER_ONLY} oriWixk0 orgHixWi orgHoxWo"),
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
_RUN_INFO = (
    ("<u4", "batch cin din"),
    ("<u8", "hin win"),
    ("<u4", "cout kd kh kw dout"),
    ("<u8", "hout wout"),
    ("<u4", "batchDim doDim mDim wDim nDim groupDim hoDim strideH strideW strideD dilationH"),
    ("<u4", "dilationW dilationD padHead padTail padTop padBottom padLeft padRight groups enlarge"),
    ("<u4", "cinOpt coutOpt groupOpt"),
    ("u1", "hasBias"),
)


def _layout(without: str) -> np.dtype:
    def part(runs: tuple[tuple[str, str], ...]) -> np.dtype:
        members = [(k, kind) for kind, names in runs for k in names.split() if k != without]
        return np.dtype(members, align=True)

    return np.dtype([("tiling", part(_TILING)), ("run", part(_RUN_INFO))], align=True)


LAYOUTS = {layout.itemsize: layout for layout in (_layout(_NEWER_ONLY), _layout(""))}
"""600 bytes up to release 9.0.0, and 608 from 9.1.0."""


def unpack_operator_struct(data: bytes, where: str) -> StoredTiling:
    record = np.frombuffer(data, LAYOUTS[len(data)])[0]
    fields, run = (dict(zip(part.dtype.names, part.item(), strict=True)) for part in record)
    # The older struct serves the 950 too. On A2 and A3, its fields stay 0.
    refuse_the_950({name: 0 for name in OF_THE_950 if fields.get(name)}, where)
    if fields["outputOrder"]:
        refuse_row_mode(where)
    stored = tiling_from(fields, where)
    setting = stored.setting | {"batch": run["batch"], "bias": bool(run["hasBias"])}
    return stored._replace(setting=setting, split=split_from(run, where))
