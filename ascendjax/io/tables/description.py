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
    """A well-formed case that this project does not model."""


class Misdescribed(AscendError):
    """A fault in a table, whose message already says where it is."""


Blame: TypeAlias = Callable[[str, object], Misdescribed]
"""Makes an error that points at one part of a case, named as the kernel CSV's column."""


class Values(NamedTuple):
    """Where an input's values come from."""

    low: float
    high: float
    distribution: str
    required: tuple[float, ...] = ()
    """Values that must appear too."""


class StoredAs(NamedTuple):
    """A tensor's format as the table spells it, if it gives one."""

    data_format: object = None
    original_format: object = None
    original_shape: Shape | None = None
    """Of the same tensor before it was blocked. A blocked shape alone hides the real sizes."""


class InputSpec(NamedTuple):
    dtype: np.dtype
    shape: Shape
    stored_as: StoredAs
    values: Values


class OutputSpec(NamedTuple):
    """A table need not give these. Those that it gives are checked."""

    dtype: np.dtype | None = None
    shape: Shape | None = None
    stored_as: StoredAs = StoredAs()


@dataclasses.dataclass(frozen=True)
class CaseDescription:
    inputs: list[InputSpec | None]
    """As the table numbers them, with None for an absent one."""
    outputs: list[OutputSpec]
    attributes: Mapping[str, object]
    error: Blame
    soc: Soc = dataclasses.field(default_factory=lambda: get_soc("A2"))
    """The chip that the run is for. Tables do not say."""

    def output(self, index: int) -> OutputSpec:
        return self.outputs[index] if index < len(self.outputs) else OutputSpec()

    def blaming(self, part: str) -> contextlib.AbstractContextManager[None]:
        return blaming(self.error, part)


@contextlib.contextmanager
def blaming(error: Blame, part: str) -> Iterator[None]:
    """Point any refusal in the block at one part of a case."""
    try:
        yield
    except (Unmodelled, Misdescribed):
        raise
    except AscendError as cause:
        raise error(part, cause) from None
