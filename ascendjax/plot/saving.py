"""Save a figure whole or not at all."""

from pathlib import Path

from matplotlib.figure import Figure

from ascendjax.core.errors import AscendError
from ascendjax.io.atomic import atomic_file


def save_figure(figure: Figure, path: Path) -> None:
    """Write a figure in the format that the path's suffix names."""
    kind = path.suffix.lower().removeprefix(".")
    if kind not in ("png", "svg", "pdf"):
        raise AscendError(f"cannot write {path}: a figure's name must end in .png, .svg or .pdf.")
    with atomic_file(path) as file:
        figure.savefig(file, format=kind, dpi=110)
