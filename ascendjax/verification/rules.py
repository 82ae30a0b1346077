"""The rules by which a result can be judged: the vendor's named standards, and our bound.

This module imports no JAX, and ml_dtypes only when it is needed. The parent process of a table's
run checks the user's choice of rule, and its workers would have to wait for those imports.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, SupportsFloat, TypeAlias, cast

import numpy as np

from ascendjax.core.args import as_ints
from ascendjax.core.errors import AscendError, listed
from ascendjax.core.float32 import UNIT_ROUNDOFF

BOUND = "bound"
"""The name of the rule for sums, which needs an operation's inputs and no golden."""
DEFAULT_SLACK = 4.0

BITWISE = ("exact", "binary")
"""The standards that compare bits."""
ULP = "ulp"
"""The standard that counts the steps of a float type between two values."""
_TOLERANCES = ("close", "mixed", "relative", "cosine", "dual_thousandth", "cross_check")
NAMES = (*BITWISE, *_TOLERANCES, ULP)

Thresholds: TypeAlias = Mapping[str, float | str]
"""The user's values for some of a rule's thresholds."""

_KIT_NAMES = {"mix_tolerance": "mixed", "stat_rel_err": "relative", "isclose": "close"}
_CAP_ULPS = 32


class _TypeDefaults(NamedTuple):
    """The vendor's thresholds for one type. None means that the user must give one."""

    # These three are for `mixed`.
    rtol: float | None = None
    atol: float | None = None
    cap: float | None = None
    # This is the `threshold` of `relative`.
    relative: float | None = None
    # These two are for `cross_check`.
    small_value: float | None = None
    small_error: float | None = None
    # This is both the `rtol` and the `ptol` of `close`.
    close: float | None = None
    # This is the `fail_level` of `dual_thousandth`.
    dual: float | None = None


_TYPE_DEFAULTS = {
    "float16": _TypeDefaults(2**-9, 2**-9, 0.1, 2**-10, 2**-11, 2**-16, 1e-3, 1e-2),
    "bfloat16": _TypeDefaults(2**-6, 2**-6, 1.0, 2**-7, 2**-8, 2**-16, 1e-3, 1e-2),
    "float32": _TypeDefaults(2**-10, 2**-16, 0.01, 2**-13, 2**-14, 2**-30, 1e-4, 1e-3),
    "float8_e4m3fn": _TypeDefaults(2**-2, 2**-4, 4.0, 2**-3, 2**-4, 2**-6),
    "float8_e5m2": _TypeDefaults(2**-1, 2**-3, 8.0, 2**-2, 2**-3, 2**-5),
}
_CROSS_CHECK_LEVELS: dict[str, dict[str, float]] = {
    "L0": {"mare_ratio": 10, "mere_ratio": 2, "rmse_ratio": 2},
    "L1": {"mare_ratio": 5, "mere_ratio": 1.5, "rmse_ratio": 1.5},
    "L2": {"mare_ratio": 2, "mere_ratio": 1.2, "rmse_ratio": 1.2},
}


@dataclasses.dataclass(frozen=True)
class Standard:
    """A rule's name, with the values of all its thresholds."""

    name: str
    thresholds: tuple[tuple[str, float], ...] = ()
    cap_ulps: int = 0
    """For `mixed`, unless the user gave a cap: the steps of the type to which the cap may grow."""

    def __str__(self) -> str:
        if not self.thresholds:
            return self.name
        values = []
        for key, value in self.thresholds:
            growth = f" or {self.cap_ulps} ULP" if key == "cap" and self.cap_ulps else ""
            values.append(f"{key}={value:g}{growth}")
        return f"{self.name} ({', '.join(values)})"

    @property
    def is_tolerance(self) -> bool:
        """Whether it compares values with a golden's, and not bits."""
        return self.name in _TOLERANCES


@dataclasses.dataclass(frozen=True)
class Bound:
    """The rule that each output is the rounding of a value near its true sum.

    Each addition errs by up to a roundoff of the running sum. Those errors have either sign, so
    they grow as the root of their number, far below the worst case. `slack` scales that allowance.
    It is 0 for sums that are exact in any order of addition.
    """

    slack: float = DEFAULT_SLACK

    def share(self, terms: int, rounds_products: bool = False) -> float:
        """Give how far a sum may stray, as a share of the size of its running sums."""
        roundoffs = self.slack * terms**0.5
        if rounds_products:
            # Each product errs by up to a roundoff of its own size, and so all by one of the norm.
            roundoffs += 1
        return roundoffs * UNIT_ROUNDOFF

    def widened(self, share: float, terms: int) -> "Bound":
        """Give the bound for an operand whose values may each be off by `share` of their size."""
        # Such errors have either sign too, so they seldom add up to more than a few of them.
        all_errors = share * min(terms**0.5, DEFAULT_SLACK)
        return Bound(self.slack + all_errors / Bound(1).share(terms))

    @classmethod
    def worst_case(cls, terms: int) -> "Bound":
        """Give the bound that holds even if every addition rounds in the same direction."""
        return cls(DEFAULT_SLACK + terms**0.5)

    def described(self, terms: int) -> Standard:
        """Give the name and thresholds under which reports show it. K leaves out the bias."""
        return Standard(BOUND, (("slack", self.slack), ("K", terms - 1)))


Rule: TypeAlias = Standard | Bound


def resolve_standard(name: str | None, dtype: np.dtype, overrides: Thresholds) -> Standard:
    """Fill in a standard's thresholds for a type. Floats default to `mixed`, others to `exact`."""
    from ascendjax.core.dtypes import is_float

    if name is None:
        name = "mixed" if is_float(dtype) else "exact"
    name = own_name(name)
    if name not in NAMES:
        raise AscendError(f"verify: standard={name!r} is unknown; use {listed(NAMES, 'or')}.")

    if name == ULP and dtype.name not in ("float16", "bfloat16", "float32"):
        raise AscendError(f"verify: ulp is for float16, bfloat16 and float32, not {dtype}.")

    overrides = dict(overrides)
    thresholds = _default_thresholds(name, dtype)
    if name == "cross_check":
        thresholds = _ratios_of_level(overrides.pop("level", "L1")) | thresholds
    for key, value in overrides.items():
        if key not in thresholds:
            known = listed(thresholds) or "none"
            raise AscendError(f"verify: {name} has no threshold {key!r}; it has {known}.")
        thresholds[key] = as_threshold(value, key)

    missing = [key for key, value in thresholds.items() if value is None]
    if missing:
        raise AscendError(
            f"verify: {name} has no default for {dtype}; give {listed(missing)}, or use exact."
        )
    values = tuple((key, as_threshold(value, key)) for key, value in thresholds.items())
    cap_grows = name == "mixed" and "cap" not in overrides
    return Standard(name, values, cap_ulps=_CAP_ULPS if cap_grows else 0)


def rule_for_sums(
    name: str | None,
    dtype: np.dtype,
    overrides: Thresholds,
    slack: float = DEFAULT_SLACK,
    exact_rule: str | None = None,
) -> Rule:
    """Choose the rule for a result that is judged by its inputs. The default is the bound.

    `dtype` is the result's. Integer sums have no rounding to allow for, so their default is the
    `exact_rule` of their mode. An integer result takes no tolerance at all.
    """
    if dtype.kind == "i" and not is_bound(name):
        # A misspelt name is still refused.
        resolve_standard(name, np.dtype("float32"), overrides)
        return Standard("exact")
    if not is_bound(name):
        standard = resolve_standard(name, dtype, overrides)
        if standard.name == "cross_check":
            raise AscendError("cross_check needs a control result; use `verify` with a golden.")
        return standard
    unknown = overrides.keys() - {"slack"}
    if unknown:
        raise AscendError(f"the error bound has no threshold {min(unknown)!r}; it has slack.")
    if exact_rule is not None or dtype.kind == "i":
        return resolve_standard(exact_rule or "exact", dtype, {})
    return Bound(as_threshold(overrides.get("slack", slack), "slack"))


def checked_tile(api: str, tile: Sequence[int] | None) -> tuple[int, int] | None:
    """Read the (M, N) of the tiles by which the errors of a matrix product are to be located."""
    if tile is None:
        return None
    sizes = as_ints(tile, f"{api}: tile")
    if len(sizes) != 2 or min(sizes) < 1:
        raise AscendError(f"{api}: tile={sizes} must be (M, N), each at least 1.")
    return sizes[0], sizes[1]


def own_name(name: str) -> str:
    """Give a rule's name here, from that name or from the one in the vendor's test kit."""
    name = str(name).lower()
    return _KIT_NAMES.get(name, name)


def is_bound(name: str | None) -> bool:
    """Tell whether the standard that a user named for sums is their default one."""
    return name is None or own_name(name) == BOUND


def as_threshold(value: object, name: str) -> float:
    """Read a threshold, which may be given as text."""
    try:
        number = float(cast(SupportsFloat, value))
    except (TypeError, ValueError):
        number = math.nan
    if math.isnan(number) or number < 0:
        raise AscendError(f"verify: {name}={value!r} must be a number, 0 or more.")
    return number


def _ratios_of_level(level: object) -> dict[str, float | None]:
    name = str(level).upper()
    if name not in _CROSS_CHECK_LEVELS:
        known = listed(_CROSS_CHECK_LEVELS, "or")
        raise AscendError(f"verify: level={name!r} is unknown; use {known}.")
    return dict(_CROSS_CHECK_LEVELS[name])


def _default_thresholds(name: str, dtype: np.dtype) -> dict[str, float | None]:
    import ml_dtypes

    from ascendjax.core.dtypes import is_float

    defaults = _TYPE_DEFAULTS.get(dtype.name, _TypeDefaults())
    by_name: dict[str, dict[str, float | None]] = {
        "exact": {},
        "binary": {},
        ULP: {"ulps": 1},
        "cosine": {"cosine": 0.99},
        "close": {"rtol": defaults.close, "atol": 1e-8, "ptol": defaults.close},
        "mixed": {"rtol": defaults.rtol, "atol": defaults.atol, "cap": defaults.cap, "ptol": 0.01},
        "relative": {"threshold": defaults.relative},
        "dual_thousandth": {
            "cosine": 0.99,
            "atol": 1e-3,
            "fail_level": defaults.dual,
            "warn_level": None if defaults.dual is None else defaults.dual / 10,
            "epsilon": float(ml_dtypes.finfo(dtype).eps) if is_float(dtype) else None,
        },
        "cross_check": {
            "small_ratio": 2,
            "small_value": defaults.small_value,
            "small_error": defaults.small_error,
        },
    }
    return by_name[name]
