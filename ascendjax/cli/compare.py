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
    from ascendjax.io.tensors.file import agreed_dtype, open_tensor, write_tensor

    files = open_tensor(a), open_tensor(b)
    element = agreed_dtype(dtype, *files)
    src0 = files[0].read(element)
    if count is None and repeat_time is None:
        shapes = [src0.shape] + ([files[1].shape] if src0.ndim == 1 and files[1].shape else [])
        src1 = files[1].read(element, *shapes)
    else:
        src1 = files[1].read(element)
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

    chip, lanes, true = aj.get_soc(soc).name, 8 * bitmask.size, int(np.bitwise_count(bitmask).sum())
    figures = {
        "soc": chip,
        "mode": mode.upper(),
        "dtype": element.name,
        "lanes": lanes,
        "true": true,
        "out": out and str(out),
    }
    rows = [
        ("Compare", f"{mode.upper()} of {element} on {chip}"),
        ("Result", f"{true} of {lanes} lanes true, as {described(bitmask)}"),
    ]
    report.show(as_json, figures, rows + report.saved_row(out))


def _parse_mask(text: str) -> int | list[int]:
    try:
        words = [int(word, 0) for word in text.strip("{}[] ").split(",")]
    except ValueError:
        raise AscendError(
            f"--mask {text!r} must be a lane count, or words such as 0xff,0."
        ) from None
    return words[0] if len(words) == 1 else words
