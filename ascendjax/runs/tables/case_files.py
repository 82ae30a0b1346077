"""One case's files: their names, and reading or computing what they hold."""

import dataclasses
import functools
import hashlib
import math
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ascendjax.conv.reference import Reference
from ascendjax.conv.reference.on_devices import Devices
from ascendjax.core.arith import round_up
from ascendjax.core.boxes import whole_box
from ascendjax.core.chips import Soc
from ascendjax.io.runs.replay_folder import Record, ReplayFolder, checksum, golden_name, input_name
from ascendjax.io.tables.dialects import dialect_of
from ascendjax.io.tables.rows import Row
from ascendjax.io.tensors.file import TensorFile, map_raw
from ascendjax.layout.view import TensorView
from ascendjax.ops.record import Arguments
from ascendjax.runs.tables.cases import read_case
from ascendjax.runs.tables.drawing import draw

NO_OUTPUT = "the row asks for no output, so there is nothing to judge"
_DISK_BLOCK = 4096


class Goldens(NamedTuple):
    tensors: dict[str, np.ndarray]
    """As their files hold them."""
    backend: str


class CaseFiles:
    devices: Devices | None = None
    """To compute its convolutions on, in place of the host."""

    def __init__(self, row: Row, root: Path, soc: Soc) -> None:
        self.row, (self.operation, self.case) = row, read_case(row, soc)
        self.folder = ReplayFolder(root, row.name)
        self._small_files: dict[str, TensorFile] = {}
        numbered = list(enumerate(self.case.slots))
        self.slots = {input_name(i, slot.dtype): (i, slot) for i, slot in numbered if slot}
        wanted = {i: output for i, output in enumerate(self.case.outputs) if output}
        self.golden_names = {i: golden_name(i, o.dtype, o.shapes[0]) for i, o in wanted.items()}
        self.outputs = {self.golden_names[i]: output for i, output in wanted.items()}
        self.sizes = {input_name(i, None): 0 for i, slot in numbered if not slot}
        self.sizes |= {k: math.prod(s.shape) * s.dtype.itemsize for k, (_, s) in self.slots.items()}
        self.sizes |= {
            k: math.prod(o.shapes[0]) * o.dtype.itemsize for k, o in self.outputs.items()
        }

    @property
    def data_digest(self) -> str:
        """Changes just with what affects the case's data."""
        return self.row.digest_of(dialect_of(self.row).data_columns) + self.case.variant

    def bytes_to_write(self) -> int:
        """On disk, beyond what the folder already takes."""
        path = self.folder.path
        # A new folder and its record take a block each.
        sizes = [*self.sizes.values(), 1, 1]
        if os.path.isdir(path):
            sizes = [size for name, size in self.sizes.items() if not os.path.exists(path / name)]
        return sum(round_up(size, _DISK_BLOCK) for size in sizes)

    def draw(self, name: str, seed: int, attempt: int = 0) -> TensorView:
        index, slot = self.slots[name]
        return draw(slot, seed, self.row.name, index, attempt)

    def read(self, name: str) -> TensorView:
        """An input or a golden, as the folder holds it."""
        part = self.outputs.get(name) or self.slots[name][1]
        shape = self.outputs[name].shapes[0] if name in self.outputs else self.slots[name][1].shape
        return TensorView(self._open(name).read(part.dtype, shape), part.storage)

    def is_intact(self, record: Record, name: str) -> bool:
        file = self._open(name)
        if file.mapped.size != record.files.get(name):
            return False
        # Going through a whole mapped file would keep it all in memory.
        is_mapped = isinstance(file.mapped, np.memmap)
        digest = checksum(file.path) if is_mapped else hashlib.sha256(file.mapped.data).hexdigest()
        return digest == record.checksums.get(name)

    def _open(self, name: str) -> TensorFile:
        """A small file is read only once, for its checksum and for its values."""
        if name in self._small_files:
            return self._small_files[name]
        path = self.folder.path / name
        if not path.exists() and (newer := path.with_name(name.replace("__", "_"))).exists():
            path = newer  # as the newer kit names a golden
        file = map_raw(path)
        if not isinstance(file.mapped, np.memmap):
            self._small_files[name] = file
        return file

    @functools.cached_property
    def stored_arguments(self) -> Arguments:
        return self.case.arguments([self.read(name) for name in self.slots])

    def on_its_devices(self, reference: Reference) -> Reference:
        return dataclasses.replace(reference, devices=self.devices) if self.devices else reference

    def compute_goldens(self, arguments: Arguments) -> Goldens:
        operation, outputs, backend = self.operation, self.outputs.values(), "cpu"
        views = [TensorView.zeros(o.shapes[0], o.dtype, o.storage) for o in outputs]
        if operation.references is not None:
            references = map(self.on_its_devices, filter(None, operation.references(arguments)))
            for view, reference in zip(views, references, strict=True):
                for box, piece in reference.golden():
                    view[box] = piece
                backend = backend if reference.backend == "cpu" else reference.backend
        elif operation.golden is not None:
            for view, golden in zip(views, operation.golden(arguments), strict=True):
                view[whole_box(view.shape)] = golden.view(view.dtype).reshape(view.shape)
        tensors = {name: view.stored for name, view in zip(self.outputs, views, strict=True)}
        return Goldens(tensors, backend)
