"""`Diagnosis`: one verdict in words and as plain data, with the places and causes of a failure."""

import dataclasses
import functools

import numpy as np

from ascendjax.conv.tiling.core_split import CoreSplit
from ascendjax.conv.tiling.loop_nest import Span
from ascendjax.conv.tiling.struct import Tiling
from ascendjax.core.bits import narrowed
from ascendjax.core.places import PLACES
from ascendjax.cube.reference import Reference
from ascendjax.layout.view import TensorView
from ascendjax.verification.diagnosis.cause import Cause
from ascendjax.verification.diagnosis.cause_order import find_causes
from ascendjax.verification.diagnosis.error_map import FIRST_KEPT, ErrorMap, Sample
from ascendjax.verification.diagnosis.hypotheses.trials import LONGEST_K, can_recompute
from ascendjax.verification.diagnosis.result_axes import axes_of, matrix_axes
from ascendjax.verification.diagnosis.tile_counts import TileCounts, even_tiles, inferred_tiles
from ascendjax.verification.diagnosis.tile_map import (
    TileMap,
    can_locate,
    mode_for_tiles,
    require_same_output,
)
from ascendjax.verification.measurement import Outcome
from ascendjax.verification.rules import BOUND, Standard

_PADDING_TEXTS = {
    "nonzero_pad_lanes": "pad lanes are not zero; the cube would multiply them",
    "nonzero_tail": "elements of the H*W tail are not zero, which the device allows",
}
_FIGURES_IN_WORDS = ("wrong", "finite_compared", "zeros_pass", *_PADDING_TEXTS)
"""These figures have sentences of their own. The others are listed as name=value."""


@dataclasses.dataclass(frozen=True)
class Diagnosis:
    """A verdict, with what is known about the result. All of its arrays are NumPy's.

    Each field that has a default allows more to be said, if it is given. Places and causes are
    worked out only when they are asked for.
    """

    outcome: Outcome
    standard: Standard
    errors: ErrorMap
    golden: TensorView | None = None
    equal_bits: np.ndarray | None = None
    """The mask that Compare gives for the same sources under EQ."""
    tiling: Tiling | None = None
    cube_cores: int = 1
    reference: Reference | None = None
    """The inputs of a sum, from which its outputs can be recomputed with a fault."""
    split: CoreSplit | None = None
    """How the device shared the blocks among its cores. Without it, they are dealt in turn."""
    remarks: tuple[str, ...] = ()
    """Sentences that end the explanation, on what was given and could not be used."""
    tile: tuple[int, int] | None = None
    """Where there is no tiling, the (M, N) of the kernel's tiles."""

    def with_tiling(
        self, tiling: Tiling, cube_cores: int, split: CoreSplit | None = None
    ) -> "Diagnosis":
        """Return a copy with these three fields, which locates errors by core block and tile."""
        require_same_output(self.errors.shape, tiling)
        return dataclasses.replace(self, tiling=tiling, cube_cores=cube_cores, split=split)

    @property
    def passed(self) -> bool:
        return bool(self.outcome.passed)

    @property
    def figures(self) -> dict[str, float | str]:
        """The rule's figures as JSON can hold them, so NaN and infinities are text."""
        figures: dict[str, float | str] = {}
        for name, value in self.outcome.figures.items():
            number = value.item()
            figures[name] = number if np.isfinite(number) else str(number)
        return figures

    @property
    def warnings(self) -> list[str]:
        return self.outcome.warnings

    @property
    def faults(self) -> ErrorMap:
        """The errors that places and causes are about, which leaves out rounding noise."""
        return self.errors.beyond_noise

    @property
    def first_wrong(self) -> list[list[int]]:
        """The indices of the first few errors."""
        if self.errors.count == 0:
            return []
        return self._first_errors.points.tolist()

    @property
    def causes(self) -> dict[str, str]:
        """The text of each cause under its code, with the main one first."""
        return {cause.code: cause.text for cause in self._causes}

    @property
    def main_cause(self) -> Cause | None:
        return self._causes[0] if self._causes else None

    @property
    def details(self) -> dict[str, object]:
        """The parameters of the main cause."""
        return dict(self.main_cause.details) if self.main_cause else {}

    @property
    def wrong_tiles(self) -> list[dict[str, int]]:
        """The tiles with the most errors, if the tiles are known or can be seen."""
        if not self._has_errors_to_explain or self._tiles is None:
            return []
        return self._tiles.wrong_tiles()

    def as_data(self) -> dict[str, object]:
        """Return all that is known, in a form that can be written as JSON."""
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
        """Describe the verdict and its figures, and a failure's places and causes."""
        lines = self._verdict_lines()
        if self._has_errors_to_explain:
            lines += self._place_lines()
            for code, text in self.causes.items():
                lines.append(f"{'Place' if code in PLACES else 'Likely cause'}: {text}")
            if self.reference is not None and not can_recompute(self.reference):
                lines.append(f"No fault was tried on the sums, as K is above {LONGEST_K}.")
        return [*lines, *self.remarks]

    def _verdict_lines(self) -> list[str]:
        """Describe the verdict, with its figures, its warnings and any padding that is not zero."""
        figures = {name: value.item() for name, value in sorted(self.outcome.figures.items())}
        listed = [f"{figures['finite_compared']} finite values compared"]
        for name, value in figures.items():
            if name not in _FIGURES_IN_WORDS:
                style = ".4g" if isinstance(value, float) else "d"
                listed.append(f"{name}={value:{style}}")

        verdict = "Passed" if self.passed else "FAILED"
        tally = f"{figures['wrong']} of {self.errors.size} elements are wrong"
        lines = [f"{verdict} {self.standard}: {tally}.", ", ".join(listed)]
        lines += [f"Warning: {text}." for text in self.warnings]
        for name, text in _PADDING_TEXTS.items():
            if figures.get(name):
                lines.append(f"Apart from the data, {figures[name]} {text}.")
        return lines

    def _place_lines(self) -> list[str]:
        """Describe where the errors lie: their range, the first few, and their blocks and tiles."""
        lines = []
        noise_count = self.errors.count - self.faults.count
        if noise_count:
            lines.append(f"{noise_count} are as small as rounding noise, and are set aside below.")

        ranges = []
        for name, part in zip(self.errors.axis_names, self.faults.bounding_box(), strict=True):
            span = Span(part.start, part.stop - part.start)
            ranges.append(f"{name}={span.label()}")
        if ranges:
            lines.append(f"They lie within {', '.join(ranges)}. The first:")

        first = self._first_errors
        expected = np.asarray(first.expected.values)
        if self.standard.name == BOUND:
            # The host's sums are float64. In float32, they read the same from every backend.
            expected = narrowed(expected, np.dtype("float32"))
        for point, got, wanted in zip(self.first_wrong, first.actual, expected, strict=True):
            lines.append(f"  {tuple(point)}: {got!s}, expected {wanted!s}")

        if self._tiles is None:
            return lines
        if not self._has_tiling and self.tile is None:
            m, n = self._tiles.full_sizes
            lines.append(f"They fill tiles of M={m} by N={n}; the kernel's may be a part of that.")
        return lines + self._tiles.lines()

    @property
    def _has_errors_to_explain(self) -> bool:
        # A rule may pass a result with a few wrong elements, or fail one by a figure of the whole.
        return not self.passed and self.errors.count > 0

    @functools.cached_property
    def _first_errors(self) -> Sample:
        return self.faults.sample.first_errors(FIRST_KEPT)

    @functools.cached_property
    def _tiles(self) -> TileCounts | None:
        """The errors by tile: by a tiling, by a given size, or by the size that they show."""
        if self._has_tiling:
            assert self.tiling is not None
            mode = mode_for_tiles(self.tiling, self.errors.actual.dtype, self.reference)
            return TileMap(self.faults, self.tiling, mode, self.cube_cores, self.split)
        if self.reference is not None:
            axes = axes_of(self.reference.contraction)
        elif self.tile is not None and len(self.errors.shape) >= 2:
            axes = matrix_axes(self.errors.shape)
        else:
            return None
        if self.tile is None:
            return inferred_tiles(self.faults, axes)
        return even_tiles(self.faults, axes, self.tile)

    @property
    def _has_tiling(self) -> bool:
        return self.tiling is not None and len(self.errors.shape) == 5 and can_locate(self.tiling)

    @functools.cached_property
    def _causes(self) -> list[Cause]:
        if not self._has_errors_to_explain:
            return []
        return find_causes(
            self.faults,
            self.standard,
            golden=self.golden,
            equal_bits=self.equal_bits,
            reference=self.reference,
            tiling=self.tiling,
            tiles=self._tiles,
        )
