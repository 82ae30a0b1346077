"""drift: where a function's emulated results part from its plain ones, layer by layer."""

from __future__ import annotations

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
from jax import Array, lax

from ascendjax.conv.tiling.setting import Setting
from ascendjax.core.chips import SocLike
from ascendjax.core.dtypes import DTypeLike
from ascendjax.nn.emulation import as_on_the_chip, setting_for
from ascendjax.nn.numerics import Numerics
from ascendjax.nn.tables import Table
from ascendjax.nn.tracing.atoms import array_type
from ascendjax.nn.tracing.interpreter import Interpreter
from ascendjax.nn.tracing.program import Site, Trace, trace_with_names, unique_names

_MOST_KEPT = 2**16
"""Values of each call's result, by which the two runs are compared."""


@dataclasses.dataclass(frozen=True)
class LayerDrift:
    """One convolution. An error is a difference's root mean square, over that of the plain values.

    In a loop, each figure is the worst of its calls.

    Attributes:
        name: the place of its weight in the model, or else its source line.
        calls: how often it ran.
        local_error: what this layer adds: its result against float32's, on the plain run's input.
        error: its result in the emulated run against that in the plain run.
        peak: the largest absolute value of its plain result.
        peak_share: that, as a share of the type's largest value.
        operand_peak: the largest absolute value of its plain input and weight.
        underflow: the share of its plain results that are not zero, but below the normal range.
        overflows: whether, in the emulated run, it made finite operands into something else.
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


@dataclasses.dataclass(frozen=True, repr=False)
class Drift:
    """What `drift` gives. Print it for a table.

    Attributes:
        layers: the convolutions that ran, in the function's order.
        first_overflow: the index among them of the first to overflow, or None.
        output_error: the error of the function's own result.
        dtype: the numerics that were emulated.
        left: the reason for each convolution that was not measured, by its name.
    """

    layers: tuple[LayerDrift, ...]
    first_overflow: int | None
    output_error: float
    dtype: str
    left: dict[str, str]

    def __repr__(self) -> str:
        return f"<Drift: {len(self.layers)} layer(s). {self._verdict()}>"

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
        text = f"In {self.dtype}, the output's error is {self.output_error:.1e}."
        if self.first_overflow is None:
            return text
        first = self.layers[self.first_overflow]
        peaks = f"its operands reach {first.operand_peak:.3g}, and its result {first.peak:.3g}"
        return f"{text} {first.name} is the first to overflow: {peaks}."

    def _table(self) -> Table:
        rows = [
            (
                layer.name + f" x {layer.calls}" * (layer.calls > 1),
                *(f"{error:.1e}" for error in (layer.local_error, layer.error)),
                f"{layer.peak:.3g}",
                f"{100 * layer.peak_share:.2g}%",
                f"{layer.underflow:.1%}",
            )
            for layer in self.layers
        ]
        notes = [
            self._verdict(),
            *(f"Not measured: {name}: {why}" for name, why in self.left.items()),
        ]
        return Table(("Layer", "Adds", "So far", "Peak", "Of the limit", "Underflow"), rows, notes)


def drift(
    fn: Callable[..., object],
    *,
    dtype: DTypeLike = "float16",
    hf32: bool = False,
    soc: SocLike = "A2",
) -> Callable[..., Drift]:
    """Run a JAX function plainly and as `emulate` does, and compare them at every convolution.

    Args:
        fn: any function that `jax.jit` could trace, such as an Equinox or Flax model.
        dtype: float16, bfloat16 or float32.
        hf32: with float32, round the operands to 11 mantissa bits.
        soc: the chip.

    Returns:
        A function with the arguments of `fn`, to be called outside `jit`. It gives the `.layers`
        with their errors and peaks, and the index of the `.first_overflow`.
    """
    setting = setting_for("drift", fn, dtype, hf32, soc)
    return lambda *args, **kwargs: _TwoRuns(setting).compare(trace_with_names(fn, args, kwargs))


class _TwoRuns:
    """Each convolution reports to the host as it runs, which works inside any loop or branch."""

    def __init__(self, setting: Setting) -> None:
        self.setting, self.limits = setting, ml_dtypes.finfo(setting.dtype)
        self.emulated = functools.partial(as_on_the_chip, Numerics(setting.mode), setting.soc)
        self.plain_calls = collections.defaultdict[Site, list[dict[str, np.ndarray]]](list)
        self.samples = collections.defaultdict[Site, list[np.ndarray]](list)
        self.overflowed: list[Site] = []

    def compare(self, trace: Trace) -> Drift:
        results = []
        for replace in (self._plainly, self._emulating):
            results.append(
                jax.block_until_ready(Interpreter(replace).run(trace.program, *trace.arguments))
            )
            jax.effects_barrier()
        sites = [site for site in trace.program.sites() if site in self.plain_calls]
        first = next((sites.index(site) for site in self.overflowed if site in sites), None)
        plain, ours = (_floats(result) for result in results)
        own = [
            (site.name, "it already runs as on the chip.")
            for site in trace.program.sites()
            if site.plan
        ]
        left = unique_names([*trace.program.left().items(), *own])
        name = self.setting.mode.name
        return Drift(tuple(map(self._layer, sites)), first, _error(ours, plain), name, left)

    def _plainly(self, site: Site, x: Array, weight: Array, bias: Array | None) -> Array:
        out, ours = _in_float32(site, x, weight, bias), self.emulated(site, x, weight, bias)
        figures = _figures(x, weight, out, ours, float(self.limits.smallest_normal))
        jax.debug.callback(
            lambda values: self.plain_calls[site].append(jax.device_get(values)), figures
        )
        return out.astype(array_type(site.equation.outvars[0]).dtype)

    def _emulating(self, site: Site, x: Array, weight: Array, bias: Array | None) -> Array:
        def keep(sample: Array, overflows: Array) -> None:
            self.samples[site].append(np.asarray(sample))
            self.overflowed += [site] * bool(overflows)

        out = self.emulated(site, x, weight, bias)
        jax.debug.callback(keep, *_emulated_figures(x, weight, out))
        return out

    def _layer(self, site: Site) -> LayerDrift:
        calls = self.plain_calls[site]

        def worst(name: str) -> float:
            return float(np.max([call[name] for call in calls]))

        # The runs may take different branches, or leave a loop at different times.
        pairs = zip(self.samples[site], calls, strict=False)
        return LayerDrift(
            name=site.name,
            calls=len(calls),
            local_error=float(np.max([_error(call["ours"], call["plain"]) for call in calls])),
            error=float(np.max([_error(ours, call["plain"]) for ours, call in pairs] or math.nan)),
            peak=worst("peak"),
            peak_share=worst("peak") / float(self.limits.max),
            operand_peak=worst("operand_peak"),
            underflow=worst("underflow"),
            overflows=site in self.overflowed,
        )


def _in_float32(site: Site, x: Array, weight: Array, bias: Array | None) -> Array:
    names = ("window_strides", "padding", "lhs_dilation", "rhs_dilation", "dimension_numbers")
    given = {name: site.equation.params[name] for name in (*names, "feature_group_count")}
    out = lax.conv_general_dilated(
        jnp.float32(x), jnp.float32(weight), **given, precision="highest"
    )
    if bias is None:
        return out
    return out + lax.broadcast_in_dim(
        jnp.float32(bias), out.shape, given["dimension_numbers"].out_spec[1:2]
    )


def _sample(values: Array) -> Array:
    """The same places in both runs. A fixed stride might always meet the same channel."""
    flat = jnp.float32(values).ravel()
    return (
        flat
        if flat.size <= _MOST_KEPT
        else flat[np.random.default_rng(0).integers(flat.size, size=_MOST_KEPT)]
    )


@jax.jit
def _figures(x: Array, weight: Array, out: Array, ours: Array, least: float) -> dict[str, Array]:
    return {
        "plain": _sample(out),
        "ours": _sample(ours),
        "peak": jnp.abs(out).max(),
        "operand_peak": jnp.maximum(*(jnp.float32(jnp.abs(each).max()) for each in (x, weight))),
        "underflow": ((out != 0) & (jnp.abs(out) < least)).mean(),
    }


@jax.jit
def _emulated_figures(x: Array, weight: Array, out: Array) -> tuple[Array, Array]:
    return _sample(out), jnp.isfinite(x).all() & jnp.isfinite(weight).all() & ~jnp.isfinite(
        out
    ).all()


def _floats(results: Sequence[Any]) -> np.ndarray:
    arrays = (
        each for each in map(jnp.asarray, results) if jnp.issubdtype(each.dtype, jnp.floating)
    )
    return np.concatenate(
        [np.zeros(0), *(np.asarray(each).astype(float).ravel() for each in arrays)]
    )


def _error(ours: np.ndarray, plain: np.ndarray) -> float:
    with np.errstate(all="ignore"):
        difference = np.linalg.norm(ours.astype(float) - plain)
        return float(difference and difference / np.linalg.norm(plain.astype(float)))
