"""Finding what the kit dumped for a case. Its two generations name their files differently."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ascendjax.io.runs.replay_folder import safe_name

_MODES, _SUFFIXES = ("dyn", "cst", "bin"), ("bin", "npy", "pt")
_IN_A_FOLDER = re.compile(rf"output_({'|'.join(_MODES)})_(\d+)_(\w+)\.({'|'.join(_SUFFIXES)})")


class Dump(NamedTuple):
    mode: str
    """How the kit compiled the kernel. One run can try several ways."""
    output: int
    path: Path
    dtype: str | None
    """If the file's name gives it."""
    tiling: Path | None


def find_dumps(root: Path, names: list[str], outputs: list[int]) -> list[Dump]:
    """`names` are the case's `dump_file_prefix`, if it has one, and its own name."""
    folders = dict.fromkeys(root / safe_name(name) for name in names)
    in_folders = (dump for folder in folders for dump in _in_a_folder(folder))
    return [*_flat(root, names[0], outputs), *(d for d in in_folders if d.output in outputs)]


def usual_path(root: Path, name: str, mode: str, output: int) -> Path:
    return root / f"{name}_{mode}_output_{output}.bin"


def _flat(root: Path, name: str, outputs: list[int]) -> Iterator[Dump]:
    for mode in _MODES:
        stem = os.path.join(root, f"{name}_{mode}")
        for output in outputs:
            for path in _existing(f"{stem}_output_{output}"):
                yield Dump(mode, output, path, None, next(_existing(f"{stem}_tiling_data"), None))


def _in_a_folder(folder: Path) -> Iterator[Dump]:
    for name in sorted(os.listdir(folder)) if folder.is_dir() else ():
        if match := _IN_A_FOLDER.fullmatch(name):
            tiling = next(_existing(f"{folder}/tiling_data_{match[1]}"), None)
            yield Dump(match[1], int(match[2]), folder / name, match[3], tiling)


def _existing(stem: str) -> Iterator[Path]:
    return (Path(path) for suffix in _SUFFIXES if os.path.exists(path := f"{stem}.{suffix}"))
