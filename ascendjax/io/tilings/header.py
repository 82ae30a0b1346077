"""Tilings as a C++ header that needs no other."""

import contextlib
import re
import textwrap
from collections.abc import Sequence

from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.core_split import CoreSplit, operator_split
from ascendjax.conv.tiling.setting import Setting
from ascendjax.conv.tiling.struct import FIELD_BITS, Tiling
from ascendjax.core.errors import AscendError

SUFFIXES = (".h", ".hpp")
_OF_THE_LAYER = ("batch", "hasBias", "hf32Enable", "elementBytes", "blocks", *CoreSplit._fields)
_LONGEST_NAME = 80


def header_text(stem: str, layers: Sequence[tuple[str, Tiling, Setting]]) -> str:
    """`stem` names its namespace, so that several can be included together."""
    members = FIELD_BITS | dict.fromkeys(_OF_THE_LAYER, 64)
    lines = [
        "// Conv3D tilings from ascendjax. They come from a model, and no NPU has run them.",
        "#pragma once",
        "#include <cstdint>",
        "",
        f"namespace tilings_{_identifier(stem, 'file')} {{",
        "",
        "// TConv3DApiTiling's fields, then the layer's. Each axis is cut into xDim chunks.",
        "// If their product exceeds the cores, the blocks are dealt to the cores in turn.",
        "struct Tiling {",
        *(f"    std::uint{bits}_t {name};" for name, bits in members.items()),
        "};",
    ]
    taken = set[str]()
    for name, t, setting in layers:
        identifier = base = f"k_{_identifier(name, 'layer')}"
        while identifier in taken:
            identifier = f"{base}_{len(taken)}" if identifier == base else f"{identifier}x"
        taken.add(identifier)
        values = vars(t) | _layer_fields(t, setting)
        if bad := [k for k, bits in members.items() if not 0 <= values[k] < 2**bits]:
            raise AscendError(f"write_tiling: {bad[0]}={values[bad[0]]} does not fit its type.")
        fields = " ".join(f"/*{key}*/{values[key]}u," for key in members)
        lines += [
            "",
            f"// {_comment(name)} on {_comment(setting.describe('batch', 'dtype', 'bias'))}.",
            f"constexpr Tiling {identifier} = {{",
            textwrap.fill(fields, 100, initial_indent="    ", subsequent_indent="    "),
            "};",
        ]
    return "\n".join([*lines, "", "}  // namespace", ""])


def _layer_fields(t: Tiling, setting: Setting) -> dict[str, int]:
    p, batch = setting.mode, setting.batch
    if min(t.singleCoreDo, t.singleCoreCo, t.singleCoreM) < 1:
        raise AscendError("write_tiling: a header needs a core's block to have positive sizes.")
    split = CoreSplit(batch, geometry.merging(t, p).count, *geometry.core_splits(t, p))
    with contextlib.suppress(AscendError):
        split = operator_split(t, p, batch, setting.soc.cube_cores)
    values = batch, setting.bias, p.is_hf32, p.item_bytes, geometry.core_blocks(t, p, batch), *split
    return dict(zip(_OF_THE_LAYER, map(int, values), strict=True))


def _identifier(text: str, otherwise: str) -> str:
    return "_".join(re.findall(r"[A-Za-z0-9]+", text[:_LONGEST_NAME])) or otherwise


def _comment(text: str) -> str:
    """Without what could end it or extend it: line breaks, backslashes, trigraphs."""
    return re.sub(r"[^A-Za-z0-9 _.,:()\[\]+=-]", "_", text[: 2 * _LONGEST_NAME])
