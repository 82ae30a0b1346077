"""The report of `drift`."""

from __future__ import annotations

import dataclasses
import math

from ascendjax.core.tables import Table, times
from ascendjax.nn.sites import Scope, coverage_text

_LONG_REPORT = 10
"""A report of more layers than this starts with those that matter most."""
_MOST_BLAMED = 5


@dataclasses.dataclass(frozen=True)
class LayerDrift:
    """One layer. An error is a difference's root mean square, over that of the plain values.

    In a loop, each figure is the worst of its calls.

    Attributes:
        name: the place of its weight in the model, or else its source line.
        calls: how often it ran.
        local_error: what this layer adds: its result against float32's, on the plain run's input.
        error: its result in the emulated run against that in the plain run.
        peak: the largest absolute value of its plain result.
        peak_share: that, as a share of the type's largest value.
        operand_peak: the largest absolute value of its plain input and weight.
        underflow: the share of the values, zeros aside, that are below the type's normal range:
            in its plain result or an operand, whichever is worst. Of a gradient, only the one that
            comes in and the one that goes out count.
        overflows: whether, in the emulated run, it made finite operands into something else.
        blame: its share of the output's squared error. That is an estimate, which may be slightly
            negative, and is NaN after an overflow.
        role: "forward", "input gradient" or "weight gradient".
        overflow: like `underflow`, for the values above the type's range.
        is_kept: whether `keep` left it in float32.
    """

    name: str
    calls: int
    local_error: float
    error: float
    peak: float
    peak_share: float
    operand_peak: float
    underflow: float
    overflows: bool
    blame: float = math.nan
    role: str = "forward"
    overflow: float = 0.0
    is_kept: bool = False


@dataclasses.dataclass(frozen=True, repr=False)
class Drift:
    """What `drift` gives. Print it for a table.

    Attributes:
        layers: those of the scope that ran, in the function's order.
        first_overflow: the index among them of the first to overflow, or None.
        output_error: the error of the function's own result; of several, the worst.
        dtype: the numerics that were emulated.
        left: the reason for each layer that was not measured, by its name.
        scope: as it was given.
        covered_share: the share of the function's multiplications that ran as on the chip.
        output_errors: the error of each of its floating-point results.
        other_blame: under the scope "model", the share of the output's squared error that is left
            for the operators that do not run on the cube.
        why_no_blame: if every blame is NaN, the reason.
        loss_scales: if the function computes gradients, the lowest and the highest power of two by
            which its loss may be multiplied. If the first is above the second, none works.
    """

    layers: tuple[LayerDrift, ...]
    first_overflow: int | None
    output_error: float
    dtype: str
    left: dict[str, str]
    scope: str = "convolutions"
    covered_share: float = 1.0
    output_errors: tuple[float, ...] = ()
    other_blame: float = 0.0
    why_no_blame: str = ""
    loss_scales: tuple[float, float] | None = None

    def __repr__(self) -> str:
        return f"<Drift: {len(self.layers)} layer(s). {self._verdict()} {self._coverage()}>"

    def __str__(self) -> str:
        return self.explain()

    def _repr_html_(self) -> str:
        return self._table().html()

    def explain(self) -> str:
        """Put the drift in words.

        Returns:
            A table with a row for each layer, the output's error, and the first layer to overflow.
        """
        return self._table().text()

    def records(self) -> list[dict[str, object]]:
        """Export the drift, as for `pandas.DataFrame`.

        Returns:
            Plain data for each layer.
        """
        return [dataclasses.asdict(layer) for layer in self.layers]

    def _verdict(self) -> str:
        """Give the output's error in a sentence, and any first overflow in another."""
        text = f"In {self.dtype}, the output's error is {self.output_error:.1e}."
        if self.first_overflow is not None:
            first = self.layers[self.first_overflow]
            peaks = f"its operands reach {first.operand_peak:.3g}, and its result {first.peak:.3g}"
            return f"{text} {first.name} is the first to overflow: {peaks}."
        if self.scope == Scope.MODEL and not math.isfinite(self.output_error):
            spoilt = [layer.name for layer in self.layers if not math.isfinite(layer.error)]
            place = f"before {spoilt[0]}" if spoilt else "after the last layer"
            return f"{text} An operator outside the cube overflows, {place}."
        return text

    def _coverage(self) -> str:
        return coverage_text(self.covered_share, self.scope)

    def _table(self) -> Table:
        """Make the table, with what matters most above it if it is long."""
        titles = (
            "Layer",
            "Blame",
            "Adds",
            "So far",
            "Peak",
            "Of the limit",
            "Underflow",
            "Overflow",
        )
        rows = [
            (
                layer.name + times(layer.calls) + (" (kept)" if layer.is_kept else ""),
                "" if math.isnan(layer.blame) else f"{layer.blame:z.1%}",
                f"{layer.local_error:.1e}",
                f"{layer.error:.1e}",
                f"{layer.peak:.3g}",
                f"{layer.peak_share:.{0 if layer.peak_share > 0.1 else 2}%}",
                f"{layer.underflow:.1%}",
                f"{layer.overflow:.1%}",
            )
            for layer in self.layers
        ]
        if len(rows) <= _LONG_REPORT:
            return Table(titles, rows, self._notes())
        return Table(titles, rows, notes=[], lead=[*self._notes(), *self._most_blamed()])

    def _most_blamed(self) -> list[str]:
        worst = sorted(self.layers, key=lambda layer: -layer.blame)[:_MOST_BLAMED]
        if self.why_no_blame or not worst[0].blame:
            return []
        total = sum(layer.blame for layer in worst)
        lines = [f"These {len(worst)} of {len(self.layers)} layers cause {total:.0%} of the error:"]
        return lines + [f"  {layer.blame:z4.0%}  {layer.name}" for layer in worst]

    def _notes(self) -> list[str]:
        """List the verdict, what it covers, and what was not measured."""
        notes = [self._verdict(), self._coverage()]
        if len(self.output_errors) > 1:
            errors = ", ".join(f"{error:.1e}" for error in self.output_errors[:_LONG_REPORT])
            more = ", ..." if len(self.output_errors) > _LONG_REPORT else "."
            notes.append(f"That is the worst of {len(self.output_errors)} outputs: {errors}{more}")
        if self.why_no_blame:
            notes.append(f"No layer is blamed, because {self.why_no_blame}.")
        elif self.scope == Scope.MODEL:
            notes.append(f"The operators outside the cube cause {self.other_blame:z.0%} of it.")
        if self.loss_scales is not None:
            lowest, highest = (f"2^{math.log2(scale):.0f}" for scale in self.loss_scales)
            if self.loss_scales[0] <= self.loss_scales[1]:
                notes.append(f"A loss scale from {lowest} to {highest} works.")
            else:
                notes.append(
                    f"No loss scale works: the smallest gradients need {lowest}, and the largest "
                    f"overflow above {highest}."
                )
        return notes + [f"Not measured: {name}: {why}" for name, why in self.left.items()]
