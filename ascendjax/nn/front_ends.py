"""Which framework a model belongs to. Each has a module with the same three functions."""

import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, cast

import jax

from ascendjax.nn.comparison import Comparison
from ascendjax.nn.kernels import Emulation
from ascendjax.nn.sites import Site
from ascendjax.nn.tracing import front_end
from ascendjax.nn.tracing.trace import captured_trees


class FrontEnd(Protocol):
    """Runs a function of one framework on its arguments."""

    def sites(
        self, fn: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> list[Site]:
        """List the places at which it would use the cube."""

    def emulated(
        self,
        emulation: Emulation,
        fn: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> tuple[Any, list[Site]]:
        """Return its result with the chip's numerics, and its sites."""

    def compare(
        self,
        comparison: Comparison,
        fn: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> list[Site]:
        """Run it in float32 and emulated, report both to the comparison, and list its sites."""


def front_end_for(fn: object, args: Sequence[Any], kwargs: Mapping[str, Any]) -> FrontEnd:
    """Pick PyTorch's front end if the function or an argument is PyTorch's, and else JAX's."""
    # PyTorch is no dependency, but whoever has a model has imported it already.
    torch = sys.modules.get("torch")
    if torch is not None:
        leaves = [fn, *jax.tree.leaves((args, dict(kwargs)))]
        if not any(isinstance(leaf, jax.Array) for leaf in leaves):
            modules = [each for each in captured_trees(fn) if isinstance(each, torch.nn.Module)]
            if modules or any(isinstance(leaf, torch.Tensor | torch.nn.Module) for leaf in leaves):
                return cast(FrontEnd, importlib.import_module("ascendjax.nn.pytorch.front_end"))
    return front_end
