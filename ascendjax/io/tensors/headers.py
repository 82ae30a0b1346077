"""Files that look like raw dumps by their names, and are not: ATB's, and text."""

import codecs
import re
from pathlib import Path

import numpy as np

from ascendjax.core.dtypes import as_dtype
from ascendjax.core.errors import AscendError

HEAD_BYTES = 4096

_ATB_START, _ATB_END = b"$Version=", re.compile(rb"^\$End=1\r?\n", re.MULTILINE)
_ATB_TYPES = {
    "0": "float32",
    "1": "float16",
    "2": "int8",
    "3": "int32",
    "9": "int64",
    "12": "bool",
    "27": "bfloat16",
}
_TEXT_SUFFIXES = (".log", ".txt", ".csv", ".json")
_TEXT = re.compile(rb"[\t\r\n\x1b -~]+")
_NUMBER = re.compile(rb"\d[,;\s]+-?\d")


def is_atb(head: bytes) -> bool:
    return head.startswith(_ATB_START)


def map_atb(path: Path, head: bytes) -> np.ndarray:
    """The dump of the vendor's ATB library: lines of `name=value`, and then the data."""
    end = _ATB_END.search(head)
    fields = dict(
        re.findall(r"^(\w+)=(\S*)", head[: end.start() if end else 0].decode("latin-1"), re.M)
    )
    if (
        not end
        or fields.get("dtype") not in _ATB_TYPES
        or not re.fullmatch(r"\d+(,\d+)*", fields.get("dims", ""))
    ):
        raise AscendError(f"{path} has an ATB header that lacks $End=1, dims or a known dtype.")
    dtype, shape = as_dtype(_ATB_TYPES[fields["dtype"]]), tuple(map(int, fields["dims"].split(",")))
    data = np.memmap(path, np.uint8, mode="r")[end.end() :]
    if data.size != dtype.itemsize * np.prod(shape, dtype=object):
        raise AscendError(
            f"{path} has {data.size} bytes after its ATB header, which says {dtype}{list(shape)}."
        )
    return data.view(dtype).reshape(shape)


def is_text(path: Path, head: bytes) -> bool:
    """By its name, or else if it prints numbers, which raw values do not do for long."""
    if path.suffix.lower() in _TEXT_SUFFIXES or b"DumpTensor" in head.replace(b"\0", b""):
        return True
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        head = head[2:].replace(b"\0", b"")
    head = head.removeprefix(codecs.BOM_UTF8)
    return bool(_TEXT.fullmatch(head)) and len(_NUMBER.findall(head)) >= max(len(head) // 64, 3)
