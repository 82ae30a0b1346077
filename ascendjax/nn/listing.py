"""The report of what a function's convolutions would cost on the chip."""

from __future__ import annotations

import dataclasses

from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.struct import TConv3DApiTiling
from ascendjax.core.arith import round_up
from ascendjax.cube.mode import GRANULE
from ascendjax.nn.tables import Table
from ascendjax.search.cost import Estimate


@dataclasses.dataclass(frozen=True, repr=False)
class ListedConvolution:
    """One call of one layer.

    Attributes:
        path: the place of the layer's weight in the model, or else its `source`.
        problem: the convolution that the chip runs for it.
        tiling: the one that was priced.
        soc: the chip's name.
        cost: of one call.
        repeats: how often it runs: more than once inside `lax.scan`.
        source: the file and line from which it was called.
        remark: what was assumed in pricing it, if anything.
    """

    path: str
    problem: Conv3DProblem
    tiling: TConv3DApiTiling
    soc: str
    cost: Estimate
    repeats: int
    source: str = ""
    remark: str = ""

    def __repr__(self) -> str:
        repeats = f" x {self.repeats}" if self.repeats > 1 else ""
        return f"<ListedConvolution: {self.path}, {self.cost.microseconds:.1f} us{repeats}>"

    @property
    def name(self) -> str:
        """The same as `path`."""
        return self.path

    @property
    def padding_waste(self) -> float:
        """The share of the cube's products that only fill up blocks, or merged groups."""
        (co, ci), p = self.problem.weight_shape[:2], self.problem.precision
        inputs = geometry.c1(self.tiling, p) * p.c0
        return 1 - ci * co / (inputs * round_up(co, GRANULE))


@dataclasses.dataclass(frozen=True, repr=False)
class ConvolutionList:
    """What `price` and `list_convolutions` give. Print it for a table.

    Attributes:
        layers: the calls, in order.
        left: the reason for each convolution that could not be priced, by its name.
        left_shares: the share of each of those in all the multiplications of the function.
        product_share: the same for its matrix products together, which are never priced.
    """

    layers: tuple[ListedConvolution, ...]
    left: dict[str, str]
    left_shares: dict[str, float] = dataclasses.field(default_factory=dict)
    product_share: float = 0.0

    @property
    def microseconds(self) -> float:
        """Of the listed convolutions alone, one after another."""
        return sum(float(layer.cost.microseconds) * layer.repeats for layer in self.layers)

    @property
    def unpriced_share(self) -> float:
        """Of the multiplications, those that `microseconds` leaves out."""
        return sum(self.left_shares.values()) + self.product_share

    def __repr__(self) -> str:
        left = f"; {len(self.left)} not counted" if self.left else ""
        left += f"; {self.unpriced_share:.0%} of the work unpriced" * (self.unpriced_share > 0)
        return f"<ConvolutionList: {len(self.layers)} call(s), {self.microseconds:.1f} us{left}>"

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
                **{
                    key: getattr(layer, key)
                    for key in ("name", "source", "repeats", "soc", "remark")
                },
                "input_shape": list(layer.problem.input_shape),
                "weight_shape": list(layer.problem.weight_shape),
                "groups": layer.problem.groups,
                "microseconds": float(layer.cost.microseconds),
                "bottleneck": layer.cost.bottleneck,
                "padding_waste": layer.padding_waste,
                "tiling": dict(vars(layer.tiling)),
            }
            for layer in self.layers
        ]

    def _table(self) -> Table:
        titles = ("Layer", "Input", "Weight", "mL0 x kL0 x nL0", "Padding waste", "Bottleneck")
        chips = " and ".join(sorted({layer.soc for layer in self.layers}))
        total = f"Modelled total: {self.microseconds:.1f} us on {chips}."
        notes = [total if self.layers else "Found no Conv3d to price."]
        notes += dict.fromkeys(
            f"{layer.path}: {layer.remark}." for layer in self.layers if layer.remark
        )
        for name, reason in self.left.items():
            share = (
                f" ({self.left_shares[name]:.1%} of the work)" if name in self.left_shares else ""
            )
            notes.append(f"Not counted: {name}: {reason}{share}")
        if self.product_share:
            notes.append(f"Not counted: matrix products ({self.product_share:.1%} of the work)")
        return Table((*titles, "Estimate, us"), list(map(_cells, self.layers)), notes)


def _cells(layer: ListedConvolution) -> tuple[str, ...]:
    problem, t = layer.problem, layer.tiling
    return (
        layer.path,
        ",".join(map(str, problem.input_shape)),
        ",".join(map(str, problem.weight_shape)),
        f"{t.mL0} x {t.kL0} x {t.nL0}",
        f"{layer.padding_waste:.0%}",
        str(layer.cost.bottleneck),
        f"{float(layer.cost.microseconds):.1f}" + f" x {layer.repeats}" * (layer.repeats > 1),
    )
