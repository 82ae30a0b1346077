"""Finding the files that the vendor's test kit dumped for a case.

The kit's two generations name their files differently. The older puts every case in one folder, as
`<case>_<mode>_output_<number>.bin`. The newer gives each case a folder of its own, with files such
as `output_<mode>_<number>_<dtype>.bin`. The runners of aclnn and e2e tables may leave the mode out.
"""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from ascendjax.io.runs.replay_folder import safe_name
from ascendjax.io.tables.rows import Row

MAX_OUTPUTS = 16
"""The most outputs that an operation of the user's may have."""

_NO_MODE = ""
_KERNEL_MODES = ("dyn", "cst", "bin")
_E2E_MODES = ("eager", "graph_cst", "graph_dyn", "graph_aclgraph")
_SUFFIXES = ("bin", "npy", "pt")
_TILING_SUFFIXES = (*_SUFFIXES, "json", "txt", "log")
_NAME_IN_CASE_FOLDER = re.compile(
    rf"output_((?P<mode>{'|'.join(_KERNEL_MODES + _E2E_MODES)})_)?"
    rf"(?P<output>\d+)_(?P<dtype>\w+)\.({'|'.join(_SUFFIXES)})"
)


class Dump(NamedTuple):
    """A dump is one file with one output of one case."""

    mode: str
    """How the kit compiled the kernel. One run can try several ways. It may be empty."""
    output: int
    """The number of the output, from 0."""
    path: Path
    dtype: str | None
    """The type that the file's name gives, if it gives one."""
    tiling: Path | None
    """The file with the tiling that the kernel ran with, if the kit dumped that too."""


def find_dumps(root: Path, row: Row, outputs: Sequence[int]) -> list[Dump]:
    """Find a case's dumps.

    Args:
        root: the folder into which the kit dumped.
        row: the case. Its `dump_file_prefix` is refused if it leads out of `root`.
        outputs: the numbers of the outputs to look for.

    Returns:
        Every dump of those outputs, in any mode, from either generation of the kit.
    """
    names = _dump_names(row)
    dumps = _dumps_in_root(root, names[0], outputs, _is_kernel_row(row))
    for name in dict.fromkeys(map(safe_name, names)):
        dumps += _dumps_in_case_folder(root / name, outputs)
    return dumps


def usual_mode(row: Row) -> str:
    """Return the mode in the names of a row's dumps, if the kit is run with no options."""
    return _KERNEL_MODES[0] if _is_kernel_row(row) else _NO_MODE


def usual_path(root: Path, row: Row, mode: str, output: int) -> Path:
    """Return the path by which a message names a dump that is missing."""
    name = _dump_names(row)[0]
    if mode in _E2E_MODES:
        return root / safe_name(name) / f"output_{mode}_{output}_*.bin"
    return root / f"{_with_mode(name, mode)}_output_{output}.bin"


def _dump_names(row: Row) -> list[str]:
    """Return the names under which the kit may have dumped a row's outputs, the usual one first."""
    prefix = row.text("dump_file_prefix")
    if not prefix:
        return [row.name]
    # This kind of path knows both separators, and drives too.
    path = PureWindowsPath(prefix)
    if path.anchor or ".." in path.parts or not prefix.isprintable():
        raise row.error("dump_file_prefix", f"{prefix!r} must name files inside --outputs")
    return [prefix, row.name]


def _is_kernel_row(row: Row) -> bool:
    return "op_name" in row.columns


def _with_mode(name: str, mode: str) -> str:
    return f"{name}_{mode}" if mode else name


def _dumps_in_root(root: Path, name: str, outputs: Sequence[int], is_kernel: bool) -> list[Dump]:
    """Return the dumps that the older kit wrote for the case `name`.

    The file `a_dyn_output_0.bin` could be of the case `a`, or of the case `a_dyn` with no mode. The
    row's own runner decides: that of kernels writes a mode, and the others write none.
    """
    without_mode = list(_flat_dumps(root, name, _NO_MODE, outputs))
    if without_mode and not is_kernel:
        return without_mode
    dumps = [dump for mode in _KERNEL_MODES for dump in _flat_dumps(root, name, mode, outputs)]
    ends_in_a_mode = name.rpartition("_")[2] in _KERNEL_MODES
    return dumps if ends_in_a_mode else dumps + without_mode


def _flat_dumps(root: Path, name: str, mode: str, outputs: Sequence[int]) -> Iterator[Dump]:
    stem = os.path.join(root, _with_mode(name, mode))
    for output in outputs:
        for path in _files_with_stem(f"{stem}_output_{output}", _SUFFIXES):
            tiling = _find_tiling(f"{stem}_tiling_data")
            yield Dump(mode=mode, output=output, path=path, dtype=None, tiling=tiling)


def _dumps_in_case_folder(folder: Path, outputs: Sequence[int]) -> Iterator[Dump]:
    """Yield the dumps that the newer kit wrote into a case's own folder."""
    if not folder.is_dir():
        return
    for name in sorted(os.listdir(folder)):
        match = _NAME_IN_CASE_FOLDER.fullmatch(name)
        if match is None or int(match["output"]) not in outputs:
            continue
        mode = match["mode"] or _NO_MODE
        yield Dump(
            mode=mode,
            output=int(match["output"]),
            path=folder / name,
            dtype=match["dtype"],
            tiling=_find_tiling(os.path.join(folder, _with_mode("tiling_data", mode))),
        )


def _find_tiling(stem: str) -> Path | None:
    return next(_files_with_stem(stem, _TILING_SUFFIXES), None)


def _files_with_stem(stem: str, suffixes: Sequence[str]) -> Iterator[Path]:
    """Yield the files whose path is `stem` and one of the suffixes."""
    # Most of these do not exist, and strings are much quicker to try than `Path` objects.
    for suffix in suffixes:
        path = f"{stem}.{suffix}"
        if os.path.exists(path):
            yield Path(path)
