"""`ascendjax pack`."""

from pathlib import Path
from typing import Annotated

import typer

from ascendjax.cli import report
from ascendjax.cli.options import AsJson, Dtype, Out, SocName
from ascendjax.core.errors import AscendError


def pack(
    source: Annotated[
        Path, typer.Argument(metavar="IN", help="A .npy file, or a headerless dump.")
    ],
    dtype: Dtype = None,
    part: Annotated[str, typer.Option(help="LOWEST or HIGHEST: the half to fill.")] = "LOWEST",
    out: Out = None,
    pairs: Annotated[
        bool, typer.Option("--pairs", help="Take 64-bit data two registers at a time.")
    ] = False,
    soc: SocName = "350",
    as_json: AsJson = False,
) -> None:
    """Pack each 256-byte register of a file into half of a 256-byte register."""
    import ascendjax as aj
    from ascendjax.core.words import described
    from ascendjax.io.tensors.file import agreed_dtype, open_tensor, write_tensor
    from ascendjax.reg.register import REGISTER_BYTES

    file = open_tensor(source)
    data = file.read(agreed_dtype(dtype, file))
    if pairs and data.itemsize != 8:
        raise AscendError(f"--pairs is for int64 and uint64, not {data.dtype}.")
    step = REGISTER_BYTES * (2 if pairs else 1)
    if data.nbytes % step:
        raise AscendError(
            f"{source} has {data.nbytes} bytes of data, but whole registers take a multiple of "
            f"{step}; pad it to {data.nbytes + -data.nbytes % step}."
        )
    packed = aj.reg.pack(data.reshape(-1, step // data.itemsize), part, soc=soc)
    if out is not None:
        write_tensor(out, packed)

    chip = aj.get_soc(soc).name
    figures = {
        "soc": chip,
        "part": part.upper(),
        "src_dtype": data.dtype.name,
        "dst_dtype": packed.dtype.name,
        "registers": len(packed),
        "out": out and str(out),
    }
    rows = [
        ("Pack", f"{part.upper()} of {data.dtype} on {chip}"),
        ("Result", f"{len(packed)} registers, as {described(packed)}"),
    ]
    report.show(as_json, figures, rows + report.saved_row(out))
