"""A site is one place in a model at which the cube runs. Both front ends describe theirs so."""

import dataclasses
import enum
import fnmatch
import re
import warnings
from collections.abc import Iterable, Sequence
from typing import TypeVar

from ascendjax.conv.forward import ConvPlan
from ascendjax.nn.general import GeneralConv, GeneralProduct

NEARLY_ALL = 0.95
"""A report that covers less of the work than this comes with a warning."""

_Value = TypeVar("_Value")


class Scope(enum.StrEnum):
    """How much of a model runs as on the chip."""

    CONVOLUTIONS = "convolutions"
    CUBE = "cube"
    MODEL = "model"


class Role(enum.StrEnum):
    """What a site computes."""

    FORWARD = "forward"
    INPUT_GRADIENT = "input gradient"
    WEIGHT_GRADIENT = "weight gradient"


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Site:
    """One convolution or matrix product. It has two operands, and perhaps a bias."""

    layer: str
    """The place of its weight in the model, or else where it was called."""
    source: str
    """The file and line from which it was called."""
    is_convolution: bool
    flops: float
    """The work of one call."""
    repeats: int = 1
    """How often it runs, as far as that is known."""
    remark: str = ""
    """What was assumed in counting `repeats`."""
    role: Role = Role.FORWARD
    gradient_operand: int = 0
    """In a gradient, which of the two operands is the gradient that comes in."""
    has_bias: bool = False
    general: GeneralConv | GeneralProduct | None = None
    """What the cube computes for it."""
    plan: ConvPlan | None = None
    """Set in place of that for a convolution of this package's own."""
    is_own: bool = False
    """Whether this package computes it already."""
    reason: str = ""
    """Why it cannot run on the cube, if it cannot."""

    @property
    def name(self) -> str:
        return self.layer if self.role is Role.FORWARD else f"{self.layer} ({self.role})"

    @property
    def work(self) -> float:
        return self.flops * self.repeats

    def is_in(self, scope: Scope) -> bool:
        return self.is_convolution or scope is not Scope.CONVOLUTIONS


def covered_share(sites: Sequence[Site], scope: Scope) -> float:
    """Return the share of all multiplications that a scope runs as on the chip."""
    total = sum(site.work for site in sites)
    covered = [site for site in sites if site.is_own or (site.is_in(scope) and not site.reason)]
    return sum(site.work for site in covered) / total if total else 1.0


def coverage_text(share: float, scope: str) -> str:
    """Say in a sentence or two how much a report covers."""
    text = f'scope="{scope}" covers {share:.1%} of the multiplications'
    if share >= NEARLY_ALL:
        return f"{text}."
    advice = ' scope="cube" adds the matrix products.' if scope == Scope.CONVOLUTIONS else ""
    return f"{text}, and leaves out {1 - share:.1%}.{advice}"


def warn_of_coverage(api: str, share: float, scope: Scope, stacklevel: int) -> None:
    """Warn unless nearly all of the work is covered. `stacklevel` is as for `warnings.warn`."""
    if share < NEARLY_ALL:
        warnings.warn(f"{api}: {coverage_text(share, scope)}", stacklevel=stacklevel + 1)


def reasons_left(sites: Iterable[Site], scope: Scope) -> dict[str, str]:
    """Return the reason for each site of a scope that cannot run on the cube, by its name."""
    left = [site for site in dict.fromkeys(sites) if site.reason and site.is_in(scope)]
    return unique_names([(site.name, site.reason) for site in left])


def matches(pattern: str, layer: str) -> bool:
    """Tell whether a glob pattern names a layer, or a part of the model that holds it.

    Brackets stand for themselves, since names such as `layers[0]` have them.
    """
    literal = pattern.replace("[", "[[]")
    parents = [layer[: found.start()] for found in re.finditer(r"[.\[]", layer)]
    return any(fnmatch.fnmatchcase(name, literal) for name in (layer, *parents))


def unique_names(named: Sequence[tuple[str, _Value]]) -> dict[str, _Value]:
    """Make a dict of (name, value) pairs. A name that comes again gets its place added."""
    values: dict[str, _Value] = {}
    for name, value in named:
        key = f"{name} ({len(values) + 1})" if name in values else name
        values[key] = value
    return values
