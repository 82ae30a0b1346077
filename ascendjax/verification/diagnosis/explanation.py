"""One verdict in words and as plain data, with the places and causes of a failure."""

import dataclasses
import functools

import numpy as np

from ascendjax.conv.tiling.core_split import CoreSplit
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.args import Shape
from ascendjax.core.bits import narrowed
from ascendjax.core.errors import AscendError
from ascendjax.cube.reference import Reference
from ascendjax.layout.formats import LAYOUTS
from ascendjax.layout.view import TensorView
from ascendjax.verification.diagnosis.causes import (
    Causes,
    bias_causes,
    bit_causes,
    layout_cause,
    never_written,
)
from ascendjax.verification.diagnosis.errors import FIRST_KEPT, ErrorMap, Sample
from ascendjax.verification.diagnosis.misplaced import misplaced
from ascendjax.verification.diagnosis.places import TileMap, border_cause, can_locate
from ascendjax.verification.diagnosis.probe import Cause
from ascendjax.verification.diagnosis.recomputing import Recomputation
from ascendjax.verification.diagnosis.values import rounding_mode, saturation
from ascendjax.verification.measurement import Outcome
from ascendjax.verification.rules import BITWISE, BOUND, Standard

_PADDING = {
    "nonzero_pad_lanes": "pad lanes are not zero; the cube would multiply them",
    "nonzero_tail": "elements of the H*W tail are not zero, which the device allows",
}


def require_same_output(shape: Shape, t: Tiling) -> None:
    if shape[-4:] != (t.orgCo, t.orgDo, t.orgHo, t.orgWo) or len(shape) < 5:
        raise AscendError(
            f"verify: the result's logical shape is {shape}, but the tiling's output is "
            f"(N, {t.orgCo}, {t.orgDo}, {t.orgHo}, {t.orgWo})."
        )


@dataclasses.dataclass(frozen=True)
class Diagnosis:
    """All of its arrays are NumPy's. The fields with defaults sharpen it, if they are known."""

    outcome: Outcome
    standard: Standard
    errors: ErrorMap
    golden: TensorView | None = None
    equal_bits: np.ndarray | None = None
    """What Compare gives for the same sources under EQ."""
    tiling: Tiling | None = None
    cube_cores: int = 1
    reference: Reference | None = None
    """A convolution's inputs, with which faults can be tried."""
    split: CoreSplit | None = None
    remarks: tuple[str, ...] = ()
    """On what could not be used."""

    def with_tiling(
        self, tiling: Tiling, cube_cores: int, split: CoreSplit | None = None
    ) -> "Diagnosis":
        require_same_output(self.errors.shape, tiling)
        return dataclasses.replace(self, tiling=tiling, cube_cores=cube_cores, split=split)

    @property
    def passed(self) -> bool:
        return bool(self.outcome.passed)

    @property
    def figures(self) -> dict[str, float | str]:
        """As JSON can hold them: NaN and infinities are text."""
        numbers = {name: value.item() for name, value in self.outcome.figures.items()}
        return {name: v if np.isfinite(v) else str(v) for name, v in numbers.items()}

    @property
    def warnings(self) -> list[str]:
        return self.outcome.warnings

    @functools.cached_property
    def _first(self) -> Sample:
        return self.faults.sample.where(np.flatnonzero(self.faults.sample.wrong)[:FIRST_KEPT])

    @property
    def first_wrong(self) -> list[list[int]]:
        return self._first.points.tolist() if self.errors.count else []

    @property
    def faults(self) -> ErrorMap:
        """The errors that places and causes are about."""
        return self.errors.beyond_noise

    @functools.cached_property
    def _findings(self) -> list[Cause]:
        """A cause that was recomputed says all there is, and so stands alone."""
        if not self._has_places:
            return []
        with np.errstate(all="ignore"):
            found = [Cause(*pair) for pair in self._plain_causes()]
            if self.reference is not None and Recomputation.can_try(self.reference):
                recomputation = Recomputation(
                    self.faults, self.reference, self.tiling if self._tiles else None
                )
                if cause := recomputation.cause_of_nans() or (
                    None if found else recomputation.cause()
                ):
                    return [cause]
            found = found or [Cause(*pair) for pair in self._golden_causes()]
        if found and found[0].code in ("saturation", "rounding_mode", "misplaced"):
            return found[:1]
        if self._tiles is not None:
            found += (Cause(*pair) for pair in self._tiles.causes())
        if self._axes == list("ncdhw") and "one_tile" not in (cause.code for cause in found):
            found += (Cause(*pair) for pair in border_cause(self.faults, self.tiling))
        return found

    @property
    def causes(self) -> dict[str, str]:
        return {cause.code: cause.text for cause in self._findings}

    @property
    def main_cause(self) -> Cause | None:
        return next(iter(self._findings), None)

    @property
    def details(self) -> dict[str, object]:
        return dict(self.main_cause.details) if self.main_cause else {}

    @property
    def wrong_tiles(self) -> list[dict[str, int]]:
        return self._tiles.wrong_tiles() if self._has_places and self._tiles else []

    def _plain_causes(self) -> Causes:
        errors = self.faults
        yield from layout_cause(errors)
        if self.reference is not None and self.reference.bias is not None:
            yield from bias_causes(errors, np.asarray(self.reference.start))
        are_bits = self.standard.name in BITWISE and errors.actual.dtype.kind in "iu"
        found = []
        if are_bits and self.golden is not None and errors.shape:
            found = list(bit_causes(errors, self.golden, self.equal_bits))
        yield from found or list(saturation(errors)) or never_written(errors)

    def _golden_causes(self) -> Causes:
        if self.reference is None and self.standard.name != BOUND:
            yield from rounding_mode(self.faults)
        if self.golden is not None:
            yield from misplaced(self.faults, self.golden, self.standard.name in BITWISE)

    def as_data(self) -> dict[str, object]:
        return {
            "passed": self.passed,
            "standard": self.standard.name,
            "thresholds": dict(self.standard.thresholds),
            "figures": self.figures,
            "warnings": self.warnings,
            "first_wrong": self.first_wrong,
            "causes": self.causes,
            "details": self.details,
            "tiles": self.wrong_tiles,
            "explanation": self.lines(),
        }

    def lines(self) -> list[str]:
        figures = {name: value.item() for name, value in sorted(self.outcome.figures.items())}
        padding = {name: figures.pop(name) for name in _PADDING if name in figures}
        wrong, finite, _ = map(figures.pop, ("wrong", "finite_compared", "zeros_pass"))
        verdict = f"{'Passed' if self.passed else 'FAILED'} {self.standard}"
        numbers = (f"{k}={v:.4g}" if type(v) is float else f"{k}={v:d}" for k, v in figures.items())
        lines = [
            f"{verdict}: {wrong} of {self.errors.size} elements are wrong.",
            ", ".join([f"{finite} finite values compared", *numbers]),
            *(f"Warning: {text}." for text in self.warnings),
        ]
        lines += [f"Apart from the data, {n} {_PADDING[name]}." for name, n in padding.items() if n]
        if self._has_places:
            if noise := self.errors.count - self.faults.count:
                lines.append(f"{noise} are as small as rounding noise, and are set aside below.")
            lines += self._places()
            lines += [f"Likely cause: {text}" for text in self.causes.values()]
        return [*lines, *self.remarks]

    @property
    def _has_places(self) -> bool:
        return not self.passed and self.errors.count > 0

    @functools.cached_property
    def _tiles(self) -> TileMap | None:
        if self.tiling is None or len(self.errors.shape) != 5 or not can_locate(self.tiling):
            return None
        return TileMap(self.faults, self.tiling, self.cube_cores, self.split)

    @property
    def _axes(self) -> list[str]:
        storage = self.errors.actual.storage
        named = [] if storage is None else LAYOUTS[storage.data_format].axes
        unnamed = [f"axis {index}" for index in range(len(self.errors.shape) - len(named))]
        return unnamed + [axis.lower() for axis in named]

    def _places(self) -> list[str]:
        ranges = [
            f"{name}={first}" + (f"..{last}" if last > first else "")
            for name, (first, last) in zip(self._axes, self.faults.extents(), strict=True)
        ]
        lines = [f"They lie within {', '.join(ranges)}. The first:"] if ranges else []
        expected = np.asarray(self._first.expected.values)
        if self.standard.name == BOUND:
            expected = narrowed(expected, np.dtype("float32"))
        for at, got, wanted in zip(self.first_wrong, self._first.actual, expected, strict=True):
            lines.append(f"  {tuple(at)}: {got!s}, expected {wanted!s}")
        if self._tiles is not None:
            lines += self._tiles.block_lines() + self._tiles.tile_lines()
        return lines
