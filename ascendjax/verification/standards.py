"""The named pass rules, and their thresholds for each dtype.

ml_dtypes is imported late. It can take a second, and a table's workers would have to wait for that.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import SupportsFloat, TypeAlias, cast

import numpy as np

from ascendjax.core.errors import AscendError, listed

_COLUMNS = ("rtol", "atol", "cap", "threshold", "small_value", "small_error")
_BY_DTYPE = {
    "float16": (2**-9, 2**-9, 0.1, 2**-10, 2**-11, 2**-16),
    "bfloat16": (2**-6, 2**-6, 1.0, 2**-7, 2**-8, 2**-16),
    "float32": (2**-10, 2**-16, 0.01, 2**-13, 2**-14, 2**-30),
    "float8_e4m3fn": (2**-2, 2**-4, 4.0, 2**-3, 2**-4, 2**-6),
    "float8_e5m2": (2**-1, 2**-3, 8.0, 2**-2, 2**-3, 2**-5),
}
_RATIOS = ("mare_ratio", "mere_ratio", "rmse_ratio")
_LEVELS = {"L0": (10, 2, 2), "L1": (5, 1.5, 1.5), "L2": (2, 1.2, 1.2)}
_CLOSE = {"float16": 1e-3, "bfloat16": 1e-3, "float32": 1e-4}
_DUAL = {"float16": 1e-2, "bfloat16": 1e-2, "float32": 1e-3}
BOUND = "bound"
"""The rule for sums, which needs an operation's inputs and no golden."""
DEFAULT_SLACK = 4.0

Thresholds: TypeAlias = Mapping[str, float | str]

BITWISE = ("exact", "binary")
NAMES = (*BITWISE, "close", "mixed", "relative", "cosine", "dual_thousandth", "cross_check")
_KIT_NAMES = {"mix_tolerance": "mixed", "stat_rel_err": "relative", "isclose": "close"}
_CAP_ULPS = 32


@dataclasses.dataclass(frozen=True)
class Standard:
    name: str
    thresholds: tuple[tuple[str, float], ...] = ()
    cap_ulps: int = 0
    """For `mixed`, unless the user gave a cap: the steps of the type to which the cap grows."""

    def __str__(self) -> str:
        growth = {"cap": f" or {self.cap_ulps} ULP"} if self.cap_ulps else {}
        values = ", ".join(f"{k}={value:g}{growth.get(k, '')}" for k, value in self.thresholds)
        return f"{self.name} ({values})" if values else self.name


def resolve_standard(name: str | None, dtype: np.dtype, overrides: Thresholds) -> Standard:
    """By default, `mixed` for floats and `exact` for the rest."""
    from ascendjax.core.dtypes import is_float

    name = ("mixed" if is_float(dtype) else "exact") if name is None else own_name(name)
    if name not in NAMES:
        raise AscendError(f"verify: standard={name!r} is unknown; use {listed(NAMES, 'or')}.")
    overrides = dict(overrides)
    level = str(overrides.pop("level", "L1")).upper() if name == "cross_check" else "L1"
    if level not in _LEVELS:
        raise AscendError(f"verify: level={level!r} is unknown; use {listed(_LEVELS, 'or')}.")
    thresholds = _defaults(name, dtype, level)
    for key, value in overrides.items():
        if key not in thresholds:
            takes = listed(thresholds) or "none"
            raise AscendError(f"verify: {name} has no threshold {key!r}; it has {takes}.")
        thresholds[key] = as_threshold(value, key)
    if missing := [key for key, value in thresholds.items() if value is None]:
        raise AscendError(
            f"verify: {name} has no default for {dtype}; give {listed(missing)}, or use exact."
        )
    values = tuple((key, as_threshold(value, key)) for key, value in thresholds.items())
    return Standard(name, values, _CAP_ULPS if name == "mixed" and "cap" not in overrides else 0)


def own_name(name: str) -> str:
    """A rule's name here, given that or the kit's."""
    return _KIT_NAMES.get(str(name).lower(), str(name).lower())


def is_bound(name: str | None) -> bool:
    """Whether a convolution's standard is its default one."""
    return name is None or str(name).lower() == BOUND


def rule_for_sums(
    name: str | None, dtype: np.dtype, overrides: Thresholds, slack: float = DEFAULT_SLACK
) -> Standard | float:
    """Where a result is judged by its inputs: a named rule, or by default the bound's slack."""
    if is_bound(name):
        if unknown := overrides.keys() - {"slack"}:
            raise AscendError(f"the error bound has no threshold {min(unknown)!r}; it has slack.")
        return as_threshold(overrides.get("slack", slack), "slack")
    rule = resolve_standard(name, dtype, overrides)
    if rule.name == "cross_check":
        raise AscendError("cross_check needs a control result; use `verify` with a golden.")
    return rule


def as_threshold(value: object, name: str) -> float:
    try:
        number = float(cast(SupportsFloat, value))
    except (TypeError, ValueError):
        number = math.nan
    if not number >= 0:
        raise AscendError(f"verify: {name}={value!r} must be a number, 0 or more.")
    return number


def _defaults(name: str, dtype: np.dtype, level: str) -> dict[str, float | None]:
    import ml_dtypes

    from ascendjax.core.dtypes import is_float

    table = dict(zip(_COLUMNS, _BY_DTYPE.get(dtype.name, [None] * 6), strict=True))

    def columns(*keys: str) -> dict[str, float | None]:
        return {key: table[key] for key in keys}

    close, dual = _CLOSE.get(dtype.name), _DUAL.get(dtype.name)
    ratios = dict(zip(_RATIOS, _LEVELS[level], strict=True))
    rules: dict[str, dict[str, float | None]] = {
        "exact": {},
        "binary": {},
        "cosine": {"cosine": 0.99},
        "close": {"rtol": close, "atol": 1e-8, "ptol": close},
        "mixed": columns("rtol", "atol", "cap") | {"ptol": 0.01},
        "relative": columns("threshold"),
        "dual_thousandth": {
            "cosine": 0.99,
            "atol": 1e-3,
            "fail_level": dual,
            "warn_level": dual and dual / 10,
            "epsilon": float(ml_dtypes.finfo(dtype).eps) if is_float(dtype) else None,
        },
        "cross_check": ratios | {"small_ratio": 2} | columns("small_value", "small_error"),
    }
    return rules[name]
