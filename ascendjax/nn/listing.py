"""The report of what a model's layers would cost on the chip."""

from __future__ import annotations

import dataclasses

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.struct import TConv3DApiTiling
from ascendjax.core.arith import round_up
from ascendjax.core.tables import Table, times
from ascendjax.cube.mode import GRANULE, MODES
from ascendjax.nn.sites import coverage_text
from ascendjax.search.cost import Estimate

_TITLES = (
    "Layer",
    "Input",
    "Weight",
    "mL0 x kL0 x nL0",
    "Padding waste",
    "Bottleneck",
    "Estimate, us",
    "TransData, us",
)


@dataclasses.dataclass(frozen=True, repr=False)
class ListedConvolution:
    """One call of one layer.

    Attributes:
        path: the place of the layer's weight in the model, or else its `source`.
        problem: the convolution that the chip runs for it. A matrix product has a 1x1x1 kernel.
        tiling: the one that was priced.
        soc: the chip's name.
        cost: of one call.
        repeats: how often it runs: more than once inside `lax.scan`.
        source: the file and line from which it was called.
        remark: what was assumed in pricing it, if anything.
        useful_share: the share of the problem's products that the layer needs. A transposed one
            also multiplies the zeros between its inputs.
        conversion_microseconds: the time of one call's layout conversions, which `cost` leaves out.
            A matrix product has none.
    """

    path: str
    problem: Conv3DProblem
    tiling: TConv3DApiTiling
    soc: str
    cost: Estimate
    repeats: int
    source: str = ""
    remark: str = ""
    useful_share: float = 1.0
    conversion_microseconds: float = 0.0

    def __repr__(self) -> str:
        time = f"{self.cost.microseconds:.1f} us{times(self.repeats)}"
        return f"<ListedConvolution: {self.path}, {time}>"

    @property
    def name(self) -> str:
        """The layer's name, which is the same as `path`."""
        return self.path

    @property
    def padding_waste(self) -> float:
        """The share of the cube's products that only fill up blocks, merged groups or gaps."""
        mode = MODES[self.problem.dtype]
        outputs, inputs = self.problem.weight_shape[:2]
        padded_inputs = geometry.c1(self.tiling, mode) * mode.c0
        padded_outputs = round_up(outputs, GRANULE)
        return 1 - self.useful_share * inputs * outputs / (padded_inputs * padded_outputs)


@dataclasses.dataclass(frozen=True, repr=False)
class ConvolutionList:
    """What `price` and `list_convolutions` give. Print it for a table.

    Attributes:
        layers: the calls, in order.
        left: the reason for each convolution that could not be priced, by its name.
        left_shares: the share of each of those in all the multiplications of the function.
        product_share: the same for the matrix products that the scope leaves out.
        scope: as it was given.
    """

    layers: tuple[ListedConvolution, ...]
    left: dict[str, str]
    left_shares: dict[str, float] = dataclasses.field(default_factory=dict)
    product_share: float = 0.0
    scope: str = "convolutions"

    @property
    def microseconds(self) -> float:
        """The time that the listed convolutions take, one after another."""
        return sum(float(layer.cost.microseconds) * layer.repeats for layer in self.layers)

    @property
    def conversion_microseconds(self) -> float:
        """The further time, if each convolution converts its three tensors at every call."""
        return sum(layer.conversion_microseconds * layer.repeats for layer in self.layers)

    @property
    def unpriced_share(self) -> float:
        """The share of the function's multiplications that `microseconds` leaves out."""
        return sum(self.left_shares.values()) + self.product_share

    @property
    def covered_share(self) -> float:
        """The share that it includes."""
        return max(1 - self.unpriced_share, 0)

    def __repr__(self) -> str:
        parts = [f"{len(self.layers)} call(s), {self.microseconds:.1f} us"]
        if self.left:
            parts.append(f"{len(self.left)} not counted")
        if self.unpriced_share > 0:
            parts.append(f"{self.unpriced_share:.0%} of the work unpriced")
        return f"<ConvolutionList: {'; '.join(parts)}>"

    def __str__(self) -> str:
        return self.explain()

    def _repr_html_(self) -> str:
        return self._table().html()

    def explain(self) -> str:
        """Put the list in words.

        Returns:
            A table with a row for each call, the total, and what was not counted.
        """
        return self._table().text()

    def records(self) -> list[dict[str, object]]:
        """Export the list, as for `json.dump` or `pandas.DataFrame`.

        Returns:
            Plain data for each call.
        """
        return [
            {
                "name": layer.name,
                "source": layer.source,
                "repeats": layer.repeats,
                "soc": layer.soc,
                "remark": layer.remark,
                "input_shape": list(layer.problem.input_shape),
                "weight_shape": list(layer.problem.weight_shape),
                "groups": layer.problem.groups,
                "microseconds": float(layer.cost.microseconds),
                "bottleneck": layer.cost.bottleneck,
                "limit": layer.cost.limit,
                "conversion_microseconds": layer.conversion_microseconds,
                "padding_waste": layer.padding_waste,
                "tiling": dict(vars(layer.tiling)),
            }
            for layer in self.layers
        ]

    def _table(self) -> Table:
        """Make the table, with a row for each call."""
        return Table(_TITLES, [_cells(layer) for layer in self.layers], self._notes())

    def _notes(self) -> list[str]:
        """List the total, what was assumed, and what was not counted."""
        if self.layers:
            chips = " and ".join(sorted({layer.soc for layer in self.layers}))
            notes = [f"Modelled total: {self.microseconds:.1f} us on {chips}."]
            if self.conversion_microseconds:
                notes.append(f"Layout conversion adds up to {self.conversion_microseconds:.1f} us.")
        else:
            notes = ["Found no Conv3d to price."]
        notes.append(coverage_text(self.covered_share, self.scope))
        for layer in self.layers:
            note = f"{layer.path}: {layer.remark}."
            # A layer that is called twice has two rows, but needs only one note.
            if layer.remark and note not in notes:
                notes.append(note)
        for name, reason in self.left.items():
            note = f"Not counted: {name}: {reason}"
            if name in self.left_shares:
                note += f" ({self.left_shares[name]:.1%} of the work)"
            notes.append(note)
        if self.product_share:
            notes.append(f"Not counted: matrix products ({self.product_share:.1%} of the work)")
        return notes


def _cells(layer: ListedConvolution) -> tuple[str, ...]:
    """Return one call's row of the table, in the order of `_TITLES`."""
    tiling = layer.tiling
    return (
        layer.path,
        ",".join(map(str, layer.problem.input_shape)),
        ",".join(map(str, layer.problem.weight_shape)),
        f"{tiling.mL0} x {tiling.kL0} x {tiling.nL0}",
        f"{layer.padding_waste:.0%}",
        str(layer.cost.limit),
        f"{float(layer.cost.microseconds):.1f}{times(layer.repeats)}",
        f"{layer.conversion_microseconds:.1f}" if layer.conversion_microseconds else "",
    )
