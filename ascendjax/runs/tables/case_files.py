"""One row of a table, parsed into a case, with the files of its replay folder."""

import contextlib
import dataclasses
import functools
import hashlib
import itertools
import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ascendjax.core.arith import round_up
from ascendjax.core.boxes import whole_box
from ascendjax.core.chips import Soc
from ascendjax.core.dtypes import as_dtype, is_narrow, stored_bytes, type_name
from ascendjax.core.errors import AscendError
from ascendjax.cube.reference.on_devices import Devices
from ascendjax.io.runs.replay_folder import (
    ReplayFolder,
    ReplayRecord,
    checksum,
    golden_name,
    goldens_among,
    input_name,
    tensor_bytes,
    unwanted_golden_name,
)
from ascendjax.io.tables.cells import require_enabled
from ascendjax.io.tables.description import CaseDescription, Unmodelled
from ascendjax.io.tables.dialects import find_dialect
from ascendjax.io.tables.rows import Row
from ascendjax.io.tensors.file import TensorFile, map_raw
from ascendjax.layout.view import TensorView
from ascendjax.ops import table_operations
from ascendjax.ops.record import Arguments, Case, Input, Output, TableOperation
from ascendjax.ops.reference_spec import SumsSpec
from ascendjax.ops.user_defined.collection import UserOperations
from ascendjax.runs.tables.drawing import draw_input

NO_OUTPUT = "the row asks for no output, so there is nothing to judge"

_DISK_BLOCK_BYTES = 4096
_OTHER_HF32_SUFFIX = "/other HF32"
"""A stored record's `data` ends in this if its goldens are for an HF32 that is not A2's."""


class Goldens(NamedTuple):
    """The goldens of one case."""

    tensors: dict[str, np.ndarray]
    """Each as its file holds it, by the file's name."""
    backend: str
    """What computed them: "cpu", "gpu" or "tpu"."""


class CaseFiles:
    """A parsed row, and the files that its folder under `root` should hold.

    Making one reads no tensor. It raises `Unmodelled` with the reason, or an `AscendError` that
    names the table's line and column. `own` has the user's operations, if there are any. Their
    outputs are those that the folder's record lists, or none, until `expect_outputs` is called.

    Attributes:
        inputs: the inputs that are present, by the names of their files.
        outputs: the outputs that the row asks for, by the names of their goldens' files.
        golden_names: those names, by the outputs' numbers in the table.
        sizes: the bytes of each input's and each golden's file, by its name. An absent input has
            an empty file.
        fillers: the same for the files that only the kit needs, which hold zeros or nothing.
            Judging ignores them, and folders from earlier releases lack them.
        has_older_numbering: whether the folder is from an earlier release, and numbers its inputs
            in a way that the kit cannot read.
    """

    def __init__(self, row: Row, root: Path, soc: Soc, own: UserOperations | None = None) -> None:
        self.row = row
        description, self.operation, self.case = _parse(row, soc, own)
        self._description = description
        self.folder = ReplayFolder(root, row.name)
        self._small_files: dict[str, TensorFile] = {}
        self._name_files(description.output_slots)
        self.fillers = _fillers(description, self.case)
        self.has_older_numbering = False
        if self.operation.is_user_defined:
            self._expect_recorded_outputs()
        elif any(slot < len(self.case.inputs) for slot in description.output_slots):
            self._follow_older_numbering(description.output_slots)

    def _name_files(self, output_slots: tuple[int, ...]) -> None:
        """Name the file of each input and golden. The inputs' numbers skip `output_slots`."""
        self.inputs: dict[str, Input] = {}
        self.outputs: dict[str, Output] = {}
        self.golden_names: dict[int, str] = {}
        self.sizes: dict[str, int] = {}
        self._input_numbers: dict[str, int] = {}

        input_slots = (slot for slot in itertools.count() if slot not in output_slots)
        for number, tensor in enumerate(self.case.inputs):
            slot = next(input_slots)
            if tensor is None:
                self.sizes[input_name(slot, None)] = 0
            else:
                name = input_name(slot, tensor.dtype)
                self.inputs[name] = tensor
                self._input_numbers[name] = number
        for number, output in enumerate(self.case.outputs):
            if output is not None:
                name = golden_name(number, output.dtype, output.shape)
                self.outputs[name] = output
                self.golden_names[number] = name
        self._tensors: dict[str, Input | Output] = {**self.inputs, **self.outputs}
        for name, each in self._tensors.items():
            self.sizes[name] = stored_bytes(math.prod(each.shape), each.dtype)

    def _follow_older_numbering(self, output_slots: tuple[int, ...]) -> None:
        """Number the inputs with no gap for the outputs, if the folder was written that way."""
        self._name_files(output_slots=())
        record = self.record if self.folder.path.is_dir() else None
        self.has_older_numbering = record is not None and record.files == self.sizes
        if self.has_older_numbering:
            self.fillers = {}
        else:
            self._name_files(output_slots)

    def _expect_recorded_outputs(self) -> None:
        """Take the outputs from the record, unless the table has come to say otherwise."""
        if self.record is not None and self.folder.path.is_dir():
            with contextlib.suppress(AscendError):
                self.expect_outputs(self.record.files)

    def expect_outputs(self, file_names: Iterable[str]) -> None:
        """For an operation of the user's, make its outputs the goldens that these names include."""
        if not self.operation.is_user_defined:
            return
        outputs = [Output(as_dtype(dtype), [shape]) for dtype, shape in goldens_among(file_names)]
        _require_stated_outputs(outputs, self._description, self.operation.name)
        self.case = dataclasses.replace(self.case, outputs=outputs)
        self._name_files(self._description.output_slots)

    @functools.cached_property
    def record(self) -> ReplayRecord | None:
        """The record that the folder had when this was first asked, if it had one."""
        return self.folder.record()

    @property
    def all_sizes(self) -> dict[str, int]:
        """The bytes of every file that `golden` writes, by its name."""
        return self.sizes | self.fillers

    def without_fillers(self, sizes: dict[str, int]) -> dict[str, int]:
        """Return those of a record's files that are not fillers of this case."""
        return {name: size for name, size in sizes.items() if name not in self.fillers}

    @property
    def total_bytes(self) -> int:
        """The size of all inputs and goldens together."""
        return sum(self.sizes.values())

    @property
    def data_digest(self) -> str:
        """A digest that changes with whatever affects the case's data, and with nothing else."""
        return self._data_digest(self.case.has_other_hf32)

    def differs_only_in_hf32(self, record: ReplayRecord) -> bool:
        """Return whether a record is of this very row, on a chip with another HF32."""
        other_digest = self._data_digest(not self.case.has_other_hf32)
        return record.data == other_digest and self.without_fillers(record.files) == self.sizes

    def _data_digest(self, has_other_hf32: bool) -> str:
        digest = self.row.digest_of(find_dialect(self.row).data_columns)
        return digest + _OTHER_HF32_SUFFIX if has_other_hf32 else digest

    def bytes_to_write(self) -> int:
        """Return the disk space that the case needs, beyond what its folder already takes."""
        path = self.folder.path
        wanted = self.all_sizes
        if os.path.isdir(path):
            sizes = [size for name, size in wanted.items() if not os.path.exists(path / name)]
        else:
            # A new folder and its record take a block each.
            sizes = [*wanted.values(), _DISK_BLOCK_BYTES, _DISK_BLOCK_BYTES]
        return sum(round_up(size, _DISK_BLOCK_BYTES) for size in sizes)

    def draw(self, name: str, seed: int, attempt: int = 0) -> TensorView:
        """Draw the input whose file has this name. Each `attempt` gives other values."""
        number = self._input_numbers[name]
        return draw_input(self.inputs[name], seed, self.row.name, number, attempt)

    def read(self, name: str) -> TensorView:
        """Return an input, or the golden by which an output is to be judged.

        Without a record, nothing says for which row a stored golden was computed. It is then
        computed again, from the folder's inputs.
        """
        stored = self.read_stored(name)
        if name in self.inputs or self.record is not None:
            return stored
        return TensorView(self.fresh_goldens[name], stored.storage)

    def read_stored(self, name: str) -> TensorView:
        """Read an input or a golden as the folder holds it."""
        tensor = self._tensors[name]
        return TensorView(self._open(name).read(tensor.dtype, tensor.shape), tensor.storage)

    @functools.cached_property
    def stored_arguments(self) -> Arguments:
        """The arguments of the case's call, with the inputs that the folder holds."""
        return self.case.arguments([self.read(name) for name in self.inputs])

    @functools.cached_property
    def fresh_goldens(self) -> dict[str, np.ndarray]:
        """The goldens that follow from the row and the folder's inputs, by their files' names."""
        return self.compute_goldens(self.stored_arguments).tensors

    def bytes_of(self, name: str, tensor: np.ndarray) -> memoryview:
        """Return what the file of this name should hold, given the tensor as it is stored."""
        return tensor_bytes(tensor, self._tensors[name].dtype)

    def is_intact(self, record: ReplayRecord, name: str) -> bool:
        """Return whether a file still has the size and the checksum that the record gives it."""
        file = self._open(name)
        if file.mapped.size != record.files.get(name):
            return False
        if isinstance(file.mapped, np.memmap):
            # Going through the whole mapping would keep all of the file in memory.
            digest = checksum(file.path)
        else:
            digest = hashlib.sha256(file.mapped.data).hexdigest()
        return digest == record.checksums.get(name)

    def _open(self, name: str) -> TensorFile:
        """Map a large file. A small one is read just once, for its checksum and for its values."""
        if name in self._small_files:
            return self._small_files[name]
        path = self.folder.path / name
        if not path.exists():
            # The newer kit names a golden with one underscore less.
            newer_path = path.with_name(name.replace("__", "_"))
            if newer_path.exists():
                path = newer_path
        file = map_raw(path)
        if not isinstance(file.mapped, np.memmap):
            self._small_files[name] = file
        return file

    def compute_goldens(self, arguments: Arguments, devices: Devices | None = None) -> Goldens:
        """Compute every output for these arguments. Convolutions run on `devices`, if given."""
        if self.operation.is_user_defined:
            assert self.operation.golden is not None
            results = enumerate(self.operation.golden(arguments))
            named = {golden_name(number, each.dtype, each.shape): each for number, each in results}
            return Goldens(named, "cpu")

        views = {
            name: TensorView.zeros(output.shape, output.dtype, output.storage)
            for name, output in self.outputs.items()
        }
        backend = "cpu"
        # An operation either has a function for its goldens, or describes each output as sums.
        if self.operation.golden is not None:
            goldens = self.operation.golden(arguments)
            for view, golden in zip(views.values(), goldens, strict=True):
                # The table may give the same bits another type or shape.
                view[whole_box(view.shape)] = golden.view(view.dtype).reshape(view.shape)
        else:
            for name, output in self.outputs.items():
                assert output.reference_spec is not None
                used = _fill_with_sums(views[name], output.reference_spec, arguments, devices)
                if used != "cpu":
                    backend = used
        return Goldens({name: view.stored for name, view in views.items()}, backend)


def _fill_with_sums(
    golden: TensorView, spec: SumsSpec, arguments: Arguments, devices: Devices | None
) -> str:
    """Fill `golden` with a convolution's exactly rounded sums, and return the backend used."""
    reference = spec.build(arguments, devices)
    for box, piece in reference.golden():
        golden[box] = piece
    return reference.backend


def _fillers(description: CaseDescription, case: Case) -> dict[str, int]:
    """Return the bytes of the files that the kit wants besides the inputs and the goldens."""
    sizes = {}
    # Where a table lists outputs among its tensors, the kit loads an input file for those too.
    for number, slot in enumerate(description.output_slots):
        spec = description.output(number)
        if spec.dtype is None or spec.shape is None:
            sizes[input_name(slot, None)] = 0
        else:
            sizes[input_name(slot, spec.dtype)] = stored_bytes(math.prod(spec.shape), spec.dtype)
    # The goldens' numbers may have no gap.
    for number, output in enumerate(case.outputs):
        if output is None:
            sizes[unwanted_golden_name(number)] = 0
    return sizes


def _parse(
    row: Row, soc: Soc, own: UserOperations | None
) -> tuple[CaseDescription, TableOperation, Case]:
    """Find the record of the row's operation, and have it make a case of the row."""
    if row.fault:
        raise AscendError(row.fault)
    require_enabled(row, soc)
    dialect = find_dialect(row)
    name = dialect.operation_name(row)
    operation = table_operations().get(name)
    if operation is None and own is not None:
        operation = own.find(name)
    if operation is None:
        raise Unmodelled(f"the operator {name!r} is not modelled")
    description = dataclasses.replace(dialect.describe(row), soc=soc)
    if not operation.takes_narrow_types:
        _require_no_narrow_type(description, name)
    case = operation.parse(operation, description)
    outputs = [
        None if output is None else _as_the_table_gives_it(output, description, number)
        for number, output in enumerate(case.outputs)
    ]
    return description, operation, dataclasses.replace(case, outputs=outputs)


def _require_no_narrow_type(description: CaseDescription, name: str) -> None:
    """Skip a row that has an 8-bit float or a 4-bit type."""
    for spec in (*description.inputs, *description.outputs):
        if spec is not None and spec.dtype is not None and is_narrow(spec.dtype):
            raise Unmodelled(f"{type_name(spec.dtype)} is not modelled in {name}")


def _require_stated_outputs(outputs: list[Output], description: CaseDescription, name: str) -> None:
    """Refuse what one of the user's functions gave, if the table says otherwise."""
    for number, stated in enumerate(description.outputs):
        if number >= len(outputs):
            if stated.dtype is None and stated.shape is None:
                continue
            message = f"the row has an output {number}, but {name} gives only {len(outputs)}"
            raise description.error("output_dtypes", message)
        output = outputs[number]
        if stated.dtype is not None and not output.accepts_dtype(stated.dtype):
            message = f"{name} gives output {number} as {output.dtype}, not {stated.dtype}"
            raise description.error("output_dtypes", message)
        # The kit writes the shape of a single number as ().
        if stated.shape and stated.shape != output.shape:
            message = f"{name} gives output {number} the shape {output.shape}, not {stated.shape}"
            raise description.error("output_shapes", message)


def _as_the_table_gives_it(output: Output, description: CaseDescription, number: int) -> Output:
    """Give an output the type and the shape that the table states, or refuse those."""
    stated = description.output(number)
    if stated.dtype is not None:
        if not output.accepts_dtype(stated.dtype):
            raise Unmodelled(
                f"{type_name(stated.dtype)} output is not modelled; this case gives "
                f"{type_name(output.dtype)}"
            )
        # A table may call codes uint8, but their own type says how many go into a byte.
        if not is_narrow(output.dtype):
            output = output._replace(dtype=stated.dtype)
    if stated.shape is not None:
        if stated.shape not in output.shapes:
            message = f"the inputs give {output.shape}, not {stated.shape}"
            raise description.error("output_shapes", message)
        others = [shape for shape in output.shapes if shape != stated.shape]
        output = output._replace(shapes=[stated.shape, *others])
    return output
