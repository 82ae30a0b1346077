"""Which engine runs a forward convolution."""

import enum

from ascendjax.conv.axis import live_taps
from ascendjax.conv.engines.unrolling import is_worth_unrolling
from ascendjax.conv.problem import Conv3DProblem
from ascendjax.core.errors import AscendError


class Engine(enum.Enum):
    """A way to compute the forward convolution."""

    TILED = "tiled"
    """Walks the tiling, and adds up K in its blocks, in order."""
    LIBRARY = "library"
    """One of XLA's own convolutions, which adds in an order of its own."""
    BANDED = "banded"
    """A CPU's way for tensors in NCDHW. It reads no tiling, and only `quickest` chooses it."""
    QUICKEST = None
    """Whatever is quickest on the platform. It is for callers who gave no tiling."""


def engine_named(api: str, name: object, has_tiling: bool) -> Engine:
    """Read a caller's `engine`. None means the tiled one if there is a tiling to walk."""
    if name is None:
        return Engine.TILED if has_tiling else Engine.QUICKEST
    if not isinstance(name, str) or name.lower() not in ("tiled", "library"):
        raise AscendError(f'{api}: engine={name!r} is unknown; use "tiled" or "library".')
    return Engine(name.lower())


def quickest(problem: Conv3DProblem, is_blocked: bool, platform: str) -> Engine:
    """Choose the engine for a layer that was given no tiling. The manual has this as a table."""
    if platform != "cpu":
        # cuDNN has no convolution of int8 that gives int32.
        return Engine.TILED if problem.precision.adds_exactly else Engine.LIBRARY
    # The tiled engine works in the blocked formats, and merges groups as the cube does.
    if is_blocked or problem.groups > 1:
        return Engine.TILED
    # It also leaves out padding that is never read, and depth taps that meet nothing else.
    depth = problem.axes[0]
    if is_worth_unrolling(problem) or len(live_taps(depth)) < depth.kernel:
        return Engine.TILED
    return Engine.BANDED
