"""The outcome of a verification, and its explanation."""

import functools
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np

from ascendjax.conv.tiling import TConv3DApiTiling, as_static
from ascendjax.core.chips import SocLike, get_soc
from ascendjax.core.errors import AscendError
from ascendjax.layout.formats import LAYOUTS
from ascendjax.vector.comparison import compare
from ascendjax.verify.causes import value_causes
from ascendjax.verify.evidence import Evidence
from ascendjax.verify.places import TileMap, border_cause, can_locate

_SHOWN = 5
_PADDING = {
    "nonzero_pad_lanes": "pad lanes are not zero; the cube would multiply them",
    "nonzero_tail": "elements of the H*W tail are not zero, which the device allows",
}


class Verification(eqx.Module):
    """`passed` and the figures are arrays. Under `vmap`, `result[i]` picks one case out."""

    passed: Any
    figures: dict[str, Any]
    """The rule's own, and counts of non-zero padding, which never decide `passed`."""
    wrong: Any
    """Which elements are outside the rule's limit, in logical order."""
    evidence: Evidence
    tiling: TConv3DApiTiling | None = None
    cube_cores: int = eqx.field(static=True, default=1)

    @property
    def standard(self) -> str:
        return self.evidence.standard.name

    @property
    def thresholds(self) -> dict[str, float]:
        return dict(self.evidence.standard.thresholds)

    def __getitem__(self, index: Any) -> "Verification":
        return jax.tree.map(lambda leaf: leaf[index], self)

    def __bool__(self) -> bool:
        return bool(self.passed)

    def with_tiling(self, tiling: TConv3DApiTiling, soc: SocLike = "A2") -> "Verification":
        """The same result, with errors to be located by this tiling's blocks and tiles."""
        t = as_static("with_tiling", tiling)
        if self.wrong.shape[-4:] != (t.orgCo, t.orgDo, t.orgHo, t.orgWo) or self.wrong.ndim < 5:
            raise AscendError(
                f"verify: the result's logical shape is {self.wrong.shape}, but the tiling's "
                f"output is (N, {t.orgCo}, {t.orgDo}, {t.orgHo}, {t.orgWo})."
            )
        return Verification(
            self.passed, self.figures, self.wrong, self.evidence, t, get_soc(soc).cube_cores
        )

    def causes(self, *, sources: tuple[Any, Any] | None = None) -> dict[str, str]:
        """The faults that explain the data, by code. Give Compare's `sources` to test for EQ."""
        return _Diagnosis(self, equal_bits(sources)).causes

    def explain(self, *, sources: tuple[Any, Any] | None = None) -> str:
        """The verdict, rule and figures; for a failure also its place and likely causes."""
        if np.ndim(self.passed):
            failing = np.argwhere(~np.asarray(self.passed))
            total = np.size(self.passed)
            line = f"{total - len(failing)} of {total} cases pass {self.evidence.standard}."
            if not len(failing):
                return line
            return f"{line}\nCase {failing[0].tolist()}: {self[tuple(failing[0])].explain()}"
        return "\n".join(_Diagnosis(self, equal_bits(sources)).lines())


def equal_bits(sources: Sequence[Any] | None) -> np.ndarray | None:
    return None if sources is None else np.asarray(compare(sources[0], sources[1], "EQ", soc="350"))


def describe(result: Verification, equal_bits: np.ndarray | None = None) -> dict[str, Any]:
    """Plain data for a report."""
    diagnosis = _Diagnosis(result, equal_bits)
    figures = {name: np.asarray(value).item() for name, value in result.figures.items()}
    return {
        "passed": bool(result.passed),
        "standard": result.standard,
        "thresholds": result.thresholds,
        "figures": {name: v if np.isfinite(v) else str(v) for name, v in figures.items()},
        "first_wrong": diagnosis.first_wrong.tolist(),
        "causes": diagnosis.causes,
        "explanation": diagnosis.lines(),
    }


class _Diagnosis:
    """Works on the host, so a new shape compiles nothing."""

    def __init__(self, result: Verification, equal_bits: np.ndarray | None) -> None:
        if np.ndim(result.passed):
            raise AscendError("Verification: this is a batch; pick one case, as in result[0].")
        self.result, self.equal_bits = jax.tree.map(np.asarray, result), equal_bits
        self.wrong, self.failed = self.result.wrong, not self.result.passed

    @functools.cached_property
    def first_wrong(self) -> np.ndarray:
        flat = np.flatnonzero(self.wrong)[:_SHOWN]
        return np.transpose(np.unravel_index(flat, self.wrong.shape or (1,)))[:, : self.wrong.ndim]

    @functools.cached_property
    def tiles(self) -> TileMap | None:
        t = self.result.tiling
        is_locatable = t is not None and self.wrong.ndim == 5 and can_locate(t)
        return TileMap(self.wrong, t, self.result.cube_cores) if t and is_locatable else None

    @functools.cached_property
    def causes(self) -> dict[str, str]:
        if not (self.failed and self.wrong.any()):
            return {}
        found = dict(value_causes(self.result.evidence, self.wrong, self.equal_bits))
        if self.tiles is not None:
            found |= self.tiles.causes()
        if self.axes == list("ncdhw") and "one_tile" not in found:
            found |= border_cause(self.wrong, self.result.tiling)
        return found

    @property
    def axes(self) -> list[str]:
        storage = self.result.evidence.storage
        named = (
            [] if storage is None else [axis.lower() for axis in LAYOUTS[storage.data_format].axes]
        )
        return [f"axis {index}" for index in range(self.wrong.ndim - len(named))] + named

    def lines(self) -> list[str]:
        result, figures = self.result, dict(self.result.figures)
        wrong, padding = figures.pop("wrong"), {k: figures.pop(k) for k in _PADDING if k in figures}
        verdict = "FAILED" if self.failed else "Passed"
        lines = [
            f"{verdict} {result.evidence.standard}: {wrong} of {self.wrong.size} elements are "
            "wrong."
        ]
        if figures:
            lines.append(", ".join(f"{name}={value.item():.4g}" for name, value in figures.items()))
        lines += [f"Apart from the data, {n} {_PADDING[name]}." for name, n in padding.items() if n]
        if self.failed and self.wrong.any():
            lines += self._places()
            lines += [f"Likely cause: {text}" for text in self.causes.values()]
        return lines

    def _places(self) -> list[str]:
        evidence, ranges = self.result.evidence, []
        actual, expected = np.asarray(evidence.actual), np.asarray(evidence.expected)
        for dim, name in enumerate(self.axes):
            hit = np.flatnonzero(
                self.wrong.any(tuple(d for d in range(self.wrong.ndim) if d != dim))
            )
            ranges.append(f"{name}={hit[0]}" + (f"..{hit[-1]}" if len(hit) > 1 else ""))
        lines = [f"They lie within {', '.join(ranges)}. The first:"] if ranges else []
        for at in map(tuple, self.first_wrong.tolist()):
            lines.append(f"  {at}: {actual[at]!s}, expected {expected[at]!s}")
        if self.tiles is not None:
            lines += self.tiles.block_lines() + self.tiles.tile_lines()
        return lines
