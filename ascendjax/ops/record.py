"""The record that describes an operation, and the `Case` that it makes of a table's row."""

import dataclasses
import functools
import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np

from ascendjax.core.args import Shape
from ascendjax.core.chips import Soc
from ascendjax.core.dtypes import is_coded
from ascendjax.core.errors import AscendError, listed
from ascendjax.core.product_lines import ProductLine
from ascendjax.core.words import Tensor
from ascendjax.io.tables.description import CaseDescription, InputSpec, Values
from ascendjax.layout.stored import StoredTensor
from ascendjax.layout.view import TensorView
from ascendjax.ops.reference_spec import SumsSpec
from ascendjax.vector.coded_floats import nearest_codes
from ascendjax.verification.api import verify
from ascendjax.verification.diagnosis import Diagnosis
from ascendjax.verification.result import Verification

Arguments: TypeAlias = dict[str, Any]
"""A call's tensors and keywords, under the names of the function's own parameters."""

Cells: TypeAlias = dict[str, object]
"""A row of the kernel CSV, by column."""


class Input(NamedTuple):
    """One input tensor of a case."""

    parameter: str
    """The name under which the operation gets the tensor."""
    dtype: np.dtype
    shape: Shape
    """The shape in which its file holds it."""
    values: Values
    """The distribution from which its values are drawn."""
    storage: StoredTensor | None = None
    """Its format and logical shape, if the operation needs them."""
    max_nonfinite: int | None = None
    """How many values of `special` data may be NaN, infinite or huge. None sets no limit."""
    fixed_values: tuple[int, ...] | None = None
    """What it holds in place of drawn values, if it is a list of sizes."""
    encode: Callable[[np.ndarray], np.ndarray] | None = None
    """If this is given, the values are drawn as float32, and it turns them into `dtype`."""

    @classmethod
    def from_spec(
        cls, parameter: str, spec: InputSpec, storage: StoredTensor | None = None
    ) -> "Input":
        """Return the input that a table describes, as the argument named `parameter`."""
        encode = None
        if is_coded(spec.dtype):
            encode = functools.partial(nearest_codes, dtype=spec.dtype)
        return cls(parameter, spec.dtype, spec.shape, spec.values, storage, encode=encode)


class Output(NamedTuple):
    """One output tensor of a case."""

    dtype: np.dtype
    shapes: list[Shape]
    """The shapes that a table may give it. Its golden has the first."""
    storage: StoredTensor | None = None
    """Its format and logical shape, if the operation needs them."""
    other_dtypes: tuple[str, ...] = ()
    """Other types that a table may give to the same bits."""
    reference_spec: SumsSpec | None = None
    """For a result of the cube, the sums that give its golden and its error bound."""

    @property
    def shape(self) -> Shape:
        """The shape in which the golden's file holds it."""
        return self.shapes[0]

    def accepts_dtype(self, dtype: np.dtype) -> bool:
        """Return whether a table or a dump may give the output this type."""
        return dtype.name == self.dtype.name or dtype.name in self.other_dtypes


@dataclasses.dataclass(frozen=True, kw_only=True)
class Case:
    """The call that one row of a table describes."""

    inputs: Sequence[Input | None]
    """In the table's order, with None for an absent input."""
    outputs: Sequence[Output | None]
    """In the table's order, with None for an output that the row does not ask for."""
    keywords: Arguments = dataclasses.field(default_factory=dict)
    """The arguments that are not input tensors."""
    sums_are_exact: bool = False
    """Whether any order of addition gives the same bits, so that the bound needs no slack."""
    has_other_hf32: bool = False
    """Whether it runs in an HF32 that is not A2's, so that its goldens differ from A2's."""
    traits: tuple[str, ...] = ()
    """What a group of failures may have in common, in words that can follow "all have"."""
    dtype_name: str = ""
    """What reports call the type of its data. By default, it is the largest input's type."""

    def arguments(self, tensors: Sequence[TensorView]) -> Arguments:
        """Return all arguments of the call, given a tensor for each input that is present.

        A tensor that has a format stays a view, and any other becomes a plain array.
        """
        arguments = dict(self.keywords)
        present = [spec for spec in self.inputs if spec is not None]
        for spec, tensor in zip(present, tensors, strict=True):
            arguments[spec.parameter] = tensor if tensor.storage else tensor.stored
        return arguments


class GeneratorOptions(NamedTuple):
    """The kind of rows that `ascendjax cases` was asked for."""

    data: str
    """One of `random_rows.DATA_MODES`."""
    soc: Soc
    device_layout: bool = False
    """Whether a convolution's tensors are in blocked formats, and not in NCDHW."""
    operator: bool = False
    """Whether Conv3D may have float32, HF32 and groups, which the API lacks."""
    cover: bool = False
    """Whether convolutions are large enough to reach every loop and tail of a tiling."""
    narrow: bool = False
    """Whether Cast gets the 8-bit floats and 4-bit types, and Matmul int8."""


class Rule(NamedTuple):
    """How `validate_batch` is to judge each case."""

    standard: str | None
    options: Arguments
    """Further keywords for `verify` or `verify_conv3d`."""


def judge_by_function(
    operation: "Operation", actuals: Sequence[Tensor], arguments: Arguments, rule: Rule
) -> list[Verification]:
    """Compare each output of one case with what the operation's own function gives."""
    result = operation.function(**arguments)
    goldens = result if len(operation.outputs) > 1 else [result]
    return [
        verify(actual, golden, rule.standard, **rule.options)
        for actual, golden in zip(actuals, goldens, strict=True)
    ]


def _keep_diagnosis(diagnosis: Diagnosis, read_arguments: Callable[[], Arguments]) -> Diagnosis:
    """Return the diagnosis as it is, for an operation whose inputs can add nothing to it."""
    return diagnosis


def _only_in_tables() -> None:
    raise AscendError("this operation has no function of its own; give it in a table.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Operation:
    """What `validate_batch` needs to know about an operation."""

    name: str
    function: Callable[..., Any] = _only_in_tables
    """The public function that models it."""
    tensors: tuple[str, ...] = ()
    """The function's parameters that a case's inputs may fill, in order."""
    outputs: tuple[str, ...] = ("dst",)
    """The names of its outputs, for messages."""
    standard: str | None = "exact"
    """The default pass rule."""
    judge: Callable[..., list[Verification]] = judge_by_function
    """Gives one verdict for each output of one case."""
    judges_one_by_one: bool = False
    """Whether `judge` is called for each case by itself. Otherwise it must work under `vmap`."""
    screen: Callable[..., jax.Array | None] | None = None
    """For such an operation, a quick look under `vmap`, which gives None if a call has none."""
    diagnose: Callable[[Diagnosis, Callable[[], Arguments]], Diagnosis] = _keep_diagnosis
    """Adds to a diagnosis. It gets a function that reads the arguments, as it may not need them."""

    def parameters_for(self, inputs: int, keywords: Arguments) -> Sequence[str]:
        """Return the parameters that so many inputs fill: the first that no keyword has taken."""
        free = [name for name in self.tensors if name not in keywords]
        if inputs > len(free):
            raise AscendError(
                f"{self.name} got {inputs} input(s), but has room for {listed(free) or 'none'}."
            )
        return free[:inputs]


@dataclasses.dataclass(frozen=True, kw_only=True)
class TableOperation(Operation):
    """What `cases`, `golden` and `validate` need to know besides. They work on NumPy arrays."""

    parse: Callable[["TableOperation", CaseDescription], Case]
    """Checks what a row says, and makes a case of it."""
    golden: Callable[[Arguments], Sequence[np.ndarray]] | None = None
    """Computes every output, in logical order. It is None if the outputs have a `reference_spec`.

    A table has thousands of shapes, so this must not compile anything for a shape.
    """
    generate: Callable[[random.Random, GeneratorOptions], Cells] | None = None
    """Makes a random legal row, but for the names of the case and of the operation."""
    generate_covering: Callable[[random.Random, GeneratorOptions, int], Cells] | None = None
    """Takes its place under `cover`, if given. It also gets the row's number in this operation."""
    is_available_on: Callable[[ProductLine], object] = lambda product: True
    """Gives a true value if a product line has the operation."""
    table_names: tuple[str, ...] = ()
    """Names that tables use for it besides `name`. `cases` writes the first."""
    takes_narrow_types: bool = False
    """Whether its rows may have 8-bit floats and 4-bit types. Otherwise such a row is skipped."""
    function_digest: str = ""
    """For one of the user's functions, a digest that changes when the function does."""

    @property
    def is_user_defined(self) -> bool:
        """Whether it is one of the user's functions, whose outputs only a call can tell."""
        return bool(self.function_digest)
