"""What a model's convolutions would cost on the chip."""

import dataclasses
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax

from ascendjax.conv.api import tiling_for
from ascendjax.conv.geometry import C0
from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.tiling import TConv3DApiTiling
from ascendjax.core.args import as_int
from ascendjax.core.arith import round_up
from ascendjax.core.chips import SocLike, get_soc
from ascendjax.nn.conv import Conv3d
from ascendjax.nn.swap import map_convolutions, swap_convolutions
from ascendjax.search.cost import Estimate, estimate


@dataclasses.dataclass(frozen=True)
class ListedConvolution:
    """One call of one layer."""

    path: str
    problem: Conv3DProblem
    tiling: TConv3DApiTiling
    soc: str
    cost: Estimate

    @property
    def padding_waste(self) -> float:
        """The share of the cube's products that only fill channels up to multiples of 16."""
        co, ci = self.problem.weight_shape[:2]
        return 1 - ci * co / (round_up(ci, C0) * round_up(co, C0))


@dataclasses.dataclass(frozen=True)
class ConvolutionList:
    """The calls in order, and the reason for each convolution that could not be priced."""

    layers: tuple[ListedConvolution, ...]
    left: dict[str, str]

    @property
    def microseconds(self) -> float:
        """Of the listed convolutions alone, one after another."""
        return sum(float(layer.cost.microseconds) for layer in self.layers)

    def explain(self) -> str:
        titles = ("Layer", "Input", "Weight", "mL0 x kL0 x nL0", "Padding waste", "Estimate, us")
        rows = [titles, *map(_cells, self.layers)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        chips = " and ".join(sorted({layer.soc for layer in self.layers}))
        total = f"Modelled total: {self.microseconds:.1f} us on {chips}."
        left = [f"Not counted: {path}: {reason}" for path, reason in self.left.items()]
        return "\n".join([*table, total, *left] if self.layers else ["No Conv3d ran.", *left])


def list_convolutions(
    model: Any, *args: Any, batch: int = 1, soc: SocLike | None = None, **kwargs: Any
) -> ConvolutionList:
    """Trace `model(*args, **kwargs)` for one example, computing nothing, and price each Conv3d.

    Equinox's layers are priced as if swapped. Arguments may be `jax.ShapeDtypeStruct`s. Calls are
    seen as they are traced, so one inside `lax.scan` or the model's own `vmap` counts once.

    Args:
        batch: examples per call on the chip.
        soc: by default, each layer's own.
    """
    batch, layers = as_int(batch, "list_convolutions: batch", low=1), []

    def watch(path: str, layer: Any) -> Any:
        def record(shape: tuple[int, ...]) -> None:
            problem, chip = layer.problem(shape, batch=batch), get_soc(soc or layer.soc)
            tiling = tiling_for("list_convolutions", problem, layer.tiling, chip)
            layers.append((path, problem, tiling, chip))

        return _Watched(layer, record) if isinstance(layer, Conv3d) else layer

    swapped, left = swap_convolutions(model, soc=soc or "A2")
    watched = map_convolutions(watch, swapped)
    eqx.filter_eval_shape(lambda model, *a, **k: model(*a, **k), watched, *args, **kwargs)
    listed = (
        ListedConvolution(path, problem, tiling, chip.name, estimate(tiling, problem, soc=chip))
        for path, problem, tiling, chip in layers
    )
    return ConvolutionList(tuple(listed), left)


class _Watched(eqx.Module):
    """Stands in for a layer, and reports the shapes that it is called with."""

    layer: Conv3d
    record: Callable[[tuple[int, ...]], None] = eqx.field(static=True)

    def __call__(self, x: jax.Array, **kwargs: Any) -> jax.Array:
        self.record(x.shape)
        return self.layer(x, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "layer"), name)


def _cells(layer: ListedConvolution) -> tuple[str, ...]:
    problem, t = layer.problem, layer.tiling
    return (
        layer.path,
        ",".join(map(str, problem.input_shape)),
        ",".join(map(str, problem.weight_shape)),
        f"{t.mL0} x {t.kL0} x {t.nL0}",
        f"{layer.padding_waste:.0%}",
        f"{float(layer.cost.microseconds):.1f}",
    )
