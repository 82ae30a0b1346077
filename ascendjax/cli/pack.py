"""`ascendjax pack`."""

from typing import Annotated

import typer

from ascendjax.cli import report
from ascendjax.cli.options import AsJson, Dtype, Out, SocName, TensorSource
from ascendjax.core.errors import AscendError


def pack(
    source: TensorSource,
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
    from ascendjax.core.arith import round_up
    from ascendjax.core.words import described
    from ascendjax.io.paths import require_not_an_input
    from ascendjax.io.tensors.file import agreed_dtype, open_tensor, write_tensor
    from ascendjax.reg.register import REGISTER_BYTES

    require_not_an_input("--out", out, source, soc)
    file = open_tensor(source)
    data = file.read(agreed_dtype(dtype, file))
    if pairs and data.itemsize != 8:
        raise AscendError(f"--pairs is for int64 and uint64, not {data.dtype}.")
    group_bytes = 2 * REGISTER_BYTES if pairs else REGISTER_BYTES
    if data.nbytes % group_bytes:
        raise AscendError(
            f"{source} has {data.nbytes} bytes of data, but whole registers take a multiple of "
            f"{group_bytes}; pad it to {round_up(data.nbytes, group_bytes)}."
        )
    registers = data.reshape(-1, group_bytes // data.itemsize)
    packed = aj.reg.pack(registers, part, soc=soc)
    if out is not None:
        write_tensor(out, packed)

    chip_name = aj.get_soc(soc).name
    figures = {
        "soc": chip_name,
        "part": part.upper(),
        "src_dtype": data.dtype.name,
        "dst_dtype": packed.dtype.name,
        "registers": len(packed),
        "out": None if out is None else str(out),
    }
    rows = [
        ("Pack", f"{part.upper()} of {data.dtype} on {chip_name}"),
        ("Result", f"{len(packed)} registers, as {described(packed)}"),
    ]
    report.show(as_json, figures, rows + report.saved_row(out))
