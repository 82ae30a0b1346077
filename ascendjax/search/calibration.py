"""calibrate: fit the cost model's constants to measured times."""

from __future__ import annotations

import dataclasses
import math
import numbers
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, cast

import jax
import numpy as np
from scipy.optimize import least_squares

from ascendjax.conv.problem import Conv3DProblem, require_problem
from ascendjax.conv.tiling.setting import resolve_setting
from ascendjax.conv.tiling.struct import TConv3DApiTiling, as_static
from ascendjax.core.arith import Real
from ascendjax.core.chips import CalibratedSoc, PipeRates, Soc, SocLike, calibrated, get_soc
from ascendjax.core.errors import AscendError
from ascendjax.search.cost import estimate_in
from ascendjax.search.counts import count_work
from ascendjax.search.timing import BlockJob, Cycles, block_cycles, block_job

FITTED = (
    "gm_rate",
    "gm_shared_rate",
    "gm_copy_overhead",
    "cube_step_overhead",
    "l0_load_overhead",
    "startup",
)
"""The fields of `PipeRates` that a fit may change."""

MAX_MEASUREMENTS = 10_000
_MOST_FOLDS = 20

_PRIOR_WEIGHT = 0.1
"""At this weight, doubling a constant costs as much as an error of 7% on one measurement."""

_OUTLIER_ERROR = 0.1
"""Errors beyond this count in proportion, not squared, so that one bad time does little harm."""

_WORST_FIT = 1.5
"""A time that the fitted model misses by more than this factor gets a warning."""

_MOST_LOG_FACTOR = 5
"""The logarithm of the largest factor by which a fit may change a constant."""


class Measured(NamedTuple):
    """One run of a kernel on a device."""

    problem: Conv3DProblem
    tiling: TConv3DApiTiling
    microseconds: Mapping[str, float]
    """The "total" time, and the busy time of any pipes, under their names in `Cycles`."""


class Fit:
    """A least-squares fit of the constants in `FITTED` to some runs.

    Args:
        runs: the measurements.
        chip: the chip that they ran on. Its own constants are the prior.
        prior_weight: how strongly the fit is pulled toward those. It may have an entry for each.
    """

    def __init__(
        self, runs: Sequence[Measured], chip: Soc, prior_weight: float | np.ndarray = _PRIOR_WEIGHT
    ) -> None:
        self.chip = chip
        self._prior_weight = prior_weight

        # What the cores do depends on no constant, so it is counted only once.
        jobs = []
        rounds = []
        for run in runs:
            setting = resolve_setting("calibrate", run.problem, chip)
            # This also refuses a tiling that has no price, or that is for another layer.
            rounds.append(estimate_in(setting, run.tiling, run.problem).rounds)
            counts = count_work(run.tiling, setting.mode, setting.batch, setting.bias_bytes)
            jobs.append(block_job(run.tiling, setting.mode, setting.batch, counts.largest_block))
        self._jobs: BlockJob = jax.tree.map(_as_column, *jobs)
        self._rounds = np.array(rounds)

        # The table has a row for each field of `Cycles`, and a column for each run.
        self._measured = np.array(
            [[run.microseconds.get(name, np.nan) for run in runs] for name in Cycles._fields]
        )

    def errors(self, pipes: PipeRates) -> Cycles:
        """Return the model's relative error on each run. It is NaN where nothing was measured."""
        chip = dataclasses.replace(self.chip, pipes=pipes)
        cycles = block_cycles(self._jobs, chip).times(cast(Real, self._rounds)).with_startup(chip)
        microseconds = np.array(cycles) / chip.mhz
        return Cycles._make(microseconds / self._measured - 1)

    def pipes(self, without: slice | None = None) -> PipeRates:
        """Fit the constants to all runs but those in `without`.

        A constant about which the times say nothing stays at the chip's own value.
        """
        is_used = np.isfinite(self._measured)
        if without is not None:
            is_used[:, without] = False

        def residuals(log_factors: np.ndarray) -> np.ndarray:
            errors = np.array(self.errors(self._scale_pipes(log_factors)))
            return np.append(np.log1p(errors[is_used]), self._prior_weight * log_factors)

        solution = least_squares(
            residuals,
            x0=np.zeros(len(FITTED)),
            bounds=(-_MOST_LOG_FACTOR, _MOST_LOG_FACTOR),
            loss="soft_l1",
            f_scale=_OUTLIER_ERROR,
        )
        return self._scale_pipes(solution.x)

    def _scale_pipes(self, log_factors: np.ndarray) -> PipeRates:
        """Multiply each of the chip's constants in `FITTED` by a factor, given as its logarithm."""
        values = {
            name: getattr(self.chip.pipes, name) * math.exp(log_factor)
            for name, log_factor in zip(FITTED, log_factors, strict=True)
        }
        return dataclasses.replace(self.chip.pipes, **values)

    def left_out_errors(self) -> Cycles:
        """Return the error on each run of a fit that left that run out."""
        errors = np.empty_like(self._measured)
        folds = min(len(self._rounds), _MOST_FOLDS)
        for first in range(folds):
            fold = slice(first, None, folds)
            pipes = self.pipes(without=fold)
            errors[:, fold] = np.array(self.errors(pipes))[:, fold]
        return Cycles._make(errors)


def _as_column(*values: float) -> np.ndarray:
    """Stack one figure of every run. Python ints become floats, because they can be vast."""
    return np.array(values, bool if isinstance(values[0], bool) else float)


def calibrate(
    measurements: Iterable[tuple[Conv3DProblem, TConv3DApiTiling, float]],
    *,
    soc: SocLike = "A2",
    names: Sequence[str] | None = None,
) -> CalibratedSoc:
    """Fit the cost model to times that you measured. The fit is pulled toward the chip's constants.

    Args:
        measurements: up to 10,000 triples of a problem, its tiling and the kernel's microseconds.
        soc: the chip that they were measured on.
        names: what to call each measurement. A warning names any that the fit misses by half.

    Returns:
        A chip for any `soc=`, with its `.pipes` fitted. Its `.errors` are those of fits that left
        each measurement out, or with more than 20, a twentieth of them.
    """
    chip = get_soc(soc)
    measurements = list(measurements)
    names = names or [f"measurement {index}" for index in range(len(measurements))]
    if len(names) != len(measurements):
        raise AscendError(f"calibrate: {len(names)} names for {len(measurements)} measurements.")
    runs = [_as_measured(name, each) for name, each in zip(names, measurements, strict=True)]
    if not 1 <= len(runs) <= MAX_MEASUREMENTS:
        raise AscendError(f"calibrate: give 1 to {MAX_MEASUREMENTS} measurements, not {len(runs)}.")
    fit = Fit(runs, chip)
    errors = np.ravel(fit.left_out_errors().total).tolist()
    errors_before = np.ravel(fit.errors(chip.pipes).total).tolist()
    pipes = fit.pipes()
    for name, run, error in zip(names, runs, np.ravel(fit.errors(pipes).total), strict=True):
        if abs(math.log1p(error)) > math.log(_WORST_FIT):
            time = run.microseconds["total"]
            text = f"{name}: the model cannot fit {time:g} us, and gives {time * (1 + error):.1f}."
            warnings.warn(text, stacklevel=2)
    return calibrated(chip, pipes, errors=tuple(errors), errors_before=tuple(errors_before))


def _as_measured(name: str, measurement: tuple[Conv3DProblem, TConv3DApiTiling, float]) -> Measured:
    """Check one of the user's measurements, and return it as a record."""
    what = f"calibrate: {name}"
    if not isinstance(measurement, tuple | list) or len(measurement) != 3:
        raise AscendError(f"{what} must be (problem, tiling, microseconds).")
    problem, tiling, time = measurement
    if isinstance(time, np.ndarray | jax.Array) and time.size == 1:
        time = time.item()
    is_positive = isinstance(time, numbers.Real) and 0 < float(time) < math.inf
    if isinstance(time, bool) or not is_positive:
        raise AscendError(f"{what} has microseconds={time!r}; give a positive number.")
    return Measured(require_problem(what, problem), as_static(what, tiling), {"total": float(time)})
