"""A digest of a function, which changes with its code and with whatever that code refers to.

An equal digest lets a stored golden stand. Another one only has it computed again and compared. So
a needless change costs time and no more, and this errs on that side.
"""

import contextlib
import dis
import functools
import hashlib
import importlib
import pickle
import site
import sys
import sysconfig
import types
from collections.abc import Callable, Iterator, Mapping

import jax
import numpy as np

from ascendjax import __version__

_PLAIN_TYPES = (type(None), int, float, complex, str, bytes, np.generic, np.dtype)
_LIBRARY_FOLDERS = (
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
    "<frozen ",
)


def function_digest(function: Callable[..., object]) -> str:
    """Return the digest. Comments, line numbers and the file's path do not count."""
    # The function may call ours, whose results a release may correct.
    digest = hashlib.sha256(__version__.encode())
    # This keeps each value alive, so that no other can take its id.
    seen: dict[int, tuple[int, object]] = {}
    pending: list[object] = [function]
    while pending:
        value = pending.pop()
        if isinstance(value, _PLAIN_TYPES):
            digest.update(value if isinstance(value, bytes) else _plain_text(value))
        elif id(value) in seen:
            digest.update(f"same as {seen[id(value)][0]};".encode())
        else:
            seen[id(value)] = (len(seen), value)
            parts = list(_parts_of(value))
            digest.update(f"{type(value).__qualname__} of {len(parts)};".encode())
            pending += parts
    return digest.hexdigest()


def _plain_text(value: object) -> bytes:
    # Python refuses to print a very long integer in decimal.
    text = hex(value) if isinstance(value, int) else ascii(value)
    return f"{type(value).__name__} {text};".encode()


def _parts_of(value: object) -> Iterator[object]:
    """Yield what a value consists of."""
    if isinstance(value, np.ndarray | jax.Array) and isinstance(value.dtype, np.dtype):
        yield from (value.dtype, value.shape, np.asarray(value).tobytes())
    elif isinstance(value, tuple | list):
        yield from value
    elif isinstance(value, set | frozenset):
        yield from sorted(value, key=repr)
    elif isinstance(value, Mapping):
        yield from value.items()
    elif isinstance(value, types.CodeType):
        yield from (value.co_code, value.co_consts, value.co_names, value.co_varnames)
    elif isinstance(value, types.FunctionType):
        yield from _parts_of_function(value)
    elif isinstance(value, types.MethodType):
        yield from (value.__func__, value.__self__)
    elif isinstance(value, functools.partial):
        yield from (value.func, value.args, value.keywords)
    elif isinstance(value, types.ModuleType | type):
        yield from _parts_of_namespace(value)
    else:
        yield from _parts_of_object(value)


def _parts_of_function(function: types.FunctionType) -> Iterator[object]:
    # Even a library's function may hold one of the user's, as the result of `jax.vmap` does.
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # the cell is empty
            yield cell.cell_contents
    if _is_library(function.__globals__.get("__name__", "")):
        yield function.__qualname__
        return
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
    for instruction in _instructions(function.__code__):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield function.__globals__.get(instruction.argval)
        elif instruction.opname == "IMPORT_NAME":
            # If the import fails, so will the call, and that is the row's error.
            with contextlib.suppress(Exception):
                yield importlib.import_module(instruction.argval)


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    """Yield the instructions of some code, and of the functions that it defines."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)


def _parts_of_namespace(namespace: types.ModuleType | type) -> Iterator[object]:
    """Yield all that a module or a class of the user's holds, or just the name of a library's."""
    module_name = namespace.__module__ if isinstance(namespace, type) else namespace.__name__
    if _is_library(module_name):
        yield from (module_name, namespace.__name__)
        return
    yield getattr(namespace, "__bases__", None)
    for name, member in vars(namespace).items():
        if not name.startswith("__") or isinstance(member, types.FunctionType):
            yield from (name, member)


def _parts_of_object(value: object) -> Iterator[object]:
    yield type(value)
    if isinstance(value, property):
        yield value.fget
    elif hasattr(value, "__wrapped__"):
        # This is how `jax.jit` and `functools.cache` hold the function that they were given.
        yield value.__wrapped__
    else:
        yield getattr(value, "__dict__", None)
        # A pickle also holds what Python cannot see, such as the values of a PyTorch tensor.
        with contextlib.suppress(Exception):
            yield pickle.dumps(value)


def _is_library(module_name: str) -> bool:
    """Tell whether a module is part of Python or of an installed package."""
    if module_name.partition(".")[0] in ("ascendjax", *sys.builtin_module_names):
        return True
    path = getattr(sys.modules.get(module_name), "__file__", None)
    return path is not None and path.startswith(_LIBRARY_FOLDERS)
