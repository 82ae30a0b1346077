"""The fields that a user, or a preset, fixes for a search."""

import dataclasses
import itertools
from collections.abc import Mapping

from ascendjax.conv.tiling import geometry, rules
from ascendjax.conv.tiling.setting import Setting
from ascendjax.conv.tiling.struct import CORE_FIELDS, PROBLEM_FIELDS, Tiling
from ascendjax.core.args import as_int
from ascendjax.core.errors import AscendError, listed
from ascendjax.search.space import DOUBLE_BUFFERS, FLAGS, MAX_SIZE, TILE_FIELDS, VARIABLES

_BYPASS = {"kBL1": 0, "nBL1": 0}
PRESETS = {"api": _BYPASS | {"doubleL0A": 0, "doubleL0B": 0}, "operator": {}}
"""The values that each preset pins. "operator" pins none, and limits the search space instead."""


def resolve_pins(
    base: Tiling, setting: Setting, pin: Mapping[str, int], preset: str | None
) -> dict[str, int]:
    """Combine the user's pins with the preset's, as values of `VARIABLES`, or refuse them."""
    wanted: list[tuple[str, int]] = []
    if preset is not None:
        if preset not in PRESETS:
            raise AscendError(
                f"search_tiling: preset={preset!r} is unknown; use {listed(PRESETS, 'or')}."
            )
        wanted.extend(PRESETS[preset].items())
    for name, value in pin.items():
        wanted.extend(_expand_pin(name, value).items())

    # A field of the layer may be pinned too, but only to the value that it has.
    fixed = {name: getattr(base, name) for name in PROBLEM_FIELDS}
    for name, value in wanted:
        if name in fixed and fixed[name] != value:
            raise AscendError(
                f"search_tiling: {name} would have to be both {fixed[name]} and {value}."
            )
        fixed[name] = value
    pins = {name: value for name, value in fixed.items() if name in VARIABLES}
    _check_pinned_sizes(base, setting, pins)
    return pins


def _expand_pin(name: str, value: object) -> dict[str, int]:
    """Check one pin, and return all the values that it fixes."""
    what = f"search_tiling: pinned {name}"
    if name == "pBufferFlag":
        flag = as_int(value, what, low=0, high=2 ** len(DOUBLE_BUFFERS) - 1)
        return {variable: (flag >> buffer) & 1 for variable, buffer in DOUBLE_BUFFERS.items()}
    if name not in VARIABLES and name not in PROBLEM_FIELDS:
        known = listed((*VARIABLES, "pBufferFlag"), "or")
        raise AscendError(f"search_tiling: cannot pin {name!r}; pin {known}.")
    low = 1 if name in CORE_FIELDS else 0
    high = 1 if name in FLAGS else MAX_SIZE
    number = as_int(value, what, low, high)
    if name in _BYPASS and number == 0:
        return _BYPASS
    return {name: number}


def _check_pinned_sizes(base: Tiling, setting: Setting, pins: Mapping[str, int]) -> None:
    """Refuse a pinned size that breaks one of the rules whatever the other sizes are."""
    sizes = {name: value for name, value in pins.items() if name in CORE_FIELDS + TILE_FIELDS}
    if not sizes:
        return
    t = dataclasses.replace(base, **sizes)
    mode = setting.mode
    for rule in itertools.chain(rules.structure_rules(t, mode), rules.host_rules(t, setting)):
        if rule.holds or rule.sole_field not in sizes:
            continue
        advice = ""
        if rule.name == "R2":
            most = rules.max_kal1(t, mode) if rule.sole_field == "kAL1" else MAX_SIZE
            advice = f"; use one of {listed(geometry.k_block_sizes(t, mode, most), 'or')}"
        raise AscendError(f"search_tiling: the pinned {rule.message(t)} ({rule.name}){advice}.")
