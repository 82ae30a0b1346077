"""`ascendjax convert`."""

from pathlib import Path
from typing import Annotated

import typer

from ascendjax.cli import report
from ascendjax.cli.options import AsJson, Dtype, SocName, TensorSource, parse_ints


def convert(
    source: TensorSource,
    target: Annotated[Path, typer.Argument(metavar="OUT", help="The same, by its name.")],
    src_format: Annotated[str, typer.Option("--from", help="Such as NCDHW, NDC1HWC0 or NZ.")],
    dst_format: Annotated[str, typer.Option("--to", help="A format with the same logical axes.")],
    shape: Annotated[
        str | None,
        typer.Option(
            help="The logical shape, whatever the stored order: N,C,D,H,W, N,C,H,W or "
            "rows,columns, after any batch axes. An unblocked .npy file can give it."
        ),
    ] = None,
    dtype: Dtype = None,
    c0: Annotated[int | None, typer.Option(min=1, help="Lanes per block; 32 bytes' worth.")] = None,
    pad_hw: Annotated[
        bool, typer.Option("--pad-hw", help="Run TransData, whose NCDHW side pads H*W to 32 bytes.")
    ] = False,
    soc: SocName = "A2",
    as_json: AsJson = False,
    groups: Annotated[int, typer.Option(min=1, help="Of a weight in FRACTAL_Z_3D.")] = 1,
) -> None:
    """Convert a tensor file from one data format to another."""
    from ascendjax.core.args import as_enum
    from ascendjax.core.dtypes import type_name
    from ascendjax.core.words import described
    from ascendjax.io.tensors.formatted import convert_file
    from ascendjax.layout.formats import DataFormat

    src = as_enum(DataFormat, src_format, "--from")
    dst = as_enum(DataFormat, dst_format, "--to")
    converted = convert_file(
        source,
        target,
        src,
        dst,
        shape=None if shape is None else parse_ints(shape, "--shape"),
        dtype=dtype,
        c0=c0,
        pad_hw=pad_hw,
        groups=groups,
        soc=soc,
    )

    dropped = converted.nonzero_padding_dropped
    figures = {
        "dtype": type_name(converted.storage.dtype),
        "batch": converted.storage.batch,
        "shape": converted.storage.logical,
        "from": {"format": src.name, "shape": converted.source.shape},
        "to": {"format": dst.name, "shape": converted.result.shape},
        "nonzero_padding_dropped": dropped,
        "out": str(target),
    }
    rows = [
        ("Axes", converted.storage.describe_axes()),
        ("From", f"{src.name} {described(converted.source)}"),
        ("To", f"{dst.name} {described(converted.result)}"),
    ]
    if dropped:
        rows.append(("Warning", f"{dropped} dropped pad values were not zero; check --shape."))
    report.show(as_json, figures, rows + report.saved_row(target))
