"""The tensors of a file that `torch.save` wrote. No code in the file is run."""

import contextlib
import functools
import re
import threading
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ascendjax.core.errors import AscendError
from ascendjax.core.words import is_torch, to_numpy
from ascendjax.io.tensors.bundles import Member, MissingReader

_MAX_NESTING = 8
_REFUSED_NAME = re.compile(r"GLOBAL (\S+)")
"""PyTorch's error names in this way a class or a function that it would not unpickle."""
_LOADING = threading.Lock()
"""What PyTorch allows in a file is a setting of the whole process."""


def torch_members(path: Path, max_bytes: int) -> dict[str, Member]:
    """Return a file's tensors by name, such as "out.0". One over `max_bytes` will not load."""

    def load(name: str, tensor: Any) -> np.ndarray:
        # A sparse tensor may stand for far more values than its file holds.
        if tensor.numel() * tensor.element_size() > max_bytes:
            raise AscendError(f"{path}: {name} is over the limit of {max_bytes} bytes a tensor.")
        try:
            return to_numpy(tensor)
        except (AscendError, RuntimeError) as error:
            raise AscendError(f"{path}: {name} cannot be read: {error}") from None

    members = {}
    for name, tensor in _find_tensors(_unpickle(path), keys=()):
        type_name = str(tensor.dtype).removeprefix("torch.")
        shape = ", nested" if tensor.is_nested else list(tensor.shape)
        members[name] = Member(f"{type_name}{shape}", functools.partial(load, name, tensor))
    return members


def _unpickle(path: Path) -> object:
    """Return what a file holds, if that is only tensors and plain containers."""
    try:
        import torch
    except ImportError:
        raise MissingReader(
            f"{path}: reading it needs PyTorch; install that, or use .npy."
        ) from None
    try:
        # Without that check, a damaged sparse tensor would be written outside its memory.
        with _LOADING, _allowing_npu_tensors(), torch.sparse.check_sparse_tensor_invariants():
            return torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except OSError:
        raise
    except Exception as error:  # a damaged pickle can raise almost any kind of error
        message = f"{path} is not a whole file of plain PyTorch tensors."
        refused = _REFUSED_NAME.search(str(error))
        if refused:
            message += f" It needs {refused[1]}, which is not run; save the tensors alone."
        raise AscendError(message) from error


def _allowing_npu_tensors() -> contextlib.AbstractContextManager[object]:
    """Give stand-ins for the parts of torch_npu that a tensor names if it was saved on an NPU."""
    import torch

    def rebuild_tensor(storage: Any, offset: int, shape: Any, strides: Any, *rest: object) -> Any:
        # The values are saved in logical order. The rest says how the NPU should store them.
        flat = torch.empty(0, dtype=storage.dtype).set_(storage)
        return flat.as_strided(shape, strides, offset)

    def storage_format(code: int) -> int:
        return code

    # PyTorch before 2.5 has no way to allow them.
    if not hasattr(torch.serialization, "safe_globals"):
        return contextlib.nullcontext()
    stand_ins: list[Any] = [
        _named(rebuild_tensor, "torch_npu.utils.storage", "_rebuild_npu_tensor"),
        _named(storage_format, "torch_npu.npu._format", "Format"),
    ]
    return torch.serialization.safe_globals(stand_ins)


def _named(function: Callable[..., object], module: str, name: str) -> Callable[..., object]:
    """Give a function the name by which a pickle asks for it."""
    function.__module__ = module
    function.__name__ = name
    function.__qualname__ = name
    return function


def _find_tensors(value: Any, keys: tuple[object, ...]) -> Iterator[tuple[str, Any]]:
    """Yield each tensor in `value` with its name. `keys` lead to `value` in the file."""
    if is_torch(value):
        yield ".".join(map(str, keys)) or "0", value
    elif isinstance(value, Mapping | list | tuple) and len(keys) < _MAX_NESTING:
        children = value.items() if isinstance(value, Mapping) else enumerate(value)
        for key, child in children:
            yield from _find_tensors(child, (*keys, key))
