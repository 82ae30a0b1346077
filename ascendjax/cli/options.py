"""Options that several commands share."""

import re
from pathlib import Path
from typing import Annotated

import typer

from ascendjax.core.errors import AscendError

AsJson = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]
SocName = Annotated[
    str, typer.Option("--soc", help="A product (A2), a SoC (Ascend910B3) or a chip file.")
]
SocOverride = Annotated[
    str | None, typer.Option("--soc", help="A product or a SoC; else the tiling file's, else A2.")
]
Index = Annotated[int | None, typer.Option(min=0, help="Which of a file's tilings, from 0.")]
TilingFile = Annotated[
    Path | None, typer.Option("--tiling", help="A tiling as JSON, the binary struct or a log.")
]
Dtype = Annotated[
    str | None,
    typer.Option(help="Element type, such as float16 or bf16. A .npy header can give it."),
]
Out = Annotated[Path | None, typer.Option(help="Save the result: .npy, or else a headerless dump.")]
InputShape = Annotated[str | None, typer.Option(metavar="N,C,D,H,W", help="The input's shape.")]
WeightShape = Annotated[
    str | None,
    typer.Option(metavar="COUT,CIN,KD,KH,KW", help="The weight's shape; CIN of one group."),
]
Stride = Annotated[str | None, typer.Option(help="One number, or D,H,W.", show_default="1")]
Dilation = Stride
Padding = Annotated[
    str | None,
    typer.Option(help="One number, D,H,W, or head,tail,up,down,left,right.", show_default="0"),
]
DeviceLayout = Annotated[
    bool,
    typer.Option("--device-layout", help="Files are NDC1HWC0 and FRACTAL_Z_3D, not NCDHW."),
]
Groups = Annotated[
    int | None, typer.Option(min=1, help="Independent parts of the channels.", show_default="1")
]
Hf32 = Annotated[
    bool | None,
    typer.Option("--hf32/--no-hf32", help="Round float32 operands as HF32; else as in the tiling."),
]
Saturate = Annotated[
    bool, typer.Option("--saturate", help="Clamp infinities to the finite limits, and NaN to 0.")
]
Thresholds = Annotated[
    list[str] | None,
    typer.Option(
        "--threshold", metavar="NAME=VALUE", help="Override one of the rule's thresholds."
    ),
]


def parse_pairs(texts: list[str] | None, option: str) -> dict[str, str]:
    """Read a repeated `NAME=VALUE` option; commas may separate pairs too."""
    pairs: dict[str, str] = {}
    for text in ",".join(texts).split(",") if texts else ():
        name, _, value = map(str.strip, text.partition("="))
        if not (name and value):
            raise AscendError(f"{option} {text!r} must be NAME=VALUE.")
        if pairs.setdefault(name, value) != value:
            raise AscendError(f"{option} gives {name} as both {pairs[name]} and {value}.")
    return pairs


def parse_ints(text: str, option: str) -> tuple[int, ...]:
    """Read `1,64,16`; brackets, spaces and `1x64x16` are fine too.

    >>> parse_ints("(1, 64, 16)", "--shape")
    (1, 64, 16)
    """
    parts = re.split(r"\s*[,x]\s*|\s+", text.strip("()[] ").removesuffix(","))
    try:
        return tuple(int(part) for part in parts)
    except ValueError:
        raise AscendError(f"{option} {text!r} must be whole numbers, as in 1,2,2.") from None


def parse_shapes(**options: str | None) -> dict[str, tuple[int, ...] | None]:
    """The values of options such as `--input-shape`, under names such as "input"."""
    return {k: None if v is None else parse_ints(v, f"--{k}-shape") for k, v in options.items()}


def parse_geometry(**options: str | None) -> dict[str, int | tuple[int, ...]]:
    """Those of stride, padding and dilation that were given, as keywords for `Conv3DProblem`."""
    given = {name: parse_ints(v, f"--{name}") for name, v in options.items() if v is not None}
    return {name: sizes[0] if len(sizes) == 1 else sizes for name, sizes in given.items()}
