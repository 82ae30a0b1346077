"""The fields that a user, or a preset, fixes for a search."""

import dataclasses
from collections.abc import Iterator, Mapping

from ascendjax.conv.tiling import geometry, rules
from ascendjax.conv.tiling.setting import Setting
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.args import as_int
from ascendjax.core.errors import AscendError, listed
from ascendjax.search.space import DOUBLE_BUFFERS, FLAGS, MAX_SIZE, SPLITS, TILES, VARIABLES

_BYPASS = {"kBL1": 0, "nBL1": 0}
PRESETS = {"api": _BYPASS | {"doubleL0A": 0, "doubleL0B": 0}, "operator": {}}
"""What each pins. The operator's limits its core splits instead."""


def resolve_pins(
    base: Tiling, setting: Setting, pin: Mapping[str, int], preset: str | None
) -> dict[str, int]:
    """The user's pins and the preset's, as values of `VARIABLES`."""
    if preset is not None and preset not in PRESETS:
        raise AscendError(
            f"search_tiling: preset={preset!r} is unknown; use {listed(PRESETS, 'or')}."
        )
    wanted = list(PRESETS[preset].items()) if preset else []
    for name, value in pin.items():
        wanted += _implied(base, name, value)
    of_the_problem = {name: value for name, value in vars(base).items() if name not in VARIABLES}
    pins: dict[str, int] = {}
    for name, value in wanted:
        other = of_the_problem[name] if name in of_the_problem else pins.setdefault(name, value)
        if other != value:
            raise AscendError(f"search_tiling: {name} would have to be both {other} and {value}.")
    _require_possible(base, setting, {k: v for k, v in pins.items() if k in (*SPLITS, *TILES)})
    return pins


def _implied(base: Tiling, name: str, value: object) -> Iterator[tuple[str, int]]:
    """The values that one pin fixes."""
    if name not in VARIABLES and name not in vars(base):
        known = listed((*VARIABLES, "pBufferFlag"), "or")
        raise AscendError(f"search_tiling: cannot pin {name!r}; pin {known}.")
    what = f"search_tiling: pinned {name}"
    if name == "pBufferFlag":
        flag = as_int(value, what, 0, 2 ** len(DOUBLE_BUFFERS) - 1)
        yield from ((key, flag >> buffer & 1) for key, buffer in DOUBLE_BUFFERS.items())
        return
    number = as_int(value, what, 1 if name in SPLITS else 0, 1 if name in FLAGS else MAX_SIZE)
    yield from _BYPASS.items() if name in _BYPASS and number == 0 else [(name, number)]


def _require_possible(base: Tiling, setting: Setting, sizes: dict[str, int]) -> None:
    """Refuse a size that breaks one of the rules whatever the other sizes are."""
    t, p = dataclasses.replace(base, **sizes), setting.mode
    for rule in (*rules.structure_rules(t, p), *rules.host_rules(t, setting)) if sizes else ():
        if rule.sole_field in sizes and not rule.holds:
            choices = ""
            if rule.name == "R2":
                most = rules.max_kal1(t, p) if rule.sole_field == "kAL1" else MAX_SIZE
                choices = f"; use one of {listed(geometry.k_block_sizes(t, p, most), 'or')}"
            raise AscendError(
                f"search_tiling: the pinned {rule.message(t)} ({rule.name}){choices}."
            )
