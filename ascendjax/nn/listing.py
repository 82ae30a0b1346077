"""What a model's convolutions would cost on the chip."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator

import equinox as eqx
import jax
from jax.ad_checkpoint import checkpoint_name

from ascendjax.conv.precision import GRANULE
from ascendjax.conv.problem import Conv3DProblem
from ascendjax.conv.tiling import geometry
from ascendjax.conv.tiling.heuristic import tiling_for
from ascendjax.conv.tiling.struct import TConv3DApiTiling
from ascendjax.core.args import as_int
from ascendjax.core.arith import round_up
from ascendjax.core.chips import SocLike, get_soc
from ascendjax.core.words import ArrayLike, to_jax
from ascendjax.nn.conv import Conv3d
from ascendjax.nn.swap import map_convolutions, swap_convolutions
from ascendjax.search.cost import Estimate, estimate


@dataclasses.dataclass(frozen=True, repr=False)
class ListedConvolution:
    """One call of one layer.

    Attributes:
        path: the layer's place in the model.
        problem: the convolution that it runs.
        tiling: its own, else `get_tiling`'s.
        soc: the chip's name.
        cost: of one call.
        repeats: how often it runs: more than once inside `lax.scan`.
    """

    path: str
    problem: Conv3DProblem
    tiling: TConv3DApiTiling
    soc: str
    cost: Estimate
    repeats: int

    def __repr__(self) -> str:
        repeats = f" x {self.repeats}" if self.repeats > 1 else ""
        return f"<ListedConvolution: {self.path}, {self.cost.microseconds:.1f} us{repeats}>"

    @property
    def padding_waste(self) -> float:
        """The share of the cube's products that only fill up blocks, or merged groups."""
        (co, ci), p = self.problem.weight_shape[:2], self.problem.precision
        inputs = geometry.c1(self.tiling, p) * p.c0
        return 1 - ci * co / (inputs * round_up(co, GRANULE))


@dataclasses.dataclass(frozen=True, repr=False)
class ConvolutionList:
    """What `list_convolutions` gives.

    Attributes:
        layers: the calls, in order.
        left: the reason for each convolution that could not be priced, by its path.
    """

    layers: tuple[ListedConvolution, ...]
    left: dict[str, str]

    @property
    def microseconds(self) -> float:
        """Of the listed convolutions alone, one after another."""
        return sum(float(layer.cost.microseconds) * layer.repeats for layer in self.layers)

    def __repr__(self) -> str:
        left = f"; {len(self.left)} not counted" if self.left else ""
        return f"<ConvolutionList: {len(self.layers)} call(s), {self.microseconds:.1f} us{left}>"

    def explain(self) -> str:
        """Put the list in words.

        Returns:
            A table with a row for each call, the total, and what was not counted.
        """
        titles = ("Layer", "Input", "Weight", "mL0 x kL0 x nL0", "Padding waste", "Estimate, us")
        rows = [titles, *map(_cells, self.layers)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        chips = " and ".join(sorted({layer.soc for layer in self.layers}))
        total = f"Modelled total: {self.microseconds:.1f} us on {chips}."
        left = [f"Not counted: {path}: {reason}" for path, reason in self.left.items()]
        return "\n".join(
            [*table, total, *left] if self.layers else ["Found no Conv3d to price.", *left]
        )


def list_convolutions(
    model: Callable[..., object],
    *args: object,
    batch: int = 1,
    soc: SocLike | None = None,
    **kwargs: object,
) -> ConvolutionList:
    """Trace `model(*args, **kwargs)` in inference mode, computing nothing, and price each Conv3d.

    Equinox's layers are priced as if swapped. Arguments may be `jax.ShapeDtypeStruct`s. Every
    branch of a `cond` counts, and the body of a `while_loop` counts once.

    Args:
        model: an Equinox module.
        *args: its positional arguments.
        batch: examples per call on the chip. The model's own `vmap` multiplies it.
        soc: the chip; by default, each layer's own.
        **kwargs: the model's keyword arguments.

    Returns:
        The `.layers` with their costs, the total `.microseconds`, and what was `.left` out.
    """
    batch = as_int(batch, "list_convolutions: batch", low=1)
    calls: dict[str, tuple[str, Conv3d, tuple[int, ...]]] = {}

    def watch(path: str, layer: object) -> object:
        if not isinstance(layer, Conv3d):
            return layer

        def mark(x: jax.Array) -> jax.Array:
            name = f"ascendjax call {len(calls)}"
            calls[name] = path, layer, x.shape
            return checkpoint_name(x, name)

        return _Watched(layer, mark)

    def priced(name: str, size: int, repeats: int) -> ListedConvolution:
        path, layer, shape = calls[name]
        problem = layer.problem(shape, batch=batch * size // math.prod(shape))
        chip = get_soc(soc or layer.soc)
        tiling = tiling_for("list_convolutions", problem, layer.tiling, chip)
        cost = estimate(tiling, problem, soc=chip)
        return ListedConvolution(path, problem, tiling, chip.name, cost, repeats)

    swapped, left = swap_convolutions(eqx.nn.inference_mode(model), soc=soc or "A2")
    trace = eqx.filter_make_jaxpr(lambda model, args, kwargs: model(*args, **kwargs))
    program = trace(map_convolutions(watch, swapped), args, kwargs)[0]
    layers = (priced(name, *rest) for name, *rest in _marks(program, 1) if name in calls)
    return ConvolutionList(tuple(layers), left)


class _Watched(Conv3d):
    """A layer that marks its input in the trace. Counting its calls would miss cached ones."""

    mark: Callable[[jax.Array], jax.Array] = eqx.field(static=True)

    def __init__(self, layer: Conv3d, mark: Callable[[jax.Array], jax.Array]) -> None:
        for field in dataclasses.fields(layer):
            setattr(self, field.name, getattr(layer, field.name))
        self.mark = mark

    def __call__(self, x: ArrayLike, *, key: jax.Array | None = None) -> jax.Array:
        return super().__call__(self.mark(to_jax(x)))


def _marks(program: object, repeats: int) -> Iterator[tuple[str, int, int]]:
    """Each named value's name, its size, and how often the scans around it run."""
    for equation in getattr(program, "eqns", ()):
        kind, parameters = equation.primitive.name, equation.params
        if kind == "name":
            yield parameters["name"], equation.outvars[0].aval.size, repeats
        for inner in jax.tree.leaves(parameters):
            yield from _marks(inner, repeats * (parameters["length"] if kind == "scan" else 1))


def _cells(layer: ListedConvolution) -> tuple[str, ...]:
    problem, t = layer.problem, layer.tiling
    return (
        layer.path,
        ",".join(map(str, problem.input_shape)),
        ",".join(map(str, problem.weight_shape)),
        f"{t.mL0} x {t.kL0} x {t.nL0}",
        f"{layer.padding_waste:.0%}",
        f"{float(layer.cost.microseconds):.1f}" + f" x {layer.repeats}" * (layer.repeats > 1),
    )
