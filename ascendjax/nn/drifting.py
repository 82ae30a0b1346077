"""drift: where a function's emulated results depart from its plain ones, layer by layer."""

from __future__ import annotations

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
from jax import Array, lax

from ascendjax.conv.tiling.setting import Setting
from ascendjax.core.arith import AnyArray
from ascendjax.core.chips import SocLike
from ascendjax.core.dtypes import DTypeLike
from ascendjax.nn.emulation import emulate_site, setting_for, warn_of_missing_tilings
from ascendjax.nn.numerics import Numerics
from ascendjax.nn.tables import Table, times
from ascendjax.nn.tracing.interpreter import Interpreter, Replacement
from ascendjax.nn.tracing.program import Site, unique_names
from ascendjax.nn.tracing.trace import Trace, trace_with_names

_SAMPLE_SIZE = 2**16
"""The two runs are compared by at most so many values of each call's result."""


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
        """Give the output's error in a sentence, and any first overflow in another."""
        text = f"In {self.dtype}, the output's error is {self.output_error:.1e}."
        if self.first_overflow is None:
            return text
        first = self.layers[self.first_overflow]
        peaks = f"its operands reach {first.operand_peak:.3g}, and its result {first.peak:.3g}"
        return f"{text} {first.name} is the first to overflow: {peaks}."

    def _table(self) -> Table:
        """Make the table, with a note for each convolution that was not measured."""
        titles = ("Layer", "Adds", "So far", "Peak", "Of the limit", "Underflow")
        rows = [
            (
                layer.name + times(layer.calls),
                f"{layer.local_error:.1e}",
                f"{layer.error:.1e}",
                f"{layer.peak:.3g}",
                f"{100 * layer.peak_share:.2g}%",
                f"{layer.underflow:.1%}",
            )
            for layer in self.layers
        ]
        not_measured = [f"Not measured: {name}: {why}" for name, why in self.left.items()]
        return Table(titles, rows, [self._verdict(), *not_measured])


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

    def measure(*args: object, **kwargs: object) -> Drift:
        comparison = _Comparison(setting)
        trace = trace_with_names(fn, args, kwargs)
        warn_of_missing_tilings("drift", trace.program, setting)
        return comparison.report(trace)

    return measure


class _PlainCall(NamedTuple):
    """What is measured at one call of a convolution in the plain run."""

    plain: Array
    """A sample of its float32 result."""
    emulated: Array
    """The same sample of what the chip would give for the same operands."""
    peak: Array
    operand_peak: Array
    underflow: Array


class _Comparison:
    """A plain run of a traced function, an emulated one, and what their convolutions reported.

    Each convolution reports to the host as it runs, which works inside any loop or branch.
    """

    def __init__(self, setting: Setting) -> None:
        self.mode = setting.mode
        self.emulate = functools.partial(emulate_site, Numerics(setting.mode), setting.soc)
        self.limits = ml_dtypes.finfo(setting.mode.output_dtype)
        self.plain_calls = collections.defaultdict[Site, list[_PlainCall]](list)
        self.emulated_samples = collections.defaultdict[Site, list[np.ndarray]](list)
        # The sites that overflowed in the emulated run, in the order in which they did.
        self.overflowed: list[Site] = []

    def report(self, trace: Trace) -> Drift:
        """Make both runs, and compare them."""
        plain_outputs = _run(trace, self._plain_convolution)
        emulated_outputs = _run(trace, self._emulated_convolution)

        program = trace.program
        measured = [site for site in program.sites() if site in self.plain_calls]
        overflows = [measured.index(site) for site in self.overflowed if site in measured]
        left = list(program.left().items())
        for site in program.sites():
            if site.plan is not None:
                left.append((site.name, "it already runs as on the chip."))
        return Drift(
            layers=tuple(self._layer_drift(site) for site in measured),
            first_overflow=overflows[0] if overflows else None,
            output_error=_relative_error(emulated_outputs, plain_outputs),
            dtype=self.mode.name,
            left=unique_names(left),
        )

    def _plain_convolution(self, site: Site, x: Array, weight: Array, bias: Array | None) -> Array:
        """Convolve in float32, and report how the chip would differ on the same operands."""

        def keep(call: _PlainCall) -> None:
            self.plain_calls[site].append(jax.device_get(call))

        plain = _convolve_in_float32(site, x, weight, bias)
        emulated = self.emulate(site, x, weight, bias)
        smallest_normal = float(self.limits.smallest_normal)
        jax.debug.callback(keep, _measure_plain_call(x, weight, plain, emulated, smallest_normal))
        return plain.astype(site.dtype)

    def _emulated_convolution(
        self, site: Site, x: Array, weight: Array, bias: Array | None
    ) -> Array:
        """Convolve as the chip would, and report a sample of the result and any overflow."""

        def keep(sample: Array, overflows: Array) -> None:
            self.emulated_samples[site].append(np.asarray(sample))
            if overflows:
                self.overflowed.append(site)

        out = self.emulate(site, x, weight, bias)
        sample, overflows = _measure_emulated_call(x, weight, out)
        jax.debug.callback(keep, sample, overflows)
        return out

    def _layer_drift(self, site: Site) -> LayerDrift:
        """Sum up all the calls of one convolution."""
        calls = self.plain_calls[site]
        # The runs may take different branches, or leave a loop at different times.
        in_both_runs = zip(self.emulated_samples[site], calls, strict=False)
        peak = _worst([call.peak for call in calls])
        return LayerDrift(
            name=site.name,
            calls=len(calls),
            local_error=_worst([_relative_error(call.emulated, call.plain) for call in calls]),
            error=_worst([_relative_error(sample, call.plain) for sample, call in in_both_runs]),
            peak=peak,
            peak_share=peak / float(self.limits.max),
            operand_peak=_worst([call.operand_peak for call in calls]),
            underflow=_worst([call.underflow for call in calls]),
            overflows=site in self.overflowed,
        )


def _run(trace: Trace, replace: Replacement) -> np.ndarray:
    """Run a trace until every report has arrived, and return its float outputs as one vector."""
    outputs = Interpreter(replace).run(trace.program, *trace.arguments)
    jax.block_until_ready(outputs)
    jax.effects_barrier()
    vectors = [np.zeros(0)]
    for output in map(jnp.asarray, outputs):
        if jnp.issubdtype(output.dtype, jnp.floating):
            vectors.append(np.asarray(output).astype(float).ravel())
    return np.concatenate(vectors)


def _convolve_in_float32(site: Site, x: Array, weight: Array, bias: Array | None) -> Array:
    """Run a convolution as it was traced, but with every digit of float32."""
    params = site.equation.params
    out = lax.conv_general_dilated(
        jnp.float32(x),
        jnp.float32(weight),
        window_strides=params["window_strides"],
        padding=params["padding"],
        lhs_dilation=params["lhs_dilation"],
        rhs_dilation=params["rhs_dilation"],
        dimension_numbers=params["dimension_numbers"],
        feature_group_count=params["feature_group_count"],
        precision="highest",
    )
    if bias is None:
        return out
    channel_axis = params["dimension_numbers"].out_spec[1]
    return out + lax.broadcast_in_dim(jnp.float32(bias), out.shape, (channel_axis,))


def _sample(values: Array) -> Array:
    """Pick values as float32, from the same places in both runs."""
    flat = jnp.float32(values).ravel()
    if flat.size <= _SAMPLE_SIZE:
        return flat
    # A fixed stride might always meet the same channel.
    return flat[np.random.default_rng(0).integers(flat.size, size=_SAMPLE_SIZE)]


@jax.jit
def _measure_plain_call(
    x: Array, weight: Array, plain: Array, emulated: Array, smallest_normal: float
) -> _PlainCall:
    """Reduce a call's tensors to the few values that go to the host."""
    input_peak = jnp.float32(jnp.abs(x).max())
    weight_peak = jnp.float32(jnp.abs(weight).max())
    underflows = (plain != 0) & (jnp.abs(plain) < smallest_normal)
    return _PlainCall(
        plain=_sample(plain),
        emulated=_sample(emulated),
        peak=jnp.abs(plain).max(),
        operand_peak=jnp.maximum(input_peak, weight_peak),
        underflow=underflows.mean(),
    )


@jax.jit
def _measure_emulated_call(x: Array, weight: Array, out: Array) -> tuple[Array, Array]:
    """Return a sample of the result, and whether finite operands gave one that is not finite."""
    operands_are_finite = jnp.isfinite(x).all() & jnp.isfinite(weight).all()
    return _sample(out), operands_are_finite & ~jnp.isfinite(out).all()


def _worst(figures: Sequence[Any]) -> float:
    """Return the largest figure. It is NaN if any figure is, or if there is none."""
    return float(np.max(figures)) if figures else math.nan


def _relative_error(emulated: AnyArray, plain: AnyArray) -> float:
    """Return the length of the difference over the length of `plain`, or 0 if they are equal."""
    reference = np.asarray(plain, float)
    with np.errstate(all="ignore"):
        difference = np.linalg.norm(np.asarray(emulated, float) - reference)
        if difference == 0:
            return 0.0
        return float(difference / np.linalg.norm(reference))
