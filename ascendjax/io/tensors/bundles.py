"""Files that may hold several tensors: PyTorch's, safetensors, and a kernel's log."""

import functools
import math
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes  # noqa: F401  (gives NumPy bfloat16)
import numpy as np
import safetensors

from ascendjax.core.errors import AscendError
from ascendjax.core.words import is_torch, to_numpy

_MOST_LISTED, _DEEPEST = 20, 8


class MissingReader(AscendError):
    """The file may be fine, but the package that reads it is not installed."""


class Member(NamedTuple):
    description: str
    load: Callable[[], np.ndarray]


def pick(path: Path, members: Mapping[str, Member], key: str | None) -> np.ndarray:
    """The only tensor, or the one that the user named."""
    if not members:
        raise AscendError(f"{path} holds no tensor.")
    if key in members or (key is None and len(members) == 1):
        return members[key if key is not None else next(iter(members))].load()
    names = [f"{name} ({member.description})" for name, member in members.items()]
    listing = ", ".join(names[:_MOST_LISTED] + ["..."] * (len(names) > _MOST_LISTED))
    problem = f"holds {len(names)} tensors" if key is None else f"has no tensor {key!r}"
    raise AscendError(f"{path} {problem}; pick one as {path}:NAME, from {listing}.")


def torch_members(path: Path) -> dict[str, Member]:
    try:
        import torch
    except ImportError:
        raise MissingReader(
            f"{path}: reading it needs PyTorch; install that, or use .npy."
        ) from None
    try:
        # Only tensors are unpickled, so a file cannot run code.
        held = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except OSError:
        raise
    except Exception as error:
        raise AscendError(f"{path} is not a whole file of plain PyTorch tensors.") from error
    return dict(_nested(held, ()))


def _nested(held: Any, keys: tuple[object, ...]) -> Iterator[tuple[str, Member]]:
    if is_torch(held):
        description = f"{str(held.dtype).removeprefix('torch.')}{list(held.shape)}"
        yield (
            ".".join(map(str, keys)) or "0",
            Member(description, functools.partial(to_numpy, held)),
        )
    elif isinstance(held, Mapping | list | tuple) and len(keys) < _DEEPEST:
        for key, inner in held.items() if isinstance(held, Mapping) else enumerate(held):
            yield from _nested(inner, (*keys, key))


def safetensors_members(path: Path, most_bytes: int) -> dict[str, Member]:
    path.stat()  # names a missing file as every other reader does
    try:
        file = safetensors.safe_open(path, "np")
    except safetensors.SafetensorError as error:
        raise AscendError(f"{path} is not a whole safetensors file ({error}).") from None

    def member(name: str) -> Member:
        shape, dtype = file.get_slice(name).get_shape(), file.get_slice(name).get_dtype()

        def load() -> np.ndarray:
            bits = re.search(r"\d+|$", dtype)
            if math.prod(shape) * int((bits and bits[0]) or 8) > 8 * most_bytes:
                raise AscendError(
                    f"{path}: {name} is over the limit of {most_bytes} bytes a tensor."
                )
            try:
                return file.get_tensor(name)
            except (TypeError, AttributeError, safetensors.SafetensorError):
                raise AscendError(f"{path}: {name} is {dtype}, which is not supported.") from None

        return Member(f"{dtype}{shape}", load)

    return {name: member(name) for name in file.keys()}  # noqa: SIM118
