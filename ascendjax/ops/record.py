"""An operation's record, and the case that it makes of a table's row."""

import dataclasses
import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np

from ascendjax.conv.reference import Reference
from ascendjax.core.args import Shape
from ascendjax.core.chips import Soc
from ascendjax.core.errors import AscendError, listed
from ascendjax.core.product_lines import ProductLine
from ascendjax.core.words import Tensor
from ascendjax.io.tables.description import CaseDescription, Values
from ascendjax.layout.stored import StoredTensor
from ascendjax.layout.view import TensorView
from ascendjax.verification.api import verify
from ascendjax.verification.diagnosis import Diagnosis
from ascendjax.verification.result import Verification
from ascendjax.verification.screening import screen_bits
from ascendjax.verification.standards import BITWISE

Arguments: TypeAlias = dict[str, Any]
"""A call's tensors and keywords, under the names of the function's own parameters."""

Cells: TypeAlias = dict[str, object]
"""A row of the kernel CSV, by column."""


class Slot(NamedTuple):
    """One input of a case: the parameter that it fills, its values, and how its file holds them."""

    parameter: str
    dtype: np.dtype
    shape: Shape
    values: Values
    storage: StoredTensor | None = None
    spoilers: int | None = None
    """For `special` data that goes into sums: how many values may be NaN, infinite or huge."""
    contents: tuple[int, ...] | None = None
    """In place of drawn values, for a tensor that holds sizes."""


class Output(NamedTuple):
    """One output of a case, as its file holds it."""

    dtype: np.dtype
    shapes: list[Shape]
    """Those that a table may give it, the usual one first."""
    storage: StoredTensor | None = None
    other_dtypes: tuple[str, ...] = ()
    """As which a table may take the same bits."""


@dataclasses.dataclass(frozen=True)
class Case:
    slots: list[Slot | None]
    """As the table numbers them, with None for an absent input."""
    keywords: Arguments
    outputs: Sequence[Output | None]
    """With None for one that the row does not ask for."""
    sums_are_exact: bool = False
    """Whether any order of addition gives the same bits, so that the bound needs no slack."""
    variant: str = ""
    """Sets the goldens apart from the same row's for A2, if the chip changes them."""
    traits: tuple[str, ...] = ()
    """What a group of failures may have in common, in words that can follow "all have"."""
    mode: str = ""
    """The type of its data, if the first input's does not say it all."""

    def arguments(self, inputs: Sequence[TensorView]) -> Arguments:
        """`inputs` are those of the slots that are present. One in a format stays a view."""
        parameters = (slot.parameter for slot in self.slots if slot)
        values = (view if view.storage else view.stored for view in inputs)
        return self.keywords | dict(zip(parameters, values, strict=True))


class Wishes(NamedTuple):
    """What `cases` was asked for."""

    data: str
    soc: Soc
    device_layout: bool = False
    operator: bool = False
    """Whether Conv3D may have float32, HF32 and groups, which the API lacks."""


class Rule(NamedTuple):
    """How a stack is to be judged."""

    standard: str | None
    options: Arguments
    """Further keywords for `verify` or `verify_conv3d`."""


def judge_by_function(
    operation: "Operation", actuals: Sequence[Tensor], arguments: Arguments, rule: Rule
) -> list[Verification]:
    """Against the function's own result."""
    result = operation.function(**arguments)
    goldens = result if len(operation.outputs) > 1 else [result]
    pairs = zip(actuals, goldens, strict=True)
    return [verify(actual, golden, rule.standard, **rule.options) for actual, golden in pairs]


def screen_by_function(
    operation: "Operation", actuals: Sequence[Tensor], arguments: Arguments, rule: Rule
) -> jax.Array | None:
    """Against the function's own result. What is amiss with the call is for `judge` to say."""
    if rule.standard not in BITWISE or rule.options or len(actuals) > 1:
        return None
    actual, golden = actuals[0], operation.function(**arguments)
    is_comparable = (actual.shape, actual.dtype) == (golden.shape, golden.dtype)
    return screen_bits(actual, golden) if is_comparable and 0 not in actual.shape else None


def diagnose_by_values(diagnosis: Diagnosis, arguments: Callable[[], Arguments]) -> Diagnosis:
    """From the result and its golden alone."""
    return diagnosis


def _only_in_tables() -> None:
    raise AscendError("this operation has no function of its own; give it in a table.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Operation:
    """What `validate_batch` needs to know."""

    name: str
    function: Callable[..., Any] = _only_in_tables
    tensors: tuple[str, ...] = ()
    """The parameters that a case's inputs may fill, in order."""
    outputs: tuple[str, ...] = ("dst",)
    standard: str | None = "exact"
    """The default pass rule."""
    judge: Callable[..., list[Verification]] = judge_by_function
    """One verdict for each output of one case. It must work under `vmap`, unless:"""
    judges_on_the_host: bool = False
    screen: Callable[..., jax.Array | None] = screen_by_function
    """Quicker than `judge`, as `screening.py` explains. None if it cannot tell for such a call."""
    diagnose: Callable[[Diagnosis, Callable[[], Arguments]], Diagnosis] = diagnose_by_values
    """Sharpens one diagnosis. The arguments are read only if it asks for them."""

    def parameters_for(self, inputs: int, keywords: Arguments) -> Sequence[str]:
        """The parameters that so many inputs fill: in order, those that are not among keywords."""
        free = [name for name in self.tensors if name not in keywords]
        if inputs > len(free):
            raise AscendError(
                f"{self.name} got {inputs} input(s), but has room for {listed(free) or 'none'}."
            )
        return free[:inputs]


@dataclasses.dataclass(frozen=True, kw_only=True)
class TableOperation(Operation):
    """What `cases`, `golden` and `validate` need besides. These take NumPy arrays."""

    parse: Callable[["TableOperation", CaseDescription], Case]
    generate: Callable[[random.Random, Wishes], Cells] | None = None
    """A random legal row without its two names."""
    is_on: Callable[[ProductLine], object] = lambda product: True
    """Whether a product has the operation."""
    op_names: tuple[str, ...] = ()
    """Names that tables use, if not only `name`. `cases` writes the first."""
    golden: Callable[[Arguments], Sequence[np.ndarray]] | None = None
    """Every output, in logical order. A table has thousands of shapes, so none may be compiled."""
    references: Callable[[Arguments], Sequence[Reference | None]] | None = None
    """In place of `golden`, where the default rule is the bound: the sums behind each output."""
