"""One verdict in words and as plain data, with the places and causes of a failure."""

import dataclasses
import functools

import numpy as np

from ascendjax.conv.tiling.struct import Tiling
from ascendjax.layout.formats import LAYOUTS
from ascendjax.verification.diagnosis.causes import value_causes
from ascendjax.verification.diagnosis.places import TileMap, border_cause, can_locate
from ascendjax.verification.evidence import Evidence
from ascendjax.verification.pass_rules import Verdict

_SHOWN = 5
_PADDING = {
    "nonzero_pad_lanes": "pad lanes are not zero; the cube would multiply them",
    "nonzero_tail": "elements of the H*W tail are not zero, which the device allows",
}


@dataclasses.dataclass(frozen=True)
class Diagnosis:
    """All of its arrays are NumPy's."""

    verdict: Verdict
    evidence: Evidence
    tiling: Tiling | None
    cube_cores: int
    equal_bits: np.ndarray | None
    """What Compare gives for the same sources under EQ, if they are known."""

    @property
    def passed(self) -> bool:
        return bool(self.verdict.passed)

    @property
    def wrong(self) -> np.ndarray:
        return np.asarray(self.verdict.wrong)

    @property
    def figures(self) -> dict[str, float | str]:
        """As JSON can hold them: NaN and infinities are text."""
        numbers = {name: value.item() for name, value in self.verdict.figures.items()}
        return {name: v if np.isfinite(v) else str(v) for name, v in numbers.items()}

    @functools.cached_property
    def first_wrong(self) -> list[list[int]]:
        flat = np.flatnonzero(self.wrong)[:_SHOWN]
        return [list(map(int, np.unravel_index(at, self.wrong.shape))) for at in flat]

    @functools.cached_property
    def causes(self) -> dict[str, str]:
        if not self._has_places:
            return {}
        found = dict(value_causes(self.evidence, self.wrong, self.equal_bits))
        if self._tiles is not None:
            found |= self._tiles.causes()
        if self._axes == list("ncdhw") and "one_tile" not in found:
            found |= border_cause(self.wrong, self.tiling)
        return found

    def as_data(self) -> dict[str, object]:
        return {
            "passed": self.passed,
            "standard": self.evidence.standard.name,
            "thresholds": dict(self.evidence.standard.thresholds),
            "figures": self.figures,
            "first_wrong": self.first_wrong,
            "causes": self.causes,
            "explanation": self.lines(),
        }

    def lines(self) -> list[str]:
        figures = dict(self.verdict.figures)
        wrong, padding = figures.pop("wrong"), {k: figures.pop(k) for k in _PADDING if k in figures}
        verdict = f"{'Passed' if self.passed else 'FAILED'} {self.evidence.standard}"
        lines = [f"{verdict}: {wrong} of {self.wrong.size} elements are wrong."]
        if figures:
            lines.append(", ".join(f"{name}={value.item():.4g}" for name, value in figures.items()))
        lines += [f"Apart from the data, {n} {_PADDING[name]}." for name, n in padding.items() if n]
        if self._has_places:
            lines += self._places()
            lines += [f"Likely cause: {text}" for text in self.causes.values()]
        return lines

    @property
    def _has_places(self) -> bool:
        return not self.passed and bool(self.wrong.any())

    @functools.cached_property
    def _tiles(self) -> TileMap | None:
        if self.tiling is None or self.wrong.ndim != 5 or not can_locate(self.tiling):
            return None
        return TileMap(self.wrong, self.tiling, self.cube_cores)

    @property
    def _axes(self) -> list[str]:
        storage = self.evidence.storage
        named = [] if storage is None else LAYOUTS[storage.data_format].axes
        unnamed = [f"axis {index}" for index in range(self.wrong.ndim - len(named))]
        return unnamed + [axis.lower() for axis in named]

    def _places(self) -> list[str]:
        ranges = []
        for dimension, name in enumerate(self._axes):
            others = tuple(d for d in range(self.wrong.ndim) if d != dimension)
            hit = np.flatnonzero(self.wrong.any(others))
            ranges.append(f"{name}={hit[0]}" + (f"..{hit[-1]}" if len(hit) > 1 else ""))
        lines = [f"They lie within {', '.join(ranges)}. The first:"] if ranges else []
        actual, expected = np.asarray(self.evidence.actual), np.asarray(self.evidence.expected)
        for at in map(tuple, self.first_wrong):
            lines.append(f"  {at}: {actual[at]!s}, expected {expected[at]!s}")
        if self._tiles is not None:
            lines += self._tiles.block_lines() + self._tiles.tile_lines()
        return lines
