"""The convolution that a command's options and files describe together."""

from typing import Any

from ascendjax.cli.options import parse_geometry, parse_ints
from ascendjax.conv.problem import Conv3DProblem, problem_of
from ascendjax.core.errors import AscendError
from ascendjax.io.conv_files import ConvFiles, require_modest
from ascendjax.io.tensor_file import agreed_dtype
from ascendjax.io.tiling_json import StoredTiling


def conv_problem(
    files: ConvFiles,
    stored: StoredTiling | None,
    dtype: str | None,
    input_shape: str | None,
    weight_shape: str | None,
    **geometry: str | None,
) -> Conv3DProblem:
    """Each part comes from its option, else from a .npy header, else from the tiling."""
    parts: dict[str, Any] = {}
    if stored is not None:
        batch = stored.setting.get("batch", 1)
        parts |= vars(problem_of(stored.tiling, batch, "float16", False))
        if not any(file.dtype for file in files.data_files):
            dtype = dtype or stored.setting.get("dtype")
    for name, text in (("input", input_shape), ("weight", weight_shape)):
        shape = files.header_shape(name) if text is None else parse_ints(text, f"--{name}-shape")
        if shape is not None:
            # A stack's header has the cases in front.
            shape = (
                shape[1:] if text is None and len(shape) == 6 and "output" in files.files else shape
            )
            parts[f"{name}_shape"] = shape
        elif stored is None:
            raise AscendError(f"give --{name}-shape, an NCDHW .npy file as --{name}, or --tiling.")
    parts |= parse_geometry(**geometry)
    parts["dtype"] = agreed_dtype(dtype, *files.data_files, default="float16")
    parts["bias"] = "bias" in files.files
    problem = Conv3DProblem(**parts)
    require_modest(problem)
    return problem
