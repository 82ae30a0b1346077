"""Naming an operator after the module that holds its weight, or that is running."""

import contextlib
import os
import traceback
from collections.abc import Iterator
from typing import Any

import torch
from torch.nn.modules import module as all_modules

_LIBRARIES = (os.path.dirname(torch.__file__), os.path.dirname(os.path.dirname(__file__)))


class Names:
    """Follows the modules as they call each other. Names start within the outermost."""

    def __init__(self) -> None:
        self.modules: dict[Any, str] = {}
        """Every module of those that were called, with its name."""
        self._weights: dict[Any, str] = {}
        """By its storage, which its views share, the layer of each parameter."""
        self._running: list[str] = []
        self._products_so_far = [0]

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        """Hook every module for a while, which leaves the modules themselves as they are."""
        with (
            all_modules.register_module_forward_pre_hook(self._enter),
            all_modules.register_module_forward_hook(self._leave, always_call=True),
        ):
            yield

    def add(self, root: Any) -> None:
        """Learn the names within a module."""
        for name, module in root.named_modules():
            self.modules.setdefault(module, name or "model")
        for name, parameter in root.named_parameters():
            layer = "model" if name == "weight" else name.removesuffix(".weight")
            if not torch.nn.parameter.is_lazy(parameter):
                self._weights.setdefault(parameter.untyped_storage(), layer)

    def _enter(self, module: Any, args: object) -> None:
        if module not in self.modules:
            self.add(module)
        self._running.append(self.modules[module])
        self._products_so_far.append(0)

    def _leave(self, module: Any, args: object, output: object) -> None:
        self._running.pop()
        self._products_so_far.pop()

    @property
    def running(self) -> str:
        """The innermost module that is running, or "" if none is."""
        return self._running[-1] if self._running else ""

    def weight_name(self, tensor: Any) -> str:
        """Return the layer whose parameter this is, or ""."""
        is_dense = tensor.layout == torch.strided
        return self._weights.get(tensor.untyped_storage(), "") if is_dense else ""

    def layer(self, a: Any, b: Any, is_convolution: bool) -> str:
        """Name the layer of an operator with these operands."""
        name = self.weight_name(b) or self.weight_name(a)
        if name or not self._running:
            return name or source_line()
        if is_convolution:
            return self.running
        self._products_so_far[-1] += 1
        return f"{self.running}.product{self._products_so_far[-1]}"


def source_line() -> str:
    """Return the file and line of the user's code that is running."""
    for frame, line in traceback.walk_stack(None):
        if not frame.f_code.co_filename.startswith((*_LIBRARIES, "<@beartype")):
            return f"{os.path.basename(frame.f_code.co_filename)}:{line}"
    return "model"
