"""An executable model of Ascend C APIs, as pure JAX functions.

The public names are listed in `__init__.pyi`. They load on first use, so that the command line
starts without waiting for JAX.
"""

import lazy_loader

# Python binds a subpackage to its parent only when first imported. Doing that now, and dropping the
# binding, leaves the name `verify` to the function.
import ascendjax.verify  # noqa: F401

del globals()["verify"], globals()["ascendjax"]

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
