"""Finding the files that the vendor's test kit dumped for a case.

The kit's two generations name their files differently. The older puts every case in one folder, as
`<case>_<mode>_output_<number>.bin`. The newer gives each case a folder of its own, with files such
as `output_<mode>_<number>_<dtype>.bin`.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ascendjax.io.runs.replay_folder import safe_name

_MODES = ("dyn", "cst", "bin")
_SUFFIXES = ("bin", "npy", "pt")
_NAME_IN_CASE_FOLDER = re.compile(
    rf"output_(?P<mode>{'|'.join(_MODES)})_(?P<output>\d+)_(?P<dtype>\w+)\.({'|'.join(_SUFFIXES)})"
)


class Dump(NamedTuple):
    """A dump is one file with one output of one case."""

    mode: str
    """How the kit compiled the kernel. One run can try several ways."""
    output: int
    """The number of the output, from 0."""
    path: Path
    dtype: str | None
    """The type that the file's name gives, if it gives one."""
    tiling: Path | None
    """The file with the tiling that the kernel ran with, if the kit dumped that too."""


def find_dumps(root: Path, names: list[str], outputs: list[int]) -> list[Dump]:
    """Find a case's dumps.

    Args:
        root: the folder into which the kit dumped.
        names: the case's `dump_file_prefix`, if it has one, and then its own name.
        outputs: the numbers of the outputs to look for.

    Returns:
        Every dump of those outputs, in any mode, from either generation of the kit.
    """
    dumps = list(_dumps_in_root(root, names[0], outputs))
    for name in dict.fromkeys(map(safe_name, names)):
        dumps += _dumps_in_case_folder(root / name, outputs)
    return dumps


def usual_path(root: Path, name: str, mode: str, output: int) -> Path:
    """Return the path by which a message names a dump that is missing."""
    return root / f"{name}_{mode}_output_{output}.bin"


def _dumps_in_root(root: Path, name: str, outputs: list[int]) -> Iterator[Dump]:
    """Yield the dumps that the older kit wrote for the case `name`."""
    for mode in _MODES:
        stem = os.path.join(root, f"{name}_{mode}")
        for output in outputs:
            for path in _files_with_stem(f"{stem}_output_{output}"):
                tiling = next(_files_with_stem(f"{stem}_tiling_data"), None)
                yield Dump(mode=mode, output=output, path=path, dtype=None, tiling=tiling)


def _dumps_in_case_folder(folder: Path, outputs: list[int]) -> Iterator[Dump]:
    """Yield the dumps that the newer kit wrote into a case's own folder."""
    if not folder.is_dir():
        return
    for name in sorted(os.listdir(folder)):
        match = _NAME_IN_CASE_FOLDER.fullmatch(name)
        if match is None or int(match["output"]) not in outputs:
            continue
        yield Dump(
            mode=match["mode"],
            output=int(match["output"]),
            path=folder / name,
            dtype=match["dtype"],
            tiling=next(_files_with_stem(f"{folder}/tiling_data_{match['mode']}"), None),
        )


def _files_with_stem(stem: str) -> Iterator[Path]:
    """Yield the files whose path is `stem` and one of the suffixes that dumps can have."""
    # Most of these do not exist, and strings are much quicker to try than `Path` objects.
    for suffix in _SUFFIXES:
        path = f"{stem}.{suffix}"
        if os.path.exists(path):
            yield Path(path)
