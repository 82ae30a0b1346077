"""`ascendjax convert`."""

import math
from pathlib import Path
from typing import Annotated

import typer

from ascendjax.cli import report
from ascendjax.cli.options import AsJson, Dtype, SocName, parse_ints
from ascendjax.core.errors import AscendError


def convert(
    source: Annotated[
        Path, typer.Argument(metavar="IN", help="A .npy file, or a headerless dump.")
    ],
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
    import ascendjax as aj
    from ascendjax.core.args import as_enum
    from ascendjax.core.words import Tensor, described
    from ascendjax.io.tensors.file import agreed_dtype, open_tensor, require_size, write_tensor
    from ascendjax.io.tensors.formatted import read_stored_tensor, split_batch
    from ascendjax.layout.convert import checked_groups, require_same_axes
    from ascendjax.layout.formats import default_c0
    from ascendjax.layout.stored import StoredTensor
    from ascendjax.verification.measurement import count_nonzero

    src = as_enum(aj.DataFormat, src_format, "--from")
    dst = as_enum(aj.DataFormat, dst_format, "--to")
    require_same_axes("convert", src, dst)
    chip, file = aj.get_soc(soc), open_tensor(source)
    if pad_hw and c0 not in (None, 16):
        raise AscendError(f"--pad-hw runs TransData, whose C0 is 16, not {c0}; drop one option.")
    element = agreed_dtype(dtype, file)
    batch, logical = split_batch(file, src, None if shape is None else parse_ints(shape, "--shape"))
    if pad_hw and groups > 1:
        raise AscendError("--pad-hw runs TransData, which knows no groups; drop one option.")
    checked_groups("convert", groups, (src, dst), logical, c0 or default_c0(element))
    before, after = (
        StoredTensor(f, batch, logical, element, c0, pad_hw, groups) for f in (src, dst)
    )
    require_size("the result", after.shape, element)
    data = read_stored_tensor(file, before)
    result: Tensor
    if pad_hw:
        result = aj.trans_data(data, src, dst, logical, soc=chip)
    else:
        result = aj.convert_format(data, src, dst, shape=logical, c0=c0, groups=groups)
    write_tensor(target, result)
    has_padding = data.size > math.prod(batch + logical)
    dropped = int(count_nonzero(data)) - int(count_nonzero(result)) if has_padding else 0

    figures = {
        "dtype": element.name,
        "batch": batch,
        "shape": logical,
        "from": {"format": src.name, "shape": data.shape},
        "to": {"format": dst.name, "shape": result.shape},
        "nonzero_padding_dropped": dropped,
        "out": str(target),
    }
    rows = [
        ("Axes", before.describe_axes()),
        ("From", f"{src.name} {described(data)}"),
        ("To", f"{dst.name} {described(result)}"),
    ]
    if dropped:
        rows.append(("Warning", f"{dropped} dropped pad values were not zero; check --shape."))
    report.show(as_json, figures, rows + report.saved_row(target))
