"""Tilings as a C++ header that needs no other."""

import re
import textwrap
from collections.abc import Collection, Sequence

from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.core_split import CoreSplit, operator_split
from ascendjax.conv.tiling.setting import Setting, resolve_setting
from ascendjax.conv.tiling.struct import FIELD_BITS, Tiling
from ascendjax.core.chips import Soc
from ascendjax.core.errors import AscendError
from ascendjax.io.tilings.fields import NamedTiling

_LAYER_MEMBERS = ("batch", "hasBias", "hf32Enable", "elementBytes", "blocks", *CoreSplit._fields)
_MEMBER_BITS = FIELD_BITS | dict.fromkeys(_LAYER_MEMBERS, 64)
"""The members of the header's struct, in order, with their widths."""
_MAX_IDENTIFIER_CHARS = 80
_MAX_COMMENT_CHARS = 160


def header_text(stem: str, layers: Sequence[NamedTiling], soc: Soc) -> str:
    """Return a header with a constant for each layer's tiling on the chip `soc`.

    Its namespace is named after `stem`, so that several headers can be included together.
    """
    lines = [
        "// Conv3D tilings from ascendjax. They come from a model, and no NPU has run them.",
        "#pragma once",
        "#include <cstdint>",
        "",
        f"namespace tilings_{_to_identifier(stem) or 'file'} {{",
        "",
        "// TConv3DApiTiling's fields, then the layer's. Each axis is cut into xDim chunks.",
        "// If their product exceeds the cores, the blocks are dealt to the cores in turn.",
        "struct Tiling {",
    ]
    lines += [f"    std::uint{bits}_t {name};" for name, bits in _MEMBER_BITS.items()]
    lines.append("};")

    constants: set[str] = set()
    for layer in layers:
        setting = resolve_setting("write_tiling", layer.problem, soc)
        constant = _unused_constant_name(layer.name, constants)
        constants.add(constant)
        description = setting.describe("batch", "dtype", "bias")
        lines += [
            "",
            f"// {_to_comment(layer.name)} on {_to_comment(description)}.",
            f"constexpr Tiling {constant} = {{",
            _initializer(layer.tiling, setting),
            "};",
        ]
    lines += ["", "}  // namespace"]
    return "\n".join(lines) + "\n"


def _unused_constant_name(layer_name: str, taken: Collection[str]) -> str:
    """Return a C++ name for a layer's constant that is not among those `taken`."""
    name = f"k_{_to_identifier(layer_name) or 'layer'}"
    if name in taken:
        name += f"_{len(taken)}"
    while name in taken:
        name += "x"
    return name


def _initializer(tiling: Tiling, setting: Setting) -> str:
    """Return the values of the struct's members as indented C++, each with its name beside it."""
    values = vars(tiling) | _layer_values(tiling, setting)
    for name, bits in _MEMBER_BITS.items():
        if not 0 <= values[name] < 2**bits:
            raise AscendError(f"write_tiling: {name}={values[name]} does not fit its type.")
    text = " ".join(f"/*{name}*/{values[name]}u," for name in _MEMBER_BITS)
    return textwrap.fill(text, 100, initial_indent="    ", subsequent_indent="    ")


def _layer_values(tiling: Tiling, setting: Setting) -> dict[str, int]:
    """Return the values of the members that the API's struct lacks, and that a kernel needs."""
    if min(tiling.singleCoreDo, tiling.singleCoreCo, tiling.singleCoreM) < 1:
        raise AscendError("write_tiling: a header needs a core's block to have positive sizes.")
    mode = setting.mode
    try:
        split = operator_split(tiling, mode, setting.batch, setting.soc.cube_cores)
    except AscendError:
        # The operator could not run it, but a kernel of the user's can, with a chunk per block.
        d_parts, n_parts, m_parts = geometry.core_splits(tiling, mode)
        split = CoreSplit(
            batchDim=setting.batch,
            groupDim=geometry.merging(tiling, mode).count,
            doDim=d_parts,
            nDim=n_parts,
            mDim=m_parts,
        )
    values = {
        "batch": setting.batch,
        "hasBias": setting.bias,
        "hf32Enable": mode.is_hf32,
        "elementBytes": mode.item_bytes,
        "blocks": geometry.core_blocks(tiling, mode, setting.batch),
        **split._asdict(),
    }
    return {name: int(value) for name, value in values.items()}


def _to_identifier(text: str) -> str:
    """Join the runs of ASCII letters and digits in `text` with underscores. There may be none."""
    return "_".join(re.findall(r"[A-Za-z0-9]+", text[:_MAX_IDENTIFIER_CHARS]))


def _to_comment(text: str) -> str:
    """Replace whatever could end or extend a comment: line breaks, backslashes and trigraphs."""
    return re.sub(r"[^A-Za-z0-9 _.,:()\[\]+=-]", "_", text[:_MAX_COMMENT_CHARS])
