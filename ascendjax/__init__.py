"""An executable model of Ascend C APIs, as pure JAX functions.

The public names are listed in `__init__.pyi`. They load on first use, so that the command line
starts without waiting for JAX.
"""

import lazy_loader

__version__ = "0.1.0"

__getattr__, _, __all__ = lazy_loader.attach_stub(__name__, __file__)
# It needs Matplotlib, which is optional: a star import or `help` must work without it.
__all__ = [name for name in __all__ if name != "plot"]


def __dir__() -> list[str]:
    return list(__all__)
