"""Which engine runs a forward convolution."""

import enum

from ascendjax.core.errors import AscendError


class Engine(enum.Enum):
    """A way to compute the forward convolution."""

    TILED = "tiled"
    """Walks the tiling, and adds up K in its blocks, in order."""
    LIBRARY = "library"
    """One of XLA's own convolutions, which adds in an order of its own."""
    QUICKEST = None
    """Whatever is quickest on the platform. It is for callers who gave no tiling."""


def engine_named(api: str, name: object, has_tiling: bool) -> Engine:
    """Read a caller's `engine`. None means the tiled one if there is a tiling to walk."""
    if name is None:
        return Engine.TILED if has_tiling else Engine.QUICKEST
    if not isinstance(name, str) or name.lower() not in ("tiled", "library"):
        raise AscendError(f'{api}: engine={name!r} is unknown; use "tiled" or "library".')
    return Engine(name.lower())
