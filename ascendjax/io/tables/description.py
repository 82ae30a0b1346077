"""What a table says about one case, in terms that no dialect and no operation owns."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from ascendjax.core.args import Shape
from ascendjax.core.chips import Soc, get_soc
from ascendjax.core.errors import AscendError

DISTRIBUTIONS = ("uniform", "normal", "outliers", "integer", "special")


class Unmodelled(AscendError):
    """The case is well-formed, but this project does not model it. Its row is skipped."""


class TableError(AscendError):
    """A table has a mistake, and the message already gives its line and column."""


MakeError: TypeAlias = Callable[[str, object], TableError]
"""Such a function takes a part of a case and a message, and returns an error that points at it.

Parts are named as the kernel dialect names its columns, such as "input_shapes". Each other dialect
translates the name into a column of its own.
"""


class Values(NamedTuple):
    """These are the range and the distribution from which an input's values are drawn."""

    low: float
    high: float
    distribution: str
    """One of `DISTRIBUTIONS`."""
    required: tuple[float, ...] = ()
    """Values that must appear too."""
    stated: tuple[float | None, float | None] = (None, None)
    """The range as the table gives it, before it was fitted to the tensor's type."""


class StoredAs(NamedTuple):
    """This is a tensor's format as the table spells it. What the table leaves out is None."""

    data_format: object = None
    original_format: object = None
    """The format of the same tensor before it was blocked."""
    original_shape: Shape | None = None
    """Its shape before it was blocked. A blocked shape alone hides the real sizes."""


class InputSpec(NamedTuple):
    """This is what a table says about one input."""

    dtype: np.dtype
    shape: Shape
    stored_as: StoredAs
    values: Values


class OutputSpec(NamedTuple):
    """This is what a table says about one output. It may say nothing; what it says is checked."""

    dtype: np.dtype | None = None
    shape: Shape | None = None
    stored_as: StoredAs = StoredAs()


@dataclasses.dataclass(frozen=True)
class CaseDescription:
    """This is what a table says about one case."""

    inputs: list[InputSpec | None]
    """The inputs as the table numbers them, with None for an absent one."""
    outputs: list[OutputSpec]
    attributes: Mapping[str, object]
    error: MakeError
    """The function that makes errors which point into this case's row."""
    soc: Soc = dataclasses.field(default_factory=lambda: get_soc("A2"))
    """The chip that the run is for. Tables do not say."""
    output_slots: tuple[int, ...] = ()
    """If the table lists inputs and outputs together, the place of each output in that list."""

    def output(self, index: int) -> OutputSpec:
        """Return what the table says about output number `index`, which may be nothing."""
        return self.outputs[index] if index < len(self.outputs) else OutputSpec()

    def blaming(self, part: str) -> contextlib.AbstractContextManager[None]:
        """Make any `AscendError` in a block point at one part of this case."""
        return blaming(self.error, part)


@contextlib.contextmanager
def blaming(make_error: MakeError, part: str) -> Iterator[None]:
    """Make any `AscendError` in the block point at one part of a case, unless it already does."""
    try:
        yield
    except (Unmodelled, TableError):
        raise
    except AscendError as cause:
        raise make_error(part, cause) from None
