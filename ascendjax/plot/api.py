"""The public figures. In a notebook each shows itself; elsewhere, call its `savefig`."""

from __future__ import annotations

import io
from pathlib import Path

from matplotlib.figure import Figure

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.tiling.check import check_in, runnable
from ascendjax.conv.tiling.setting import resolve_setting
from ascendjax.conv.tiling.struct import TConv3DApiTiling
from ascendjax.core.chips import SocLike
from ascendjax.core.dtypes import DTypeLike
from ascendjax.core.errors import AscendError
from ascendjax.io.atomic import atomic_file
from ascendjax.nn.drift_report import Drift
from ascendjax.plot.drift_chart import drift_chart
from ascendjax.plot.error_map import error_map
from ascendjax.plot.tiling_figure import tiling_figure
from ascendjax.search.cost import estimate_in
from ascendjax.verification.result import Verification, diagnose


def tiling(
    tiling: TConv3DApiTiling,
    problem: Conv3DProblem | None = None,
    *,
    soc: SocLike = "A2",
    batch: int | None = None,
    dtype: DTypeLike | None = None,
    bias: bool | None = None,
    hf32: bool | None = None,
) -> Figure:
    """Draw a tiling's cores, walk order, buffer use and time per pipe.

    Args:
        tiling: a static one that obeys R1 to R7. It need not fit.
        problem, soc, batch, dtype, bias, hf32: as for `estimate`.

    Returns:
        A matplotlib figure.
    """
    setting = resolve_setting("plot.tiling", problem, soc, batch, dtype, bias, hf32)
    t = runnable("plot.tiling", tiling, setting.mode)
    check = check_in(setting, t, problem)
    cost = estimate_in(setting, t, problem)
    return _shown_in_notebooks(tiling_figure(check, cost))


def errors(verification: Verification) -> Figure:
    """Draw where a result is wrong, under the tile grid if a tiling is known.

    Args:
        verification: the result for one case, from `verify` or `verify_conv3d`.

    Returns:
        A matplotlib figure.
    """
    if not isinstance(verification, Verification):
        raise AscendError(f"plot.errors: give a Verification, not a {type(verification).__name__}.")
    return _shown_in_notebooks(error_map(diagnose(verification)))


def drift(report: Drift) -> Figure:
    """Chart each layer's errors, and its peak against the type's limit.

    Args:
        report: what a function from `nn.drift` returned.

    Returns:
        A matplotlib figure.
    """
    if not isinstance(report, Drift):
        raise AscendError(f"plot.drift: give a Drift, not a {type(report).__name__}.")
    return _shown_in_notebooks(drift_chart(report))


def _shown_in_notebooks(figure: Figure) -> Figure:
    """Let a notebook show the figure, which it otherwise can only once pyplot has been used."""

    def as_png() -> bytes:
        picture = io.BytesIO()
        figure.savefig(picture, format="png")
        return picture.getvalue()

    vars(figure)["_repr_png_"] = as_png
    return figure


def save_figure(figure: Figure, path: Path) -> None:
    """Write a figure in the format that the path's suffix names."""
    kind = path.suffix.lower().removeprefix(".")
    if kind not in ("png", "svg", "pdf"):
        raise AscendError(f"cannot write {path}: a figure's name must end in .png, .svg or .pdf.")
    with atomic_file(path) as file:
        figure.savefig(file, format=kind, dpi=110)
