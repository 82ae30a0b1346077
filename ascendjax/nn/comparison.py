"""What `drift` measures in a float32 run and an emulated one, whichever framework makes them.

*Blame* takes one backward pass. The output's error is pulled back through the emulated run, which
gives each layer a gradient. Its dot product with the error that the layer adds is, to first order,
that layer's part of the output's squared error.
"""

import collections
import math
from collections.abc import Sequence
from typing import NamedTuple

import ml_dtypes
import numpy as np
import numpy.typing as npt

from ascendjax.nn.drift_report import Drift, LayerDrift
from ascendjax.nn.kernels import Emulation
from ascendjax.nn.sites import Role, Scope, Site, covered_share, reasons_left, unique_names

_SAMPLE_SIZE = 2**16
"""The two runs are compared by at most so many values of each call's result."""


class _Range(NamedTuple):
    """How the values of one tensor lie within a type's range."""

    peak: float
    typical: float
    """Their root mean square."""
    underflow: float
    overflow: float


class _PlainCall(NamedTuple):
    """What is measured at one call of a site in the float32 run."""

    sample: np.ndarray
    local_error: float
    result: _Range
    operands: tuple[_Range, ...]


class Comparison:
    """Collects what the sites report as they run, and makes a `Drift` of it."""

    def __init__(self, emulation: Emulation) -> None:
        self.emulation = emulation
        self._limits = ml_dtypes.finfo(emulation.mode.output_dtype)
        self._plain_calls = collections.defaultdict[Site, list[_PlainCall]](list)
        self._emulated_samples = collections.defaultdict[Site, list[np.ndarray]](list)
        # The sites that overflowed in the emulated run, in the order in which they did.
        self._overflowed: list[Site] = []
        self._blame = collections.defaultdict[Site, float](float)
        self._output_errors: tuple[float, ...] = ()
        self.why_no_blame = ""
        """A front end sets this if it cannot pull the output's error back."""

    def plain_call(
        self,
        site: Site,
        operands: Sequence[npt.ArrayLike],
        plain: npt.ArrayLike,
        emulated: npt.ArrayLike,
    ) -> None:
        """Note a call in the float32 run, with what the chip would give for the same operands."""
        sample = _sample(plain)
        call = _PlainCall(
            sample=sample,
            local_error=_relative_error(_sample(emulated), sample),
            result=self._range(plain),
            operands=tuple(map(self._range, operands)),
        )
        self._plain_calls[site].append(call)

    def emulated_call(
        self, site: Site, operands: Sequence[npt.ArrayLike], out: npt.ArrayLike
    ) -> None:
        """Note a call in the emulated run."""
        self._emulated_samples[site].append(_sample(out))
        if not np.isfinite(out).all() and all(np.isfinite(each).all() for each in operands):
            self._overflowed.append(site)

    def outputs(
        self, plain: Sequence[npt.ArrayLike], emulated: Sequence[npt.ArrayLike]
    ) -> list[np.ndarray] | None:
        """Note the float outputs of both runs.

        Returns:
            The gradient to pull back from each output, or None if there is no error to share out.
            Each output counts by its own relative error, so that a large one hides no other.
        """
        pairs = list(zip(emulated, plain, strict=True))
        self._output_errors = tuple(_relative_error(*pair) for pair in pairs)
        total = sum(error**2 for error in self._output_errors)
        if not math.isfinite(total):
            self.why_no_blame = "the output's error is not finite"
        if not 0 < total < math.inf:
            return None
        gradients = []
        for (out, right), error in zip(pairs, self._output_errors, strict=True):
            difference = _difference(out, right)
            weight = error**2 / total / np.vdot(difference, difference) if error else 0
            gradients.append((weight * difference).astype(np.float32))
        return gradients

    def add_blame(self, site: Site, share: npt.ArrayLike) -> None:
        """Note the dot product of one call's gradient with the error that it added."""
        self._blame[site] += float(np.asarray(share))

    def _range(self, values: npt.ArrayLike) -> _Range:
        sizes = np.abs(np.asarray(values, np.float32)).ravel()
        nonzero = max(int(np.count_nonzero(sizes)), 1)
        is_small = (sizes > 0) & (sizes < float(self._limits.smallest_normal))
        return _Range(
            peak=float(sizes.max()),
            typical=math.sqrt(np.square(_sample(sizes), dtype=float).mean()),
            underflow=int(is_small.sum()) / nonzero,
            overflow=int((sizes > float(self._limits.max)).sum()) / nonzero,
        )

    def report(self, sites: Sequence[Site]) -> Drift:
        """Sum up both runs."""
        scope = self.emulation.scope
        measured = [site for site in dict.fromkeys(sites) if site in self._plain_calls]
        overflows = [measured.index(site) for site in self._overflowed if site in measured]
        left = list(reasons_left(sites, scope).items())
        left += [(site.name, "it already runs as on the chip.") for site in sites if site.is_own]
        layers = tuple(map(self._layer_drift, measured))
        other_blame = 0.0
        if scope is Scope.MODEL and any(self._output_errors):
            other_blame = math.nan if self.why_no_blame else 1 - sum(each.blame for each in layers)
        return Drift(
            layers=layers,
            first_overflow=overflows[0] if overflows else None,
            output_error=_worst(self._output_errors or [0.0]),
            dtype=self.emulation.mode.name,
            left=unique_names(left),
            scope=scope.value,
            covered_share=covered_share(sites, scope),
            output_errors=self._output_errors,
            other_blame=other_blame,
            why_no_blame=self.why_no_blame,
            loss_scales=self._loss_scales(measured),
        )

    def _layer_drift(self, site: Site) -> LayerDrift:
        """Sum up all the calls of one site."""
        calls = self._plain_calls[site]
        # The runs may take different branches, or leave a loop at different times.
        in_both_runs = zip(self._emulated_samples[site], calls, strict=False)
        peak = _worst([call.result.peak for call in calls])
        ranges = self._gradient_ranges(site) or [
            each for call in calls for each in (call.result, *call.operands)
        ]
        return LayerDrift(
            name=site.name,
            calls=len(calls),
            local_error=_worst([call.local_error for call in calls]),
            error=_worst([_relative_error(sample, call.sample) for sample, call in in_both_runs]),
            peak=peak,
            peak_share=peak / float(self._limits.max),
            operand_peak=_worst([each.peak for call in calls for each in call.operands]),
            underflow=_worst([each.underflow for each in ranges]),
            overflows=site in self._overflowed,
            blame=math.nan if self.why_no_blame else self._blame[site],
            role=site.role.value,
            overflow=_worst([each.overflow for each in ranges]),
            is_kept=self.emulation.keeps(site.layer),
        )

    def _gradient_ranges(self, site: Site) -> list[_Range]:
        """Return the ranges of the gradients that go into a site, and that come out of it."""
        if site.role is Role.FORWARD:
            return []
        calls = self._plain_calls[site]
        return [
            each for call in calls for each in (call.result, call.operands[site.gradient_operand])
        ]

    def _loss_scales(self, sites: Sequence[Site]) -> tuple[float, float] | None:
        """Return the lowest and the highest power of two by which the loss may be multiplied.

        Once a gradient's typical value is a normal number, underflow costs no more than rounding.
        """
        ranges = [
            each
            for site in sites
            if not self.emulation.keeps(site.layer)
            for each in self._gradient_ranges(site)
            if 0 < each.typical < math.inf and each.peak < math.inf
        ]
        if not ranges:
            return None
        lowest = float(self._limits.smallest_normal) / min(each.typical for each in ranges)
        highest = float(self._limits.max) / max(each.peak for each in ranges)
        return 2.0 ** math.ceil(math.log2(lowest)), 2.0 ** math.floor(math.log2(highest))


def _sample(values: npt.ArrayLike) -> np.ndarray:
    """Copy values as float32, from the same places in both runs."""
    flat = np.asarray(values).ravel()
    if flat.size > _SAMPLE_SIZE:
        # A fixed stride might always meet the same channel.
        flat = flat[np.random.default_rng(0).integers(flat.size, size=_SAMPLE_SIZE)]
    return flat.astype(np.float32)


def _worst(figures: Sequence[float]) -> float:
    """Return the largest figure. It is NaN if any figure is, or if there is none."""
    return float(np.max(figures)) if figures else math.nan


def _difference(emulated: npt.ArrayLike, plain: npt.ArrayLike) -> np.ndarray:
    """Subtract in float64. Equal infinities, as in a mask, do not differ."""
    out = np.asarray(emulated, float)
    right = np.asarray(plain, float)
    with np.errstate(invalid="ignore"):
        return np.where(out == right, 0, out - right)


def _relative_error(emulated: npt.ArrayLike, plain: npt.ArrayLike) -> float:
    """Return the length of the difference over the length of `plain`, or 0 if they are equal."""
    if np.shape(emulated) != np.shape(plain):
        return math.nan
    right = np.asarray(plain, float)
    with np.errstate(all="ignore"):
        difference = np.linalg.norm(_difference(emulated, right))
        return float(difference / np.linalg.norm(right[np.isfinite(right)])) if difference else 0.0
