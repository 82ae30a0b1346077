"""Options that several commands share, and the functions that parse their values."""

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
OperationsFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE.py", help="Each public function of this file is an operation."),
]
TensorSource = Annotated[
    Path, typer.Argument(metavar="IN", help="A .npy file, or a headerless dump.")
]
Dtype = Annotated[
    str | None,
    typer.Option(help="Element type, such as float16 or bf16. A .npy header can give it."),
]
Out = Annotated[Path | None, typer.Option(help="Save the result: .npy, or else a headerless dump.")]
InputShape = Annotated[
    str | None,
    typer.Option(metavar="N,C,D,H,W", help="The input's shape; or without D, or without D and H."),
]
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
Tile = Annotated[
    str | None, typer.Option(metavar="M,N", help="Place a matrix product's errors in such tiles.")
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
    """Read the values of a repeated `NAME=VALUE` option. Commas may separate pairs too."""
    if not texts:
        return {}
    pairs: dict[str, str] = {}
    for text in ",".join(texts).split(","):
        name, _, value = text.partition("=")
        name = name.strip()
        value = value.strip()
        if not name or not value:
            raise AscendError(f"{option} {text!r} must be NAME=VALUE.")
        if name in pairs and pairs[name] != value:
            raise AscendError(f"{option} gives {name} as both {pairs[name]} and {value}.")
        pairs[name] = value
    return pairs


def parse_ints(text: str, option: str) -> tuple[int, ...]:
    """Read a value of `option` such as `1,64,16`. Brackets, spaces and `1x64x16` are fine too.

    >>> parse_ints("(1, 64, 16)", "--shape")
    (1, 64, 16)
    """
    bare = text.strip("()[] ").removesuffix(",")
    parts = re.split(r"\s*[,x]\s*|\s+", bare)
    try:
        return tuple(int(part) for part in parts)
    except ValueError:
        raise AscendError(f"{option} {text!r} must be whole numbers, as in 1,2,2.") from None


def parse_tile(text: str | None) -> tuple[int, int] | None:
    """Read the value of `--tile`, if it was given."""
    from ascendjax.verification.rules import checked_tile

    return None if text is None else checked_tile("--tile", parse_ints(text, "--tile"))


def parse_shapes(**options: str | None) -> dict[str, tuple[int, ...] | None]:
    """Read options such as `--input-shape`, given as `input=`. One that is absent stays None."""
    return {
        name: None if text is None else parse_ints(text, f"--{name}-shape")
        for name, text in options.items()
    }


def parse_geometry(**options: str | None) -> dict[str, int | tuple[int, ...]]:
    """Read those of stride, padding and dilation that were given, as `Conv3DProblem`'s keywords."""
    keywords: dict[str, int | tuple[int, ...]] = {}
    for name, text in options.items():
        if text is not None:
            sizes = parse_ints(text, f"--{name}")
            keywords[name] = sizes[0] if len(sizes) == 1 else sizes
    return keywords
