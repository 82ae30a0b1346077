"""Opening, reading and writing a tensor file of any kind.

A dump is a tensor's little-endian bytes and nothing else. Every other kind has a header, which
gives its type and its shape.
"""

import dataclasses
import math
import re
import tokenize
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from ascendjax.core.args import Shape
from ascendjax.core.dtypes import as_dtype, bit_width, is_coded, is_narrow, stored_bytes, type_name
from ascendjax.core.errors import AscendError
from ascendjax.core.words import Tensor
from ascendjax.io.atomic import atomic_file
from ascendjax.io.paths import split_key
from ascendjax.io.tensors.bundles import load_member, safetensors_members
from ascendjax.io.tensors.nibbles import dump_bytes, unpacked
from ascendjax.io.tensors.printed import is_text, printed_members
from ascendjax.io.tensors.pytorch import torch_members
from ascendjax.io.tensors.size_limit import MAX_TENSOR_BYTES, require_size

_MIN_MAPPED_BYTES = 2**20
"""A smaller dump is read whole, which is quicker than mapping it."""
_HEAD_BYTES = 4096
"""So many bytes are read to tell what kind a file is."""
_EXAMPLE_TYPE_BY_SIZE = {1: "int8", 2: "float16", 4: "float32", 8: "int64"}
_TORCH_SUFFIXES = (".pt", ".pth")
_TORCH_STARTS = (b"PK\x03\x04", b"\x80\x02\x8a\x0a")
"""PyTorch writes a zip archive. Its older format is a pickle that starts with a long integer."""
_ARCHIVE_SUFFIXES = (".npz", ".safetensors", *_TORCH_SUFFIXES)

_ATB_START = re.compile(
    rb"\$Version=|dtype=\d+\r?\n|dims=[\d,]*\r?\n|(?:[$\w.]+=[ -~]*\r?\n)+\$End=1"
)
"""Most headers start with a version, but `msit tensor-view` writes only `dtype` and `dims`."""
_ATB_END = re.compile(rb"^\$End=1\r?\n", re.MULTILINE)
_ATB_TYPES = {
    "0": "float32",
    "1": "float16",
    "2": "int8",
    "3": "int32",
    "4": "uint8",
    "6": "int16",
    "7": "uint16",
    "8": "uint32",
    "9": "int64",
    "12": "bool",
    "27": "bfloat16",
}


@dataclasses.dataclass(frozen=True)
class TensorFile:
    """This is an open file, whose size and header are known before its data is used."""

    path: Path
    mapped: np.ndarray
    """The data, mapped into memory if the file is large. For a dump, it is flat bytes."""
    has_header: bool
    is_printed: bool = False
    """Whether its values come from a log, and so have only six decimals."""

    @property
    def shape(self) -> Shape | None:
        """Return the shape that the header gives, or None for a dump."""
        return self.mapped.shape if self.has_header else None

    @property
    def dtype(self) -> np.dtype | None:
        """Return the header's type, or None for a dump and for `.npy`'s void for bfloat16."""
        if not self.has_header or self.mapped.dtype.type is np.void:
            return None
        return as_dtype(self.mapped.dtype, f"{self.path}: dtype")

    def read(
        self,
        dtype: np.dtype,
        *shapes: Shape,
        lookalikes: Callable[[], Mapping[str, Shape]] = dict,
    ) -> np.ndarray:
        """Return the data, after checking that it is what the caller expects.

        Args:
            dtype: the type that the file must hold. Values are never cast.
            shapes: a file with a header may have any of these, or be flat.
            lookalikes: called only if the size is wrong. It returns the shapes that common
                mistakes would give, each under a description of its mistake.

        Returns:
            The data in the first of `shapes`. With none, it has its own shape, flat for a dump.
        """
        self._require_dtype(dtype)
        if shapes:
            self._require_shape(dtype, shapes, lookalikes)
        elif self.mapped.nbytes % dtype.itemsize:
            raise AscendError(
                f"{self.path} has {self.mapped.nbytes} bytes, which is not a whole number of "
                f"{dtype} values; it may be cut short, or of another dtype."
            )
        # The codes of a type that NumPy lacks are plain bytes from here on.
        carrier = np.dtype(dtype.name) if is_coded(dtype) else dtype
        if self._is_packed(dtype):
            data = unpacked(self.mapped, math.prod(shapes[0]) if shapes else None).view(carrier)
        elif self.dtype is None:
            data = np.asarray(self.mapped.view(carrier))
        else:
            data = np.asarray(self.mapped, carrier)  # swaps the bytes of a big-endian file
        return data.reshape(shapes[0]) if shapes else data

    def _is_packed(self, dtype: np.dtype) -> bool:
        """Tell whether each byte holds two values. Only a dump does that."""
        return not self.has_header and bit_width(dtype) == 4

    def _bytes_of(self, count: int, dtype: np.dtype) -> int:
        return count * dtype.itemsize if self.has_header else stored_bytes(count, dtype)

    def _require_dtype(self, dtype: np.dtype) -> None:
        if bit_width(dtype) < 8 and not is_narrow(dtype):
            raise AscendError(f"{self.path}: the chip has no type {dtype}.")
        is_other_type = self.dtype is not None and self.dtype != dtype
        is_other_width = self.has_header and self.mapped.itemsize != dtype.itemsize
        if is_other_type or is_other_width:
            stored = self.dtype or f"{self.mapped.itemsize}-byte void"
            raise AscendError(
                f"{self.path} holds {stored} values, but {dtype} is needed. Files are never "
                f"cast, so save it as {dtype}."
            )

    def _require_shape(
        self,
        dtype: np.dtype,
        shapes: tuple[Shape, ...],
        lookalikes: Callable[[], Mapping[str, Shape]],
    ) -> None:
        shape = shapes[0]
        count = math.prod(shape)
        needed_bytes = self._bytes_of(count, dtype)
        if self.mapped.nbytes != needed_bytes:
            own_shape = f" (shape {self.shape})" if self.has_header else ""
            hint = self._explain_size(dtype, count, lookalikes())
            raise AscendError(
                f"{self.path} has {self.mapped.nbytes} bytes of data{own_shape}, but "
                f"{type_name(dtype)}{list(shape)} needs {needed_bytes}. {hint}"
            )
        if self.has_header and self.mapped.ndim > 1 and self.shape not in shapes:
            raise AscendError(
                f"{self.path} has shape {self.shape}, but {shape} is needed; check the order "
                "of its axes."
            )

    def _explain_size(self, dtype: np.dtype, count: int, lookalikes: Mapping[str, Shape]) -> str:
        """Suggest in a sentence why the file does not have the size of `count` values."""
        file_bytes = self.mapped.nbytes
        needed_bytes = self._bytes_of(count, dtype)
        causes = []
        for mistake, shape in lookalikes.items():
            if self._bytes_of(math.prod(shape), dtype) == file_bytes:
                causes.append(mistake)
        width, remainder = divmod(file_bytes, count)
        if not self.has_header and remainder == 0 and width in _EXAMPLE_TYPE_BY_SIZE:
            example = _EXAMPLE_TYPE_BY_SIZE[width]
            causes.append(f"another dtype, of {width} B a value, such as {example}")
        if file_bytes % needed_bytes == 0:
            causes.append(f"{file_bytes // needed_bytes} such tensors in a row")

        if causes:
            return f"That size fits {', or '.join(causes)}."
        if file_bytes < needed_bytes:
            return "Check the shape, or the file may be cut short."
        return "Check the shape."


def open_tensor(path: Path) -> TensorFile:
    """Open a tensor file of any kind. A path of the form `FILE:NAME` picks one of several."""
    source, key = split_key(path)
    suffix = source.suffix.lower()
    if suffix in _TORCH_SUFFIXES:
        members = torch_members(source, MAX_TENSOR_BYTES)
        file = TensorFile(path, load_member(source, members, key), has_header=True)
    elif suffix == ".safetensors":
        members = safetensors_members(source, MAX_TENSOR_BYTES)
        file = TensorFile(path, load_member(source, members, key), has_header=True)
    elif suffix == ".npy":
        file = TensorFile(path, _map_npy(path), has_header=True)
    else:
        _refuse_archive(source)
        file = _open_by_content(path, source, key)
    if file.mapped.size == 0:
        raise _empty_file_error(path)
    require_size(str(path), file.mapped.shape, file.mapped.dtype)
    return file


def saved_tensor(path: Path, head: bytes) -> np.ndarray | None:
    """Return the one tensor that NumPy or PyTorch saved in a file, or None if neither wrote it.

    `head`, the start of the file, decides that, and not its name.
    """
    if head.startswith(np.lib.format.MAGIC_PREFIX):
        return _map_npy(path)
    if head.startswith(_TORCH_STARTS):
        return load_member(path, torch_members(path, MAX_TENSOR_BYTES), key=None)
    return None


def _empty_file_error(path: Path) -> AscendError:
    return AscendError(f"{path} is empty: it has 0 bytes of data.")


def _refuse_archive(path: Path) -> None:
    if path.suffix.lower() in _ARCHIVE_SUFFIXES:
        raise AscendError(f"{path}: {path.suffix} files are not supported; use .npy or .bin.")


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


def _open_by_content(path: Path, source: Path, key: str | None) -> TensorFile:
    """Open a log, an ATB dump or a raw dump. `source` and `key` are the two parts of `path`."""
    with source.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if not head:
        raise _empty_file_error(source)
    if head.startswith(np.lib.format.MAGIC_PREFIX):
        raise AscendError(f"{path} starts with a .npy header; name it .npy.")

    is_atb = _ATB_START.match(head) is not None
    if not is_atb and is_text(source, head):
        members = printed_members(source)
        if not members:
            raise AscendError(
                f"{source} is text, not a tensor's bytes, and has no DumpTensor line; save the "
                "values as .npy or .bin."
            )
        values = load_member(source, members, key)
        return TensorFile(path, values, has_header=True, is_printed=True)

    if key is not None:
        raise AscendError(f"{source} holds one tensor with no name; leave out :{key}.")
    if is_atb:
        return TensorFile(path, _map_atb(path, head), has_header=True)
    return map_raw(path)


def _map_atb(path: Path, head: bytes) -> np.ndarray:
    """Map a dump of the vendor's ATB or msit, which has lines of `name=value` before its data."""
    end = _ATB_END.search(head)
    header = head[: end.start()].decode("latin-1") if end else ""
    fields = dict(re.findall(r"^(\w+)=(\S*)", header, re.MULTILINE))
    has_dims = re.fullmatch(r"\d+(,\d+)*", fields.get("dims", "")) is not None
    if end is None or not has_dims or fields.get("dtype") not in _ATB_TYPES:
        raise AscendError(f"{path} has an ATB header that lacks $End=1, dims or a known dtype.")

    dtype = as_dtype(_ATB_TYPES[fields["dtype"]])
    shape = tuple(int(size) for size in fields["dims"].split(","))
    data = np.memmap(path, np.uint8, mode="r")[end.end() :]
    if data.size != math.prod(shape) * dtype.itemsize:
        raise AscendError(
            f"{path} has {data.size} bytes after its ATB header, which says {dtype}{list(shape)}."
        )
    return data.view(dtype).reshape(shape)


def map_raw(path: Path) -> TensorFile:
    """Open a file that is known to be a dump, with no look at what it holds."""
    if path.stat().st_size < _MIN_MAPPED_BYTES:
        return TensorFile(path, np.frombuffer(path.read_bytes(), np.uint8), has_header=False)
    return TensorFile(path, np.memmap(path, np.uint8, mode="r"), has_header=False)


def write_tensor(path: Path, tensor: Tensor, dtype: np.dtype | None = None) -> None:
    """Write a tensor as `.npy` if the path says so, or else as a dump. `dtype` names any codes."""
    _refuse_archive(path)
    array = np.ascontiguousarray(tensor)
    is_numpy_type = array.dtype.type.__module__ == "numpy"
    with atomic_file(path) as file:
        if path.suffix.lower() != ".npy":
            file.write(dump_bytes(array, dtype).data)
        elif is_numpy_type:
            np.save(file, array)
        else:
            # NumPy has no name for bfloat16 and its kin, so they go as void of the same width.
            np.save(file, array.view(f"V{array.itemsize}"))


def agreed_dtype(
    given: str | None, *files: TensorFile, default: str | None = None, option: str = "--dtype"
) -> np.dtype:
    """Return the type that the user gave, else the first that a file gives, else `default`.

    If there is none, the error asks for `option`.
    """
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
