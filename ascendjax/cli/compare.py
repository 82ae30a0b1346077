"""`ascendjax compare`."""

from pathlib import Path
from typing import Annotated

import typer

from ascendjax.cli import report
from ascendjax.cli.options import AsJson, Dtype, Out, SocName, parse_ints
from ascendjax.core.errors import AscendError


def compare(
    a: Annotated[Path, typer.Argument(help="src0: a .npy file, or a headerless dump.")],
    b: Annotated[Path, typer.Argument(help="src1.")],
    mode: Annotated[str, typer.Option(help="LT, GT, LE, GE, EQ or NE.")],
    dtype: Dtype = None,
    out: Out = None,
    count: Annotated[int | None, typer.Option(help="Compare only the first elements.")] = None,
    repeat_time: Annotated[int | None, typer.Option(help="Compare 256-byte repeats.")] = None,
    mask: Annotated[
        str | None, typer.Option(help="Lanes of a repeat: a count, or words such as 0xff,0.")
    ] = None,
    repeat_params: Annotated[
        str | None, typer.Option(help="Six strides, as in BinaryRepeatParams.")
    ] = None,
    soc: SocName = "A2",
    as_json: AsJson = False,
) -> None:
    """Compare two files, each one flat tensor, into a bitmask."""
    import numpy as np

    import ascendjax as aj
    from ascendjax.core.words import described
    from ascendjax.io.paths import require_not_an_input
    from ascendjax.io.tensors.file import agreed_dtype, open_tensor, write_tensor

    require_not_an_input("--out", out, a, b, soc)
    file0 = open_tensor(a)
    file1 = open_tensor(b)
    element_type = agreed_dtype(dtype, file0, file1)
    src0 = file0.read(element_type)
    if count is not None or repeat_time is not None:
        # Only a part of each is compared, so their sizes may differ.
        src1 = file1.read(element_type)
    elif src0.ndim == 1 and file1.shape:
        # A flat tensor matches one of any shape that has its size.
        src1 = file1.read(element_type, src0.shape, file1.shape)
    else:
        src1 = file1.read(element_type, src0.shape)

    strides = None if repeat_params is None else parse_ints(repeat_params, "--repeat-params")
    bitmask = aj.compare(
        src0.ravel(),
        src1.ravel(),
        mode,
        count=count,
        mask=None if mask is None else _parse_mask(mask),
        repeat_time=repeat_time,
        repeat_params=strides,
        soc=soc,
    )
    if out is not None:
        write_tensor(out, bitmask)

    chip_name = aj.get_soc(soc).name
    lanes = 8 * bitmask.size
    true_lanes = int(np.bitwise_count(bitmask).sum())
    figures = {
        "soc": chip_name,
        "mode": mode.upper(),
        "dtype": element_type.name,
        "lanes": lanes,
        "true": true_lanes,
        "out": None if out is None else str(out),
    }
    rows = [
        ("Compare", f"{mode.upper()} of {element_type} on {chip_name}"),
        ("Result", f"{true_lanes} of {lanes} lanes true, as {described(bitmask)}"),
    ]
    report.show(as_json, figures, rows + report.saved_row(out))


def _parse_mask(text: str) -> int | list[int]:
    """Read `--mask`. One number is a count of lanes, and several are words of bits."""
    try:
        words = [int(word, 0) for word in text.strip("{}[] ").split(",")]
    except ValueError:
        raise AscendError(
            f"--mask {text!r} must be a lane count, or words such as 0xff,0."
        ) from None
    return words[0] if len(words) == 1 else words
