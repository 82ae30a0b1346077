"""Figures. They need matplotlib, an optional extra."""

from importlib.util import find_spec

from ascendjax.core.errors import AscendError

if find_spec("matplotlib") is None:
    raise AscendError(
        'plots need matplotlib: install the "plot" extra, or `pip install matplotlib`.'
    )

from ascendjax.plot.api import drift, errors, tiling

__all__ = ["drift", "errors", "tiling"]
