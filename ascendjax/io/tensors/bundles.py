"""Files that may hold several tensors, of which the user picks one, such as safetensors."""

import functools
import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import ml_dtypes  # noqa: F401  (gives NumPy bfloat16)
import numpy as np
import safetensors

from ascendjax.core.errors import AscendError

_MAX_NAMES_LISTED = 20


class MissingReader(AscendError):
    """The file may be fine, but the package that reads it is not installed."""


class Member(NamedTuple):
    """A member is one tensor of a file. Its data is read only if `load` is called."""

    description: str
    """Its type and shape, for a message that lists the members."""
    load: Callable[[], np.ndarray]


def load_member(path: Path, members: Mapping[str, Member], key: str | None) -> np.ndarray:
    """Load the member named `key` of the file `path`, or with None, its only member."""
    if not members:
        raise AscendError(f"{path} holds no tensor.")
    if key is None and len(members) == 1:
        (only,) = members.values()
        return only.load()
    if key is not None and key in members:
        return members[key].load()

    choices = [f"{name} ({member.description})" for name, member in members.items()]
    if len(choices) > _MAX_NAMES_LISTED:
        choices = [*choices[:_MAX_NAMES_LISTED], "..."]
    problem = f"holds {len(members)} tensors" if key is None else f"has no tensor {key!r}"
    raise AscendError(f"{path} {problem}; pick one as {path}:NAME, from {', '.join(choices)}.")


def safetensors_members(path: Path, max_bytes: int) -> dict[str, Member]:
    """Return the tensors of a safetensors file by name. One over `max_bytes` will not load."""
    path.stat()  # raises the same error for a missing file as every other reader does
    try:
        file = safetensors.safe_open(path, "np")
    except safetensors.SafetensorError as error:
        raise AscendError(f"{path} is not a whole safetensors file ({error}).") from None

    def load(name: str, type_name: str, shape: list[int]) -> np.ndarray:
        # The names of types hold their width, as in F16. Only BOOL does not.
        width = re.search(r"\d+", type_name)
        bits = int(width[0]) if width else 8
        if math.prod(shape) * bits > 8 * max_bytes:
            raise AscendError(f"{path}: {name} is over the limit of {max_bytes} bytes a tensor.")
        try:
            return file.get_tensor(name)
        except (TypeError, AttributeError, safetensors.SafetensorError):
            raise AscendError(f"{path}: {name} is {type_name}, which is not supported.") from None

    members = {}
    for name in file.keys():  # noqa: SIM118  (the file is no dict)
        type_name = file.get_slice(name).get_dtype()
        shape = file.get_slice(name).get_shape()
        loader = functools.partial(load, name, type_name, shape)
        members[name] = Member(f"{type_name}{shape}", loader)
    return members
