"""Tensors as headerless little-endian dumps, or in files that give their own type and shape."""

import dataclasses
import math
import tokenize
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from ascendjax.core.args import Shape
from ascendjax.core.dtypes import as_dtype, bit_width
from ascendjax.core.errors import AscendError
from ascendjax.core.words import Tensor
from ascendjax.io.atomic import atomic_file
from ascendjax.io.tensors.bundles import pick, safetensors_members, torch_members
from ascendjax.io.tensors.headers import HEAD_BYTES, is_atb, is_text, map_atb
from ascendjax.io.tensors.printed import printed_members

MAX_TENSOR_BYTES = 2**31
_TYPES_BY_SIZE = {1: "int8", 2: "float16", 4: "float32", 8: "int64"}
_WORTH_MAPPING = 2**20
_TORCH_SUFFIXES = (".pt", ".pth")
_ARCHIVES = (".npz", ".safetensors", *_TORCH_SUFFIXES)


def require_size(what: str, shape: Shape, dtype: np.dtype) -> None:
    size = math.prod(shape) * dtype.itemsize
    if size > MAX_TENSOR_BYTES:
        raise AscendError(
            f"{what} takes {size} bytes as {dtype}{list(shape)}, and the limit is "
            f"{MAX_TENSOR_BYTES} (2 GiB) a tensor; split it."
        )


@dataclasses.dataclass(frozen=True)
class TensorFile:
    """A mapped file: its size and header are known, and none of its data has been read."""

    path: Path
    mapped: np.ndarray
    has_header: bool
    is_printed: bool = False
    """Whether its values have only six decimals."""

    @property
    def shape(self) -> Shape | None:
        return self.mapped.shape if self.has_header else None

    @property
    def dtype(self) -> np.dtype | None:
        """None for a dump, and for the void that `.npy` stores in place of bfloat16."""
        if not self.has_header or self.mapped.dtype.type is np.void:
            return None
        return as_dtype(self.mapped.dtype, f"{self.path}: dtype")

    def read(
        self,
        dtype: np.dtype,
        *shapes: Shape,
        lookalikes: Callable[[], Mapping[str, Shape]] = dict,
    ) -> np.ndarray:
        """The data in the first of `shapes`; with none, in its own shape, which is flat for a dump.

        A `.npy` file may have any of `shapes`, or be flat. If the size is wrong, `lookalikes` is
        asked for other shapes that would explain it, by name.
        """
        if bit_width(dtype) < 8:
            raise AscendError(f"{self.path}: files of {dtype} are not supported; use whole bytes.")
        is_other_type = self.dtype is not None and self.dtype != dtype
        if is_other_type or (self.has_header and self.mapped.itemsize != dtype.itemsize):
            stored = self.dtype or f"{self.mapped.itemsize}-byte void"
            raise AscendError(
                f"{self.path} holds {stored} values, but {dtype} is needed. Files are never "
                f"cast, so save it as {dtype}."
            )
        if shapes:
            self._require_shape(dtype, shapes, lookalikes)
        elif self.mapped.nbytes % dtype.itemsize:
            raise AscendError(
                f"{self.path} has {self.mapped.nbytes} bytes, which is not a whole number of "
                f"{dtype} values; it may be cut short, or of another dtype."
            )
        data = np.asarray(self.mapped, dtype) if self.dtype else self.mapped.view(dtype)
        return np.asarray(data).reshape(shapes[0]) if shapes else np.asarray(data)

    def _require_shape(
        self,
        dtype: np.dtype,
        shapes: tuple[Shape, ...],
        lookalikes: Callable[[], Mapping[str, Shape]],
    ) -> None:
        found, count = self.mapped.nbytes, math.prod(shapes[0])
        if found != count * dtype.itemsize:
            held = f" (shape {self.shape})" if self.has_header else ""
            raise AscendError(
                f"{self.path} has {found} bytes of data{held}, but {dtype}{list(shapes[0])} needs "
                f"{count * dtype.itemsize}. {self._likely_cause(dtype, count, lookalikes())}"
            )
        if self.has_header and self.mapped.ndim > 1 and self.shape not in shapes:
            raise AscendError(
                f"{self.path} has shape {self.shape}, but {shapes[0]} is needed; check the order "
                "of its axes."
            )

    def _likely_cause(self, dtype: np.dtype, count: int, lookalikes: Mapping[str, Shape]) -> str:
        found, expected = self.mapped.nbytes, count * dtype.itemsize
        causes = [
            cause
            for cause, shape in lookalikes.items()
            if math.prod(shape) * dtype.itemsize == found
        ]
        width, spare = divmod(found, count)
        if not self.has_header and not spare and width in _TYPES_BY_SIZE:
            causes.append(f"another dtype, of {width} B a value, such as {_TYPES_BY_SIZE[width]}")
        if found % expected == 0:
            causes.append(f"{found // expected} such tensors in a row")
        if causes:
            return f"That size fits {', or '.join(causes)}."
        return "Check the shape" + (", or the file may be cut short." if found < expected else ".")


def open_tensor(path: Path) -> TensorFile:
    """Open a file of any kind. `FILE:NAME` picks one of several tensors."""
    source, key = _split_key(path)
    suffix = source.suffix.lower()
    if suffix in _TORCH_SUFFIXES:
        file = TensorFile(path, pick(source, torch_members(source), key), True)
    elif suffix == ".safetensors":
        file = TensorFile(
            path, pick(source, safetensors_members(source, MAX_TENSOR_BYTES), key), True
        )
    elif _is_npy(source):
        file = TensorFile(path, _map_npy(path), True)
    else:
        file = _open_dump(path, source, key)
    if file.mapped.size == 0:
        raise AscendError(f"{path} is empty: it has 0 bytes of data.")
    require_size(str(path), file.mapped.shape, file.mapped.dtype)
    return file


def _split_key(path: Path) -> tuple[Path, str | None]:
    """Both the file's name and the tensor's may hold colons."""
    text = str(path)
    cuts = [] if path.exists() else [at for at, letter in enumerate(text) if letter == ":"]
    found = ((Path(text[:at]), text[at + 1 :]) for at in cuts if Path(text[:at]).is_file())
    return next(found, (path, None))


def _map_npy(path: Path) -> np.ndarray:
    try:
        mapped = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError, OverflowError, SyntaxError, tokenize.TokenError) as error:
        raise AscendError(
            f"{path} is not a whole .npy array ({error}); it has {path.stat().st_size} bytes. "
            "If it is a headerless dump, name it .bin."
        ) from error
    if mapped.dtype.fields:
        raise AscendError(f"{path} holds records, not plain numbers.")
    return mapped


def _open_dump(path: Path, source: Path, key: str | None) -> TensorFile:
    with source.open("rb") as file:
        head = file.read(HEAD_BYTES)
    if head.startswith(np.lib.format.MAGIC_PREFIX):
        raise AscendError(f"{path} starts with a .npy header; name it .npy.")
    if head and not is_atb(head) and is_text(source, head):
        if members := printed_members(source):
            return TensorFile(path, pick(source, members, key), True, is_printed=True)
        raise AscendError(
            f"{source} is text, not a tensor's bytes, and has no DumpTensor line; save the values "
            "as .npy or .bin."
        )
    if key is not None:
        raise AscendError(f"{source} holds one tensor with no name; leave out :{key}.")
    return TensorFile(path, map_atb(path, head), True) if is_atb(head) else map_raw(path)


def map_raw(path: Path) -> TensorFile:
    """A file that is known to be headerless."""
    if path.stat().st_size < _WORTH_MAPPING:
        return TensorFile(path, np.frombuffer(path.read_bytes(), np.uint8), False)
    return TensorFile(path, np.memmap(path, np.uint8, mode="r"), False)


def write_tensor(path: Path, tensor: Tensor) -> None:
    """Write `.npy` if the name says so, else a headerless dump."""
    array, has_header = np.ascontiguousarray(tensor), _is_npy(path)
    with atomic_file(path) as file:
        if has_header:
            # NumPy has no name for bfloat16 and its kin, so they go as void of the same width.
            is_numpy_type = array.dtype.type.__module__ == "numpy"
            np.save(file, array if is_numpy_type else array.view(f"V{array.itemsize}"))
        else:
            file.write(array.reshape(-1).view(np.uint8).data)


def _is_npy(path: Path) -> bool:
    if path.suffix.lower() in _ARCHIVES:
        raise AscendError(f"{path}: {path.suffix} files are not supported; use .npy or .bin.")
    return path.suffix.lower() == ".npy"


def agreed_dtype(
    given: str | None, *files: TensorFile, default: str | None = None, option: str = "--dtype"
) -> np.dtype:
    """The dtype that the user gave, else the first that a header gives, else `default`."""
    if given is not None:
        return as_dtype(given, option)
    for file in files:
        if file.dtype is not None:
            return file.dtype
        if file.has_header:
            raise AscendError(
                f"{file.path} stores its values as void, as NumPy does for bfloat16; give {option}."
            )
    if default is None:
        raise AscendError(f"{files[0].path} has no header to give its type; give {option}.")
    return as_dtype(default)
